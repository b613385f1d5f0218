package main

import (
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/cloopd/cloopd/node/api"
	"github.com/cloopd/cloopd/policy"
)

func (c *cli) whoamiCommand() *cobra.Command {
	return command("whoami", "Say who you are to the mesh, and what you may do", 0, 0, c.online(func([]string) error {
		who, err := c.client.Whoami(c.ctx)
		if err != nil {
			return err
		}
		return c.show(who, func() {
			fmt.Println(strings.TrimSpace(fmt.Sprint(who.Name, " ", who.Access, " ", strings.Join(who.Projects, " "))))
		})
	}))
}

func tokenScope(t *policy.Token) string {
	switch {
	case t.AllProjects || t.Role == policy.Admin:
		return "all projects"
	case len(t.Projects) > 0:
		return strings.Join(t.Projects, ", ")
	}
	return "its own runs, and projects that it is added to"
}

func (c *cli) tokenCommand() *cobra.Command {
	req := api.TokenRequest{TTL: policy.Duration(policy.DefaultTokenTTL)}
	var create *cobra.Command
	create = command("create NAME [flags]", "Print a new API token, once", 1, 1, c.online(func(args []string) error {
		if req.Name = args[0]; req.TTL == 0 {
			return misuse(create, "a token with no time would let nobody in")
		}
		token, err := c.client.CreateToken(c.ctx, req)
		if err != nil {
			return err
		}
		return c.show(token, func() {
			fmt.Println(token.Text)
			c.note("token:%s is %s for %s until %s; use it as CLOOP_TOKEN, or in Authorization: Bearer", token.Name, token.Role, tokenScope(&token.Token), stamp(token.Expires))
		})
	}))
	create.Flags().StringVar((*string)(&req.Role), "role", string(policy.Viewer), "`viewer`, runner or admin")
	create.Flags().StringSliceVar(&req.Projects, "project", nil, "make it a member of the project with this `name`, and keep it from any other")
	create.Flags().BoolVar(&req.AllProjects, "all-projects", false, "let it read every run")
	create.Flags().Var(durationFlag(&req.TTL), "ttl", "how long it works")
	list := command("ls", "List the tokens", 0, 0, c.online(func([]string) error {
		all, err := c.client.Tokens(c.ctx)
		if err != nil {
			return err
		}
		return c.show(all, func() {
			t := table{{"TOKEN", "ROLE", "EXPIRES", "MADE BY", "FOR"}}
			for _, token := range all {
				t.add(token.Name, string(token.Role), stamp(token.Expires), token.By, tokenScope(&token))
			}
			c.print(t)
		})
	}))
	revoke := command("revoke NAME", "End a token, and kill its unfinished runs", 1, 1, c.online(func(args []string) error {
		token, err := c.client.RevokeToken(c.ctx, strings.TrimPrefix(args[0], policy.PrincipalToken+":"))
		if err != nil {
			return err
		}
		return c.show(token, func() { c.note("token:%s is revoked", token.Name) })
	}))
	return parent("token", "Make and end the tokens that scripts call the API with", create, list, revoke)
}

func (c *cli) personCommand() *cobra.Command {
	show := func(links policy.Links, err error) error {
		if err != nil {
			return err
		}
		return c.show(links, func() {
			t := table{{"PERSON", "CALLER"}}
			for _, link := range links {
				t.add(link.Person, link.Name)
			}
			c.print(t)
		})
	}
	return parent("person", "Link one person's callers, so that each has the others' runs and projects",
		command("ls", "List the linked callers", 0, 0, c.online(func([]string) error { return show(c.client.People(c.ctx)) })),
		command("link NAME USER@NODE...", "Make callers a person's", 2, many, c.online(func(args []string) error {
			return show(c.client.Link(c.ctx, args[0], api.MembersRequest{Add: args[1:]}))
		})),
		command("unlink NAME USER@NODE...", "Take callers from a person", 2, many, c.online(func(args []string) error {
			return show(c.client.Link(c.ctx, args[0], api.MembersRequest{Drop: args[1:]}))
		})))
}

// noteWhoHas says who gets the use of a project's new grant.
func (c *cli) noteWhoHas(p *policy.Project, grant string) {
	if i := slices.IndexFunc(p.Grants, func(g policy.Grant) bool { return g.Name == grant }); i >= 0 && p.Grants[i].Leasable() && !p.Grants[i].Expires.IsZero() {
		grant += " until " + stamp(p.Grants[i].Expires)
	}
	c.note("project %s has the grant %s; it can be used by %s", p.Name, grant, strings.Join(slices.Concat(p.People(), []string{"and admins"}), ", "))
}
