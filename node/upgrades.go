package node

import (
	"context"
	"errors"
	"time"

	"github.com/cloopd/cloopd/drivers/host"
	"github.com/cloopd/cloopd/node/mesh"
	"github.com/cloopd/cloopd/node/upgrade"
)

// Run runs a node until ctx ends or the mesh shuts it out. Its workloads go on after a stop, for the next daemon to adopt.
// After an upgrade, the process is the new build's.
func Run(ctx context.Context, opts Options) error {
	for {
		d, err := open(opts)
		if err != nil {
			return err
		}
		if err := d.run(ctx); err != nil || d.upgrade == nil {
			return err
		}
		trial := map[bool]string{false: upgrade.TrialPlain, true: upgrade.TrialWithSandbox}[d.sandbox.Capabilities().Unavailable == ""]
		if d.shelf().Change(ctx, *d.upgrade, trial, d.Log); ctx.Err() != nil {
			return nil
		}
		opts.New, opts.Join = false, ""
	}
}

func (d *daemon) shelf() *upgrade.Shelf {
	return &upgrade.Shelf{Dir: d.dir.Path(), Own: d.Build, Keys: d.config.UpgradeKey}
}

// fixedBuild says why this node takes no upgrade, or is empty.
func (d *daemon) fixedBuild() string {
	if !d.Upgradable {
		return "it is not run by cloopd up, so it keeps its build"
	}
	return ""
}

// proveHealthy returns once a leader has had this node for a while, and it can still make the sandbox that it was known to.
func (d *daemon) proveHealthy(ctx context.Context, m *mesh.Mesh) error {
	const while = time.Second
	for range 2 {
		if _, err := mesh.Insist(ctx, m, mesh.Confirm, struct{}{}); err != nil {
			return err
		}
		host.Sleep(ctx, while/2)
	}
	if why := d.sandbox.Capabilities().Unavailable; why != "" && d.Trial == upgrade.TrialWithSandbox {
		return errors.New("this build has no sandbox here: " + why)
	}
	return ctx.Err()
}
