//go:build linux

package bench

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/cloopd/cloopd/node/api"
	"github.com/cloopd/cloopd/policy"
	"github.com/cloopd/cloopd/test/rig"
)

// reads are the steps that only look, at the mesh and at the finished run or group $RUN.
var reads = []string{
	"ps", "ps -a", "ps -a --json", "ps -a -n 10000", "ps --state failed", "ps $RUN", "quarantine ls", "show last", "show $RUN --json", "show $PREFIX",
	"status", "node ls", "node show b", "node upgrade", "executor ls", "mesh get", "whoami", "doctor --json", "run --explain -- true",
	"project ls", "secret ls", "grant ls", "lease ls", "token ls", "person ls", "pool ls",
	"audit ls", "audit ls --action node", "audit ls --target $RUN", "audit ls --actor nobody", "audit ls --since 1s", "audit ls --until 24h",
	"audit export", "audit export --action node", "audit export --since 1s", "audit verify", "mesh backup $TMP/backup", "gc", "__complete show k",
	"GET /healthz", "GET /readyz", "GET /metrics", "GET /openapi.yaml", "GET /v1/status", "GET /v1/runs", "GET /v1/runs?all=true", "GET /v1/runs/$RUN", "GET /v1/leases",
	"ui GET /", "ui GET /v1/status", "ui GET /v1/runs?all=true&limit=8", "ui GET /v1/runs?all=true&limit=2000", "ui GET /v1/audit?last=3200",
	"mcp status {}", `mcp list {"all": true}`, `mcp show {"run": "$RUN"}`,
}

func (u *user) readAll() {
	u.remember()
	u.vars["PREFIX"] = u.vars["RUN"][:len(u.vars["RUN"])-1]
	u.often(reads...)
}

// BenchmarkWideHistory makes its runs in groups of ten, and stops them while they wait for a pool that has no runners.
// BenchmarkWideEach and BenchmarkHistory have runs that ran.
func BenchmarkWideHistory(b *testing.B) {
	atSizes(b, []int{*history / 10, *history}, func(u *user, runs int) {
		const each = 10
		u.command("pool create idle --max-runners 1").OK()
		u.measure("submit and stop", 0, func() {
			var all errgroup.Group
			all.SetLimit(16)
			for range runs / each {
				all.Go(func() error {
					group, err := u.Nodes[0].API.Submit(u.b.Context(), api.RunRequest{Spec: policy.Spec{Argv: []string{"true"}, Pool: "idle"}, Each: slices.Repeat([]string{"item"}, each)})
					if err == nil {
						_, err = u.Nodes[0].API.Stop(u.b.Context(), group.ID, policy.Kill)
					}
					return err
				})
			}
			rig.Check(u.b, all.Wait())
		})
		u.often("run -- true")
		u.readAll()
		u.often("GET /v1/runs/$RUN/receipt", "logs $RUN", "wait $RUN", "retry $RUN", "invite", "node label b k=v", "node cordon b", "node uncordon b", "executor probe b/sandbox", "doctor --smoke")
		u.once("token create t", "token revoke t", "mesh rotate-keys", "node promote b", "node demote b", "node drain b", "mesh set retain-runs 1", "gc # of all runs")
	})
}

// BenchmarkWideEach holds a group in the queue behind runs that take every slot, and then runs another to its end.
func BenchmarkWideEach(b *testing.B) {
	atSizes(b, []int{1000, 10_000}, func(u *user, lines int) {
		u.sh("seq %d >$TMP/items", lines)
		u.Nodes[0].CLI("run", "-d", "--each", u.expand("$TMP/items"), "--", "sleep", "1h").OK()
		u.once("stop --kill last # of a queue")
		u.once("retry -d last")
		u.readAll()
		u.once("stop --kill $RUN")
		u.once("run -d --each $TMP/items --output out -- sh -c echo $CLOOP_ITEM >out; echo done")
		u.remember()
		u.once("wait $RUN", "logs $RUN", "logs -f $RUN", "get $RUN $TMP/got", "wait $RUN # again")
		u.often("ps -a # after", "ps $RUN # after", "show $RUN # after", "show $RUN-7", "gc # after", "doctor --json # after", "audit verify # after", "run -- true")
		u.once("node drain b", "mesh set retain-runs 1", "gc # of all runs")
	})
}

