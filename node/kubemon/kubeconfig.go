package kubemon

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"maps"
	"net/http"
	"net/url"
	"path"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	"golang.org/x/net/http/httpguts"

	"github.com/cloopd/cloopd/node/loan"
	"github.com/cloopd/cloopd/policy"
	"github.com/cloopd/cloopd/policy/leak"
)

// Wiring returns a kubeconfig with a context for each grant of a cluster. The first is current.
func Wiring(door loan.Door, grants []policy.Grant) loan.Wiring {
	type entry = map[string]any
	var clusters, contexts []entry
	for _, g := range grants {
		if g.Secret == nil || g.Secret.Kind != policy.SecretKubeconfig {
			continue
		}
		context, namespaces := entry{"cluster": g.Name, "user": "cloopd"}, g.Secret.Cluster.Namespaces
		if i := slices.IndexFunc(namespaces, func(glob string) bool { return !strings.Contains(glob, "*") }); i >= 0 {
			context["namespace"] = namespaces[i]
		}
		clusters = append(clusters, entry{"name": g.Name, "cluster": entry{"server": door.URL + loan.KubePrefix + "/" + g.Name}})
		contexts = append(contexts, entry{"name": g.Name, "context": context})
	}
	if clusters == nil {
		return loan.Wiring{}
	}
	const name = ".kubeconfig"
	file, _ := json.MarshalIndent(entry{ // it holds only strings
		"apiVersion": "v1", "kind": "Config", "current-context": contexts[0]["name"],
		"clusters": clusters, "contexts": contexts, "users": []entry{{"name": "cloopd", "user": entry{}}},
	}, "", "  ")
	return loan.Wiring{Env: []string{"KUBECONFIG=" + path.Join(door.Dir, name)}, Files: map[string][]byte{name: append(file, '\n')}}
}

// CheckValue refuses a kubeconfig whose current context does not stand on its own.
func CheckValue(_ policy.Credential, value []byte) error {
	_, err := parseCluster("", value)
	return err
}

// cluster is how to reach an API server, and who to be there.
type cluster struct {
	server    *url.URL
	header    http.Header
	transport *http.Transport
	secrets   *leak.Matcher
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

func parseCluster(name string, value []byte) (*cluster, error) {
	in, err := current(value)
	if err != nil {
		return nil, err
	}
	c := &cluster{header: http.Header{}, transport: loan.Upstream()}
	if c.server, err = url.Parse(in.Cluster.Server); err != nil || c.server.Scheme != "https" || c.server.Host == "" || c.server.User != nil {
		return nil, invalid("must have a server such as https://k8s.example.com:6443")
	}
	if in.Cluster.Proxy != "" {
		proxy, err := url.Parse(in.Cluster.Proxy)
		if err != nil || !slices.Contains([]string{"http", "https", "socks5"}, proxy.Scheme) {
			return nil, invalid("has a proxy-url that is not http, https or socks5")
		}
		c.transport.Proxy = http.ProxyURL(proxy)
	}
	decode := func(text string) []byte {
		data, _ := base64.StdEncoding.DecodeString(text) // what is left of bad text fails as PEM
		return data
	}
	config := &tls.Config{ServerName: in.Cluster.ServerName}
	c.transport.TLSClientConfig, c.transport.ForceAttemptHTTP2 = config, false // exec and port-forward upgrade their connection
	if in.Cluster.CA != "" {
		if config.RootCAs = x509.NewCertPool(); !config.RootCAs.AppendCertsFromPEM(decode(in.Cluster.CA)) {
			return nil, invalid("has no certificate in certificate-authority-data")
		}
	}
	user := in.User
	if user.Token = strings.TrimSpace(user.Token); user.Cert+user.Key != "" {
		pair, err := tls.X509KeyPair(decode(user.Cert), decode(user.Key))
		if err != nil {
			return nil, invalid("has a client-certificate-data and a client-key-data that are no pair")
		}
		config.Certificates = []tls.Certificate{pair}
	} else if user.Token+user.Password == "" {
		return nil, invalid("has no token, password or client certificate")
	}
	if user.Token != "" {
		c.header.Set("Authorization", "Bearer "+user.Token)
	} else if user.Password != "" {
		(&http.Request{Header: c.header}).SetBasicAuth(user.Username, user.Password)
	}
	if user.As != "" || len(user.Groups) > 0 {
		c.header["Impersonate-User"], c.header["Impersonate-Group"] = []string{user.As}, user.Groups
	}
	if !httpguts.ValidHeaderFieldValue(user.Token + user.As + strings.Join(user.Groups, "")) {
		return nil, invalid("has a control character in its token or its as")
	}
	c.secrets = leak.Compile([]leak.Value{{Name: name, Bytes: []byte(cmp.Or(user.Token, user.Password))}}, false)
	return c, nil
}

// Reach reports whether the API server of a kubeconfig answers, and is the one that it names.
func Reach(ctx context.Context, value []byte) error {
	c, err := parseCluster("", value)
	if err != nil {
		return err
	}
	return loan.Knock(ctx, c.transport, c.server.JoinPath("version").String())
}
