//go:build linux

package field

import (
	"strings"
	"testing"

	"github.com/cloopd/cloopd/drivers"
	"github.com/cloopd/cloopd/policy"
	"github.com/cloopd/cloopd/test/rig"
)

func TestCopyOfADataFolderExits(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"worker", "follower", "leader", "only voter"} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t)
			var v []*machine
			if name == "only voter" {
				v = s.voters(s.Host())
			} else {
				v = s.voters(s.Host(), s.Host(), s.Host())
			}
			original := s.worker("d", s.Host())
			user, leader := original, s.Leader()
			for _, m := range v {
				if name != "worker" && (m.Node == leader) == (name != "follower") {
					original = m
				}
			}
			j := user.begin(original, "--on-lost", "fail")
			clone := s.machine(original.Name, s.Host())
			// Files come and go under the copy, as they do under a snapshot.
			rig.Sh(t, s.Dir, "cp -a "+original.Dir+" "+clone.Dir+" || test -e "+clone.Dir)
			// A service manager starts it again.
			for range 2 {
				clone.Spawn()
				rig.MustEqual(t, "the copy's exit code", clone.ExitCode(), 1)
			}
			for _, text := range []string{"is a copy of the data folder of " + original.Name, "cloopd up --join"} {
				rig.MustEqual(t, "times that it said "+text, strings.Count(clone.Log(), text), 2)
			}
			rig.MustEqual(t, "the original runs", original.Alive(), true)
			j.finish()
			rig.Eventually(t, "the original is ready at its own address", func() bool {
				n := s.Member(original.Name)
				return n.State == policy.Ready && n.Addrs[0] == original.Addr(port)
			})

			rig.Check(t, drivers.RemoveAll(clone.Dir))
			clone.Name = "afresh"
			user.begin(s.enter(clone, false)).finish()
		})
	}
}
