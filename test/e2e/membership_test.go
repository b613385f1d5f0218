//go:build linux

package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/cloopd/cloopd/node/api"
	"github.com/cloopd/cloopd/node/datadir"
	"github.com/cloopd/cloopd/node/mesh"
	"github.com/cloopd/cloopd/policy"
	"github.com/cloopd/cloopd/test/need"
	"github.com/cloopd/cloopd/test/rig"
)

func tryJoin(m *rig.Mesh, name, token string) *rig.Command {
	return m.Add(name).CLI("up", "--name", name, "--listen", "127.0.0.1:0", "--join", token)
}

func TestInvites(t *testing.T) {
	m := start(t, 1, 0)
	a := m.Node("a")
	token := a.CLI("invite", "--label", "site=north").OK()
	tryJoin(m, "a", token).Exits(1, "already has a node named a", "still good")
	b := m.Add("b").Up("--join", "@"+write(t, m.Dir, "token", "\ufeff"+token+"\r\n"))
	rig.MustEqual(t, "the invite's label", m.Member("b").Labels["site"], "north")
	tryJoin(m, "c", token).Exits(1, "already used, by b")
	tryJoin(m, "c", a.CLI("invite", "--ttl", "1ms").OK()).Exits(1, "expired")
	tryJoin(m, "c", token[:len(token)-3]).Exits(1, "cut short")
	tryJoin(m, "c", "hello").Exits(1, "not an invite")

	other := rig.Start(t, 1, 0)
	foreign, err := mesh.ParseToken(other.Node("a").CLI("invite").OK())
	rig.Check(t, err)
	foreign.Addrs = m.Member("a").Addrs
	tryJoin(m, "c", foreign.String()).Exits(1, "for another mesh")
	b.Stop()
	b.CLI("up", "--join", foreign.String()).Exits(1, "for another mesh")
	b.Up("--join", token) // a member just starts

	twice := a.CLI("invite", "--uses", "2").OK()
	for _, name := range []string{"d", "e"} {
		n := m.Add(name)
		n.Env = []string{"CLOOP_JOIN=" + twice}
		n.Up()
	}
	tryJoin(m, "f", twice).Exits(1, "already used")
	b.CLI("invite").Exits(1, "takes an admin")
}

func TestRestartFromDisk(t *testing.T) {
	m := start(t, 3, 1, "--label", "kept=yes")
	id := m.Node("d").Detach("echo before")
	m.Node("d").CLI("wait", id).OK()
	for _, n := range m.Nodes {
		n.Stop()
	}
	for _, n := range m.Nodes {
		n.Up()
	}
	m.Settle()
	status := rig.JSON[api.Status](m.Node("d").CLI("status", "--json"))
	var roles []string
	for _, n := range status.Nodes {
		roles = append(roles, string(n.Role)+" "+n.Labels["kept"])
	}
	rig.MustEqual(t, "roles and labels", roles, []string{"voter yes", "voter yes", "voter yes", "worker yes"})
	rig.MustEqual(t, "an old log", m.Node("b").CLI("logs", id).OK(), "before")
	rig.MustEqual(t, "a new run", m.Node("d").CLI("run", "--", "echo", "after").OK(), "after")
	for _, name := range []string{datadir.RaftDir, datadir.KeysFile} {
		if _, err := os.Stat(filepath.Join(m.Node("d").Dir, name)); err == nil {
			t.Errorf("a worker holds %s", name)
		}
	}
}

func TestDataFolder(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	a := m.Add("a")
	a.Dir = filepath.Join(m.Dir, strings.Repeat("long name ", 20))
	a.API = clientOf(a)
	a.CLI("up").Exits(1, "--new")
	a.Enter(true)
	rig.MustEqual(t, "a run under a long path", a.CLI("run", "--", "echo", "fine").In(repository(t)).OK(), "fine")
	a.CLI("up").Exits(1, "already running")
	a.CLI("up", "--new", "--dir", m.Dir).Exits(1, "not empty")
	a.CLI("up", "--new", "--dir", m.Dir+"/other", "--listen", m.Member("a").Addrs[0]).Exits(1, "cannot listen", "--listen")
	a.CLI("run", "--", "true").OK()
	a.Stop()
	a.CLI("status").Exits(1, "no cloopd is running")
	a.CLI("up", "--name", "z").Exits(1, "keeps its name")
	write(t, a.Dir, datadir.ConfigFile, "slotz: 3\n")
	a.CLI("up").Exits(1, "line 1", "slotz")
	write(t, a.Dir, datadir.ConfigFile, "slots: 7\n")
	a.Up()
	rig.Eventually(t, "the config's slots count", func() bool { return m.Member("a").Slots == 7 })
	a.Stop()
	write(t, a.Dir, datadir.FormatFile, "99\n")
	a.CLI("up").Exits(1, "format", "upgrade")
}

func TestCallers(t *testing.T) {
	need.Root(t)
	m := start(t, 1, 1, "--group", "65534")
	a, b := m.Node("a"), m.Node("b")
	admins := a.Detach("echo private", "--node", "a", "--project", "theirs")
	a.CLI("status").As(nobody-1, nobody-1).Exits(1, "may not use the node")
	rig.MustEqual(t, "a runner's run", a.CLI("run", "--", "echo", "mine").As(nobody, nobody).OK(), "mine")
	rig.MustEqual(t, "a runner's list", len(rig.JSON[[]api.Run](a.CLI("ps", "-a", "--json").As(nobody, nobody))), 1)
	for _, args := range [][]string{{"logs", admins}, {"show", admins}, {"stop", admins}, {"invite"}, {"node", "cordon", "b"}, {"audit", "ls"}, {"mesh", "backup", "-"}, {"mesh", "set", "max-retries", "1"}} {
		a.CLI(args...).As(nobody, nobody).Exits(1, "admin")
		b.CLI(args...).Exits(1, "admin") // root on a worker
	}
	b.CLI("run", "--project", "theirs", "--", "true").Exits(125, "belongs to")
	a.CLI("run", "--workspace", "bind", "--", "true").In(rig.TempDir(t)).As(nobody, nobody).Exits(125, "may write")
	rig.MustEqual(t, "the worker's role", m.Member("b").Role, policy.Worker)
}
