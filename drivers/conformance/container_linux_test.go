package conformance

import (
	"crypto/rand"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/cloopd/cloopd/drivers"
	"github.com/cloopd/cloopd/drivers/attach"
	"github.com/cloopd/cloopd/drivers/container"
	"github.com/cloopd/cloopd/drivers/sandbox"
	"github.com/cloopd/cloopd/drivers/shim"
	"github.com/cloopd/cloopd/policy"
	"github.com/cloopd/cloopd/test/need"
)

func TestContainerInterior(t *testing.T) {
	eachEngine(t, func(b bed) {
		if got, want := b.driver.Owner(), sandbox.New(sandbox.Config{Dir: b.TempDir()}).Owner(); *got != *want {
			b.Errorf("the owner is %v, the sandbox's %v", got, want)
		}
		secret, borrowed := "secret"+rand.Text(), filepath.Join(b.folder(), `a,b "c"=d`)
		writeFile(b, borrowed+"/f", "borrowed\n", 0o666)
		a := b.start(drivers.Job{Stdin: true, Env: []string{"KEY=" + secret, "BORROWED=" + borrowed}, ReadOnly: []string{borrowed}, Argv: sh(`
			id; echo $PATH $HOME $PWD; ls /sys/class/net; grep -E '^(CapEff|CapBnd|NoNewPrivs|Seccomp):' /proc/self/status | tr -d '\t'
			cat "$BORROWED/f"; touch /tmp/f ~/f f
			for f in /f /etc/passwd /cloop/init "$BORROWED/f" /proc/1/fd/1; do (: >>"$f") 2>/dev/null && echo wrote $f; done
			for sig in TERM INT QUIT SEGV ABRT USR1 KILL; do kill -$sig 1; done
			echo ready; read line`)})
		a.await("ready")
		if described := b.engine("container", "inspect", b.containers(a.job.Dir)); strings.Contains(described, secret) || len(processes(secret)) > 0 {
			b.Error("a variable's value is in an argument or in the engine's record")
		}
		a.send("\n", true)
		const none = "0000000000000000"
		want := "uid=65520(cloop) gid=65520(cloop)\n/image/bin:/bin /cloop/home /workspace\nlo\nCapEff:" + none + "\nCapBnd:" + none + "\nNoNewPrivs:1\nSeccomp:2\nborrowed\nready\n"
		r := a.wait()
		if r.Code != 0 || strings.Replace(r.stdout, " groups=65520(cloop)", "", 1) != want || r.stderr != "" || !strings.Contains(r.Image, "sha256:") {
			b.Errorf("got %+v", r)
		}
		must(b, shim.Destroy(container.New(container.Config{}), a.job.Dir))
		if left := b.containers(a.job.Dir); left != "" {
			b.Errorf("another executor's Destroy left %s", left)
		}
	})
}

