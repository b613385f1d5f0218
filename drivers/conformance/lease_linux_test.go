package conformance

import (
	"bytes"
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/cloopd/cloopd/drivers"
	"github.com/cloopd/cloopd/drivers/attach"
	"github.com/cloopd/cloopd/drivers/host"
	"github.com/cloopd/cloopd/drivers/shim"
	"github.com/cloopd/cloopd/policy"
	"github.com/cloopd/cloopd/policy/leak"
)

// leaseOf gives each file, and redacts it under its base name.
func leaseOf(files ...drivers.SecretFile) *drivers.Lease {
	l := &drivers.Lease{Files: files}
	for _, f := range files {
		l.Redact = append(l.Redact, leak.Value{Name: filepath.Base(f.Name), Bytes: f.Content})
	}
	return l
}

func secretFile(name string) drivers.SecretFile {
	return drivers.SecretFile{Name: name, Content: []byte("~" + rand.Text())}
}

// leasing places a job whose script has the folder of secrets in $S, and returns where the host has that.
func (b bed) leasing(job drivers.Job) (_ drivers.Job, onHost string) {
	job = b.place(job)
	inside, err := drivers.SecretsDir(job.Dir, b.driver.Capabilities().Isolated)
	must(b, err)
	onHost, err = drivers.SecretsDir(job.Dir, false)
	must(b, err)
	job.Env = append(job.Env, "S="+inside)
	return job, onHost
}

func (b bed) expectEmpty(dir string) {
	b.Helper()
	if entries, _ := os.ReadDir(dir); len(entries) > 0 {
		b.Errorf("%s still holds %v", dir, entries)
	}
}

// expectNowhere looks for value in all argvs, and in the files of dirs that were written since began.
func (b bed) expectNowhere(value []byte, began time.Time, dirs ...string) {
	b.Helper()
	if pids := processes(string(value)); len(pids) > 0 {
		b.Errorf("the value is in the argv of %v", pids)
	}
	for _, dir := range dirs {
		_ = filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
			if err != nil || !entry.Type().IsRegular() {
				return nil // other tests' containers come and go
			}
			if info, err := entry.Info(); err == nil && info.ModTime().After(began.Add(-time.Second)) && info.Size() < 1<<20 {
				if data, _ := os.ReadFile(path); bytes.Contains(data, value) {
					b.Errorf("the value is in %s", path)
				}
			}
			return nil
		})
	}
}

func TestLease(t *testing.T) {
	eachDriver(t, func(b bed) {
		old, gone, next, variable := secretFile("key"), secretFile("kube/config"), secretFile("key"), secretFile("VAR")
		first := leaseOf(old, gone, variable)
		first.Files = first.Files[:2]
		began := time.Now()
		job, onHost := b.leasing(drivers.Job{Stdin: true, Lease: first, Env: []string{"VAR=" + string(variable.Content)}, Argv: sh(`
			show() { for f in $(cd $S; find . -type f | sort); do echo $f $(stat -c %a $S/$f) $(cat $S/$f); done; }
			show; old=$(cat $S/key); echo $VAR >&2; printf %s $VAR | base64; printf 'Go on? ~'; read line
			show; echo $old; [ "$old" != "$(cat $S/key)" ] && echo changed
			[ $S = /run/secrets ] || exit; chmod 600 $S/key 2>/dev/null || touch $S/new 2>/dev/null || ls $S/../node 2>/dev/null || exit 0; exit 1`)})
		own, err := drivers.Vault(job.Dir)
		must(b, err)
		a := b.start(job)
		a.await("Go on? ~")
		places := []string{job.Dir, filepath.Dir(job.Log)}
		if b.contained() {
			places = append(places, engines.Dir)
			if strings.Contains(b.engine("container", "inspect", b.containers(job.Dir)), string(variable.Content)) {
				b.Error("the engine knows a variable")
			}
		}
		if b.inPod() {
			places = append(places, cluster()+"/containerd")
		}
		b.expectNowhere(variable.Content, began, places...)
		b.expectNowhere(old.Content, began, places...)
		if !inMemory(b, onHost) {
			b.Errorf("%s is on a disk", onHost)
		}
		a.Close()
		a = b.adopt(job)
		must(b, a.Lease(*leaseOf(next, secretFile("kube"))))
		a.send("\n", false)
		const want = "./key 400 [redacted key]\n./kube/config 400 [redacted config]\n[redacted VAR]\nGo on? ~" +
			"./key 400 [redacted key]\n./kube 400 [redacted kube]\n[redacted key]\nchanged\n"
		if r := a.wait(); r.stdout != want || r.stderr != "[redacted VAR]\n" || r.Code != 0 && b.driver.Capabilities().Isolated && !b.inPod() {
			b.Errorf("got %+v", r)
		}
		must(b, a.Lease(*leaseOf(next)))
		b.expectEmpty(onHost)
		must(b, shim.Destroy(b.driver, job.Dir))
		if _, err := os.Stat(filepath.Dir(own)); !errors.Is(err, fs.ErrNotExist) {
			b.Errorf("the vault is left: %v", err)
		}
	})
}

