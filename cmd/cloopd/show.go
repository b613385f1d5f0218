package main

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/cloopd/cloopd/node/api"
	"github.com/cloopd/cloopd/policy"
)

func (c *cli) showCommand() *cobra.Command {
	var receipt bool
	cmd := command("show RUN [--receipt]", "Tell the story of a run", 1, 1, c.online(func(args []string) error {
		if receipt {
			signed, err := c.client.Receipt(c.ctx, args[0])
			if c.json = true; err != nil {
				return err
			}
			return c.show(signed, nil)
		}
		run, err := c.client.Show(c.ctx, args[0])
		if err != nil {
			return err
		}
		c.noteStale(run)
		return c.show(run, func() {
			c.print(describeRun(run))
			if len(run.Waiting) > 0 {
				fmt.Println("\nit waits for an executor:")
				writeRejections(os.Stdout, run.Waiting)
			}
		})
	}))
	cmd.Flags().BoolVar(&receipt, "receipt", false, "print the mesh's signed record of the finished run, for cloopd audit verify")
	return c.completing(c.runNames, cmd)
}

// tally counts the runs of a group by state. It is empty for a single run.
func tally(group *api.Run) string {
	var counts []string
	for _, state := range policy.RunStates() {
		if n := group.States[state]; n > 0 {
			counts = append(counts, fmt.Sprintf("%d %s", n, state))
		}
	}
	return strings.Join(counts, ", ")
}

// copies says where some data is kept.
func copies(nodes []string) string {
	switch len(nodes) {
	case 0:
		return "no copy is left"
	case 1:
		return "one copy only, on " + nodes[0]
	}
	return "copies on " + strings.Join(nodes, " and ")
}

func describeRun(run *api.Run) (t table) {
	t.field("run", "%s", run.ID)
	t.field("state", "%s", run.State)
	if run.ExitCode != nil {
		t.field("exit code", "%d", *run.ExitCode)
	}
	t.field("reason", "%s", run.Reason)
	t.field("runs", "%s", tally(run))
	if run.Harness != "" {
		t.field("harness", "%s", strings.TrimSpace(run.Harness+" "+run.Model))
	}
	t.field(map[bool]string{true: "command", false: "prompt"}[run.Harness == ""], "%s", shellWords(run.Argv))
	t.field("item", "%s", run.Item)
	t.field("submitted", "%s by %s", stamp(run.Submitted), run.Caller)
	t.field("project", "%s", run.Project)
	t.field("task", "%s", run.Task)
	t.field("feature", "%s", run.Feature)
	t.field("workspace", "%s", describeWorkspace(run))
	t.field("asks for", "%s", describeNeeds(&run.Spec))
	t.field("sandbox file", "%s", run.SandboxFile)
	t.field("grants", "%s", strings.Join(run.Grants, " "))
	t.field("variables", "%s", strings.Join(run.EnvNames, " "))
	t.field("model tokens", "%s", tokenWords(run.Tokens))
	t.field("on lost", "%s", run.OnLost)
	if run.Stop != nil {
		t.field("stop", "%s, asked by %s", run.Stop.Signal, run.Stop.By)
	}
	for i := range run.Attempts {
		describeAttempt(&t, run, &run.Attempts[i])
	}
	return t
}

func describeWorkspace(run *api.Run) string {
	w := run.Workspace
	words := strings.Join(strings.Fields(fmt.Sprint(w.Kind, " ", w.Repo, " ", w.Ref, " ", w.Path)), " ")
	if w.Source == nil {
		return words
	}
	if w.Source.Head != "" {
		words += fmt.Sprintf(" of %.12s", w.Source.Head)
	}
	if w.Source.Dirty {
		words += " with uncommitted work"
	}
	if run.Runs == 0 {
		words += "; " + copies(run.InputCopies)
	}
	return words
}

