//go:build linux

package containers

import (
	"slices"
	"testing"
	"time"

	"github.com/cloopd/cloopd/test/need"
	"github.com/cloopd/cloopd/test/rig"
)

// BenchmarkRun takes turns between a bare Docker and cloopd, each from the start of its command to the end, and reports medians.
func BenchmarkRun(b *testing.B) {
	a, own, _ := gateway(b)
	docker := func(args ...string) *rig.Command {
		c := rig.Exec(b, "/", "docker", args...)
		c.Env = append(c.Env, own.Env(b)...)
		return c
	}
	commands := map[string]func() *rig.Command{
		"docker":      func() *rig.Command { return docker("run", "--rm", need.Image, "true") },
		"docker-none": func() *rig.Command { return docker("run", "--rm", "--network=none", need.Image, "true") },
		"cloopd":      func() *rig.Command { return a.CLI("run", "--image", need.Image, "--", "true") },
		"public":      func() *rig.Command { return a.CLI("run", "--image", need.Image, "--network", "public", "--", "true") },
	}
	took := map[string][]float64{}
	for b.Loop() {
		for name, command := range commands {
			began := time.Now()
			command().OK()
			took[name] = append(took[name], time.Since(began).Seconds()*1000)
			rig.Eventually(b, "the container is removed", func() bool { return docker("ps", "-aq").OK() == "" })
		}
	}
	median := func(name string) float64 { return slices.Sorted(slices.Values(took[name]))[len(took[name])/2] }
	for name := range commands {
		b.ReportMetric(median(name), name+"-ms")
	}
	b.ReportMetric(median("cloopd")/median("docker"), "cloopd/docker")
	b.ReportMetric(median("cloopd")/median("docker-none"), "cloopd/docker-none")
	b.ReportMetric(median("public")/median("cloopd"), "public/cloopd")
	b.ReportMetric(0, "ns/op")
}
