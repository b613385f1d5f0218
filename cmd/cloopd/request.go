package main

import (
	"crypto/rand"
	"os"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/cloopd/cloopd/node/api"
	"github.com/cloopd/cloopd/node/checkout"
	"github.com/cloopd/cloopd/policy"
)

// runFlags is a run as the command line describes it.
type runFlags struct {
	req      api.RunRequest
	snapshot checkout.SnapshotOptions
	env      []string
	each     string
	// sandboxFile is a path, none, or empty for the workspace's own.
	sandboxFile string
	// from is nil until locate.
	from *origin

	explain, detach, tty, noSecrets bool
	// once is true if the mesh ends with the run, so that nothing can be fetched later.
	once bool
}

func (r *runFlags) define(cmd *cobra.Command) {
	f, req := cmd.Flags(), &r.req
	f.SortFlags = false
	f.SetInterspersed(false)
	f.StringVar(&req.Harness, "harness", "", "give the one argument as a prompt to this `agent`: claude, codex, gemini or copilot")
	f.StringVar(&req.Model, "model", "", "have the harness use the model with this `name`")
	f.StringVar(&req.Node, "node", "", "run on the node with this `name`")
	f.Var(labelFlag{&req.Labels}, "label", "run on a node with this label")
	f.BoolVar(&req.Offline, "offline", false, "go straight to --node, which works without a quorum")
	f.StringVar(&req.Arch, "arch", "", "run on this `architecture`, such as arm64")
	f.StringVar(&req.Driver, "driver", "", "`sandbox` (the default), container, kubernetes, or process for no isolation")
	f.StringVar(&req.Executor, "executor", "", "run on `NODE/NAME`, or on any executor of one NAME")
	f.StringVar(&req.Pool, "pool", "", "wait for a runner of the pool with this `name`")
	f.IntVar(&req.GPUs, "gpus", 0, "have this many GPUs to itself")
	f.BoolVar(&r.explain, "explain", false, "say where the run would go and why, and run nothing")
	f.StringVar(&req.Image, "image", "", "run in a container of this `image`")
	f.BoolVar(&req.KernelIsolated, "kernel-isolated", false, "run where the host's kernel does not serve its system calls, as under gVisor")
	f.BoolVar(&req.Virtualized, "virtualized", false, "run behind a hypervisor, as under Kata")
	f.StringVar(&req.Network, "network", "", "`none` (the default), registries, public, or the name of an egress grant")
	f.StringSliceVar(&req.AllowHosts, "allow-host", nil, "also reach this `HOST[:PORT]`")
	f.BoolVar(&req.Direct, "direct", false, "run where the network takes any packet, not only what a proxy can carry")
	f.StringSliceVar(&req.Secrets, "secret", nil, "take only the project's secrets with this `name`")
	f.BoolVar(&r.noSecrets, "no-secrets", false, "take none of the project's secrets")
	f.StringSliceVar(&req.Devices, "device", nil, "take only the project's devices with this `name`")
	f.StringSliceVar(&req.Interfaces, "interface", nil, "take only the project's network interfaces with this `name`")
	f.StringVar(&r.sandboxFile, "sandbox-file", "", "read this `file`, or none, in place of "+policy.SandboxFilePath)
	f.Float64Var(&req.CPUs, "cpus", 0, "reserve and limit to this many CPUs")
	f.Var(sizeFlag(&req.Memory), "memory", "reserve and limit to this much memory, such as 2g")
	f.Var(sizeFlag(&req.Disk), "disk", "end the run if its files outgrow this, such as 10g")
	f.IntVar(&req.PIDs, "pids", 0, "limit to this many processes and threads")
	f.Var(durationFlag(&req.Timeout), "timeout", "end the run after this long, such as 1h")
	f.StringArrayVarP(&r.env, "env", "e", nil, "set a variable: `K=V`, or K to pass on this shell's")
	f.StringVar(&req.Project, "project", "", "use the grants, caches and kept workspace of the project with this `name`")
	f.StringVar((*string)(&req.Workspace.Kind), "workspace", "", "the `kind`: checkout (the default in one), git, kept, bind or none")
	f.StringVar(&req.Workspace.Repo, "repo", "", "the `URL` of a git workspace, or of the repository to push to")
	f.StringVar(&req.Workspace.Ref, "ref", "", "its branch, tag or `commit`")
	f.IntVar(&r.snapshot.Depth, "depth", 1, "how many commits of history to take; 0 is all")
	f.StringArrayVar(&r.snapshot.Include, "include", nil, "also send ignored or credential-like files that match this `glob`")
	f.StringVar((*string)(&req.WriteBack), "write-back", "", "`bundle` (the default) brings changes back as a branch; push also sends it to the forge; none drops them")
	f.BoolVar(&req.PullRequest, "pr", false, "push the branch, and open a pull request for it")
	f.StringArrayVar(&req.Outputs, "output", nil, "keep the files that match this `glob` for cloopd get")
	f.BoolVarP(&r.detach, "detach", "d", false, "print the run's ID and return")
	f.BoolVarP(&req.Stdin, "interactive", "i", false, "send standard input")
	f.BoolVarP(&r.tty, "tty", "t", false, "give the command a terminal")
	f.StringVar(&r.each, "each", "", "make one run for each line of this `file`, with the line in CLOOP_ITEM")
	f.StringVar((*string)(&req.OnLost), "on-lost", "", "the `mode` if its node goes away: retry, resume, fence, wait or fail")
	f.Var(durationFlag(&req.LostAfter), "lost-after", "how long to wait for a silent node")
}

