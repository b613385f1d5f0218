package executor

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"
	"time"

	"github.com/cloopd/cloopd/drivers"
	"github.com/cloopd/cloopd/drivers/host"
	"github.com/cloopd/cloopd/node/mesh"
	"github.com/cloopd/cloopd/node/workspace"
	"github.com/cloopd/cloopd/policy"
)

// fetchPatience is how long an attempt waits for a holder of its input to answer.
const fetchPatience = 5 * time.Minute

// start prepares the workspace and starts the box. It returns an outcome if there is none to supervise.
func (a *attempt) start(assignment *mesh.Assignment) *policy.Outcome {
	r := a.record.Run
	if r.Latest().Boot != a.record.Boot {
		return ended(policy.Lost, "%s restarted", a.mesh.Name)
	}
	ctx, cancel := context.WithCancel(a.ctx)
	defer cancel()
	defer context.AfterFunc(a.stopped, cancel)()
	job := a.job(assignment.Env)
	job.Proceed = func() error { return a.confirm(ctx, &assignment.Valid) }
	driver, err := a.equip(ctx, &job)
	var program, folder string
	if err == nil {
		program, folder, err = a.findHarness(ctx)
	}
	if err == nil && r.Latest().Lease != nil {
		err = a.borrow(ctx)
	}
	if a.openDoor(); err == nil {
		err = a.prepare(ctx, &job, assignment.Seed)
	}
	if err == nil && r.Latest().Lease != nil && host.Uptime() >= a.lease.times.Renew {
		err = a.borrow(ctx) // the workspace took long
	}
	if err == nil && a.spec.OnLost == policy.OnLostFence {
		if job.Fence, err = a.renew(ctx); err != nil && ctx.Err() == nil {
			return ended(policy.Lost, "%s could not take its fence: %v", a.mesh.Name, err)
		}
	}
	if err == nil {
		err = job.Proceed() // so that any wait for a leader comes before the start
	}
	// From here on the attempt counts as started.
	if err = cmp.Or(a.stopped.Err(), a.ctx.Err(), err); err == nil {
		err = a.save(a.record, false)
	}
	if err == nil {
		err = os.Mkdir(job.Dir, 0o700)
	}
	if err == nil {
		err = a.provide(&job)
	}
	if a.allow(); err == nil {
		a.launchHarness(&job, program, folder)
		// A box's init is a copy of its shim, with what earlier jobs left in memory, and a caller's variables are not its project's.
		sharers := policy.DeriveID(20, a.record.Run.Project.ID, a.record.Run.Caller.Key())
		a.box, err = a.shims.Start(context.WithoutCancel(ctx), driver, job, sharers)
	}
	switch stop := a.current().Stop; {
	case err == nil:
		return nil
	case stop != nil:
		return &policy.Outcome{State: policy.Killed, ExitCode: policy.ExitSignal + stop.Signal.Number(), Reason: "stopped by " + stop.By + " before it started"}
	case a.superseded.Err() != nil:
		return ended(policy.Lost, "its claim ended before it started")
	}
	return unprepared(err)
}

func (a *attempt) job(env map[string]string) drivers.Job {
	r := a.record.Run
	job := drivers.Job{
		Dir: a.boxDir(a.key), Log: a.store.Path(a.id, policy.FileLog), LogCap: int64(a.mesh.Roster().Settings.LogCap),
		Argv: a.spec.Argv, Subdir: a.spec.Workspace.Subdir, Stdin: a.spec.Stdin,
	}
	for _, name := range slices.Sorted(maps.Keys(env)) {
		job.Env = append(job.Env, name+"="+env[name])
	}
	job.Env = append(job.Env, "CLOOP_RUN="+r.ID, "CLOOP_ATTEMPT="+strconv.Itoa(a.id.Number), "CLOOP_NODE="+a.mesh.Name)
	if r.Group != "" {
		job.Env = append(job.Env, "CLOOP_ITEM="+r.Item)
	}
	if t := a.spec.Terminal; t != nil {
		job.TTY, job.Rows, job.Cols = true, t.Rows, t.Cols
	}
	if a.spec.Workspace.Kind == policy.WorkspaceBind {
		job.User = &drivers.User{UID: r.Caller.UID, GID: r.Caller.GID}
	}
	return job
}

// needsTree is false for an attempt that can make do with the driver's own scratch folder.
func (a *attempt) needsTree() bool {
	w := a.spec.Workspace
	return w.Kind != policy.WorkspaceNone || w.Subdir != "" || len(a.spec.Outputs)+len(a.spec.Mounts) > 0 ||
		a.spec.OnLost == policy.OnLostResume || a.record.Run.Project.Name != ""
}

// prepare brings the attempt's input to this node and lays out its folder.
func (a *attempt) prepare(ctx context.Context, job *drivers.Job, seed *policy.Seed) (err error) {
	if !a.needsTree() {
		return nil
	}
	r := a.record.Run
	req := workspace.Request{Project: r.Project.ID, Attempt: a.key, Workspace: a.spec.Workspace, Unboxed: a.spec.Driver == policy.DriverProcess}
	if job.User != nil {
		req.Caller = &workspace.Owner{UID: job.User.UID, GID: job.User.GID}
	}
	if source := a.spec.Workspace.Source; source != nil {
		if err := persist(ctx, func() error { return a.store.FetchSource(ctx, a.current().InputHolders, r.ID, r.Project.ID, *source) }); err != nil {
			return err
		}
	}
	if req.Legacies, err = a.fetchLegacies(ctx); err != nil {
		return err
	}
	if seed != nil {
		req.Seed, _ = json.MarshalIndent(seed, "", " ") // plain data
	}
	if cp := r.Checkpoint(); cp != nil {
		from := mesh.AttemptID{Run: r.ID, Number: cp.Attempt}
		if err := persist(ctx, func() error { return a.store.FetchFile(ctx, a.current().Checkpoint().Holders, from, cp.File) }); err != nil {
			return err
		}
		req.Checkpoint = a.store.Path(from, cp.File.Name)
	}
	if err := a.routeFetch(ctx, &req); err != nil {
		return err
	}
	if a.tree, err = a.store.Sources.Prepare(ctx, req); err != nil {
		return fmt.Errorf("prepare the workspace: %w", err)
	}
	job.Workspace, job.ReadOnly, job.Cache = a.tree.Dir, a.tree.ReadOnly, a.tree.Cache
	return a.checkSandboxFile(job.Workspace)
}

// persist repeats a fetch whose holders are away, for fetchPatience.
func persist(ctx context.Context, fetch func() error) error {
	for began := time.Now(); ; {
		err := fetch()
		if !policy.Refused(err, policy.Unavailable) || time.Since(began) > fetchPatience || !host.Sleep(ctx, time.Second) {
			return err
		}
	}
}
