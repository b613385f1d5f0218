package sandbox

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/cloopd/cloopd/drivers"
	"github.com/cloopd/cloopd/policy"
)

// basicDevices are the host's devices that every box has.
func basicDevices() []string {
	return []string{"/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty"}
}

// lendDevice shows the host's own node if its mode gives just the access that is granted. Otherwise root makes a node that does.
func (p *plan) lendDevice(d policy.HostDevice) error {
	own := append(basicDevices(), "/dev/pts", "/dev/ptmx", "/dev/shm", "/dev/fd", "/dev/stdin", "/dev/stdout", "/dev/stderr", "/dev/console")
	if !strings.HasPrefix(d.Target, "/dev/") || filepath.Clean(d.Target) != d.Target || within(d.Target, own...) {
		return errors.New("a box cannot take it there; grant it with another --target under /dev")
	}
	l := loan{Kind: hostDevice, Mount: policy.Mount(d), IsFile: true}
	l.Source = resolve(d.Source)
	var node unix.Stat_t
	var system unix.Statfs_t
	if err := unix.Stat(l.Source, &node); err != nil {
		return err
	}
	kind := node.Mode & unix.S_IFMT
	if kind != unix.S_IFCHR && kind != unix.S_IFBLK {
		return errors.New("it is not a device")
	}
	mode := uint32(0o666)
	if d.ReadOnly {
		mode = 0o444
	}
	// A pseudo-terminal opens only by its node in devpts.
	copyable := unix.Statfs(l.Source, &system) == nil && system.Type != unix.DEVPTS_SUPER_MAGIC
	if p.Identity.Privileged && copyable && (d.ReadOnly || node.Mode&mode != mode) {
		path := filepath.Join(resolve(p.Dir), fmt.Sprint("device-", len(p.Loans)))
		if err := unix.Mknod(path, kind, int(node.Rdev)); err == nil {
			l.Kind, l.Source = ownDevice, path
			return errors.Join(unix.Chmod(path, mode), p.add(l))
		} else if !errors.Is(err, unix.EPERM) {
			return err
		}
	}
	if d.ReadOnly && (unix.Access(l.Source, unix.W_OK) == nil || p.Identity.Privileged) {
		return errors.New("it cannot be made read-only here; take write access to it from the node's user, or run the node as root")
	}
	return p.add(l)
}

// gpuDevices returns the devices of the GPUs, each once.
func gpuDevices(gpus []policy.GPU) (devices []policy.HostDevice) {
	for _, gpu := range gpus {
		for _, path := range gpu.Devices {
			if device := (policy.HostDevice{Source: path, Target: path}); !slices.Contains(devices, device) {
				devices = append(devices, device)
			}
		}
	}
	return devices
}

// showGPUs adds what the vendors' libraries need beside the devices, and returns their variables.
// They read /proc/driver too, which every /proc has.
func (d *driver) showGPUs(p *plan, gpus []policy.GPU) (env []string) {
	if len(gpus) == 0 {
		return nil
	}
	show := func(path string) {
		if info, err := os.Stat(path); err == nil && info.IsDir() {
			p.Mounts = append(p.Mounts, mount{readOnlyTree, path, path})
		}
	}
	for _, path := range []string{"bus/pci", "class/drm", "class/kfd", "dev/char", "devices", "module/amdgpu", "module/nvidia", "module/nvidia_uvm"} {
		show("/sys/" + path)
	}
	env = drivers.GPUEnv(gpus)
	// Where the driver's library is not in the linker's cache, as on managed Kubernetes nodes, the daemon's own variable leads to it.
	for _, dir := range filepath.SplitList(os.Getenv("LD_LIBRARY_PATH")) {
		if dir = resolve(dir); d.view.shows(dir) && unix.Access(dir+"/libcuda.so.1", unix.F_OK) == nil {
			return append(env, "LD_LIBRARY_PATH="+dir)
		}
	}
	return env
}
