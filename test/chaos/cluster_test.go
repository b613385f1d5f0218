//go:build linux

package chaos

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/cloopd/cloopd/node/api"
	"github.com/cloopd/cloopd/node/client"
	"github.com/cloopd/cloopd/policy"
	"github.com/cloopd/cloopd/test/need"
	"github.com/cloopd/cloopd/test/netlab"
	"github.com/cloopd/cloopd/test/rig"
)

// cluster is the mesh under test, with its machines and their network.
type cluster struct {
	t   *testing.T
	lab *netlab.Lab
	// machines has the voters first.
	machines []*machine
	// users counts those that there have been.
	users int
	// timeline has a line for each start and end of a fault.
	timeline strings.Builder
	// verdicts has the start of each job's failure, by its name, to repeat after the daemons' logs.
	verdicts sync.Map
}

func newCluster(t *testing.T) *cluster {
	need.Root(t)
	c := &cluster{t: t, lab: netlab.New(t)}
	t.Cleanup(func() {
		for name, verdict := range c.verdicts.Range {
			t.Logf("job %s: %s", name, verdict)
		}
	})
	mesh := rig.New(t)
	t.Cleanup(c.keepEvidence)
	for i := range voters + workers {
		m := newMachine(t, mesh.Add(string(rune('a'+i))), c.lab.Host())
		c.machines = append(c.machines, m)
		m.Enter(i < voters, daemonFlags()...)
	}
	mesh.Settle()
	for _, m := range c.machines[:voters] {
		rig.Eventually(t, m.Name+" votes", func() bool { return mesh.Member(m.Name).Role == policy.Voter })
	}
	_, err := client.Persist(t.Context(), nil, func() ([]policy.Setting, error) {
		return c.machines[0].API.Set(t.Context(), "checkpoint-every", "1s")
	})
	rig.Check(t, err)
	return c
}

// leader returns the place of the machine that leads, or -1 if none says so at once.
func (c *cluster) leader() int {
	return slices.IndexFunc(c.machines[:voters], func(m *machine) bool {
		ctx, cancel := context.WithTimeout(c.t.Context(), 100*time.Millisecond)
		defer cancel()
		status, err := m.API.Status(ctx)
		return err == nil && status.Quorum && status.Leader == m.Name
	})
}

// healed repeats a request until the mesh, which has no fault left, answers it.
func healed[T any](t *testing.T, request func(context.Context) (T, error)) (T, error) {
	ctx, cancel := context.WithTimeout(t.Context(), rig.Patience)
	defer cancel()
	var last error
	v, err := client.Persist(ctx, nil, func() (v T, _ error) {
		v, last = request(ctx)
		return v, last
	})
	if err != nil {
		err = last
	}
	return v, err
}

// runs returns every run that the mesh knows.
func (c *cluster) runs() []*api.Run {
	runs, err := healed(c.t, func(ctx context.Context) ([]*api.Run, error) {
		return c.machines[0].API.List(ctx, api.RunFilter{All: true, Limit: api.MaxListLimit})
	})
	rig.Check(c.t, err)
	return runs
}

func (c *cluster) keepEvidence() {
	if !c.t.Failed() {
		return
	}
	c.t.Logf("faults:\n%s", &c.timeline)
	for _, m := range c.machines {
		rig.Check(c.t, os.WriteFile(filepath.Join(c.t.ArtifactDir(), m.Name+".log"), []byte(m.Log()), 0o644))
	}
}
