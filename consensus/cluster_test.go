package consensus

import (
	"errors"
	"log/slog"
	"maps"
	"net"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/hashicorp/raft"

	"github.com/cloopd/cloopd/policy"
)

// cluster is real replicas, connected by pipes.
type cluster struct {
	t        *testing.T
	root     string
	replicas map[string]*Replica

	mu    sync.Mutex
	ports map[string]*port
	dials map[string]int
}

// port is one replica's raft.StreamLayer.
type port struct {
	cluster *cluster
	name    string
	accept  chan net.Conn
	closed  chan struct{}
	close   func()
}

func (p *port) Network() string { return "pipe" }
func (p *port) String() string  { return p.name }
func (p *port) Addr() net.Addr  { return p }

func (p *port) Close() error {
	p.close()
	return nil
}

func (p *port) Accept() (net.Conn, error) {
	select {
	case conn := <-p.accept:
		return conn, nil
	case <-p.closed:
		return nil, net.ErrClosed
	}
}

func (p *port) Dial(address raft.ServerAddress, _ time.Duration) (net.Conn, error) {
	p.cluster.mu.Lock()
	to := p.cluster.ports[string(address)]
	p.cluster.dials[string(address)]++
	p.cluster.mu.Unlock()
	near, far := net.Pipe()
	select {
	case to.accept <- far:
	case <-to.closed:
		return nil, net.ErrClosed
	}
	go func() {
		select {
		case <-p.closed:
		case <-to.closed:
		}
		near.Close()
		far.Close()
	}()
	return near, nil
}

// newCluster founds a mesh on a, and gives each of the others a vote.
func newCluster(t *testing.T, others ...string) *cluster {
	t.Parallel()
	c := &cluster{t: t, root: t.TempDir(), replicas: map[string]*Replica{}, ports: map[string]*port{}, dials: map[string]int{}}
	t.Cleanup(func() {
		for name := range c.replicas {
			c.stop(name)
		}
	})
	check(Found(c.dir("a"), startOn("a")))
	check(c.start("a"))
	for _, name := range others {
		c.addStandby(name)
		c.reconfigure(policy.GiveVote, name)
	}
	return c
}

func (c *cluster) addStandby(name string) {
	c.t.Helper()
	c.do(invite(name, 1, true), join(name, name))
	check(Reset(c.dir(name), c.floor()))
	check(c.start(name))
	c.reconfigure(policy.AddStandby, name)
}

// floor returns how far the leader has committed.
func (c *cluster) floor() (floor Floor) {
	c.t.Helper()
	c.lead(func(r *Replica) error {
		at, _ := r.State.Position()
		floor = Floor{r.Term(), at.Index}
		return r.Barrier(c.t.Context())
	})
	return floor
}

// dialled returns how often a replica has been dialled.
func (c *cluster) dialled(name string) int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.dials[name]
}

func (c *cluster) dir(name string, file ...string) string {
	return filepath.Join(c.root, name, filepath.Join(file...))
}

func (c *cluster) start(name string) error {
	p := &port{cluster: c, name: name, accept: make(chan net.Conn), closed: make(chan struct{})}
	p.close = sync.OnceFunc(func() { close(p.closed) })
	c.mu.Lock()
	c.ports[name] = p
	c.mu.Unlock()
	r, err := Open(Config{Dir: c.dir(name), Self: policy.NodeID(name), Streams: p, Timeout: 150 * time.Millisecond, Log: slog.New(slog.DiscardHandler)})
	if err != nil {
		return errors.Join(err, p.Close())
	}
	c.replicas[name] = r
	return nil
}

func (c *cluster) stop(name string) {
	check(c.replicas[name].Close())
	delete(c.replicas, name)
}

// eventually tries until try succeeds.
func (c *cluster) eventually(try func() error) {
	c.t.Helper()
	poll, deadline := time.Tick(5*time.Millisecond), time.After(30*time.Second)
	for err := try(); err != nil; err = try() {
		select {
		case <-poll:
		case <-deadline:
			c.t.Fatal(err)
		}
	}
}

// lead calls fn on the leader, again if that changes, and returns the leader's name.
func (c *cluster) lead(fn func(*Replica) error) (leader string) {
	c.t.Helper()
	c.eventually(func() error {
		for name, r := range c.replicas {
			if r.raft.State() == raft.Leader {
				leader = name
				return fn(r)
			}
		}
		return ErrNotLeader
	})
	return leader
}

func (c *cluster) do(commands ...Command) (leader string) {
	c.t.Helper()
	return c.lead(func(r *Replica) error {
		_, err := r.Propose(c.t.Context(), dawn, commands)
		return err
	})
}

func (c *cluster) reconfigure(op policy.VoterOp, name string) {
	c.t.Helper()
	c.lead(func(r *Replica) error { return r.Reconfigure(c.t.Context(), op, policy.NodeID(name)) })
}

// compact has a replica take a snapshot and drop the log before it.
func (c *cluster) compact(name string) {
	r := c.replicas[name].raft
	config := r.ReloadableConfig()
	config.TrailingLogs = 1
	check(r.ReloadConfig(config))
	check(r.Snapshot().Error())
}

// agree waits until every running replica has what the leader has, and returns the leader's state.
func (c *cluster) agree() *lone {
	c.t.Helper()
	leader := c.lead(func(leader *Replica) error {
		if err := leader.Barrier(c.t.Context()); err != nil {
			return err
		}
		want, _ := leader.State.Position()
		for _, member := range leader.raft.GetConfiguration().Configuration().Servers {
			// The state does not show a change of the voters.
			if r := c.replicas[string(member.ID)]; r != nil && r.raft.LastIndex() < leader.raft.LastIndex() {
				return errors.New(string(member.ID) + " lacks entries")
			}
		}
		for name, r := range c.replicas {
			if at, _ := r.State.Position(); at != want || !maps.Equal(contents(r.State), contents(leader.State)) {
				return errors.New(name + " differs from the leader")
			}
		}
		return nil
	})
	view := &lone{State: c.replicas[leader].State, t: c.t}
	view.verifyAudit()
	return view
}
