//go:build linux

// Package access tests who may do what, and what becomes of secrets.
package access

import (
	"testing"

	"github.com/cloopd/cloopd/node/api"
	"github.com/cloopd/cloopd/policy"
	"github.com/cloopd/cloopd/test/rig"
)

func TestMain(m *testing.M) { rig.Main(m) }

// grant stores a secret and grants it to a project.
func grant(admin *rig.Node, project, name, kind, value string, flags ...string) {
	admin.Mesh.T.Helper()
	admin.CLI("secret", "add", name, "--kind", kind).Input(value).OK()
	admin.CLI(append([]string{"secret", "grant", name, "--project", project}, flags...)...).OK()
}

func as(token string, c *rig.Command) *rig.Command {
	c.Env = append(c.Env, "CLOOP_TOKEN="+token)
	return c
}

func ended(n *rig.Node, id string) *api.Run {
	n.Mesh.T.Helper()
	return n.AwaitRun(id, "ends", func(r *api.Run) bool { return r.State.Final() })
}

func awaitLease(n *rig.Node, run string, state policy.LeaseState) {
	n.Mesh.T.Helper()
	rig.Eventually(n.Mesh.T, "the lease of "+run+" is "+string(state), func() bool {
		leases, _ := n.API.Leases(n.Mesh.T.Context(), run)
		return len(leases) > 0 && leases[0].State == state
	})
}
