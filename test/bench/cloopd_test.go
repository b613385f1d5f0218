//go:build linux

package bench

import (
	"fmt"
	"io"
	"slices"
	"testing"

	"github.com/cloopd/cloopd/node/api"
	"github.com/cloopd/cloopd/node/client"
	"github.com/cloopd/cloopd/policy"
	"github.com/cloopd/cloopd/test/rig"
)

// system is three nodes of a scheduler, numbered from 0. Via is the node that is asked.
type system interface {
	submit(via int, argv ...string) (id string, err error)
	// wait returns once the run is seen to have succeeded.
	wait(via int, id string) error
	// runCLI runs true through the command line until it has finished.
	runCLI()
	// follow copies a run's stdout as it comes, until the run ends.
	follow(via int, id string, to io.Writer)
	// awaitStart returns once the run has started for the nth time.
	awaitStart(via int, id string, n int)
	// allow says whether a node takes new work.
	allow(node int, allowed bool)
	leader() int
	pid(node int) int
	kill(node int)
	close()
}

type cloopd struct{ *rig.Mesh }

func startCloopd(b *testing.B) system { return cloopd{rig.Start(b, 3, 0)} }

func (c cloopd) submit(via int, argv ...string) (string, error) {
	run, err := c.Nodes[via].API.Submit(c.T.Context(), api.RunRequest{Spec: policy.Spec{Argv: argv}})
	if err != nil {
		return "", err
	}
	return run.ID, nil
}

func (c cloopd) wait(via int, id string) error {
	run, err := c.Nodes[via].API.Wait(c.T.Context(), id, 0)
	if err == nil && run.ExitStatus() != 0 {
		err = fmt.Errorf("run %s is %s: %s", id, run.State, run.Reason)
	}
	return err
}

func (c cloopd) runCLI() { c.Nodes[0].CLI("run", "--", "true").OK() }

func (c cloopd) follow(via int, id string, to io.Writer) {
	_, err := c.Nodes[via].API.Follow(c.T.Context(), c.Nodes[via].Show(id), 1, client.Output{Stdout: to, Stderr: io.Discard})
	rig.Check(c.T, err)
}

func (c cloopd) awaitStart(via int, id string, n int) {
	c.Nodes[via].AwaitRun(id, "starts", func(run *api.Run) bool {
		var said counter
		return len(run.Attempts) == n && c.Nodes[via].API.Log(c.T.Context(), id, n, client.Output{Stdout: &said, Stderr: io.Discard}) == nil && said > 0
	})
}

func (c cloopd) allow(node int, allowed bool) {
	_, err := c.Nodes[0].API.Operate(c.T.Context(), c.Nodes[node].Name, map[bool]api.NodeOp{true: api.Uncordon, false: api.Cordon}[allowed], api.NodeRequest{})
	rig.Check(c.T, err)
}

func (c cloopd) leader() int      { return slices.Index(c.Nodes, c.Leader()) }
func (c cloopd) pid(node int) int { return c.Nodes[node].PID() }
func (c cloopd) kill(node int)    { c.Nodes[node].Kill() }

func (c cloopd) close() {
	for _, n := range c.Nodes {
		n.PowerOff()
	}
}

// counter counts what is written to it.
type counter int64

func (c *counter) Write(p []byte) (int, error) {
	*c += counter(len(p))
	return len(p), nil
}
