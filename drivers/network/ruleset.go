package network

import (
	"encoding/binary"
	"fmt"
	"strings"

	"go4.org/netipx"

	"github.com/cloopd/cloopd/policy"
)

// Ruleset is the table of one policy, without the boxes that use it. String prints it, and Connect installs it.
type Ruleset struct {
	// Table is named for what it holds, so that attempts share it exactly when their rules are the same.
	Table  string
	sets   []set
	chains []chain
}

const tableIDLen = 12

// The sets that hold a table's boxes: the host's end of each link, alone and with each address that may come through it.
const (
	setBoxes    = "boxes"
	setSources4 = "sources4"
	setSources6 = "sources6"
)

// The types of a set's keys.
const (
	keyLink    = "ifname"
	keyIPv4    = "ipv4_addr"
	keyIPv6    = "ipv6_addr"
	keyPort    = "inet_service"
	keySource4 = keyLink + " . " + keyIPv4
	keySource6 = keyLink + " . " + keyIPv6
)

type set struct {
	name, key string
	spans     []span
}

// span is an interval of a set, with both its ends in network byte order.
type span struct {
	text     string
	from, to []byte
}

type chain struct {
	name string
	// kind and hook are empty for a chain that only others lead to. Every hooked chain accepts by default,
	// because a drop by one table is final for the packets of all the others.
	kind, hook string
	priority   int32
	rules      []rule
}

type rule []term

// term is one phrase of nft's language, with the operand for its verb if it has one.
type term struct {
	phrase  string
	operand any
}

// The phrases.
const (
	fromSet       = "iifname @%s"
	notFromSet    = "iifname != @%s"
	toSet         = "oifname @%s"
	toPrefix      = `oifname "%s*"`
	source4InSet  = "iifname . ip saddr @%s"
	source6InSet  = "iifname . ip6 saddr @%s"
	address4InSet = "ip daddr @%s"
	address6InSet = "ip6 daddr @%s"
	address4Is    = "ip daddr %s"
	protocolIs    = "meta l4proto %s"
	portInSet     = "th dport @%s"
	portIs        = "th dport %d"
	icmp6TypeIs   = "icmpv6 type %d"
	isReply       = "ct direction reply"
	isInvalid     = "ct state invalid"
	isRedirected  = "ct status dnat"
	isNotLocal    = "fib daddr type != local"

	accept       = "accept"
	drop         = "drop"
	goTo         = "goto %s"
	rejectTCP    = "reject with tcp reset"
	rejectOthers = "reject with icmpx admin-prohibited"
	masquerade   = "masquerade"
	redirectTo   = "redirect to :%d"
)

// Rules returns the ruleset that enforces f.
func Rules(f *policy.Filter) *Ruleset {
	const solicitation, advertisement uint8 = 135, 136 // of IPv6 neighbours
	var (
		pass, discard, refuse = term{phrase: accept}, term{phrase: drop}, term{goTo, "refuse"}
		notOurs               = rule{{notFromSet, setBoxes}, pass}
		inbound               = rule{{toSet, setBoxes}, {goTo, "inbound"}}
		transports            = []term{{protocolIs, "tcp"}, {protocolIs, "udp"}}
	)
	r := &Ruleset{sets: []set{{name: setBoxes, key: keyLink}, {name: setSources4, key: keySource4}, {name: setSources6, key: keySource6}}}

	var granted, public, toRelay, relayed []rule
	for _, to := range r.addRanges("granted", f.Granted) {
		if len(f.Ports) == 0 {
			granted = append(granted, rule{to, pass})
			continue
		}
		for _, transport := range transports {
			granted = append(granted, rule{to, transport, {portInSet, "ports"}, pass})
		}
	}
	r.addPorts("ports", f.Ports)
	for _, to := range r.addRanges("public", f.Public) {
		public = append(public, rule{to, pass})
	}
	if f.Resolver.IsValid() {
		for _, transport := range transports {
			toRelay = append(toRelay, rule{{fromSet, setBoxes}, {address4Is, f.Resolver.Addr()}, transport, {portIs, f.Resolver.Port()}, {redirectTo, relayPort}})
			relayed = append(relayed, rule{{phrase: isRedirected}, transport, {portIs, relayPort}, pass})
		}
	}

	r.chains = []chain{
		{name: "refuse", rules: []rule{{transports[0], {phrase: rejectTCP}}, {{phrase: rejectOthers}}}},
		{name: "inbound", rules: []rule{{{phrase: isReply}, pass}, {refuse}}},
		{name: "granted", rules: append(granted, rule{refuse})},
		// Ahead of connection tracking, so that a forged packet cannot touch another's flow.
		{"sources", "filter", "prerouting", -300, []rule{notOurs, {{source4InSet, setSources4}, pass}, {{source6InSet, setSources6}, pass}, {discard}}},
		// Every packet from a box is judged, and not only a flow's first. One that is invalid would leave without masquerade.
		{"forward", "filter", "forward", 0, append(append([]rule{inbound, notOurs, {{toPrefix, prefix}, refuse}, {{phrase: isInvalid}, discard}},
			public...), rule{{goTo, "granted"}})},
		{"input", "filter", "input", 0, append(append([]rule{notOurs, {{icmp6TypeIs, solicitation}, pass}, {{phrase: isNotLocal}, discard}},
			relayed...), rule{{goTo, "granted"}})},
		{"output", "filter", "output", 0, []rule{{{toSet, setBoxes}, {icmp6TypeIs, advertisement}, pass}, inbound}},
		{"outside", "nat", "postrouting", 100, []rule{{{fromSet, setBoxes}, {phrase: masquerade}}}},
	}
	if toRelay != nil {
		r.chains = append(r.chains, chain{"names", "nat", "prerouting", -110, toRelay})
	}
	r.Table = prefix + policy.DeriveID(tableIDLen, r.String())
	return r
}

