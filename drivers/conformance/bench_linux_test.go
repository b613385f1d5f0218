package conformance

import (
	"os"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/cloopd/cloopd/drivers"
	"github.com/cloopd/cloopd/drivers/sandbox"
	"github.com/cloopd/cloopd/drivers/shim"
)

// benchmarkRun times Start to Wait, and leaves out Destroy as the daemon does.
func benchmarkRun(b *testing.B, d drivers.Driver, argv ...string) {
	root := b.TempDir()
	for i := 0; b.Loop(); i++ {
		dir := filepath.Join(root, strconv.Itoa(i))
		must(b, os.Mkdir(dir, 0o700))
		h, err := shim.Start(b.Context(), d, drivers.Job{Dir: dir, Log: dir + "/log", Argv: argv})
		must(b, err)
		if exit, err := h.Wait(b.Context()); err != nil || exit.Code != 0 {
			b.Fatal(exit, err)
		}
		b.StopTimer()
		must(b, shim.Destroy(d, dir))
		b.StartTimer()
	}
}

func BenchmarkSandboxTrue(b *testing.B) {
	benchmarkRun(b, sandboxBed(b, sandbox.Config{}).driver, "true")
}

func BenchmarkProcessTrue(b *testing.B) { benchmarkRun(b, processBed(b).driver, "true") }

func BenchmarkSandboxOutput(b *testing.B) {
	b.SetBytes(200 << 20)
	benchmarkRun(b, sandboxBed(b, sandbox.Config{}).driver, "dd", "if=/dev/zero", "bs=64k", "count=3200")
}

func BenchmarkSandboxNew(b *testing.B) {
	for config := (sandbox.Config{Dir: b.TempDir()}); b.Loop(); {
		must(b, sandbox.New(config).Close())
	}
}
