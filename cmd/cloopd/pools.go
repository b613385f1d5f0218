package main

import (
	"cmp"
	"fmt"
	"log/slog"
	"slices"

	"github.com/spf13/cobra"

	"github.com/cloopd/cloopd/node"
	"github.com/cloopd/cloopd/node/api"
	"github.com/cloopd/cloopd/node/datadir"
	"github.com/cloopd/cloopd/policy"
)

func waitingFor(p *api.Pool) (n int) {
	for _, count := range p.Waiting {
		n += count
	}
	return n
}

func poolState(p *api.Pool) string {
	switch {
	case p.Cordoned:
		return string(policy.Cordoned)
	case p.Credential == "":
		return "no credential"
	}
	return string(policy.Ready)
}

func (c *cli) poolCommand() *cobra.Command {
	var req api.PoolRequest
	var credentialOnly bool
	edit := func(use string, op api.PoolOp, short, done string) *cobra.Command {
		return command(use, short, 1, 1, c.online(func(args []string) error {
			if credentialOnly {
				op, done = api.PoolRevokeCredential, "has no credential and no runners; its runs wait for cloopd pool rotate-credential"
			}
			p, err := c.client.EditPool(c.ctx, args[0], op, req)
			if err != nil {
				return err
			}
			return c.show(p, func() {
				if p.Token != "" {
					fmt.Println(p.Token)
				}
				c.note("pool %s %s", p.Name, done)
			})
		}))
	}
	create := edit("create NAME --max-runners N [flags]", api.PoolCreate, "Make a pool, and print its controller's credential", "is made; give that credential to its controller")
	create.Flags().IntVar(&req.MaxRunners, "max-runners", 10, "the most runners at once")
	create.Flags().StringVar(&req.Driver, "driver", "", "what its runs use: `sandbox` (the default), container or process")
	create.Flags().Var(labelFlag{&req.Labels}, "label", "give its runners this label")
	revoke := edit("revoke NAME [--credential]", api.PoolRevoke, "End a pool with its runners, their leases and its runs", "is revoked")
	revoke.Flags().BoolVar(&credentialOnly, "credential", false, "end only its credential, its runners and their leases")
	list := command("ls", "List the pools", 0, 0, c.online(func([]string) error {
		all, err := c.client.Pools(c.ctx)
		if err != nil {
			return err
		}
		return c.show(all, func() {
			t := table{{"POOL", "STATE", "DRIVER", "RUNNERS", "WAITING"}}
			for _, p := range all {
				t.add(p.Name, poolState(&p), p.Driver, fmt.Sprintf("%d/%d", len(p.Runners), p.MaxRunners), fmt.Sprint(waitingFor(&p)))
			}
			c.print(t)
		})
	}))
	return parent("pool", "Let a controller start runners when runs wait", create, list, command("show NAME", "Describe a pool", 1, 1, c.online(c.showPool)),
		edit("cordon NAME", api.PoolCordon, "Start no more runs in a pool", "is cordoned; its busy runners finish"),
		edit("uncordon NAME", api.PoolUncordon, "End a cordon", "takes runs again"),
		edit("rotate-credential NAME", api.PoolRotateCredential, "Print a new credential in place of the old one", "has a new credential; its busy runners finish"), revoke)
}

func (c *cli) showPool(args []string) error {
	all, err := c.client.Pools(c.ctx)
	i := slices.IndexFunc(all, func(p api.Pool) bool { return p.Name == args[0] })
	if i < 0 {
		return cmp.Or[error](err, policy.Refuse(policy.NotFound, "there is no pool %.80s", args[0]).Hint("cloopd pool ls"))
	}
	p := &all[i]
	return c.show(p, func() {
		var t table
		t.field("pool", "%s", p.Name)
		t.field("state", "%s", poolState(p))
		t.field("driver", "%s", p.Driver)
		t.field("labels", "%s", policy.LabelText(p.Labels))
		t.field("waiting", "%s", counted(waitingFor(p), "run"))
		t.field("runners", "%d of %d", len(p.Runners), p.MaxRunners)
		for _, r := range p.Runners {
			t.field("", "%s %s %s", r.Name, r.State, r.Run)
		}
		c.print(t)
	})
}

func (c *cli) runnerCommand() *cobra.Command {
	var config datadir.Config
	var join, cache string
	var cmd *cobra.Command
	cmd = command("runner --dir DIR [flags]", "Join a pool with a controller's invite, take one run, and leave", 0, 0, func([]string) error {
		opts, err := c.nodeOptions(slog.LevelInfo)
		if err == nil {
			opts.Join, err = readToken(cmd, join, false)
		}
		if err == nil && (c.dir == "" || opts.Join == "") {
			err = misuse(cmd, "a runner needs an empty --dir, and an invite in CLOOP_JOIN or --join")
		}
		if err := cmp.Or(err, takeFlags(cmd, &config, &opts)); err != nil {
			return err
		}
		opts.Runner, opts.Cache = true, cache
		ctx, stop := c.untilSignal()
		defer stop()
		return node.Run(ctx, opts)
	})
	f := cmd.Flags()
	f.SortFlags = false
	f.StringVar(&join, "join", "", "the invite: the `token`, or @FILE (or CLOOP_JOIN)")
	f.StringVar(&cache, "cache", "", "keep the package caches of the invite's project in this `folder`")
	f.StringVar(&config.Listen, "listen", "", "`HOST:PORT` for the mesh")
	f.BoolVar(&config.EgressViaVoter, "egress-via-voter", false, "send the run's web traffic through a voter")
	f.AddFlagSet(workFlags(&config))
	return cmd
}
