//go:build linux

package access

import (
	"context"
	"net"
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	"github.com/cloopd/cloopd/node/api"
	"github.com/cloopd/cloopd/node/datadir"
	"github.com/cloopd/cloopd/policy"
	"github.com/cloopd/cloopd/test/need"
	"github.com/cloopd/cloopd/test/rig"
)

func TestMembersLinksAndTokens(t *testing.T) {
	t.Parallel()
	m := rig.Start(t, 1, 2, "--slots", "4")
	a, b, c := m.Node("a"), m.Node("b"), m.Node("c")
	repo := rig.TempDir(t)
	rig.Sh(t, repo, "git init -q; echo a >a; git add a; git commit -qm first")
	site, private := b.Detach("echo site", "--project", "site", "--node", "b"), b.Detach("echo private; "+m.Gate("never"), "--node", "b")
	ended(b, site)
	c.CLI("logs", site).Exits(1, "neither an admin nor in its project")
	c.CLI("project", "add-member", "site", need.Caller("c")).Exits(1, "belongs to "+need.Caller("b"))
	b.CLI("project", "add-member", "site", need.Caller("nowhere")).Exits(1, "no node named nowhere")
	b.CLI("project", "add-member", "site", need.Caller("c")).OK()
	rig.Equal(t, "a member's view of the log", c.CLI("logs", site).OK(), "site")
	rig.Contains(t, c.CLI("ps", "-a").OK(), site)
	c.CLI("project", "rm", "site").Exits(1, "is "+need.Caller("b")+"'s")
	a.CLI("secret", "add", "TOKEN", "--kind", "env").Input("the-token-value").OK()
	a.CLI("secret", "grant", "TOKEN", "--project", "site").Exits(0, need.Caller("b")+", "+need.Caller("c"))
	guest := c.CLI("run", "-d", "--project", "site", "--", "sh", "-c", m.Gate("never")).In(repo).OK()
	rig.Equal(t, "copies of a member's snapshot", len(c.Show(guest).InputCopies), 2)
	owners := b.Detach("echo before; "+m.Gate("never"), "--project", "site")
	follower := c.CLI("logs", "-f", owners).Await("before")
	b.CLI("project", "rm-member", "site", need.Caller("c")).OK()
	follower.Exits(1, "neither an admin nor in its project")
	b.CLI("stop", owners, "--kill").OK()
	ended(b, owners)
	rig.Contains(t, ended(a, guest).Reason, "no longer a member")
	c.CLI("logs", site).Exits(1)

	c.CLI("show", private).Exits(1)
	a.CLI("person", "link", "ana", need.Caller("b"), need.Caller("c")).OK()
	c.AwaitLog(private, "private")
	rig.Equal(t, "a linked caller in the project", c.CLI("run", "--project", "site", "--", "sh", "-c", "echo ${#TOKEN}").OK(), "15")
	rig.Equal(t, "a linked caller is no admin", c.CLI("whoami").OK(), need.Caller("c")+" operator")
	c.CLI("stop", private).OK()
	a.CLI("person", "unlink", "ana", need.Caller("c")).OK()
	c.CLI("show", private).Exits(1)

	ci, watch := a.CLI("token", "create", "ci", "--role", "runner", "--project", "site").OK(), a.CLI("token", "create", "watch").OK()
	as(ci, a.CLI("run", "--", "true")).Exits(125, "only for the projects site")
	as(ci, a.CLI("run", "--project", "other", "--", "true")).Exits(125, "only for the projects site")
	as(ci, a.CLI("run", "--project", "site", "--workspace", "bind", "--", "true")).In(repo).Exits(125, "machine's own users")
	as(ci, a.CLI("stop", site)).Exits(1, need.Caller("b")+"'s")
	rig.Equal(t, "runs that a bare viewer sees", len(rig.JSON[[]api.Run](as(watch, a.CLI("ps", "-a", "--json")))), 0)
	all := a.CLI("token", "create", "all", "--all-projects").OK()
	rig.Equal(t, "a viewer of all projects", as(all, a.CLI("logs", private)).OK(), "private")
	its := as(ci, a.CLI("run", "-d", "--project", "site", "--", "sh", "-c", "echo up; "+m.Gate("never"))).OK()
	following := as(all, a.CLI("logs", "-f", its)).Await("up")
	a.CLI("token", "revoke", "all").OK()
	following.Exits(1, "does not know the token")
	socket := &http.Transport{DialContext: func(context.Context, string, string) (net.Conn, error) {
		return net.Dial("unix", filepath.Join(a.Dir, datadir.SocketFile))
	}}
	defer socket.CloseIdleConnections()
	wrong, err := http.NewRequest(http.MethodGet, "http://node/v1/status", nil)
	rig.Check(t, err)
	wrong.Header.Set("Authorization", "Bearer cloopd_wrong")
	rig.Eventually(t, "wrong tokens are turned away unasked", func() bool {
		var said strings.Builder
		for range 100 {
			reply, err := socket.RoundTrip(wrong)
			rig.Check(t, err)
			rig.Check(t, reply.Write(&said))
			reply.Body.Close()
		}
		return strings.Contains(said.String(), "too many wrong ones")
	})
	as(ci, a.CLI("show", its)).OK()
	a.CLI("token", "revoke", "ci").OK()
	rig.Contains(t, ended(a, its).Reason, "token:ci is revoked")
	b.CLI("project", "rm", "site").OK()
	rig.Equal(t, "a new project of the old name", c.CLI("run", "--project", "site", "--", "sh", "-c", "echo x$TOKEN").OK(), "x")
	c.CLI("logs", site).Exits(1)
}

