package executor

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/cloopd/cloopd/drivers/spool"
	"github.com/cloopd/cloopd/node/mesh"
	"github.com/cloopd/cloopd/node/workspace"
	"github.com/cloopd/cloopd/policy"
)

// fetchLegacies brings the work that the attempt starts from to this node.
func (a *attempt) fetchLegacies(ctx context.Context) (legacies []workspace.Legacy, err error) {
	for _, w := range a.record.Run.Inherits {
		from, holders := mesh.AttemptID{Run: w.Run, Number: w.Attempt}, slices.Clone(w.Holders)
		// Copies that were made again since are on trusted nodes.
		for _, n := range a.mesh.Roster().Nodes {
			if n.Trusted() && !slices.Contains(holders, n.ID) {
				holders = append(holders, n.ID)
			}
		}
		if err := persist(ctx, func() error { return a.store.FetchFile(ctx, holders, from, w.Bundle) }); err != nil {
			return nil, fmt.Errorf("fetch the work of run %s: %w", w.Run, err)
		}
		legacies = append(legacies, workspace.Legacy{Run: w.Run, Changes: w.Changes, Bundle: a.store.Path(from, w.Bundle.Name)})
	}
	return legacies, nil
}

// unprepared is the outcome of an attempt that could not start.
func unprepared(err error) *policy.Outcome {
	out := ended(policy.Failed, "%v", err)
	if conflict, ok := errors.AsType[*workspace.ConflictError](err); ok {
		out.Task = &policy.TaskReport{Conflicts: conflict.Files}
	}
	return out
}

const maxResultBytes = 640 << 10

// readReport adds what a task's run says of its task, in its result file and its last line.
func (a *attempt) readReport(out *policy.Outcome) error {
	if task := a.record.Run.Task; task == nil || task.Check {
		return nil
	}
	data, err := a.tree.TaskResult(maxResultBytes + 1)
	var report *policy.TaskReport
	if err == nil {
		report, err = parseReport(data, a.tree.Secrets.Redact)
	}
	if err != nil {
		return fmt.Errorf("%s was refused: %s", policy.TaskResultFile, a.tree.Secrets.Redact(err.Error()))
	}
	var last lastLine
	if log, err := os.Open(a.store.Path(a.id, policy.FileLog)); err == nil {
		_, _ = spool.Copy(spool.Sink{Stdout: &last, Stderr: io.Discard}, log) // a log that is cut short has a last line too
		log.Close()
	}
	if report.Status = report.Status.Or(policy.VerdictOfLine(last.String())); report.Status != "" || data != nil {
		out.Task = report
	}
	return nil
}

// parseReport passes over whatever a report has no place for, such as a task's command.
func parseReport(data []byte, redact func(string) string) (*policy.TaskReport, error) {
	report := new(policy.TaskReport)
	if len(data) > maxResultBytes {
		return nil, fmt.Errorf("it is larger than the limit of %s", policy.Size(maxResultBytes))
	}
	if data = bytes.TrimSpace(bytes.TrimPrefix(data, []byte("\ufeff"))); len(data) > 0 {
		if err := json.Unmarshal(data, report); err != nil {
			return nil, err
		}
	}
	report.Conflicts = nil
	return report, report.Tame(redact)
}

// lastLine keeps the end of what is written to it, but for white space.
type lastLine struct{ tail []byte }

func (l *lastLine) Write(p []byte) (int, error) {
	const room = 4096
	l.tail = append(l.tail, p[max(len(p)-room, 0):]...)
	l.tail = slices.Delete(l.tail, 0, max(len(l.tail)-room, 0))
	return len(p), nil
}

func (l *lastLine) String() string {
	text := bytes.TrimSpace(l.tail)
	return string(text[bytes.LastIndexByte(text, '\n')+1:])
}
