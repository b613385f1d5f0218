//go:build linux

package field

import (
	"flag"
	"fmt"
	"testing"
	"time"

	"github.com/cloopd/cloopd/test/netlab"
	"github.com/cloopd/cloopd/test/rig"
)

func TestLongLossyLinks(t *testing.T) {
	s := newSite(t)
	v := s.voters(s.Host(), s.Host(), s.Host())
	d := s.worker("d", s.Host())
	// With fail, a node that is wrongly given up shows as a lost run.
	long := v[0].begin(d, "--on-lost", "fail")
	late := s.Host()
	for _, host := range []*netlab.Host{v[0].Host, v[1].Host, v[2].Host, d.Host, late} {
		// A packet crosses two links, so a round trip is 300 ms, and 5% are lost each way.
		host.SetDelay(75 * time.Millisecond)
		host.SetLoss(0.025)
	}
	rig.Eventually(t, "status shows the round trip", func() bool { return d.sees(v[0]).RTTMillis > 250 })
	s.Settle()
	e := s.worker("e", late)
	jobs := []*job{d.begin(v[1], "--on-lost", "fail"), v[2].begin(e, "--on-lost", "fail"), long}
	for _, j := range jobs {
		j.finish()
	}
}

func TestFullLinkCausesNoElection(t *testing.T) { fillLink(t, 1<<20) }

func TestFullSlowLinkCausesNoElection(t *testing.T) { fillLink(t, 128<<10) }

func fillLink(t *testing.T, rate int) {
	s := newSite(t)
	v := s.voters(s.Host(), s.Host(), s.Host())
	d := s.worker("d", s.Host())
	before := s.Status()
	leader := v[before.Leader[0]-'a']
	// All of the leader's heartbeats share this link with a snapshot that leaves and a result that arrives.
	leader.SetRate(int64(rate))
	out := leader.CLI("run", "--node", d.Name, "--on-lost", "fail", "--", "true").In(repository(t, 4*rate)).Go()
	in := leader.CLI("run", "--node", d.Name, "--on-lost", "fail", "--", "sh", "-c", fmt.Sprintf("head -c %d /dev/urandom > made", 6*rate)).In(repository(t, 1)).Go()
	out.OK()
	in.Exits(0, "branch")
	after := s.Status()
	rig.MustEqual(t, "the leader and its term", []any{after.Leader, after.Term}, []any{before.Leader, before.Term})
}

var idle = flag.Duration("idle", 40*time.Second, "how long to count a metered node's traffic")

func TestMeteredNodeIdlesUnderOneMBAnHour(t *testing.T) {
	s := newSite(t)
	v := s.voters(s.Host(), s.Host(), s.Host(), s.Host(), s.Host())
	m := s.worker("m", s.HostBehind(netlab.Symmetric), "--metered")
	for _, voter := range v {
		m.awaitPath(voter, "direct")
	}
	last, since := m.Traffic(), time.Now()
	rig.Eventually(t, "the traffic of joining has ended", func() bool {
		if now := m.Traffic(); now != last {
			last, since = now, time.Now()
		}
		return time.Since(since) > 2*time.Second
	})
	began := time.Now()
	time.Sleep(*idle)
	perHour := float64(m.Traffic()-last) / time.Since(began).Hours() / 1e6
	if t.Logf("%.2f MB an hour", perHour); perHour >= 1 {
		t.Error("over the budget of 1 MB")
	}
	v[0].begin(m).finish()
}
