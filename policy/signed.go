package policy

import (
	"bytes"
	"crypto/ed25519"
	"encoding/json"
)

// Signed is a JSON document with a signature that can be checked offline.
type Signed struct {
	// Kind keeps a signature on one sort of document from passing for another.
	Kind      string            `json:"kind"`
	Body      json.RawMessage   `json:"body"`
	Key       ed25519.PublicKey `json:"key"`
	Signature []byte            `json:"signature"`
}

// The kinds of signed document.
const (
	KindRoster    = "cloopd.roster"
	KindJoin      = "cloopd.join"
	KindTicket    = "cloopd.ticket"
	KindAuditHead = "cloopd.audit-head"
	KindReceipt   = "cloopd.receipt"
)

// Sign signs the JSON of v.
func Sign(key ed25519.PrivateKey, kind string, v any) (*Signed, error) {
	body, err := json.Marshal(v)
	if err != nil {
		return nil, err
	}
	s := &Signed{Kind: kind, Body: body, Key: key.Public().(ed25519.PublicKey)}
	s.Signature = ed25519.Sign(key, s.message())
	return s, nil
}

// message is the same however the document has been indented or escaped since.
func (s *Signed) message() []byte {
	var compact bytes.Buffer
	_ = json.Compact(&compact, s.Body) // a body that is not JSON stays empty, and fails the check
	message := bytes.NewBufferString(s.Kind + "\n")
	json.HTMLEscape(message, compact.Bytes())
	return message.Bytes()
}

// Open checks that key signed the document as the given kind, and decodes it into v.
func (s *Signed) Open(key ed25519.PublicKey, kind string, v any) error {
	if s.Kind != kind || len(key) != ed25519.PublicKeySize || !ed25519.Verify(key, s.message(), s.Signature) {
		return Refuse(Forbidden, "the signature on the %s does not hold: it was edited, or signed by another key", kind)
	}
	return json.Unmarshal(s.Body, v)
}

// Fingerprint names a mesh or an invite by its public key.
func Fingerprint(key ed25519.PublicKey) string { return DeriveID(26, "key", string(key)) }
