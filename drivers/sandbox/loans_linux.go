package sandbox

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/cloopd/cloopd/drivers"
	"github.com/cloopd/cloopd/drivers/network"
	"github.com/cloopd/cloopd/policy"
)

// lend adds to the plan what the job has of the workspace, the host and the network beyond a plain box.
func (d *driver) lend(p *plan, job drivers.Job) error {
	if job.Lease != nil {
		source, err := drivers.SecretsDir(job.Dir, false)
		p.Loans = append(p.Loans, loan{Kind: hostFolder, Mount: policy.Mount{Source: source, Target: drivers.BoxSecrets, ReadOnly: true}})
		if err = cmp.Or(err, d.makeRoom(p, drivers.BoxSecrets)); err != nil {
			return err
		}
	}
	for _, m := range job.Mounts {
		if err := d.lendPart(p, job.Workspace, m); err != nil {
			return fmt.Errorf("mount %s at %s: %w", m.Source, m.Target, err)
		}
	}
	for _, f := range job.Folders {
		if err := d.lendFolder(p, f); err != nil {
			return fmt.Errorf("lend the folder %s at %s: %w", f.Source, f.Target, err)
		}
	}
	for _, device := range slices.Concat(job.Devices, gpuDevices(job.GPUs)) {
		if err := p.lendDevice(device); err != nil {
			return fmt.Errorf("lend the device %s at %s: %w", device.Source, device.Target, err)
		}
	}
	if p.Egress, p.Interfaces = job.Egress, job.Interfaces; job.Egress == nil {
		return nil
	}
	const target = "/etc/resolv.conf"
	source := filepath.Join(job.Dir, filepath.Base(target))
	err := cmp.Or(os.WriteFile(source, network.ResolvConf(*job.Egress), 0o644), os.Chmod(source, 0o644), d.makeRoom(p, target))
	p.Mounts = append(p.Mounts, mount{readOnlyFile, source, target})
	return err
}

func (d *driver) lendPart(p *plan, workspace string, m policy.WorkspaceMount) error {
	if err := m.Check(); err != nil {
		return err
	}
	l := loan{Kind: workspacePart, Mount: policy.Mount(m)}
	if l.Source = filepath.Clean(l.Source); workspace == "" {
		return d.addTree(p, l)
	}
	// This look only tells a file from a folder, and words a refusal. Init's own is the guard.
	root, err := os.OpenRoot(workspace)
	if err != nil {
		return err
	}
	defer root.Close()
	info, err := root.Stat(l.Source)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("the source must lie inside the workspace: %w", errors.Unwrap(err))
	}
	l.IsFile = err == nil && !info.IsDir()
	return d.addTree(p, l)
}

func (d *driver) lendFolder(p *plan, f policy.HostFolder) error {
	switch info, err := os.Stat(f.Source); {
	case err != nil:
		return errors.Unwrap(err)
	case !info.IsDir():
		return unix.ENOTDIR
	case resolve(f.Source) != f.Source:
		return errors.New("its path holds a symbolic link")
	case f.Source == "/" || within(f.Source, "/proc"):
		return errors.New("it would show the host's processes")
	case drivers.ShowsVaults(f.Source):
		return errors.New("it would show the secrets of other runs")
	case within(f.Source, d.view.hidden...):
		return errors.New("it is part of a node's data folder")
	}
	l := loan{Kind: hostFolder, Mount: policy.Mount(f)}
	for _, hidden := range d.view.hidden {
		if !within(hidden, f.Source) {
			continue
		}
		if !f.ReadOnly { // a workload could move the folder away from under its cover, or put another in its place
			return fmt.Errorf("it holds a node's data folder, %s, so it cannot be written; grant a folder beside that", hidden)
		}
		l.Covers = append(l.Covers, hidden[len(f.Source):])
	}
	return d.addTree(p, l)
}

// addTree adds a loan of files, at the place to which its target leads in the box.
func (d *driver) addTree(p *plan, l loan) error {
	l.Target = d.view.place(l.Target, l.IsFile)
	if err := (policy.WorkspaceMount{Source: ".", Target: l.Target}).Check(); err != nil {
		return err
	}
	if info, err := os.Lstat(l.Target); err == nil && d.view.shows(l.Target) && info.IsDir() == l.IsFile {
		return errors.New("one is a folder and the other is not")
	}
	if err := p.add(l); err != nil {
		return err
	}
	return d.makeRoom(p, l.Target)
}

func (p *plan) add(l loan) error {
	for _, other := range p.Loans {
		if within(l.Target, other.Target) || within(other.Target, l.Target) {
			return fmt.Errorf("it overlaps what is mounted at %s; choose another target", other.Target)
		}
	}
	p.Loans = append(p.Loans, l)
	return nil
}

// place returns the path, free of links, to which target leads in a box. A file goes over a link, and not where that leads.
func (v *view) place(target string, isFile bool) string {
	if isFile {
		return filepath.Join(v.place(filepath.Dir(target), false), filepath.Base(target))
	}
	if within(target, varTmp) {
		return "/tmp" + target[len(varTmp):]
	}
	if v.shows(target) || slices.ContainsFunc(slices.Collect(maps.Keys(v.aliases)), func(alias string) bool { return within(target, alias) }) {
		return resolve(target)
	}
	return target
}

// makeRoom lets a target be made that a read-only folder of the host lacks. The nearest
// folder above it becomes one of the box's own, with each of the host's entries mounted in it.
func (d *driver) makeRoom(p *plan, target string) error {
	const mostEntries = 1000
	dir := target
	info, err := os.Lstat(dir)
	for ; errors.Is(err, fs.ErrNotExist); info, err = os.Lstat(dir) {
		dir = filepath.Dir(dir)
	}
	covered := slices.ContainsFunc(p.Mounts, func(m mount) bool {
		return m.Kind == coveredTree && (m.Target == dir || within(dir, m.Target) && within(m.Target, d.view.secrets...))
	})
	if dir == target || !d.view.shows(dir) || covered {
		return nil
	}
	entries, listErr := os.ReadDir(dir)
	if cmp.Or(err, listErr) != nil || info.Mode()&0o005 != 0o005 || len(entries) > mostEntries {
		return fmt.Errorf("nothing can be added to the host's %s; choose another target, or make this one on the host", dir)
	}
	var kept []mount
	for _, entry := range entries {
		path := filepath.Join(dir, entry.Name())
		if link, err := os.Readlink(path); err == nil {
			kept = append(kept, mount{keptLink, link, path})
		} else if entry.IsDir() {
			kept = append(kept, mount{readOnlyTree, path, path})
		} else {
			kept = append(kept, mount{readOnlyFile, path, path})
		}
	}
	// Of two mounts at one path the later is on top, and an entry may have a cover.
	p.Mounts = append(append(kept, p.Mounts...), mount{Kind: coveredTree, Target: dir})
	return nil
}
