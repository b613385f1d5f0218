//go:build linux

// Package agents tests plans, features, harnesses and the MCP server.
package agents

import (
	"testing"

	"github.com/cloopd/cloopd/test/rig"
)

func TestMain(m *testing.M) { rig.Main(m) }

// newRepo returns a checkout with one commit.
func newRepo(t *testing.T) string {
	repo := rig.TempDir(t)
	rig.Sh(t, repo, "git init -qb main; seq 9 >numbers; git add -A; git commit -qm first")
	return repo
}
