// Command cloopd is the daemon, the command line and the shim of a mesh that runs work in sandboxes.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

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
	cmd, err := c.root().ExecuteC()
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

func (c *cli) root() *cobra.Command {
	cobra.EnableCommandSorting = false
	root := &cobra.Command{
		Use:   "cloopd",
		Short: "Run a command from a git checkout in a sandbox on the best machine of a mesh",
		Example: "  cloopd dev -- go test ./...       try it: three nodes on this machine\n" +
			"  cloopd up --new                   found a mesh\n  cloopd run -- make test           run this checkout on it",
		Version: ownBuild().Version, SilenceErrors: true, SilenceUsage: true,
	}
	root.PersistentFlags().StringVar(&c.dir, "dir", os.Getenv("CLOOP_DIR"), "the node's data `folder` (or CLOOP_DIR)")
	root.PersistentFlags().BoolVar(&c.json, "json", false, "report in JSON")
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error { return misuse(cmd, "%v", err) })
	for _, group := range []struct {
		title    string
		commands []*cobra.Command
	}{
		{"Runs:", []*cobra.Command{c.runCommand(), c.psCommand(), c.showCommand(), c.logsCommand(), c.attachCommand(), c.waitCommand(), c.stopCommand(), c.retryCommand(), c.quarantineCommand()}},
		{"Results:", []*cobra.Command{c.fetchCommand(), c.diffCommand(), c.applyCommand(), c.getCommand()}},
		{"Agents:", []*cobra.Command{c.taskCommand(), c.featureCommand(), c.mcpCommand()}},
		{"What runs may have:", []*cobra.Command{c.executorCommand(), c.projectCommand(), c.secretCommand(), c.grantCommand(), c.leaseCommand(), c.egressCommand()}},
		{"Who may do what:", []*cobra.Command{c.whoamiCommand(), c.tokenCommand(), c.personCommand()}},
		{"The mesh:", []*cobra.Command{c.devCommand(), c.upCommand(), c.inviteCommand(), c.statusCommand(), c.uiCommand(), c.nodeCommand(), c.meshCommand(), c.auditCommand(), c.gcCommand()}},
		{"Upkeep:", []*cobra.Command{c.installCommand(), c.doctorCommand(), c.releaseCommand()}},
		{"Pools:", []*cobra.Command{c.poolCommand(), c.runnerCommand(), c.controllerCommand()}},
	} {
		root.AddGroup(&cobra.Group{ID: group.title, Title: group.title})
		for _, cmd := range group.commands {
			cmd.GroupID = group.title
			root.AddCommand(cmd)
		}
	}
	root.AddCommand(command("version", "Print the version", 0, 0, func([]string) error {
		b := ownBuild()
		return c.show(b, func() { fmt.Printf("cloopd %s %s, build %d\n", b.Version, b.Platform, b.Number) })
	}))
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
	cmd := &cobra.Command{Use: use, Short: short, RunE: func(cmd *cobra.Command, args []string) error {
		if len(args) > 0 {
			return misuse(cmd, "%s has no command %q", cmd.CommandPath(), args[0])
		}
		return cmd.Help()
	}}
	cmd.AddCommand(children...)
	return cmd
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
