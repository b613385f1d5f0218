package workspace

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cloopd/cloopd/drivers/git"
	"github.com/cloopd/cloopd/policy"
)

// Legacy is the commits of an earlier run from the same snapshot.
type Legacy struct {
	Run     string
	Changes policy.Changes
	// Bundle is a local file.
	Bundle string
}

// ConflictError names the files in which the work of earlier runs disagrees.
type ConflictError struct{ Files []string }

func (e *ConflictError) Error() string {
	return policy.Note("the work that it starts from conflicts in " + strings.Join(e.Files, ", "))
}

// inherit merges the commits of earlier runs, and makes them the workload's own: they are on its branch, and go
// back with what it adds. So each result stands on the snapshot alone. A checkpoint has the files already.
func (t *Tree) inherit(ctx context.Context, p *project, legacies []Legacy, resumed bool) error {
	q, err := p.quarantine(ctx, t.Snapshot.Format())
	if err != nil {
		return err
	}
	defer q.Discard()
	m, start, err := t.start(q.DB)
	if err != nil {
		return err
	}
	// The history before the start is not all here, and no merge needs it.
	shallow := filepath.Join(q.Dir, "shallow")
	if err := os.WriteFile(shallow, []byte(start.ID.String()+"\n"), 0o600); err != nil {
		return err
	}
	merger := merger{q, q.Git.With("GIT_SHALLOW_FILE=" + shallow)}
	head := start
	for _, l := range legacies {
		if git.ParseID(l.Changes.Base) != start.ID {
			return fmt.Errorf("the work of run %s is not built on this snapshot", l.Run)
		}
		r, err := q.ReadBundle(ctx, l.Bundle, l.Changes, m.Submodules)
		if err != nil {
			return fmt.Errorf("the work of run %s: %w", l.Run, err)
		}
		if head, err = merger.merge(ctx, start, head, r.Head(), l.Run); err != nil {
			return err
		}
	}
	// Two trees that are each safe can merge into one that is not, as by their links.
	history, err := q.Range(start.ID, head.ID)
	if err == nil {
		err = q.Vet(history, m.Submodules)
	}
	if err != nil {
		return err
	}
	w, err := t.openWriter()
	if err != nil {
		return err
	}
	defer w.root.Close()
	return errors.Join(t.moveTo(w, q.DB, history, !resumed), merger.handOver(ctx, w, history))
}

type merger struct {
	q   *git.Quarantine
	git git.Runner
}

// merge returns a commit that has both. The same two always give the same one.
func (m merger) merge(ctx context.Context, start, ours, theirs git.Commit, run string) (git.Commit, error) {
	for _, pair := range [][2]git.Commit{{ours, theirs}, {theirs, ours}} {
		r, err := m.q.Range(start.ID, pair[1].ID)
		if err != nil || pair[0].ID == start.ID || slices.ContainsFunc(r.Commits, func(c git.Commit) bool { return c.ID == pair[0].ID }) {
			return pair[1], err
		}
	}
	out, err := m.git.Output(ctx, nil, "merge-tree", "--write-tree", "--name-only", "--no-messages", "-z", ours.ID.String(), theirs.ID.String())
	fields := strings.Split(strings.TrimRight(out, "\x00"), "\x00")
	if failed, ok := errors.AsType[*git.Error](err); ok && failed.Code == 1 && len(fields) > 1 {
		return ours, &ConflictError{fields[1:]}
	} else if err != nil {
		return ours, fmt.Errorf("merge the work of run %s, which takes git 2.38 or later: %w", run, err)
	}
	merged := git.NewCommit(git.ParseID(fields[0]), ours.ID, max(ours.Time(), theirs.Time()), "cloopd: merge the work of run "+run+"\n")
	merged.Parents = append(merged.Parents, theirs.ID)
	return m.q.WriteCommit(merged)
}

// moveTo puts the workload's branch and index, and with files also the files, at the end of a history.
func (t *Tree) moveTo(w writer, db *git.DB, history git.Range, files bool) error {
	index, err := git.ReadIndex(db.Format, t.indexFile())
	if err != nil {
		return err
	}
	var edits []git.Entry
	if err := db.DiffFiles(history.Base.Tree, history.Head().Tree, func(_, e git.Entry) error {
		edits = append(edits, e)
		return nil
	}); err != nil {
		return err
	}
	for i := 0; files && i < len(edits); i++ {
		err = errors.Join(err, w.remove(edits[i].Path))
	}
	for i := 0; files && err == nil && i < len(edits); i++ {
		if edits[i].Mode != 0 {
			edits[i], err = w.checkOut(db, edits[i])
		}
	}
	if err := errors.Join(err, w.remove(".git/index"), w.remove(".git/refs/heads/"+branch)); err != nil {
		return err
	}
	return w.putGitFiles(map[string]string{"refs/heads/" + branch: history.Head().ID.String() + "\n", "index": string(git.EncodeIndex(db.Format, git.Edit(index.Entries, edits)))})
}

// handOver gives the workload's repository the objects of a history.
func (m merger) handOver(ctx context.Context, w writer, history git.Range) error {
	base := filepath.Join(m.q.Dir, "inherited")
	name, err := m.git.Output(ctx, strings.NewReader(fmt.Sprintf("%s\n^%s\n", history.Head().ID, history.Base.ID)), "pack-objects", "--revs", "--quiet", base)
	for _, suffix := range []string{".pack", ".idx"} {
		var file *os.File
		if err == nil {
			file, err = os.Open(base + "-" + strings.TrimSpace(name) + suffix)
		}
		if err == nil {
			err = errors.Join(w.put(git.Entry{Path: ".git/objects/pack/pack-" + strings.TrimSpace(name) + suffix, Mode: policy.ModeFile}, file, true), file.Close())
		}
	}
	return err
}
