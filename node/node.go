// Package node wires the parts of a daemon together.
package node

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/cloopd/cloopd/drivers"
	"github.com/cloopd/cloopd/node/broker"
	"github.com/cloopd/cloopd/node/datadir"
	"github.com/cloopd/cloopd/node/egress"
	"github.com/cloopd/cloopd/node/executor"
	"github.com/cloopd/cloopd/node/mesh"
	"github.com/cloopd/cloopd/node/offline"
	"github.com/cloopd/cloopd/node/replica"
	"github.com/cloopd/cloopd/node/scheduler"
	"github.com/cloopd/cloopd/node/server"
	"github.com/cloopd/cloopd/node/store"
	"github.com/cloopd/cloopd/node/upgrade"
	"github.com/cloopd/cloopd/node/web"
	"github.com/cloopd/cloopd/node/workspace"
	"github.com/cloopd/cloopd/policy"
	"github.com/cloopd/cloopd/transport"
)

// Options says how to start a node.
type Options struct {
	Dir string
	// Flags holds the config keys named in Given, which are laid over the config file and kept in it.
	Flags datadir.Config
	Given []string
	// New founds a mesh and Join, a token, joins one, unless the node is a member already.
	New  bool
	Join string
	// Ephemeral is for a node that never starts again: its workloads end with it.
	Ephemeral bool
	// Runner is for one of a pool's, which keeps its key in memory and ends when it has had its run.
	// Cache, if set, is a folder for the package caches of its project.
	Runner bool
	Cache  string
	// Hide lists other nodes' data folders on this machine.
	Hide  []string
	Build policy.Build
	// Upgradable lets the process become another build. Trial, if set, is as in package upgrade: the node stops once it is healthy.
	Upgradable bool
	Trial      string
	Level      slog.Level
}

// daemon is a node from its start to its stop.
type daemon struct {
	Options
	Log *slog.Logger
	// upgrade is set when the daemon has stopped to change its build.
	upgrade *mesh.UpgradeOrder
	dir     *datadir.Dir
	config  *datadir.StoredConfig
	id      *datadir.Identity
	sandbox drivers.Driver
	offers  *executor.Offers
	// mesh and replica are set before any driver is put to use.
	mesh    *mesh.Mesh
	replica *replica.Keeper
	// web is nil without api-listen.
	web *web.Shared
}

func open(opts Options) (d *daemon, err error) {
	d = &daemon{Options: opts}
	if d.dir, err = datadir.Open(opts.Dir); err != nil {
		return nil, err
	}
	if d.config, err = d.dir.ReadConfig(&opts.Flags, opts.Given); err == nil {
		d.id, err = d.dir.Identity()
	}
	if _, used := os.Stat(d.dir.Path(datadir.RosterFile)); opts.Runner && used == nil {
		err = policy.Refuse(policy.Conflict, "%s has been used, and a runner starts once, in an empty folder", d.dir.Path())
	}
	if err == nil && d.id.Name != "" && d.config.Name != "" && d.config.Name != d.id.Name {
		err = policy.Refuse(policy.Conflict, "the node in %s is named %s, and a node keeps its name", d.dir.Path(), d.id.Name).
			Hint("leave the name out, or give the new node its own --dir")
	}
	if err != nil {
		return nil, errors.Join(err, d.dir.Close())
	}
	options := &slog.HandlerOptions{Level: opts.Level}
	if d.Log = slog.New(slog.NewTextHandler(os.Stderr, options)); d.config.LogJSON {
		d.Log = slog.New(slog.NewJSONHandler(os.Stderr, options))
	}
	return d, nil
}

func (d *daemon) run(ctx context.Context) error {
	defer d.dir.Close()
	if d.Upgradable && d.id.Mesh != nil && d.Trial == "" {
		d.shelf().HandOver(d.Log, func() error { return d.dir.SaveConfig(d.config) })
	}
	gid, err := datadir.SocketGroup(d.config.Group)
	if err != nil {
		return err
	}
	if d.config.APIListen != "" {
		if d.web, err = web.ListenShared(d.dir, &d.config.Config, d.Log); err != nil {
			return err
		}
		defer d.web.Close()
	}
	d.Hide = append(d.Hide, d.dir.Path())
	if err := d.openDrivers(); err != nil {
		return err
	}
	facts := d.facts()
	if err := d.enter(ctx, facts); err != nil {
		return err
	}
	endpoint, err := d.listen()
	if err != nil {
		return err
	}
	defer endpoint.Close()
	if err := d.dir.SaveConfig(d.config); err != nil {
		return err
	}
	m := mesh.New(d.dir, d.id, endpoint, d.Log)
	facts.Addrs, facts.Executors = endpoint.Addrs(), d.offers.Define(m.Roster().Node(m.Self))
	m.Describe(func(r *mesh.Report) { r.Facts = facts })
	return d.serve(ctx, m, gid)
}

