//go:build !arm

package network

import (
	"fmt"
	"strings"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
)

// A packet must pass every table on a hook, so another firewall that drops by default stops what ours allows.
// Its rules are not ours to change. This file reads them well enough to tell whether they let boxes through.

// direction is a set of the two kinds of packet that a box needs.
type direction uint8

const (
	outward direction = 1 << iota // from a box
	reply                         // back to it
)

// step is another firewall's rule. It holds for a kind of packet only if it is sure to match all of them.
type step struct {
	holds direction
	expr.Verdict
}

// neighbour is a hooked chain of another firewall.
type neighbour struct {
	name     string // for a person
	start    string
	forward  bool // and not input
	dropping bool // by its policy
	steps    func(chain string) []step
	// allow returns the command that accepts packets that come in from a box or, with reply, go out to one.
	allow func(direction) string
}

// fate follows one kind of packet through a chain. VerdictReturn means that the chain did not decide.
func (n *neighbour) fate(chain string, packet direction, visited map[string]bool) expr.VerdictKind {
	if visited[chain] {
		return expr.VerdictReturn
	}
	visited[chain] = true
	for _, s := range n.steps(chain) {
		if s.holds&packet == 0 {
			continue
		}
		switch s.Kind {
		case expr.VerdictAccept, expr.VerdictDrop, expr.VerdictReturn:
			return s.Kind
		case expr.VerdictJump, expr.VerdictGoto:
			if fate := n.fate(s.Chain, packet, visited); fate != expr.VerdictReturn || s.Kind == expr.VerdictGoto {
				return fate
			}
		}
	}
	return expr.VerdictReturn
}

// complaint says how the chain stops boxes and gives the fix, or is empty. The input hook carries their DNS queries.
func (n *neighbour) complaint() string {
	var fixes []string
	for _, packet := range []direction{outward, reply} {
		if packet == reply && !n.forward {
			break
		}
		if fate := n.fate(n.start, packet, map[string]bool{}); fate == expr.VerdictDrop || fate == expr.VerdictReturn && n.dropping {
			fixes = append(fixes, n.allow(packet))
		}
	}
	if fixes == nil {
		return ""
	}
	return fmt.Sprintf("the firewall chain %s drops by default; run: %s", n.name, strings.Join(fixes, " && "))
}

// obstacle returns the complaint about the first chain that stops boxes, or "".
func obstacle(ipv6 bool) (string, error) {
	c, err := dialFirewall()
	if err != nil {
		return "", err
	}
	defer func() { _ = hangUp(c) }()
	if _, err := c.GetGen(); err != nil {
		return "", err
	}
	chains, err := c.ListChains()
	if err != nil {
		return "", err
	}
	neighbours := legacyNeighbours(ipv6)
	for _, chain := range chains {
		if n, ok := neighbourOf(c, chain, ipv6); ok {
			neighbours = append(neighbours, n)
		}
	}
	for _, n := range neighbours {
		if complaint := n.complaint(); complaint != "" {
			return complaint, nil
		}
	}
	return "", nil
}

func neighbourOf(c *nftables.Conn, chain *nftables.Chain, ipv6 bool) (n neighbour, ok bool) {
	t := chain.Table
	family := map[nftables.TableFamily]string{nftables.TableFamilyINet: "inet", nftables.TableFamilyIPv4: "ip", nftables.TableFamilyIPv6: "ip6"}[t.Family]
	if family == "" || family == "ip6" && !ipv6 || isOurs(t) || chain.Hooknum == nil {
		return n, false
	}
	n = neighbour{
		name: family + " " + t.Name + " " + chain.Name, start: chain.Name,
		forward: *chain.Hooknum == *nftables.ChainHookForward, dropping: chain.Policy != nil && *chain.Policy == nftables.ChainPolicyDrop,
	}
	n.steps = func(name string) (steps []step) {
		rules, _ := c.GetRules(t, &nftables.Chain{Name: name}) // it may have just gone
		for _, r := range rules {
			steps = append(steps, stepOf(r.Exprs))
		}
		return steps
	}
	switch {
	case t.Name == "firewalld":
		n.allow = func(direction) string { return "firewall-cmd --zone=trusted --add-interface=" + prefix + "+" }
	case family != "inet" && t.Name == "filter" && (chain.Name == "FORWARD" || chain.Name == "INPUT"):
		n.allow = iptablesFix(family+"tables", chain.Name)
	default:
		n.allow = func(d direction) string {
			return fmt.Sprintf(`nft 'insert rule %s %sifname "%s*" accept'`, n.name, d.letter(), prefix)
		}
	}
	return n, n.forward || *chain.Hooknum == *nftables.ChainHookInput && family != "ip6"
}

func iptablesFix(program, chain string) func(direction) string {
	return func(d direction) string {
		return fmt.Sprintf("%s -I %s -%s %s+ -j ACCEPT", program, chain, d.letter(), prefix)
	}
}

// letter says which interface of a packet is the box's: the one in, or the one out.
func (d direction) letter() string {
	if d == reply {
		return "o"
	}
	return "i"
}

// coversBoxes reports whether a pattern, an interface's name without its closing NUL, matches every box's link.
func coversBoxes(pattern []byte) bool { return strings.HasPrefix(prefix, string(pattern)) }

func stepOf(exprs []expr.Any) step {
	s := step{holds: outward | reply, Verdict: expr.Verdict{Kind: expr.VerdictContinue}}
	var loaded direction // whose box's link is in the register
	stateful := false
	for _, e := range exprs {
		switch e := e.(type) {
		case *expr.Counter, *expr.Log:
		case *expr.Meta:
			loaded = map[expr.MetaKey]direction{expr.MetaKeyIIFNAME: outward, expr.MetaKeyOIFNAME: reply}[e.Key]
			s.holds &= loaded
		case *expr.Ct:
			if stateful, loaded = true, 0; e.Key != expr.CtKeySTATE {
				s.holds = 0
			}
		case *expr.Cmp, *expr.Bitwise, *expr.Lookup:
			if cmp, ok := e.(*expr.Cmp); (loaded != 0 || !stateful) && (!ok || loaded == 0 || cmp.Op != expr.CmpOpEq || !coversBoxes(cmp.Data)) {
				s.holds = 0
			}
		case *expr.Match:
			s.holds, stateful = s.holds&extensionHolds(e.Name), stateful || e.Name != "comment"
		case *expr.Verdict:
			s.Verdict = *e
		case *expr.Reject:
			s.Kind = expr.VerdictDrop
		case *expr.Target:
			if e.Name == "REJECT" {
				s.Kind = expr.VerdictDrop
			}
		default:
			s.holds = 0
		}
	}
	return s.given(stateful)
}

// extensionHolds returns the packets that a match of iptables may be taken to hold for.
func extensionHolds(name string) direction {
	return map[string]direction{"comment": outward | reply, "conntrack": reply, "state": reply}[name]
}

// given narrows a rule that looks at a flow's state. One that accepts is taken to be for established flows.
func (s step) given(stateful bool) step {
	if stateful {
		if s.holds &= reply; s.Kind != expr.VerdictAccept {
			s.holds = 0
		}
	}
	return s
}
