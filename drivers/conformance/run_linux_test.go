package conformance

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/iotest"

	"github.com/cloopd/cloopd/drivers"
	"github.com/cloopd/cloopd/drivers/shim"
)

func TestOutputAndExitCode(t *testing.T) {
	eachDriver(t, func(b bed) {
		r := b.run(drivers.Job{Argv: sh(`printf 'a\0b'; printf oops >&2; printf c >>/dev/stdout; cat; exit 7`)})
		if r.Code != 7 || r.Signal != 0 || r.stdout != "a\x00bc" || r.stderr != "oops" || r.Message != "" {
			b.Errorf("got %+v", r)
		}
	})
}

func TestCommandSearch(t *testing.T) {
	eachDriver(t, func(b bed) {
		dir := b.folder()
		writeFile(b, dir+"/data", "", 0o644)
		writeFile(b, dir+"/bare", `echo "$@"`, 0o755)
		writeFile(b, dir+"/first/bare", "", 0o644)
		b.expect(drivers.Job{Workspace: dir, Argv: []string{"./bare", "a", "b c"}}, "a b c\n")
		b.expect(drivers.Job{Workspace: dir, Argv: []string{"bare", "x"}, Env: []string{"PATH=none:first:."}}, "x\n")
		for command, code := range map[string]int{"no-such-command": 127, "./none": 127, "./data": 126, "./first": 126} {
			if r := b.run(drivers.Job{Workspace: dir, Argv: []string{command}}); r.Code != code || !strings.Contains(r.Message, command) || r.Failure != "" {
				b.Errorf("%s gave %+v, want code %d", command, r, code)
			}
		}
	})
}

func TestWorkspace(t *testing.T) {
	eachDriver(t, func(b bed) {
		b.expect(drivers.Job{Argv: sh(`ls -A; echo x >f; cat f`)}, "x\n")
		dir := b.folder()
		b.expect(drivers.Job{Workspace: dir, Argv: sh(`mkdir sub other; echo x >other/f; ln other/f sub/f`)}, "")
		b.expect(drivers.Job{Workspace: dir, Subdir: "sub", Argv: sh(`cat f; basename "$PWD"`)}, "x\nsub\n")
		if r := b.run(drivers.Job{Workspace: dir, Subdir: "gone", Argv: sh(`:`)}); r.Code != drivers.CodeFailure || !strings.Contains(r.Failure, "gone") {
			b.Errorf("a missing starting folder gave %+v", r)
		}
	})
}

func TestCachePersists(t *testing.T) {
	eachDriver(t, func(b bed) {
		cache := b.folder()
		b.expect(drivers.Job{Cache: cache, Argv: sh(`mkdir "$GOMODCACHE" && echo warm >"$GOMODCACHE/f"`)}, "")
		b.expect(drivers.Job{Cache: cache, Argv: sh(`cat "$GOMODCACHE/f"`)}, "warm\n")
	})
}

func TestEnvironment(t *testing.T) {
	eachDriver(t, func(b bed) {
		const secret = "s3cr3t-value"
		a := b.start(drivers.Job{Argv: []string{"env"}, Env: []string{"HOME=/elsewhere", "KEY=old", "KEY=" + secret, "GODEBUG=inittrace=1", "GOMEMLIMIT=nonsense"}})
		r := a.wait()
		env := "\n" + r.stdout
		for _, want := range []string{"\nHOME=/elsewhere\n", "\nKEY=" + secret + "\n", "\nPATH=", "\nLANG="} {
			if name, _, _ := strings.Cut(want, "="); !strings.Contains(env, want) || strings.Count(env, name+"=") != 1 {
				b.Errorf("want %q once in %q", want, env)
			}
		}
		if strings.Contains(env, "GOMAXPROCS") || strings.Contains(env, daemonOnlyVariable) || r.stderr != "" {
			b.Errorf("an environment leaked: %+v", r)
		}
		entries, err := os.ReadDir(a.job.Dir)
		must(b, err)
		for _, entry := range entries {
			if content, _ := os.ReadFile(filepath.Join(a.job.Dir, entry.Name())); bytes.Contains(content, []byte(secret)) {
				b.Errorf("%s holds a value", entry.Name())
			}
		}
	})
}

func TestBadJobsAreRefused(t *testing.T) {
	eachDriver(t, func(b bed) {
		for name, job := range map[string]drivers.Job{
			"no command":         {},
			"NUL":                {Argv: []string{"a\x00b"}},
			"bare variable":      {Argv: sh(":"), Env: []string{"hunter2"}},
			"escaping folder":    {Argv: sh(":"), Subdir: "../x"},
			"relative workspace": {Argv: sh(":"), Workspace: "here"},
		} {
			if _, err := shim.Start(b.context(), b.driver, b.place(job)); err == nil || strings.Contains(err.Error(), "hunter2") {
				b.Errorf("%s: got %v", name, err)
			}
		}
		if r := b.run(drivers.Job{Argv: sh(":"), Workspace: filepath.Join(b.TempDir(), "gone")}); !strings.Contains(r.Failure, "gone") {
			b.Errorf("a missing workspace gave %+v", r)
		}
		if r := b.run(drivers.Job{Argv: sh(strings.Repeat(":", 4<<20))}); r.Code != drivers.CodeNotExecutable {
			b.Errorf("an oversized argument gave code %d", r.Code)
		}
	})
}

