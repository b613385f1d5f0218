//go:build linux

package containers

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/cloopd/cloopd/node/datadir"
	"github.com/cloopd/cloopd/test/need"
	"github.com/cloopd/cloopd/test/rig"
)

func TestRunFromACheckout(t *testing.T) {
	eachEngine(t, func(t *testing.T, a *rig.Node, _ string) {
		repo := repository(t, "")
		rig.Sh(t, repo, "echo uncommitted >> file")
		out := run(a, `cat file; echo "$KEY" > made; exit 3`, "--env", "KEY=value").In(repo).Exits(3, "on a/container").Out()
		last := a.Show("last")
		rig.Contains(t, out, "one\nuncommitted\n")
		rig.Contains(t, rig.Sh(t, repo, "git show cloop/"+last.ID+":made"), "value")
		rig.Contains(t, a.CLI("show", "last").OK(), "sha256:")
	})
}

func TestSandboxFileWithSetup(t *testing.T) {
	eachEngine(t, func(t *testing.T, a *rig.Node, _ string) {
		repo := repository(t, "image: "+need.Image+"\nsetup:\n  - echo installing; echo tool > /tool\nresources: {memory: 64m}\n")
		first := a.CLI("run", "--", "cat", "/tool").In(repo).Exits(0, "setup: installing")
		second := a.CLI("run", "--", "cat", "/tool").In(repo).Exits(0)
		if first.Out() != "tool\n" || second.Out() != "tool\n" || strings.Contains(second.Err(), "installing") {
			t.Errorf("got %q, and then %q with %q", first.Out(), second.Out(), second.Err())
		}
	})
}

func TestAdoptionAndSweep(t *testing.T) {
	eachEngine(t, func(t *testing.T, a *rig.Node, engine string) {
		list := func(filter string) string { return inside(t, &engines, engine, "ps", "-aq", "--filter", filter).OK() }
		id := run(a, `echo before; until [ -e /tmp/go ]; do sleep 0.05; done; echo after`, "-d").OK()
		a.AwaitLog(id, "before")
		a.Kill()
		boxes, _ := filepath.Glob(filepath.Join(a.Dir, datadir.AttemptsDir, "*", "box-tmp"))
		if len(boxes) != 1 {
			t.Fatalf("the node has the boxes %q", boxes)
		}
		mine := "label=cloopd.dir=" + filepath.Dir(boxes[0])
		node := inside(t, &engines, engine, "container", "inspect", "--format", `{{index .Config.Labels "cloopd.node"}}`, list(mine)).OK()
		leave := func(node string) string {
			return "id=" + inside(t, &engines, engine, "create", "--network=none", "-l", "cloopd.node="+node, "-l", "cloopd.dir=/gone", need.Image, "true").OK()
		}
		orphan, others := leave(node), leave("another")

		a.Up("--engine", engine)
		rig.Eventually(t, "the orphan is swept", func() bool { return list(orphan) == "" })
		rig.Check(t, os.WriteFile(boxes[0]+"/go", nil, 0o644))
		a.CLI("wait", id).OK()
		if log := a.CLI("logs", id).OK(); log != "before\nafter" || len(a.Show(id).Attempts) != 1 || list(others) == "" {
			t.Errorf("the log is %q, and of another node's container %q is left", log, list(others))
		}
		rig.Eventually(t, "the run's container is removed", func() bool { return list(mine) == "" })
	})
}
