package executor

import (
	"context"
	"time"

	"github.com/cloopd/cloopd/drivers/host"
	"github.com/cloopd/cloopd/node/mesh"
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

// holdFence moves the shim's deadline on for as long as the leader agrees. The shim kills the
// workload by itself if that stops, whatever has become of this daemon.
func (a *attempt) holdFence(ctx context.Context) {
	for ok := true; ok; ok = mesh.Sleep(ctx, a.spec.FenceLease()/5) {
		if until, err := a.renew(ctx); err == nil {
			a.warn(a.box.Renew(until))
		}
	}
}
