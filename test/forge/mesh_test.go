//go:build linux

package forge

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/cloopd/cloopd/test/rig"
)

// identity lets a workload commit in its own clones.
const identity = "export GIT_AUTHOR_NAME=a GIT_COMMITTER_NAME=a EMAIL=a@example.com; "

// startMesh returns a mesh whose last node is a worker, with the secrets forge and API_KEY granted to the project web.
func startMesh(t testing.TB, voters int, repos string) *rig.Mesh {
	site()
	m := rig.Start(t, voters, 1)
	a := m.Nodes[0]
	a.CLI("run", "--project", "web", "--", "true").OK()
	a.CLI("secret", "add", "forge", "--kind", "github_pat", "--host", hubHost).Input(token + "\n").OK()
	a.CLI("secret", "add", "API_KEY", "--kind", "env").Input(apiKey).OK()
	a.CLI("secret", "grant", "forge", "--project", "web", "--repos", repos, "--write").OK()
	a.CLI("secret", "grant", "API_KEY", "--project", "web").OK()
	return m
}

// run returns a script that runs on the worker, for the project web.
func run(m *rig.Mesh, script string, flags ...string) *rig.Command {
	return m.Nodes[0].CLI(slices.Concat([]string{"run", "--project", "web", "--node", m.Nodes[len(m.Nodes)-1].Name}, flags, []string{"--", "sh", "-ec", identity + script})...)
}

func from(r repo, flags ...string) []string {
	return append([]string{"--workspace", "git", "--repo", "https://" + hubHost + "/" + r.name}, flags...)
}

func TestRuns(t *testing.T) {
	f := site()
	t.Parallel()
	m := startMesh(t, 1, "runs/*")
	a := m.Nodes[0]
	// The mesh reports to the test that owns it, so the steps are not subtests.
	last := func() string { return rig.JSON[struct{ ID string }](a.CLI("show", "last", "--json")).ID }

	lib := f.create(t, "runs/lib", `printf 'module hub.test/runs/lib.git\n' > go.mod; printf 'package lib\n' > lib.go; git add -A; git commit -qm go; git tag v1.0.0`)
	r := f.create(t, "runs/app", `git -c protocol.file.allow=always submodule -q add `+lib.dir+` lib
		git config -f .gitmodules submodule.lib.url git@hub.test:runs/lib.git; git commit -qam lib; git branch release`)
	head := run(m, `git clone -q --recurse-submodules https://hub.test/runs/app .; test -e lib/lib.go
		echo x >> list; git commit -qam x; git push -q origin HEAD:cloop/mine; test "$http_proxy"; git rev-parse HEAD`, "--allow-host", "other.test").OK()
	rig.Equal(t, "the workload's branch", r.git("rev-parse cloop/mine"), head)
	rig.Contains(t, run(m, "go mod init m; go get hub.test/runs/lib.git@v1.0.0; cat go.mod").OK(), "hub.test/runs/lib.git v1.0.0")
	lacks(t, run(m, "env; git config --list").OK(), token)

	r.unmoved(func() {
		run(m, "git clone -q https://hub.test/runs/app .; git push origin HEAD:other").Exits(1, "[remote rejected]")
		rig.Contains(t, a.CLI("show", "last").OK(), "outside the grant's branches")
		run(m, "git clone -q https://hub.test/runs/app .; echo $API_KEY >> list; git commit -qam x; git push origin HEAD:cloop/leak").Exits(1, "API_KEY, in blob")
	})
	f.create(t, "public/open", "")
	run(m, "git ls-remote https://hub.test/public/open").Exits(128, "cloopd secret grant forge --project web --repos public/open")

	// cloopd's own git.
	plain := f.create(t, "runs/plain", "git branch release; echo later >> list; git commit -qam later")
	rig.Equal(t, "a private workspace", run(m, "git fetch -q origin; git rev-parse HEAD", from(plain)...).OK(), plain.git("rev-parse main"))
	run(m, "echo 1 > one; git add one; git commit -qm own; echo 2 > two", from(plain, "--ref", "release", "--pr")...).Exits(0, "https://hub.test/runs/plain/pull/1")
	branch := "cloop/" + last()
	rig.Equal(t, "the pushed files", plain.git("diff --name-only release "+branch), "one\ntwo")
	rig.Contains(t, f.hub.proposals(plain.name), "base:release", "head:"+branch)

	checkout := rig.TempDir(t)
	rig.Sh(t, checkout, "git clone -q "+plain.dir+" .; git remote set-url origin git@hub.test:runs/plain.git; echo dirty > mine")
	run(m, "echo 3 > three", "--write-back", "push").In(checkout).OK()
	rig.Equal(t, "the files pushed from a checkout", plain.git("diff --name-only main cloop/"+last()), "mine\nthree")

	plain.unmoved(func() {
		rig.Sh(t, checkout, "echo ignored > .git/info/exclude; echo x > ignored")
		run(m, "true", "--write-back", "push", "--include", "ignored").In(checkout).Exits(125, "--workspace git")
		a.CLI("project", "set", "web", "--push-scan", "shapes").OK()
		run(m, "echo AKIA$(seq -s '' 10 17) > key", from(plain, "--write-back", "push")...).Exits(125, "an AWS access key, in blob")
		var tries atomic.Int32
		f.hook(t, plain.name, func(w http.ResponseWriter, r *http.Request) bool {
			down := strings.Contains(r.URL.String(), "receive-pack")
			if down {
				tries.Add(1)
				w.WriteHeader(http.StatusServiceUnavailable)
			}
			return down
		})
		run(m, "echo 4 > four", from(plain, "--write-back", "push")...).Exits(125, "503")
		rig.Equal(t, "the push was repeated", tries.Load() > 1, true)
		rig.Equal(t, "the result of a failed push", rig.Sh(t, checkout, "git show "+a.CLI("fetch", "last").In(checkout).OK()+":four"), "4")
	})
	run(m, "true", "--workspace", "git", "--repo", "https://hub.test/other/x", "--pr").Exits(125, "cloopd secret grant forge --project web --repos other/x --write")
	run(m, "true", "--workspace", "git", "--repo", "https://127.0.0.1:1/other/x").Exits(125, "cloopd secret grant")

	audit := a.CLI("audit", "export").OK()
	rig.Contains(t, audit, "git.fetch", "git.push", "git.pull_request")
	lacks(t, audit, token, apiKey)
	for _, n := range m.Nodes {
		rig.Exec(t, n.Dir, "grep", "-rlF", "-D", "skip", token, ".", n.Dir+".log").Exits(1)
	}
}

