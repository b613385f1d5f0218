//go:build linux

package egress

import (
	"fmt"
	"strings"
	"testing"

	"github.com/cloopd/cloopd/test/rig"
)

func TestAnInterfaceIsLentAndReturned(t *testing.T) {
	s := newSite(t)
	allow := []string{"--allow-interface", "bench*", "--allow-interface", "eth0"}
	s.up(allow...)
	s.world.Sh(fmt.Sprintf("ip link add bench up type veth peer name bench0 netns %d; ip route add 172.31.9.0/24 dev bench table local; ip addr add 172.31.9.1/24 dev bench", s.PID()))
	s.host.Sh("ip link set bench0 up mtu 1400; ip addr add 172.31.9.7/24 dev bench0")
	describe := func() string {
		return s.host.Sh(`ip -4 -o addr show bench0 2>&1 | cut -d: -f2-; ip link show bench0 2>&1 | grep -o '[<,]UP\|mtu [0-9]*\|alias.*' || true`)
	}
	before := describe()

	s.CLI("grant", "interface", "other", "--project", "p", "--node", "a", "--source", "wlan0").Exits(1, "--allow-interface wlan0")
	s.CLI("grant", "interface", "uplink", "--project", "q", "--node", "a", "--source", "eth0").OK()
	s.run("true", "--project", "q").Exits(125, "default route")

	s.CLI("grant", "interface", "bench", "--project", "p", "--node", "a", "--source", "bench0", "--target", "eth0", "--address", "172.31.9.2/24", "--mtu", "1300").OK()
	for range 2 {
		s.reaches([]string{"172.31.9.1/80"}, []string{public4 + "/80"}, "--project", "p")
		if after := describe(); after != before {
			t.Fatalf("once the run had ended:\n%s\nwas:\n%s", after, before)
		}
	}
	s.reaches([]string{"172.31.9.1/80", public4 + "/80"}, []string{private4 + "/80"}, "--project", "p", "--network", "public")

	id := s.Detach("ip link show eth0; sleep 600", "--project", "p")
	if s.AwaitLog(id, "mtu 1300"); strings.Contains(s.host.Sh("ip link"), "bench0") {
		t.Fatal("the host still has the interface")
	}
	s.PowerOff()
	s.Up(allow...)
	rig.Eventually(t, "the interface is back", func() bool { return describe() == before })
}
