package datadir

import (
	"bytes"
	"crypto/aes"
	"crypto/cipher"
	"crypto/ed25519"
	"crypto/rand"
	"encoding/json"
	"errors"
	"slices"

	"github.com/cloopd/cloopd/policy"
)

// Keys are the mesh's secrets, which only trusted nodes hold. They are never modified.
type Keys struct {
	// The first generation's Mesh key is the mesh's identity, and signs admissions for good.
	Generation
	// Later has those of rotations, in no order. The state's policy.Succession says which is in use.
	Later []Generation `json:"later,omitempty"`
}

// Generation is the keys that are in use together.
type Generation struct {
	// Mesh signs rosters, receipts and audit exports.
	Mesh ed25519.PrivateKey `json:"mesh"`
	// Sealing encrypts what must not be in the Raft log in the clear.
	Sealing []byte `json:"sealing"`
}

const sealingKeySize = 32

// ErrKeyMissing means that this node has yet to get the key of a rotation.
var ErrKeyMissing = errors.New("this node lacks the mesh's latest key")

// NewKeys returns the keys of a new mesh.
func NewKeys() *Keys {
	k := &Keys{Generation: Generation{Mesh: NewKey(), Sealing: make([]byte, sealingKeySize)}}
	rand.Read(k.Sealing)
	return k
}

// Of reports whether these are well-formed keys of the given mesh. K may be nil.
func (k *Keys) Of(mesh ed25519.PublicKey) bool {
	return k.wellFormed() && Public(k.Mesh).Equal(mesh)
}

func (k *Keys) all() []Generation { return append([]Generation{k.Generation}, k.Later...) }

func (k *Keys) wellFormed() bool {
	return k != nil && !slices.ContainsFunc(k.all(), func(g Generation) bool {
		return len(g.Mesh) != ed25519.PrivateKeySize || len(g.Sealing) != sealingKeySize
	})
}

// With returns k with the generations of other that it lacks, or k itself if there are none. K may be nil.
func (k *Keys) With(other *Keys) *Keys {
	if k == nil {
		return other
	}
	merged := k
	for _, g := range other.Later {
		if !slices.ContainsFunc(k.Later, func(own Generation) bool { return bytes.Equal(own.Mesh, g.Mesh) }) {
			merged = &Keys{k.Generation, append(slices.Clip(merged.Later), g)}
		}
	}
	return merged
}

// Latest returns the generation that a succession ends in. K may be nil.
func (k *Keys) Latest(s policy.Succession) (Generation, error) {
	if k != nil {
		for _, g := range k.all() {
			if len(s) == 0 || Public(g.Mesh).Equal(s[len(s)-1].Key) {
				return g, nil
			}
		}
	}
	return Generation{}, ErrKeyMissing
}

// Next returns k with a new generation, and that as the successor to the end of s.
func (k *Keys) Next(s policy.Succession) (*Keys, policy.Successor, error) {
	latest, err := k.Latest(s)
	if err != nil {
		return nil, policy.Successor{}, err
	}
	next := NewKeys().Generation
	return k.With(&Keys{Later: []Generation{next}}), policy.Appoint(latest.Mesh, Public(next.Mesh)), nil
}

// Sign signs as the mesh, with its latest key.
func (k *Keys) Sign(s policy.Succession, kind string, v any) (*policy.Signed, error) {
	latest, err := k.Latest(s)
	if err != nil {
		return nil, err
	}
	signed, err := policy.Sign(latest.Mesh, kind, v)
	if err == nil {
		signed.Key, signed.Succession = Public(k.Mesh), s
	}
	return signed, err
}

func (g Generation) cipher() cipher.AEAD {
	block, _ := aes.NewCipher(g.Sealing) // the key has the right size
	aead, _ := cipher.NewGCMWithRandomNonce(block)
	return aead
}

func (k *Keys) seal(s policy.Succession, plain []byte, label string) ([]byte, error) {
	latest, err := k.Latest(s)
	if err != nil {
		return nil, err
	}
	return latest.cipher().Seal(nil, nil, plain, []byte(label)), nil
}

func (k *Keys) unseal(sealed []byte, label string) ([]byte, error) {
	if k != nil {
		for _, g := range slices.Backward(k.all()) {
			if plain, err := g.cipher().Open(nil, nil, sealed, []byte(label)); err == nil {
				return plain, nil
			}
		}
	}
	return nil, ErrKeyMissing
}

// SealSecret encrypts a value so that it opens only as the secret of this name.
func (k *Keys) SealSecret(s policy.Succession, name string, value []byte) ([]byte, error) {
	return k.seal(s, value, "secret\x00"+name)
}

// UnsealSecret reverses SealSecret.
func (k *Keys) UnsealSecret(name string, sealed []byte) ([]byte, error) {
	return k.unseal(sealed, "secret\x00"+name)
}

// SealEnv encrypts a run's variables so that they open only for the given owner, a policy.Caller.Key.
func (k *Keys) SealEnv(s policy.Succession, env map[string]string, owner string) ([]byte, error) {
	if len(env) == 0 {
		return nil, nil
	}
	plain, _ := json.Marshal(env) // plain data
	return k.seal(s, plain, owner)
}

// UnsealEnv reverses SealEnv.
func (k *Keys) UnsealEnv(sealed []byte, owner string) (env map[string]string, err error) {
	if len(sealed) == 0 {
		return nil, nil
	}
	plain, err := k.unseal(sealed, owner)
	if err != nil {
		return nil, err
	}
	return env, json.Unmarshal(plain, &env)
}
