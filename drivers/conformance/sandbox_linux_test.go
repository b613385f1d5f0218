package conformance

import (
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/cloopd/cloopd/drivers"
	"github.com/cloopd/cloopd/drivers/attach"
	"github.com/cloopd/cloopd/drivers/sandbox"
	"github.com/cloopd/cloopd/drivers/shim"
)

// publicDir returns a new folder that any user may read.
func publicDir(t testing.TB) string {
	dir := t.TempDir()
	must(t, errors.Join(os.Chmod(dir, 0o755), os.Chmod(filepath.Dir(dir), 0o755)))
	return dir
}

func ownerOf(t testing.TB, path string) (drivers.User, os.FileMode) {
	t.Helper()
	info, err := os.Stat(path)
	must(t, err)
	stat := info.Sys().(*syscall.Stat_t)
	return drivers.User{UID: int(stat.Uid), GID: int(stat.Gid)}, info.Mode()
}

func TestSandboxHasItsOwnNamespaces(t *testing.T) {
	t.Parallel()
	b := sandboxBed(t, sandbox.Config{})
	inside := b.run(drivers.Job{Argv: sh(`for ns in /proc/self/ns/*; do readlink $ns; done`)}).stdout
	for _, name := range []string{"user", "mnt", "pid", "ipc", "uts", "net"} {
		host, err := os.Readlink("/proc/self/ns/" + name)
		must(t, err)
		if !strings.Contains(inside, name+":[") || strings.Contains(inside, host) {
			t.Errorf("the host has %s, the box %q", host, inside)
		}
	}
}

func TestSandboxInterior(t *testing.T) {
	t.Parallel()
	b := sandboxBed(t, sandbox.Config{})
	for script, want := range map[string]string{
		`id -un; id -gn; uname -n; umask`: "cloop\ncloop\nsandbox\n0022\n",
		`echo /proc/[0-9]*`:               "/proc/2\n",
		`ls /proc/self/fd | xargs`:        "0 1 2 3\n",
		`grep -E '^(Cap...|SigBlk|SigIgn):' /proc/self/status | cut -f2 | uniq`:                                "0000000000000000\n",
		`grep -E '^(NoNewPrivs|Seccomp):' /proc/self/status | cut -f2 | xargs`:                                 "1 2\n",
		`ls -A ~; ls -A /dev/shm; touch ~/f /tmp/f /var/tmp/g /dev/shm/f`:                                      "",
		`head -c3 /dev/urandom | wc -c; : >/dev/null; : <>/dev/ptmx`:                                           "3\n",
		`cat /etc/shadow 2>/dev/null; ls /run /var/run /var/lib 2>/dev/null; :`:                                "",
		`kill -KILL 1; kill -STOP 1; kill -TERM 1; kill -SEGV 1; echo unharmed`:                                "unharmed\n",
		`awk '$6 !~ /^ro/ && $5 !~ /^.dev/ && $4 != "/null" { print $5 }' /proc/self/mountinfo | sort | xargs`: "/cloop/home /proc /tmp /workspace\n",
	} {
		b.expect(drivers.Job{Argv: sh(script)}, want)
	}
}

func TestSandboxSystemCalls(t *testing.T) {
	t.Parallel()
	b := sandboxBed(t, sandbox.Config{})
	b.expect(b.playing(roleCalls),
		"unshare=EPERM clone=EPERM clone3=ENOSYS setns=EPERM keyctl=EPERM io_uring=ENOSYS TIOCSTI=EPERM TIOCGWINSZ=ENOTTY vsock=EAFNOSUPPORT init=EPERM ")
}

func TestSandboxStartsWithNothingOfTheHostOpen(t *testing.T) {
	t.Parallel()
	b := sandboxBed(t, sandbox.Config{})
	dir := b.folder()
	for fd := 3; fd < 24; fd++ {
		link := fmt.Sprint("fd", fd)
		must(t, os.Symlink(fmt.Sprint("/proc/self/fd/", fd), filepath.Join(dir, link)))
		if r := b.run(drivers.Job{Workspace: dir, Subdir: link, Argv: sh(":")}); r.Failure == "" || strings.Contains(r.Failure, "permission") {
			t.Errorf("descriptor %d is a folder: %+v", fd, r)
		}
	}
	if r := b.run(drivers.Job{Argv: []string{"/proc/self/exe", roleDialer, "tcp"}}); r.Code != drivers.CodeNotExecutable || r.stdout != "" {
		t.Errorf("the host's binary ran: %+v", r)
	}
	b.start(drivers.Job{Argv: []string{"sleep", "600"}}).attach(attach.Request{Argv: []string{"/proc/self/exe", roleDialer, "tcp"}}).exits(drivers.CodeNotExecutable)
}

func TestSandboxSockets(t *testing.T) {
	t.Parallel()
	shown, unshown := publicDir(t), publicDir(t)
	b := sandboxBed(t, sandbox.Config{Expose: []string{shown}})
	job := b.playing(roleDialer)
	dial := func(want string, args ...string) {
		job.Argv = append(job.Argv[:2], args...)
		b.expect(job, want)
	}
	dial("true", "tcp")
	dial("true", "unix")
	servers := [][2]string{{"tcp", "127.0.0.1:0"}, {"unix", unshown + "/s"}, {"unix", "@" + unshown}}
	if abi, _, errno := unix.Syscall(unix.SYS_LANDLOCK_CREATE_RULESET, 0, 0, unix.LANDLOCK_CREATE_RULESET_VERSION); errno == 0 && abi >= 9 {
		servers = append(servers, [2]string{"unix", shown + "/s"})
	}
	for _, server := range servers {
		listener, err := net.Listen(server[0], server[1])
		must(t, err)
		t.Cleanup(func() { listener.Close() })
		if filepath.IsAbs(server[1]) {
			must(t, os.Chmod(server[1], 0o777))
		}
		dial("false", server[0], listener.Addr().String())
	}
}

