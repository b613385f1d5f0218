package network

import (
	"fmt"
	"net/netip"
	"os"
	"strings"

	"github.com/cloopd/cloopd/policy"
)

const (
	dnsPort uint16 = 53
	// relayPort is where the relay listens on the host's end of a link. A resolver of the host may hold port 53 there.
	relayPort uint16 = 17453
)

// resolverConfig is what matters of a resolv.conf.
type resolverConfig struct {
	servers []netip.AddrPort
	// settings are the lines that a box takes over as they are.
	settings []string
}

func hostResolverConfig() resolverConfig {
	text, _ := os.ReadFile("/etc/resolv.conf") // without one, the defaults hold
	return parseResolverConfig(string(text))
}

func parseResolverConfig(text string) (c resolverConfig) {
	for line := range strings.Lines(text) {
		if comment := strings.IndexAny(line, "#;"); comment >= 0 {
			line = line[:comment]
		}
		words := strings.Fields(line)
		if len(words) < 2 {
			continue
		}
		switch words[0] {
		case "nameserver":
			if addr, err := netip.ParseAddr(words[1]); err == nil {
				c.servers = append(c.servers, netip.AddrPortFrom(addr, dnsPort))
			}
		case "search", "domain", "options":
			c.settings = append(c.settings, strings.Join(words, " "))
		}
	}
	if c.servers == nil {
		c.servers = []netip.AddrPort{netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), dnsPort)}
	}
	return c
}

// ResolvConf returns the /etc/resolv.conf of a box. With the public Internet it names the node's relay. Without,
// queries would be a way out that nobody granted, so it names only those of the host's resolvers that are granted.
func ResolvConf(e policy.Egress) []byte { return hostResolverConfig().forBox(e.Compile()) }

func (c resolverConfig) forBox(f *policy.Filter) (text []byte) {
	if f.Resolver.IsValid() {
		c.servers = []netip.AddrPort{f.Resolver}
	}
	for _, server := range c.servers {
		if f.Evaluate(server, policy.Surroundings{}).Allowed {
			text = fmt.Appendln(text, "nameserver", server.Addr())
		}
	}
	if text == nil {
		return []byte("# This box's network includes no resolver.\n")
	}
	for _, line := range c.settings {
		text = fmt.Appendln(text, line)
	}
	return text
}
