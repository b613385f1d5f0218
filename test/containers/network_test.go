//go:build linux

package containers

import (
	"net"
	"net/http"
	"testing"

	"github.com/cloopd/cloopd/test/need"
	"github.com/cloopd/cloopd/test/netlab"
	"github.com/cloopd/cloopd/test/rig"
)

// gateway returns a node that shares a lab's host with Docker and its rules. Every other address is a mock that answers on port 80.
func gateway(t testing.TB) (a *rig.Node, own *need.Engines, host *netlab.Host) {
	need.Root(t)
	host, world := netlab.New(t).Gateway()
	for _, h := range []*netlab.Host{host, world} {
		rig.Check(t, h.Do(func() error {
			listener, err := net.Listen("tcp4", ":80")
			if err == nil {
				server := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write([]byte("reached\n")) })}
				go func() { _ = server.Serve(listener) }()
				t.Cleanup(func() { server.Close() })
			}
			return err
		}))
	}
	own = &need.Engines{Launch: host.Start}
	t.Cleanup(own.Stop)
	own.Env(t)
	// Docker does the first on a machine that did not forward before, and cloopd then asks for the rest.
	host.Sh("iptables -P FORWARD DROP; iptables -I FORWARD -i cloop-+ -j ACCEPT; iptables -I FORWARD -o cloop-+ -j ACCEPT")
	return nodeOn(t, own, "docker", "", "--allow-interface", "bench0"), own, host
}

func TestNetwork(t *testing.T) {
	t.Parallel()
	a, _, host := gateway(t)
	const public, private = "wget -qO- http://44.1.1.1/", "wget -qO- http://10.9.9.9/"
	run(a, public).Exits(1)
	if out := run(a, public+"; "+private+"; wget -qO- http://"+host.IP().String()+"/; :", "--network", "public").OK(); out != "reached" {
		t.Errorf("of a public address, a private one and the node, it got %q", out)
	}
	fetch := func(setup, network string) *rig.Command {
		repo := repository(t, "image: "+need.Image+"\nsetup: ['"+setup+" >/fetched']\n")
		return a.CLI("run", "--network", network, "--", "sh", "-c", "cat /fetched; "+public).In(repo)
	}
	fetch(public, "none").Exits(125, "setup command 1", "--network public")
	fetch(private, "public").Exits(125, "setup command 1")
	if out := fetch(public, "public").OK(); out != "reached\nreached" {
		t.Errorf("the setup and the command got %q", out)
	}
	host.Sh("ip link add bench type veth peer name bench0")
	a.CLI("grant", "interface", "bench", "--project", "p", "--node", "a", "--source", "bench0", "--target", "eth0", "--address", "172.31.9.2/24").OK()
	rig.Contains(t, run(a, "ip address show eth0", "--project", "p").OK(), "172.31.9.2/24")
	rig.Contains(t, host.Sh("ip link"), "bench0@")
	rig.Eventually(t, "nothing is left", func() bool { return host.Sh("(nft list tables; ip -o link) | grep cloop || :") == "" })
}
