//go:build linux

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/cloopd/cloopd/node/api"
	"github.com/cloopd/cloopd/policy"
	"github.com/cloopd/cloopd/test/need"
	"github.com/cloopd/cloopd/test/rig"
)

// withDevices founds a mesh on a node whose /dev is its own. Each of the mocks there is another /dev/zero, of root:dialout 0660.
func withDevices(m *rig.Mesh, mocks string, env []string, flags ...string) *rig.Node {
	need.Root(m.T)
	a := m.Add("a").Unshare("-m", fmt.Sprintf(`mkdir -p %[1]s/dev && mount -t tmpfs -o mode=755 mock %[1]s/dev && cd %[1]s/dev &&
		cp -a /dev/null /dev/zero /dev/full /dev/random /dev/urandom /dev/tty . &&
		for name in %[2]s; do mknod -m 660 $name c 1 5 && chgrp 20 $name; done && cd / && mount --move %[1]s/dev /dev`, m.Dir, mocks))
	a.Env = env
	a.Enter(true, flags...)
	m.Settle()
	return a
}

func TestGPUsAreGivenOutByIdentity(t *testing.T) {
	t.Parallel()
	m, tools := rig.New(t), rig.TempDir(t)
	rig.Sh(t, tools, `cat >nvidia-smi <<'END'
#!/bin/sh
printf 'GPU 0\n  Product Name : Mock\n  GPU UUID : GPU-%s\n  Minor Number : %s\n' aaaa 0 bbbb 1
END
chmod 755 nvidia-smi`)
	a := withDevices(m, "nvidia0 nvidia1 nvidiactl nvidia-uvm", []string{"PATH=" + tools + ":" + os.Getenv("PATH")}, "--slots", "4")

	const show = `echo "[$CUDA_VISIBLE_DEVICES]" $(for d in /dev/nvidia*; do true 2>/dev/null <>$d && basename $d; done); `
	sees := func(id string) string {
		a.AwaitLog(id, "[")
		return a.CLI("logs", id).OK()
	}
	first, second := a.Detach(show+m.Gate("first"), "--gpus", "1"), a.Detach(show+m.Gate("second"), "--gpus", "1")
	got := []string{sees(first), sees(second)}
	rig.MustEqual(t, "two runs", slices.Sorted(slices.Values(got)), []string{"[GPU-aaaa] nvidia-uvm nvidia0 nvidiactl", "[GPU-bbbb] nvidia-uvm nvidia1 nvidiactl"})

	third := a.Detach(show, "--gpus", "1")
	rig.MustEqual(t, "a third", a.Show(third).State, policy.Queued)
	rig.Contains(t, a.CLI("show", third).OK(), "gpus", "2 of 2 in use")
	rig.MustEqual(t, "a run without --gpus", a.CLI("run", "--", "sh", "-c", show).OK(), "[]")
	a.CLI("run", "--gpus", "3", "--", "true").Exits(125, "has 2, needs 3")
	m.Open("second")
	rig.MustEqual(t, "the third's GPU", sees(third), got[1])
	m.Open("first")
	rig.MustEqual(t, "both", a.CLI("run", "--gpus", "2", "--", "sh", "-c", show).OK(), "[GPU-aaaa,GPU-bbbb] nvidia-uvm nvidia0 nvidia1 nvidiactl")
}

func TestGrantDevice(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	a := withDevices(m, "ttyUSB0 ttyUSB1 sda", nil, "--allow-device", "/dev/ttyUSB*", "--allow-host-process")
	grant := func(name string, flags ...string) *rig.Command {
		return a.CLI(append([]string{"grant", "device", name, "--project", "lab", "--node", "a"}, flags...)...)
	}
	grant("disk", "--path", "/dev/sda").Exits(1, "--allow-device /dev/sda")
	grant("probe", "--path", "/dev/ttyUSB0", "--target", "/dev/probe").OK()
	grant("meter", "--path", "/dev/ttyUSB1", "--read-only").OK()
	const use = `for d in probe ttyUSB0 ttyUSB1 sda; do head -c1 /dev/$d >/dev/null && echo read $d; true >/dev/$d && echo wrote $d; done 2>/dev/null; :`
	rig.MustEqual(t, "the project", a.CLI("run", "--project", "lab", "--", "sh", "-c", use).OK(), "read probe\nwrote probe\nread ttyUSB1")
	rig.MustEqual(t, "another", a.CLI("run", "--", "sh", "-c", use).OK(), "")
	rig.MustEqual(t, "the host's node", rig.Sh(t, "/", fmt.Sprintf("stat -c '%%a %%u %%g' /proc/%d/root/dev/ttyUSB0", a.PID())), "660 0 20")
	a.CLI("run", "--project", "lab", "--driver", "process", "--", "true").Exits(125, "devices", "has no box")
}

