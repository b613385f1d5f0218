package egress

import (
	"context"
	"net"
	"net/netip"
	"reflect"
	"strconv"
	"sync"

	"github.com/cloopd/cloopd/drivers/network"
	"github.com/cloopd/cloopd/policy"
)

// link is a connection to the outside. Its bytes count against the quota.
type link struct {
	net.Conn
	proxy *Proxy
	to    *policy.Destination
	// grant is the one that it was dialled under. Addr is invalid if another machine chose the address.
	grant *policy.Egress
	addr  netip.Addr
	cut   sync.Once
	ended context.Context
	end   context.CancelFunc
}

// open connects to HOST:PORT, and notes a denial or a failure.
func (p *Proxy) open(ctx context.Context, _, address string) (conn net.Conn, err error) {
	host, digits, _ := net.SplitHostPort(address)
	port, err := strconv.ParseUint(digits, 10, 16)
	if err != nil {
		return nil, policy.Refuse(policy.Invalid, "%.80q is not HOST:PORT", address)
	}
	p.mu.Lock()
	reach := p.reach
	p.mu.Unlock()
	to, err := reach.Admit(host, uint16(port))
	if err == nil {
		err = p.ledger.spent()
	}
	if err == nil {
		conn, err = p.connect(ctx, reach, to)
	}
	if policy.Refused(err, policy.Forbidden) {
		p.ledger.block(to.String(), policy.Note(policy.AsRefusal(err).Try))
	} else if policy.Refused(err, policy.Unavailable) && ctx.Err() == nil && p.ctx.Err() == nil {
		p.ledger.miss(to.String(), policy.Note(policy.AsRefusal(err).Message))
	}
	return conn, err
}

func (p *Proxy) connect(ctx context.Context, reach policy.Reach, to *policy.Destination) (net.Conn, error) {
	// A dial outlives a plain request that gives up, so the bound on clients does not bound dials.
	select {
	case p.dialling <- struct{}{}:
		defer func() { <-p.dialling }()
	default:
		return nil, errCrowded()
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(p.ctx, cancel)()
	conn, err := p.dial(ctx, reach, to.Host, to.Port)
	if err != nil {
		return nil, err
	}
	l := &link{Conn: conn, proxy: p, to: to, grant: reach.Grant}
	if c, ok := conn.(checked); ok {
		l.addr = c.addr
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.ctx.Err() != nil || !l.allowedBy(p.reach) {
		conn.Close()
		return nil, policy.Refuse(policy.Unavailable, "the attempt's network changed while it connected to %s", to)
	}
	l.ended, l.end = context.WithCancel(context.Background())
	p.links[l] = struct{}{}
	return l, nil
}

// allowedBy reports whether the link is sure to be within reach.
func (l *link) allowedBy(reach policy.Reach) bool {
	to, err := reach.Admit(l.to.Host, l.to.Port)
	if err != nil || l.grant == nil || l.grant == reach.Grant || reflect.DeepEqual(l.grant, reach.Grant) {
		return err == nil
	}
	// The address may be the node's own, which only the old grant allowed.
	around, err := network.Surroundings()
	return err == nil && l.addr.IsValid() && to.Judge(l.addr, around) == nil
}

func (l *link) Read(p []byte) (int, error) {
	n, err := l.Conn.Read(p)
	if fit := l.proxy.ledger.take(n); fit < n {
		return fit, l.overdrawn()
	}
	return n, err
}

func (l *link) Write(p []byte) (int, error) {
	n, err := l.Conn.Write(p[:l.proxy.ledger.take(len(p))])
	if err == nil && n < len(p) {
		err = l.overdrawn()
	}
	return n, err
}

func (l *link) overdrawn() error {
	err := l.proxy.ledger.spent()
	if err == nil { // the quota has just been raised, but bytes are lost
		return net.ErrClosed
	}
	l.cut.Do(func() { l.proxy.ledger.block(l.to.String(), policy.AsRefusal(err).Try) })
	return err
}

func (l *link) CloseWrite() error { return closeWrite(l.Conn) }

func (l *link) Close() error {
	l.proxy.mu.Lock()
	delete(l.proxy.links, l)
	l.proxy.mu.Unlock()
	l.end()
	return l.Conn.Close()
}
