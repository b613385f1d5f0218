package container

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"github.com/google/renameio/v2"

	"github.com/cloopd/cloopd/drivers"
	"github.com/cloopd/cloopd/drivers/internal/inner"
	"github.com/cloopd/cloopd/policy"
)

// Detect finds the engine, what it enforces, and what its runtime's isolation really is.
func (d *Driver) Detect(ctx context.Context) {
	found := &findings{Capabilities: policy.Capabilities{Isolated: true}}
	err := d.look(ctx, found)
	if ctx.Err() != nil {
		return
	}
	if err != nil {
		found.Unavailable, found.Isolation = err.Error(), d.recall()
	}
	d.found.Store(found)
}

func (d *Driver) look(ctx context.Context, found *findings) error {
	extra, err := allowedArgs(d.config.Args)
	if err = cmp.Or(policy.CheckRuntime(d.config.Runtime), err); err != nil {
		return err
	}
	if runtime.GOOS != "linux" {
		return errors.New("containers need a Linux node, whose own binary starts them")
	}
	if policy.ClaimsOf(d.config.Runtime).Virtualized {
		if err := checkKVM(); err != nil {
			return err
		}
	}
	e, info, err := findEngine(ctx, d.config.Engine, d.config.Env)
	if err != nil {
		return err
	}
	if err := info.checkRuntime(d.config.Runtime); err != nil {
		return err
	}
	found.engine, found.base = e, container{
		Podman: e.name() == "podman", Rootless: info.Host.Security.Rootless, Runtime: d.config.Runtime, Extra: extra, Node: d.state().id(), User: d.user(),
	}
	if found.base.Init, err = d.state().installInit(d.config.Init); err != nil {
		return err
	}
	seen, err := probe(ctx, e, found.base, d.state())
	if err != nil {
		return err
	}
	host := inner.ReadKernel()
	found.hostKernel = seen.Kernel.BootID == host.BootID && seen.Kernel.GVisor == host.GVisor
	found.Unenforced = found.unenforced(seen)
	found.Isolation = policy.Classify(d.config.Runtime, host, seen.Kernel)
	return d.remember(found.Isolation)
}

// checkRuntime refuses a name that Docker does not have. Podman and containerd look for theirs when they are used.
func (info engineInfo) checkRuntime(name string) error {
	if _, ok := info.Runtimes[name]; ok || name == "" || info.Runtimes == nil || strings.HasPrefix(name, "io.containerd.") {
		return nil
	}
	return fmt.Errorf("docker has no runtime %s, only %s; register it in daemon.json", name, strings.Join(slices.Sorted(maps.Keys(info.Runtimes)), ", "))
}

func checkKVM() error {
	kvm, err := os.OpenFile("/dev/kvm", os.O_RDWR, 0)
	if err != nil {
		return fmt.Errorf("a virtual machine needs KVM (%w); turn virtualization on, or use the runtime runsc with --kernel-isolated", err)
	}
	return kvm.Close()
}

// unenforced lists what the executor's boxes cannot have, by what the probe saw.
func (f *findings) unenforced(seen evidence) map[string]string {
	lacks := drivers.LackOfVaults(nil)
	for _, limit := range seen.ignored {
		lacks[limit] = f.engine.name() + " does not apply this limit here; run it as root, or on cgroup v2 with the controller delegated"
	}
	var unreachable string
	switch {
	case !f.hostKernel:
		unreachable = "the runtime has a kernel of its own, which the host cannot equip; use an executor with the engine's own runtime"
		lacks[policy.FeatureDevices], lacks[policy.FeatureGPUs] = unreachable, unreachable
		lacks[policy.LimitPIDs] = "the host counts the runtime's threads, not the workload's processes; use an executor with the engine's own runtime"
	case !seen.reachable || os.Geteuid() != 0:
		unreachable = "the node cannot enter a container's network; run cloopd as root, on the engine's own machine"
	}
	if unreachable != "" {
		lacks[policy.FeatureEgress], lacks[policy.FeatureInterfaces] = unreachable, unreachable
	}
	return lacks
}

func (d *Driver) verdictFile() string {
	return filepath.Join(string(d.state()), verdictsDir, policy.DeriveID(20, d.config.Engine, d.config.Runtime))
}

func (d *Driver) remember(isolation policy.Isolation) error {
	if isolation == d.recall() {
		return nil
	}
	record, _ := json.Marshal(isolation)
	_, err := d.state().folder(verdictsDir)
	return cmp.Or(err, renameio.WriteFile(d.verdictFile(), record, 0o600))
}

// recall returns the last verdict that a probe came to, or else the bare claims.
func (d *Driver) recall() (isolation policy.Isolation) {
	if record, _ := os.ReadFile(d.verdictFile()); json.Unmarshal(record, &isolation) != nil {
		return policy.ClaimsOf(d.config.Runtime)
	}
	return isolation
}
