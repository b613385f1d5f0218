//go:build linux

package egress

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/cloopd/cloopd/node/datadir"
	"github.com/cloopd/cloopd/test/need"
	"github.com/cloopd/cloopd/test/netlab"
	"github.com/cloopd/cloopd/test/rig"
)

func TestARunHasTheNetworkThatItAsksFor(t *testing.T) {
	s := newSite(t).up()
	public, private := []string{public4 + "/80", public6 + "/80"}, []string{private4 + "/443", private6 + "/443", own + "/443"}
	others := []string{private4 + "/80", private6 + "/80", own + "/80", s.host.IP().String() + "/443"}
	s.reaches(nil, slices.Concat(public, private))
	s.reaches(public, slices.Concat(private, others), "--network", "public")

	s.run("true", "--project", "p", "--network", "lab").Exits(125, "no egress grant named lab")
	file := filepath.Join(s.Mesh.Dir, "ranges")
	rig.Check(t, os.WriteFile(file, []byte("# the lab\r\n10.1.0.0/16\r\nfd00:1::/32\r\n"), 0o644))
	s.CLI("egress", "grant", "lab", "--project", "p", "--to", "@"+file, "--to", own, "--port", "443").OK()
	s.reaches(private, slices.Concat(public, others), "--project", "p", "--network", "lab")
	s.reaches(nil, private, "--project", "p")

	s.CLI("egress", "grant", "both", "--project", "p", "--to", "10.1.0.0/16,fd00:1::/32,"+own, "--port", "443", "--public").OK()
	s.reaches(slices.Concat(public, private), others, "--project", "p", "--network", "both")
	s.awaitClean()
}

func TestBoxesCannotReachEachOther(t *testing.T) {
	s := newSite(t).up()
	s.CLI("egress", "grant", "all", "--project", "p", "--to", "0.0.0.0/0,::/0").OK()
	flags := []string{"--project", "p", "--network", "all"}
	const server = `import socket
s = socket.create_server(("", 8080), family=socket.AF_INET6, dualstack_ipv6=True)
print("listening", flush=True)
while True: s.accept()[0].send(b"hello\n")`
	run := s.run("hostname -I; python3 -c '"+server+"'", flags...).Await("listening")
	var closed []string
	for addr := range strings.FieldsSeq(strings.TrimSuffix(run.Out(), "listening\n")) {
		closed = append(closed, addr+"/8080")
		check := s.CLI("egress", "firewall", "--network", "all", "--project", "p", "--check", "["+addr+"]:8080")
		if !strings.Contains(addr, ":") {
			check.Args[len(check.Args)-1] = addr + ":8080"
		}
		if rig.Check(t, s.host.Do(func() error { check.Go(); return nil })); check.Code() != 1 || !strings.Contains(check.Out(), "is a box") {
			t.Errorf("--check says %s%s", check.Out(), check.Err())
		}
	}
	if len(closed) != 2 {
		t.Fatalf("the box has the addresses %s", closed)
	}
	s.reaches([]string{private4 + "/80"}, closed, flags...)

	s.CLI("grant", "revoke", "all", "--project", "p").OK()
	if run.Code() != 137 {
		t.Errorf("revoking ended the run with %d: %s", run.Code(), run.Err())
	}
	s.awaitClean()
}

func TestACeilingBoundsTheNetwork(t *testing.T) {
	s := newSite(t).up()
	s.CLI("egress", "grant", "lab", "--project", "p", "--to", private4).OK()
	s.CLI("project", "set", "p", "--max-network", "public").OK()
	s.run("true", "--project", "p", "--network", "lab").Exits(125, "ceiling of project p")
	s.reaches([]string{public4 + "/80"}, []string{private4 + "/80"}, "--project", "p", "--network", "public")
	s.CLI("executor", "set", "a/sandbox", "--max-network", "none").OK()
	s.run("true", "--network", "public").Exits(125, "a/sandbox", "network")
}

func TestTheNetworkOutlivesTheDaemon(t *testing.T) {
	s := newSite(t).up()
	script := fmt.Sprintf("echo begun; %s; cat < /dev/tcp/%s/80; cat < /dev/tcp/%s/80 || echo denied", s.Mesh.Gate("go"), public4, private4)
	id := s.CLI("run", "-d", "--network", "public", "--", "bash", "-c", script).OK()
	s.AwaitLog(id, "begun")
	s.Kill()
	s.Mesh.Open("go")
	s.Up().AwaitLog(id, "begun\nhello\ndenied\n")
	s.awaitClean()
}

func TestAHostInTheWayIsNamedUntilItIsFixed(t *testing.T) {
	s := newSite(t)
	s.host.Sh("sysctl -w net.ipv4.ip_forward=0; iptables -P FORWARD DROP")
	s.up().reaches(nil, []string{public4 + "/80"})
	for _, fix := range []string{"sysctl -w net.ipv4.ip_forward=1", "iptables -I FORWARD -i cloop-+ -j ACCEPT && iptables -I FORWARD -o cloop-+ -j ACCEPT"} {
		rig.Eventually(t, "a refusal with "+fix, func() bool {
			run := s.run("true", "--network", "public", "--direct")
			return run.Code() == 125 && strings.Contains(run.Err(), "run: "+fix)
		})
		s.host.Sh(fix)
	}
	rig.Eventually(t, "a run with a network", func() bool { return s.run("true", "--network", "public", "--direct").Code() == 0 })
	s.reaches([]string{public4 + "/80"}, []string{private4 + "/80"}, "--network", "public")
}

func TestAnOrdinaryUsersNodeRefusesByName(t *testing.T) {
	const nobody = 65534
	s := newSite(t)
	rig.Check(t, os.Mkdir(s.Dir, 0o700))
	rig.Check(t, os.Chown(s.Dir, nobody, nobody))
	s.Env = []string{"HOME=" + s.Dir}
	s.wrap("setpriv", "--reuid=65534", "--regid=65534", "--clear-groups")
	s.up("--allow-interface", "bench*").run("true").OK()
	s.reaches(nil, []string{public4 + "/80"}, "--network", "public") // it has only the door
	s.run("true", "--network", "public", "--direct").Exits(125, "a/sandbox", "CAP_NET_ADMIN", "as root")
	s.CLI("grant", "interface", "bench", "--project", "p", "--node", "a", "--source", "bench0").OK()
	s.run("true", "--project", "p").Exits(125, "a/sandbox", "interfaces", "CAP_NET_ADMIN")
}

// BenchmarkRun times whole runs through the command line, with and without a network.
func BenchmarkRun(b *testing.B) {
	need.Root(b)
	host, _ := netlab.New(b).Gateway()
	n := rig.New(b).Add("a")
	n.Launch = host.Start
	n.Enter(true).Mesh.Settle()
	for _, network := range []string{"none", "public"} {
		b.Run(network, func(b *testing.B) {
			for b.Loop() {
				n.CLI("run", "--network", network, "--", "true").OK()
			}
		})
	}
	b.Run("public-after-teardown", func(b *testing.B) {
		for b.Loop() {
			n.CLI("run", "--network", "public", "--", "true").OK()
			b.StopTimer()
			rig.Eventually(b, "the teardown", func() bool {
				left, _ := filepath.Glob(filepath.Join(n.Dir, datadir.AttemptsDir, "*", "network-*"))
				return left == nil
			})
			b.StartTimer()
		}
	})
}
