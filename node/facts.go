package node

import (
	"cmp"
	"context"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"time"

	"github.com/cloopd/cloopd/drivers/host"
	"github.com/cloopd/cloopd/node/machine"
	"github.com/cloopd/cloopd/node/mesh"
	"github.com/cloopd/cloopd/policy"
)

// facts returns what the node says of itself, but for its addresses.
func (d *daemon) facts() policy.Facts {
	_, noGit := exec.LookPath("git")
	f := policy.Facts{
		Platform: machine.Platform(), Version: d.Build.Version, Build: d.Build.Number, Trial: d.Trial != "", CPUs: runtime.NumCPU(), Memory: machine.Memory(), Slots: runtime.NumCPU(),
		Labels: d.config.Label, Roaming: machine.HasBattery(), Metered: d.config.Metered, NoGit: noGit != nil, Boot: machine.Boot(),
		Executors: d.offers.Define(nil), Lendable: policy.Lendable{Devices: d.config.AllowDevice, Interfaces: d.config.AllowInterface},
		Harnesses: d.offers.Harnesses.Facts(),
	}
	if !d.config.NoGPUs {
		f.GPUs = machine.GPUs()
	}
	for _, folder := range d.config.AllowFolder {
		resolved, _ := filepath.EvalSymlinks(folder) // the config has seen that it exists
		f.Lendable.Folders = append(f.Lendable.Folders, slices.Compact([]string{filepath.Clean(folder), cmp.Or(resolved, folder)})...)
	}
	if d.config.Slots != nil {
		f.Slots = *d.config.Slots
	}
	if d.config.Roaming != nil {
		f.Roaming = *d.config.Roaming
	}
	if d.Runner {
		f.Slots, f.Roaming = 1, false
	}
	return f
}

// followFacts keeps the addresses and the harnesses in the node's facts current until ctx ends.
func (d *daemon) followFacts(ctx context.Context, m *mesh.Mesh) {
	for host.Sleep(ctx, 5*time.Second) {
		addrs, harnesses := m.Net.Addrs(), d.offers.Harnesses.Facts()
		m.Describe(func(r *mesh.Report) { r.Facts.Addrs, r.Facts.Harnesses = addrs, harnesses })
	}
}
