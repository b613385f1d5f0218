// Package dev runs a mesh of real daemons on loopback, for cloopd dev.
package dev

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/cloopd/cloopd/drivers"
	"github.com/cloopd/cloopd/drivers/host"
	"github.com/cloopd/cloopd/node/api"
	"github.com/cloopd/cloopd/node/client"
	"github.com/cloopd/cloopd/node/datadir"
	"github.com/cloopd/cloopd/policy"
)

// MaxNodes bounds a mesh on one machine.
const MaxNodes = 200

// trusted is how many of the nodes are promoted.
const trusted = 5

// marker tells the folder of a dev mesh from any other.
const marker = "cloopd.dev"

// Options describes a dev mesh.
type Options struct {
	Nodes int
	// Dir keeps the mesh from one start to the next. If it is empty the mesh is temporary.
	Dir string
	// Private keeps other commands from finding a temporary mesh.
	Private bool
	// Flags are added to every node's cloopd up.
	Flags []string
	// Exited is told when a node of a mesh that has formed ends by itself.
	Exited func(error)
}

// Mesh is a running dev mesh. Each node's data folder and log lie in Dir, under its name.
type Mesh struct {
	Dir string
	// Client talks to the first node.
	Client *client.Client
	Names  []string

	opts Options
	// lifeline is the nodes' standard input. They stop when it closes, however this process ends.
	lifeline, held *os.File
	ctx            context.Context
	fail           context.CancelCauseFunc
	nodes          sync.WaitGroup
	started        atomic.Bool
	// old is true for a mesh of an earlier start, whose roles are its user's business.
	old bool
}

// name returns a to z, then a2 and so on.
func name(i int) string {
	const letters = 26
	if i < letters {
		return string(rune('a' + i))
	}
	return fmt.Sprintf("%c%d", 'a'+i%letters, i/letters+1)
}

// Start returns once every node is ready for work. Unless that fails, the caller must Stop the mesh.
func Start(ctx context.Context, opts Options) (m *Mesh, err error) {
	if opts.Nodes < 1 || opts.Nodes > MaxNodes {
		return nil, policy.Refuse(policy.Invalid, "a dev mesh has from 1 to %d nodes, not %d", MaxNodes, opts.Nodes)
	}
	m = &Mesh{opts: opts}
	if m.Dir, err = makeDir(opts); err != nil {
		return nil, err
	}
	if m.lifeline, m.held, err = os.Pipe(); err != nil {
		return nil, err
	}
	m.ctx, m.fail = context.WithCancelCause(ctx)
	m.Client = client.New(filepath.Join(m.Dir, name(0)))
	for i := range opts.Nodes {
		m.Names = append(m.Names, name(i))
	}
	if err := m.form(); err != nil {
		return nil, errors.Join(cmp.Or(context.Cause(m.ctx), err), m.Stop())
	}
	m.started.Store(true)
	return m, nil
}

func makeDir(opts Options) (dir string, err error) {
	switch {
	case opts.Dir != "":
		if dir, err = filepath.Abs(opts.Dir); err == nil {
			err = os.MkdirAll(dir, 0o700)
		}
	case opts.Private:
		dir, err = os.MkdirTemp("", "cloopd-once-")
	default:
		dir, err = os.MkdirTemp("", datadir.DevPrefix())
	}
	if err != nil {
		return "", err
	}
	entries, err := os.ReadDir(dir)
	if len(entries) > 0 && !slices.ContainsFunc(entries, func(e fs.DirEntry) bool { return e.Name() == marker }) {
		return "", policy.Refuse(policy.Conflict, "%s is not the folder of a dev mesh, and is not empty", dir).Hint("name a new folder with --dir, or none for a temporary mesh")
	}
	if err != nil || len(entries) > 0 {
		return dir, err
	}
	return dir, errors.Join(os.WriteFile(filepath.Join(dir, marker), nil, 0o600), os.Symlink(filepath.Join(name(0), datadir.SocketFile), filepath.Join(dir, datadir.SocketFile)))
}