func TestContainerMounts(t *testing.T) {
	eachEngine(t, func(b bed) {
		workspace, lent := b.folder(), b.folder()
		writeFile(b, workspace+"/data/f", "data\n", 0o666)
		writeFile(b, lent+"/f", "lent\n", 0o666)
		writeFile(b, lent+"/node/key", "key\n", 0o666)
		must(b, os.Chmod(workspace+"/data/f", 0o666))
		must(b, os.Symlink("data", workspace+"/inside"))
		must(b, os.Symlink(lent, workspace+"/outside"))
		config := b.config
		config.Hide = []string{lent + "/node"}
		b.driver = detected(config)
		b.expect(drivers.Job{
			Workspace: workspace,
			Mounts:    []policy.WorkspaceMount{{Source: "inside", Target: "/data", ReadOnly: true}, {Source: "new/pip", Target: "/cloop/home/.cache/pip"}},
			Folders:   []policy.HostFolder{{Source: lent, Target: "/ro", ReadOnly: true}, {Source: lent, Target: "/rw"}},
			Devices:   []policy.HostDevice{{Source: "/dev/zero", Target: "/dev/lent"}},
			GPUs:      []policy.GPU{{ID: "GPU-1", Vendor: "amd", Devices: []string{"/dev/full"}}},
			Argv: sh(`cat /data/f /ro/f; ls /ro/node /rw/node | grep key; head -c 3 /dev/lent | wc -c; echo $ROCR_VISIBLE_DEVICES
				for f in /data/f /ro/g /rw/g ~/.cache/pip/f ~/.cache/f; do (: >>$f) 2>/dev/null && echo $f; done; ls new/pip`),
		}, "data\nlent\n3\nGPU-1\n/rw/g\n/cloop/home/.cache/pip/f\n/cloop/home/.cache/f\nf\n")
		for _, source := range []string{"outside", "outside/new"} {
			b.expectRefused(drivers.Job{Workspace: workspace, Mounts: []policy.WorkspaceMount{{Source: source, Target: "/data"}}}, "inside the workspace")
		}
		b.expectRefused(drivers.Job{Folders: []policy.HostFolder{{Source: lent + "/node", Target: "/data"}}}, "no box may see it")
		b.expectRefused(drivers.Job{Mounts: []policy.WorkspaceMount{{Source: "a", Target: "/a"}, {Source: "b", Target: "/a/b"}}}, "overlaps")
		b.expectRefused(drivers.Job{Devices: []policy.HostDevice{{Source: lent + "/f", Target: "/dev/f"}}}, "not a device")
		b.driver = racing{b.driver, func() error { return errors.Join(os.RemoveAll(workspace+"/data"), os.Symlink(lent, workspace+"/data")) }}
		b.expectRefused(drivers.Job{Workspace: workspace, Mounts: []policy.WorkspaceMount{{Source: "data", Target: "/data"}}}, "changed while")
	})
}

func TestContainerImageNeedsNothing(t *testing.T) {
	eachEngine(t, func(b bed) {
		// The image is one program with no shell, and has settings that would upset an init that heeded them.
		root, name := b.folder(), "localhost/bare:1"
		program, err := os.ReadFile(filepath.Join(engines.Dir, "root/bin/busybox"))
		must(b, err)
		writeFile(b, root+"/touch", string(program), 0o755)
		b.expect(drivers.Job{Workspace: root, Argv: []string{"tar", "cf", "bare.tar", "touch"}}, "")
		b.engine("import", "-c", "ENV GOMEMLIMIT=nonsense", "-c", "USER 0", "-c", `ENTRYPOINT ["/none"]`, "-c", "VOLUME /volume", root+"/bare.tar", name)
		a := b.start(drivers.Job{Image: name, Argv: []string{"/touch", "/volume/f"}})
		r := a.wait()
		if written, _ := filepath.Glob(a.job.Dir + "/*/f"); r.Code != 0 || len(written) != 1 {
			b.Errorf("got %+v, and %q in the attempt's folder", r, written)
		}
	})
}

func TestAttachUnderGVisor(t *testing.T) {
	t.Parallel()
	b := containerBed(t, "gvisor")
	a := b.start(drivers.Job{Stdin: true, Env: []string{"KEY=value"}, Argv: sh(`echo file >/tmp/f; echo ready; read line; cat /tmp/g`)})
	a.await("ready")
	if out := a.attach(attach.Request{Argv: sh(`cat /tmp/f; echo $KEY; echo typed >/tmp/g; sleep 600 & exit 3`)}).exits(3); out != "file\nvalue\n" {
		b.Errorf("the guest printed %q", out)
	}
	a.send("\n", true)
	if r := a.wait(); r.stdout != "ready\ntyped\n" {
		b.Errorf("got %+v", r)
	}
}

