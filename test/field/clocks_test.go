//go:build linux

package field

import (
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/cloopd/cloopd/node/api"
	"github.com/cloopd/cloopd/policy"
	"github.com/cloopd/cloopd/test/need"
	"github.com/cloopd/cloopd/test/rig"
)

const year = 365 * 24 * time.Hour

func TestClocks(t *testing.T) {
	need.Root(t)
	// The first build compiles everything again, so it is done while the other tests wait.
	skewed := buildSkewed(t)
	t.Parallel()
	for name, test := range map[string]func(*testing.T, *site, []*machine){
		"boot in 1970": bootIn1970, "off for a year": offForAYear, "invites": wrongClocksExtendNoInvite, "leases": wrongClocksExtendNoLease,
	} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t)
			var all []*machine
			for i, name := range []string{"a", "b", "c", "d"} {
				all = append(all, s.enter(s.withClock(skewed, name), i < 3))
			}
			rig.Eventually(t, "three nodes vote", func() bool { return s.Status().Tolerates == 1 })
			test(t, s, all)
		})
	}
}

// reboot stops the machines, and starts them with their clocks set.
func (s *site) reboot(at time.Time, machines ...*machine) {
	s.t.Helper()
	for _, m := range machines {
		m.PowerOff()
		m.setClock(at)
	}
	for _, m := range machines {
		m.Up()
	}
	s.Settle()
}

// awaitSkew waits until status says that m's clock is wrong by about that much.
func (m *machine) awaitSkew(want time.Duration) {
	m.t.Helper()
	rig.Eventually(m.t, "status shows the skew of "+m.Name, func() bool {
		return (time.Duration(m.sees(m).SkewSeconds)*time.Second - want).Abs() < 10*time.Minute
	})
}

// refuses checks that the mesh turns an invite down as expired.
func (s *site) refuses(invite string) {
	s.t.Helper()
	late := s.machine("late", s.Host())
	late.Spawn("--join", invite)
	rig.Eventually(s.t, "the join ends", func() bool { return !late.Alive() || late.API.Alive(s.t.Context()) == nil })
	if late.Alive() || !strings.Contains(late.Log(), "expired") {
		s.t.Fatal("the invite has not expired")
	}
}

func bootIn1970(t *testing.T, s *site, all []*machine) {
	a, c, d := all[0], all[2], all[3]
	s.reboot(time.Unix(0, 0), c, d)
	exchange(c, d)
	for _, m := range []*machine{c, d} {
		m.awaitSkew(time.Until(time.Unix(0, 0)))
		if text := a.CLI("status").OK(); !matches(text, `(?m)^`+m.Name+` .*clock \w+ behind`) {
			t.Fatalf("status does not show the skew of %s:\n%s", m.Name, text)
		}
	}
	d.setClock(time.Now()) // as NTP does, a while after the boot
	d.awaitSkew(0)

	// Mesh time does not run backwards, even if every clock has.
	before := a.Show(a.Detach("true")).Submitted
	s.reboot(time.Unix(0, 0), all...)
	exchange(a, d)
	if after := a.Show("last").Submitted; after.Before(before) {
		t.Fatalf("mesh time went from %v to %v", before, after)
	}
	s.worker("e", s.Host())
	a.CLI("audit", "verify").OK()
}

func offForAYear(t *testing.T, s *site, all []*machine) {
	a, b, removed := all[0], all[1], all[3]
	invite := a.CLI("invite", "--ttl", "24h").OK()
	e := s.worker("e", s.Host())
	e.Stop()
	removed.Stop()
	a.CLI("node", "remove", removed.Name, "--force").OK()
	s.reboot(time.Now().Add(year), all[:3]...)
	s.refuses(invite)
	e.Up() // with a clock that stood still
	s.Settle()
	exchange(b, e)
	b.awaitSkew(0)
	e.awaitSkew(-year)

	for _, at := range []time.Time{time.Now().Add(year), time.Now().Add(-time.Hour), time.Unix(0, 0)} {
		removed.setClock(at)
		removed.Spawn()
		rig.MustEqual(t, "the removed node's exit code", removed.ExitCode(), 1)
	}
	rig.MustEqual(t, "times that it said so", strings.Count(removed.Log(), "has been removed from the mesh"), 3)
	rig.MustEqual(t, "its role", s.Member(removed.Name).Role, "")
}

func wrongClocksExtendNoInvite(t *testing.T, s *site, all []*machine) {
	a, leader := all[0], all[s.Leader().Name[0]-'a']
	// One made while the leader's clock is ahead does not last until then.
	leader.setClock(time.Now().Add(year))
	leader.awaitSkew(year)
	invite := rig.JSON[api.Invite](leader.CLI("invite", "--ttl", "3s", "--json"))
	if left := time.Until(invite.Expires); left > time.Minute {
		t.Fatalf("an invite for 3s lasts %v", left)
	}
	// Nor does it last when every clock is set back.
	for _, m := range all {
		m.setClock(time.Now().Add(-year))
	}
	time.Sleep(time.Until(invite.Expires.Add(2 * time.Second)))
	s.refuses(invite.Token)

	// After a boot in 1970 nothing tells how long the mesh was off.
	token := a.CLI("invite", "--ttl", "1h").OK()
	s.reboot(time.Unix(0, 0), all...)
	s.refuses(token)
	s.worker("e", s.Host())
}

func wrongClocksExtendNoLease(t *testing.T, s *site, all []*machine) {
	a, d := all[0], all[3]
	a.CLI("node", "label", "d", "fit=yes").OK()
	// The number tells this workload from any other on the machine.
	length := strconv.Itoa(1_000_000 + d.PID())
	id := a.Detach(`echo begun; [ "$CLOOP_NODE" != d ] || exec sleep `+length, "--label", "fit=yes", "--on-lost", "fence", "--lost-after", "8s")
	rig.Eventually(t, "the workload runs", func() bool { return rig.CountProcesses("sleep", length) == 1 })
	a.CLI("node", "label", "a", "fit=yes").OK()
	s.Isolate(d.Host)
	d.setClock(time.Now().Add(-year))
	for _, voter := range all[:3] {
		voter.setClock(time.Now().Add(time.Hour))
	}
	a.AwaitRun(id, "starts again", func(r *api.Run) bool { return len(r.Attempts) == 2 })
	rig.MustEqual(t, "workloads left on the cut-off node", rig.CountProcesses("sleep", length), 0)
	a.AwaitRun(id, "exits", func(r *api.Run) bool { return r.State == policy.Exited })
}
