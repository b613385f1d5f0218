package conformance

import (
	"bytes"
	"crypto/rand"
	"io"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/cloopd/cloopd/drivers"
	"github.com/cloopd/cloopd/drivers/attach"
	"github.com/cloopd/cloopd/policy"
)

// guest is a command that is attached to an attempt.
type guest struct {
	bed
	*attach.Session
	stdout, stderr transcript
	wait           func() (attach.Exit, error)
}

type transcript struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (t *transcript) Write(p []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.text.Write(p)
}

func (t *transcript) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.text.String()
}

func (a attempt) attach(r attach.Request) *guest {
	a.Helper()
	conn, err := a.Attach(r)
	must(a, err)
	deadline, _ := a.context().Deadline()
	must(a, conn.SetDeadline(deadline))
	g := &guest{bed: a.bed, Session: attach.NewSession(conn)}
	g.wait = sync.OnceValues(func() (attach.Exit, error) { return g.Wait(&g.stdout, &g.stderr) })
	var reader sync.WaitGroup
	reader.Go(func() { _, _ = g.wait() })
	a.Cleanup(func() {
		g.Close()
		reader.Wait()
	})
	return g
}

func (g *guest) await(text string) {
	g.Helper()
	g.eventually("the guest prints "+text, func() bool { return strings.Contains(g.stdout.String(), text) })
}

// exits checks the guest's code, and returns its output.
func (g *guest) exits(code int) string {
	g.Helper()
	if exit, err := g.wait(); err != nil || exit.Code != code {
		g.Errorf("got %+v, %v, want code %d; it printed %.500q and %q", exit, err, code, &g.stdout, &g.stderr)
	}
	return g.stdout.String()
}

// eachExecer runs test on the drivers that can attach. The others must refuse.
func eachExecer(t *testing.T, test func(b bed)) {
	eachDriver(t, func(b bed) {
		if b.driver.Capabilities().Unenforced[policy.FeatureAttach] == "" {
			test(b)
		} else if out := b.start(drivers.Job{Argv: []string{"sleep", "600"}}).attach(attach.Request{Argv: sh(`echo ran`)}).exits(drivers.CodeFailure); out != "" {
			b.Errorf("it printed %q", out)
		}
	})
}

func TestAttachIsAsConfinedAsTheWorkload(t *testing.T) {
	eachExecer(t, func(b bed) {
		const describe = `id; pwd; umask; env | sort; for ns in user mnt pid ipc uts net; do readlink /proc/self/ns/$ns; done
			grep -E '^(Cap|NoNewPrivs|Seccomp|SigBlk|SigIgn)' /proc/self/status; cat /proc/self/cgroup /proc/self/oom_score_adj; ls /proc/self/fd; `
		job := drivers.Job{Stdin: true, Env: []string{"KEY=value"}, Argv: sh(describe + `echo $$ >/tmp/pid; echo ready; read line`)}
		if b.driver.Capabilities().Unenforced[policy.LimitPIDs] == "" {
			job.Limits.PIDs = 100
		}
		a := b.start(job)
		a.await("ready")
		got := a.attach(attach.Request{Argv: sh(describe + `test -r /proc/$(cat /tmp/pid)/environ && echo ready`)}).exits(0)
		a.send("\n", true)
		if want := a.wait().stdout; got != want {
			b.Errorf("the guest has\n%s\nand the workload\n%s", got, want)
		}
	})
}

func TestAttachInputAndOutput(t *testing.T) {
	eachExecer(t, func(b bed) {
		dir := b.folder()
		writeFile(b, dir+"/bare", `echo "$@"`, 0o755)
		a := b.start(drivers.Job{Workspace: dir, Stdin: true, Argv: []string{"cat"}})

		deaf := a.attach(attach.Request{Argv: sh(`cat; readlink /proc/self/fd/0; (: </dev/tty) 2>/dev/null && echo tty; echo oops >&2; exit 7`)})
		_, _ = io.WriteString(deaf, "typed\n") // the session may be over already
		if out := deaf.exits(7); out != "/dev/null\n" || deaf.stderr.String() != "oops\n" {
			b.Errorf("without write: %q, %q", out, &deaf.stderr)
		}

		data := make([]byte, 1<<20)
		_, _ = rand.Read(data)
		cat := a.attach(attach.Request{Argv: []string{"cat"}, Write: true})
		_, err := cat.Write(data)
		must(b, err)
		must(b, cat.CloseWrite())
		if out := cat.exits(0); out != string(data) {
			b.Errorf("%d of %d bytes came back", len(out), len(data))
		}

		shell := a.attach(attach.Request{Write: true, Terminal: &policy.Terminal{Rows: 30, Cols: 100}, Argv: sh(
			`trap 'stty size' WINCH; stty size </dev/tty; read line; echo "got $line on $TERM"; while :; do sleep 0.01; done`)})
		shell.await("30 100")
		_, err = io.WriteString(shell, "hi\r")
		must(b, err)
		shell.await("got hi on xterm")
		must(b, shell.Resize(policy.Terminal{Rows: 40, Cols: 120}))
		shell.await("40 120")
		_, err = io.WriteString(shell, "\x03")
		must(b, err)
		shell.exits(128 + int(syscall.SIGINT))

		a.attach(attach.Request{Argv: []string{"no-such-command"}}).exits(drivers.CodeNotFound)
		if out := a.attach(attach.Request{Argv: []string{"./bare", "a", "b c"}}).exits(0); out != "a b c\n" {
			b.Errorf("a bare script printed %q", out)
		}
		a.send("its own", true)
		if r := a.wait(); r.Code != 0 || r.stdout != "its own" || r.stderr != "" {
			b.Errorf("the workload gave %+v", r)
		}
	})
}

func TestAttachEndsWithTheSessionAndWithTheRun(t *testing.T) {
	eachExecer(t, func(b bed) {
		a := b.start(drivers.Job{Stdin: true, Argv: []string{"cat"}})
		linger := func(script string) (g *guest, gone func() bool) {
			tag := "tag" + rand.Text()
			g = a.attach(attach.Request{Write: true, Argv: sh(`(setsid sh -c 'trap "" HUP TERM; echo ready; while :; do sleep 600; done' ` + tag + ` &); ` + script)})
			g.await("ready")
			return g, func() bool { return len(processes(tag)) == 0 }
		}
		bystander, bystanderGone := linger(`sleep 600`)

		g, gone := linger(`read line`)
		must(b, g.CloseWrite())
		g.exits(1)
		b.eventually("nothing is left of a command that ended", gone)

		g, gone = linger(`sleep 600`)
		_, err := g.Write(make([]byte, 128<<10)) // more than a pipe holds, so the hang-up waits behind it
		must(b, err)
		must(b, g.Close())
		b.eventually("nothing is left after a hang-up", gone)

		if bystanderGone() {
			b.Error("one session's end took another's processes")
		}
		a.send("", true)
		if r := a.wait(); r.Code != 0 || !bystanderGone() {
			b.Errorf("a guest outlived the run: %+v", r)
		}
		bystander.exits(128 + int(syscall.SIGKILL))
	})
}
