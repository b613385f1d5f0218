package kube

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"maps"
	"net/url"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	"golang.org/x/net/http/httpguts"
	"golang.org/x/net/http/httpproxy"

	"github.com/cloopd/cloopd/policy"
)

// ParseKubeconfig returns the current context of a kubeconfig that stands on its own. Its errors quote nothing of the
// value. It stands in for client-go's clientcmd, which would read files and run the programs that a value names.
func ParseKubeconfig(value []byte) (Access, error) {
	in, err := current(value)
	if err != nil {
		return Access{}, err
	}
	decode := func(text string) []byte {
		data, _ := base64.StdEncoding.DecodeString(text) // what is left of bad text fails as PEM
		return data
	}
	cluster, user := in.Cluster, in.User
	a := Access{
		Server: cluster.Server, ServerName: cluster.ServerName, Proxy: cluster.Proxy,
		CA: decode(cluster.CA), Cert: decode(user.Cert), Key: decode(user.Key), Token: strings.TrimSpace(user.Token),
	}
	if a.As.UserName, a.As.Groups = user.As, user.Groups; a.Token == "" && user.Password != "" {
		a.Username, a.Password = user.Username, user.Password
	}
	server, badServer := url.Parse(a.Server)
	proxy, badProxy := url.Parse(a.Proxy)
	_, noPair := tls.X509KeyPair(a.Cert, a.Key)
	switch {
	case badServer != nil || server.Scheme != "https" || server.Host == "" || server.User != nil:
		return Access{}, invalid("must have a server such as https://k8s.example.com:6443")
	case a.Proxy != "" && (badProxy != nil || !slices.Contains([]string{"http", "https", "socks5"}, proxy.Scheme)):
		return Access{}, invalid("has a proxy-url that is not http, https or socks5")
	case cluster.CA != "" && !x509.NewCertPool().AppendCertsFromPEM(a.CA):
		return Access{}, invalid("has no certificate in certificate-authority-data")
	case user.Cert+user.Key != "" && noPair != nil:
		return Access{}, invalid("has a client-certificate-data and a client-key-data that are no pair")
	case user.Cert+a.Token+a.Username == "":
		return Access{}, invalid("has no token, client certificate, or username with a password")
	case !httpguts.ValidHeaderFieldValue(a.Token + user.As + strings.Join(user.Groups, "")):
		return Access{}, invalid("has a control character in its token or its as")
	}
	// As kubectl does. It is settled here, since a shim has not the daemon's environment.
	if usual, _ := httpproxy.FromEnvironment().ProxyFunc()(server); a.Proxy == "" && usual != nil {
		a.Proxy = usual.String()
	}
	return a, nil
}

// item is an entry of any of a kubeconfig's lists.
type item struct {
	Name    string
	Context struct{ Cluster, User string }
	Cluster struct {
		Server     string
		CA         string         `yaml:"certificate-authority-data"`
		ServerName string         `yaml:"tls-server-name"`
		Proxy      string         `yaml:"proxy-url"`
		Rest       map[string]any `yaml:",inline"`
	}
	User struct {
		Token, Username, Password, As string
		Groups                        []string       `yaml:"as-groups"`
		Cert                          string         `yaml:"client-certificate-data"`
		Key                           string         `yaml:"client-key-data"`
		Rest                          map[string]any `yaml:",inline"`
	}
}

func invalid(why string) *policy.Refusal {
	return policy.Refuse(policy.Invalid, "the kubeconfig %s", why)
}

// current returns the cluster and the user of the current context, or of the only one.
func current(value []byte) (in item, err error) {
	var file struct {
		Current                   string `yaml:"current-context"`
		Contexts, Clusters, Users []item
	}
	if len(value) > policy.MaxSecretBytes || yaml.Unmarshal(value, &file) != nil { // the parser's error would quote the value
		return in, invalid("is not well-formed YAML with clusters, users and contexts")
	}
	if len(file.Contexts) == 1 {
		file.Current = cmp.Or(file.Current, file.Contexts[0].Name)
	}
	find := func(list []item, name, what string) item {
		if i := slices.IndexFunc(list, func(it item) bool { return it.Name == name }); i >= 0 {
			return list[i]
		} else if err == nil {
			err = invalid("lacks " + what).Hint("kubectl config view --minify --flatten")
		}
		return item{}
	}
	context := find(file.Contexts, file.Current, "a current context").Context
	in.Cluster, in.User = find(file.Clusters, context.Cluster, "the cluster of its current context").Cluster, find(file.Users, context.User, "the user of its current context").User
	for _, rest := range []map[string]any{in.Cluster.Rest, in.User.Rest} {
		for _, key := range slices.Sorted(maps.Keys(rest)) {
			switch {
			case err != nil, rest[key] == nil, rest[key] == false, rest[key] == "", key == "extensions", key == "disable-compression":
			case key == "exec" || key == "auth-provider":
				err = invalid("signs in with " + key + ", and a trusted node runs no program for it").Hint("use a service account's token: kubectl create token NAME --duration 8760h")
			case slices.Contains([]string{"certificate-authority", "client-certificate", "client-key", "tokenFile"}, key):
				err = invalid("names a file in " + key + ", and must hold everything itself").Hint("kubectl config view --minify --flatten")
			case key == "insecure-skip-tls-verify":
				err = invalid("has insecure-skip-tls-verify, and a credential goes only to a server that is verified").Hint("set certificate-authority-data")
			default:
				err = invalid("has a field in its cluster or user that is not supported, such as as-uid or as-user-extra")
			}
		}
	}
	return in, err
}
