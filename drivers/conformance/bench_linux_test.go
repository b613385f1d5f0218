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
func runOnce(b *testing.B, d drivers.Driver, root string, job drivers.Job) time.Duration {
	dir, err := os.MkdirTemp(root, "")
	must(b, err)
	job.Dir, job.Log = dir, dir+"/log"
	started := time.Now()
	h, err := shim.Start(b.Context(), d, job)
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

func benchmarkTrue(b *testing.B, d drivers.Driver, job drivers.Job) {
	root, cpu, latency := b.TempDir(), machineCPU(b), time.Duration(0)
	job.Argv = []string{"true"}
	for b.Loop() {
		latency += runOnce(b, d, root, job)
	}
	reportPerRun(b, latency, "start-to-wait-ms")
	reportPerRun(b, machineCPU(b)-cpu, "machine-cpu-ms")
}

func BenchmarkSandboxTrue(b *testing.B) {
	d := sandboxBed(b, sandbox.Config{}).driver
	for name, job := range map[string]drivers.Job{"plain": {}, "door": {Door: drivers.DoorFor("", true)}, "lease": {Lease: leaseOf(secretFile("key"))}} {
		b.Run(name, func(b *testing.B) { benchmarkTrue(b, d, job) })
	}
}

func BenchmarkProcessTrue(b *testing.B) { benchmarkTrue(b, processBed(b).driver, drivers.Job{}) }

func BenchmarkSandboxParallel(b *testing.B) {
	d, root, cpu := sandboxBed(b, sandbox.Config{}).driver, b.TempDir(), machineCPU(b)
	b.SetParallelism(3)
	b.RunParallel(func(pb *testing.PB) {
		for pb.Next() {
			runOnce(b, d, root, drivers.Job{Argv: []string{"true"}})
		}
	})
	reportPerRun(b, machineCPU(b)-cpu, "machine-cpu-ms")
}

func BenchmarkSandboxOutput(b *testing.B) {
	d, root := sandboxBed(b, sandbox.Config{}).driver, b.TempDir()
	var files []drivers.SecretFile
	for i := range 30 {
		files = append(files, secretFile(fmt.Sprint("key", i)))
	}
	// Base64 of noise is what comes nearest to the values.
	text := `head -c 3M /dev/urandom | base64 | head -c 4M >text; for i in $(seq 50); do cat text; done`
	for name, job := range map[string]drivers.Job{
		"plain":    {Argv: []string{"dd", "if=/dev/zero", "bs=64k", "count=3200"}},
		"redacted": {Argv: sh(text), Lease: leaseOf(files...)},
	} {
		b.Run(name, func(b *testing.B) {
			b.SetBytes(200 << 20)
			for b.Loop() {
				runOnce(b, d, root, job)
			}
		})
	}
}

func BenchmarkSandboxNew(b *testing.B) {
	for config := (sandbox.Config{Dir: b.TempDir()}); b.Loop(); {
		sandbox.New(config)
	}
}
