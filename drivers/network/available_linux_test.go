//go:build !arm

package network

import (
	"net/netip"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/cloopd/cloopd/test/need"
)

func (s *site) unavailable() (egress string) {
	must(s.t, s.node.Do(func() error { egress, _ = Unavailable(); return nil }))
	return egress
}

func TestTheFirewallIsReachedWithManyFilesOpen(t *testing.T) {
	s := newSite(t)
	before := s.unavailable()
	for range 3 {
		for range 1100 {
			file, err := os.Open(os.DevNull)
			must(t, err)
			t.Cleanup(func() { file.Close() })
		}
		if now := s.unavailable(); now != before {
			t.Fatalf("got %q, want %q", now, before)
		}
	}
}

// docker is the rules that Docker installs with a program such as iptables.
func docker(program string) string {
	return strings.ReplaceAll(`P -P FORWARD DROP; P -N DOCKER-USER; P -A DOCKER-USER -j RETURN; P -A FORWARD -j DOCKER-USER
		P -A FORWARD -o docker0 -m conntrack --ctstate RELATED,ESTABLISHED -j ACCEPT; P -A FORWARD -i docker0 ! -o docker0 -j ACCEPT`, "P -", program+" -")
}

func TestAnObstacleIsNamedUntilItsFixIsApplied(t *testing.T) {
	t.Parallel()
	for _, program := range []string{"iptables-nft", "iptables-legacy", "sysctl"} {
		if _, err := exec.LookPath(program); err != nil {
			need.Missing(t, "the program "+program)
		}
	}
	const forward, byUser = "nft 'table inet host { chain pass { type filter hook forward priority 0; ", "; P -I DOCKER-USER -i cloop+ -j ACCEPT; P -I DOCKER-USER -o cloop+ -m comment --comment x -j ACCEPT"
	for name, c := range map[string]struct{ setup, says string }{
		"no forwarding":       {"sysctl -w net.ipv4.ip_forward=0", "does not forward"},
		"docker":              {docker("iptables-nft"), "ip filter FORWARD"},
		"docker for IPv6":     {docker("ip6tables-nft"), "ip6tables -I FORWARD"},
		"old docker":          {docker("iptables-legacy"), "iptables-legacy FORWARD"},
		"old docker for IPv6": {docker("ip6tables-legacy"), "ip6tables-legacy FORWARD"},
		"half a fix":          {docker("iptables-nft") + "; iptables-nft -I FORWARD -i cloop-+ -j ACCEPT", "run: iptables -I FORWARD -o"},
		"closing reject":      {"iptables-nft -A FORWARD -j REJECT", "FORWARD"},
		"old closing reject":  {"iptables-legacy -A INPUT -p tcp --dport 22 -j ACCEPT; iptables-legacy -A INPUT -j REJECT", "INPUT"},
		"nft policy":          {forward + "policy drop; ct state established,related accept; }; }'", "inet host pass"},
		"nft reject":          {forward + "ct state invalid drop; reject; }; }'", "inet host pass"},
		"input":               {"nft 'table inet host { chain in { type filter hook input priority 0; policy drop; meta l4proto icmpv6 accept; }; }'", "inet host in"},
		"fixed another way":   {docker("iptables-nft") + strings.ReplaceAll(byUser, "P -", "iptables-nft -"), ""},
		"old, fixed too":      {docker("iptables-legacy") + strings.ReplaceAll(byUser, "P -", "iptables-legacy -"), ""},
		"harmless":            {forward + "ct state invalid drop; ip daddr 10.9.9.9 drop; iifname eth7 reject; }; }'; iptables-legacy -A FORWARD -d 10.9.9.9 -j DROP", ""},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newSite(t)
			b := s.box().connect(everything)
			s.node.Sh(c.setup)
			why := s.unavailable()
			if !strings.Contains(why, c.says) || (why == "") != (c.says == "") {
				t.Fatalf("got %q, want %q", why, c.says)
			}
			_, fix, _ := strings.Cut(why, "run: ")
			s.node.Sh(strings.ReplaceAll(fix, "tables -", "tables-nft -"))
			if why := s.unavailable(); why != "" {
				t.Fatalf("after %s: %s", fix, why)
			}
			if call(t, b.do, "tcp", outside) == "" || call(t, b.do, "udp", netip.MustParseAddrPort("[2a00:1::1]:80")) == "" {
				t.Errorf("nothing passes after %s", fix)
			}
		})
	}
}

func FuzzLegacySteps(f *testing.F) {
	entry := make([]byte, 152)
	entry[88], entry[90] = 112, 152
	f.Add(entry, 0)
	f.Fuzz(func(t *testing.T, entries []byte, at int) {
		for _, l := range legacies {
			if steps := l.steps(entries, at); len(steps)*l.selector > len(entries) {
				t.Fatalf("%d rules in %d bytes", len(steps), len(entries))
			}
		}
	})
}
