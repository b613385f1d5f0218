//go:build linux

package field

import (
	"slices"
	"testing"
	"time"

	"github.com/cloopd/cloopd/node/mesh"
	"github.com/cloopd/cloopd/policy"
	"github.com/cloopd/cloopd/test/netlab"
	"github.com/cloopd/cloopd/test/rig"
)

func TestAllVotersMove(t *testing.T) {
	t.Parallel()
	for _, findable := range []string{"by mDNS", "by a worker that stayed", "by a voter that kept one address"} {
		t.Run(findable, func(t *testing.T) {
			s := newSite(t)
			v := s.voters(s.Host(), s.Host(), s.Host())
			d := s.worker("d", s.Host())
			for _, m := range v {
				m.Stop()
			}
			if findable != "by a worker that stayed" {
				d.Stop()
				d.Readdress()
			}
			for i, m := range v {
				m.BlockMDNS(findable != "by mDNS")
				if findable == "by a voter that kept one address" && i == 2 {
					m.RemoveIPv4()
				} else {
					m.Readdress()
				}
			}
			for _, m := range append(v, d) {
				if !m.Alive() {
					m.Up()
				}
			}
			s.Settle()
			d.begin(v[0]).finish()
			rig.Eventually(t, "the roster has a's new address", func() bool { return slices.Contains(s.Member("a").Addrs, v[0].Addr(port)) })
			s.worker("e", s.Host())
		})
	}
}

func TestAdvertiseAForwardedPort(t *testing.T) {
	s := newSite(t)
	host, dead := s.HostBehind(netlab.Symmetric), s.Host()
	host.Forward(443, port)
	s.Isolate(dead)
	a := s.voter("a", host, "--advertise", dead.Addr(port), "--advertise", host.Addr(443))
	invite := a.CLI("invite").OK()
	token, err := mesh.ParseToken(invite)
	rig.Check(t, err)
	rig.MustEqual(t, "the invite's first addresses", token.Addrs[:2], []string{dead.Addr(port), host.Addr(443)})

	b := s.machine("b", s.HostBehind(netlab.Symmetric))
	b.Up("--join", invite)
	s.Settle()
	exchange(a, b)
	b.awaitPath(a, "direct")
}

func TestInviteOutlivesTheNodeThatMadeIt(t *testing.T) {
	s := newSite(t)
	v := s.voters(s.Host(), s.Host(), s.Host())
	invite := v[0].CLI("invite").OK()
	v[0].PowerOff()
	d := s.machine("d", s.HostBehind(netlab.Cone))
	d.Up("--join", invite)
	s.Settle()
	d.begin(v[1]).finish()
}

func TestHalvesOfALongPartitionMerge(t *testing.T) {
	s := newSite(t)
	v := s.voters(s.Host(), s.Host(), s.Host())
	d, e := s.worker("d", s.Host()), s.worker("e", s.Host())
	across := d.begin(e)
	s.Partition([]*netlab.Host{v[0].Host, e.Host}, []*netlab.Host{v[1].Host, v[2].Host, d.Host})
	rig.Eventually(t, "the larger half gives up on the other", func() bool {
		return d.status().Quorum && d.sees(v[0]).State == policy.Unreachable && d.sees(e).State == policy.Unreachable
	})
	d.begin(v[1]).finish()
	e.CLI("run", "--", "true").Exits(125, "no quorum")
	// The length is the fault: every connection has closed, and gossip has buried the other half.
	time.Sleep(30 * time.Second)
	s.Heal()
	s.Settle()
	across.finish()
	for _, m := range append(v, d, e) {
		rig.Eventually(t, m.Name+" is ready", func() bool { return e.sees(m).State == policy.Ready })
	}
	e.begin(d).finish()
}
