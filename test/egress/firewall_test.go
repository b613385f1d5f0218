//go:build linux

package egress

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/cloopd/cloopd/test/rig"
)

func TestCheckGivesItsVerdictWithoutANode(t *testing.T) {
	n := rig.New(t).Add("a")
	for _, c := range []struct {
		args string
		code int
		says string
	}{
		{"--check 44.1.1.1:443", 0, "allowed tcp to 44.1.1.1:443: 44.1.1.1 is on the public Internet"},
		{"--check [2a00::1]:53 --udp", 0, "allowed udp"},
		{"--check 10.0.0.1:22", 1, "denied tcp to 10.0.0.1:22: 10.0.0.1 is not public (private)"},
		{"--check 10.0.0.1:22 --json", 1, `"allowed": false`},
		{"--check 44.1.1.1:443 --network none", 1, "denied"},
		{"--network none", 0, "needs no rules"},
		{"--json", 0, `"table": "cloop-`},
		{"--check example.com:443", 2, "an address and a port"},
		{"--check 44.1.1.1", 2, "an address and a port"},
		{"--check=", 2, "an address and a port"},
		{"--udp", 2, "goes with --check"},
		{"--nonsense", 2, "unknown flag"},
		{"extra", 2, "one argument too many"},
		{"--network lab", 2, "--project"},
		{"--network lab --project p --check 10.0.0.1:22", 2, "no cloopd is running"},
	} {
		cmd := n.CLI(append([]string{"egress", "firewall"}, strings.Fields(c.args)...)...)
		if cmd.Code() != c.code || !strings.Contains(cmd.Out()+cmd.Err(), c.says) {
			t.Errorf("%s: exit %d: %s%s", c.args, cmd.Code(), cmd.Out(), cmd.Err())
		}
	}
}

func TestFirewallPrintsTheTableThatARunGets(t *testing.T) {
	s := newSite(t).up()
	s.CLI("egress", "grant", "lab", "--project", "p", "--to", "10.1.0.0/16", "--port", "8000-8099", "--public").OK()
	firewall := func(args ...string) *rig.Command {
		return s.CLI(append([]string{"egress", "firewall", "--project", "p", "--network"}, args...)...)
	}
	firewall("lab", "--check", "10.1.0.1:8099").Exits(0)
	firewall("lab", "--check", "10.1.0.1:8100").Exits(1)
	firewall("gone", "--check", "10.1.0.1:8099").Exits(2, "no egress grant")
	rules, file := firewall("lab").OK(), filepath.Join(s.Mesh.Dir, "rules")
	rig.Check(t, os.WriteFile(file, []byte(rules+"\n"), 0o644))
	s.host.Sh("nft -c -f " + file)
	s.AwaitLog(s.Detach("echo begun; sleep 600", "--project", "p", "--network", "lab"), "begun")
	if installed := s.host.Sh("nft list tables"); !strings.HasPrefix(rules, installed+" {") {
		t.Errorf("the host has %s, and the command printed\n%s", installed, rules)
	}
}
