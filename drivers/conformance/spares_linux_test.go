package conformance

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/cloopd/cloopd/drivers"
	"github.com/cloopd/cloopd/drivers/sandbox"
	"github.com/cloopd/cloopd/drivers/shim"
	"github.com/cloopd/cloopd/policy"
)

func TestSpareShims(t *testing.T) {
	t.Parallel()
	b, spares := sandboxBed(t, sandbox.Config{}), new(shim.Spares)
	mapped := map[int][]int{} // by shim, the bytes of its private mappings that can be written, during each run
	// run returns the shim that served a job, and how many descriptors that had meanwhile.
	run := func(project string, job drivers.Job) (pid, descriptors int) {
		job.Argv = sh(`ls -A /tmp ~ . | grep -c left; echo "$ONCE"; touch /tmp/left ~/left left; echo ready; exec sleep 600`)
		job = b.place(job)
		h, err := spares.Start(b.context(), b.driver, job, project)
		must(t, err)
		a := attempt{b, h, job}
		a.await("ready")
		exit, err := os.Open(filepath.Join(job.Dir, "exit"))
		must(t, err)
		defer exit.Close()
		lock := syscall.Flock_t{Type: syscall.F_WRLCK}
		must(t, syscall.FcntlFlock(exit.Fd(), syscall.F_GETLK, &lock))
		open, err := os.ReadDir(fmt.Sprintf("/proc/%d/fd", lock.Pid))
		must(t, err)
		var pages int
		statm, err := os.ReadFile(fmt.Sprintf("/proc/%d/statm", lock.Pid))
		must(t, err)
		_, err = fmt.Sscan(strings.Fields(string(statm))[5], &pages)
		must(t, err)
		mapped[int(lock.Pid)] = append(mapped[int(lock.Pid)], pages*os.Getpagesize())
		must(t, h.Signal(syscall.SIGTERM))
		if got := a.wait().stdout; len(job.Env) == 0 && got != "0\n\nready\n" {
			t.Errorf("the box is not new: %q", got)
		}
		return int(lock.Pid), len(open)
	}
	served, most := map[int]int{}, 0
	b.eventually("a shim has served many runs", func() bool {
		run("p", drivers.Job{Env: []string{"ONCE=set"}})
		pid, descriptors := run("p", drivers.Job{})
		served[pid]++
		most = max(most, descriptors)
		return served[pid] == 10
	})
	for _, sizes := range mapped {
		steps := 0 // the runtime takes memory now and then, and a leak at every run
		for i := 1; i < len(sizes); i++ {
			if sizes[i]-sizes[i-1] >= 1<<20 {
				steps++
			}
		}
		if len(sizes) >= 10 && steps == len(sizes)-1 {
			t.Errorf("a shim's address space grows with each run: %v", sizes)
		}
	}
	if most > 20 {
		t.Errorf("a shim had %d descriptors", most)
	}
	if pid, _ := run("other", drivers.Job{}); served[pid] > 0 {
		t.Error("a shim served two projects")
	}
	if pid, _ := run("p", drivers.Job{Limits: policy.Limits{Timeout: policy.Duration(time.Hour)}}); served[pid] > 0 {
		t.Error("a shim that has served was given a deadline")
	}
	b.eventually("the spare shims have ended", func() bool {
		for pid := range served {
			if syscall.Kill(pid, 0) == nil {
				return false
			}
		}
		return true
	})
}