// addRanges adds a set for each IP version that has ranges, and returns the terms that match them.
func (r *Ruleset) addRanges(name string, ranges *netipx.IPSet) (matches []term) {
	sets := [...]set{{name: name + "4", key: keyIPv4}, {name: name + "6", key: keyIPv6}}
	for _, each := range ranges.Ranges() {
		s := &sets[0]
		if each.From().Is6() {
			s = &sets[1]
		}
		s.spans = append(s.spans, span{rangeText(each), each.From().AsSlice(), each.To().AsSlice()})
	}
	for i, phrase := range [...]string{address4InSet, address6InSet} {
		if sets[i].spans != nil {
			r.sets, matches = append(r.sets, sets[i]), append(matches, term{phrase, sets[i].name})
		}
	}
	return matches
}

func rangeText(r netipx.IPRange) string {
	if p, whole := r.Prefix(); whole {
		return p.String()
	}
	return r.String()
}

func (r *Ruleset) addPorts(name string, ports []policy.PortRange) {
	s := set{name: name, key: keyPort}
	for _, p := range ports {
		s.spans = append(s.spans, span{p.String(), portBytes(p.From), portBytes(p.To)})
	}
	if s.spans != nil {
		r.sets = append(r.sets, s)
	}
}

func portBytes(port uint16) []byte { return binary.BigEndian.AppendUint16(nil, port) }

// String returns the ruleset as a script for nft -f.
func (r *Ruleset) String() string {
	var b strings.Builder
	fmt.Fprintf(&b, "table inet %s {\n", r.Table)
	for _, s := range r.sets {
		fmt.Fprintf(&b, "\tset %s {\n\t\ttype %s\n", s.name, s.key)
		if s.spans != nil {
			b.WriteString("\t\tflags interval\n\t\telements = {\n")
			for _, each := range s.spans {
				b.WriteString("\t\t\t" + each.text + ",\n")
			}
			b.WriteString("\t\t}\n")
		}
		b.WriteString("\t}\n")
	}
	for _, c := range r.chains {
		fmt.Fprintf(&b, "\tchain %s {\n", c.name)
		if c.hook != "" {
			fmt.Fprintf(&b, "\t\ttype %s hook %s priority %d; policy accept;\n", c.kind, c.hook, c.priority)
		}
		for _, rule := range c.rules {
			fmt.Fprintf(&b, "\t\t%s\n", rule)
		}
		b.WriteString("\t}\n")
	}
	b.WriteString("}\n")
	return b.String()
}

func (r rule) String() string {
	words := make([]string, len(r))
	for i, t := range r {
		if words[i] = t.phrase; t.operand != nil {
			words[i] = fmt.Sprintf(t.phrase, t.operand)
		}
	}
	return strings.Join(words, " ")
}
