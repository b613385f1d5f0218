package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"sync"
	"syscall"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/cloopd/cloopd/drivers/host"
	"github.com/cloopd/cloopd/node"
	"github.com/cloopd/cloopd/node/api"
	"github.com/cloopd/cloopd/node/datadir"
	"github.com/cloopd/cloopd/policy"
)

// nodeOptions returns what starts the node that --dir names, or the default one.
func (c *cli) nodeOptions(level slog.Level) (opts node.Options, err error) {
	opts = node.Options{Dir: c.dir, Build: ownBuild(), Level: level}
	if opts.Dir == "" {
		opts.Dir, err = datadir.Default()
	}
	return opts, err
}

// untilSignal returns a context that ends when the process is asked to stop. A second request kills it.
func (c *cli) untilSignal() (context.Context, context.CancelFunc) {
	ctx, stop := signal.NotifyContext(c.ctx, os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop)
	return ctx, stop
}

// workFlags are the flags of up that say what work a node takes. Dev passes them on.
func workFlags(config *datadir.Config) *pflag.FlagSet {
	f := pflag.NewFlagSet("", pflag.ContinueOnError)
	config.Slots = f.Int("slots", 0, "the most runs at once (default: the number of CPUs)")
	f.StringArrayVar((*[]string)(&config.Expose), "expose", nil, "show this `path` in every sandbox, read-only")
	f.BoolVar(&config.AllowHostProcess, "allow-host-process", false, "take runs with --driver process, which has no isolation")
	f.BoolVar(&config.AllowPrivateGit, "allow-private-git", false, "let --workspace git fetch from loopback and private addresses")
	f.BoolVar(&config.AllowInCluster, "allow-in-cluster", false, "let an executor make Pods with the service account of the Pod that this node runs in")
	f.StringArrayVar((*[]string)(&config.AllowDevice), "allow-device", nil, "let admins grant the devices that match this `pattern`")
	f.StringArrayVar((*[]string)(&config.AllowInterface), "allow-interface", nil, "let admins grant the network interfaces that match this `pattern`")
	f.StringArrayVar((*[]string)(&config.AllowFolder), "allow-folder", nil, "let admins grant this `folder`, and those in it")
	f.StringSliceVar((*[]string)(&config.InstallHarness), "install-harness", nil, "install the coding agent with this `name` from npm when a run needs it")
	f.StringVar(&config.Engine, "engine", "", "run containers with `docker`, podman or none (default: whichever works)")
	f.StringArrayVar((*[]string)(&config.EngineArg), "engine-arg", nil, "add this `argument` to the engine's run command, unless it weakens the box")
	return f
}

// nodeFlags are the flags that up and install share.
func nodeFlags(config *datadir.Config, found *bool, join *string) *pflag.FlagSet {
	f := pflag.NewFlagSet("", pflag.ContinueOnError)
	f.SortFlags = false
	f.BoolVar(found, "new", false, "found a new mesh")
	f.StringVar(join, "join", "", "join a mesh with an invite: the `token`, or @FILE (or CLOOP_JOIN)")
	f.StringVar(&config.Name, "name", "", "the node's `name` (default: the host's)")
	f.StringVar(&config.Listen, "listen", "", "`HOST:PORT` for the mesh, UDP and TCP (default: "+datadir.DefaultListen+" if it is free)")
	f.StringArrayVar((*[]string)(&config.Advertise), "advertise", nil, "a `HOST:PORT` where others can reach this node")
	f.Var(labelFlag{&config.Label}, "label", "a label for run --label to match")
	f.AddFlagSet(workFlags(config))
	f.BoolVar(&config.NoGPUs, "no-gpus", false, "offer none of this machine's GPUs")
	config.Roaming = f.Bool("roaming", false, "take only this machine's own users' work, and yield the vote (default: if there is a battery)")
	f.BoolVar(&config.Metered, "metered", false, "keep idle traffic low")
	f.BoolVar(&config.EgressViaVoter, "egress-via-voter", false, "send runs' web traffic through a voter, for a machine without Internet")
	f.StringVar(&config.Group, "group", "", "let the users of this `group` run work")
	f.AddFlagSet(webFlags(config))
	f.StringArrayVar((*[]string)(&config.UpgradeKey), "upgrade-key", nil, "let admins upgrade this node to builds that this release `key` has signed")
	f.BoolVar(&config.LogJSON, "log-json", false, "log in JSON")
	return f
}

