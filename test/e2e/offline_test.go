//go:build linux

package e2e

import (
	"os"
	"strings"
	"testing"

	"github.com/cloopd/cloopd/node/api"
	"github.com/cloopd/cloopd/policy"
	"github.com/cloopd/cloopd/test/rig"
)

// leaderless returns a mesh whose one voter is down, with its two workers.
func leaderless(t *testing.T, flags ...string) (m *rig.Mesh, voter, b, c *rig.Node) {
	m = start(t, 1, 2, flags...)
	voter, b, c = m.Nodes[0], m.Nodes[1], m.Nodes[2]
	rig.Eventually(t, "b knows of c", func() bool { return b.CLI("run", "--node", "c", "--", "echo", "known").Code() == 0 })
	voter.Kill()
	return m, voter, b, c
}

func awaitState(n *rig.Node, id string, state policy.RunState) *api.Run {
	return n.AwaitRun(id, "is "+string(state), func(r *api.Run) bool { return r.State == state })
}

func TestOfflineRunComesBackAndIsRecorded(t *testing.T) {
	_, a, b, c := leaderless(t)
	repo := repository(t)
	b.CLI("run", "--", "true").In(repo).Exits(125, "no quorum", "no answer from a", "--offline --node")

	write(t, repo, "draft", "uncommitted\n")
	run := b.CLI("run", "--offline", "--node", "c", "-i", "-e", "WORD=swordfish", "--", "sh", "-c", `cat draft -; echo $CLOOP_NODE ${#WORD} > made; exit 7`).
		In(repo).Input("typed\n").Exits(7, "on c/sandbox", "branch cloop/")
	rig.MustEqual(t, "output", run.Out(), "uncommitted\ntyped\n")
	id := b.Show("last").ID
	rig.MustEqual(t, "the change", rig.Sh(t, repo, "git show cloop/"+id+":made"), "c 9")
	rig.Contains(t, b.CLI("ps", "-a").OK(), id)
	rig.Contains(t, b.CLI("show", id[:4]).OK(), "offline", "one copy only, on c")
	rig.MustEqual(t, "a run on the node itself", b.CLI("run", "--offline", "--node", "b", "--", "echo", "here").OK(), "here")
	last := b.Show("last").ID

	// Both nodes remember it through a restart, and either is enough to enter it.
	b.Kill()
	c.Kill()
	c.Up()
	a.Up()
	a.AwaitRun(id, "is recorded with two copies", func(r *api.Run) bool { return r.Result() != nil && len(r.Result().Copies) == 2 })
	b.Up()
	recorded := awaitState(a, id, policy.Exited)
	rig.MustEqual(t, "exit code, caller and node", []any{*recorded.ExitCode, recorded.Caller[strings.IndexByte(recorded.Caller, '@'):], recorded.Node}, []any{7, "@b", "c"})
	rig.MustEqual(t, "its log on the voter", a.CLI("logs", id).OK(), "uncommitted\ntyped")
	rig.Contains(t, a.CLI("audit", "ls", "--target", id).OK(), "run.submit", "offline=", "run.claim", "run.finish")
	a.CLI("audit", "verify").OK()
	awaitState(a, last, policy.Exited)
	rig.MustEqual(t, "the last run", b.Show("last").ID, last)
	b.CLI("retry", id).Exits(125, "never stored")
	rig.MustEqual(t, "a retry", b.CLI("retry", last).OK(), "here")
	rig.MustEqual(t, "files that hold the variable", rig.Exec(t, a.Mesh.Dir, "grep", "-rlsa", "swordfish", ".").Exits(1).Out(), "")
}

func TestOfflineRunOutlastsTheOutage(t *testing.T) {
	m, a, b, c := leaderless(t)
	ends := b.Detach("echo once; "+m.Gate("end")+"; echo done", "--offline", "--node", "c")
	stopped := b.Detach("echo up; sleep 1000", "--offline", "--node", "c")
	b.AwaitLog(ends, "once")
	b.AwaitLog(stopped, "up")
	c.Kill()
	c.Up()
	a.Up()
	awaitState(a, ends, policy.Running)
	awaitState(a, stopped, policy.Running)
	a.CLI("stop", stopped).OK()
	b.CLI("wait", stopped).Exits(143)

	// The quorum goes again, and the run does not wait for it.
	a.Kill()
	m.Open("end")
	b.CLI("wait", ends).OK()
	a.Up()
	rig.MustEqual(t, "attempts", len(awaitState(a, ends, policy.Exited).Attempts), 1)
	rig.MustEqual(t, "its log", a.CLI("logs", ends).OK(), "once\ndone")
}

func TestOfflineRunIsRefusedOrEnded(t *testing.T) {
	_, a, b, c := leaderless(t, "--slots", "1")
	for flags, says := range map[string]string{
		"":                          "needs a node",
		"--node a":                  "a does not answer",
		"--node z":                  "no node named z",
		"--node c --on-lost retry":  "no failover",
		"--node c --label k=v":      "labels",
		"--node c --workspace kept": "kept workspace",
		"--node c --project p":      "need the leader",
		"--node c --driver process": "--allow-host-process",
		"--node c --memory 4000g":   "memory",
	} {
		b.CLI(append(strings.Fields("run --offline "+flags), "--", "true")...).Exits(125, says)
	}
	id := b.Detach("echo up; sleep 1000", "--offline", "--node", "c")
	b.CLI("run", "--offline", "--node", "c", "--", "true").Exits(125, "does not queue", "1 of 1 in use")
	b.AwaitLog(id, "up")
	b.CLI("stop", id).OK()
	b.CLI("wait", id).Exits(143)

	cut := b.Detach("echo up; sleep 1000", "--offline", "--node", "c")
	b.AwaitLog(cut, "up")
	c.PowerOff()
	c.Up()
	b.CLI("wait", cut).Exits(125)

	// The submitting node alone enters a run that its executor has no trace of.
	forgotten := b.Detach("sleep 1000", "--offline", "--node", "c")
	c.PowerOff()
	rig.Check(t, os.Remove(c.Dir+"/offline/"+forgotten))
	a.Up()
	c.Up()
	awaitState(a, id, policy.Killed)
	awaitState(a, cut, policy.Lost)
	awaitState(a, forgotten, policy.Lost)
	b.CLI("wait", forgotten).Exits(125)
}

func TestOfflineRunObeysTheLastRoster(t *testing.T) {
	m := start(t, 1, 1)
	a, b := m.Nodes[0], m.Nodes[1]
	request := api.RunRequest{Spec: policy.Spec{Argv: []string{"true"}, Node: "a", Offline: true}, Key: "same"}
	first, err := b.API.Submit(t.Context(), request)
	rig.Check(t, err)
	awaitState(a, first.ID, policy.Exited)
	again, err := b.API.Submit(t.Context(), request)
	rig.Check(t, err)
	rig.MustEqual(t, "a repeated request", again.ID, first.ID)
	request.Argv = []string{"false"}
	again, err = b.API.Submit(t.Context(), request)
	rig.Check(t, err)
	rig.MustEqual(t, "another request with its key", again.ID, first.ID)

	a.CLI("node", "cordon", "b", "--reason", "fan").OK()
	rig.Eventually(t, "b has heard", func() bool { return b.CLI("run", "--offline", "--node", "b", "--", "true").Code() != 0 })
	a.Kill()
	b.CLI("run", "--offline", "--node", "b", "--", "true").Exits(125, "cordoned", "fan")
}
