//go:build !arm

package network

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/cloopd/cloopd/drivers/host"
)

const (
	// maxExchanges bounds a box's open queries and connections. Further ones are dropped, and its resolver asks again.
	maxExchanges = 128
	maxDatagram  = 4096
	// serverPatience is how long one of the host's resolvers has before the next is asked.
	serverPatience = 2 * time.Second
	exchangeLife   = 15 * time.Second
)

// relay carries a box's DNS queries, unread, to the host's resolvers. Coming from the host, they reach
// one on loopback too, and no resolver's address need be opened to the box.
type relay struct {
	servers   func() []netip.AddrPort
	datagrams net.PacketConn
	streams   net.Listener
	// preferred numbers the server that answered last, which is asked first.
	preferred atomic.Uint32

	stop      context.CancelFunc
	loops     sync.WaitGroup
	exchanges errgroup.Group
}

// hostResolvers is read for each query, since a machine may change networks during a run.
func hostResolvers() []netip.AddrPort { return hostResolverConfig().servers }

// startRelay serves the queries that arrive through one link.
func startRelay(link string, at netip.AddrPort, servers func() []netip.AddrPort) (*relay, error) {
	config := net.ListenConfig{Control: func(_, _ string, c syscall.RawConn) (err error) {
		failed := c.Control(func(fd uintptr) { err = unix.BindToDevice(int(fd), link) })
		return errors.Join(failed, err)
	}}
	config.SetMultipathTCP(false)
	ctx, stop := context.WithCancel(context.Background())
	r := &relay{servers: servers, stop: stop}
	var err error
	if r.datagrams, err = config.ListenPacket(ctx, "udp4", at.String()); err == nil {
		if r.streams, err = config.Listen(ctx, "tcp4", at.String()); err != nil {
			r.datagrams.Close()
		}
	}
	if err != nil {
		stop()
		return nil, fmt.Errorf("relay DNS: %w", err)
	}
	r.exchanges.SetLimit(maxExchanges)
	r.loops.Go(func() { r.serveDatagrams(ctx) })
	r.loops.Go(func() { r.serveStreams(ctx) })
	return r, nil
}

func (r *relay) Close() error {
	r.stop()
	err := errors.Join(r.datagrams.Close(), r.streams.Close())
	r.loops.Wait()
	return errors.Join(err, r.exchanges.Wait())
}

func (r *relay) serveDatagrams(ctx context.Context) {
	for buffer := make([]byte, maxDatagram); ctx.Err() == nil; {
		n, box, err := r.datagrams.ReadFrom(buffer)
		if err != nil {
			continue
		}
		query := bytes.Clone(buffer[:n])
		r.exchange(ctx, "udp", func() {}, func(server net.Conn) error {
			answer := make([]byte, maxDatagram)
			if _, err := server.Write(query); err != nil {
				return err
			}
			n, err := server.Read(answer)
			if err == nil {
				_, _ = r.datagrams.WriteTo(answer[:n], box) // the box may have ended
			}
			return err
		})
	}
}

func (r *relay) serveStreams(ctx context.Context) {
	for ctx.Err() == nil {
		box, err := r.streams.Accept()
		if err != nil {
			host.Sleep(ctx, 100*time.Millisecond) // out of descriptors, which passes
			continue
		}
		r.exchange(ctx, "tcp", func() { box.Close() }, func(server net.Conn) error {
			_ = server.SetDeadline(time.Now().Add(exchangeLife))
			var asking sync.WaitGroup
			asking.Go(func() {
				_, _ = io.Copy(server, box)
				_ = server.(*net.TCPConn).CloseWrite()
			})
			_, _ = io.Copy(box, server)
			box.Close()
			asking.Wait()
			return nil
		})
	}
}

// exchange talks to one server after another until that succeeds, in the background, and then calls done.
func (r *relay) exchange(ctx context.Context, network string, done func(), talk func(server net.Conn) error) {
	if !r.exchanges.TryGo(func() error {
		defer done()
		servers, first := r.servers(), r.preferred.Load()
		for i := range uint32(len(servers)) {
			patience := serverPatience
			if int(i) == len(servers)-1 {
				patience = exchangeLife
			}
			if ask(ctx, network, servers[(first+i)%uint32(len(servers))], patience, talk) == nil {
				r.preferred.Store(first + i)
				break
			}
		}
		return nil
	}) {
		done()
	}
}

func ask(ctx context.Context, network string, server netip.AddrPort, patience time.Duration, talk func(net.Conn) error) error {
	dialer := net.Dialer{Deadline: time.Now().Add(patience)}
	conn, err := dialer.DialContext(ctx, network, server.String())
	if err != nil {
		return err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	_ = conn.SetDeadline(dialer.Deadline)
	return talk(conn)
}