// webFlags are the flags of up that describe the shared listener.
func webFlags(config *datadir.Config) *pflag.FlagSet {
	f := pflag.NewFlagSet("", pflag.ContinueOnError)
	f.SortFlags = false
	file := func(to *string, name, usage string) {
		f.Func(name, usage, func(path string) (err error) {
			if *to = path; path != "" {
				*to, err = filepath.Abs(path)
			}
			return err
		})
	}
	f.StringVar(&config.APIListen, "api-listen", "", "serve the API and the dashboard under TLS on this `HOST:PORT`")
	f.StringArrayVar((*[]string)(&config.APIHost), "api-host", nil, "a `name` or address that it answers to (default: the host's name)")
	file(&config.APICert, "api-cert", "its certificate, a PEM `file` (default: a self-signed one)")
	file(&config.APIKey, "api-key", "the `file` with that certificate's key")
	f.StringVar(&config.OIDCIssuer, "oidc-issuer", "", "let people sign in with the OIDC issuer at this `URL`")
	f.StringVar(&config.OIDCClientID, "oidc-client-id", "", "the client's `ID` at the issuer")
	file(&config.OIDCSecretFile, "oidc-secret-file", "the `file` with the client's secret, if it has one")
	f.Func("oidc-role", "give a group a role, as `GROUP=ROLE`; nobody else gets in", func(pair string) error {
		at := strings.LastIndexByte(pair, '=')
		if at < 1 {
			return errors.New("want GROUP=ROLE")
		}
		if config.OIDCRole == nil {
			config.OIDCRole = map[string]string{}
		}
		config.OIDCRole[pair[:at]] = pair[at+1:]
		return nil
	})
	f.StringVar(&config.OIDCGroupsClaim, "oidc-groups-claim", "", "the `claim` of the ID token that lists groups (default: groups)")
	f.StringArrayVar((*[]string)(&config.OIDCScope), "oidc-scope", nil, "ask for this `scope` besides openid, email and profile")
	return f
}

func (c *cli) upCommand() *cobra.Command {
	var config datadir.Config
	var found, verbose, underDev, ephemeral bool
	var join, trial string
	var cmd *cobra.Command
	cmd = command("up [--new | --join TOKEN] [flags]", "Run this machine's node, in the foreground", 0, 0, func([]string) error {
		opts, err := c.nodeOptions(map[bool]slog.Level{true: slog.LevelDebug}[verbose])
		if err != nil {
			return err
		}
		if opts.Join, err = readToken(cmd, join, found); err != nil {
			return err
		}
		if err := takeFlags(cmd, &config, &opts); err != nil {
			return err
		}
		opts.New, opts.Ephemeral, opts.Trial, opts.Upgradable = found, ephemeral, trial, !underDev && !ephemeral
		signal.Ignore(syscall.SIGPIPE) // a log that nobody reads any more must not end the node
		ctx, stop := c.untilSignal()
		defer stop()
		if underDev {
			opts.Hide = []string{filepath.Dir(opts.Dir)}
		}
		if underDev || trial != "" {
			go func() {
				_, _ = io.Copy(io.Discard, os.Stdin) // until the process that started it is gone
				stop()
			}()
		}
		if err := host.WithholdPrivileges(); err != nil {
			return err
		}
		return runInvited(ctx, opts)
	})
	cmd.Long = cmd.Short + ".\n\nThe flags that describe the node are kept in " + datadir.ConfigFile + " in its data folder, so a plain up starts it again."
	f := cmd.Flags()
	f.SortFlags = false
	f.AddFlagSet(nodeFlags(&config, &found, &join))
	f.StringVar(&trial, "trial", "", "")
	f.Lookup("trial").Hidden = true
	f.BoolVarP(&verbose, "verbose", "v", false, "log in detail")
	f.BoolVar(&underDev, "dev", false, "")
	f.BoolVar(&ephemeral, "ephemeral", false, "")
	f.Lookup("dev").Hidden, f.Lookup("ephemeral").Hidden = true, true
	return cmd
}