func TestGrantFolder(t *testing.T) {
	shelf := rig.TempDir(t)
	rig.Sh(t, shelf, `mkdir set out locked; chmod 777 out; chmod 555 locked; echo rows >set/table; chmod 666 set/table; ln -s /etc escape`)
	t.Parallel()
	m := rig.New(t)
	a := m.Add("a").Enter(true, "--allow-folder", shelf, "--allow-folder", m.Dir)
	m.Settle()
	grant := func(project, path string, flags ...string) *rig.Command {
		return a.CLI(append([]string{"grant", "folder", filepath.Base(path), "--project", project, "--node", "a", "--path", path}, flags...)...)
	}
	run := func(project, script string) *rig.Command {
		return a.CLI("run", "--project", project, "--", "sh", "-c", script)
	}
	grant("lab", "/usr/share").Exits(1, "--allow-folder /usr/share")
	grant("lab", shelf+"/set", "--target", "/data").OK()
	grant("lab", shelf+"/out", "--write").OK()
	run("lab", "cp /data/table "+shelf+"/out/ && echo >>/data/table").Exits(2, "Read-only")
	rig.MustEqual(t, "the host's files", rig.Sh(t, shelf, "cat set/table out/table"), "rows\nrows")
	run("other", "cat /data/table").Exits(1, "No such file")

	grant("link", shelf+"/escape", "--target", "/data").OK()
	run("link", "true").Exits(125, "does not let it lend the folder /etc")
	grant("locked", shelf+"/locked", "--write").OK()
	run("locked", "true").Exits(125, "write "+shelf+"/locked", "give that user access")
	grant("above", m.Dir, "--target", "/data").OK()
	rig.MustEqual(t, "the node's data folder", run("above", "ls -A /data/"+filepath.Base(a.Dir)).OK(), "")
}

func TestDiskLimit(t *testing.T) {
	a, repo := start(t, 1, 0).Node("a"), repository(t)
	a.CLI("run", "--disk", "4m", "--", "sh", "-c", "head -c 5000000 /dev/urandom >/tmp/f; sleep 600").Exits(137, "out of disk", "4 MiB", "--disk")
	rig.MustEqual(t, "the state", rig.JSON[api.Run](a.CLI("show", "last", "--json")).State, policy.Killed)
	a.CLI("run", "--disk", "4m", "--", "sh", "-c", "head -c 1000000 /dev/urandom >f.tmp").In(repo).OK()
	write(t, repo, "big", strings.Repeat("x", 5<<20))
	rig.MustEqual(t, "output", a.CLI("run", "--disk", "4m", "--", "echo", "ran").In(repo).Exits(125, "before the run starts", "--disk").Out(), "")
}

func TestSandboxFileMounts(t *testing.T) {
	a, repo := start(t, 1, 0).Node("a"), repository(t)
	rig.Sh(t, repo, "mkdir .cloop; ln -s /etc out")
	write(t, repo, policy.SandboxFilePath, `mounts:
  - {source: sub, target: /opt/cloop-test, read_only: true}
  - {source: cache.tmp/pip, target: /cloop/home/.cache/pip}
`)
	rig.MustEqual(t, "output", a.CLI("run", "--", "sh", "-c", "cp /opt/cloop-test/file ~/.cache/pip/; cat cache.tmp/pip/file; touch /opt/cloop-test/new").In(repo).Exits(1, "Read-only").Out(), "one\n")
	write(t, repo, policy.SandboxFilePath, "mounts: [{source: out, target: /data}]\n")
	a.CLI("run", "--", "true").In(repo).Exits(125, "mount out at /data", "inside the workspace")
}
