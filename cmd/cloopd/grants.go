package main

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/cloopd/cloopd/policy"
)

func (c *cli) grantCommand() *cobra.Command {
	var project, node string
	list := command("ls [--project NAME]", "List the grants", 0, 0, c.online(func([]string) error { return c.listGrants(project) }))
	list.Flags().StringVar(&project, "project", "", "only those of the project with this `name`")
	revoke := command("revoke NAME --project NAME", "End a grant, and kill the runs that hold it", 1, 1, c.online(func(args []string) error {
		p, err := c.client.Revoke(c.ctx, project, args[0], node)
		if err != nil {
			return err
		}
		return c.show(p, func() { c.note("%s is revoked, and the runs that held it are being killed", args[0]) })
	}))
	required(revoke, &project, "project", "the project's `name`")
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
	return parent("grant", "Lend a node's devices, interfaces and folders to projects", list, revoke, deviceCmd, nicCmd, folderCmd)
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
		return c.show(p, func() {
			c.note("project %s has the grant %s; it can be used by %s and by admins", p.Name, g.Name, p.OwnerName)
		})
	}))
	cmd.Flags().SortFlags = false
	required(cmd, &project, "project", "the project's `name`")
	if g.Egress == nil {
		required(cmd, &g.NodeName, "node", "the node's `name`")
	}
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
	var m policy.Mount
	switch {
	case g.Egress != nil:
		return egressWords(g.Egress)
	case g.Device != nil:
		m = policy.Mount(*g.Device)
	case g.Folder != nil:
		m = policy.Mount(*g.Folder)
	case g.Interface != nil:
		m = policy.Mount{Source: g.Interface.Source, Target: g.Interface.Target}
	}
	return fmt.Sprintf("%s on %s, as %s%s", m.Source, g.NodeName, m.Target, map[bool]string{true: ", read-only"}[m.ReadOnly])
}

func egressWords(e *policy.Egress) string {
	const most = 3
	words := counted(len(e.Ranges), "range")
	if len(e.Ranges) <= most {
		words = strings.Trim(fmt.Sprint(e.Ranges), "[]")
	}
	if len(e.Ports) > 0 {
		words += " port " + strings.Trim(fmt.Sprint(e.Ports), "[]")
	}
	return words + map[bool]string{true: ", and the public Internet"}[e.Public]
}