// results are the steps that bring back what the run $RUN has changed.
func (u *user) results() {
	u.remember()
	u.often("diff $RUN", "diff --stat $RUN", "diff --json $RUN", "ui GET /v1/runs/$RUN/diff", `mcp diff {"run": "$RUN"}`, "GET /v1/runs/$RUN/source")
	u.sh("git branch -qD cloop/$RUN")
	u.once("fetch $RUN", "apply $RUN")
}

// BenchmarkWideRepository has files of 0.5 KB, 25 to a folder.
func BenchmarkWideRepository(b *testing.B) {
	atSizes(b, []int{10, 5000, 10_000, 100_000}, func(u *user, files int) {
		for i := range files {
			path := filepath.Join(u.dir, fmt.Sprintf("d%d/e%d/f%d", i/500, i/25, i))
			rig.Check(u.b, os.MkdirAll(filepath.Dir(path), 0o755))
			rig.Check(u.b, os.WriteFile(path, []byte(strings.Repeat(fmt.Sprintln("line", i), 50)), 0o644))
		}
		u.sh("git init -q; git config gc.auto 0; git -c core.bigFileThreshold=1 add -A; git commit -qm first; sleep 1; git status -s")
		const edit, tenth = "run --node b -- sh -c echo x >>d0/e0/f1", "find d* -name 'f*0' | xargs sed -i "
		u.once(edit + " # cold")
		u.sh("echo x >>d0/e0/f0")
		u.once(edit+" # warm", "run --node b -- true", `mcp run {"node": "b", "command": ["true"], "wait_seconds": 600}`)
		u.sh(tenth + "1d")
		u.once("run --node b -- true # with a tenth edited")
		u.once("run --node b -- sh -c " + tenth + "2d")
		u.results()
		u.once("run --node b --output d* -- true", "get last $TMP/got", "feature new f", "feature run f -- touch new", "feature ls", "feature land f", "feature rm f", "gc --caches")
	})
}

// BenchmarkWideSnapshots runs from a checkout that has been through this many edits and runs.
func BenchmarkWideSnapshots(b *testing.B) {
	atSizes(b, []int{100, 1000}, func(u *user, edits int) {
		u.sh("git init -q; git commit -q --allow-empty -m first")
		n := 0
		run := func() {
			n++
			rig.Check(u.b, os.WriteFile(filepath.Join(u.dir, "file"), fmt.Append(nil, n), 0o644))
			u.command("run --node b -- true").OK()
		}
		for n < edits {
			if run(); n%100 == 0 {
				u.command("gc").OK() // as each node does every ten minutes
				u.Nodes[1].CLI("gc").OK()
			}
		}
		u.measure("run after an edit", time.Second, run)
		u.once("gc")
	})
}

// BenchmarkWideFile sends and returns a file of this many random megabytes.
func BenchmarkWideFile(b *testing.B) {
	atSizes(b, []int{100, 1000}, func(u *user, megabytes int) {
		u.sh("git init -q; head -c %d000000 /dev/urandom >large; sleep 1", megabytes)
		u.once("run --node b -- true # cold", "run --node b -- true # warm", "run --node b --output out -- cp large out")
		u.remember()
		u.once("get $RUN $TMP/got", "ui GET /v1/runs/$RUN/files/outputs", "run --node b -- cat large", "logs last")
		u.measure("run -i", 0, func() {
			input, err := os.Open(filepath.Join(u.dir, "large"))
			rig.Check(u.b, err)
			defer input.Close()
			c := u.command("run -i --node b --workspace none -- wc --bytes")
			c.Stdin = input
			rig.Equal(u.b, "bytes read", c.OK(), fmt.Sprint(megabytes*1e6))
		})
		u.measure("a write-back past its cap", 0, func() {
			u.command("mesh set bundle-cap 10m").OK()
			u.command("run --node b -- sh -c echo x >>large").Exits(125, "10 MiB")
		})
	})
}

