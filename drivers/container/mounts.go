package container

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/moby/sys/mountinfo"

	"github.com/cloopd/cloopd/drivers"
	"github.com/cloopd/cloopd/drivers/internal/inner"
	"github.com/cloopd/cloopd/drivers/network"
	"github.com/cloopd/cloopd/policy"
)

const resolvConf = "/etc/resolv.conf"

// ownFile is where the attempt in dir keeps what its box has at target.
func ownFile(dir, target string) string { return filepath.Join(dir, "box-"+path.Base(target)) }

// layOut makes the box's own files, and lists all that it is shown. No folder in hide is.
func (p *plan) layOut(hide []string) error {
	job, c := p.Job, &p.Container
	workspace := cmp.Or(job.Workspace, ownFile(job.Dir, drivers.BoxWorkspace))
	scratch := []string{"/tmp", drivers.BoxHome, drivers.BoxWorkspace}
	if job.Workspace != "" {
		scratch, c.Mounts = scratch[:2], []policy.Mount{{Source: workspace, Target: drivers.BoxWorkspace}}
	}
	for _, target := range scratch {
		if err := c.addScratch(ownFile(job.Dir, target), target); err != nil {
			return err
		}
	}
	if source := job.CacheFor(c.User.UID); source != "" {
		p.Cache, c.Mounts = drivers.BoxCache, append(c.Mounts, policy.Mount{Source: source, Target: drivers.BoxCache})
	}
	for _, dir := range job.ReadOnly {
		c.Mounts = append(c.Mounts, policy.Mount{Source: dir, Target: filepath.Clean(dir), ReadOnly: true})
	}
	if job.Lease != nil {
		source, err := drivers.SecretsDir(job.Dir, false)
		if err != nil {
			return err
		}
		c.Mounts = append(c.Mounts, policy.Mount{Source: source, Target: drivers.BoxSecrets, ReadOnly: true})
	}
	var errs []error
	for _, m := range job.Mounts {
		errs = append(errs, p.addWorkspaceMount(workspace, m, hide))
	}
	for _, f := range job.Folders {
		errs = append(errs, p.addFolder(policy.Mount(f), hide))
	}
	if job.User != nil && job.Workspace != "" { // a caller's folder may hold the node's
		bound := policy.Mount{Source: workspace, Target: drivers.BoxWorkspace}
		errs = append(errs, p.pin(bound), c.cover(bound, hide))
	}
	for _, device := range job.Devices {
		errs = append(errs, c.addDevice(policy.Mount(device)))
	}
	for _, gpu := range job.GPUs {
		errs = append(errs, c.addGPU(gpu))
	}
	if err := cmp.Or(errs...); err != nil {
		return err
	}
	return cmp.Or(c.addOwnFiles(job.Egress), c.makeHomeFolders())
}

func (c *container) addScratch(source, target string) error {
	c.Mounts = append(c.Mounts, policy.Mount{Source: source, Target: target})
	if err := os.Mkdir(source, 0o700); err != nil {
		return err
	}
	return os.Chown(source, c.User.UID, c.User.GID)
}

// addOwnFiles gives the box's user and host their names, unless a mount has taken the place.
func (c *container) addOwnFiles(egress *policy.Egress) error {
	files := map[string]string{
		"/etc/passwd": fmt.Sprintf("root:x:0:0::/root:/bin/sh\n%s:x:%d:%d:%[1]s:%[4]s:/bin/sh\n", drivers.BoxUser, c.User.UID, c.User.GID, drivers.BoxHome),
		"/etc/group":  fmt.Sprintf("root:x:0:\n%s:x:%d:\n", drivers.BoxUser, c.User.GID),
		"/etc/hosts":  "127.0.0.1 localhost " + drivers.BoxHost + "\n::1 localhost\n",
	}
	if egress != nil {
		files[resolvConf] = string(network.ResolvConf(*egress))
	}
	for _, target := range slices.Sorted(maps.Keys(files)) {
		if slices.ContainsFunc(c.Mounts, func(m policy.Mount) bool { return within(target, m.Target) }) {
			continue
		}
		source := ownFile(c.Dir, target)
		if err := cmp.Or(os.WriteFile(source, []byte(files[target]), 0o600), os.Chmod(source, 0o644)); err != nil {
			return err
		}
		c.Mounts = append(c.Mounts, policy.Mount{Source: source, Target: target, ReadOnly: true})
	}
	return nil
}

