//go:build linux

package upgrade

import (
	"flag"
	"os"
	"path/filepath"
	"testing"

	"github.com/cloopd/cloopd/node/api"
	"github.com/cloopd/cloopd/policy"
	"github.com/cloopd/cloopd/test/rig"
)

var fixture = flag.String("write-fixture", "", "first keep a data folder of this build as testdata/NAME.tar.gz")

// writeFixture uses a mesh of one node, and keeps its data folder. The keys in it guard nothing else.
func writeFixture(t *testing.T, archive string) {
	m, repo := rig.Start(t, 1, 0), rig.TempDir(t)
	a := m.Node("a")
	rig.Sh(t, repo, "git init -qb main; echo one >file; git add -A; git commit -qm first")
	a.CLI("mesh", "set", "retain-for", "3650d").OK()
	a.CLI("node", "label", "a", "site=north").OK()
	a.CLI("executor", "add", "a/small", "--driver", "sandbox", "--max-timeout", "1h").OK()
	a.CLI("secret", "add", "KEY", "--kind", "env").Input("a-stored-value").OK()
	a.CLI("secret", "grant", "KEY", "--project", "p").OK()
	a.CLI("project", "add-member", "p", "group:web").OK()
	a.CLI("mesh", "rotate-keys").OK()
	a.CLI("task", "add", "--project", "p", "--id", "done", "Done", "--", "sh", "-c", "echo task >made").OK()
	a.CLI("task", "add", "--project", "p", "--id", "next", "--after", "done", "--gate", "Next", "--", "grep", "task", "made").OK()
	a.CLI("task", "start", "--project", "p").In(repo).OK()
	rig.Eventually(t, "the gate", func() bool {
		return rig.JSON[api.Task](a.CLI("task", "show", "--project", "p", "next", "--json")).State == policy.TaskGated
	})
	a.CLI("run", "--project", "p", "-e", "V=variable", "--output", "out", "--", "sh", "-c", "echo $V $(printf %s $KEY | wc -c); echo err >&2; echo two >>file; echo kept >out; exit 3").In(repo).Exits(3)
	a.CLI("gc", "--caches").OK()
	a.Stop()
	rig.Exec(t, a.Dir, "tar", "-czSf", archive, "--exclude=ballast", "--owner=0", "--group=0", ".").OK()
}

func TestStoredDataFoldersOpen(t *testing.T) {
	t.Parallel()
	testdata, err := filepath.Abs("testdata")
	rig.Check(t, err)
	if *fixture != "" {
		writeFixture(t, filepath.Join(testdata, *fixture+".tar.gz"))
	}
	archives, err := os.ReadDir(testdata)
	rig.Check(t, err)
	for _, archive := range archives {
		t.Run(archive.Name(), func(t *testing.T) {
			m, got := rig.New(t), rig.TempDir(t)
			a := m.Add("a")
			rig.Check(t, os.MkdirAll(a.Dir, 0o700))
			rig.Exec(t, a.Dir, "tar", "--no-same-owner", "-xf", filepath.Join(testdata, archive.Name())).OK()
			a.Up()
			m.Settle()

			id := rig.JSON[[]api.Run](a.CLI("ps", "-a", "--json"))[0].ID
			a.CLI("wait", id).Exits(3)
			rig.Equal(t, "the log", a.CLI("logs", id).Exits(0, "err").Out(), "variable 14\n")
			a.CLI("get", id).In(got).OK()
			rig.Equal(t, "the output", rig.Sh(t, got, "cat $(find . -name out)"), "kept")
			rig.Equal(t, "a retry, with the snapshot, the variable and the secret", a.CLI("retry", id).Exits(3).Out(), "variable 14\n")
			a.CLI("task", "approve", "--project", "p", "next").OK()
			rig.Eventually(t, "the plan goes on from its stored work", func() bool {
				return rig.JSON[api.Task](a.CLI("task", "show", "--project", "p", "next", "--json")).State == policy.TaskDone
			})
			rig.Equal(t, "the label", m.Member("a").Labels["site"], "north")
			rig.Contains(t, a.CLI("executor", "ls").OK(), "a/small")
			rig.Contains(t, a.CLI("project", "show", "p").OK(), "group:web")
			rig.Contains(t, a.CLI("audit", "ls").OK(), "secret.")
			a.CLI("audit", "verify").OK()
		})
	}
}
