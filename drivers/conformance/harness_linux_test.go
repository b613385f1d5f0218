package conformance

import (
	"bytes"
	"cmp"
	"context"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/cloopd/cloopd/drivers"
	"github.com/cloopd/cloopd/drivers/container"
	"github.com/cloopd/cloopd/drivers/process"
	"github.com/cloopd/cloopd/drivers/sandbox"
	"github.com/cloopd/cloopd/drivers/shim"
	"github.com/cloopd/cloopd/drivers/spool"
	"github.com/cloopd/cloopd/policy"
	"github.com/cloopd/cloopd/test/need"
)

// patience is how long a test waits for what should happen at once.
const patience = 2 * time.Minute

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// bed is a driver under test.
type bed struct {
	testing.TB
	driver drivers.Driver
	// image is that of the jobs that name none.
	image string
	// config is that of a container driver.
	config container.Config
}

func sandboxBed(t testing.TB, config sandbox.Config) bed {
	config.Dir = t.TempDir()
	return newBed(t, sandbox.New(config))
}

func processBed(t testing.TB) bed {
	return newBed(t, process.New())
}

func newBed(t testing.TB, d drivers.Driver) bed {
	if reason := d.Capabilities().Unavailable; reason != "" {
		need.Missing(t, "a working "+d.Name()+" driver: "+reason)
	}
	return bed{TB: t, driver: d}
}

// subject is a driver that the whole suite runs on.
type subject struct {
	name string
	bed  func(testing.TB) bed
}

func subjects() []subject {
	return []subject{
		{policy.DriverSandbox, func(t testing.TB) bed { return sandboxBed(t, sandbox.Config{}) }},
		{policy.DriverProcess, processBed},
	}
}

func eachDriver(t *testing.T, test func(b bed)) {
	if cluster() != "" {
		each(t, []subject{{policy.DriverKubernetes, kubernetesBed}}, test)
	} else {
		each(t, append(subjects(), containerSubjects(t.Name())...), test)
	}
}

func each(t *testing.T, subjects []subject, test func(b bed)) {
	t.Parallel()
	for _, s := range subjects {
		t.Run(s.name, func(t *testing.T) {
			t.Parallel()
			test(s.bed(t))
		})
	}
}

func (b bed) context() context.Context {
	ctx, cancel := context.WithTimeout(b.Context(), patience)
	b.Cleanup(cancel)
	return ctx
}

// folder returns a new folder that workloads may write.
func (b bed) folder() string {
	dir := filepath.Join(b.TempDir(), "folder")
	must(b, os.Mkdir(dir, 0o755))
	b.Cleanup(func() { must(b, drivers.RemoveAll(dir)) })
	if owner := b.driver.Owner(); owner != nil {
		must(b, os.Chown(dir, owner.UID, owner.GID))
	}
	return dir
}

func sh(script string) []string { return []string{"sh", "-c", script} }

// attempt is a started job.
type attempt struct {
	bed
	*shim.Handle
	job drivers.Job
}

// place gives job a folder and a log, if it has none. The attempt is destroyed when the test ends.
func (b bed) place(job drivers.Job) drivers.Job {
	if job.Dir == "" {
		job.Dir = filepath.Join(b.TempDir(), "attempt")
	}
	job.Image = cmp.Or(job.Image, b.image)
	if job.Log == "" {
		job.Log = filepath.Join(b.TempDir(), "log")
	}
	must(b, os.MkdirAll(job.Dir, 0o700))
	b.Cleanup(func() { must(b, shim.Destroy(b.driver, job.Dir)) })
	return job
}

func (b bed) start(job drivers.Job) attempt {
	b.Helper()
	job = b.place(job)
	h, err := shim.Start(b.context(), b.driver, job)
	must(b, err)
	b.Cleanup(h.Close)
	return attempt{b, h, job}
}

func (b bed) adopt(job drivers.Job) attempt {
	b.Helper()
	h, err := shim.Adopt(b.driver, job.Dir, job.Log)
	must(b, err)
	b.Cleanup(h.Close)
	return attempt{b, h, job}
}

// result is how an attempt ended and what it printed.
type result struct {
	drivers.Exit
	stdout, stderr string
	gaps           []int64
	notes          []string
}

func (b bed) run(job drivers.Job) result {
	b.Helper()
	return b.start(job).wait()
}

// expect runs job, which must succeed and print exactly stdout.
func (b bed) expect(job drivers.Job, stdout string) {
	b.Helper()
	if r := b.run(job); r.Code != 0 || r.stdout != stdout {
		b.Errorf("%q\ngave %+v\nwant %q", job.Argv, r, stdout)
	}
}

func (a attempt) wait() result {
	a.Helper()
	exit, err := a.Wait(a.context())
	must(a, err)
	r, size := a.read()
	if size != exit.LogSize {
		a.Fatalf("the log has %d bytes in whole frames, the exit says %d", size, exit.LogSize)
	}
	r.Exit = exit
	return r
}

// read returns what the log holds in whole frames so far.
func (a attempt) read() (r result, size int64) {
	log, err := os.Open(a.job.Log)
	must(a, err)
	defer log.Close()
	var stdout, stderr bytes.Buffer
	size, _ = spool.Copy(spool.Sink{
		Stdout: &stdout, Stderr: &stderr,
		Gap:  func(dropped int64) { r.gaps = append(r.gaps, dropped) },
		Note: func(line string) { r.notes = append(r.notes, line) },
	}, log)
	r.stdout, r.stderr = stdout.String(), stderr.String()
	return r, size
}

// await returns once the workload has printed text.
func (a attempt) await(text string) {
	a.Helper()
	for done := false; ; {
		r, size := a.read()
		if strings.Contains(r.stdout, text) {
			return
		}
		if done {
			a.Fatalf("ended without printing %q: %+v", text, a.wait())
		}
		var err error
		done, err = a.WaitLog(a.context(), size)
		must(a, err)
	}
}

func (a attempt) send(input string, closeAtEOF bool) {
	a.Helper()
	must(a, a.Stdin(a.context(), strings.NewReader(input), closeAtEOF))
}

func (b bed) eventually(what string, condition func() bool) {
	b.Helper()
	for ctx := b.context(); !condition(); {
		select {
		case <-ctx.Done():
			b.Fatalf("waited in vain until %s", what)
		case <-time.After(5 * time.Millisecond):
		}
	}
}

func writeFile(t testing.TB, path, content string, mode os.FileMode) {
	t.Helper()
	must(t, os.MkdirAll(filepath.Dir(path), 0o755))
	// A fork that inherits the open file would make executing it fail with ETXTBSY.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	must(t, os.WriteFile(path, []byte(content), mode))
}
