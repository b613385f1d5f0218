//go:build linux

package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/cloopd/cloopd/node/api"
	"github.com/cloopd/cloopd/policy"
	"github.com/cloopd/cloopd/test/rig"
)

func TestNamedExecutors(t *testing.T) {
	m := start(t, 1, 1)
	a, b := m.Node("a"), m.Node("b")
	b.CLI("executor", "add", "b/small", "--driver", "sandbox").Exits(1, "admin")
	a.CLI("executor", "add", "b/small", "--driver", "sandbox", "--slots", "1", "--label", "size=s").Exits(0, "b/small is ready")
	a.CLI("executor", "add", "b/small").Exits(1, "already")
	a.CLI("executor", "set", "b/small", "--image", "alpine").Exits(1, "belong to the container driver")
	// The node's own config bounds what can be defined on it.
	a.CLI("executor", "add", "b/bare", "--driver", "process").Exits(1, "disabled", "--allow-host-process")
	a.CLI("executor", "add", "b/boxes", "--engine", "docker").Exits(1, "disabled", "--engine none")

	first := a.Detach("echo up; "+m.Gate("go"), "--label", "size=s")
	a.AwaitLog(first, "up")
	second := a.Detach("true", "--executor", "small")
	rig.Contains(t, a.CLI("show", second).OK(), "queued", "1 of the executor's 1 in use")
	b.Kill()
	b.Up()
	m.Open("go")
	a.CLI("wait", first, second).OK()
	rig.MustEqual(t, "the executors", []string{a.Show(first).Executor, a.Show(second).Executor}, []string{"b/small", "b/small"})

	a.CLI("project", "set", "p", "--executor", "b/nothing").Exits(1, "no executor b/nothing")
	a.CLI("project", "set", "p", "--executor", "b/small").OK()
	a.CLI("run", "--project", "p", "--", "true").Exits(0, "on b/small")
	a.CLI("run", "--project", "p", "--node", "a", "--", "true").Exits(125, "bound to the executor b/small")
	a.CLI("executor", "rm", "b/small").Exits(0, "removed")
	a.CLI("run", "--project", "p", "--", "true").Exits(125, "no executor b/small")
	a.CLI("retry", "last").Exits(125, "no executor b/small")
	rig.MustEqual(t, "b's executors", len(rig.JSON[[]api.Executor](b.CLI("executor", "ls", "b", "--json"))), 5)
	rig.Contains(t, a.CLI("audit", "ls").OK(), "executor.set", "executor.remove", "project.set")
	rig.MustEqual(t, "projects that a stranger sees", b.CLI("project", "ls", "--json").OK(), "[]")
	b.CLI("project", "show", "p").Exits(1, "belongs to")
}

func TestCeilings(t *testing.T) {
	m := start(t, 1, 0, "--allow-host-process")
	a := m.Node("a")
	a.CLI("mesh", "set", "max-timeout", "1h").OK()
	a.CLI("run", "--timeout", "2h", "--", "true").Exits(0, "timeout is 1h and not 2h, by the ceiling of the mesh")
	a.CLI("project", "set", "p", "--max-timeout", "30m", "--max-disk", "1g").OK()
	a.CLI("run", "--project", "p", "--timeout", "2h", "--", "true").Exits(0, "timeout is 30m and not 2h, by the ceiling of project p")
	a.CLI("project", "set", "p", "--max-timeout", "5h", "--max-disk", "unlimited").OK()
	a.CLI("run", "--project", "p", "--timeout", "2h", "--", "true").Exits(0, "of the mesh")
	a.CLI("executor", "set", "a/sandbox", "--max-timeout", "200ms").OK()
	a.CLI("run", "--project", "p", "--", "sleep", "1000").Exits(124, "timed out after 200ms; that is the ceiling of executor a/sandbox")
	rig.Contains(t, a.CLI("show", "last").OK(), "timeout is 200ms and not unlimited, by the ceiling of executor a/sandbox")
	a.CLI("run", "--offline", "--node", "a", "--timeout", "1m", "--", "sleep", "1000").Exits(124, "executor a/sandbox")

	a.CLI("mesh", "set", "max-network", "none").OK()
	a.CLI("run", "--network", "public", "--", "true").Exits(125, "the ceiling of the mesh, which is none")
	a.CLI("run", "--driver", "process", "--", "true").Exits(125, "no_network")
	a.CLI("project", "set", "p", "--max-memory", "lots").Exits(1, "max-memory")
}

func TestSandboxFile(t *testing.T) {
	a, repo := start(t, 1, 0).Node("a"), repository(t)
	rig.Check(t, os.Mkdir(filepath.Join(repo, ".cloop"), 0o755))
	ask := func(text string, flags ...string) *rig.Command {
		write(t, repo, policy.SandboxFilePath, text)
		return a.CLI(append(append([]string{"run"}, flags...), "--", "true")...).In(filepath.Join(repo, "sub"))
	}
	ask("\ufeff# small\r\nresources:\r\n  disk: 2G\r\n").OK()
	run := a.Show("last")
	rig.MustEqual(t, "the limit and the hash", []any{run.Disk, run.SandboxFile}, []any{2 * policy.GiB, strings.Fields(rig.Sh(t, repo, "sha256sum "+policy.SandboxFilePath))[0]})
	ask("resources:\n  disk: 2G\n", "--disk", "3g").OK()
	rig.MustEqual(t, "a flag's limit", a.Show("last").Disk, 3*policy.GiB)
	ask("resources:\n  dsik: 2G\n").Exits(125, "sandbox.yaml: line 2", `the nearest is "disk"`)
	ask("capabilities: {network: lab}").Exits(125, "only a named project has grants")
	ask("capabilities: {devices: [scope]}", "--project", "p").Exits(125, "project p has no device grant named scope")
	ask("capabilities: {virtualized: true}").Exits(125, "no executor can take this run")
	ask("capabilities: {virtualized: true}", "--workspace", "bind").Exits(125, "sandbox.yaml would not be read")
	ask("capabilities: {virtualized: true}", "--sandbox-file", "none", "--project", "p").OK()

	// A request that never read the file must not run with less than it asks for.
	_, err := a.API.Submit(t.Context(), api.RunRequest{Spec: policy.Spec{Argv: run.Argv, Workspace: a.Show("last").Workspace}, ProjectRef: api.ProjectRef{Project: "p"}})
	rig.Check(t, err)
	a.CLI("wait", "last").Exits(125, "was not read")
}