// defineWithout is define for a command that has no use for some of the flags.
func (r *runFlags) defineWithout(cmd *cobra.Command, names ...string) {
	r.define(cmd)
	for _, name := range names {
		cmd.Flags().Lookup(name).Hidden = true
	}
	cmd.PreRunE = func(cmd *cobra.Command, _ []string) error {
		for _, name := range names {
			if cmd.Flags().Changed(name) {
				return misuse(cmd, "%s has no --%s", cmd.CommandPath(), name)
			}
		}
		return nil
	}
}

// complete finishes the request, but for its workspace.
func (r *runFlags) complete(cmd *cobra.Command, argv []string) (err error) {
	req := &r.req
	req.Argv, req.Key = argv, rand.Text()
	switch {
	case len(argv) == 0 && req.Harness == "":
		return policy.Refuse(policy.Invalid, "the run has no command").Hint("cloopd run -- COMMAND [ARG...]")
	case slices.ContainsFunc(argv, func(arg string) bool { return !utf8.ValidString(arg) }):
		return misuse(cmd, "the command line is not valid UTF-8")
	case req.Stdin && (r.detach || r.each != ""):
		return misuse(cmd, "-i needs one run in the foreground to send input to")
	case r.noSecrets && req.Secrets != nil:
		return misuse(cmd, "--no-secrets and --secret contradict each other")
	case req.Model != "" && req.Harness == "" && cmd.Name() != "start": // a plan's tasks name their own harnesses
		return misuse(cmd, "--model is for --harness; a command takes its own arguments")
	case r.snapshot.Depth < 0:
		return misuse(cmd, "--depth cannot be negative")
	}
	// An unset shell variable must not give the run less than was meant.
	for _, name := range []string{"each", "node", "executor", "image", "pool", "harness", "model"} {
		if flag := cmd.Flags().Lookup(name); flag.Changed && flag.Value.String() == "" {
			return misuse(cmd, "--%s cannot be empty", name)
		}
	}
	if r.noSecrets {
		req.Secrets = []string{}
	}
	if r.snapshot.Depth == 0 {
		r.snapshot.Depth = -1
	}
	if req.Env, err = environment(r.env); err != nil {
		return err
	}
	if r.tty {
		req.Terminal = new(terminalSize())
		if _, set := req.Env["TERM"]; !set && os.Getenv("TERM") != "" {
			req.Env["TERM"] = os.Getenv("TERM")
		}
	}
	if r.each == "" {
		return nil
	}
	// Line ends and blank lines take room in the file that they do not take in the list.
	text, err := readText(r.each, 2*policy.MaxItemBytes)
	if err == nil {
		req.Each, err = splitItems(r.each, text)
	}
	return err
}

// environment reads --env. Its errors never quote a value.
func environment(pairs []string) (map[string]string, error) {
	env := map[string]string{}
	for _, pair := range pairs {
		name, value, ok := strings.Cut(pair, "=")
		if !ok {
			if value, ok = os.LookupEnv(name); !ok {
				return nil, policy.Refuse(policy.Invalid, "--env %.40s names a variable that is not set here", name).Hint("export it, or give NAME=VALUE")
			}
		}
		if !utf8.ValidString(name + value) {
			return nil, policy.Refuse(policy.Invalid, "the variable %.40q is not valid UTF-8", name)
		}
		env[name] = value
	}
	return env, policy.CheckEnv(env)
}

// splitItems returns the lines of the named file that are not blank.
func splitItems(file, text string) (items []string, err error) {
	number := 0
	for line := range strings.SplitSeq(unixLines(text), "\n") {
		if number++; !utf8.ValidString(line) || strings.ContainsRune(line, 0) {
			return nil, policy.Refuse(policy.Invalid, "line %d of %s is not UTF-8 text", number, file).Hint("save the file as UTF-8")
		}
		if strings.TrimSpace(line) != "" {
			items = append(items, line)
		}
		if len(items) > policy.MaxItems {
			return nil, policy.Refuse(policy.TooLarge, "%s has more than the limit of %d items for one group", file, policy.MaxItems).Hint("split it, or give each run several")
		}
	}
	if len(items) == 0 {
		return nil, policy.Refuse(policy.Invalid, "%s has no lines to run", file)
	}
	return items, policy.CheckItems(items)
}
