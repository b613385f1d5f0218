package rig

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/cloopd/cloopd/node/api"
	"github.com/cloopd/cloopd/node/client"
	"github.com/cloopd/cloopd/policy"
)

// Mesh is a test's nodes.
type Mesh struct {
	T     testing.TB
	Dir   string
	Nodes []*Node
	// Gates is a folder that every sandbox sees, read-only.
	Gates string
}

// New returns a mesh with no nodes yet.
func New(t testing.TB) *Mesh {
	m := &Mesh{T: t, Dir: TempDir(t)}
	m.Gates = filepath.Join(m.Dir, "gates")
	Check(t, os.Mkdir(m.Gates, 0o755))
	t.Cleanup(func() {
		for _, n := range m.Nodes {
			n.PowerOff()
			log := n.Log()
			if t.Failed() || strings.Contains(log, "\npanic: ") || strings.Contains(log, "DATA RACE") {
				t.Errorf("log of %s:\n%s", n.Name, log[max(len(log)-6000, 0):])
			}
		}
	})
	return m
}

// Start returns a settled mesh on loopback, with nodes named a, b and so on, the trusted ones first.
func Start(t testing.TB, trusted, workers int, flags ...string) *Mesh {
	t.Helper()
	m := New(t)
	for i := range trusted + workers {
		m.Add(fmt.Sprintf("%c", 'a'+i)).Enter(i < trusted, flags...)
	}
	m.Settle()
	return m
}

// Add returns a node that has not been started.
func (m *Mesh) Add(name string) *Node {
	n := &Node{Mesh: m, Name: name, Dir: filepath.Join(m.Dir, fmt.Sprint(name, ".", len(m.Nodes))), Listen: "127.0.0.1:0"}
	n.API = client.New(n.Dir)
	m.Nodes = append(m.Nodes, n)
	return n
}

// Node returns the latest node that was added with this name.
func (m *Mesh) Node(name string) *Node {
	m.T.Helper()
	for _, n := range slices.Backward(m.Nodes) {
		if n.Name == name {
			return n
		}
	}
	m.T.Fatalf("the test has no node %q", name)
	return nil
}

// Running returns the nodes whose daemons run and are not frozen, but for the given ones.
func (m *Mesh) Running(but ...*Node) []*Node {
	return slices.DeleteFunc(slices.Clone(m.Nodes), func(n *Node) bool { return !n.Alive() || n.frozen || slices.Contains(but, n) })
}

// Status returns the first running node's view, once it has a quorum.
func (m *Mesh) Status() (status *api.Status) {
	m.T.Helper()
	Eventually(m.T, "a quorum", func() bool {
		status, _ = m.Running()[0].API.Status(m.T.Context())
		return status != nil && status.Quorum
	})
	return status
}

// Leader returns the node that leads.
func (m *Mesh) Leader() *Node { return m.Node(m.Status().Leader) }

// Member returns how the leader sees a node, or the zero value if it is not a member.
func (m *Mesh) Member(name string) api.Node {
	m.T.Helper()
	nodes := m.Status().Nodes
	if i := slices.IndexFunc(nodes, func(n api.Node) bool { return n.Name == name }); i >= 0 {
		return nodes[i]
	}
	return api.Node{}
}

// Settle waits until every running node follows the leader, and those that were invited as voters have their places.
func (m *Mesh) Settle() {
	m.T.Helper()
	for _, n := range m.Running() {
		Eventually(m.T, n.Name+" is ready", func() bool { return n.API.Ready(m.T.Context()) == nil })
	}
	for _, n := range m.Running() {
		if n.seating {
			n.seating = false
			Eventually(m.T, n.Name+" has the log", func() bool {
				seat, err := m.Running()[0].API.Operate(m.T.Context(), n.Name, api.Promote, api.NodeRequest{})
				return err == nil && seat.Role != policy.Worker
			})
		}
	}
}

// Gate returns shell code that waits until the gate is opened.
func (m *Mesh) Gate(name string) string {
	return fmt.Sprintf("until [ -e %s ]; do sleep 0.02; done", filepath.Join(m.Gates, name))
}

// Open opens a gate.
func (m *Mesh) Open(name string) { Check(m.T, os.WriteFile(filepath.Join(m.Gates, name), nil, 0o644)) }