func TestLongFolderPath(t *testing.T) {
	eachDriver(t, func(b bed) {
		a := b.start(drivers.Job{Dir: filepath.Join(b.TempDir(), strings.Repeat("long/", 120)), Stdin: true, Argv: []string{"cat"}})
		a.Close()
		a = b.adopt(a.job)
		a.send("hello", true)
		if r := a.wait(); r.stdout != "hello" {
			b.Errorf("got %+v", r)
		}
	})
}

func TestStdinResumesAndIsExact(t *testing.T) {
	eachDriver(t, func(b bed) {
		data := make([]byte, 3<<20)
		_, _ = rand.NewChaCha8([32]byte{}).Read(data)
		a, cut := b.start(drivers.Job{Stdin: true, Argv: []string{"cat"}}), errors.New("cut")
		if err := a.Stdin(b.context(), io.MultiReader(bytes.NewReader(data[:1<<20]), iotest.ErrReader(cut)), true); !errors.Is(err, cut) {
			b.Fatalf("a cut input gave %v", err)
		}
		a.send(string(data[1<<20:]), true)
		if r := a.wait(); r.Code != 0 || r.stdout != string(data) {
			b.Errorf("code %d, %d of %d bytes", r.Code, len(r.stdout), len(data))
		}
	})
}

// endless signals each Read and never ends.
type endless chan struct{}

func (e endless) Read(p []byte) (int, error) {
	select {
	case e <- struct{}{}:
	default:
	}
	return len(p), nil
}

func TestUnreadStdinDoesNotBlockSignals(t *testing.T) {
	eachDriver(t, func(b bed) {
		a, input, fed := b.start(drivers.Job{Stdin: true, Argv: []string{"sleep", "600"}}), make(endless, 4), make(chan error)
		ctx := b.context()
		go func() { fed <- a.Stdin(ctx, input, true) }()
		for range cap(input) { // more than a pipe holds
			<-input
		}
		must(b, a.Signal(syscall.SIGTERM))
		if r := a.wait(); r.Signal != int(syscall.SIGTERM) {
			b.Errorf("got %+v", r)
		}
		must(b, <-fed)
	})
}

func TestTerminal(t *testing.T) {
	eachDriver(t, func(b bed) {
		a := b.start(drivers.Job{TTY: true, Stdin: true, Rows: 30, Cols: 100, Argv: sh(
			`tty -s && test -c "$(tty)" && stty -echo size </dev/tty; echo ready >&2; read line; echo "got $line"; cat; echo end; read line`)})
		a.await("30 100\r\nready")
		a.send("hi\nrest", true)
		a.await("restend")
		a.send("\x03", false)
		if r := a.wait(); r.Signal != int(syscall.SIGINT) || !strings.Contains(r.stdout, "got hi") || r.stderr != "" {
			b.Errorf("got %+v", r)
		}
	})
}

func TestResize(t *testing.T) {
	eachDriver(t, func(b bed) {
		a := b.start(drivers.Job{TTY: true, Argv: sh(`trap 'stty size; exit' WINCH; stty size; while :; do sleep 0.01; done`)})
		a.await("24 80")
		must(b, a.Resize(40, 120))
		a.await("40 120")
	})
}

func TestLogCap(t *testing.T) {
	eachDriver(t, func(b bed) {
		const limit, total = 64 << 10, 8<<20 + len("headtail")
		r := b.run(drivers.Job{LogCap: limit, Argv: sh(`printf head; head -c 8388608 /dev/zero; printf tail`)})
		if !strings.HasPrefix(r.stdout, "head") || !strings.HasSuffix(r.stdout, "tail") || r.LogSize > limit+2<<20 ||
			len(r.gaps) != 1 || r.gaps[0] != r.Dropped || len(r.stdout)+int(r.Dropped) != total {
			b.Errorf("kept %d bytes with gaps %v: %+v", len(r.stdout), r.gaps, r.Exit)
		}
	})
}

func TestWaitLog(t *testing.T) {
	eachDriver(t, func(b bed) {
		a := b.start(drivers.Job{Stdin: true, Argv: []string{"cat"}})
		ended, cancel := context.WithCancel(b.context())
		cancel()
		if _, err := a.WaitLog(ended, 0); !errors.Is(err, context.Canceled) {
			b.Errorf("an empty log gave %v", err)
		}
		var readers sync.WaitGroup
		for range 20 {
			readers.Go(func() {
				if done, err := a.WaitLog(b.context(), 0); done || err != nil {
					b.Errorf("got %v, %v while it runs", done, err)
				}
			})
		}
		a.send("x", false)
		readers.Wait()
		a.send("", true)
		if done, err := a.WaitLog(b.context(), 1<<40); !done || err != nil {
			b.Errorf("got %v, %v at the end", done, err)
		}
	})
}
