// Package egress is being written: these are its signatures.
package egress

import (
	"context"
	"net"
	"net/url"

	"github.com/cloopd/cloopd/node/loan"
	"github.com/cloopd/cloopd/policy"
)

// Dial connects to a host that reach allows. A denial is a *policy.Refusal with the code Forbidden, whose Try is the fix.
// The context bounds only the dialling. The connection should have CloseWrite.
type Dial func(ctx context.Context, reach policy.Reach, host string, port uint16) (net.Conn, error)

// Direct dials from this machine.
func Direct(upstream *url.URL) Dial { return nil }

// FromEnvironment picks by HTTPS_PROXY and NO_PROXY.
func FromEnvironment() Dial { return nil }

// Config is what a Proxy is made of.
type Config struct {
	Reach policy.Reach
	Dial  Dial
	Dir   string
}

// Proxy serves one attempt.
type Proxy struct{}

// New makes one.
func New(Config) *Proxy { return &Proxy{} }

// ServeConn reads the connection from its first byte, and closes it.
func (p *Proxy) ServeConn(c net.Conn) { c.Close() }

// SetReach changes the reach.
func (p *Proxy) SetReach(policy.Reach) {}

// Blocked lists the denials.
func (p *Proxy) Blocked() []policy.Blocked { return nil }

// Close ends every connection.
func (p *Proxy) Close() {}

// Wiring returns the proxy variables.
func Wiring(loan.Door) loan.Wiring { return loan.Wiring{} }
