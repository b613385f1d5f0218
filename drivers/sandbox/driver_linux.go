package sandbox

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cloopd/cloopd/drivers"
	"github.com/cloopd/cloopd/drivers/internal/cgroup"
	"github.com/cloopd/cloopd/drivers/network"
	"github.com/cloopd/cloopd/policy"
)

type driver struct {
	identity    identity
	view        *view
	env         []string
	cgroups     cgroup.Host
	unenforced  map[string]string
	outlook     network.Outlook
	unavailable string
}

// New returns the sandbox driver, having made one box to see that it works.
func New(config Config) drivers.Driver {
	d := &driver{view: newView(config.Hide, config.Secrets...), cgroups: cgroup.Detect()}
	d.unenforced = drivers.LackOfVaults(d.cgroups.Unenforced)
	if err := d.setUp(config); err != nil {
		d.unavailable = err.Error()
	}
	return d
}

func (d *driver) setUp(config Config) (err error) {
	if d.identity, err = defaultIdentity(); err != nil {
		return err
	}
	for _, path := range config.Expose {
		if path, err = filepath.Abs(path); err == nil {
			err = d.view.addGuarded(path)
		}
		if err != nil {
			return fmt.Errorf("--expose: %w; correct the path or leave it out", err)
		}
	}
	d.env = append(findTools(d.view, drivers.HostPath(), os.Getenv("HOME")), drivers.BoxIdentity()...)
	return d.probe(config.Dir)
}

func (*driver) Name() string { return policy.DriverSandbox }
func (*driver) Destroy(dir string) error {
	return errors.Join(cgroup.Destroy(dir), network.Release(dir))
}

func (d *driver) Capabilities() policy.Capabilities {
	return policy.Capabilities{Isolated: true, Unavailable: d.unavailable, Unenforced: d.outlook.With(d.unenforced)}
}

// Refresh looks at the host's network again.
func (d *driver) Refresh() { d.outlook.Refresh() }

func (d *driver) Owner() *drivers.User {
	if !d.identity.Privileged {
		return nil
	}
	owner := d.identity.Host
	return &owner
}

func (d *driver) Prepare(job drivers.Job) (any, error) {
	if err := job.Unhonoured(d.Capabilities().Unenforced); err != nil {
		return nil, err
	}
	p, err := d.plan(job)
	if err != nil {
		return nil, err
	}
	p.Hidden = d.hiddenProgram(p.Command)
	p.Cgroup, err = d.cgroups.Create(job.Dir, job.Limits)
	return p, err
}

// plan lays out the job's box, and makes its scratch folders.
func (d *driver) plan(job drivers.Job) (p plan, err error) {
	p.Identity, p.Dir, p.Door = d.identity, job.Dir, job.Door
	if job.User != nil {
		if p.Identity, err = d.identity.as(*job.User); err != nil {
			return p, err
		}
	}
	p.Mounts = d.view.mounts(p.Identity.Privileged && job.User == nil)
	for _, path := range basicDevices() {
		p.Mounts = append(p.Mounts, mount{device, path, path})
	}
	for _, path := range job.ReadOnly {
		resolved, err := showable(filepath.Clean(path))
		if err != nil {
			return p, fmt.Errorf("show a read-only folder: %w", err)
		}
		p.Mounts = append(p.Mounts, mount{readOnlyTree, resolved, resolved}, mount{symlink, resolved, filepath.Clean(path)})
	}
	scratch := []string{"/tmp", drivers.BoxHome}
	if job.Workspace == "" {
		scratch, p.Identity.Remapped = append(scratch, drivers.BoxWorkspace), false
	} else {
		p.Mounts = append(p.Mounts, mount{writableTree, job.Workspace, drivers.BoxWorkspace})
	}
	for _, target := range scratch {
		source := filepath.Join(job.Dir, "box-"+filepath.Base(target))
		if err := p.Identity.mkdir(source); err != nil {
			return p, err
		}
		p.Mounts = append(p.Mounts, mount{writableTree, source, target})
	}
	cache := ""
	if source := job.CacheFor(p.Identity.Host.UID); source != "" {
		cache, p.Mounts = drivers.BoxCache, append(p.Mounts, mount{writableTree, source, drivers.BoxCache})
	}
	p.Command = job.Command(drivers.BoxWorkspace, cache, slices.Concat(d.env, d.showGPUs(&p, job.GPUs)))
	err = d.lend(&p, job)
	sortMounts(p.Mounts)
	return p, err
}

// mkdir makes a folder that belongs to the workload.
func (id identity) mkdir(path string) error {
	if err := os.Mkdir(path, 0o700); err != nil || !id.Privileged {
		return err
	}
	return os.Chown(path, id.Host.UID, id.Host.GID)
}

// hiddenProgram returns where the host has the command, if the box has it nowhere and --expose could show it.
func (d *driver) hiddenProgram(c drivers.Command) string {
	files := c.Candidates()
	if !strings.Contains(c.Argv[0], "/") {
		for _, dir := range drivers.HostPath() {
			files = append(files, filepath.Join(dir, c.Argv[0]))
		}
	}
	i := slices.IndexFunc(files, func(file string) bool { return filepath.IsAbs(file) && isProgram(file) })
	if i < 0 {
		return ""
	}
	if resolved := resolve(files[i]); !d.view.shows(resolved) && !within(resolved, d.view.hidden...) && !reserved(resolved) {
		return resolved
	}
	return ""
}
