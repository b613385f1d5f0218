package node

import (
	"context"
	"os/exec"
	"runtime"
	"time"

	"github.com/cloopd/cloopd/node/machine"
	"github.com/cloopd/cloopd/node/mesh"
	"github.com/cloopd/cloopd/policy"
)

// facts returns what the node says of itself, but for its addresses.
func (d *daemon) facts() policy.Facts {
	_, noGit := exec.LookPath("git")
	f := policy.Facts{
		Platform: machine.Platform(), Version: d.Version, CPUs: runtime.NumCPU(), Memory: machine.Memory(), Slots: runtime.NumCPU(),
		Labels: d.config.Label, Roaming: machine.HasBattery(), Metered: d.config.Metered, NoGit: noGit != nil, Boot: machine.Boot(),
	}
	if d.config.Slots != nil {
		f.Slots = *d.config.Slots
	}
	if d.config.Roaming != nil {
		f.Roaming = *d.config.Roaming
	}
	for _, driver := range d.drivers {
		e := policy.Executor{Name: driver.Name(), Driver: driver.Name(), Capabilities: driver.Capabilities()}
		if e.Unavailable = policy.Note(e.Unavailable); e.Unavailable != "" {
			d.Log.Warn("the " + e.Driver + " driver cannot run here: " + e.Unavailable)
		}
		if e.Driver == policy.DriverProcess && !d.config.AllowHostProcess {
			e.Capabilities = policy.Capabilities{Unavailable: "runs nothing outside a sandbox: it was not started with --allow-host-process"}
		}
		f.Executors = append(f.Executors, e)
	}
	return f
}

// followAddresses keeps the addresses in the node's facts current until ctx ends.
func followAddresses(ctx context.Context, m *mesh.Mesh) {
	for mesh.Sleep(ctx, 5*time.Second) {
		addrs := m.Net.Addrs()
		m.Describe(func(r *mesh.Report) { r.Facts.Addrs = addrs })
	}
}
