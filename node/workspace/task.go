package workspace

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/cloopd/cloopd/drivers/git"
	"github.com/cloopd/cloopd/policy"
)

// isTaskFile reports whether a path is one by which a task's run and its plan talk.
func (t *Tree) isTaskFile(name string) bool {
	return t.Seeded && (name == policy.TaskStateFile || name == policy.TaskResultFile)
}

// sow writes a task's seed, and has the workload's git pass over it and the result.
func (t *Tree) sow(seed []byte) error {
	w, err := t.openWriter()
	if err != nil {
		return err
	}
	defer w.root.Close()
	const exclude = ".git/info/exclude"
	rules, _ := w.root.ReadFile(exclude) // there may be none
	rules = fmt.Appendf(rules, "\n/%s\n/%s\n", policy.TaskStateFile, policy.TaskResultFile)
	t.Seeded = true
	return errors.Join(w.remove(policy.TaskResultFile),
		w.put(git.Entry{Path: policy.TaskStateFile, Mode: policy.ModeFile}, bytes.NewReader(seed), true),
		w.put(git.Entry{Path: exclude, Mode: policy.ModeFile}, bytes.NewReader(rules), true))
}

// committedTaskFile reports whether any commit of the workload's has one of those files other than as the start has it.
func (c *collection) committedTaskFile(history git.Range) bool {
	return c.Seeded && slices.ContainsFunc([]string{policy.TaskStateFile, policy.TaskResultFile}, func(name string) bool {
		was, _ := c.q.Lookup(history.Base.Tree, name) // vetting has read these trees
		return slices.ContainsFunc(history.Commits, func(commit git.Commit) bool {
			is, _ := c.q.Lookup(commit.Tree, name)
			return !is.Same(was)
		})
	})
}

// TaskResult returns the start of the file in which a task's run reports, or nil if it left none.
func (t *Tree) TaskResult(limit int64) ([]byte, error) {
	root, err := os.OpenRoot(t.Dir)
	if err != nil {
		return nil, err
	}
	defer root.Close()
	data, err := git.ReadHead(root, policy.TaskResultFile, limit)
	if git.IsGone(err) {
		return nil, nil
	}
	return data, err
}