// runInvited runs a node, with the invite that install has left for it, if it has no other.
func runInvited(ctx context.Context, opts node.Options) error {
	invite, err := datadir.PendingInvite(opts.Dir)
	if err != nil {
		return err
	}
	if invite != "" {
		if !opts.New && opts.Join == "" {
			if opts.New = invite == datadir.FoundMesh; !opts.New {
				opts.Join = invite
			}
		}
		spending, stop := context.WithCancel(ctx)
		var spender sync.WaitGroup
		defer spender.Wait()
		defer stop()
		spender.Go(func() { datadir.SpendInvite(spending, opts.Dir) })
	}
	return node.Run(ctx, opts)
}

// takeFlags gives a node the keys of its config that were given as flags.
func takeFlags(cmd *cobra.Command, config *datadir.Config, opts *node.Options) (err error) {
	for _, paths := range []datadir.List{config.Expose, config.AllowFolder} {
		for i, path := range paths {
			if paths[i], err = filepath.Abs(path); err != nil {
				return err
			}
		}
	}
	for _, key := range datadir.ConfigKeys() {
		if cmd.Flags().Changed(key) {
			opts.Given = append(opts.Given, key)
		}
	}
	opts.Flags = *config
	return nil
}

func readToken(cmd *cobra.Command, flag string, found bool) (string, error) {
	switch given := cmd.Flags().Changed("join"); {
	case given && found:
		return "", misuse(cmd, "a node either founds a mesh or joins one")
	case given && strings.TrimSpace(flag) == "":
		return "", policy.Refuse(policy.Invalid, "--join was given an empty invite").Hint("cloopd invite, on a voter, prints one")
	case found:
		return "", nil
	}
	token := cmp.Or(flag, os.Getenv("CLOOP_JOIN"))
	path, inFile := strings.CutPrefix(token, "@")
	if !inFile {
		return token, nil
	}
	token, err := readText(path, 64*policy.KiB)
	if err == nil && strings.TrimSpace(token) == "" {
		err = policy.Refuse(policy.Invalid, "%s is empty", path).Hint("cloopd invite, on a voter, prints an invite")
	}
	return token, err
}

func (c *cli) inviteCommand() *cobra.Command {
	req := api.InviteRequest{TTL: policy.Duration(api.DefaultInviteTTL)}
	var cmd *cobra.Command
	cmd = command("invite [flags]", "Print a token that lets a node join", 0, 0, c.online(func([]string) error {
		if req.TTL == 0 || req.Uses == 0 {
			return misuse(cmd, "an invite with no time or no uses would let nobody in")
		}
		invite, err := c.client.Invite(c.ctx, req)
		if err != nil {
			return err
		}
		return c.show(invite, func() {
			fmt.Println(invite.Token)
			c.note("good for %s and %s: cloopd up --join TOKEN", req.TTL, counted(invite.Uses, "node"))
		})
	}))
	cmd.Flags().BoolVar(&req.Voter, "voter", false, "trust the node with the mesh's state and keys")
	cmd.Flags().Var(labelFlag{&req.Labels}, "label", "give the node this label")
	cmd.Flags().Var(durationFlag(&req.TTL), "ttl", "how long the token works")
	cmd.Flags().IntVar(&req.Uses, "uses", 1, "how many nodes may join with it")
	return cmd
}
