package main

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/cloopd/cloopd/node/api"
	"github.com/cloopd/cloopd/policy"
)

func (c *cli) projectNames() (names []string) {
	all, _ := c.client.Projects(c.ctx)
	for _, p := range all {
		names = append(names, p.Name)
	}
	return names
}

func (c *cli) projectCommand() *cobra.Command {
	list := command("ls", "List the named projects that you may use", 0, 0, c.online(func([]string) error {
		all, err := c.client.Projects(c.ctx)
		if err != nil {
			return err
		}
		return c.show(all, func() {
			t := table{{"PROJECT", "OWNER", "EXECUTOR", "GRANTS", "CEILING"}}
			for _, p := range all {
				t.add(p.Name, p.OwnerName, cmp.Or(p.Executor, "any"), fmt.Sprint(len(p.Grants)), strings.Join(p.Ceiling.Words(), ", "))
			}
			c.print(t)
		})
	}))
	show := command("show NAME", "Describe a project", 1, 1, c.online(func(args []string) error { return c.showProject(c.client.Project(c.ctx, args[0])) }))
	var req api.ProjectRequest
	set := command("set NAME [flags]", "Bind a project to an executor or to labelled nodes, or give it a ceiling", 1, 1, c.online(func(args []string) error {
		return c.showProject(c.client.SetProject(c.ctx, args[0], req))
	}))
	set.Flags().Var(optionalText(&req.Executor), "executor", "run only on `NODE/NAME`, or on executors of one NAME; empty lifts that")
	ceilingFlags(set, &req.Ceiling)
	set.Flags().Var(labelFlag{&req.NodeLabels}, "node-label", "run only on nodes to which an admin has given this label")
	set.Flags().StringArrayVar(&req.Unlabel, "unlabel", nil, "stop asking for the label with this `key`")
	set.Flags().Var(optionalText(&req.PushScan), "push-scan", "scan its pushes for `values` or shapes, if that is tighter than the mesh's mode; empty lifts that")
	add := command("add-member NAME WHO...", "Let USER@NODE, person:NAME, token:NAME, oidc:EMAIL or group:NAME use a project and its grants", 2, many,
		c.online(func(args []string) error {
			return c.showProject(c.client.Members(c.ctx, args[0], api.MembersRequest{Add: args[1:]}))
		}))
	drop := command("rm-member NAME WHO...", "Take members off a project, and kill their unfinished runs in it", 2, many,
		c.online(func(args []string) error {
			return c.showProject(c.client.Members(c.ctx, args[0], api.MembersRequest{Drop: args[1:]}))
		}))
	remove := command("rm NAME", "Remove a project with its members and grants", 1, 1, c.online(func(args []string) error {
		if err := c.client.RemoveProject(c.ctx, args[0]); err != nil {
			return err
		}
		return c.show(struct{}{}, func() { c.note("project %s is removed", args[0]) })
	}))
	for _, cmd := range []*cobra.Command{show, set, add, drop, remove} {
		c.completing(c.projectNames, cmd)
	}
	return parent("project", "See projects, and set their rules and members", list, show, set, add, drop, remove)
}

func (c *cli) showProject(p *policy.Project, err error) error {
	if err != nil {
		return err
	}
	return c.show(p, func() {
		var t table
		t.field("project", "%s", p.Name)
		t.field("owner", "%s", p.OwnerName)
		t.field("members", "%s", strings.Join(policy.Names(p.Members), ", "))
		t.field("node labels", "%s", policy.LabelText(p.NodeLabels))
		t.field("push scan", "%s", p.PushScan)
		t.field("executor", "%s", p.Executor)
		t.field("ceiling", "%s", strings.Join(p.Ceiling.Words(), ", "))
		for _, g := range p.Grants {
			t.field("grant", "%s: %s %s", g.Name, g.Kind(), grantWords(&g))
		}
		c.print(t)
	})
}
