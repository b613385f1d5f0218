//go:build linux

// Package egress tests the networks of the built binary's runs. The daemon has a network namespace of its own,
// whose default routes lead to another that stands in for every address, and no further.
package egress

import (
	"fmt"
	"net"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/cloopd/cloopd/test/need"
	"github.com/cloopd/cloopd/test/netlab"
	"github.com/cloopd/cloopd/test/rig"
)

func TestMain(m *testing.M) { rig.Main(m) }

// Addresses that the world answers for, and a public one of the node's own.
const (
	public4  = "44.1.1.1"
	public6  = "2a00:1::1"
	private4 = "10.1.2.3"
	private6 = "fd00:1::3"
	own      = "44.0.0.1"
)

// site is a node that has not been started, its host, and the world. Both greet callers on ports 80 and 443.
type site struct {
	*rig.Node
	t           *testing.T
	host, world *netlab.Host
}

func newSite(t *testing.T) *site {
	t.Parallel()
	need.Root(t)
	s := &site{t: t}
	s.host, s.world = netlab.New(t).Gateway()
	s.host.Sh("ip addr add " + own + "/32 dev lo")
	for _, h := range []*netlab.Host{s.host, s.world} {
		for _, port := range []string{":80", ":443"} {
			s.serve(h, port, func(conn net.Conn) { fmt.Fprintln(conn, "hello") })
		}
	}
	s.Node = rig.New(t).Add("a")
	s.Launch = s.host.Start
	return s
}

func (s *site) up(flags ...string) *site {
	s.Enter(true, flags...)
	s.Mesh.Settle()
	return s
}

// serve answers TCP callers inside a host, one at a time.
func (s *site) serve(h *netlab.Host, address string, answer func(net.Conn)) {
	for _, network := range []string{"tcp4", "tcp6"} {
		if network == "tcp6" && address[0] != ':' {
			break
		}
		var listener net.Listener
		rig.Check(s.t, h.Do(func() (err error) { listener, err = net.Listen(network, address); return err }))
		s.background(listener.Close, func() {
			for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
				answer(conn)
				conn.Close()
			}
		})
	}
}

// background runs f until stop ends it, with the test.
func (s *site) background(stop func() error, f func()) {
	var running sync.WaitGroup
	running.Go(f)
	s.t.Cleanup(func() { _ = stop(); running.Wait() })
}

// wrap has a program, which ends by running the rest of its arguments, start the daemon.
func (s *site) wrap(argv ...string) {
	s.Launch = func(cmd *exec.Cmd) (err error) {
		cmd.Args = slices.Concat(argv, cmd.Args)
		if cmd.Path, err = exec.LookPath(argv[0]); err != nil {
			return err
		}
		return s.host.Start(cmd)
	}
}

func (s *site) run(script string, flags ...string) *rig.Command {
	return s.CLI(slices.Concat([]string{"run"}, flags, []string{"--", "bash", "-c", script})...)
}

// reaches fails the test unless a run is greeted at exactly the first of the two lists of ADDR/PORT.
func (s *site) reaches(open, closed []string, flags ...string) {
	s.t.Helper()
	script := `for to in ` + strings.Join(slices.Concat(open, closed), " ") + `; do if read -r word < /dev/tcp/$to; then echo $to $word; fi; done`
	var want string
	for _, to := range open {
		want += to + " hello\n"
	}
	if run := s.run(script, flags...).Exits(0); run.Out() != want {
		s.t.Fatalf("with %q, got\n%swant\n%s%s", flags, run.Out(), want, run.Err())
	}
}

// awaitClean waits until the host has no table and no link of cloopd's.
func (s *site) awaitClean() {
	s.t.Helper()
	rig.Eventually(s.t, "the host is as it was", func() bool { return !strings.Contains(s.host.Sh("nft list tables; ip link"), "cloop-") })
}
