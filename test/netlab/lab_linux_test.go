package netlab

import (
	"errors"
	"net"
	"net/netip"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"
)

const port = 7000

type socket struct {
	*net.UDPConn
	t *testing.T
}

func listen(t *testing.T, h *Host) socket {
	t.Helper()
	s := socket{t: t}
	h.lab.must(h.Do(func() (err error) {
		s.UDPConn, err = net.ListenUDP("udp", &net.UDPAddr{Port: port})
		return err
	}))
	t.Cleanup(func() { _ = s.Close() })
	return s
}

func (s socket) send(to, text string) {
	s.t.Helper()
	if _, err := s.WriteToUDPAddrPort([]byte(text), netip.MustParseAddrPort(to)); err != nil {
		s.t.Fatal(err)
	}
}

// expect fails unless the next packet is text, and returns its source.
func (s socket) expect(text string) netip.AddrPort {
	s.t.Helper()
	_ = s.SetReadDeadline(time.Now().Add(30 * time.Second))
	buffer := make([]byte, 2000)
	n, from, err := s.ReadFromUDPAddrPort(buffer)
	if err != nil || string(buffer[:n]) != text {
		s.t.Fatalf("received %.20q, %v; want %.20q", buffer[:n], err, text)
	}
	return netip.AddrPortFrom(from.Addr().Unmap(), from.Port())
}

func TestFaultsDropUntilLifted(t *testing.T) {
	lab := New(t)
	a, b := lab.Host(), lab.Host()
	from, to := listen(t, a), listen(t, b)
	pass := func() {
		t.Helper()
		for _, addr := range []string{b.Addr(port), b.Addr6(port)} {
			from.send(addr, "passed")
			to.expect("passed")
		}
	}
	pass()
	for _, fault := range []struct{ set, lift func() }{
		{func() { lab.Isolate(a) }, lab.Heal},
		{func() { lab.Drop(a, b); to.send(a.Addr(port), "back"); from.expect("back") }, lab.Heal},
		{func() { a.SetLoss(1) }, func() { a.SetLoss(0) }},
		{func() { b.BlockUDP(true) }, func() { b.BlockUDP(false) }},
	} {
		fault.set()
		from.send(b.Addr(port), "dropped")
		from.send(b.Addr6(port), "dropped")
		fault.lift()
		pass()
	}
	b.SetMTU(1280)
	from.send(b.Addr(port), strings.Repeat("x", 1400))
	pass()
	old := b.Addr(port)
	b.Readdress()
	from.send(old, "dropped")
	pass()
	if a.Traffic() < 1400 {
		t.Errorf("a's traffic is %d bytes, less than it sent", a.Traffic())
	}
}

func TestNATLetsInOnlyReplies(t *testing.T) {
	lab := New(t)
	public, hidden := lab.Host(), lab.HostBehind(Cone)
	outside, inside := listen(t, public), listen(t, hidden)
	for _, addrs := range [][2]string{{public.Addr(port), hidden.Addr(port)}, {public.Addr6(port), hidden.Addr6(port)}} {
		outside.send(addrs[1], "unasked")
		inside.send(addrs[0], "out")
		if from := outside.expect("out").String(); from != addrs[1] {
			t.Fatalf("the packet came from %s, want %s", from, addrs[1])
		}
		outside.send(addrs[1], "reply")
		inside.expect("reply")
	}
}

func TestSymmetricNATPicksAPortForEachDestination(t *testing.T) {
	lab := New(t)
	inside := listen(t, lab.HostBehind(Symmetric))
	ports := map[uint16]bool{}
	for range 3 {
		public := lab.Host()
		outside := listen(t, public)
		inside.send(public.Addr(port), "out")
		ports[outside.expect("out").Port()] = true
	}
	if len(ports) == 1 {
		t.Errorf("every destination saw the same port: %v", ports)
	}
}

func TestBlockTCPDropsConnections(t *testing.T) {
	lab := New(t)
	a, b := lab.Host(), lab.Host()
	// Nothing listens, so a packet that arrives is answered with a refusal.
	dial := func(patience time.Duration) error {
		return a.Do(func() error {
			_, err := net.DialTimeout("tcp", b.Addr(port), patience)
			return err
		})
	}
	b.BlockTCP(true)
	if err := dial(200 * time.Millisecond); err == nil || errors.Is(err, syscall.ECONNREFUSED) {
		t.Errorf("while blocked: %v, want a timeout", err)
	}
	b.BlockTCP(false)
	if err := dial(30 * time.Second); !errors.Is(err, syscall.ECONNREFUSED) {
		t.Errorf("afterwards: %v, want a refusal", err)
	}
}

func TestDelayAndRateHoldFrames(t *testing.T) {
	lab := New(t)
	a, b := lab.Host(), lab.Host()
	from, to := listen(t, a), listen(t, b)
	a.SetDelay(50 * time.Millisecond)
	a.SetRate(10_000)
	for text := strings.Repeat("x", 1000); len(text) < 1002; text += "x" {
		sent := time.Now()
		from.send(b.Addr(port), text)
		to.expect(text)
		if took := time.Since(sent); took < 150*time.Millisecond {
			t.Errorf("the frame took %v, less than its delay and its time on the wire", took)
		}
	}
}

func TestProcessSeesOnlyTheLab(t *testing.T) {
	h := New(t).Host()
	var routes strings.Builder
	cmd := exec.Command("ip", "route")
	cmd.Stdout = &routes
	h.lab.must(h.Start(cmd))
	h.lab.must(cmd.Wait())
	if got := routes.String(); strings.Count(got, "\n") != 1 || !strings.Contains(got, h.IP().String()) {
		t.Errorf("routes:\n%swant only the bridge's", got)
	}
}
