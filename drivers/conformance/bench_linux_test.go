package conformance

import (
	"errors"
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/cloopd/cloopd/drivers"
	"github.com/cloopd/cloopd/drivers/sandbox"
	"github.com/cloopd/cloopd/drivers/shim"
)

// runOnce runs a command, cleans up, and returns the time from Start until Wait returned.
func runOnce(b *testing.B, d drivers.Driver, root string, argv ...string) time.Duration {
	dir, err := os.MkdirTemp(root, "")
	must(b, err)
	started := time.Now()
	h, err := shim.Start(b.Context(), d, drivers.Job{Dir: dir, Log: dir + "/log", Argv: argv})
	must(b, err)
	exit, err := h.Wait(b.Context())
	took := time.Since(started)
	if err = errors.Join(err, shim.Destroy(d, dir)); err != nil || exit.Code != 0 {
		b.Error(exit, err)
	}
	return took
}

// machineCPU is the processor time that the whole machine has spent, kernel threads included.
func machineCPU(b *testing.B) time.Duration {
	stat, err := os.ReadFile("/proc/stat")
	must(b, err)
	var user, nice, system, idle, waiting, irq, softIRQ time.Duration
	_, err = fmt.Sscanf(string(stat), "cpu %d %d %d %d %d %d %d", &user, &nice, &system, &idle, &waiting, &irq, &softIRQ)
	must(b, err)
	return (user + nice + system + irq + softIRQ) * 10 * time.Millisecond
}

func reportPerRun(b *testing.B, total time.Duration, unit string) {
	b.ReportMetric(total.Seconds()*1000/float64(b.N), unit)
}

func benchmarkTrue(b *testing.B, d drivers.Driver) {
	root, cpu, latency := b.TempDir(), machineCPU(b), time.Duration(0)
	for b.Loop() {
		latency += runOnce(b, d, root, "true")
	}
	reportPerRun(b, latency, "start-to-wait-ms")
	reportPerRun(b, machineCPU(b)-cpu, "machine-cpu-ms")
}

func BenchmarkSandboxTrue(b *testing.B) { benchmarkTrue(b, sandboxBed(b, sandbox.Config{}).driver) }
func BenchmarkProcessTrue(b *testing.B) { benchmarkTrue(b, processBed(b).driver) }

func BenchmarkSandboxParallel(b *testing.B) {
	d, root, cpu := sandboxBed(b, sandbox.Config{}).driver, b.TempDir(), machineCPU(b)
	b.SetParallelism(3)
	b.RunParallel(func(pb *testing.PB) {
		for pb.Next() {
			runOnce(b, d, root, "true")
		}
	})
	reportPerRun(b, machineCPU(b)-cpu, "machine-cpu-ms")
}

func BenchmarkSandboxOutput(b *testing.B) {
	d, root := sandboxBed(b, sandbox.Config{}).driver, b.TempDir()
	b.SetBytes(200 << 20)
	for b.Loop() {
		runOnce(b, d, root, "dd", "if=/dev/zero", "bs=64k", "count=3200")
	}
}

func BenchmarkSandboxNew(b *testing.B) {
	for config := (sandbox.Config{Dir: b.TempDir()}); b.Loop(); {
		sandbox.New(config)
	}
}
