package conformance

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/cloopd/cloopd/drivers"
	"github.com/cloopd/cloopd/drivers/sandbox"
	"github.com/cloopd/cloopd/drivers/shim"
	"github.com/cloopd/cloopd/policy"
)

// expectRefused starts job, whose command must never run, for a reason that says each of the texts.
func (b bed) expectRefused(job drivers.Job, says ...string) {
	b.Helper()
	job.Argv = sh(`echo ran`)
	job = b.place(job)
	h, err := shim.Start(b.context(), b.driver, job)
	reason := fmt.Sprint(err)
	if err == nil {
		b.Cleanup(h.Close)
		reason = attempt{b, h, job}.wait().Failure
	}
	for _, text := range says {
		if !strings.Contains(reason, text) {
			b.Errorf("want a refusal that says %q, got %q", text, reason)
		}
	}
}

func TestWhatIsUnenforcedIsRefused(t *testing.T) {
	eachDriver(t, func(b bed) {
		for feature, job := range map[string]drivers.Job{
			policy.FeatureEgress:     {Egress: &policy.Egress{}},
			policy.FeatureMounts:     {Mounts: []policy.WorkspaceMount{{Source: "a", Target: "/a"}}},
			policy.FeatureDevices:    {Devices: []policy.HostDevice{{Source: "/dev/zero", Target: "/dev/lent"}}},
			policy.FeatureInterfaces: {Interfaces: []policy.HostInterface{{Source: "absent0", Target: "absent0"}}},
		} {
			if reason := b.driver.Capabilities().Unenforced[feature]; reason != "" {
				b.expectRefused(job, reason)
			}
		}
	})
}

func TestSandboxMounts(t *testing.T) {
	t.Parallel()
	shown := publicDir(t)
	for _, name := range []string{"old/file", "file", ".netrc"} {
		writeFile(t, filepath.Join(shown, name), name+"\n", 0o644)
	}
	must(t, errors.Join(os.Symlink("old/file", shown+"/link"), os.Symlink("/nowhere", shown+"/dangling")))
	b := sandboxBed(t, sandbox.Config{Expose: []string{shown}})
	dir := b.folder()
	b.expect(drivers.Job{Workspace: dir, Argv: sh(`mkdir data; echo data >data/f; echo conf >conf; ln -s data inner`)}, "")
	b.expect(drivers.Job{Workspace: dir, Mounts: []policy.WorkspaceMount{
		{Source: ".cache/pip", Target: "/cloop/home/.cache/pip"},
		{Source: "inner", Target: "/srv/data", ReadOnly: true},
		{Source: "data", Target: shown + "/new/deeper"},
		{Source: "conf", Target: shown + "/dangling", ReadOnly: true},
		{Source: "data/", Target: "/lib/cloop-test"},
		{Source: ".", Target: "/var/tmp/all"},
	}, Argv: sh(`echo wheel >~/.cache/pip/w; touch ~/.cache/other; cd ` + shown + `
		cat /srv/data/f new/deeper/f dangling /lib/cloop-test/f /tmp/all/.cache/pip/w file link .netrc
		for f in /srv/data/f dangling file old/file beside new/beside; do (echo >>$f) 2>/dev/null && echo wrote $f; done; :`)},
		"data\ndata\nconf\ndata\nwheel\nfile\nold/file\n")
	if _, err := os.Lstat(shown + "/new"); err == nil {
		t.Error("a target was made on the host")
	}
	b.expect(drivers.Job{Mounts: []policy.WorkspaceMount{{Source: "a", Target: shown + "/old"}}, Argv: sh(`touch a/f; ls ` + shown + `/old`)}, "f\n")

	outside := b.folder()
	must(t, errors.Join(os.Symlink(outside, dir+"/absolute"), os.Symlink("../../..", dir+"/data/up")))
	for says, mounts := range map[string][]policy.WorkspaceMount{
		"absolute/new": {{Source: "absolute/new", Target: "/a"}},
		"data/up":      {{Source: "data/up", Target: "/a"}},
		"../x":         {{Source: "../x", Target: "/a"}},
		"overlaps":     {{Source: "data", Target: "/a"}, {Source: "conf", Target: "/a/up/b"}},
		"uses itself":  {{Source: "data", Target: "/var/tmp"}},
		"is a folder":  {{Source: "conf", Target: shown + "/old"}},
	} {
		b.expectRefused(drivers.Job{Workspace: dir, Mounts: mounts}, says)
	}
	if made, _ := os.ReadDir(outside); len(made) > 0 {
		t.Errorf("%v was made outside the workspace", made)
	}
}

// racing changes the workspace after the driver has looked at it.
type racing struct {
	drivers.Driver
	change func() error
}

func (r racing) Prepare(job drivers.Job) (any, error) {
	plan, err := r.Driver.Prepare(job)
	return plan, errors.Join(err, r.change())
}

