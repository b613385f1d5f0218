//go:build linux

package field

import (
	"testing"

	"github.com/cloopd/cloopd/test/netlab"
)

func TestDialOutOnly(t *testing.T) {
	s := newSite(t)
	a, b := s.voter("a", s.Host()), s.worker("b", s.HostBehind(netlab.Symmetric))
	exchange(a, b)
	a.awaitPath(b, "direct")
	b.awaitPath(a, "direct")

	// The router gets a new address under a run.
	j := a.begin(b)
	b.Readdress()
	j.finish()
}

func TestRelayUntilADirectPathOpens(t *testing.T) {
	s := newSite(t)
	s.voter("a", s.Host())
	b, c := s.worker("b", s.HostBehind(netlab.Symmetric)), s.worker("c", s.HostBehind(netlab.Symmetric))
	exchange(b, c)
	j := b.begin(c)
	b.awaitPath(c, "relay")
	c.awaitPath(b, "relay")
	b.SetNAT(netlab.Cone)
	c.SetNAT(netlab.Cone)
	b.Readdress() // as after a restart of the router, which forgets its flows
	c.Readdress()
	b.awaitPath(c, "direct")
	j.finish()
}

func TestPunchesInTheFamilyThatTheVoterDoesNotSee(t *testing.T) {
	s := newSite(t)
	s.voter("a", s.Host())
	both, only4 := s.HostBehind(netlab.Cone), s.HostBehind(netlab.Cone)
	both.RemoveIPv4()
	only4.RemoveIPv6()
	b, c := s.worker("b", both), s.worker("c", only4)
	b.RestoreIPv4() // its connection to a stays on IPv6
	j := b.begin(c)
	b.awaitPath(c, "direct")
	j.finish()
}

func TestVotersBehindNATElectThroughAWorker(t *testing.T) {
	s := newSite(t)
	v := s.voters(s.Host(), s.HostBehind(netlab.Symmetric), s.HostBehind(netlab.Symmetric))
	d := s.worker("d", s.Host())
	exchange(v[1], v[2])
	for _, voter := range v {
		d.awaitPath(voter, "direct")
	}
	v[0].PowerOff()
	s.Settle()
	v[1].awaitPath(v[2], "relay")
	d.begin(v[1]).finish()
}
