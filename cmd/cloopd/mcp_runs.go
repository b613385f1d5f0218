package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"strings"
	"time"

	"github.com/cloopd/cloopd/node/api"
	"github.com/cloopd/cloopd/node/checkout"
	"github.com/cloopd/cloopd/node/client"
	"github.com/cloopd/cloopd/policy"
)

// Bounds on a tool's call. Hosts give up on one after about a minute, and pay for each byte of it.
const (
	usualWait, longestWait = 45, 3600
	usualPage, largestPage = 16 << 10, 256 << 10
	usualList, longestList = 20, 200
)

type runArg struct {
	Run string `json:"run" jsonschema:"a run's ID, a unique prefix of it, or last"`
}

type waitArg struct {
	WaitSeconds *int `json:"wait_seconds,omitempty" jsonschema:"return after this long even if the work goes on; default 45, at most 3600"`
}

func (a waitArg) patience() (time.Duration, error) {
	seconds, err := within("wait_seconds", a.WaitSeconds, usualWait, 0, longestWait)
	return time.Duration(seconds) * time.Second, err
}

type runArgs struct {
	Command []string `json:"command,omitempty" jsonschema:"the program and its arguments; for a shell line use sh, -c, LINE"`
	Harness string   `json:"harness,omitempty" jsonschema:"in place of a command, a coding agent: claude, codex, gemini or copilot"`
	Prompt  string   `json:"prompt,omitempty" jsonschema:"what the harness is to do"`
	Project string   `json:"project,omitempty" jsonschema:"use the secrets, grants and caches of this project"`
	boxArgs
	waitArg
}

// boxArgs are what a run and a plan's runs can ask for.
type boxArgs struct {
	Model      string            `json:"model,omitempty" jsonschema:"the harness's model"`
	Node       string            `json:"node,omitempty" jsonschema:"run on this node"`
	Labels     map[string]string `json:"labels,omitempty" jsonschema:"run on a node with these labels"`
	Arch       string            `json:"arch,omitempty" jsonschema:"such as arm64"`
	Image      string            `json:"image,omitempty" jsonschema:"run in a container of this image, and not with the node's own programs"`
	GPUs       int               `json:"gpus,omitempty"`
	CPUs       float64           `json:"cpus,omitempty"`
	Memory     string            `json:"memory,omitempty" jsonschema:"such as 2g"`
	Timeout    string            `json:"timeout,omitempty" jsonschema:"end the run after this long, such as 30m"`
	Network    string            `json:"network,omitempty" jsonschema:"none (the default), registries, public, or the name of an egress grant"`
	AllowHosts []string          `json:"allow_hosts,omitempty" jsonschema:"also reach these hosts"`
	Env        map[string]string `json:"env,omitempty"`
	Outputs    []string          `json:"outputs,omitempty" jsonschema:"globs of files to keep for cloopd get, such as ignored build products"`
}

func (a *boxArgs) flags(project string, argv []string) (*runFlags, error) {
	r := &runFlags{snapshot: checkout.SnapshotOptions{Depth: 1}, req: api.RunRequest{Key: rand.Text(), Env: a.Env}}
	req := &r.req
	req.Argv, req.Model, req.Project = argv, a.Model, project
	req.Node, req.Labels, req.Arch, req.Image, req.GPUs, req.CPUs = a.Node, a.Labels, a.Arch, a.Image, a.GPUs, a.CPUs
	req.Network, req.AllowHosts, req.Outputs = a.Network, a.AllowHosts, a.Outputs
	err := policy.CheckEnv(a.Env)
	if a.Memory != "" {
		err = cmp.Or(err, sizeFlag(&req.Memory).Set(a.Memory))
	}
	if a.Timeout != "" {
		err = cmp.Or(err, durationFlag(&req.Timeout).Set(a.Timeout))
	}
	return r, err
}

func (t *toolbox) addRunTools() {
	addTool(t, "run", adds, "Run a command, or give a coding agent a prompt, in a sandbox on the best node, from this checkout with its uncommitted edits. "+
		"Waits a while, and returns the run's state and the end of its output.", t.run)
	addTool(t, "wait", reads, "Wait for a run to end. Returns its state and the end of its output; call again while it is queued or running.", func(c *cli, in struct {
		runArg
		waitArg
	}) (answer, error) {
		patience, err := in.patience()
		if err != nil {
			return nil, err
		}
		run, err := c.client.Show(c.ctx, in.Run)
		if err != nil {
			return nil, err
		}
		return c.followFor(run, patience), nil
	})
	addTool(t, "logs", reads, "Read a page of a run's stdout and stderr. Give the cursor of one page to get the next, or what has been written since.", (*cli).logPage)
	addTool(t, "show", reads, "Show all about a run: what it asked for, its attempts, tokens, and what it was refused.", func(c *cli, in runArg) (answer, error) {
		run, err := c.client.Show(c.ctx, in.Run)
		return answer{"run": run}, err
	})
	addTool(t, "list", reads, "List the runs that have not ended.", func(c *cli, in struct {
		All   bool `json:"all,omitempty" jsonschema:"finished runs too, the latest first"`
		Limit *int `json:"limit,omitempty" jsonschema:"default 20, at most 200"`
	}) (answer, error) {
		limit, err := within("limit", in.Limit, usualList, 1, longestList)
		if err != nil {
			return nil, err
		}
		runs, err := c.client.List(c.ctx, api.RunFilter{All: in.All, Limit: limit})
		list := []answer{}
		for _, run := range runs {
			list = append(list, summary(run))
		}
		c.noteStale(runs...)
		return answer{"runs": list}, err
	})
	addTool(t, "stop", destroys, "End a run, and wait for that. What it has changed so far comes back.", func(c *cli, in struct {
		runArg
		Kill bool `json:"kill,omitempty" jsonschema:"send SIGKILL at once, and not SIGTERM first"`
	}) (answer, error) {
		run, err := c.client.Stop(c.ctx, in.Run, map[bool]policy.Signal{true: policy.Kill, false: policy.Terminate}[in.Kill])
		if err != nil {
			return nil, err
		}
		return c.followFor(run, 2*policy.StopGrace), nil
	})
	addTool(t, "status", reads, "Show the mesh's nodes: their state, size, labels, GPUs and harnesses.", func(c *cli, _ struct{}) (answer, error) {
		s, err := c.client.Status(c.ctx)
		if err != nil {
			return nil, err
		}
		nodes := []answer{}
		for _, n := range s.Nodes {
			nodes = append(nodes, answer{"name": n.Name, "state": n.State, "platform": n.OS + "/" + n.Arch, "cpus": n.CPUs, "memory": n.Memory.String(),
				"gpus": len(n.GPUs), "slots": n.Slots, "running": n.Running, "labels": n.Labels, "harnesses": n.Harnesses})
		}
		return answer{"quorum": s.Quorum, "leader": s.Leader, "running": s.Running, "queued": s.Queued, "nodes": nodes}, nil
	})
}

