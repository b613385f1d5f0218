package kube

import (
	"errors"
	"net/http"
	"net/url"

	"k8s.io/client-go/rest"
)

// Access is how to reach an API server, and who to be there, in a form that a shim can be given. It is a secret.
type Access struct {
	Server, ServerName, Proxy string
	// CA, Cert and Key are PEM.
	CA, Cert, Key             []byte
	Token, Username, Password string
	// TokenFile is read again from time to time, since the kubelet replaces it.
	TokenFile string
	As        rest.ImpersonationConfig
}

// InCluster returns the access of the Pod that this process runs in.
func InCluster() (Access, error) {
	config, err := rest.InClusterConfig()
	if err != nil || rest.LoadTLSFiles(config) != nil || len(config.CAData) == 0 {
		return Access{}, errors.New("this is not a Pod with a service account's token")
	}
	return Access{Server: config.Host, CA: config.CAData, TokenFile: config.BearerTokenFile}, nil
}

// Through sets up base for the server, and returns it behind what signs each request in.
func (a Access) Through(base *http.Transport) (_ http.RoundTripper, err error) {
	config := a.config()
	if base.TLSClientConfig, err = rest.TLSConfigFor(config); err != nil {
		return nil, err
	}
	base.Proxy, base.ForceAttemptHTTP2 = config.Proxy, false
	return rest.HTTPWrappersForConfig(config, base)
}

func (a Access) config() *rest.Config {
	return &rest.Config{
		Host: a.Server, BearerToken: a.Token, BearerTokenFile: a.TokenFile, Username: a.Username, Password: a.Password, Impersonate: a.As,
		// An exec upgrades its connection, which HTTP/2 cannot.
		TLSClientConfig: rest.TLSClientConfig{ServerName: a.ServerName, CAData: a.CA, CertData: a.Cert, KeyData: a.Key, NextProtos: []string{"http/1.1"}},
		UserAgent:       "cloopd", QPS: -1, WarningHandler: rest.NoWarnings{},
		Proxy: func(*http.Request) (*url.URL, error) {
			if a.Proxy == "" {
				return nil, nil //nolint:nilnil // that is a direct connection
			}
			return url.Parse(a.Proxy)
		},
	}
}
