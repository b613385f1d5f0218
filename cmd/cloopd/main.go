// Command cloopd is the daemon, the command line and the shim of a mesh that runs work in sandboxes.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/cloopd/cloopd/drivers/shim"
	"github.com/cloopd/cloopd/node/client"
	"github.com/cloopd/cloopd/policy"
)

// cli is one invocation.
type cli struct {
	*console
	ctx  context.Context
	dir  string
	json bool
	// client is set for commands that are wrapped by online.
	client *client.Client
}

// exitStatus is an error that has been reported, or needs no words.
type exitStatus int

func (s exitStatus) Error() string { return fmt.Sprintf("exit %d", int(s)) }

func main() {
	shim.Main()
	c := &cli{console: newConsole(), ctx: context.Background()}
	cmd, err := c.root(slices.Concat(os.Args, []string{""})[1]).ExecuteC()
	status, bare := errors.AsType[exitStatus](err)
	if err != nil && !bare {
		c.report(err)
		// These pass a workload's code on, so their own failure needs one that stands apart.
		if status = 1; slices.Contains([]string{"run", "wait", "dev", "retry", "attach"}, cmd.Name()) {
			status = policy.ExitRefused
		} else if cmd.Name() == "firewall" {
			status = exitNoVerdict
		} else if cmd.Name() == "doctor" {
			status = exitMisconfigured
		}
	}
	os.Exit(int(status))
}

// maker makes the command of that name.
type maker struct {
	name string
	make func() *cobra.Command
}

// group is the commands under one title of the help.
type group struct {
	title  string
	makers []maker
}

func (c *cli) groups() []group {
	return []group{
		{"Runs:", []maker{{"run", c.runCommand}, {"ps", c.psCommand}, {"show", c.showCommand}, {"logs", c.logsCommand}, {"attach", c.attachCommand}, {"wait", c.waitCommand}, {"stop", c.stopCommand}, {"retry", c.retryCommand}, {"quarantine", c.quarantineCommand}}},
		{"Results:", []maker{{"fetch", c.fetchCommand}, {"diff", c.diffCommand}, {"apply", c.applyCommand}, {"get", c.getCommand}}},
		{"Agents:", []maker{{"task", c.taskCommand}, {"feature", c.featureCommand}, {"mcp", c.mcpCommand}}},
		{"What runs may have:", []maker{{"executor", c.executorCommand}, {"project", c.projectCommand}, {"secret", c.secretCommand}, {"grant", c.grantCommand}, {"lease", c.leaseCommand}, {"egress", c.egressCommand}}},
		{"Who may do what:", []maker{{"whoami", c.whoamiCommand}, {"token", c.tokenCommand}, {"person", c.personCommand}}},
		{"The mesh:", []maker{{"dev", c.devCommand}, {"up", c.upCommand}, {"invite", c.inviteCommand}, {"status", c.statusCommand}, {"ui", c.uiCommand}, {"node", c.nodeCommand}, {"mesh", c.meshCommand}, {"audit", c.auditCommand}, {"gc", c.gcCommand}}},
		{"Upkeep:", []maker{{"install", c.installCommand}, {"doctor", c.doctorCommand}, {"release", c.releaseCommand}}},
		{"Pools:", []maker{{"pool", c.poolCommand}, {"runner", c.runnerCommand}, {"controller", c.controllerCommand}}},
		{"", []maker{{"version", c.versionCommand}}},
	}
}

func (c *cli) versionCommand() *cobra.Command {
	return command("version", "Print the version", 0, 0, func([]string) error {
		b := ownBuild()
		return c.show(b, func() { fmt.Printf("cloopd %s %s, build %d\n", b.Version, b.Platform, b.Number) })
	})
}