func TestSandboxHidesDataFolders(t *testing.T) {
	t.Parallel()
	root, link := publicDir(t), filepath.Join(publicDir(t), "link")
	must(t, os.Symlink(root, link))
	for _, name := range []string{"set/a", "data/key", "data/objects/pack", ".netrc", ".ssh/id", "tls.key"} {
		writeFile(t, filepath.Join(root, name), name+"\n", 0o666)
	}
	b := sandboxBed(t, sandbox.Config{Expose: []string{link, root + "/data/key"}, Hide: []string{link + "/data", root + "/not-yet"}, Secrets: []string{link + "/tls.key"}})
	b.expect(drivers.Job{ReadOnly: []string{link + "/data/objects"}, Argv: sh(fmt.Sprintf(`cd %s || exit
		cat set/a data/key data/objects/pack .netrc .ssh/id tls.key
		for f in set/a set/new data/new data/objects/pack; do (echo >>$f) && echo wrote $f; done; :`, link))},
		"set/a\ndata/objects/pack\n")
}

func TestSandboxRefusesBadPaths(t *testing.T) {
	t.Parallel()
	for _, path := range []string{"/", "/proc/1", "/tmp", filepath.Join(t.TempDir(), "missing")} {
		d := sandbox.New(sandbox.Config{Dir: t.TempDir(), Expose: []string{path}})
		if reason := d.Capabilities().Unavailable; !strings.Contains(reason, "--expose") || !strings.Contains(reason, path) {
			t.Errorf("exposing %s gave %q", path, reason)
		}
		if _, err := shim.Start(t.Context(), d, bed{TB: t, driver: d}.place(drivers.Job{Argv: sh(":")})); err == nil {
			t.Error("an unavailable driver started a job")
		}
	}
}

func TestSandboxNamesAHiddenProgram(t *testing.T) {
	t.Parallel()
	dir, data := publicDir(t), publicDir(t)
	for _, d := range []string{dir, data} {
		writeFile(t, d+"/tool", "#!/bin/sh\necho ran", 0o755)
	}
	b := sandboxBed(t, sandbox.Config{Hide: []string{data}})
	if r := b.run(drivers.Job{Argv: []string{dir + "/tool"}}); r.Code != 127 || !strings.Contains(r.Message, "cloopd up --expose "+dir) {
		t.Errorf("got %+v", r)
	}
	if r := b.run(drivers.Job{Argv: []string{data + "/tool"}}); r.Code != 127 || strings.Contains(r.Message, "expose") {
		t.Errorf("in a data folder: %+v", r)
	}
	sandboxBed(t, sandbox.Config{Expose: []string{dir}}).expect(drivers.Job{Argv: []string{dir + "/tool"}}, "ran\n")
}

func TestSandboxIsNeverHostRoot(t *testing.T) {
	t.Parallel()
	b := sandboxBed(t, sandbox.Config{})
	dir := b.folder()
	b.expect(drivers.Job{Workspace: dir, Argv: []string{"touch", "f"}}, "")
	want, _ := ownerOf(t, dir)
	if got, _ := ownerOf(t, dir+"/f"); got != want || got.UID == 0 {
		t.Errorf("the file belongs to %v, the workspace to %v", got, want)
	}
}

func inMemory(t testing.TB, path string) bool {
	var fs unix.Statfs_t
	must(t, unix.Statfs(path, &fs))
	return fs.Type == unix.TMPFS_MAGIC
}

func TestBindWorkspaceBelongsToTheCaller(t *testing.T) {
	eachDriver(t, func(b bed) {
		own, other := drivers.User{UID: os.Geteuid(), GID: os.Getegid()}, drivers.User{UID: 4321, GID: 4322}
		callers := []drivers.User{own, other, {UID: other.UID}}
		if own.UID != 0 {
			callers = callers[:1]
			if _, err := shim.Start(b.context(), b.driver, b.place(drivers.Job{User: &other, Argv: sh(":")})); err == nil || !strings.Contains(err.Error(), "4321") {
				b.Errorf("another user's job gave %v", err)
			}
		}
		for _, caller := range callers {
			dir := filepath.Join(publicDir(b), "private", "project")
			must(b, os.MkdirAll(dir, 0o700))
			for _, path := range []string{dir, filepath.Dir(dir)} {
				must(b, os.Chown(path, caller.UID, caller.GID))
			}
			if b.contained() && caller.GID == 0 {
				b.expectRefused(drivers.Job{Workspace: dir, User: &caller}, "never runs as uid 0")
				continue
			}
			r := b.run(drivers.Job{Workspace: dir, User: &caller, Cache: b.folder(), Argv: sh(`echo >f; chmod 755 f; chmod 6755 f; cat /proc/self/uid_map; grep CapEff /proc/self/status`)})
			if _, err := os.Stat(dir + "/f"); err != nil && caller.GID == 0 && inMemory(b, dir) && strings.Contains(r.Failure, "idmapped mounts") {
				continue // refused by name: tmpfs has them only since Linux 6.3
			}
			owner, mode := ownerOf(b, dir+"/f")
			if owner != caller || mode.Perm() != 0o755 {
				b.Errorf("for %v the file is %v of %v: %+v", caller, mode, owner, r)
			}
			if fields := strings.Fields(r.stdout); b.driver.Capabilities().Isolated && (mode != 0o755 || fields[1] == "0" && !b.contained() || fields[4] != "0000000000000000") {
				b.Errorf("for %v the file is %v: %+v", caller, mode, r)
			}
		}
	})
}
