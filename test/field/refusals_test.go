//go:build linux

package field

import (
	"io"
	"log/slog"
	"strings"
	"testing"

	"github.com/cloopd/cloopd/consensus"
	"github.com/cloopd/cloopd/node/datadir"
	"github.com/cloopd/cloopd/node/mesh"
	"github.com/cloopd/cloopd/policy"
	"github.com/cloopd/cloopd/test/rig"
	"github.com/cloopd/cloopd/transport"
)

// impersonate stops a node's daemon, and takes its place in the mesh with its key and its admission.
func impersonate(t *testing.T, n *rig.Node) *mesh.Mesh {
	n.Stop()
	dir, err := datadir.Open(n.Dir)
	rig.Check(t, err)
	t.Cleanup(func() { dir.Close() })
	id, err := dir.Identity()
	rig.Check(t, err)
	log := slog.New(slog.DiscardHandler)
	endpoint, err := transport.Listen(transport.Config{Key: id.Key, Mesh: id.Mesh, Admission: id.Admission, Listen: "127.0.0.1:0", Log: log})
	rig.Check(t, err)
	t.Cleanup(func() { endpoint.Close() })
	m := mesh.New(dir, id, endpoint, log)
	m.OnOrders(func(mesh.Orders) {})
	rig.Check(t, endpoint.Start())
	return m
}

// This mesh is on loopback, since the test's own process is a member.
func TestWorkerIsRefusedAndAudited(t *testing.T) {
	t.Parallel()
	s := rig.Start(t, 1, 2)
	a, ctx := s.Node("a"), t.Context()
	id := a.CLI("run", "-d", "--node", "b", "--", "sh", "-c", "echo private; "+s.Gate("end")).In(repository(t, 1)).OK()
	a.AwaitLog(id, "private")
	voter, runner, run := s.Member("a").ID, s.Member("b").ID, a.Show(id)
	m := impersonate(t, s.Node("c"))

	audited := func(by, what string) {
		t.Helper()
		rig.Eventually(t, "the audit trail says that "+by+" did not let c "+what, func() bool {
			for _, row := range rig.JSON[[]policy.AuditRow](a.CLI("audit", "ls", "--json", "--target", "c")) {
				if row.Actor == by && strings.Contains(row.Detail["what"], what) {
					return true
				}
			}
			return false
		})
	}
	refused := func(err error, by, what string) {
		t.Helper()
		if !policy.Refused(err, policy.Forbidden) {
			t.Fatalf("c tried to %s, and got: %v", what, err)
		}
		audited(by, what)
	}
	read := func(from policy.NodeID, service string, req any) error {
		return mesh.Use(ctx, m, from, mesh.Service[any](service), req, func(*transport.Stream) error { return nil })
	}

	raft, err := m.Net.Open(ctx, transport.ID(voter), "raft", transport.Control)
	rig.Check(t, err)
	defer raft.Abort()
	rig.Check(t, transport.WriteMessage(raft, map[string]any{"epoch": s.Status().Epoch, "roster": m.SignedRoster()}))
	if answer, _ := io.ReadAll(raft); len(answer) > 0 {
		t.Fatalf("Raft answered a worker: %q", answer)
	}
	audited("a", "speak Raft")

	feed, err := m.OpenFeed(ctx, runner)
	rig.Check(t, err)
	defer feed.Abort()
	rig.Check(t, transport.WriteMessage(feed, mesh.Update{Term: 99, Roster: m.SignedRoster()}))
	audited("b", "act as the leader")

	_, err = mesh.Call(ctx, m, voter, mesh.Finish, consensus.Finish{AttemptRef: consensus.AttemptRef{Run: id, Attempt: 1, Node: runner}})
	refused(err, "a", "report on run "+id)

	attempt := mesh.AttemptID{Run: id, Number: 1}
	refused(read(runner, "file", map[string]any{"attempt": attempt, "file": policy.File{Name: policy.FileLog}}), "b", "the data of run "+id)
	refused(read(voter, "source", map[string]any{"run": id, "source": run.Workspace.Source}), "a", "the data of run "+id)
	refused(read(runner, "stdin", attempt), "b", "write to run "+id)

	if text := a.CLI("audit", "ls").OK(); !strings.Contains(text, "speak Raft") {
		t.Fatalf("audit ls does not show the refusal:\n%s", text)
	}
	s.Open("end")
	a.CLI("wait", id).OK()
}
