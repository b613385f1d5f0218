package executor

import (
	"context"
	"time"

	"github.com/cloopd/cloopd/drivers/host"
	"github.com/cloopd/cloopd/node/mesh"
	"github.com/cloopd/cloopd/policy"
)

// renew asks the leader for a fence lease and returns the uptime at which it ends. The lease
// counts from before the question, so it ends here before the leader believes that it has.
func (a *attempt) renew(ctx context.Context) (time.Duration, error) {
	lease := a.spec.FenceLease()
	for {
		asked := host.Uptime()
		within, cancel := context.WithTimeout(ctx, lease/3)
		_, err := mesh.Insist(within, a.mesh, mesh.Renew, a.ref())
		if cancel(); mesh.Answered(err) || ctx.Err() != nil {
			return asked + lease, err
		}
	}
}

// confirm returns once the claim is known to have held a moment ago, too short a time for the run
// to have moved. Orders can be old, as after a sleep, and a run that has finished must not start again.
func (a *attempt) confirm(ctx context.Context, valid *time.Duration) error {
	moment := a.mesh.Patience(a.mesh.Leader(), policy.CheckInterval)
	for slack := time.Duration(0); !a.spec.Offline && (*valid <= 0 || host.Uptime()-*valid > moment+slack); {
		asked := host.Uptime()
		// A run that is being moved stays if this node is back in time, and else the orders end ctx.
		if _, err := mesh.Insist(ctx, a.mesh, mesh.Renew, a.ref()); err == nil {
			*valid, slack = asked, slack+moment/2 // or a leader that is always slow would start nothing
		} else if !host.Sleep(ctx, policy.CheckInterval/5) {
			return ctx.Err()
		}
	}
	return nil
}

// holdFence moves the shim's deadline on for as long as the leader agrees. The shim kills the
// workload by itself if that stops, whatever has become of this daemon.
func (a *attempt) holdFence(ctx context.Context) {
	for ok := true; ok; ok = host.Sleep(ctx, a.spec.FenceLease()/5) {
		if until, err := a.renew(ctx); err == nil {
			a.warn(a.box.Renew(until))
		}
	}
}