func (t *toolbox) run(c *cli, in runArgs) (answer, error) {
	if (in.Harness == "") != (in.Prompt+in.Model == "") || (in.Harness == "") == (len(in.Command) == 0) {
		return nil, policy.Refuse(policy.Invalid, "give either a command, or a harness with a prompt and perhaps a model")
	}
	r, errFlags := in.flags(in.Project, in.Command)
	patience, err := in.patience()
	if err = cmp.Or(errFlags, err); err != nil {
		return nil, err
	}
	if in.Harness != "" {
		r.req.Harness, r.req.Argv = in.Harness, []string{in.Prompt}
	}
	t.editing.RLock()
	from, err := c.prepare(c.ctx, r)
	t.editing.RUnlock()
	if from.close(); err != nil {
		return nil, err
	}
	run, err := c.submit(c.ctx, r.req)
	if err != nil {
		return nil, err
	}
	return c.followFor(run, patience), nil
}

// summary is what an agent needs of a run to choose its next step.
func summary(run *api.Run) answer {
	out := answer{"id": run.ID, "state": run.State, "node": run.Node, "command": policy.Note(strings.TrimSpace(run.Harness + " " + shellWords(run.Argv)))}
	if !run.State.Active() {
		out["exit_code"], out["ending"] = run.ExitCode, ending(run)
	}
	if len(run.Waiting) > 0 {
		out["waiting"] = run.Waiting[:min(len(run.Waiting), usualList)]
	}
	if result := run.Result(); result != nil && result.Outcome.Changes != nil {
		out["files_changed"] = result.Outcome.Changes.Files
	}
	return out
}

// followFor waits for a run until the patience is over, and describes it. It has no error, since the agent must learn the ID whatever happens.
func (c *cli) followFor(run *api.Run, patience time.Duration) answer {
	if run.State.Active() {
		ctx, cancel := context.WithTimeout(c.ctx, patience)
		defer cancel()
		latest, err := client.Persist(ctx, nil, func() (*api.Run, error) { return c.client.Wait(ctx, run.ID, 0) })
		if err != nil {
			latest, err = c.client.Show(c.ctx, run.ID)
		}
		if run = cmp.Or(latest, run); err != nil {
			c.report(err)
		}
	}
	out := summary(run)
	if result := run.Result(); result != nil {
		for _, line := range obstacles(result) {
			c.note("%s", line)
		}
		if result.Outcome.Refused != "" {
			c.report(errors.New(result.Outcome.Refused))
		}
	}
	if len(run.Attempts) > 0 {
		var end tail
		if err := c.client.Log(c.ctx, run.ID, len(run.Attempts), client.Output{Stdout: &end, Stderr: stderrTo{&end}}); err != nil {
			c.report(err)
		}
		out["output_tail"], out["output_bytes"] = strings.ToValidUTF8(string(end.kept), ""), end.total
		c.advise(run, origin{}, &end)
	}
	return out
}

type pageArg struct {
	MaxBytes *int `json:"max_bytes,omitempty" jsonschema:"default 16384, from 64 to 262144"`
}

func (a pageArg) size() (int, error) {
	return within("max_bytes", a.MaxBytes, usualPage, 64, largestPage)
}

func (c *cli) logPage(in struct {
	runArg
	Cursor string `json:"cursor,omitempty" jsonschema:"from an earlier page; without it, the start of the latest attempt"`
	pageArg
}) (answer, error) {
	run, errRun := c.showOne(in.Run)
	size, err := in.size()
	if err = cmp.Or(errRun, err); err != nil {
		return nil, err
	}
	at := client.LogCursor{Attempt: max(len(run.Attempts), 1)}
	if in.Cursor != "" {
		if at, err = client.ParseLogCursor(in.Cursor); err != nil {
			return nil, err
		}
	}
	if at.Attempt < len(run.Attempts) {
		c.note("attempt %d was lost, so this is the start of attempt %d", at.Attempt, len(run.Attempts))
		at = client.LogCursor{Attempt: len(run.Attempts)}
	}
	text, next, more, err := c.client.LogPage(c.ctx, run.ID, at, size, c.output().Gap)
	return answer{"id": run.ID, "state": run.State, "output": string(text), "cursor": next.String(), "more": more}, err
}
