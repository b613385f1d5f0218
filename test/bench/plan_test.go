//go:build linux

package bench

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/cloopd/cloopd/test/rig"
)

// BenchmarkPlan compares the rate of a plan's tasks, which each get the checkout and write back, with that of plain runs.
func BenchmarkPlan(b *testing.B) {
	const tasks = 1000
	m, repo, file := rig.Start(b, 3, 0), rig.TempDir(b), filepath.Join(rig.TempDir(b), "plan.yaml")
	rig.Sh(b, repo, "git init -q; echo one >file; git add -A; git commit -qm first")
	text := "tasks:\n" + strings.Repeat("- {title: nothing, command: [/bin/true]}\n", tasks)
	rig.Check(b, os.WriteFile(file, []byte(text), 0o644))
	plain := throughput(b, cloopd{m}, tasks)
	took := timed(func() {
		m.Nodes[0].CLI("task", "load", "--project", "p", file).OK()
		m.Nodes[0].CLI("task", "start", "--project", "p", "--wait").In(repo).Exits(0, fmt.Sprint(tasks, " done"))
	})
	compare(b, "runs/s", "plain", tasks/took.Seconds(), plain)
}