// root holds only the command that the first argument names, if it names one: making them all takes a fifth of a start.
func (c *cli) root(first string) *cobra.Command {
	cobra.EnableCommandSorting = false
	root := &cobra.Command{
		Use:   "cloopd",
		Short: "Run a command from a git checkout in a sandbox on the best machine of a mesh",
		Example: "  cloopd dev -- go test ./...       try it: three nodes on this machine\n" +
			"  cloopd up --new                   found a mesh\n  cloopd run -- make test           run this checkout on it",
		Version: ownBuild().Version, SilenceErrors: true, SilenceUsage: true,
		Args: cobra.ArbitraryArgs, RunE: dispatchOnly,
	}
	root.PersistentFlags().StringVar(&c.dir, "dir", os.Getenv("CLOOP_DIR"), "the node's data `folder` (or CLOOP_DIR)")
	root.PersistentFlags().BoolVar(&c.json, "json", false, "report in JSON")
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error { return misuse(cmd, "%v", err) })
	groups := c.groups()
	named := slices.ContainsFunc(groups, func(g group) bool {
		return slices.ContainsFunc(g.makers, func(m maker) bool { return m.name == first })
	})
	for _, g := range groups {
		if g.title != "" {
			root.AddGroup(&cobra.Group{ID: g.title, Title: g.title})
		}
		for _, m := range g.makers {
			if !named || m.name == first {
				cmd := m.make()
				cmd.GroupID = g.title
				root.AddCommand(cmd)
			}
		}
	}
	return root
}

func misuse(cmd *cobra.Command, format string, args ...any) error {
	return policy.Refuse(policy.Invalid, format, args...).Hint("%s --help", cmd.CommandPath())
}

// many is the most arguments of a command that takes any number.
const many = -1

// command returns one that takes from least to most arguments.
func command(use, short string, least, most int, run func(args []string) error) *cobra.Command {
	return &cobra.Command{
		Use: use, Short: short, DisableFlagsInUseLine: true,
		Args: func(cmd *cobra.Command, args []string) error {
			if len(args) < least {
				return misuse(cmd, "an argument is missing: %s", cmd.UseLine())
			}
			if most != many && len(args) > most {
				return misuse(cmd, "%q is one argument too many: %s", args[most], cmd.UseLine())
			}
			return nil
		},
		RunE: func(_ *cobra.Command, args []string) error { return run(args) },
	}
}

// parent returns a command that only holds others.
func parent(use, short string, children ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{Use: use, Short: short, RunE: dispatchOnly}
	cmd.AddCommand(children...)
	return cmd
}

// dispatchOnly runs for a command that only holds others, when none of those is named.
func dispatchOnly(cmd *cobra.Command, args []string) error {
	if len(args) == 0 {
		return cmd.Help()
	}
	for cmd.SuggestionsMinimumDistance = 1; cmd.SuggestionsMinimumDistance <= 2; cmd.SuggestionsMinimumDistance++ {
		if near := cmd.SuggestionsFor(args[0]); len(near) > 0 {
			return policy.Refuse(policy.Invalid, "%s has no command %q", cmd.CommandPath(), args[0]).Hint("%s %s", cmd.CommandPath(), strings.Join(near, " or "))
		}
	}
	return misuse(cmd, "%s has no command %q", cmd.CommandPath(), args[0])
}

func (c *cli) connect() (err error) {
	if c.client == nil {
		c.client, err = client.Connect(c.ctx, c.dir)
	}
	return err
}

// online makes run wait for a connection to the node.
func (c *cli) online(run func(args []string) error) func([]string) error {
	return func(args []string) error {
		if err := c.connect(); err != nil {
			return err
		}
		return run(args)
	}
}

// completing gives a command's arguments shell completion from the node.
func (c *cli) completing(names func() []string, cmd *cobra.Command) *cobra.Command {
	cmd.ValidArgsFunction = func(*cobra.Command, []string, string) ([]string, cobra.ShellCompDirective) {
		if c.connect() != nil {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		return names(), cobra.ShellCompDirectiveNoFileComp
	}
	return cmd
}