func TestContainerSetup(t *testing.T) {
	eachEngine(t, func(b bed) {
		job := drivers.Job{Env: []string{"KEY=value"}, Argv: sh(`cat /made; id -u`), Setup: []string{
			`echo "[$KEY]" $(ls /sys/class/net) $(grep -c 'workspace\|home' /proc/mounts) >/made; sleep 600 &`, `chown 1:1 /made; echo baking`,
		}}
		var baked []result
		attempts := []attempt{b.start(job), b.start(job)}
		for _, a := range attempts {
			r := a.wait()
			if r.Code != 0 || r.stdout != "[] lo 0\n65520\n" || r.Image != attempts[0].wait().Image {
				b.Errorf("got %+v", r)
			}
			if slices.Contains(r.notes, "setup: baking") {
				baked = append(baked, r)
			}
		}
		if len(baked) != 1 {
			b.Errorf("it was baked by %+v", baked)
		}
		if r := b.run(drivers.Job{Argv: sh(`echo ran`), Setup: []string{"echo broken >&2; exit 3"}}); r.stdout != "" || !strings.Contains(r.Failure, "exited with 3: broken") {
			b.Errorf("a failing setup gave %+v", r)
		}
	})
}

func TestContainerSetupIsBounded(t *testing.T) {
	eachEngine(t, func(b bed) {
		cancelled := b.start(drivers.Job{Argv: sh(`:`), Setup: []string{"echo begun; sleep 600"}})
		for limit, job := range map[string]drivers.Job{
			"--timeout": {Limits: policy.Limits{Timeout: policy.Duration(time.Millisecond)}, Setup: []string{"sleep 600"}},
			"--disk":    {Limits: policy.Limits{Disk: policy.MiB}, Setup: []string{"head -c 3000000 /dev/urandom >/big"}},
		} {
			job.Argv = sh(`:`)
			if r := b.run(job); !strings.Contains(r.Failure, limit) {
				b.Errorf("past %s: %+v", limit, r)
			}
		}
		b.eventually("the setup runs", func() bool { r, _ := cancelled.read(); return slices.Contains(r.notes, "setup: begun") })
		must(b, cancelled.Signal(syscall.SIGINT))
		if r := cancelled.wait(); r.Signal != int(syscall.SIGINT) || b.containers(cancelled.job.Dir+"/setup") != "" {
			b.Errorf("got %+v", r)
		}
	})
}

func TestContainerSweep(t *testing.T) {
	eachEngine(t, func(b bed) {
		config := b.config
		config.Dir, config.Init = b.TempDir(), filepath.Join(b.TempDir(), "init")
		must(b, os.Link(b.config.Init, config.Init))
		d := detected(config)
		must(b, os.Remove(config.Init)) // as an upgrade might
		mine := bedOn(b, d)
		job := drivers.Job{Argv: sh(`echo ready; sleep 600`)}
		orphan, kept, others := mine.start(job), mine.start(job), b.start(job)
		for _, a := range []attempt{orphan, kept, others} {
			a.await("ready")
		}
		for _, a := range []attempt{orphan, others} {
			must(b, os.Rename(a.job.Dir, a.job.Dir+"-moved"))
			defer func() { must(b, os.Rename(a.job.Dir+"-moved", a.job.Dir)) }()
		}
		must(b, d.Sweep(b.context()))
		if b.containers(orphan.job.Dir) != "" || b.containers(kept.job.Dir) == "" || b.containers(others.job.Dir) == "" {
			b.Error("the sweep did not take exactly this node's orphan")
		}
	})
}

func TestContainerVerdictOutlastsAFailedProbe(t *testing.T) {
	t.Parallel()
	config := containerConfig(t, "gvisor")
	b := containerBed(t, "gvisor")
	was := b.driver.Capabilities()
	if was.Isolation.Verdict != policy.Verified || was.Unenforced[policy.FeatureEgress] == "" || was.Unenforced[policy.LimitMemory] != "" {
		t.Errorf("got %+v", was)
	}
	b.expectRefused(drivers.Job{Image: need.Image, Egress: &policy.Egress{Public: true}}, "kernel of its own")
	config.Env = append(config.Env, "DOCKER_HOST=unix://"+t.TempDir()+"/none.sock")
	if now := detected(config).Capabilities(); now.Isolation != was.Isolation || !strings.Contains(now.Unavailable, "none.sock") {
		t.Errorf("without its engine a new driver says %+v", now)
	}
}
