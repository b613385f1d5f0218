package broker

import (
	"context"
	"crypto/rand"
	"time"

	"github.com/cloopd/cloopd/consensus"
	"github.com/cloopd/cloopd/node/mesh"
	"github.com/cloopd/cloopd/policy"
	"github.com/cloopd/cloopd/policy/leak"
)

// maxWaiting bounds the decisions that wait for a quorum. Past it, they go to the daemon's log instead.
const maxWaiting = 4096

// record is a decision on its way to the audit trail.
type record struct {
	consensus.Decision
	written chan struct{}
}

// decision takes the attempt's values out of what it had a say in, such as the name of a branch.
func (a *attempt) decision(d policy.Decision) consensus.Decision {
	values := leak.Compile(a.Values(), false)
	d.Target, d.Refused, d.Detail = values.Redact(d.Target), values.Redact(d.Refused), values.Redact(d.Detail)
	d.Tame()
	a.Mesh.Count(1, `proxy_decisions_total{action=%q,refused="%t"}`, d.Action, d.Refused != "")
	if d.Tokens != (policy.Tokens{}) {
		a.Mesh.Count(d.Tokens.Input, `model_tokens_total{direction="input"}`)
		a.Mesh.Count(d.Tokens.Output, `model_tokens_total{direction="output"}`)
	}
	return consensus.Decision{AttemptRef: consensus.RefOf(a.Run()), Decision: d}
}

func (a *attempt) Record(d policy.Decision) (wait func()) {
	r := record{a.decision(d), make(chan struct{})}
	select {
	case a.records <- r:
	default:
		a.Mesh.Log.Warn("a proxy's decision cannot be audited", "run", r.Run, "action", r.Action, "of", r.Target, "refused", r.Refused, "tokens", r.Tokens)
		close(r.written)
	}
	return func() {
		if a.Mesh.Leader() != "" {
			select {
			case <-r.written:
			case <-time.After(mesh.QuorumWait):
			}
		}
	}
}

func (a *attempt) Commit(ctx context.Context, d policy.Decision) error {
	_, err := mesh.Ask(ctx, a.Mesh, mesh.Record, consensus.Use{Key: rand.Text(), Decisions: []consensus.Decision{a.decision(d)}, Write: true})
	return err
}

// writeRecords commits the decisions that wait, as many at a time as there are.
func (b *Broker) writeRecords() {
	const most = 256
	for {
		var batch []record
		select {
		case r := <-b.records:
			batch = append(batch, r)
		case <-b.ctx.Done():
			return
		}
		for len(batch) < most && len(b.records) > 0 {
			batch = append(batch, <-b.records)
		}
		use := consensus.Use{Key: rand.Text()}
		for _, r := range batch {
			use.Decisions = append(use.Decisions, r.Decision)
		}
		if _, err := mesh.Insist(b.ctx, b.Mesh, mesh.Record, use); err != nil && b.ctx.Err() == nil {
			b.Mesh.Log.Warn("cannot audit the proxies' decisions", "count", len(batch), "error", err)
		}
		for _, r := range batch {
			close(r.written)
		}
	}
}
