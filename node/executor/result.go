package executor

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/cloopd/cloopd/consensus"
	"github.com/cloopd/cloopd/drivers/host"
	"github.com/cloopd/cloopd/drivers/shim"
	"github.com/cloopd/cloopd/node/mesh"
	"github.com/cloopd/cloopd/node/workspace"
	"github.com/cloopd/cloopd/policy"
	"github.com/cloopd/cloopd/policy/leak"
)

// conclude adds the attempt's changes, outputs and log to its outcome, puts them on disk, and records it.
func (a *attempt) conclude(out *policy.Outcome) {
	if terms := a.record.Run.Latest().Terms; terms != nil {
		for _, cut := range terms.Reductions { // a driver does not know which of its limits no flag can raise
			out.Reason = strings.Replace(out.Reason, "raise it with --"+cut.Limit, "that is the ceiling of "+cut.Source, 1)
		}
	}
	if out.State == policy.Lost && a.driver != nil {
		// Nothing of it may go on writing while its files are read. The box's folder was what said that it had started.
		if _, err := os.Stat(a.boxDir(a.key)); err == nil {
			a.warn(a.save(&record{Run: a.record.Run, Boot: a.record.Boot, Outcome: out}, false))
			a.warn(shim.Destroy(a.driver, a.boxDir(a.key)))
		}
	}
	if a.tree != nil && (a.box != nil || out.State == policy.Lost) {
		out.Refused = a.collect(out)
	}
	if a.door != nil {
		out.Blocked = a.blocked()
	}
	if a.ctx.Err() != nil {
		return // the next daemon collects again
	}
	var err error
	if out.Files, err = a.store.Seal(a.id, policy.FileLog, policy.FileBundle, policy.FileOutputs); err != nil {
		out.Changes, out.OutputFiles, out.Refused = nil, 0, fmt.Sprintf("%s could not keep the run's files: %v", a.mesh.Name, err)
	}
	a.record.Outcome = out
	a.count(out)
	if err := a.save(a.record, false); err != nil {
		a.mesh.Log.Warn("cannot record an outcome; it waits in memory", "run", a.id.Run, "error", err)
	}
}

func (a *attempt) count(out *policy.Outcome) {
	a.mesh.Count(1, "attempts_total{driver=%q,state=%q}", a.spec.Driver, out.State)
	if out.Changes != nil || out.Refused != "" {
		a.mesh.Count(1, `write_backs_total{refused="%t"}`, out.Refused != "")
	}
	for _, b := range out.Blocked {
		if !b.Unreachable {
			a.mesh.Count(int64(b.Count), `proxy_decisions_total{action="egress.connect",refused="true"}`)
		}
	}
}

// collect adds the attempt's changes and outputs to its outcome, and says why any did not come back.
func (a *attempt) collect(out *policy.Outcome) string {
	if err := a.guardTree(); err != nil {
		return err.Error()
	}
	var refusals []string
	for _, step := range []func(*policy.Outcome) error{a.readReport, a.collectChanges, a.collectOutputs, a.clearSecrets, a.pushChanges} {
		if err := step(out); err != nil {
			refusals = append(refusals, err.Error())
		}
	}
	return strings.Join(refusals, "; ")
}

func (a *attempt) clearSecrets(*policy.Outcome) error { return a.tree.ClearSecrets(a.ctx) }

// blocked lists the hosts that the door denied, which the workload chose and so may spell a secret.
func (a *attempt) blocked() []policy.Blocked {
	a.lease.mu.Lock()
	defer a.lease.mu.Unlock()
	var values []leak.Value
	for _, v := range a.lease.values.Ever { // a host's name is in lower case
		values = append(values, v, leak.Value{Name: v.Name, Bytes: bytes.ToLower(v.Bytes)})
	}
	blocked, secrets := a.door.Blocked(), leak.Compile(values, false)
	for i, b := range blocked {
		blocked[i].Host, blocked[i].Fix = secrets.Redact(b.Host), secrets.Redact(b.Fix)
	}
	return blocked
}

func (a *attempt) collectChanges(out *policy.Outcome) (err error) {
	if a.spec.WriteBack == policy.WriteBackNone {
		return nil
	}
	const longest = 200
	command := []rune(policy.Printable(strings.Join(a.spec.Argv, " ")))
	path := a.store.Path(a.id, policy.FileBundle)
	out.Changes, err = a.tree.Collect(a.ctx, path, workspace.CollectOptions{
		Message:  fmt.Sprintf("cloopd: changes of run %s\n\n%s\n", a.id.Run, string(command[:min(len(command), longest)])),
		MaxBytes: int64(a.mesh.Roster().Settings.BundleCap), Outputs: a.spec.Outputs,
	})
	if out.Changes == nil {
		_ = os.Remove(path) // if there is one
	}
	if _, refused := errors.AsType[*policy.WriteBackError](err); err != nil && !refused {
		err = fmt.Errorf("write-back failed: %w", err)
	}
	return err
}

func (a *attempt) collectOutputs(out *policy.Outcome) error {
	if len(a.spec.Outputs) == 0 {
		return nil
	}
	file, err := os.OpenFile(a.store.Path(a.id, policy.FileOutputs), os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err == nil {
		out.OutputFiles, err = a.tree.Outputs(a.spec.Outputs, file, int64(a.mesh.Roster().Settings.OutputCap))
		if err = cmp.Or(err, file.Close()); err != nil || out.OutputFiles == 0 {
			out.OutputFiles, err = 0, cmp.Or(err, os.Remove(file.Name()))
		}
	}
	if err != nil {
		return fmt.Errorf("outputs refused: %w", err)
	}
	return nil
}

// replicate returns the holders of files of this attempt, once they have them.
func (a *attempt) replicate(ctx context.Context, files ...policy.File) ([]policy.NodeID, error) {
	if len(files) == 0 {
		return nil, nil
	}
	r := a.record.Run
	return a.store.Replicate(ctx, mesh.KeepRequest{Attempt: a.id, Files: files}, r.Project.ID, r.Caller.Node)
}

// report copies the attempt's files to a second node and then tells the leader, for as long as
// that takes. It returns false if the daemon stops first.
func (a *attempt) report() bool {
	for try := 0; ; try++ {
		err := a.deliver(a.record.Outcome)
		// A restored mesh may never have heard of the run, and retention may have ended it.
		if err == nil || policy.Refused(err, policy.NotFound) || policy.Refused(err, policy.Forbidden) {
			return true
		}
		if try == 0 {
			if a.ctx.Err() == nil {
				a.mesh.Log.Warn("a result waits on disk", "run", a.id.Run, "error", err)
			}
			a.warn(a.save(a.record, true))
		}
		if _, gone := a.mesh.FindRun(a.ctx, a.id.Run); policy.Refused(gone, policy.NotFound) {
			return true
		}
		if !host.Sleep(a.ctx, min(time.Duration(try+1)*100*time.Millisecond, 2*time.Second)) {
			return false
		}
	}
}

func (a *attempt) deliver(out *policy.Outcome) error {
	if a.spec.Offline {
		return a.finishOffline(a.id.Run, out)
	}
	holders, err := a.replicate(a.ctx, out.Files...)
	if err == nil {
		_, err = mesh.Ask(a.ctx, a.mesh, mesh.Finish, consensus.Finish{AttemptRef: a.ref(), Outcome: *out, Holders: holders})
	}
	return err
}
