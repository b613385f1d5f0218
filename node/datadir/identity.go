package datadir

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/ed25519"
	"crypto/rand"
	"encoding/json"
	"fmt"

	"github.com/cloopd/cloopd/policy"
)

// Identity is who a node is, and which mesh has admitted it.
type Identity struct {
	Key ed25519.PrivateKey `json:"key"`
	// Name, Mesh and Admission are empty until the node has founded or joined a mesh.
	Name      string            `json:"name,omitempty"`
	Mesh      ed25519.PublicKey `json:"mesh,omitempty"`
	Admission []byte            `json:"admission,omitempty"`
	// Port is the one that the node last listened on, which it keeps if its config leaves the choice open.
	Port int `json:"port,omitempty"`
}

// NewKey returns a fresh Ed25519 key.
func NewKey() ed25519.PrivateKey {
	seed := make([]byte, ed25519.SeedSize)
	rand.Read(seed)
	return ed25519.NewKeyFromSeed(seed)
}

// Public returns the public half of a key.
func Public(key ed25519.PrivateKey) ed25519.PublicKey { return key.Public().(ed25519.PublicKey) }

// Identity returns the node's identity, with a new key if it had none.
func (d *Dir) Identity() (*Identity, error) {
	id, err := Load[Identity](d, IdentityFile)
	switch {
	case err != nil:
		return nil, err
	case id == nil:
		return &Identity{Key: NewKey()}, nil
	case len(id.Key) != ed25519.PrivateKeySize || id.Mesh != nil && len(id.Mesh) != ed25519.PublicKeySize:
		return nil, policy.Refuse(policy.Invalid, "%s is damaged", d.Path(IdentityFile)).Hint("join again with an empty data folder")
	}
	return id, nil
}

// Keys are the mesh's secrets, which only trusted nodes hold.
type Keys struct {
	// Mesh signs admissions, rosters, receipts and audit exports.
	Mesh ed25519.PrivateKey `json:"mesh"`
	// Sealing encrypts what must not be in the Raft log in the clear.
	Sealing []byte `json:"sealing"`
}

const sealingKeySize = 32

// NewKeys returns the keys of a new mesh.
func NewKeys() *Keys {
	k := &Keys{Mesh: NewKey(), Sealing: make([]byte, sealingKeySize)}
	rand.Read(k.Sealing)
	return k
}

// Of reports whether these are well-formed keys of the given mesh. K may be nil.
func (k *Keys) Of(mesh ed25519.PublicKey) bool {
	return k.wellFormed() && Public(k.Mesh).Equal(mesh)
}

func (k *Keys) wellFormed() bool {
	return k != nil && len(k.Mesh) == ed25519.PrivateKeySize && len(k.Sealing) == sealingKeySize
}

func (k *Keys) cipher() (cipher.AEAD, error) {
	block, err := aes.NewCipher(k.Sealing)
	if err != nil {
		return nil, err
	}
	return cipher.NewGCMWithRandomNonce(block)
}

// Seal encrypts a run's variables so that they open only for the given owner, a policy.Caller.Key.
func (k *Keys) Seal(env map[string]string, owner string) ([]byte, error) {
	aead, err := k.cipher()
	if err != nil || len(env) == 0 {
		return nil, err
	}
	plain, err := json.Marshal(env)
	return aead.Seal(nil, nil, plain, []byte(owner)), err
}

// Unseal reverses Seal.
func (k *Keys) Unseal(sealed []byte, owner string) (env map[string]string, err error) {
	aead, err := k.cipher()
	if err != nil || len(sealed) == 0 {
		return nil, err
	}
	plain, err := aead.Open(nil, nil, sealed, []byte(owner))
	if err != nil {
		return nil, fmt.Errorf("unseal the run's variables: %w", err)
	}
	return env, json.Unmarshal(plain, &env)
}
