//go:build linux

package field

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/cloopd/cloopd/test/netlab"
	"github.com/cloopd/cloopd/test/rig"
)

func TestTCPUntilUDPOpens(t *testing.T) {
	s := newSite(t)
	a, host := s.voter("a", s.Host()), s.HostBehind(netlab.Symmetric)
	host.BlockUDP(true)
	b := s.worker("b", host)
	exchange(a, b)
	a.awaitPath(b, "tcp")
	b.awaitPath(a, "tcp")

	j := a.begin(b)
	b.BlockUDP(false)
	b.awaitPath(a, "direct")
	b.BlockUDP(true)
	b.awaitPath(a, "tcp")
	j.finish()
}

func TestThroughAProxy(t *testing.T) {
	s := newSite(t)
	a, b := s.voter("a", s.Host()), s.machine("b", s.Host())
	s.Partition([]*netlab.Host{a.Host}, []*netlab.Host{b.Host})
	url, tunnels := serveProxy(t, s.Host())
	b.Env = append(b.Env, "HTTPS_PROXY="+url)
	s.enter(b, false)
	exchange(a, b)
	b.awaitPath(a, "tcp")
	if tunnels.Load() == 0 {
		t.Fatal("nothing went through the proxy")
	}
	s.Heal()
	b.awaitPath(a, "direct")
}

// serveProxy runs a mock of a CONNECT proxy on a host, and counts its tunnels.
func serveProxy(t *testing.T, host *netlab.Host) (url string, tunnels *atomic.Int64) {
	var listener net.Listener
	rig.Check(t, host.Do(func() (err error) {
		listener, err = net.Listen("tcp", host.Addr(3128))
		return err
	}))
	tunnels = new(atomic.Int64)
	server := &http.Server{ReadHeaderTimeout: rig.Patience, Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var far net.Conn
		// Only a literal address is dialled on this thread, and so inside the lab.
		to, err := netip.ParseAddrPort(r.Host)
		if err == nil {
			err = host.Do(func() (err error) {
				far, err = net.DialTCP("tcp", nil, net.TCPAddrFromAddrPort(to))
				return err
			})
		}
		if err != nil {
			http.Error(w, err.Error(), http.StatusBadGateway)
			return
		}
		defer far.Close()
		near, _, err := http.NewResponseController(w).Hijack()
		if err != nil {
			return
		}
		tunnels.Add(1)
		fmt.Fprint(near, "HTTP/1.1 200 OK\r\n\r\n")
		defer context.AfterFunc(t.Context(), func() { far.Close() })()
		var up sync.WaitGroup
		up.Go(func() {
			_, _ = io.Copy(far, near)
			far.Close()
		})
		_, _ = io.Copy(near, far)
		near.Close()
		up.Wait()
	})}
	var serving sync.WaitGroup
	serving.Go(func() { _ = server.Serve(listener) })
	t.Cleanup(func() {
		server.Close()
		serving.Wait()
	})
	return "http://" + host.Addr(3128), tunnels
}

func TestEveryPathOnANarrowLink(t *testing.T) {
	t.Parallel()
	for name, keepOnly := range map[string]func(*netlab.Host){"IPv4": (*netlab.Host).RemoveIPv6, "IPv6": (*netlab.Host).RemoveIPv4} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t)
			hosts := []*netlab.Host{s.Host(), s.HostBehind(netlab.Symmetric), s.HostBehind(netlab.Symmetric)}
			for _, host := range hosts {
				keepOnly(host)
				host.SetMTU(1280)
			}
			hosts[2].BlockUDP(true)
			a, b, c := s.voter("a", hosts[0]), s.worker("b", hosts[1]), s.worker("c", hosts[2])
			exchange(b, c)
			c.awaitPath(b, "relay")
			b.awaitPath(a, "direct")
			c.awaitPath(a, "tcp")
		})
	}
}