func describeNeeds(s *policy.Spec) string {
	needs := []string{s.Driver}
	for _, need := range []struct {
		asked bool
		words string
	}{
		{s.Node != "", "node " + s.Node}, {s.Offline, "offline"}, {len(s.Labels) > 0, policy.LabelText(s.Labels)}, {s.Arch != "", s.Arch},
		{s.Pool != "", "pool " + s.Pool}, {s.Executor != "", "executor " + s.Executor}, {s.Image != "", s.Image}, {len(s.Setup) > 0, counted(len(s.Setup), "setup command")},
		{s.KernelIsolated, "a kernel of its own"}, {s.Virtualized, "a hypervisor"}, {s.GPUs > 0, counted(s.GPUs, "GPU")},
		{s.Network != "", "network " + s.Network}, {len(s.AllowHosts) > 0, strings.Join(s.AllowHosts, " ")}, {s.Direct, "direct packets"},
		{len(s.Mounts) > 0, counted(len(s.Mounts), "mount")},
	} {
		if need.asked {
			needs = append(needs, need.words)
		}
	}
	return strings.Join(append(needs, s.Words()...), ", ")
}

func describeAttempt(t *table, run *api.Run, a *api.Attempt) {
	t.field(fmt.Sprintf("attempt %d", a.Number), "on %s from %s, claim %s", a.Executor, stamp(a.Started), cmp.Or(a.Claim, "none yet"))
	if terms := a.Terms; terms != nil {
		for _, cut := range terms.Reductions {
			t.field("", "%s", cut)
		}
		t.field("", "%s", strings.Join(terms.GPUs, " "))
	}
	out, lasted := a.Outcome, brief(a.Ended.Sub(a.Started))
	switch {
	case a.Lost != "":
		t.field("", "lost after %s: %s", lasted, a.Lost)
	case out != nil:
		t.field("", "%s with code %d after %s", out.State, out.ExitCode, lasted)
	}
	if a.Checkpointed {
		t.field("", "left a checkpoint")
	}
	for _, r := range a.Revoked {
		t.field("", "%s took back %s at %s", r.By, cmp.Or(strings.Join(r.Grants, ", "), "its lease"), stamp(r.At))
	}
	for _, line := range obstacles(a) {
		t.field("", "%s", line)
	}
	if out == nil {
		return
	}
	t.field("", "%s", strings.Join(forgeWords(out), ", "))
	if out.Image != "" {
		t.field("", "ran %s", out.Image)
	}
	again := run.ID
	if a.Lost != "" {
		if again += fmt.Sprintf(" --attempt %d", a.Number); out.State != policy.Lost {
			t.field("", "its node came back with an outcome that was not accepted: %s with code %d", out.State, out.ExitCode)
		}
	}
	if log, ok := out.File(policy.FileLog); ok {
		t.field("", "log of %s: cloopd logs %s", policy.Size(log.Size), again)
	}
	if out.LogDropped > 0 {
		t.field("", "the log has a gap: %s of output was past its cap", policy.Size(out.LogDropped))
	}
	if ch := out.Changes; ch != nil {
		t.field("", "%s changed in %s: cloopd fetch %s", counted(ch.Files, "file"), counted(ch.Commits, "commit"), again)
	}
	if out.OutputFiles > 0 {
		t.field("", "%s: cloopd get %s", counted(out.OutputFiles, "output file"), again)
	}
	t.field("", "%s", out.Refused)
	if len(out.Files) > 0 {
		t.field("", "%s", copies(a.Copies))
	}
}

// obstacles says what the proxies kept an attempt from, a line each.
func obstacles(a *api.Attempt) (lines []string) {
	for _, d := range a.Refusals {
		lines = append(lines, fmt.Sprintf("%s %s was refused: %s", d.Action, d.Target, d.Refused))
	}
	for _, b := range cmp.Or(a.Outcome, &policy.Outcome{}).Blocked {
		format := "blocked %s (%s); to allow it: %s"
		if b.Unreachable {
			format = "could not reach %s (%s): %s"
		}
		lines = append(lines, fmt.Sprintf(format, b.Host, counted(b.Count, "time"), b.Fix))
	}
	return slices.Compact(lines)
}

func forgeWords(out *policy.Outcome) (words []string) {
	if out.Pushed != "" {
		words = append(words, "pushed "+out.Pushed)
	}
	if out.PullRequest != "" {
		words = append(words, "pull request "+out.PullRequest)
	}
	return words
}