func TestLeaseEndsWithoutTheDaemon(t *testing.T) {
	eachDriver(t, func(b bed) {
		brief, lasting := secretFile("brief"), secretFile("lasting")
		l := leaseOf(brief, lasting)
		l.KillAt = host.Uptime() + time.Hour
		job, _ := b.leasing(drivers.Job{Lease: l, Argv: sh(`trap '' TERM; ls $S; while [ -e $S/brief ]; do sleep 0.01; done; echo now $(ls $S); sleep 600`)})
		a := b.start(job)
		a.await("brief\nlasting")
		l.Files[0].Until = host.Uptime() + 100*time.Millisecond
		must(b, a.Lease(*l))
		a.await("now lasting\n")
		l.KillAt = host.Uptime() + 100*time.Millisecond
		must(b, a.Lease(*l))
		a.Close()
		if r := b.adopt(job).wait(); !r.Lapsed || r.Signal != int(syscall.SIGKILL) || host.Uptime() < l.KillAt {
			b.Errorf("got %+v", r)
		}
		if r := b.run(drivers.Job{Lease: l, Argv: sh(`echo ran`)}); !r.Lapsed || r.stdout != "" {
			b.Errorf("with a lease that has ended: %+v", r)
		}
	})
}

func TestTerminalsAndSessionsAreRedacted(t *testing.T) {
	eachDriver(t, func(b bed) {
		key := drivers.SecretFile{Name: "key", Content: []byte("{\n~" + rand.Text() + "\n" + rand.Text() + "\n}\n")}
		word := secretFile("word")
		job, _ := b.leasing(drivers.Job{TTY: true, Stdin: true, Lease: leaseOf(key, word), Argv: sh(`stty -echo; cat $S/key; head -c 20 $S/word; read line; tail -c +21 $S/word`)})
		a := b.start(job)
		a.await(string(word.Content[:3]))
		if b.driver.Capabilities().Unenforced[policy.FeatureAttach] == "" {
			if out := a.attach(attach.Request{Argv: sh(`cat $S/word; head -n 2 $S/key | tail -n 1`)}).exits(0); out != "[redacted word][redacted key]\n" {
				b.Errorf("the session showed %q", out)
			}
		}
		a.send("\n", false)
		// A busy machine can put a pause anywhere in the key.
		if r := a.wait(); !strings.HasSuffix(r.stdout, "[redacted key]\r\n"+string(word.Content[:3])+"[redacted word]") || len(r.stdout) > 42 {
			b.Errorf("got %q", r.stdout)
		}
		if r := b.run(drivers.Job{Lease: leaseOf(word), Argv: []string{string(word.Content)}}); r.Message != "[redacted word]: command not found" {
			b.Errorf("got %+v", r)
		}
	})
}

func TestSecretsReachAnotherUser(t *testing.T) {
	if os.Geteuid() != 0 {
		return
	}
	eachDriver(t, func(b bed) {
		user, dir := drivers.User{UID: 4321, GID: 4321}, publicDir(b)
		must(b, os.Chown(dir, user.UID, user.GID))
		job, _ := b.leasing(drivers.Job{User: &user, Workspace: dir, Lease: leaseOf(secretFile("a/key")), Argv: sh(`cat $S/a/key; ! ls $S/../node`)})
		b.expect(job, "[redacted key]")
	})
}

func TestKilledShimLeavesNoSecret(t *testing.T) {
	each(t, subjects(), func(b bed) {
		job, onHost := b.leasing(drivers.Job{Lease: leaseOf(secretFile("key")), Argv: sh(`echo ready; sleep 600`)})
		a := b.start(job)
		a.await("ready")
		pid, _ := a.helpers()
		must(b, syscall.Kill(pid, syscall.SIGKILL))
		if _, err := a.Wait(a.context()); !errors.Is(err, shim.ErrLost) {
			b.Errorf("got %v", err)
		}
		b.expectEmpty(onHost)
	})
}

func TestBadLeasesAreRefused(t *testing.T) {
	t.Parallel()
	b := processBed(t)
	for _, names := range [][]string{{"../a"}, {"/a"}, {"a/b/c"}, {""}, {"."}, {"a", "a"}, {"a/b", "a"}} {
		l := leaseOf()
		for _, name := range names {
			l.Files = append(l.Files, secretFile(name))
		}
		b.expectRefused(drivers.Job{Lease: l}, "secret file")
	}
	a := b.start(drivers.Job{Argv: []string{"sleep", "600"}})
	if err := a.Lease(*leaseOf()); err == nil || !strings.Contains(err.Error(), "without secrets") {
		t.Errorf("a job without a lease took one: %v", err)
	}
}

func TestVaults(t *testing.T) {
	t.Parallel()
	node, other := t.TempDir(), t.TempDir()
	keepNone := func(string) bool { return false }
	t.Cleanup(func() {
		must(t, errors.Join(drivers.SweepVaults(node, keepNone), drivers.SweepVaults(other, keepNone)))
	})
	vault := func(dir string) string {
		must(t, os.MkdirAll(dir, 0o700))
		path, err := drivers.Vault(dir)
		must(t, err)
		if _, mode := ownerOf(t, path); mode.Perm() != 0o700 || !inMemory(t, path) {
			t.Errorf("%s has the mode %v, or is on a disk", path, mode)
		}
		return path
	}
	live, dead, foreign := vault(node+"/r-1"), vault(node+"/r-2"), vault(other+"/r-2")
	must(t, os.RemoveAll(node+"/r-2"))
	must(t, drivers.SweepVaults(node, func(dir string) bool { return dir == node+"/r-1" }))
	if _, err := os.Stat(dead); err == nil || vault(node+"/r-1") != live || vault(other+"/r-2") != foreign {
		t.Error("the sweep did not take just the dead attempt's vault")
	}
	// After a reboot anybody can put something under the old name.
	top, decoy := filepath.Dir(live), t.TempDir()
	must(t, errors.Join(os.RemoveAll(top), os.Symlink(decoy, top)))
	defer os.Remove(top)
	if entries, _ := os.ReadDir(decoy); vault(node+"/r-1") == live || len(entries) > 0 {
		t.Error("a link in the vault's place was followed")
	}
}