// BenchmarkWideLog writes each line by itself, and in a second run to the two streams in turn.
func BenchmarkWideLog(b *testing.B) {
	atSizes(b, []int{100_000, 1_000_000}, func(u *user, lines int) {
		u.vars["LINES"] = fmt.Sprint(lines)
		u.once("run --node b -- seq $LINES", "run --node b -t -- seq $LINES", "run --node b -- sh -c i=0; while [ $i -lt $LINES ]; do echo $i; i=$((i+1)); done")
		u.remember()
		u.often("logs $RUN", "logs -f $RUN", "logs --json $RUN", "GET /v1/runs/$RUN/logs", "GET /v1/runs/$RUN/logs?stream=stdout", "GET /v1/runs/$RUN/logs?offset=500000",
			"ui GET /v1/runs/$RUN/logs/index", "ui GET /v1/runs/$RUN/logs", `mcp logs {"run": "$RUN"}`, `mcp wait {"run": "$RUN"}`)
		u.once("run -d --node b -- sh -c i=0; while [ $i -lt $LINES ]; do echo $i; echo $i >&2; i=$((i+2)); done", "wait last", "logs last # of both streams")
	})
}

// BenchmarkWideSecrets grants a quarter of its secrets to each of four projects.
func BenchmarkWideSecrets(b *testing.B) {
	atSizes(b, []int{100, 1000}, func(u *user, secrets int) {
		all := func(name string, step func(i int) *rig.Command) {
			u.measure(name, 0, func() {
				for i := range secrets {
					step(i).OK()
				}
			})
		}
		all("secret add, all", func(i int) *rig.Command {
			return u.command(fmt.Sprintf("secret add S%d --kind env", i)).Input(fmt.Sprintf("%x", policy.Digest(i))[:40])
		})
		all("secret grant, all", func(i int) *rig.Command { return u.command(fmt.Sprintf("secret grant S%d --project p%d", i, i%4)) })
		u.often("run --node b -- true", "run --node b --project p0 --secret S0 -- true", "run --node b --project p0 -- seq 1000000", "run --node b --project p0 -- true")
		u.remember()
		u.often("secret ls", "grant ls", "project ls", "project show p0", "lease ls $RUN", "show $RUN", "ps -a", "status", "doctor --json", "ui GET /v1/secrets", "ui GET /v1/projects",
			"mesh rotate-keys", "mesh backup $TMP/backup")
		u.sh("seq 100 >$TMP/items")
		u.once("run --project p0 --each $TMP/items -- true", "grant revoke S0 --project p0", "secret rm S1", "project rm p2")
	})
}

// BenchmarkWidePlan has one chain of tasks, of which the first waits at a gate.
func BenchmarkWidePlan(b *testing.B) {
	atSizes(b, []int{1000, 10_000}, func(u *user, tasks int) {
		u.sh(`git init -q; echo one >file; { echo "tasks:"; echo "- {id: t0, title: first, gate: true, command: [/bin/true]}"
			seq %d | awk '{ print "- {id: t" $1 ", title: next, after: [t" $1-1 "], command: [/bin/true]}" }'; } >$TMP/plan.yaml`, tasks-2)
		u.once("task load --project p $TMP/plan.yaml", "task add one --project p -- true", "task start --project p")
		u.often("task ls --project p", "task show t7 --project p", "ui GET /v1/projects/p/plan", `mcp task_list {"project": "p"}`, `mcp task_show {"project": "p", "task": "t7"}`, "task set --project p --goal g")
		u.once("task skip t7 --project p", "task reset t7 --project p", "task stop --project p", "task clear --project p")
	})
}
