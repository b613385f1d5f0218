package kubemon

import (
	"cmp"
	"context"
	"net/http"
	"net/url"

	"github.com/cloopd/cloopd/drivers/kube"
	"github.com/cloopd/cloopd/node/loan"
	"github.com/cloopd/cloopd/policy"
	"github.com/cloopd/cloopd/policy/leak"
)

// cluster is the way to an API server.
type cluster struct {
	server *url.URL
	// signedIn is transport with the credential.
	transport *http.Transport
	signedIn  http.RoundTripper
	secrets   *leak.Matcher
}

func parseCluster(name string, value []byte) (*cluster, error) {
	access, err := kube.ParseKubeconfig(value)
	if err != nil {
		return nil, err
	}
	c := &cluster{transport: loan.Upstream(), secrets: leak.Compile([]leak.Value{{Name: name, Bytes: []byte(cmp.Or(access.Token, access.Password))}}, false)}
	c.server, _ = url.Parse(access.Server) // it has been vetted
	c.signedIn, err = access.Through(c.transport)
	return c, err
}

// CheckValue refuses a kubeconfig whose current context does not stand on its own.
func CheckValue(_ policy.Credential, value []byte) error {
	_, err := kube.ParseKubeconfig(value)
	return err
}

// Reach reports whether the API server of a kubeconfig answers, and is the one that it names.
func Reach(ctx context.Context, value []byte) error {
	c, err := parseCluster("", value)
	if err != nil {
		return err
	}
	return loan.Knock(ctx, c.transport, c.server.JoinPath("version").String())
}
