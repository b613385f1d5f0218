//go:build !arm

package network

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"sync"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cloopd/cloopd/drivers/internal/retry"
	"github.com/cloopd/cloopd/policy"
	"github.com/cloopd/cloopd/test/need"
	"github.com/cloopd/cloopd/test/netlab"
)

// patience is for what should come at once.
const patience = 20 * time.Second

// ports are those on which the lab's servers answer.
var ports = []uint16{79, 80, 443, 444, 65535}

// site is a node, and a world that answers for every address but the node's. No packet leaves the two.
type site struct {
	t           testing.TB
	node, world *netlab.Host
	own         []netip.Addr
}

func newSite(t testing.TB) *site {
	need.Root(t)
	s := &site{t: t}
	s.node, s.world = netlab.New(t).Gateway()
	s.node.Sh("ip addr add 44.0.0.1/32 dev lo; ip addr add 2a00::1/128 dev lo nodad")
	s.own = []netip.Addr{s.node.IP(), s.node.IPv6(), netip.MustParseAddr("44.0.0.1"), netip.MustParseAddr("2a00::1")}
	for _, h := range []*netlab.Host{s.node, s.world} {
		// Refusals are how a test learns of a denial without waiting, so none may be held back.
		h.Sh("cd /proc/sys/net; echo 0 > ipv4/icmp_ratemask; echo > ipv6/icmp/ratemask")
		serve(t, h.Do)
	}
	return s
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// place runs a function in some namespace.
type place func(func() error) error

// serve tells each caller, on every port and address of a place, the address that it came from.
func serve(t testing.TB, in place) {
	var servers sync.WaitGroup
	t.Cleanup(servers.Wait)
	for _, port := range ports {
		for _, version := range []string{"4", "6"} {
			must(t, in(func() error {
				streams, err := net.Listen("tcp"+version, fmt.Sprint(":", port))
				if err != nil {
					return err
				}
				t.Cleanup(func() { streams.Close() })
				servers.Go(func() {
					for conn, err := streams.Accept(); err == nil; conn, err = streams.Accept() {
						fmt.Fprint(conn, conn.RemoteAddr().(*net.TCPAddr).IP)
						conn.Close()
					}
				})
				datagrams, err := net.ListenUDP("udp"+version, &net.UDPAddr{Port: int(port)})
				if err != nil {
					return err
				}
				t.Cleanup(func() { datagrams.Close() })
				servers.Go(func() { answerDatagrams(datagrams) })
				return nil
			}))
		}
	}
}

// answerDatagrams answers from the address that each datagram names, which is the one it was sent to.
func answerDatagrams(conn *net.UDPConn) {
	for buffer := make([]byte, 100); ; {
		n, from, err := conn.ReadFromUDPAddrPort(buffer)
		if err != nil {
			return
		}
		to, _ := netip.ParseAddr(string(buffer[:n]))
		source := unix.PktInfo6(&unix.Inet6Pktinfo{Addr: to.As16()})
		if to.Is4() {
			source = unix.PktInfo4(&unix.Inet4Pktinfo{Spec_dst: to.As4()})
		}
		_, _, _ = conn.WriteMsgUDPAddrPort([]byte(from.Addr().String()), source, from)
	}
}

// call returns the source address that a server saw, or "" if the packet was refused. Silence fails the test.
func call(t testing.TB, from place, protocol string, to netip.AddrPort) (seen string) {
	t.Helper()
	err := from(func() error {
		conn, err := net.DialTimeout(protocol, to.String(), patience)
		if err != nil {
			return err
		}
		defer conn.Close()
		if protocol == "udp" {
			fmt.Fprint(conn, to.Addr())
		}
		answer := make([]byte, 100)
		_ = conn.SetDeadline(time.Now().Add(patience))
		n, err := io.ReadAtLeast(conn, answer, 1)
		seen = string(answer[:n])
		return err
	})
	if err != nil && !errors.Is(err, unix.ECONNREFUSED) && !errors.Is(err, unix.EHOSTUNREACH) && !errors.Is(err, unix.EACCES) {
		t.Fatalf("%s to %s: %v", protocol, to, err)
	}
	return seen
}

// box is a process with a network namespace of its own, and every capability in it.
type box struct {
	*site
	dir     string
	process *exec.Cmd
	running services
}

func (s *site) box() *box {
	b := &box{site: s, dir: s.t.TempDir(), process: exec.Command("sleep", "600")}
	b.process.SysProcAttr = &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWNET}
	must(s.t, b.process.Start())
	s.t.Cleanup(b.end)
	return b
}

func (b *box) pid() int { return b.process.Process.Pid }

func (b *box) connect(e policy.Egress) *box {
	b.t.Helper()
	must(b.t, b.tryConnect(e))
	return b
}

func (b *box) tryConnect(e policy.Egress) error {
	return b.node.Do(func() error {
		running, err := connect(b.dir, b.pid(), e.Compile())
		if err == nil {
			b.running = running
		}
		return err
	})
}

func (b *box) do(f func() error) error {
	ns, err := os.Open(fmt.Sprintf("/proc/%d/ns/net", b.pid()))
	if err != nil {
		return err
	}
	defer ns.Close()
	return within(ns, func(*os.File) error { return f() })
}

func (b *box) sh(script string) string {
	b.t.Helper()
	var out []byte
	if err := b.do(func() (err error) { out, err = exec.Command("sh", "-ec", script).CombinedOutput(); return err }); err != nil {
		b.t.Fatalf("%s: %v\n%s", script, err, out)
	}
	return string(out)
}

// addrs returns the box's IPv4 and IPv6 address.
func (b *box) addrs() (addrs []netip.Addr) {
	must(b.t, b.do(func() error {
		around, err := Surroundings()
		for _, addr := range around.Node {
			if addr.IsGlobalUnicast() {
				addrs = append(addrs, addr)
			}
		}
		return err
	}))
	return addrs
}

// kill ends the box and its shim.
func (b *box) kill() {
	_, _ = b.process.Process.Kill(), b.process.Wait()
	must(b.t, b.running.Close())
	b.running = nil
}

func (b *box) release() { must(b.t, b.node.Do(func() error { return Release(b.dir) })) }

func (b *box) end() {
	b.kill()
	b.release()
}

func eventually(t testing.TB, what string, ok func() bool) {
	t.Helper()
	if !retry.Until(ok) {
		t.Fatalf("gave up on: %s", what)
	}
}

func grant(ranges ...string) (e policy.Egress) {
	for _, r := range ranges {
		e.Ranges = append(e.Ranges, netip.MustParsePrefix(r))
	}
	return e
}

// manyRanges returns a grant of ranges that do not merge, half in each IP version.
func manyRanges(n int) (e policy.Egress) {
	for i := range n / 2 {
		v4 := netip.AddrFrom4([4]byte{10, 100 + byte(i>>8), byte(i), 0})
		e.Ranges = append(e.Ranges, netip.PrefixFrom(v4, 25), netip.MustParsePrefix(fmt.Sprintf("fd00:%x::/48", i)))
	}
	return e
}