func (m *Mesh) form() error {
	// The nodes of an earlier start come first, since the quorum may need them.
	var fresh []int
	for i := 0; i < MaxNodes; i++ {
		_, err := os.Stat(filepath.Join(m.Dir, name(i), datadir.RosterFile))
		if err != nil && i >= m.opts.Nodes {
			break
		}
		if m.old = m.old || err == nil; i >= len(m.Names) {
			m.Names = append(m.Names, name(i))
		}
		if err != nil && i > 0 {
			fresh = append(fresh, i)
		} else if err := m.launch(name(i), "", "--new"); err != nil {
			return err
		}
	}
	if err := m.await(func() bool { return m.Client.Ready(m.ctx) == nil }); err != nil {
		return err
	}
	for _, i := range fresh {
		invite, err := m.Client.Invite(m.ctx, api.InviteRequest{Voter: i < trusted})
		if err == nil {
			err = m.launch(name(i), invite.Token)
		}
		if err != nil {
			return err
		}
	}
	return m.await(m.formed)
}

// formed reports whether every node is ready and, for a mesh that others will use, has its vote.
func (m *Mesh) formed() bool {
	status, err := m.Client.Status(m.ctx)
	if err != nil || len(status.Nodes) < len(m.Names) {
		return false
	}
	voting := m.opts.Private || m.old || status.Tolerates >= (min(len(m.Names), trusted)-1)/2
	return voting && !slices.ContainsFunc(status.Nodes, func(n api.Node) bool {
		return slices.Contains(m.Names, n.Name) && (n.State == policy.Degraded || n.State == policy.Unreachable) && !n.DiskFull
	})
}

func (m *Mesh) await(ok func() bool) error {
	for began := time.Now(); !ok(); {
		if time.Since(began) > time.Minute {
			return errors.New("the dev mesh did not form within a minute")
		}
		if !host.Sleep(m.ctx, 2*time.Millisecond+time.Since(began)/20) {
			return context.Cause(m.ctx)
		}
	}
	return nil
}

func (m *Mesh) launch(name, token string, flags ...string) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	logPath := filepath.Join(m.Dir, name+".log")
	log, err := os.OpenFile(logPath, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()
	flags = append(flags, "--dir", filepath.Join(m.Dir, name), "--name", name, "--listen", "127.0.0.1:0", "--roaming=false", "--dev")
	if m.opts.Dir == "" {
		flags = append(flags, "--ephemeral")
	}
	if name != m.Names[0] {
		flags = append(flags, "--no-gpus") // or each would be given out once a node
	}
	cmd := exec.Command(self, slices.Concat([]string{"up"}, flags, m.opts.Flags)...)
	cmd.Env, cmd.Stdin, cmd.Stderr = append(os.Environ(), "CLOOP_JOIN="+token), m.lifeline, log
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true} // Ctrl-C is for the run, not for its mesh
	if err := cmd.Start(); err != nil {
		return err
	}
	m.nodes.Go(func() {
		_ = cmd.Wait() // its log says more
		text, _ := os.ReadFile(logPath)
		_, last, _ := strings.Cut("\n"+string(text), "\ncloopd: ")
		err := fmt.Errorf("node %s stopped: %s", name, cmp.Or(strings.TrimSpace(last), cmd.ProcessState.String()))
		if !m.started.Load() {
			m.fail(err)
		} else if m.ctx.Err() == nil {
			m.opts.Exited(err)
		}
	})
	return nil
}

// Stop ends the nodes and, for a temporary mesh, their work and their data.
func (m *Mesh) Stop() error {
	m.fail(nil)
	m.Client.Close()
	m.held.Close()
	m.nodes.Wait()
	m.lifeline.Close()
	if m.opts.Dir != "" {
		return nil
	}
	return drivers.RemoveAll(m.Dir)
}