func TestSandboxFollowsNoLinkThatAppearsLate(t *testing.T) {
	t.Parallel()
	b := sandboxBed(t, sandbox.Config{})
	driver, outside := b.driver, b.folder()
	for _, to := range []string{outside, "../tmp", "/cloop/host" + outside, "/proc/self/root"} {
		dir := b.folder()
		b.driver = racing{driver, func() error { return os.Symlink(to, dir+"/a") }}
		b.expectRefused(drivers.Job{Workspace: dir, Mounts: []policy.WorkspaceMount{{Source: "a/b", Target: "/a"}}}, "source a/b")
	}
	dir := b.folder()
	b.driver = racing{driver, func() error { return errors.Join(os.Remove(dir), os.Symlink(outside, dir)) }}
	b.expectRefused(drivers.Job{Folders: []policy.HostFolder{{Source: dir, Target: "/a"}}}, dir)
	if made, _ := os.ReadDir(outside); len(made) > 0 {
		t.Errorf("%v was made outside the workspace", made)
	}
}

func TestSandboxFolders(t *testing.T) {
	t.Parallel()
	set := filepath.Join(t.TempDir(), "set")
	for _, name := range []string{"a", "node/key", "node/sub/key"} {
		writeFile(t, filepath.Join(set, name), name+"\n", 0o666)
	}
	b := sandboxBed(t, sandbox.Config{Hide: []string{set + "/node"}})
	out := b.folder()
	b.expect(drivers.Job{Folders: []policy.HostFolder{{Source: set, Target: "/data", ReadOnly: true}, {Source: out, Target: "/opt/cloop-test"}}, Argv: sh(
		`cat /data/a /data/node/key; for f in a node/new; do (echo >>/data/$f) && echo wrote $f; done
		cd /opt/cloop-test; echo >f; chmod 755 f; chmod 4755 f; chmod 2755 f; :`)}, "a\n")
	if _, mode := ownerOf(t, out+"/f"); mode != 0o755 {
		t.Errorf("the file is %v", mode)
	}
	locked := filepath.Join(publicDir(t), "locked")
	must(t, os.Mkdir(locked, 0o555))
	for says, folder := range map[string]policy.HostFolder{
		"part of a node's data": {Source: set + "/node/sub", ReadOnly: true},
		"cannot be written":     {Source: set},
		"not a directory":       {Source: set + "/a"},
		"no such file":          {Source: set + "/gone"},
		"give that user access": {Source: locked},
	} {
		folder.Target = "/data"
		b.expectRefused(drivers.Job{Folders: []policy.HostFolder{folder}}, folder.Source, says)
	}
}

func TestSandboxDevices(t *testing.T) {
	t.Parallel()
	b := sandboxBed(t, sandbox.Config{})
	const use = `head -c2 /dev/lab/port | wc -c; (echo >/dev/lab/port) && echo wrote; chmod 666 /dev/lab/port && echo changed
		exec 3</dev/lab/port; (echo >/proc/self/fd/3) && echo wrote; :`
	lend := func(source string, readOnly bool) drivers.Job {
		return drivers.Job{Devices: []policy.HostDevice{{Source: source, Target: "/dev/lab/port", ReadOnly: readOnly}}, Argv: sh(use)}
	}
	b.expect(lend("/dev/zero", false), "2\nwrote\nwrote\n")
	b.expectRefused(lend("/etc/passwd", false), "not a device")
	b.expectRefused(lend("/dev/cloop-absent", false), "/dev/cloop-absent")
	b.expectRefused(drivers.Job{Devices: []policy.HostDevice{{Source: "/dev/zero", Target: "/dev/null"}}}, "--target")
	if os.Geteuid() != 0 {
		b.expectRefused(lend("/dev/zero", true), "read-only")
		return
	}
	const dialout = 20
	port := filepath.Join(t.TempDir(), "port") // another /dev/zero
	must(t, errors.Join(unix.Mknod(port, unix.S_IFCHR, int(unix.Mkdev(1, 5))), os.Chown(port, 0, dialout), os.Chmod(port, 0o660)))
	b.expect(lend(port, false), "2\nwrote\nwrote\n")
	b.expect(lend(port, true), "2\n")
	b.expect(lend("/dev/zero", true), "2\n")
	if owner, mode := ownerOf(t, port); owner != (drivers.User{GID: dialout}) || mode.Perm() != 0o660 {
		t.Errorf("the host's node is now %v of %v", mode, owner)
	}
}

func TestProcessTakesGPUsByVariable(t *testing.T) {
	t.Parallel()
	b, show := processBed(t), sh(`echo "${CUDA_VISIBLE_DEVICES-unset}/${ROCR_VISIBLE_DEVICES-unset}"`)
	b.expect(drivers.Job{Argv: show}, "/\n")
	b.expect(drivers.Job{Argv: show, GPUs: []policy.GPU{{ID: "GPU-a", Vendor: "nvidia"}, {ID: "GPU-b", Vendor: "amd"}, {ID: "GPU-c", Vendor: "nvidia"}}}, "GPU-a,GPU-c/GPU-b\n")
	b.expectRefused(drivers.Job{GPUs: []policy.GPU{{ID: "PCI-0000-03-00-0", Vendor: "amd"}}}, "PCI-0000-03-00-0", "no UUID")
}
