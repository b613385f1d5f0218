// Package door is the node's end of an attempt's way out. It serves the egress proxy itself, and
// carries requests for git, models and clusters over the mesh to a trusted node.
package door

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net"
	"sync"
	"time"

	"github.com/cloopd/cloopd/drivers/attach"
	"github.com/cloopd/cloopd/drivers/host"
	"github.com/cloopd/cloopd/node/egress"
	"github.com/cloopd/cloopd/node/mesh"
	"github.com/cloopd/cloopd/policy"
)

// Config is what a Door is made of.
type Config struct {
	Mesh *mesh.Mesh
	// Pass returns the attempt as its node knows it now.
	Pass func() mesh.Pass
	// Dial is nil to send the egress proxy's traffic through a trusted node.
	Dial egress.Dial
	// Dir is the attempt's folder.
	Dir string
}

// Door serves one attempt. It lets nothing through until Allow.
type Door struct {
	Config
	ctx     context.Context
	shut    context.CancelFunc
	serving sync.WaitGroup
	egress  *egress.Proxy

	mu sync.Mutex
	// proxied ends the connections to trusted nodes. It is nil while there may be none.
	proxied context.Context
	cut     context.CancelFunc
	serial  int
}

// New returns a Door, which Close must end.
func New(c Config) *Door {
	d := &Door{Config: c, cut: func() {}}
	d.ctx, d.shut = context.WithCancel(context.Background())
	if d.Dial == nil {
		d.Dial = func(ctx context.Context, _ policy.Reach, host string, port uint16) (net.Conn, error) {
			return dialTrusted(ctx, d.Mesh, mesh.Egress, mesh.EgressRequest{Pass: d.Pass(), Host: host, Port: port})
		}
	}
	d.egress = egress.New(egress.Config{Dial: d.Dial, Dir: c.Dir})
	return d
}

// Allow sets where the attempt may connect, and whether it may use the trusted nodes' proxies.
// Revocations counts those of its lease: a new one cuts every connection to a trusted node, which
// might not have heard of it.
func (d *Door) Allow(reach policy.Reach, proxies bool, revocations int) {
	d.egress.SetReach(reach)
	d.mu.Lock()
	defer d.mu.Unlock()
	if !proxies || revocations != d.serial {
		d.cut()
		d.proxied, d.serial = nil, revocations
	}
	if proxies && d.proxied == nil {
		d.proxied, d.cut = context.WithCancel(d.ctx)
	}
}

// Blocked lists the hosts that the attempt was kept from.
func (d *Door) Blocked() []policy.Blocked { return d.egress.Blocked() }

// Close ends every connection.
func (d *Door) Close() {
	d.shut()
	d.egress.Close()
	d.serving.Wait()
}

// Serve takes connections from the box in the background, and closes the listener at the end.
func (d *Door) Serve(l *net.UnixListener) {
	context.AfterFunc(d.ctx, func() { l.Close() })
	room := make(chan struct{}, 2*egress.MaxConnections)
	d.serving.Go(func() {
		for d.ctx.Err() == nil {
			room <- struct{}{}
			conn, err := l.AcceptUnix()
			if err != nil {
				<-room
				host.Sleep(d.ctx, 100*time.Millisecond) // out of descriptors, which passes
				continue
			}
			d.serving.Go(func() {
				defer func() { <-room }()
				defer conn.Close()
				defer context.AfterFunc(d.ctx, func() { conn.Close() })()
				d.route(conn)
			})
		}
	})
}

// route tells a request for a path of the door's own from one to a proxy, by how its target begins.
func (d *Door) route(conn *net.UnixConn) {
	start := make([]byte, len("OPTIONS /"))
	_ = conn.SetReadDeadline(time.Now().Add(time.Minute)) // a failure shows in the read
	_, err := io.ReadFull(conn, start)
	if _ = conn.SetReadDeadline(time.Time{}); err != nil {
		return
	}
	if _, target, _ := bytes.Cut(start, []byte(" ")); !bytes.HasPrefix(target, []byte("/")) {
		d.egress.ServeConn(egress.Unread(conn, start))
		return
	}
	upstream, err := d.DialProxies(d.ctx)
	if err != nil {
		refuse(conn, err)
		return
	}
	defer upstream.Close()
	attach.Splice(egress.Unread(conn, start), upstream)
}

// refuse answers a request that it has not read.
func refuse(conn *net.UnixConn, err error) {
	status, text := "403 Forbidden", "cloopd: "+err.Error()+"\n"
	if policy.Refused(err, policy.Unavailable) {
		status = "503 Service Unavailable"
	}
	_ = conn.SetDeadline(time.Now().Add(time.Second))
	fmt.Fprintf(conn, "HTTP/1.1 %s\r\nContent-Type: text/plain; charset=utf-8\r\nContent-Length: %d\r\nConnection: close\r\n\r\n%s", status, len(text), text)
	_ = conn.CloseWrite()
	_, _ = io.Copy(io.Discard, conn) // or the close would drop the answer
}
