package upgrade

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"sync"
	"time"

	"github.com/cloopd/cloopd/node/mesh"
	"github.com/cloopd/cloopd/policy"
	"github.com/cloopd/cloopd/transport"
)

const buildService mesh.Service[policy.Build] = "build"

// Peer is a node's part in a rollout.
type Peer struct {
	*Shelf
	mesh *mesh.Mesh
	// Ready is sent the order for a build that is on the shelf and has been run. The daemon is then to stop, and Change to it.
	Ready chan mesh.UpgradeOrder

	// mu is held while an order is worked on.
	mu       sync.Mutex
	accepted bool
}

// Serve answers orders to upgrade, and other nodes that want a binary. Forbidden, if set, is why this node takes none.
func Serve(m *mesh.Mesh, s *Shelf, forbidden string) *Peer {
	p := &Peer{Shelf: s, mesh: m, Ready: make(chan mesh.UpgradeOrder, 1)}
	mesh.Serve(m, mesh.Upgrade, mesh.TrustedOnly, func(ctx context.Context, _ *policy.Node, order mesh.UpgradeOrder) (struct{}, error) {
		if forbidden != "" {
			return struct{}{}, policy.Refuse(policy.Forbidden, "%s", forbidden)
		}
		return struct{}{}, p.take(ctx, order)
	})
	mesh.Accept(m, buildService, func(_ context.Context, _ *policy.Node, b policy.Build) (func(*transport.Stream) error, error) {
		if !policy.IsObjectID(b.SHA256) { // it becomes part of a path
			return nil, policy.Refuse(policy.Invalid, "that is not the digest of a build")
		}
		file, err := os.Open(s.binary(b))
		if err != nil {
			return nil, policy.Refuse(policy.NotFound, "it does not have the build")
		}
		return func(out *transport.Stream) error {
			defer file.Close()
			_, err := io.Copy(out, file)
			return err
		}, nil
	})
	return p
}

// take is idempotent. A Forbidden refusal is the node's own choice, and a Conflict a fault of the build.
func (p *Peer) take(ctx context.Context, order mesh.UpgradeOrder) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if b, _ := policy.OpenBuild(order.Build); p.accepted || b.Number == p.Own.Number {
		return nil
	}
	if st := p.state(); st.Tried == order.Key && st.Failure != "" {
		return policy.Refuse(policy.Conflict, "%s", st.Failure)
	}
	b, err := p.Own.Trusting(p.Keys, order.Build)
	if err != nil {
		return err
	}
	if err := p.fetch(ctx, b, order); err != nil {
		return err
	}
	if err := p.probe(ctx, b); err != nil {
		return errors.Join(ctx.Err(), policy.Refuse(policy.Conflict, "the build does not run: %s", policy.Note(err.Error())))
	}
	p.accepted = true
	p.Ready <- order
	return nil
}

func (p *Peer) fetch(ctx context.Context, b policy.Build, order mesh.UpgradeOrder) error {
	from, err := order.From, p.check(b)
	// A node that has it already may be the one that holds the other platforms' binaries too.
	if err != nil {
		if err := p.Prune(order.Build); err != nil {
			p.mesh.Log.Warn("cannot remove old builds", "error", err)
		}
	}
	for i := 0; err != nil && i < len(from); i++ {
		alive, cancel := p.mesh.WhileAlive(ctx, from[i])
		err = mesh.Use(alive, p.mesh, from[i], buildService, b, func(in *transport.Stream) error { return p.put(b, in) })
		cancel()
	}
	if err != nil {
		return policy.Refuse(policy.Unavailable, "it cannot get the build: %v", err)
	}
	return nil
}

// probe runs the binary, which must say that it is what was signed.
func (p *Peer) probe(ctx context.Context, b policy.Build) error {
	said, err := Identify(ctx, p.binary(b))
	if said.SHA256, said.Size = b.SHA256, b.Size; err == nil && said != b {
		err = fmt.Errorf("it says that it is %s, build %d", said.Version, said.Number)
	}
	return err
}

// Identify runs a binary of cloopd, and returns what it says of itself.
func Identify(ctx context.Context, binary string) (b policy.Build, err error) {
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	cmd := exec.CommandContext(ctx, binary, "version", "--json")
	cmd.WaitDelay = time.Second
	out, err := cmd.Output()
	if err == nil {
		err = json.Unmarshal(out, &b)
	}
	return b, err
}
