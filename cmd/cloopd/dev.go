package main

import (
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/cloopd/cloopd/node/datadir"
	"github.com/cloopd/cloopd/node/dev"
	"github.com/cloopd/cloopd/policy"
)

func (c *cli) devCommand() *cobra.Command {
	opts := dev.Options{Exited: c.report}
	job := new(runFlags)
	work := workFlags(new(datadir.Config))
	var cmd *cobra.Command
	cmd = command("dev [flags] [-- CMD [ARG...]]", "Start a mesh on this machine; with a command, run it there and stop", 0, many, func(argv []string) (err error) {
		opts.Dir, opts.Private, opts.Flags = c.dir, len(argv) > 0, passOn(work)
		if job.req.Driver == policy.DriverProcess {
			opts.Flags = append(opts.Flags, "--allow-host-process")
		}
		if job.detach {
			return misuse(cmd, "a dev mesh stops with its command, so there is nothing to detach from")
		}
		if len(argv) > 0 {
			if err := job.complete(cmd, argv); err != nil {
				return err
			}
			if err := c.locate(c.ctx, job); err != nil {
				return err
			}
			// Nodes that last for one command need not try an engine that it does not use.
			if spec, _ := job.req.Complete(); spec.Driver != policy.DriverContainer && spec.Executor == "" && c.dir == "" {
				opts.Flags = append(opts.Flags, "--engine", datadir.NoEngine)
			}
		}
		ctx, stop := c.untilSignal()
		defer stop()
		done := c.doing("starting the nodes")
		mesh, err := dev.Start(ctx, opts)
		if done(); err != nil {
			return err
		}
		defer func() {
			if err := mesh.Stop(); err != nil {
				c.report(err)
			}
		}()
		if c.client = mesh.Client; len(argv) > 0 {
			job.once = c.dir == ""
			return c.run(job)
		}
		c.note("a mesh of %s is up in %s: %s", counted(len(mesh.Names), "node"), mesh.Dir, strings.Join(mesh.Names, " "))
		c.note("use it from another terminal with cloopd run%s; Ctrl-C stops it", map[bool]string{true: " --dir " + mesh.Dir}[c.dir != ""])
		<-ctx.Done()
		return nil
	})
	cmd.Long = cmd.Short + ".\n\nThe mesh is temporary unless --dir names a folder to keep it in. With a command, dev takes the flags of run."
	cmd.Flags().IntVar(&opts.Nodes, "nodes", 3, "how many nodes to start")
	cmd.Flags().AddFlagSet(work)
	job.define(cmd)
	return cmd
}

// passOn writes the flags that were given as arguments.
func passOn(flags *pflag.FlagSet) (args []string) {
	flags.VisitAll(func(f *pflag.Flag) {
		values := []string{f.Value.String()}
		if list, ok := f.Value.(pflag.SliceValue); ok {
			values = list.GetSlice()
		}
		for _, value := range values {
			if f.Changed {
				args = append(args, "--"+f.Name+"="+value)
			}
		}
	})
	return args
}
