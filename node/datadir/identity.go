package datadir

import (
	"crypto/ed25519"
	"crypto/rand"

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