func TestRestrictionsHoldAtEveryDispatch(t *testing.T) {
	t.Parallel()
	m := rig.Start(t, 1, 0, "--slots", "0")
	a := m.Node("a")
	for _, name := range []string{"b", "c", "d"} {
		m.Add(name).Enter(false, "--label", "zone=safe") // a node's own word
	}
	m.Settle()
	a.CLI("project", "set", "p", "--node-label", "zone=safe").OK()
	a.CLI("run", "--project", "p", "--", "true").Exits(125, "only where an admin has set the label zone=safe")
	grant(a, "q", "TOKEN", "env", "the-token-value", "--node-label", "zone=safe")
	a.CLI("run", "--project", "q", "--", "true").Exits(125, "the grant TOKEN holds only where")
	a.CLI("run", "--project", "q", "--no-secrets", "--", "true").OK()
	a.CLI("executor", "set", "d/sandbox", "--allow", need.Caller("d")).OK()
	a.CLI("run", "--node", "d", "--", "true").Exits(125, "only for "+need.Caller("d"))
	a.CLI("run", "--node", "d", "--offline", "--", "true").Exits(125, "only for "+need.Caller("d"))
	m.Node("d").CLI("run", "--node", "d", "--", "true").OK()

	for _, name := range []string{"b", "d"} {
		a.CLI("node", "label", name, "zone=safe").OK()
	}
	id := a.Detach("echo attempt $CLOOP_ATTEMPT; "+m.Gate("go"), "--project", "p", "--lost-after", "1s")
	rig.Equal(t, "the only node that may take it", a.AwaitLog(id, "attempt 1").Name, "b")
	m.Node("b").PowerOff()
	rig.Equal(t, "attempts while no other may", len(a.AwaitRun(id, "waits to be moved", func(r *api.Run) bool { return len(r.Waiting) > 0 }).Attempts), 1)
	a.CLI("executor", "set", "d/sandbox", "--allow", "project:p").OK()
	rig.Equal(t, "where it goes once it may", a.AwaitLog(id, "attempt 2").Name, "d")
	m.Open("go")

	// A token that has expired by the time of a dispatch starts nothing.
	a.CLI("node", "cordon", "d").OK()
	for range m.Member("c").Slots {
		a.Detach(m.Gate("free"), "--node", "c")
	}
	brief := a.CLI("token", "create", "brief", "--role", "runner", "--ttl", "3s").OK()
	late := as(brief, a.CLI("run", "-d", "--node", "c", "--", "true")).OK()
	rig.Eventually(t, "the token expires", func() bool { return as(brief, a.CLI("whoami")).Code() != 0 })
	m.Open("free")
	run := ended(a, late)
	rig.Equal(t, "the late run: "+run.Reason, run.State, policy.Failed)
}
