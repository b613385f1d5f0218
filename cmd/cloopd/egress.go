package main

import (
	"fmt"
	"net/netip"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/cloopd/cloopd/drivers/network"
	"github.com/cloopd/cloopd/policy"
)

func (c *cli) egressCommand() *cobra.Command {
	egress := new(policy.Egress)
	var to, ports []string
	grant := c.granting("grant", "Let a project's runs reach addresses and hosts with --network NAME, private ones too", &policy.Grant{Egress: egress}, func() (err error) {
		if egress.Ranges, err = readRanges(to); err == nil {
			egress.Ports, err = parsePorts(ports)
		}
		return err
	})
	grant.Flags().StringSliceVar(&to, "to", nil, "an address, a `range` such as 10.1.0.0/16, or @FILE with one a line")
	grant.Flags().StringSliceVar(&egress.Hosts, "host", nil, "a `name` such as db.example.com:5432 or *.example.com, reached through the door")
	grant.Flags().StringSliceVar(&ports, "port", nil, "allow only TCP and UDP to this `port`, or FROM-TO")
	grant.Flags().BoolVar(&egress.Public, "public", false, "also allow the public Internet, on any port")
	grant.Flags().Var(sizeFlag(&egress.Quota), "quota", "let an attempt send and receive this much, such as 10g, and only through the door")
	return parent("egress", "Grant ways out of a box, and see what the firewall makes of them", grant, c.firewallCommand())
}

// readRanges reads the values of --to.
func readRanges(values []string) (ranges []netip.Prefix, err error) {
	for _, value := range values {
		path, inFile := strings.CutPrefix(value, "@")
		if inFile {
			if value, err = readText(path, 4*policy.MiB); err != nil {
				return nil, err
			}
		}
		some, line, err := parseRanges(value)
		if err != nil && inFile {
			return nil, policy.Refuse(policy.Invalid, "line %d of %s: %v", line, path, err)
		} else if err != nil {
			return nil, policy.Refuse(policy.Invalid, "%v", err)
		}
		ranges = append(ranges, some...)
	}
	return ranges, nil
}

// parseRanges reads addresses and ranges with spaces, commas or line ends between, and comments after #.
func parseRanges(text string) (ranges []netip.Prefix, line int, err error) {
	for row := range strings.SplitSeq(unixLines(text), "\n") {
		line++
		row, _, _ = strings.Cut(row, "#")
		for _, word := range strings.Fields(strings.ReplaceAll(row, ",", " ")) {
			prefix, err := netip.ParsePrefix(word)
			if addr, plain := netip.ParseAddr(word); plain == nil && addr.Zone() == "" {
				prefix, err = netip.PrefixFrom(addr, addr.BitLen()), nil
			}
			if err != nil {
				return nil, line, fmt.Errorf("%.60q is not an address or a range such as 10.1.0.0/16", word)
			}
			ranges = append(ranges, prefix)
		}
	}
	return ranges, line, nil
}

func parsePorts(values []string) (ports []policy.PortRange, err error) {
	for _, value := range values {
		first, last, both := strings.Cut(strings.TrimSpace(value), "-")
		if !both {
			last = first
		}
		from, bad := strconv.ParseUint(first, 10, 16)
		to, worse := strconv.ParseUint(last, 10, 16)
		if bad != nil || worse != nil {
			return nil, policy.Refuse(policy.Invalid, "%.40q is not a port, or a range such as 8000-8099", value)
		}
		ports = append(ports, policy.PortRange{From: uint16(from), To: uint16(to)})
	}
	return ports, nil
}

// The exit statuses of egress firewall, which keeps a denial apart from its own failure.
const (
	exitDenied    exitStatus = 1
	exitNoVerdict exitStatus = 2
)

func (c *cli) firewallCommand() *cobra.Command {
	var name, project, check string
	var udp bool
	var cmd *cobra.Command
	cmd = command("firewall [--network public|none|GRANT --project NAME] [--check ADDR:PORT [--udp]]",
		"Print the rules for a network, or judge one address: exit 0 allowed, 1 denied, 2 no verdict", 0, 0, func([]string) error {
			checking := cmd.Flags().Changed("check")
			to, err := netip.ParseAddrPort(check)
			switch granted := name != policy.NetworkPublic && name != policy.NetworkNone && name != policy.NetworkRegistries; {
			case checking && (err != nil || to.Port() == 0):
				return misuse(cmd, "--check takes an address and a port, such as 10.1.2.3:443 or [fd00::1]:443, and not %.80q", check)
			case udp && !checking:
				return misuse(cmd, "--udp goes with --check")
			case granted != (project != ""):
				return misuse(cmd, "--network is public, none, or the name of a grant together with --project")
			}
			egress, err := c.egressNamed(name, project)
			if err != nil {
				return err
			}
			if checking {
				return c.judge(egress, to, map[bool]string{false: "tcp", true: "udp"}[udp])
			}
			return c.printRules(name, egress)
		})
	cmd.Flags().SortFlags = false
	cmd.Flags().StringVar(&name, "network", policy.NetworkPublic, "public, none, or an egress grant's `name`")
	cmd.Flags().StringVar(&project, "project", "", "the `name` of the project that has the grant")
	cmd.Flags().StringVar(&check, "check", "", "judge a packet to `ADDR:PORT` from a box on this machine, without sending one")
	cmd.Flags().BoolVar(&udp, "udp", false, "the packet is UDP, not TCP")
	return cmd
}

// egressNamed returns what run --network NAME would allow. Only a grant needs the node.
func (c *cli) egressNamed(name, project string) (*policy.Egress, error) {
	if project == "" {
		return &policy.Egress{Public: name == policy.NetworkPublic}, nil
	}
	if err := c.connect(); err != nil {
		return nil, err
	}
	p, err := c.client.Project(c.ctx, project)
	if err != nil {
		return nil, err
	}
	for _, g := range p.Grants {
		if g.Name == name && g.Egress != nil {
			return g.Egress, nil
		}
	}
	return nil, policy.Refuse(policy.NotFound, "project %s has no egress grant named %.80q", p.Name, name).Hint("cloopd grant ls --project %s", p.Name)
}

func (c *cli) printRules(name string, egress *policy.Egress) error {
	shown := struct {
		Network string         `json:"network"`
		Egress  *policy.Egress `json:"egress"`
		Table   string         `json:"table,omitempty"`
		Rules   string         `json:"rules"`
	}{Network: name, Egress: egress, Rules: "# No packet leaves such a box, so it needs no rules.\n"}
	if packets := egress.Packets(); packets != nil {
		rules := network.Rules(packets.Compile())
		shown.Table, shown.Rules = rules.Table, rules.String()
	}
	return c.show(shown, func() { fmt.Print(shown.Rules) })
}

func (c *cli) judge(egress *policy.Egress, to netip.AddrPort, protocol string) error {
	around, err := network.Surroundings()
	if err != nil {
		return fmt.Errorf("list this machine's addresses: %w", err)
	}
	verdict := struct {
		To       netip.AddrPort `json:"to"`
		Protocol string         `json:"protocol"`
		policy.Passage
	}{to, protocol, egress.Compile().Evaluate(to, around)}
	if verdict.Allowed && egress.Packets() == nil {
		verdict.Allowed, verdict.Reason = false, verdict.Reason+", and a grant with a quota is reached only through the door"
	}
	err = c.show(verdict, func() {
		fmt.Printf("%s %s to %s: %s\n", map[bool]string{true: "allowed", false: "denied"}[verdict.Allowed], protocol, to, verdict.Reason)
	})
	if err == nil && !verdict.Allowed {
		return exitDenied
	}
	return err
}