func TestLFSInASandbox(t *testing.T) {
	needLFS(t)
	r := site().create(t, "boxed/lfs", "")
	t.Parallel()
	m := startMesh(t, 1, "boxed/*")
	const start = "git lfs install >/dev/null; git clone -q https://hub.test/boxed/lfs . "
	sum := run(m, start+"; git lfs track '*.bin' >&2; seq 50000 > a.bin; git add -A; git commit -qm a; git push -q origin HEAD:cloop/x >&2; sha256sum a.bin").OK()
	rig.Contains(t, r.git("show cloop/x:a.bin"), "oid sha256:"+sum[:64])
	rig.Equal(t, "the content", run(m, start+"-b cloop/x; sha256sum a.bin").OK(), sum)
}

// Each voter dies in turn, so one death is that of the serving voter and one that of the leader.
func TestAnyVoterServes(t *testing.T) {
	r := site().create(t, "any/app", "")
	t.Parallel()
	m := startMesh(t, 3, "any/*")
	script := "git push -q origin HEAD:refs/heads/cloop/0; echo ready 0\n"
	for i := 1; i <= 3; i++ {
		script += fmt.Sprintf(`%s; git fetch -q origin; echo %d >> list; git commit -qam x; git push -q origin HEAD:refs/heads/cloop/%[2]d
			echo $API_KEY >> list; git commit -qam x; git push origin HEAD:refs/heads/cloop/leak 2>&1 | grep -q 'API_KEY, in blob'
			git reset -q --hard HEAD^; echo ready %[2]d
			`, m.Gate(fmt.Sprint(i)), i)
	}
	script += m.Gate("end")
	worker := m.Nodes[3]
	id := run(m, script, from(r, "-d", "--write-back", "push")...).OK()
	voters := []*rig.Node{m.Leader()}
	voters = append(voters, m.Running(voters[0], worker)...)
	m.Nodes[0].AwaitLog(id, "ready 0")
	for i, voter := range voters {
		voter.Kill()
		m.Open(fmt.Sprint(i + 1))
		m.Running()[0].AwaitLog(id, fmt.Sprint("ready ", i+1))
		voter.Up()
		m.Settle()
	}
	// The result is pushed by a daemon that did not start the run.
	worker.Kill()
	m.Open("end")
	worker.Up()
	m.Nodes[0].CLI("wait", id).OK()
	rig.Equal(t, "branches", r.git("for-each-ref --format='%(refname:lstrip=3)' --sort=refname refs/heads/cloop | grep -vx "+id), "0\n1\n2\n3")
	rig.Equal(t, "the result", r.git("rev-parse cloop/"+id), r.git("rev-parse cloop/3"))
}

// BenchmarkClone times git clone inside a run, and beside it straight from the forge.
func BenchmarkClone(b *testing.B) {
	f := site()
	r := f.create(b, "bench/big", `cp -rL "$(go env GOROOT)/src" src; chmod -R u+w src; head -c 60000000 /dev/urandom > noise; git add -A; git commit -qm big; git repack -adq`)
	m := startMesh(b, 1, "bench/*")
	const script = `s=$(date +%%s%%N); git clone -q --bare https://%shub.test/bench/big c; echo $(( $(date +%%s%%N) - s )); rm -rf c`
	var direct, proxied []float64
	for b.Loop() {
		c := rig.Exec(b, rig.TempDir(b), "sh", "-ec", fmt.Sprintf(script, "x:"+token+"@"))
		c.Env = append(c.Env, f.direct...)
		direct, proxied = append(direct, rig.JSON[float64](c)), append(proxied, rig.JSON[float64](run(m, fmt.Sprintf(script, ""))))
	}
	median := func(times []float64) float64 { return slices.Sorted(slices.Values(times))[len(times)/2] / 1e6 }
	b.Log(r.git("count-objects -vH | grep pack"))
	b.ReportMetric(median(direct), "direct-ms")
	b.ReportMetric(median(proxied), "proxied-ms")
	b.ReportMetric(median(proxied)/median(direct), "ratio")
}
