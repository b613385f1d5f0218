package client

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/cloopd/cloopd/policy"
)

// Remote returns a client of a node's TLS listener, which needs a Token. If caFile is set, only the certificates in it are trusted.
func Remote(ctx context.Context, address, caFile string) (*Client, error) {
	at, err := url.Parse(address)
	if err != nil || at.Scheme != "https" || at.Hostname() == "" || strings.TrimSuffix(address, "/") != "https://"+at.Host {
		return nil, policy.Refuse(policy.Invalid, "a node's address must be https://HOST or https://HOST:PORT, with no path or password")
	}
	trust := &tls.Config{MinVersion: tls.VersionTLS12}
	if caFile != "" {
		certs, err := os.ReadFile(caFile)
		if err != nil {
			return nil, policy.Refuse(policy.Invalid, "cannot read the CA file: %v", err)
		}
		if trust.RootCAs = x509.NewCertPool(); !trust.RootCAs.AppendCertsFromPEM(certs) {
			return nil, policy.Refuse(policy.Invalid, "%s holds no PEM certificate", caFile)
		}
	}
	const patience = 15 * time.Second
	// With its own TLS config a transport speaks HTTP/1.1, which Attach needs.
	c := &Client{base: url.URL{Scheme: at.Scheme, Host: at.Host}, http: &http.Transport{
		Proxy: http.ProxyFromEnvironment, DialContext: (&net.Dialer{Timeout: patience}).DialContext, TLSClientConfig: trust, TLSHandshakeTimeout: patience,
		MaxIdleConnsPerHost: 16, IdleConnTimeout: time.Minute, DisableCompression: true,
	}}
	err = c.Alive(ctx)
	if untrusted, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return nil, policy.Refuse(policy.Forbidden, "cannot trust %s: %v", at.Host, untrusted.Err).Hint("set CLOOP_CA to a copy of the node's api.crt, or of the authority that signed its certificate")
	} else if err != nil {
		return nil, policy.Refuse(policy.Unavailable, "%s: %v", at.Host, err).Hint("start the node with --api-listen")
	}
	return c, nil
}

type sender struct{ *Client }

func (s sender) RoundTrip(req *http.Request) (*http.Response, error) { return s.send(req) }

// Proxy returns a handler that makes each request as this client's own. Fail reports that the node did not answer.
func (c *Client) Proxy(fail func(http.ResponseWriter, error)) *httputil.ReverseProxy {
	return &httputil.ReverseProxy{
		Transport: sender{c}, FlushInterval: -1,
		Rewrite: func(r *httputil.ProxyRequest) {
			r.SetURL(&c.base)
			for _, name := range []string{"Authorization", "Cookie", "Origin"} {
				r.Out.Header.Del(name)
			}
		},
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, _ error) {
			fail(w, policy.Refuse(policy.Unavailable, "%v", ErrDisconnected).Hint("cloopd status"))
		},
	}
}
