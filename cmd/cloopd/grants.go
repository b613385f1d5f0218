package main

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/cloopd/cloopd/node/api"
	"github.com/cloopd/cloopd/policy"
)

func (c *cli) grantCommand() *cobra.Command {
	var project, node string
	var kill bool
	list := command("ls [--project NAME]", "List the grants", 0, 0, c.online(func([]string) error { return c.listGrants(project) }))
	list.Flags().StringVar(&project, "project", "", "only those of the project with this `name`")
	revoke := command("revoke NAME --project NAME", "End a grant, and take it back from the runs that hold it or kill them", 1, 1, c.online(func(args []string) error {
		p, err := c.client.Revoke(c.ctx, project, args[0], node, kill)
		if err != nil {
			return err
		}
		c.note("%s is revoked; runs that cannot give it back are killed", args[0])
		leases, err := c.awaitTakenBack(func(l api.Lease) bool { return l.Project == project && revokes(l, args[0]) })
		c.noteLeases(leases)
		return cmp.Or(c.show(p, func() {}), err)
	}))
	required(revoke, &project, "project", "the project's `name`")
	revoke.Flags().BoolVar(&kill, "kill", false, "kill every run that holds it")
	revoke.Flags().StringVar(&node, "node", "", "end it only on the node with this `name`")

	device := &policy.HostDevice{}
	deviceCmd := c.granting("device", "Let a project's runs have a device of a node, one run at a time", &policy.Grant{Device: device}, nil)
	required(deviceCmd, &device.Source, "path", "the device's `path` on the node")
	deviceCmd.Flags().StringVar(&device.Target, "target", "", "its `path` in the box (default: the same)")
	deviceCmd.Flags().BoolVar(&device.ReadOnly, "read-only", false, "allow no writing")

	nic := &policy.HostInterface{}
	nicCmd := c.granting("interface", "Let a project's runs take a network interface of a node, one run at a time", &policy.Grant{Interface: nic}, nil)
	required(nicCmd, &nic.Source, "source", "the interface's `name` on the node")
	nicCmd.Flags().StringVar(&nic.Target, "target", "", "its `name` in the box (default: the same)")
	nicCmd.Flags().Var(parsed[netip.Prefix]{&nic.Address, netip.ParsePrefix, "CIDR"}, "address", "its address in the box, such as 172.31.9.2/24")
	nicCmd.Flags().Var(parsed[netip.Addr]{&nic.Gateway, netip.ParseAddr, "address"}, "gateway", "the box's default route")
	nicCmd.Flags().IntVar(&nic.MTU, "mtu", 0, "its MTU in the box")

	folder, write := &policy.HostFolder{}, false
	folderCmd := c.granting("folder", "Show a folder of a node to a project's runs", &policy.Grant{Folder: folder}, func() error {
		folder.Source, folder.Target, folder.ReadOnly = strings.TrimRight(folder.Source, "/"), strings.TrimRight(folder.Target, "/"), !write
		return nil
	})
	required(folderCmd, &folder.Source, "path", "the folder's absolute `path` on the node")
	folderCmd.Flags().StringVar(&folder.Target, "target", "", "its `path` in the box (default: the same)")
	folderCmd.Flags().BoolVar(&write, "write", false, "let runs change it")
	return parent("grant", "See and end grants, and lend a node's devices, interfaces and folders", list, revoke, deviceCmd, nicCmd, folderCmd)
}

// granting returns a command that makes g, once finish, if it is not nil, has filled it in.
func (c *cli) granting(verb, short string, g *policy.Grant, finish func() error) *cobra.Command {
	var project string
	cmd := command(verb+" NAME --project NAME [flags]", short, 1, 1, c.online(func(args []string) error {
		if g.Name = args[0]; finish != nil {
			if err := finish(); err != nil {
				return err
			}
		}
		p, err := c.client.Grant(c.ctx, project, *g)
		if err != nil {
			return err
		}
		return c.show(p, func() { c.noteWhoHas(p, g.Name) })
	}))
	cmd.Flags().SortFlags = false
	required(cmd, &project, "project", "the project's `name`")
	if g.Leasable() {
		cmd.Flags().Var(labelFlag{&g.NodeLabels}, "node-label", "keep the runs that hold it on nodes to which an admin has given this label")
	} else {
		required(cmd, &g.NodeName, "node", "the node's `name`")
	}
	cmd.Flags().Func("ttl", "end it after this `duration` (default: never)", func(text string) (err error) {
		if g.TTL, err = policy.ParseDuration(text); err == nil && g.TTL == 0 {
			err = errors.New("a grant with no time would allow nothing")
		}
		return err
	})
	return cmd
}

func (c *cli) listGrants(project string) error {
	type row struct {
		Project string `json:"project"`
		policy.Grant
	}
	all, err := c.client.Projects(c.ctx)
	if err == nil && project != "" && !slices.ContainsFunc(all, func(p policy.Project) bool { return p.Name == project }) {
		_, err = c.client.Project(c.ctx, project)
	}
	if err != nil {
		return err
	}
	rows, t := []row{}, table{{"PROJECT", "GRANT", "KIND", "OF"}}
	for _, p := range all {
		for _, g := range p.Grants {
			if cmp.Or(project, p.Name) == p.Name {
				rows = append(rows, row{p.Name, g})
				t.add(p.Name, g.Name, g.Kind(), grantWords(&g))
			}
		}
	}
	return c.show(rows, func() { c.print(t) })
}

func grantWords(g *policy.Grant) string {
	words := grantedWords(g)
	if len(g.NodeLabels) > 0 {
		words += "; only where " + policy.LabelText(g.NodeLabels)
	}
	if !g.Expires.IsZero() {
		words += "; until " + stamp(g.Expires)
	}
	return words
}

func grantedWords(g *policy.Grant) string {
	var m policy.Mount
	switch {
	case g.Egress != nil:
		return g.Egress.Words()
	case g.Secret != nil:
		return secretWords(g.Secret)
	case g.Device != nil:
		m = policy.Mount(*g.Device)
	case g.Folder != nil:
		m = policy.Mount(*g.Folder)
	case g.Interface != nil:
		m = policy.Mount{Source: g.Interface.Source, Target: g.Interface.Target}
	}
	return fmt.Sprintf("%s on %s, as %s%s", m.Source, g.NodeName, m.Target, map[bool]string{true: ", read-only"}[m.ReadOnly])
}
