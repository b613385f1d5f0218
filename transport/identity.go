package transport

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/base32"
	"errors"
	"fmt"
	"math/big"
	"strings"
	"time"
)

// ID names a node. It is derived from the node's Ed25519 public key, is lower-case base32 and is safe as a file name.
type ID string

const (
	idLength = 32

	memberProtocol = "cloop/1"
	guestProtocol  = "cloop-guest/1"
)

// ErrForeignMesh reports a peer that the expected mesh has not admitted.
var ErrForeignMesh = errors.New("the node belongs to another mesh")

// IDOf returns the ID of the node that holds key.
func IDOf(key ed25519.PublicKey) ID {
	sum := sha256.Sum256(key)
	return ID(strings.ToLower(base32.StdEncoding.EncodeToString(sum[:idLength*5/8])))
}

// Admit returns the mesh's signature that admits id. It never expires; only revocation ends it.
func Admit(meshKey ed25519.PrivateKey, id ID) []byte {
	return ed25519.Sign(meshKey, admissionText(id))
}

func admissionText(id ID) []byte { return []byte("cloop admission v1\x00" + id) }

func admitted(mesh ed25519.PublicKey, id ID, admission []byte) bool {
	return len(mesh) == ed25519.PublicKeySize && ed25519.Verify(mesh, admissionText(id), admission)
}

// certify wraps a key for TLS. The admission, nil for a guest, rides as the subject key identifier. Nobody reads
// the dates.
func certify(key ed25519.PrivateKey, admission []byte) (tls.Certificate, error) {
	if len(key) != ed25519.PrivateKeySize {
		return tls.Certificate{}, errors.New("the node's key is not an Ed25519 private key")
	}
	template := &x509.Certificate{
		SerialNumber: big.NewInt(1),
		Subject:      pkix.Name{CommonName: "cloopd"},
		SubjectKeyId: admission,
		NotBefore:    time.Unix(0, 0),
		NotAfter:     time.Date(9999, 12, 31, 23, 59, 59, 0, time.UTC),
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return tls.Certificate{}, fmt.Errorf("make certificate: %w", err)
	}
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key}, nil
}

// presented returns the ID whose key the other end of a handshake showed, and the admission it claims.
func presented(state tls.ConnectionState) (ID, []byte, error) {
	if len(state.PeerCertificates) != 1 {
		return "", nil, errors.New("the peer must present exactly one certificate")
	}
	cert := state.PeerCertificates[0]
	key, ok := cert.PublicKey.(ed25519.PublicKey)
	if !ok {
		return "", nil, errors.New("the peer's key is not Ed25519")
	}
	return IDOf(key), cert.SubjectKeyId, nil
}

// verifyMember checks that the other end is admitted by mesh and, unless want is empty, that it is want.
func verifyMember(state tls.ConnectionState, mesh ed25519.PublicKey, want ID) error {
	id, admission, err := presented(state)
	switch {
	case err != nil:
		return err
	case !admitted(mesh, id, admission):
		return ErrForeignMesh
	case want != "" && id != want:
		return fmt.Errorf("the address belongs to node %s", id)
	}
	return nil
}

func serverTLS(cert tls.Certificate, mesh ed25519.PublicKey) *tls.Config {
	return &tls.Config{
		MinVersion:             tls.VersionTLS13,
		Certificates:           []tls.Certificate{cert},
		NextProtos:             []string{memberProtocol, guestProtocol},
		ClientAuth:             tls.RequireAnyClientCert,
		SessionTicketsDisabled: true,
		VerifyConnection: func(state tls.ConnectionState) error {
			if state.NegotiatedProtocol == guestProtocol {
				_, _, err := presented(state)
				return err
			}
			return verifyMember(state, mesh, "")
		},
	}
}

func clientTLS(cert tls.Certificate, protocol string, mesh ed25519.PublicKey, want ID) *tls.Config {
	return &tls.Config{
		MinVersion:         tls.VersionTLS13,
		Certificates:       []tls.Certificate{cert},
		NextProtos:         []string{protocol},
		ServerName:         "cloopd",
		InsecureSkipVerify: true, // keys are checked below; names and dates mean nothing here
		VerifyConnection:   func(state tls.ConnectionState) error { return verifyMember(state, mesh, want) },
	}
}
