package mesh

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/cloopd/cloopd/consensus"
	"github.com/cloopd/cloopd/drivers/host"
	"github.com/cloopd/cloopd/policy"
	"github.com/cloopd/cloopd/transport"
)

// Method names a call between nodes, with the types of its request and its answer.
type Method[Req, Resp any] string

// Rule says which members may use a method or a stream.
type Rule int

// The rules.
const (
	AnyMember Rule = iota
	TrustedOnly
)

// ErrAgain marks a call that could not be answered yet, and can be repeated.
var ErrAgain = errors.New("not ready for the call")

const codeAgain = "again"

// Authorise returns the member that a stream or a call is from, if the rule lets it in.
func (m *Mesh) Authorise(ctx context.Context, peer transport.ID, rule Rule, what string) (*policy.Node, error) {
	id := policy.NodeID(peer)
	allowed := func(r *policy.Roster) bool { return r.Trusts(id) || rule == AnyMember && r.Node(id) != nil }
	if !allowed(m.Roster()) {
		// The roster that lets it in may be on its way here.
		wait, cancel := context.WithTimeout(ctx, time.Second)
		defer cancel()
		_ = m.Await(wait, allowed)
	}
	roster := m.Roster()
	switch n := roster.Node(id); {
	case allowed(roster):
		return n, nil
	case n == nil || ctx.Err() != nil:
		return nil, ErrAgain
	}
	return nil, m.Refuse(ctx, id, what)
}

// Refuse puts on the audit trail that a peer tried what it may not, and returns the error to give it.
func (m *Mesh) Refuse(ctx context.Context, peer policy.NodeID, what string) error {
	name := string(peer)
	if n := m.Roster().Node(peer); n != nil {
		name = n.Name
	}
	if m.refusals.Allow() {
		m.Log.Warn("refused a peer", "peer", name, "what", what)
		// The peer must not be able to keep the row out by hanging up.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), QuorumWait)
		defer cancel()
		if _, err := Ask(ctx, m, Denounce, consensus.Refusal{Key: rand.Text(), Peer: name, What: what}); err != nil {
			m.Log.Warn("cannot audit a refusal", "error", err)
		}
	}
	return policy.Refuse(policy.Forbidden, "%s may not %s", name, what)
}

// Serve answers a method for the members that the rule lets in.
func Serve[Req, Resp any](m *Mesh, method Method[Req, Resp], rule Rule, h func(ctx context.Context, from *policy.Node, req Req) (Resp, error)) {
	transport.Serve(m.Net, string(method), func(ctx context.Context, peer transport.ID, req Req) (resp Resp, err error) {
		from, err := m.Authorise(ctx, peer, rule, "call "+string(method))
		if err == nil {
			resp, err = h(ctx, from, req)
		}
		return resp, ToWire(err)
	})
}

// ToWire turns a handler's error, or nil, into one that FromWire restores on the other node.
func ToWire(err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, ErrAgain), errors.Is(err, consensus.ErrNotLeader), errors.Is(err, context.Canceled):
		return &transport.RemoteError{Code: codeAgain, Message: err.Error()}
	}
	refusal := policy.AsRefusal(err)
	detail, _ := json.Marshal(refusal) // plain data
	return &transport.RemoteError{Code: string(refusal.Code), Message: refusal.Message, Detail: detail}
}

// FromWire returns a *policy.Refusal for an answer that refuses. Any other error can be retried.
func FromWire(err error) error {
	remote, ok := errors.AsType[*transport.RemoteError](err)
	if !ok {
		return err
	}
	refusal := &policy.Refusal{Code: policy.Internal, Message: remote.Message}
	if remote.Code == codeAgain {
		return fmt.Errorf("%w: %s", ErrAgain, remote.Message)
	}
	if remote.Code == transport.CodeTooLarge && remote.Detail == nil {
		return policy.Refuse(policy.TooLarge, "the request or its answer cannot pass between nodes: %s", remote.Message).Hint("send less, or ask for less, at a time")
	}
	_ = json.Unmarshal(remote.Detail, refusal) // without the detail, the message stands
	return refusal
}

// Answered reports whether err is nil or a peer's considered refusal, rather than a failure to reach it.
func Answered(err error) bool {
	_, refused := errors.AsType[*policy.Refusal](err)
	return err == nil || refused
}

// Call makes one call to one node.
func Call[Req, Resp any](ctx context.Context, m *Mesh, to policy.NodeID, method Method[Req, Resp], req Req) (Resp, error) {
	resp, err := transport.Call[Req, Resp](ctx, m.Net, transport.ID(to), string(method), req)
	return resp, FromWire(err)
}

// Patience is how long to wait for a node's answer, given the wait on a fast link.
func (m *Mesh) Patience(node policy.NodeID, base time.Duration) time.Duration {
	return base + 20*m.Peer(node).RTT
}

// Answers reports whether a node answers a ping within its Patience.
func (m *Mesh) Answers(ctx context.Context, node policy.NodeID, base time.Duration) bool {
	ctx, cancel := context.WithTimeout(ctx, m.Patience(node, base))
	defer cancel()
	_, err := Call(ctx, m, node, Ping, struct{}{})
	return err == nil
}

// ErrSilent is the cause of a WhileAlive context whose node stopped answering.
var ErrSilent = errors.New("it does not answer")

// WhileAlive returns a context that ends with ErrSilent once node stops answering. It lets work
// that may rightly take long fail quickly.
func (m *Mesh) WhileAlive(ctx context.Context, node policy.NodeID) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	// A timer costs less than a goroutine, and nearly every call is over before it fires.
	watch := time.AfterFunc(500*time.Millisecond, func() {
		for ctx.Err() == nil {
			// Two tries, so that a sleep of this machine is not taken for the other's silence.
			if !m.Answers(ctx, node, 1500*time.Millisecond) && !m.Answers(ctx, node, 400*time.Millisecond) {
				cancel(ErrSilent)
			}
			host.Sleep(ctx, time.Second)
		}
	})
	return ctx, func() { watch.Stop(); cancel(nil) }
}