func (d *daemon) openStore(m *mesh.Mesh) (*store.Store, error) {
	opts := workspace.Options{DataFolders: d.Hide, AllowPrivateGit: d.config.AllowPrivateGit}
	if d.Cache != "" {
		self := m.Roster().Node(m.Self)
		if self == nil || self.Runner == nil || self.Runner.Project == "" {
			return nil, policy.Refuse(policy.Invalid, "--cache needs an invite for one project, or another project's run could find what is in it")
		}
		opts.Cache = filepath.Join(d.Cache, self.Runner.Project)
	}
	if owner := d.sandbox.Owner(); owner != nil {
		opts.Owner = &workspace.Owner{UID: owner.UID, GID: owner.GID}
	}
	sources, err := workspace.Open(d.dir.Path(datadir.ProjectsDir), opts)
	if err != nil {
		return nil, err
	}
	return store.New(m, d.dir, sources)
}

func (d *daemon) serve(ctx context.Context, m *mesh.Mesh, gid int) (err error) {
	leader := scheduler.New(m)
	api := &server.Server{Mesh: m, Replica: replica.New(m, leader, d.dir), Builds: d.shelf()}
	builds := upgrade.Serve(m, api.Builds, d.fixedBuild())
	d.mesh, d.replica = m, api.Replica
	if api.Store, err = d.openStore(m); err != nil {
		return err
	}
	attempts, err := d.dir.Sub(datadir.AttemptsDir)
	if err != nil {
		return err
	}
	socket, err := d.dir.Listen(gid)
	if err != nil {
		return err
	}
	defer os.Remove(d.dir.Path(datadir.SocketFile))
	defer socket.Close()
	if api.Offline, err = offline.Open(m, d.dir, d.id); err != nil {
		return err
	}
	defer api.Offline.Close()
	var dial egress.Dial
	if !d.config.EgressViaVoter {
		dial = egress.FromEnvironment()
	}
	scratch, err := d.dir.Sub(datadir.ProxiesDir)
	if err != nil {
		return err
	}
	proxies := broker.New(broker.Config{Mesh: m, State: api.Replica.Local, Dial: dial, Scratch: scratch})
	defer proxies.Close()
	d.serveExams(m, proxies)
	runner := executor.New(m, api.Store, attempts, d.offers, dial, api.Offline.Finish)
	defer runner.Close()
	api.Offline.Start(runner)
	m.ServeJoins()
	m.ServeControllers()
	if err := m.Net.Start(); err != nil {
		return err
	}
	d.Log.Info("up", "node", m.Name, "mesh", policy.Fingerprint(m.Key), "listen", m.Net.Addr(), "dir", d.dir.Path(), "version", d.Build.Version)

	// The parts outlive ctx, since stopping in good order needs them.
	running, stop := context.WithCancel(context.WithoutCancel(ctx))
	var parts sync.WaitGroup
	defer parts.Wait()
	defer stop()
	failed := make(chan error, 3)
	parts.Go(func() {
		awaitRoster(running, m)
		if d.web != nil {
			parts.Go(func() { failed <- d.web.Serve(running, api) })
		}
		failed <- api.Serve(running, socket)
	})
	parts.Go(func() { api.Replica.Run(running) })
	parts.Go(func() { api.Store.Maintain(running) })
	parts.Go(func() { d.offers.Follow(running, m) })
	parts.Go(func() { d.followFacts(running, m) })
	if d.Trial != "" {
		parts.Go(func() { failed <- d.proveHealthy(running, m) })
	}
	select {
	case order := <-builds.Ready:
		d.upgrade = &order
	case err = <-failed:
	case err = <-m.Net.Fatal():
		if runner.Abandon(); d.Runner {
			d.Log.Info("the pool has let this runner go")
			return nil
		}
		return d.shutOut(err)
	case <-ctx.Done():
		if d.Trial != "" {
			err = errors.New("the trial was stopped")
		}
	}
	if d.Ephemeral {
		runner.Abandon()
		return err
	}
	if d.Runner {
		defer runner.Abandon()
	}
	takeLeave(running, m, leader)
	runner.Close()
	return err
}

// awaitRoster gives a founder the moment that it takes to read its roster, which says who is an admin.
func awaitRoster(ctx context.Context, m *mesh.Mesh) {
	ctx, cancel := context.WithTimeout(ctx, mesh.QuorumWait)
	defer cancel()
	_ = m.Await(ctx, func(r *policy.Roster) bool { return r.Node(m.Self) != nil }) // without one, status still answers
}

// takeLeave tells the mesh that this stop is on purpose, so that nothing moves, and gives up the lead.
func takeLeave(ctx context.Context, m *mesh.Mesh, leader *scheduler.Scheduler) {
	m.Log.Info("stopping; running work goes on, and the next start adopts it")
	ctx, cancel := context.WithTimeout(ctx, m.Patience(m.Leader(), time.Second))
	defer cancel()
	m.Describe(func(r *mesh.Report) { r.Away = true })
	_ = m.Await(ctx, func(r *policy.Roster) bool { return m.Leader() == "" || r.Node(m.Self) == nil || r.Node(m.Self).Away })
	leader.HandOver(ctx)
}

func (d *daemon) shutOut(cause error) error {
	refusal := policy.Refuse(policy.Forbidden, "%v", cause)
	if errors.Is(cause, transport.ErrCloned) {
		refusal.Message = d.dir.Path() + " is a copy of the data folder of " + d.id.Name + ", which is running elsewhere"
	}
	return refusal.Hint("to join afresh, empty %s and run cloopd up --join with a new invite", d.dir.Path())
}
