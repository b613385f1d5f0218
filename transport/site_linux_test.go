package transport

import (
	"bytes"
	"encoding/json"
	"io"
	"os"
	"os/exec"
	"sync"
	"testing"

	"github.com/cloopd/cloopd/test/netlab"
)

const labPort = 7400

// process is a node on a lab's host.
type process struct {
	t    testing.TB
	spec nodeSpec
	env  []string
	host *netlab.Host
	id   ID

	pid     int
	orders  io.Writer
	reports io.Reader
	kill    func()
	fatal   string
}

func newProcess(t testing.TB, name string, host *netlab.Host) *process {
	return &process{t: t, spec: nodeSpec{Name: name, Listen: ":7400", Dir: t.TempDir()}, host: host, id: idOf(name)}
}

func (p *process) anchor() Member {
	return Member{ID: p.id, Addrs: []string{p.host.Addr(labPort)}, Anchor: true}
}

// worker lists the node without an address.
func (p *process) worker() Member { return Member{ID: p.id} }

func (p *process) start(roster ...Member) {
	t := p.t
	t.Helper()
	spec, err := json.Marshal(p.spec)
	must(t, err)
	self, err := os.Executable()
	must(t, err)
	cmd := exec.Command(self)
	cmd.Env = append([]string{nodeVariable + "=" + string(spec)}, p.env...)
	var log bytes.Buffer
	cmd.Stderr = &log
	p.orders, err = cmd.StdinPipe()
	must(t, err)
	p.reports, err = cmd.StdoutPipe()
	must(t, err)
	must(t, p.host.Start(cmd))
	p.pid = cmd.Process.Pid
	p.kill = sync.OnceFunc(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	})
	kill := p.kill
	t.Cleanup(func() {
		kill()
		if bytes.Contains(log.Bytes(), []byte("DATA RACE")) || t.Failed() {
			t.Errorf("log of %s:\n%s", p.spec.Name, log.Bytes())
		}
	})
	p.do(order{Members: roster})
}

func startAll(roster []Member, nodes ...*process) {
	for _, p := range nodes {
		p.start(roster...)
	}
}

func (p *process) try(o order) report {
	p.t.Helper()
	must(p.t, WriteMessage(p.orders, o))
	var r report
	must(p.t, ReadMessage(p.reports, &r))
	if r.Fatal != "" {
		p.fatal = r.Fatal
	}
	return r
}

func (p *process) do(o order) report {
	p.t.Helper()
	r := p.try(o)
	if r.Err != "" {
		p.t.Fatalf("%s: %s", p.spec.Name, r.Err)
	}
	return r
}

// exchangeWith moves data both ways on both lanes, over streams that each side opens.
func (p *process) exchangeWith(other *process) {
	p.t.Helper()
	for lane := range laneCount {
		p.do(order{To: other.id, Lane: lane, Mirror: 100 << 10})
		other.do(order{To: p.id, Lane: lane, Mirror: 100 << 10})
	}
}

func (p *process) await(what string, other *process, holds func(report) bool) {
	p.t.Helper()
	eventually(p.t, p.spec.Name+" sees "+other.spec.Name+" "+what, func() bool { return holds(p.do(order{To: other.id})) })
}

func (p *process) awaitPath(other *process, want string) {
	p.t.Helper()
	p.await("on path "+want, other, func(r report) bool { return r.Peer.Path == want })
	other.await("on path "+want, p, func(r report) bool { return r.Peer.Path == want })
}

// awaitGossip waits until p's gossip holds other alive.
func (p *process) awaitGossip(other *process) {
	p.t.Helper()
	p.await("in gossip", other, func(r report) bool { return r.Gossiped })
}

func (p *process) awaitFatal(want error) {
	p.t.Helper()
	p.await("stopped", p, func(report) bool { return p.fatal == want.Error() })
}

func mustAllGoOn(nodes ...*process) {
	for _, p := range nodes {
		p.t.Helper()
		if p.do(order{}); p.fatal != "" {
			p.t.Errorf("%s was stopped: %s", p.spec.Name, p.fatal)
		}
	}
}
