package conformance

import (
	"bytes"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/cloopd/cloopd/drivers"
	"github.com/cloopd/cloopd/drivers/host"
	"github.com/cloopd/cloopd/drivers/shim"
	"github.com/cloopd/cloopd/policy"
)

// processes lists the host's processes whose command line holds text.
func processes(text string) (pids []int) {
	files, _ := filepath.Glob("/proc/[0-9]*/cmdline")
	for _, file := range files {
		if cmdline, _ := os.ReadFile(file); bytes.Contains(cmdline, []byte(text)) {
			pid, _ := strconv.Atoi(filepath.Base(filepath.Dir(file)))
			pids = append(pids, pid)
		}
	}
	return pids
}

// family is a running workload with descendants that try hard to stay.
type family struct {
	attempt
	tag string
}

// startFamily runs job with a child, a double-forked child in a session of its own, and then script.
func (b bed) startFamily(job drivers.Job, script string) family {
	b.Helper()
	tag := "tag" + rand.Text()
	job.Argv = sh(fmt.Sprintf(`linger='trap "" TERM HUP INT; echo $1; while :; do sleep 600; done'
		sh -c "$linger" %[1]s child &
		(setsid sh -c "$linger" %[1]s detached &)
		%[2]s`, tag, script))
	f := family{b.start(job), tag}
	f.await("child")
	f.await("detached")
	return f
}

func (f family) expectNoneLeft() {
	f.Helper()
	if left := processes(f.tag); len(left) > 0 {
		f.Errorf("processes %v are left", left)
	}
}

// helpers returns the attempt's shim, and the keeper or init below it.
func (a attempt) helpers() (shimPID, innerPID int) {
	pids := processes("\x00" + a.job.Dir + "\x00")
	if a.inPod() {
		return pids[0], 0
	} else if a.contained() {
		pids = append(pids, a.containerInit())
	}
	if len(pids) != 2 {
		a.Fatalf("the attempt has helpers %v", pids)
	}
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pids[0]))
	must(a, err)
	if strings.Contains(string(status), fmt.Sprintf("\nPPid:\t%d\n", pids[1])) {
		return pids[1], pids[0]
	}
	return pids[0], pids[1]
}

func TestExitLeavesNoDescendant(t *testing.T) {
	eachDriver(t, func(b bed) {
		f := b.startFamily(drivers.Job{Stdin: true}, `read line; exit 3`)
		f.send("\n", true)
		if r := f.wait(); r.Code != 3 {
			b.Errorf("got %+v", r)
		}
		f.expectNoneLeft()
	})
}

func TestSignalReachesTheGroup(t *testing.T) {
	eachDriver(t, func(b bed) {
		a := b.start(drivers.Job{Argv: sh(`trap 'echo parent' INT; sh -c 'trap "echo child; exit 4" INT; echo ready; while :; do sleep 0.01; done'; exit $?`)})
		a.await("ready")
		if a.Signal(0) == nil || a.Signal(256+syscall.SIGKILL) == nil {
			b.Error("a number that is no signal was taken")
		}
		must(b, a.Signal(syscall.SIGINT))
		if r := a.wait(); r.Code != 4 || r.stdout != "ready\nchild\nparent\n" {
			b.Errorf("got %+v", r)
		}
		must(b, errors.Join(a.Signal(syscall.SIGINT), a.Stop(0), a.Renew(host.Uptime()+time.Hour), a.Resize(1, 1)))
	})
}

func TestSignalRightAfterStart(t *testing.T) {
	eachDriver(t, func(b bed) {
		for _, sig := range []syscall.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGKILL} {
			a := b.start(drivers.Job{Argv: []string{"sleep", "600"}})
			must(b, a.Signal(sig))
			if r := a.wait(); r.Signal != int(sig) || r.Code != 128+int(sig) {
				b.Errorf("%v gave %+v", sig, r)
			}
		}
	})
}

func TestStop(t *testing.T) {
	eachDriver(t, func(b bed) {
		polite := b.startFamily(drivers.Job{}, `trap 'exit 5' TERM; echo ready; kill -STOP $$; wait`)
		polite.await("ready")
		b.eventually("it has stopped itself", func() bool {
			for _, pid := range processes(polite.tag) {
				if status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid)); bytes.Contains(status, []byte("T (stopped)")) {
					return true
				}
			}
			return false
		})
		must(b, polite.Stop(time.Hour))
		if r := polite.wait(); r.Code != 5 {
			b.Errorf("got %+v", r)
		}
		polite.expectNoneLeft()

		deaf := b.startFamily(drivers.Job{}, `trap '' TERM; echo ready; wait`)
		deaf.await("ready")
		must(b, deaf.Stop(20*time.Millisecond))
		deaf.Close()
		if r := b.adopt(deaf.job).wait(); r.Signal != int(syscall.SIGKILL) {
			b.Errorf("got %+v", r)
		}
		deaf.expectNoneLeft()
	})
}

func TestTimeoutHoldsWithoutTheDaemon(t *testing.T) {
	eachDriver(t, func(b bed) {
		a := b.start(drivers.Job{Argv: []string{"sleep", "600"}, Limits: policy.Limits{Timeout: policy.Duration(50 * time.Millisecond)}})
		a.Close()
		if r := b.adopt(a.job).wait(); r.Code != drivers.CodeTimeout || !r.TimedOut || !strings.Contains(r.Message, "50ms") {
			b.Errorf("got %+v", r)
		}
	})
}

