package web

import (
	"context"
	"crypto/sha256"
	"crypto/tls"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/cloopd/cloopd/node/datadir"
	"github.com/cloopd/cloopd/node/server"
	"github.com/cloopd/cloopd/policy"
)

// sessionLifetime also bounds how long an OIDC login outlasts a change at the issuer.
const sessionLifetime = 8 * time.Hour

// Shared is a node's TLS listener.
type Shared struct {
	site
	listener    net.Listener
	certificate func(*tls.ClientHelloInfo) (*tls.Certificate, error)
}

// ListenShared checks the config and takes the port that api-listen names. It does not call the issuer, which may be down.
func ListenShared(dir *datadir.Dir, config *datadir.Config, log *slog.Logger) (_ *Shared, err error) {
	s := &Shared{site: site{sessions: newSessions(sessionLifetime), log: log}}
	if s.hosts, err = hostsOf(config); err != nil {
		return nil, err
	}
	if s.issuer, err = newIssuer(config); err != nil {
		return nil, err
	}
	files := &keyPair{certFile: config.APICert, keyFile: config.APIKey, log: log}
	if (files.certFile == "") != (files.keyFile == "") {
		return nil, policy.Refuse(policy.Invalid, "api-cert and api-key go together").Hint("give both, or neither for a self-signed certificate")
	} else if files.certFile == "" {
		files.certFile, files.keyFile = dir.Path(datadir.APICertFile), dir.Path(datadir.APIKeyFile)
		if err := selfSign(files.certFile, files.keyFile, s.hosts); err != nil {
			return nil, fmt.Errorf("make a certificate: %w", err)
		}
	}
	s.certificate = files.current
	first, err := files.current(nil)
	if err != nil {
		return nil, err
	}
	if s.listener, err = net.Listen("tcp", config.APIListen); err != nil {
		return nil, policy.Refuse(policy.Conflict, "api-listen: %v", err)
	}
	log.Info("serving the API and the dashboard", "url", "https://"+s.listener.Addr().String(), "hosts", strings.Join(s.hosts, ","),
		"certificate", files.certFile, "sha256", fmt.Sprintf("%X", sha256.Sum256(first.Certificate[0])))
	return s, nil
}

// hostsOf returns the names in api-host or else the machine's, with the address that it listens on and loopback.
func hostsOf(config *datadir.Config) ([]string, error) {
	bound, _, err := net.SplitHostPort(config.APIListen)
	if err != nil {
		return nil, policy.Refuse(policy.Invalid, "api-listen must be HOST:PORT or :PORT, such as :7443, not %.80q", config.APIListen)
	}
	hosts := loopbackHosts()
	for _, host := range config.APIHost {
		if hosts = append(hosts, strings.ToLower(host)); !isHost(host) {
			return nil, policy.Refuse(policy.Invalid, "api-host must be one name or address, with no port, such as ci.example.org, not %.80q", host)
		}
	}
	if name, _ := os.Hostname(); len(config.APIHost) == 0 && isHost(name) {
		hosts = append(hosts, strings.ToLower(name))
	}
	if isHost(bound) && !net.ParseIP(bound).IsUnspecified() {
		hosts = append(hosts, strings.ToLower(bound))
	}
	slices.Sort(hosts)
	return slices.Compact(hosts), nil
}

func isHost(text string) bool {
	address, err := netip.ParseAddr(text)
	return err == nil && address.Zone() == "" || text != "" && len(text) <= 253 && strings.Trim(strings.ToLower(text), "abcdefghijklmnopqrstuvwxyz0123456789-_.") == ""
}

// Serve answers until ctx ends.
func (s *Shared) Serve(ctx context.Context, api *server.Server) error {
	s.api, s.bearer = api.Handler(), api.Bearer
	return s.serve(ctx, s.listener, func(web *http.Server, listener net.Listener) error {
		web.TLSConfig = &tls.Config{GetCertificate: s.certificate, MinVersion: tls.VersionTLS12}
		return web.ServeTLS(listener, "", "")
	})
}

// Close gives up the port.
func (s *Shared) Close() error { return s.listener.Close() }
