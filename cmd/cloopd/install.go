package main

import (
	"cmp"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/cloopd/cloopd/node"
	"github.com/cloopd/cloopd/node/datadir"
	"github.com/cloopd/cloopd/node/install"
	"github.com/cloopd/cloopd/policy"
)

// installation is one call of install.
type installation struct {
	*cli
	install.Installer
	cmd    *cobra.Command
	config datadir.Config
	join   string

	found, user, firewall, dryRun, upgrade, uninstall, purge bool
}

func (c *cli) installCommand() *cobra.Command {
	i := &installation{cli: c}
	i.cmd = command("install [--new | --join TOKEN | --upgrade | --uninstall] [flags]", "Run this machine's node as a service", 0, 0, func([]string) error {
		if err := i.prepare(); err != nil {
			return err
		}
		err := i.perform()
		if failed, ok := errors.AsType[*install.NotUpError](err); ok {
			for line := range strings.Lines(failed.Log) {
				c.note("log: %s", strings.TrimSpace(line))
			}
		}
		return err
	})
	i.cmd.Long = i.cmd.Short + ".\n\nIt takes the flags of up. Given again, it changes what is named and restarts the daemon; running work goes on."
	f := i.cmd.Flags()
	f.SortFlags = false
	f.BoolVar(&i.user, "user", false, "install a service of your own, without root")
	f.BoolVar(&i.firewall, "firewall", false, "give the daemon the capabilities for run --direct and lent interfaces; =false takes them back")
	f.StringVar(&i.Manager, "init", "", "install for `systemd`, launchd or script (default: what the machine has)")
	f.StringVar(&i.Root, "root", "", "write the files below this `folder`, for an image, and run nothing")
	f.BoolVar(&i.NoStart, "no-start", false, "leave the start to the next boot")
	f.BoolVar(&i.dryRun, "dry-run", false, "print what would be done")
	f.BoolVar(&i.upgrade, "upgrade", false, "replace the installed binary, and go back if the service does not come up")
	f.StringVar(&i.From, "from", "", "the binary to install, a `file` (default: this one)")
	f.BoolVar(&i.uninstall, "uninstall", false, "remove the service, and keep the node's data")
	f.BoolVar(&i.purge, "purge", false, "with --uninstall, delete the node's key and data too")
	f.BoolVar(&i.Force, "force", false, "with --upgrade, go back to an earlier build; with --uninstall, kill runs")
	f.AddFlagSet(nodeFlags(&i.config, &i.found, &i.join))
	return i.cmd
}

// checkFlags refuses a flag that would have no effect.
func (i *installation) checkFlags() (err error) {
	mode, own := "", []string{"purge", "force"}
	if i.uninstall {
		mode = "uninstall"
	} else if i.upgrade {
		mode, own = "upgrade", []string{"from", "force", "no-start"}
	}
	i.cmd.Flags().Visit(func(f *pflag.Flag) {
		switch named := slices.Contains(own, f.Name); {
		case mode == "" && named:
			err = misuse(i.cmd, "--%s goes with %s", f.Name, map[string]string{"purge": "--uninstall", "force": "--upgrade or --uninstall"}[f.Name])
		case mode != "" && !named && !slices.Contains([]string{mode, "user", "init", "root", "dry-run", "dir", "json"}, f.Name):
			err = misuse(i.cmd, "--%s does not go with --%s", f.Name, mode)
		}
	})
	return err
}

func (i *installation) prepare() (err error) {
	if err := i.checkFlags(); err != nil {
		return err
	}
	if i.dryRun {
		i.DryRun = os.Stdout
	}
	if i.user {
		if i.User, err = ownUser(); err != nil {
			return err
		}
	}
	switch {
	case i.cmd.Flags().Changed("root") && i.Root == "":
		return misuse(i.cmd, "--root was given no folder")
	case i.dir != "" && filepath.Clean(i.dir) != i.Dir():
		return policy.Refuse(policy.Invalid, "the service's data folder is %s, and --dir or CLOOP_DIR names another", i.Dir()).Hint("to use another disk, mount it there")
	case !i.user && i.Root == "" && !i.dryRun && os.Geteuid() != 0:
		return policy.Refuse(policy.Forbidden, "only root can change a service of the system").Hint("use sudo, or --user for a service of your own")
	}
	if i.From == "" {
		i.From, err = os.Executable()
	} else {
		i.From, err = filepath.Abs(i.From)
	}
	i.Warn = func(err error) { i.note("warning: %v", err) }
	if i.Survey(); i.cmd.Flags().Changed("firewall") {
		i.Firewall = i.firewall
	}
	return err
}

func ownUser() (*install.User, error) {
	if os.Geteuid() == 0 {
		return nil, policy.Refuse(policy.Invalid, "--user is for an ordinary user").Hint("leave out sudo, or --user")
	}
	home, homeless := os.UserHomeDir()
	dir, err := datadir.Default()
	config := cmp.Or(os.Getenv("XDG_CONFIG_HOME"), filepath.Join(home, ".config"))
	return &install.User{UID: os.Geteuid(), Home: home, Config: config, Dir: dir, Path: os.Getenv("PATH")}, cmp.Or(homeless, err)
}

func (i *installation) perform() (err error) {
	ctx, stop := i.untilSignal()
	defer stop()
	done := "installed, with its data in " + i.Dir()
	switch {
	case i.uninstall && i.purge:
		done, err = "removed, with its data; cloopd node remove NAME --force, on a voter, takes it off the roster", i.Uninstall(ctx, true)
	case i.uninstall:
		done, err = "removed; its key and data stay in "+i.Dir(), i.Uninstall(ctx, false)
	case i.upgrade:
		done, err = "upgraded; the old binary is "+i.Binary()+".old", i.Upgrade(ctx)
	default:
		var opts node.Options
		if opts.Join, err = readToken(i.cmd, i.join, i.found); err == nil {
			err = takeFlags(i.cmd, &i.config, &opts)
		}
		if err == nil {
			err = i.Install(ctx, install.Node{Flags: opts.Flags, Given: opts.Given, New: i.found, Join: opts.Join})
		}
		if i.user && i.Manager == install.Systemd {
			done += "; loginctl enable-linger keeps it running while you are logged out"
		}
	}
	if err == nil && !i.dryRun {
		i.note("the service is %s", done)
	}
	return err
}
