package node

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/cloopd/cloopd/consensus"
	"github.com/cloopd/cloopd/node/api"
	"github.com/cloopd/cloopd/node/datadir"
	"github.com/cloopd/cloopd/node/mesh"
	"github.com/cloopd/cloopd/policy"
	"github.com/cloopd/cloopd/transport"
)

// name returns the name that the node has or asks for.
func (d *daemon) name() string {
	host, _ := os.Hostname()
	if host, _, _ = strings.Cut(strings.ToLower(host), "."); policy.CheckName("node", host) != nil {
		host = "node"
	}
	return cmp.Or(d.id.Name, d.config.Name, host)
}

func (d *daemon) saveIdentity() error {
	if d.Runner {
		return nil
	}
	return d.dir.Save(datadir.IdentityFile, d.id)
}

// enter makes the node a member of a mesh, unless it is one. The identity is written last, so a crash on the way leaves none.
func (d *daemon) enter(ctx context.Context, facts policy.Facts) error {
	if d.Join != "" {
		token, err := mesh.ParseToken(d.Join)
		switch {
		case err != nil || token.Mesh.Equal(d.id.Mesh):
			return err
		case d.id.Mesh != nil:
			return policy.Refuse(policy.Conflict, "the invite is for another mesh than the one that the node in %s belongs to", d.dir.Path()).
				Hint("give the new node its own --dir")
		}
		return d.join(ctx, token, facts)
	}
	switch {
	case d.id.Mesh != nil:
		return nil
	case !d.New:
		return policy.Refuse(policy.Invalid, "the node in %s belongs to no mesh yet", d.dir.Path()).Hint("cloopd up --new, or cloopd up --join TOKEN")
	}
	if _, err := os.Stat(d.dir.Path(datadir.RosterFile)); err == nil {
		return policy.Refuse(policy.Conflict, "%s holds a mesh's data, but has lost %s", d.dir.Path(), datadir.IdentityFile).Hint("found the new mesh in another --dir")
	}
	if err := consensus.Found(d.dir.Path(datadir.RaftDir), d.start(facts)); err != nil {
		return err
	}
	return d.admitSelf(datadir.NewKeys())
}

func (d *daemon) start(facts policy.Facts) consensus.Start {
	self := policy.Node{ID: policy.NodeID(transport.IDOf(datadir.Public(d.id.Key))), Name: d.name(), Facts: facts}
	return consensus.Start{Self: self, Actor: self.Name, Now: time.Now()}
}

func (d *daemon) admitSelf(keys *datadir.Keys) error {
	if err := d.dir.Save(datadir.KeysFile, keys); err != nil {
		return err
	}
	d.id.Name, d.id.Mesh = d.name(), datadir.Public(keys.Mesh)
	d.id.Admission = transport.Admit(keys.Mesh, transport.IDOf(datadir.Public(d.id.Key)))
	return d.saveIdentity()
}

func (d *daemon) join(ctx context.Context, token mesh.Token, facts policy.Facts) error {
	// With the same key, a join that was cut off can be repeated on a used invite.
	if err := d.saveIdentity(); err != nil {
		return err
	}
	welcome, err := mesh.Join(ctx, d.id.Key, token, mesh.Application{Name: d.name(), Rename: d.config.Name == "", Facts: facts, Runner: d.Runner})
	if err != nil {
		return err
	}
	if err := d.dir.Save(datadir.RosterFile, welcome.Roster); err != nil {
		return err
	}
	d.id.Name, d.id.Mesh, d.id.Admission = welcome.Name, token.Mesh, welcome.Admission
	return d.saveIdentity()
}

// listen binds the node's port. Where the config leaves the port open, the last one is preferred, then the default.
func (d *daemon) listen() (endpoint *transport.Endpoint, err error) {
	cfg := transport.Config{Key: d.id.Key, Mesh: d.id.Mesh, Admission: d.id.Admission, Advertise: d.config.Advertise, Metered: d.config.Metered, Log: d.Log}
	if cfg.Dir, err = d.dir.Sub(datadir.NetworkDir); err != nil {
		return nil, err
	}
	host, port, _ := net.SplitHostPort(cmp.Or(d.config.Listen, datadir.DefaultListen))
	ports := []string{port}
	if d.config.Listen == "" || port == "0" {
		ports = slices.Compact([]string{cmp.Or(strings.TrimLeft(strconv.Itoa(d.id.Port), "0"), port), port, "0"})
	}
	for _, port := range ports {
		cfg.Listen = net.JoinHostPort(host, port)
		if endpoint, err = transport.Listen(cfg); !errors.Is(err, syscall.EADDRINUSE) {
			break
		}
	}
	if err != nil {
		return nil, policy.Refuse(policy.Conflict, "cannot listen on %s: %v", cfg.Listen, err).Hint("choose another address with --listen")
	}
	_, port, _ = net.SplitHostPort(endpoint.Addr())
	if bound, _ := strconv.Atoi(port); bound != d.id.Port {
		d.id.Port = bound
		if err := d.saveIdentity(); err != nil {
			d.Log.Warn("cannot remember the port", "error", err)
		}
	}
	return endpoint, nil
}

// Restore makes the stopped or new node in opts.Dir the only voter of the mesh that a backup describes.
func Restore(opts Options, backup io.Reader, passphrase string) (*api.Recovered, error) {
	keys, state, err := datadir.ReadBackup(backup, passphrase)
	if err != nil {
		return nil, err
	}
	d, err := open(opts)
	if err != nil {
		return nil, err
	}
	defer d.dir.Close()
	if d.id.Mesh != nil && !keys.Of(d.id.Mesh) {
		return nil, policy.Refuse(policy.Conflict, "the backup is of another mesh than the one that the node in %s belongs to", d.dir.Path()).Hint("restore into an empty --dir")
	}
	removed, err := consensus.Restore(d.dir.Path(datadir.RaftDir), state, d.start(policy.Facts{}))
	if err == nil {
		err = errors.Join(d.admitSelf(keys), d.dir.SaveConfig(d.config))
	}
	return &api.Recovered{Node: d.name(), Removed: append([]string{}, removed...)}, err
}
