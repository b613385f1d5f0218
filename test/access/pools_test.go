//go:build linux

package access

import (
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/cloopd/cloopd/node/api"
	"github.com/cloopd/cloopd/node/datadir"
	"github.com/cloopd/cloopd/node/pool"
	"github.com/cloopd/cloopd/policy"
	"github.com/cloopd/cloopd/test/rig"
)

func TestPools(t *testing.T) {
	t.Parallel()
	m := rig.Start(t, 1, 0)
	a, ctx := m.Node("a"), t.Context()
	a.CLI("run", "--pool", "ci", "--", "true").Exits(125, "there is no pool ci")
	controller, err := pool.Open(a.CLI("pool", "create", "ci", "--max-runners", "2").OK() + "\r\n")
	rig.Check(t, err)
	demand := func() api.Pool {
		p, err := controller.Demand(ctx)
		rig.Check(t, err)
		return p
	}
	cache := rig.TempDir(t)
	start := func(project string, flags ...string) (string, *rig.Command) {
		name, invite, err := controller.Mint(ctx, project)
		rig.Check(t, err)
		dir := filepath.Join(m.Dir, name)
		c := rig.Exec(t, m.Dir, rig.Binary(), append([]string{"runner", "--dir", dir, "--listen", "127.0.0.1:0", "--engine", "none", "--expose", m.Gates}, flags...)...)
		c.Env = append(c.Env, "CLOOP_JOIN="+invite)
		c.Await("msg=up")
		if _, err := os.Stat(filepath.Join(dir, datadir.IdentityFile)); err == nil {
			t.Error("a runner wrote its key down")
		}
		return name, c
	}

	first := a.Detach("echo warm >$XDG_CACHE_HOME/mark; echo started; "+m.Gate("go"), "--pool", "ci", "--project", "p")
	second := a.Detach("cat $XDG_CACHE_HOME/mark", "--pool", "ci", "--project", "p")
	project := rig.JSON[policy.Project](a.CLI("project", "show", "p", "--json")).ID
	rig.Equal(t, "the demand", demand().Waiting[project], 2)
	other, idle := start("someother")
	busy, runner := start(project, "--cache", cache)
	a.AwaitRun(first, "starts on its project's runner", func(r *api.Run) bool { return r.Node == busy })
	rig.Equal(t, "where a run without a pool goes", a.CLI("run", "--", "printenv", "CLOOP_NODE").OK(), "a")
	rig.Equal(t, "retiring a busy runner is a conflict", policy.Refused(controller.Retire(ctx, busy), policy.Conflict), true)
	rig.Check(t, controller.Retire(ctx, other))
	idle.Exits(0)
	m.Open("go")
	runner.Exits(0)
	rig.Equal(t, "the log of a runner that has left", a.CLI("logs", first).OK(), "started")
	rig.Equal(t, "the second run, which that runner must not take", a.Show(second).State, policy.Queued)
	_, runner = start(project, "--cache", cache)
	runner.Exits(0)
	rig.Equal(t, "the cache", a.CLI("logs", second).OK(), "warm")
	rig.Equal(t, "nodes left", len(m.Status().Nodes), 1)

	var minted atomic.Int32
	var race sync.WaitGroup
	for range 6 {
		race.Go(func() {
			if _, _, err := controller.Mint(ctx, ""); err == nil {
				minted.Add(1)
			} else if !policy.Refused(err, policy.TooLarge) {
				t.Error(err)
			}
		})
	}
	race.Wait()
	rig.Equal(t, "runners invited at once", minted.Load(), 2)
	a.CLI("pool", "cordon", "ci").OK()
	_, _, err = controller.Mint(ctx, "")
	rig.Equal(t, "a cordon is a conflict", policy.Refused(err, policy.Conflict) && len(demand().Runners) == 0, true)
	a.CLI("pool", "uncordon", "ci").OK()

	old := controller
	controller, err = pool.Open(a.CLI("pool", "rotate-credential", "ci").OK())
	rig.Check(t, err)
	_, err = old.Demand(ctx)
	rig.Equal(t, "the old credential is refused", policy.Refused(err, policy.Forbidden), true)
	grant(a, "p", "CERT", "file", "0123456789")
	held := a.Detach(watcher, "--pool", "ci", "--project", "p")
	_, runner = start("")
	a.AwaitRun(held, "starts", func(r *api.Run) bool { return r.State == policy.Running })
	a.CLI("pool", "revoke", "ci", "--credential").OK()
	runner.Exits(0)
	_, err = controller.Demand(ctx)
	rig.Equal(t, "a revoked credential is refused", policy.Refused(err, policy.Forbidden), true)
	rig.Equal(t, "the lease of its runner is active", rig.JSON[[]api.Lease](a.CLI("lease", "ls", held, "--json"))[0].State == policy.LeaseActive, false)
	controller, err = pool.Open(a.CLI("pool", "rotate-credential", "ci").OK())
	rig.Check(t, err)
	a.AwaitRun(held, "waits for another runner", func(*api.Run) bool { return demand().Waiting[project] == 1 })
	_, runner = start("")
	a.AwaitRun(held, "starts again", func(r *api.Run) bool { return len(r.Attempts) == 2 })
	a.CLI("pool", "revoke", "ci").OK()
	runner.Exits(0)
	rig.Equal(t, "the run of a revoked pool", ended(a, held).State, policy.Killed)
}
