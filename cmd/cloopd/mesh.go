package main

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/cloopd/cloopd/node"
	"github.com/cloopd/cloopd/node/api"
	"github.com/cloopd/cloopd/node/client"
	"github.com/cloopd/cloopd/policy"
)

func (c *cli) meshCommand() *cobra.Command {
	get := command("get [KEY]", "Print the mesh's settings, or one of them", 0, 1, c.online(func(args []string) error {
		settings, err := c.client.Settings(c.ctx)
		if err != nil {
			return err
		}
		if len(args) > 0 {
			return c.showSetting(settings, args[0], func(s policy.Setting) { fmt.Println(s.Value) })
		}
		return c.show(settings, func() {
			t := table{{"KEY", "VALUE", "MEANING"}}
			for _, s := range settings {
				t.add(s.Key, fmt.Sprintf("%.40s", s.Value), s.About)
			}
			c.print(t)
		})
	}))
	var set *cobra.Command
	set = command("set KEY VALUE", "Change a setting of the mesh; @FILE reads the value from a file", 1, 2, c.online(func(args []string) error {
		key, value, ok := strings.Cut(strings.Join(args, "="), "=")
		if !ok {
			return misuse(set, "%s needs a value", key)
		}
		if path, inFile := strings.CutPrefix(value, "@"); inFile {
			text, err := readText(path, 64*policy.KiB)
			if err != nil {
				return err
			}
			value = unixLines(text)
		}
		settings, err := c.client.Set(c.ctx, key, value)
		if err != nil {
			return err
		}
		return c.showSetting(settings, key, func(s policy.Setting) { c.note("%s is %s", s.Key, s.Value) })
	}))
	return parent("mesh", "Change the mesh's settings, back it up, and bring it back", get, set,
		command("rotate-keys", "Give the mesh new keys for signing and for sealing secrets", 0, 0, c.online(c.rotateKeys)), c.backupCommand(), c.restoreCommand(),
		command("recover", "Make this node the only voter of a mesh whose other voters are gone for good", 0, 0, c.recover))
}

func (c *cli) showSetting(settings []policy.Setting, key string, plain func(policy.Setting)) error {
	i := slices.IndexFunc(settings, func(s policy.Setting) bool { return s.Named(key) })
	if i < 0 {
		return policy.NoSuchSetting(key)
	}
	return c.show(settings[i], func() { plain(settings[i]) })
}

// recover starts the node for as long as it takes, if it is not running: only a running one can tell that the quorum is gone.
func (c *cli) recover([]string) (err error) {
	defer c.doing("looking for the other voters")()
	ctx, stoppedDir := c.ctx, ""
	if c.client, err = client.Locate(ctx, c.dir); policy.Refused(err, policy.Unavailable) {
		opts, err := c.nodeOptions(slog.LevelError)
		if err != nil {
			return err
		}
		var stop context.CancelCauseFunc
		ctx, stop = context.WithCancelCause(ctx)
		stopped := make(chan struct{})
		go func() {
			defer close(stopped)
			stop(node.Run(ctx, opts))
		}()
		defer func() {
			stop(nil)
			<-stopped
		}()
		c.client, stoppedDir = client.New(opts.Dir), opts.Dir
		_, _ = client.Persist(ctx, nil, func() (struct{}, error) { return struct{}{}, c.client.Alive(ctx) }) // a failure shows again below
	} else if err != nil {
		return err
	}
	recovered, err := c.client.Recover(ctx)
	if err != nil {
		return err
	}
	return c.showRecovered(recovered, stoppedDir)
}

// showRecovered reports a new epoch. Dir is empty if the node is running.
func (c *cli) showRecovered(r *api.Recovered, dir string) error {
	return c.show(r, func() {
		c.note("%s is the only voter; removed for good: %s", r.Node, cmp.Or(strings.Join(r.Removed, ", "), "none"))
		if dir != "" {
			c.note("start it with cloopd up --dir %s", dir)
		}
		if len(r.Removed) > 0 {
			c.note("the mesh changes its keys for that, so take a new backup; cloopd secret ls shows the secrets that those nodes could read")
		}
		c.note("the workers come back by themselves; cloopd invite --voter adds voters")
	})
}

func (c *cli) gcCommand() *cobra.Command {
	var caches bool
	cmd := command("gc [--caches]", "Apply retention now, and free what this node no longer needs", 0, 0, c.online(func([]string) error {
		done := c.doing("collecting garbage")
		collected, err := c.client.GC(c.ctx, caches)
		if done(); err != nil {
			return err
		}
		return c.show(collected, func() { fmt.Printf("expired %s, freed %s\n", counted(collected.ExpiredRuns, "run"), collected.Freed) })
	}))
	cmd.Flags().BoolVar(&caches, "caches", false, "also drop warm checkouts and package caches")
	return cmd
}