// makeFolders makes what is missing of a path below root, for the box's user.
func (c *container) makeFolders(root *os.Root, name string) error {
	if _, err := root.Stat(name); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := c.makeFolders(root, filepath.Dir(name)); err != nil {
		return err
	}
	if err := root.Mkdir(name, 0o755); err != nil {
		return err
	}
	return root.Lchown(name, c.User.UID, c.User.GID)
}

// makeHomeFolders makes the folders above each mount in the home folder, which the engine would make root's.
func (c *container) makeHomeFolders() error {
	home, err := os.OpenRoot(ownFile(c.Dir, drivers.BoxHome))
	if err != nil {
		return err
	}
	defer home.Close()
	for _, m := range c.Mounts {
		if name, ok := strings.CutPrefix(m.Target, drivers.BoxHome+"/"); ok {
			err = cmp.Or(err, c.makeFolders(home, filepath.Dir(name)))
		}
	}
	return err
}

// addWorkspaceMount shows a part of the workspace a second time. A source that is missing is made a folder.
func (p *plan) addWorkspaceMount(workspace string, m policy.WorkspaceMount, hide []string) error {
	workspace, err := filepath.EvalSymlinks(workspace)
	if err = cmp.Or(m.Check(), err); err != nil {
		return err
	}
	root, err := os.OpenRoot(workspace)
	if err != nil {
		return err
	}
	defer root.Close()
	if err := p.Container.makeFolders(root, filepath.Clean(m.Source)); err != nil {
		return fmt.Errorf("the source of the mount %s must lie inside the workspace: %w", m.Source, err)
	}
	info, err := root.Stat(m.Source)
	source, unresolved := filepath.EvalSymlinks(filepath.Join(workspace, m.Source))
	if err != nil || unresolved != nil || !within(source, workspace) || !info.IsDir() && !info.Mode().IsRegular() {
		return fmt.Errorf("the source of the mount %s is no file or folder inside the workspace", m.Source)
	}
	if m.Source = source; p.Job.User == nil { // the workspace is then the node's own, in a hidden folder
		hide = nil
	}
	return p.addFolder(policy.Mount(m), hide)
}

// addFolder shows a folder without the hidden ones in it. An engine makes only its top file system read-only, so the others are named too.
func (p *plan) addFolder(m policy.Mount, hide []string) error {
	c := &p.Container
	if slices.ContainsFunc(hide, func(hidden string) bool { return within(m.Source, hidden) }) {
		return fmt.Errorf("the folder %s belongs to a node, and no box may see it", m.Source)
	}
	if drivers.ShowsVaults(m.Source) {
		return fmt.Errorf("the folder %s would show the secrets of other runs", m.Source)
	}
	// A link in the outer one could lead the inner one anywhere in the box, and the engine would make folders in it as root.
	for _, other := range c.Mounts {
		if other.Target != drivers.BoxHome && other.Target != "/tmp" && (within(m.Target, other.Target) || within(other.Target, m.Target)) {
			return fmt.Errorf("the mount at %s overlaps the one at %s", m.Target, other.Target)
		}
	}
	if err := p.pin(m); err != nil {
		return err
	}
	c.Mounts = append(c.Mounts, m)
	if m.ReadOnly {
		below, err := mountinfo.GetMounts(mountinfo.PrefixFilter(m.Source))
		if err != nil {
			return err
		}
		for _, sub := range below {
			inner := policy.Mount{Source: sub.Mountpoint, Target: path.Join(m.Target, strings.TrimPrefix(sub.Mountpoint, m.Source)), ReadOnly: true}
			isHidden := func(hidden string) bool { return within(sub.Mountpoint, hidden) }
			if !slices.Contains(c.Mounts, inner) && !slices.ContainsFunc(hide, isHidden) {
				c.Mounts = append(c.Mounts, inner)
			}
		}
	}
	return c.cover(m, hide)
}

