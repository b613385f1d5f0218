package mesh

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"time"

	"github.com/cloopd/cloopd/node/datadir"
	"github.com/cloopd/cloopd/policy"
)

// What trusted nodes answer each other.
const (
	// OfferKeys has the node put a generation on disk before the mesh uses it.
	OfferKeys Method[KeyOffer, struct{}]      = "offer-keys"
	askKeys   Method[struct{}, *datadir.Keys] = "ask-keys"
)

// KeyOffer has the roster too, so that whoever gets a key knows whom to keep it from.
type KeyOffer struct {
	Roster *policy.Signed `json:"roster"`
	Keys   *datadir.Keys  `json:"keys"`
}

func (m *Mesh) serveKeys() {
	Serve(m, OfferKeys, TrustedOnly, func(_ context.Context, from *policy.Node, offer KeyOffer) (struct{}, error) {
		if _, err := m.Adopt(offer.Roster); err != nil {
			return struct{}{}, err
		}
		if roster := m.Roster(); !roster.Trusts(m.Self) || !roster.Trusts(from.ID) {
			return struct{}{}, ErrAgain
		}
		return struct{}{}, m.TakeKeys(offer.Keys)
	})
	Serve(m, askKeys, TrustedOnly, func(_ context.Context, from *policy.Node, _ struct{}) (*datadir.Keys, error) {
		keys := m.Keys() // before the roster, which is then no older than they are
		if !m.Roster().Trusts(from.ID) {
			return nil, ErrAgain
		}
		return keys, nil
	})
}

// Keys returns the mesh's keys, or nil on a node that does not hold them.
func (m *Mesh) Keys() *datadir.Keys {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.keys
}

// FetchKeys gets the roster's latest key from the other trusted nodes, unless this one has it. A
// majority of the voters took it before it was used, so any quorum has a node that did.
func (m *Mesh) FetchKeys(ctx context.Context, roster *policy.Roster) error {
	_, err := m.Keys().Latest(roster.Keys)
	for _, n := range roster.Nodes {
		if err != nil && n.Trusted() && n.ID != m.Self {
			within, cancel := context.WithTimeout(ctx, m.Patience(n.ID, time.Second))
			keys, _ := Call(within, m, n.ID, askKeys, struct{}{}) // the next may answer
			if cancel(); m.TakeKeys(keys) == nil {
				_, err = m.Keys().Latest(roster.Keys)
			}
		}
	}
	return err
}

// TakeKeys adds to this node's keys, and stores them before it uses them.
func (m *Mesh) TakeKeys(keys *datadir.Keys) error {
	m.keying.Lock()
	defer m.keying.Unlock()
	own := m.Keys()
	if !keys.Of(m.Key) || own.With(keys) == own {
		return nil
	}
	keys = own.With(keys)
	if err := m.dir.Save(datadir.KeysFile, keys); err != nil {
		return err
	}
	m.setKeys(keys)
	return nil
}

// forgetKeys deletes the keys of a node that is no longer trusted.
func (m *Mesh) forgetKeys() error {
	m.keying.Lock()
	defer m.keying.Unlock()
	if m.Keys() == nil {
		return nil
	}
	m.setKeys(nil)
	if err := os.Remove(m.dir.Path(datadir.KeysFile)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

func (m *Mesh) setKeys(keys *datadir.Keys) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.keys = keys
	m.announce()
}
