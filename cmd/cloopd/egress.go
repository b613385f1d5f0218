package main

import (
	"fmt"
	"net/netip"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/cloopd/cloopd/policy"
)

func (c *cli) egressCommand() *cobra.Command {
	egress := new(policy.Egress)
	var to, ports []string
	grant := c.granting("grant", "Let a project's runs reach addresses with --network NAME, private ones too", &policy.Grant{Egress: egress}, func() (err error) {
		if egress.Ranges, err = readRanges(to); err == nil {
			egress.Ports, err = parsePorts(ports)
		}
		return err
	})
	grant.Flags().StringSliceVar(&to, "to", nil, "an address, a `range` such as 10.1.0.0/16, or @FILE with one a line")
	grant.Flags().StringSliceVar(&ports, "port", nil, "allow only TCP and UDP to this `port`, or FROM-TO")
	grant.Flags().BoolVar(&egress.Public, "public", false, "also allow the public Internet, on any port")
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

func (c *cli) firewallCommand() *cobra.Command {
	return command("firewall", "Print the rules", 0, 0, func([]string) error { return nil })
}
