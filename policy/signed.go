package policy

import (
	"bytes"
	"crypto/ed25519"
	"encoding/json"
	"slices"
)

// Signed is a JSON document with a signature that can be checked offline.
type Signed struct {
	// Kind keeps a signature on one sort of document from passing for another.
	Kind string            `json:"kind"`
	Body json.RawMessage   `json:"body"`
	Key  ed25519.PublicKey `json:"key"`
	// Succession leads from Key to the key that made the signature.
	Succession Succession `json:"succession,omitempty"`
	Signature  []byte     `json:"signature"`
}

// Succession is the keys that a mesh has signed with since its first, oldest first.
type Succession []Successor

// Successor is a key, with the signature on it of the key before.
type Successor struct {
	Key       ed25519.PublicKey `json:"key"`
	Signature []byte            `json:"signature"`
}

func successionText(next ed25519.PublicKey) []byte {
	return append([]byte("cloopd.successor\n"), next...)
}

// Appoint makes next the successor of key.
func Appoint(key ed25519.PrivateKey, next ed25519.PublicKey) Successor {
	return Successor{next, ed25519.Sign(key, successionText(next))}
}

// Extends reports whether s is older, or that with more keys after it.
func (s Succession) Extends(older Succession) bool {
	return len(s) >= len(older) && slices.EqualFunc(s[:len(older)], older, func(a, b Successor) bool { return a.Key.Equal(b.Key) })
}

func verify(key ed25519.PublicKey, message, signature []byte) bool {
	return len(key) == ed25519.PublicKeySize && ed25519.Verify(key, message, signature)
}

// The kinds of signed document.
const (
	KindRoster    = "cloopd.roster"
	KindJoin      = "cloopd.join"
	KindPoolOrder = "cloopd.pool-order"
	KindBuild     = "cloopd.build"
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

// Open checks that key, or a successor of it, signed the document as the given kind, and decodes it into v.
func (s *Signed) Open(key ed25519.PublicKey, kind string, v any) error {
	for _, next := range s.Succession {
		if !verify(key, successionText(next.Key), next.Signature) {
			key = nil
			break
		}
		key = next.Key
	}
	if s.Kind != kind || !verify(key, s.message(), s.Signature) {
		return Refuse(Forbidden, "the signature on the %s does not hold: it was edited, or signed by another key", kind)
	}
	return json.Unmarshal(s.Body, v)
}

// Fingerprint names a mesh or an invite by its public key.
func Fingerprint(key ed25519.PublicKey) string { return DeriveID(26, "key", string(key)) }