// pin refuses a source with a link in its path. The engine takes that path later, so init checks that it got the same file.
func (p *plan) pin(m policy.Mount) error {
	f, err := os.OpenFile(m.Source, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return fmt.Errorf("mount %s: %w", m.Target, err)
	}
	defer f.Close()
	info, err := f.Stat()
	if opened, _ := os.Readlink(fmt.Sprint("/proc/self/fd/", f.Fd())); err != nil || opened != filepath.Clean(m.Source) {
		return fmt.Errorf("mount %s: the path %s holds a symbolic link", m.Target, m.Source)
	}
	if p.HostKernel { // any other numbers its files anew
		p.Mounted[m.Target] = inner.IDOf(info)
	}
	return nil
}

// cover puts an empty folder over each hidden one below a mount.
func (c *container) cover(m policy.Mount, hide []string) error {
	empty := ownFile(c.Dir, "empty")
	for _, hidden := range hide {
		if within(hidden, m.Source) {
			if err := os.MkdirAll(empty, 0o755); err != nil {
				return err
			}
			c.Mounts = append(c.Mounts, policy.Mount{Source: empty, Target: path.Join(m.Target, strings.TrimPrefix(hidden, m.Source)), ReadOnly: true})
		}
	}
	return nil
}

// outermost returns those of the folders that exist and lie in none of the others, without links in their paths.
func outermost(dirs []string) (found []string) {
	var resolved []string
	for _, dir := range dirs {
		if dir, err := filepath.EvalSymlinks(dir); err == nil {
			resolved = append(resolved, dir)
		}
	}
	for _, dir := range slices.Sorted(slices.Values(resolved)) {
		if !slices.ContainsFunc(found, func(outer string) bool { return within(dir, outer) }) {
			found = append(found, dir)
		}
	}
	return found
}

// addDevice passes a device on, with its group if the box's user needs that to open it.
func (c *container) addDevice(m policy.Mount) (err error) {
	if m.Source, err = filepath.EvalSymlinks(m.Source); err != nil {
		return fmt.Errorf("a granted device: %w", err)
	}
	info, err := os.Stat(m.Source)
	if err != nil || info.Mode()&fs.ModeDevice == 0 {
		return fmt.Errorf("%s is not a device", m.Source)
	}
	need := fs.FileMode(0o6)
	if m.ReadOnly {
		need = 0o4
	}
	switch owner := info.Sys().(*syscall.Stat_t); {
	case info.Mode()&need == need, int(owner.Uid) == c.User.UID && info.Mode()>>6&need == need:
	case owner.Gid != 0 && info.Mode()>>3&need == need:
		if !slices.Contains(c.Groups, int(owner.Gid)) {
			c.Groups = append(c.Groups, int(owner.Gid))
		}
	default:
		return fmt.Errorf("a container's user could not open the device %s; give it a group other than root's, and mode 0660", m.Source)
	}
	switch i := slices.IndexFunc(c.Devices, func(other policy.Mount) bool { return other.Target == m.Target }); {
	case i < 0:
		c.Devices = append(c.Devices, m)
	case c.Devices[i] != m: // GPUs share some; of two that differ, an engine would drop one
		return fmt.Errorf("the devices %s and %s are both granted as %s; choose another target", c.Devices[i].Source, m.Source, m.Target)
	}
	return nil
}

func (c *container) addGPU(gpu policy.GPU) (err error) {
	if gpu.Vendor == "nvidia" { // the engine's own way brings the driver's libraries too
		c.NVIDIA = append(c.NVIDIA, gpu.ID)
		return nil
	}
	for _, device := range gpu.Devices {
		err = cmp.Or(err, c.addDevice(policy.Mount{Source: device, Target: device}))
	}
	return err
}

// coverVolumes gives each VOLUME of the image a scratch folder. The engine's own would escape the disk limit.
func (c *container) coverVolumes(volumes map[string]struct{}) error {
	for i, volume := range slices.Sorted(maps.Keys(volumes)) {
		switch target := path.Join("/", volume); {
		case slices.ContainsFunc(c.Mounts, func(m policy.Mount) bool { return m.Target == target }):
		case target == "/" || within(target, drivers.BoxOwn) || slices.ContainsFunc(c.Mounts, func(m policy.Mount) bool { return within(target, m.Target) && m.Target != "/tmp" }):
			return fmt.Errorf("the image has a VOLUME at %s, where the box has files of its own", target)
		default:
			if err := c.addScratch(ownFile(c.Dir, fmt.Sprint("volume-", i)), target); err != nil {
				return err
			}
		}
	}
	return nil
}
