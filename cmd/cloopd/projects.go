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
	set := command("set NAME [flags]", "Bind a project to an executor, or give it a ceiling", 1, 1, c.online(func(args []string) error {
		return c.showProject(c.client.SetProject(c.ctx, args[0], req))
	}))
	set.Flags().Var(optionalText(&req.Executor), "executor", "run only on `NODE/NAME`, or on executors of one NAME; empty lifts that")
	ceilingFlags(set, &req.Ceiling)
	return parent("project", "See projects, and set their rules", list, c.completing(c.projectNames, show), c.completing(c.projectNames, set))
}

func (c *cli) showProject(p *policy.Project, err error) error {
	if err != nil {
		return err
	}
	return c.show(p, func() {
		var t table
		t.field("project", "%s", p.Name)
		t.field("owner", "%s", p.OwnerName)
		t.field("executor", "%s", p.Executor)
		t.field("ceiling", "%s", strings.Join(p.Ceiling.Words(), ", "))
		for _, g := range p.Grants {
			t.field("grant", "%s: %s %s", g.Name, g.Kind(), grantWords(&g))
		}
		c.print(t)
	})
}
