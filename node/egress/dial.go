package egress

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"strconv"
	"strings"
	"time"

	"golang.org/x/net/http/httpproxy"

	"github.com/cloopd/cloopd/drivers/network"
	"github.com/cloopd/cloopd/policy"
)

// Dial connects to a host that reach allows. A denial is a *policy.Refusal with the code Forbidden, whose Try is the fix.
// The context bounds only the dialling. The connection should have CloseWrite.
type Dial func(ctx context.Context, reach policy.Reach, host string, port uint16) (net.Conn, error)

const (
	dialTimeout = 20 * time.Second
	// lookupPatience bounds a lookup whose answer is not needed, since an upstream proxy has its own.
	lookupPatience = time.Second
	// stagger is how long one address has to itself before the next is tried as well.
	stagger      = 250 * time.Millisecond
	maxAddresses = 16
)

// FromEnvironment dials from this machine, through the proxy that HTTPS_PROXY, HTTP_PROXY and NO_PROXY choose for each host.
func FromEnvironment() Dial {
	config := httpproxy.FromEnvironment()
	config.HTTPProxy = cmp.Or(config.HTTPProxy, config.HTTPSProxy)
	return newDialer(config.ProxyFunc()).dial
}

type dialer struct {
	upstream func(*url.URL) (*url.URL, error)
	lookup   func(ctx context.Context, network, host string) ([]netip.Addr, error)
}

func newDialer(upstream func(*url.URL) (*url.URL, error)) *dialer {
	return &dialer{upstream, net.DefaultResolver.LookupNetIP}
}

func (d *dialer) dial(ctx context.Context, reach policy.Reach, host string, port uint16) (net.Conn, error) {
	to, err := reach.Admit(host, port)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	target := &url.URL{Scheme: "https", Host: net.JoinHostPort(to.Host, strconv.Itoa(int(port)))}
	if port == 80 {
		target.Scheme = "http"
	}
	upstream, err := d.upstream(target)
	switch {
	case err != nil:
		return nil, policy.Refuse(policy.Unavailable, "the node's proxy variables are malformed") // the error could quote a password
	case upstream == nil:
		addrs, err := d.resolve(ctx, to)
		if err != nil {
			return nil, err
		}
		return connect(ctx, addrs, port)
	case to.Registry:
		return tunnel(ctx, upstream, target)
	}
	brief, cancel := context.WithTimeout(ctx, lookupPatience)
	defer cancel()
	addrs, err := d.resolve(brief, to)
	if err == nil && addrs[0].IsLoopback() { // the upstream's loopback is not the one that was granted
		return connect(ctx, addrs, port)
	} else if policy.Refused(err, policy.Unavailable) {
		err = to.JudgeUnresolved()
	}
	if err != nil {
		return nil, err
	}
	return tunnel(ctx, upstream, target)
}

// resolve looks a host up once and returns its addresses, all of which are allowed.
func (d *dialer) resolve(ctx context.Context, to *policy.Destination) (addrs []netip.Addr, err error) {
	if addrs = []netip.Addr{to.Addr}; !to.Addr.IsValid() {
		if addrs, err = d.lookup(ctx, "ip", to.Host); err != nil || len(addrs) == 0 {
			return nil, policy.Refuse(policy.Unavailable, "the node cannot resolve %s", to.Host)
		}
	}
	around, err := network.Surroundings()
	if err != nil {
		return nil, fmt.Errorf("list the node's addresses: %w", err)
	}
	// The two families take turns, so that a broken one costs a single stagger.
	var families [2][]netip.Addr
	var denial error
	for _, addr := range addrs[:min(len(addrs), 4*maxAddresses)] {
		if err := to.Judge(addr, around); err != nil {
			denial = cmp.Or(denial, err)
		} else if addr = addr.Unmap(); addr.Is4() == addrs[0].Unmap().Is4() {
			families[0] = append(families[0], addr)
		} else {
			families[1] = append(families[1], addr)
		}
	}
	var allowed []netip.Addr
	for i := range maxAddresses / 2 {
		for _, family := range families {
			allowed = append(allowed, family[min(i, len(family)):min(i+1, len(family))]...)
		}
	}
	if len(allowed) == 0 {
		return nil, denial
	}
	return allowed, nil
}

// checked is a connection that knows the address that it was allowed for.
type checked struct {
	*net.TCPConn
	addr netip.Addr
}

// connect returns a connection to the first of the addresses that answers.
func connect(ctx context.Context, addrs []netip.Addr, port uint16) (won net.Conn, failure error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	type result struct {
		conn checked
		err  error
	}
	results := make(chan result)
	for pending := 0; pending > 0 || len(addrs) > 0; {
		var next <-chan time.Time
		if len(addrs) > 0 {
			go func(addr netip.Addr) {
				conn, err := new(net.Dialer).DialTCP(ctx, "tcp", netip.AddrPort{}, netip.AddrPortFrom(addr, port))
				results <- result{checked{conn, addr}, err}
			}(addrs[0])
			addrs, pending, next = addrs[1:], pending+1, time.After(stagger)
		}
		select {
		case <-next:
		case r := <-results:
			switch pending--; {
			case r.err != nil:
				failure = cmp.Or(failure, r.err)
			case won == nil:
				won, addrs = r.conn, nil
				cancel()
			default:
				r.conn.Close()
			}
		}
	}
	if won != nil {
		return won, nil
	}
	return nil, policy.Refuse(policy.Unavailable, "the node cannot connect: %s", strings.TrimPrefix(failure.Error(), "dial tcp "))
}
