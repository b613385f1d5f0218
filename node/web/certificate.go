package web

import (
	"cmp"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"log/slog"
	"net"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/google/renameio/v2"

	"github.com/cloopd/cloopd/policy"
)

// keyPair is a certificate and its key, read again when either file changes.
type keyPair struct {
	certFile, keyFile string
	log               *slog.Logger

	mu     sync.Mutex
	loaded *tls.Certificate
	stamps [2]time.Time
}

// current keeps the last good pair, since a renewal writes one file before the other.
func (k *keyPair) current(*tls.ClientHelloInfo) (*tls.Certificate, error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	var stamps [2]time.Time
	for i, path := range []string{k.certFile, k.keyFile} {
		if info, err := os.Stat(path); err == nil {
			stamps[i] = info.ModTime()
		}
	}
	if k.loaded != nil && stamps == k.stamps {
		return k.loaded, nil
	}
	k.stamps = stamps
	switch pair, err := tls.LoadX509KeyPair(k.certFile, k.keyFile); {
	case err == nil:
		k.loaded = &pair
	case k.loaded == nil:
		return nil, policy.Refuse(policy.Invalid, "cannot use %s and %s as api-cert and api-key: %v", k.certFile, k.keyFile, err)
	default:
		k.log.Warn("keeping the old certificate", "file", k.certFile, "why", err)
	}
	return k.loaded, nil
}

// selfSign writes a certificate, unless the one that is there covers the hosts for another month.
// It is no authority, so a client that trusts it trusts nothing else by it.
func selfSign(certFile, keyFile string, hosts []string) error {
	const day = 24 * time.Hour
	if old, err := tls.LoadX509KeyPair(certFile, keyFile); err == nil && time.Until(old.Leaf.NotAfter) > 30*day &&
		!slices.ContainsFunc(hosts, func(host string) bool { return old.Leaf.VerifyHostname(host) != nil }) {
		return nil
	}
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return err
	}
	template := &x509.Certificate{
		Subject:   pkix.Name{CommonName: "cloopd"},
		NotBefore: time.Now().Add(-day), NotAfter: time.Now().Add(820 * day), // Apple's systems refuse a longer life
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth}, BasicConstraintsValid: true,
	}
	for _, host := range hosts {
		if ip := net.ParseIP(host); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else {
			template.DNSNames = append(template.DNSNames, host)
		}
	}
	cert, certErr := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	private, keyErr := x509.MarshalPKCS8PrivateKey(key)
	if err := cmp.Or(certErr, keyErr); err != nil {
		return err
	}
	return cmp.Or(
		renameio.WriteFile(keyFile, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private}), 0o600),
		renameio.WriteFile(certFile, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert}), 0o644))
}
