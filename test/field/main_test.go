//go:build linux

// Package field runs the built binary on the networks and clocks of a field site. Each daemon has a network
// namespace of its own, with no route out of the test's lab.
package field

import (
	"crypto/rand"
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/cloopd/cloopd/node/api"
	"github.com/cloopd/cloopd/policy"
	"github.com/cloopd/cloopd/test/need"
	"github.com/cloopd/cloopd/test/netlab"
	"github.com/cloopd/cloopd/test/rig"
)

func TestMain(m *testing.M) { rig.Main(m) }

// port is the default one.
const port = 7433

// site is a mesh and its network.
type site struct {
	*rig.Mesh
	*netlab.Lab
	t *testing.T
}

// machine is a node and the host that it runs on.
type machine struct {
	*rig.Node
	*netlab.Host
	t *testing.T
}

// newSite returns a site with no machines, for a test that runs beside the others.
func newSite(t *testing.T) *site {
	t.Parallel()
	need.Root(t)
	return &site{Lab: netlab.New(t), Mesh: rig.New(t), t: t}
}

// machine returns a node on host that has not been started.
func (s *site) machine(name string, host *netlab.Host) *machine {
	n := s.Add(name)
	n.Listen, n.Launch = "", host.Start
	n.Env = []string{"HTTPS_PROXY=", "https_proxy=", "NO_PROXY=", "no_proxy="}
	return &machine{Node: n, Host: host, t: s.t}
}

// voter starts a voter, or the founder, and waits until it has its place.
func (s *site) voter(name string, host *netlab.Host, flags ...string) *machine {
	s.t.Helper()
	return s.enter(s.machine(name, host), true, flags...)
}

// worker is like voter.
func (s *site) worker(name string, host *netlab.Host, flags ...string) *machine {
	s.t.Helper()
	return s.enter(s.machine(name, host), false, flags...)
}

func (s *site) enter(m *machine, voter bool, flags ...string) *machine {
	s.t.Helper()
	m.Enter(voter, flags...)
	s.Settle()
	return m
}

// voters starts a voter on each host, named a, b and so on, and waits until all of them vote.
func (s *site) voters(hosts ...*netlab.Host) (all []*machine) {
	s.t.Helper()
	for i, host := range hosts {
		all = append(all, s.voter(fmt.Sprintf("%c", 'a'+i), host))
	}
	for _, m := range all {
		rig.Eventually(s.t, m.Name+" votes", func() bool { return s.Member(m.Name).Role == policy.Voter })
	}
	return all
}

func (m *machine) status() api.Status {
	m.t.Helper()
	return rig.JSON[api.Status](m.CLI("status", "--json"))
}

// sees returns other's row in m's status.
func (m *machine) sees(other *machine) api.Node {
	m.t.Helper()
	for _, n := range m.status().Nodes {
		if n.Name == other.Name {
			return n
		}
	}
	return api.Node{}
}

// awaitPath waits until status and node show, in JSON and in text, give the path from m to other and a round trip.
func (m *machine) awaitPath(other *machine, path string) {
	m.t.Helper()
	rig.Eventually(m.t, m.Name+" reaches "+other.Name+" by "+path, func() bool {
		if row := m.sees(other); row.Path != path || row.RTTMillis <= 0 {
			return false
		}
		shown := rig.JSON[api.Node](m.CLI("node", "show", other.Name, "--json"))
		return shown.Path == path && shown.RTTMillis > 0 &&
			matches(m.CLI("node", "show", other.Name).OK(), `path +`+path+` [\d.]+ms`) &&
			matches(m.CLI("status").OK(), `(?m)^`+other.Name+` .* `+path+` [\d.]+ms`)
	})
}

// job is a run in the foreground that has begun, from a checkout with an uncommitted edit.
type job struct {
	*rig.Command
	from       *machine
	repo, gate string
}

// begin starts a job on another machine, and returns once its first output has come back.
func (m *machine) begin(on *machine, flags ...string) *job {
	m.t.Helper()
	j := &job{from: m, repo: repository(m.t, 50_000), gate: rand.Text()}
	rig.Sh(m.t, j.repo, "echo edited > note")
	script := `echo "$(cat note) on $CLOOP_NODE"; ` + m.Mesh.Gate(j.gate) + `; seq 9000; cksum < data > sum`
	j.Command = m.CLI(append(append([]string{"run", "--node", on.Name}, flags...), "--", "sh", "-c", script)...).In(j.repo)
	j.Await("edited on " + on.Name)
	return j
}

// finish lets the job end, and checks its output and its branch, and that it ran once.
func (j *job) finish() {
	t := j.from.t
	t.Helper()
	j.from.Mesh.Open(j.gate)
	j.Exits(0, "1 file changed, branch cloop/")
	_, rest, _ := strings.Cut(j.OK(), "\n")
	rig.MustEqual(t, "the output", rest, rig.Sh(t, j.repo, "seq 9000"))
	rig.MustEqual(t, "the branch", rig.Sh(t, j.repo, `git show "$(git branch --list 'cloop/*' --format '%(refname)'):sum"`), rig.Sh(t, j.repo, "cksum < data"))
	if strings.Contains(j.Err(), "was lost") {
		t.Fatalf("the run was started again:\n%s", j.Err())
	}
}

// exchange runs a job each way between two machines.
func exchange(a, b *machine) {
	a.t.Helper()
	there, back := a.begin(b), b.begin(a)
	there.finish()
	back.finish()
}

// repository returns a checkout with that many bytes that do not compress.
func repository(t *testing.T, size int) string {
	dir := rig.TempDir(t)
	rig.Sh(t, dir, fmt.Sprintf("git init -qb main; head -c %d /dev/urandom > data; echo first > note; git add -A; git commit -qm first", size))
	return dir
}

func matches(text, pattern string) bool { return regexp.MustCompile(pattern).MatchString(text) }