func TestFence(t *testing.T) {
	eachDriver(t, func(b bed) {
		// The renewal must arrive before the fence, however slowly this machine starts a box.
		began := host.Uptime()
		b.start(drivers.Job{Argv: sh(`:`)}).wait()
		fence := host.Uptime() + time.Second + 4*(host.Uptime()-began)
		renewed := b.start(drivers.Job{Argv: []string{"cat"}, Stdin: true, Fence: fence})
		must(b, renewed.Renew(host.Uptime()+time.Hour))
		must(b, renewed.Renew(fence-time.Second)) // a late renewal never shortens the lease
		lapsing := b.start(drivers.Job{Argv: sh(`trap '' TERM; sleep 600`), Fence: fence})
		lapsing.Close()
		if r := b.adopt(lapsing.job).wait(); !r.Fenced || r.Signal != int(syscall.SIGKILL) || host.Uptime() < fence {
			b.Errorf("without renewal: %+v", r)
		}
		renewed.send("alive", true)
		if r := renewed.wait(); r.Fenced || r.stdout != "alive" {
			b.Errorf("with renewal: %+v", r)
		}
	})
}

func TestPassedFenceStartsNothing(t *testing.T) {
	eachDriver(t, func(b bed) {
		if r := b.start(drivers.Job{Argv: sh(`echo ran`), Fence: host.Uptime()}).wait(); !r.Fenced || r.stdout != "" {
			b.Errorf("got %+v", r)
		}
	})
}

func TestWorkloadOutlivesTheDaemon(t *testing.T) {
	eachDriver(t, func(b bed) {
		job := b.place(drivers.Job{Stdin: true, Argv: sh(`trap 'exit 9' INT; echo before; read line; echo "$line"; while :; do sleep 0.01; done`)})
		order, err := json.Marshal(job)
		must(b, err)
		config, err := json.Marshal(b.config)
		must(b, err)
		// Like a daemon that a script starts in the background, this one ignores SIGINT.
		daemon := exec.Command("sh", "-c", `trap '' INT; exec "$@"`, "sh", self(b), roleDaemon, b.driver.Name(), b.TempDir(), string(order), string(config))
		daemon.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
		if output, _ := daemon.CombinedOutput(); daemon.ProcessState.String() != "signal: killed" {
			b.Fatalf("the daemon ended with %v: %s", daemon.ProcessState, output)
		}
		a := b.adopt(job)
		a.send("after\n", false)
		a.await("after")
		must(b, a.Signal(syscall.SIGINT))
		for _, r := range []result{a.wait(), b.adopt(job).wait()} {
			if r.Code != 9 || r.stdout != "before\nafter\n" {
				b.Errorf("got %+v", r)
			}
		}
	})
}

func TestKilledShimTakesTheWorkload(t *testing.T) {
	eachDriver(t, func(b bed) {
		watched := b.startFamily(drivers.Job{}, `wait`)
		pid, _ := watched.helpers()
		must(b, syscall.Kill(pid, syscall.SIGKILL))
		if _, err := watched.Wait(b.context()); !errors.Is(err, shim.ErrLost) {
			b.Errorf("Wait gave %v", err)
		}
		watched.expectNoneLeft()

		alone := b.startFamily(drivers.Job{}, `wait`)
		alone.Close()
		pid, _ = alone.helpers()
		must(b, syscall.Kill(pid, syscall.SIGKILL))
		b.eventually("the box has ended itself", func() bool { return len(processes(alone.tag)) == 0 })
		b.expectLost(alone.job)
	})
}

func (b bed) expectLost(job drivers.Job) {
	b.Helper()
	h, err := shim.Adopt(b.driver, job.Dir, job.Log)
	if err == nil {
		_, err = h.Wait(b.context())
	}
	if !errors.Is(err, shim.ErrLost) {
		b.Errorf("got %v, want ErrLost", err)
	}
}

func TestKilledHelpersLeaveNoDescendant(t *testing.T) {
	eachDriver(t, func(b bed) {
		f := b.startFamily(drivers.Job{}, `wait`)
		_, inner := f.helpers()
		must(b, syscall.Kill(inner, syscall.SIGKILL))
		if r := f.wait(); r.Signal != int(syscall.SIGKILL) || r.Message == "" {
			b.Errorf("got %+v", r)
		}
		f.expectNoneLeft()

		f = b.startFamily(drivers.Job{}, `wait`)
		f.Close()
		outer, inner := f.helpers()
		must(b, errors.Join(syscall.Kill(outer, syscall.SIGSTOP), syscall.Kill(inner, syscall.SIGKILL), syscall.Kill(outer, syscall.SIGKILL)))
		b.expectLost(f.job)
		b.eventually("nothing is left", func() bool { return len(processes(f.tag)) == 0 })
	})
}

func TestAdoptNeedsAWholeRecord(t *testing.T) {
	eachDriver(t, func(b bed) {
		b.expectLost(b.place(drivers.Job{}))
		a := b.start(drivers.Job{Argv: sh(`echo hello`)})
		a.wait()
		must(b, os.Truncate(a.job.Log, 2))
		b.expectLost(a.job)
	})
}

func TestDestroy(t *testing.T) {
	eachDriver(t, func(b bed) {
		f := b.startFamily(drivers.Job{}, `mkdir -p a/b/c; ln -s / a/b/root; chmod 0 a/b/c a/b a .; echo ready; wait`)
		f.await("ready")
		pid, _ := f.helpers()
		must(b, syscall.Kill(pid, syscall.SIGSTOP))
		must(b, shim.Destroy(b.driver, f.job.Dir))
		f.expectNoneLeft()
		if _, err := os.Lstat(f.job.Dir); !errors.Is(err, os.ErrNotExist) {
			b.Errorf("the folder is left: %v", err)
		}
		must(b, shim.Destroy(b.driver, f.job.Dir))
	})
}
