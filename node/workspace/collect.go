package workspace

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"

	"github.com/cloopd/cloopd/drivers/git"
	"github.com/cloopd/cloopd/policy"
)

// expansion is how many times the bundle's cap a write-back may be before compression.
const expansion = 16

// CollectOptions says how a workspace's changes are written back.
type CollectOptions struct {
	// Message is that of the commit that holds what the workload left uncommitted.
	Message string
	// MaxBytes caps the bundle. It must be above 0.
	MaxBytes int64
	// Outputs holds the run's --output patterns. Files that match stay out of that commit.
	Outputs []string
}

// Collect writes the workload's commits, and one more for what it left
// uncommitted, to the file bundle. The box must be dead. It returns nil if
// there is nothing to write back, and a *policy.WriteBackError for a refusal.
// A repeat gives the same Changes.
func (t *Tree) Collect(ctx context.Context, bundle string, opts CollectOptions) (*policy.Changes, error) {
	if t.Snapshot == "" {
		return nil, nil
	}
	p, done, err := t.begin()
	if err != nil {
		return nil, err
	}
	defer done()
	changes, err := t.collect(ctx, p, bundle, opts)
	if errors.Is(err, fs.ErrPermission) {
		unlock(t.Dir)
		changes, err = t.collect(ctx, p, bundle, opts)
	}
	switch {
	case errors.Is(err, errTooMany):
		return nil, policy.VetCounts(0, policy.MaxWriteBackFiles+1)
	case errors.Is(err, git.ErrTooLarge):
		return nil, tooLarge("", opts.MaxBytes)
	}
	return changes, t.redact(err)
}

func tooLarge(name string, limit int64) error {
	what := "the changes are"
	if name != "" {
		what = "and the other changes are"
	}
	return &policy.WriteBackError{Reason: policy.WriteBackSize, Path: name, Detail: fmt.Sprintf(
		"%s larger than the cap of %s; list large files in .gitignore, or return them with --output", what, policy.Size(limit))}
}

// collection is the state of one Collect.
type collection struct {
	*Tree
	opts     CollectOptions
	root     *os.Root
	q        *git.Quarantine
	manifest git.Manifest
	// history is the workload's own commits, and later the closing one too.
	history git.Range
	// committed holds the paths, of files and folders, that the workload's commits changed.
	committed map[string]git.Entry
}

func (t *Tree) collect(ctx context.Context, p *project, bundle string, opts CollectOptions) (_ *policy.Changes, err error) {
	c := collection{Tree: t, opts: opts, committed: map[string]git.Entry{}}
	if c.q, err = p.quarantine(ctx, t.Snapshot.Format()); err != nil {
		return nil, err
	}
	defer c.q.Discard()
	c.q.Lazy = true
	if err := c.q.Warm(); err != nil {
		return nil, err
	}
	if t.final, err = t.takeInventory(ctx); err != nil {
		return nil, err
	}
	if c.root, err = os.OpenRoot(t.Dir); err != nil {
		return nil, err
	}
	defer c.root.Close()
	if c.manifest, c.history.Base, err = t.start(c.q.DB); err != nil {
		return nil, err
	}
	squashed, err := c.takeCommits(ctx)
	if err != nil {
		return nil, err
	}
	edits, err := c.finalFiles(ctx)
	if err != nil {
		return nil, err
	}
	own := len(c.history.Commits)
	if err := c.close(edits); err != nil || len(c.history.Commits) == 0 {
		return nil, err
	}
	if err := c.q.Vet(c.history, c.manifest.Submodules); err != nil {
		return nil, err
	}
	if err := c.vetSecrets(ctx, own); err != nil {
		return nil, err
	}
	if err := c.writeBundle(ctx, bundle, edits); err != nil {
		return nil, err
	}
	return &policy.Changes{
		Base: c.history.Base.ID.String(), Head: c.history.Head().ID.String(),
		Files: len(edits), Commits: len(c.history.Commits), Squashed: squashed,
	}, nil
}

// takeCommits takes over the workload's commits. If they do not stand on the
// start, or cannot be read, it reports that only the files will come back.
func (c *collection) takeCommits(ctx context.Context) (squashed bool, err error) {
	start := c.history.Base
	head, err := readHead(c.root)
	if errors.Is(err, fs.ErrPermission) {
		return false, err
	}
	if head == start.ID || len(head) != len(start.ID) {
		return head != start.ID, nil
	}
	err = copyObjects(ctx, c.Dir, c.root, c.q, expansion*c.opts.MaxBytes)
	if err != nil {
		return false, err
	}
	history, err := c.q.Range(start.ID, head)
	if err == nil {
		err = c.q.Vet(history, c.manifest.Submodules)
	}
	var refused *policy.WriteBackError
	switch {
	case ctx.Err() != nil:
		return false, ctx.Err()
	case errors.As(err, &refused) && refused.Reason != policy.WriteBackAncestry:
		return false, err
	case err != nil || c.committedTaskFile(history):
		return true, nil
	}
	c.history = history
	return false, c.q.Diff(start.Tree, history.Head().Tree, func(_, e git.Entry) error {
		c.committed[e.Path] = e
		return nil
	})
}

// finalFiles stores and returns what differs from the start in the files that the workload left.
func (c *collection) finalFiles(ctx context.Context) ([]git.Entry, error) {
	ignore := newIgnorer(c.root, c.manifest.Exclude)
	// An output is treated as ignored, and left as the workload's last commit has it.
	isOutput := func(name string) bool {
		rel, inside := c.relative(name)
		return inside && policy.MatchGlobs(c.opts.Outputs, rel)
	}
	edits, err := c.changes(ctx, c.root, c.final, func(e git.Entry) bool {
		isDir := e.Mode == policy.ModeTree
		if was := c.committed[e.Path]; was.Mode != 0 && (was.Mode == policy.ModeTree) == isDir {
			return true
		}
		return !isGitDir(e) && !isOutput(e.Path) && !ignore.ignored(e.Path, isDir)
	}, policy.MaxWriteBackFiles)
	if err != nil {
		return nil, err
	}
	// A file that the workload took out of its commits and now ignores stays out, though it is on disk.
	var untracked []git.Entry
	for name, e := range c.committed {
		if e.Mode == 0 && c.tracked(name) && ignore.ignored(name, false) {
			untracked = append(untracked, e)
		}
	}
	edits = slices.DeleteFunc(append(git.Edit(edits, untracked), untracked...), func(e git.Entry) bool { return c.isTaskFile(e.Path) })
	if err := policy.VetCounts(0, len(edits)); err != nil {
		return nil, err
	}
	left := expansion * c.opts.MaxBytes
	var stored []git.Entry
	for _, e := range edits {
		if _, committed := c.committed[e.Path]; !committed && e.IsFile() && isOutput(e.Path) && c.tracked(e.Path) {
			continue
		}
		if err := errors.Join(ctx.Err(), policy.VetEntry(e.Path, e.Mode, c.manifest.Submodules)); err != nil {
			return nil, err
		}
		if e.Mode != 0 {
			e.ID, err = git.Digest(c.root, e, func(size int64, r io.Reader) (git.ID, error) {
				if left -= size; left < 0 {
					return "", tooLarge(e.Path, c.opts.MaxBytes)
				}
				return c.q.WriteBlob(size, r)
			})
			if err != nil {
				return nil, err
			}
		}
		stored = append(stored, e)
	}
	return stored, nil
}

func (c *collection) tracked(name string) bool {
	_, tracked := git.Find(c.final.index.Entries, name)
	return tracked
}

// close adds the commit for what the workload left uncommitted, if it left anything.
func (c *collection) close(edits []git.Entry) (err error) {
	head, tree := c.history.Head(), c.history.Base.Tree
	if len(edits) > 0 {
		if tree, err = c.q.WriteTree(git.Edit(c.final.index.Entries, edits), tree); err != nil {
			return err
		}
	}
	if tree == head.Tree {
		return nil
	}
	when := max(c.Prepared, min(head.Time(), c.Prepared+maxRunSeconds))
	last, err := c.q.WriteCommit(git.NewCommit(tree, head.ID, when, cmp.Or(c.Secrets.Redact(c.opts.Message), "cloopd: changes made by the run")))
	c.history.Commits = append(c.history.Commits, last)
	return errors.Join(err, policy.VetCounts(len(c.history.Commits), 0))
}

// maxRunSeconds keeps a date that a workload chose from passing into the closing commit unchecked.
const maxRunSeconds = 365 * 24 * 60 * 60

func (c *collection) writeBundle(ctx context.Context, name string, edits []git.Entry) error {
	err := writeWhole(name, c.opts.MaxBytes, func(w io.Writer) error { return c.q.WriteBundle(ctx, c.history, w) })
	if errors.Is(err, git.ErrTooLarge) && len(edits) > 0 {
		largest := slices.MaxFunc(edits, func(a, b git.Entry) int { return cmp.Compare(a.Stat.Size, b.Stat.Size) })
		return tooLarge(largest.Path, c.opts.MaxBytes)
	}
	return err
}

// writeWhole makes the file name from limit bytes at most, or leaves it as it was.
func writeWhole(name string, limit int64, write func(io.Writer) error) error {
	file, err := os.OpenFile(name+".part", os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	buffer := bufio.NewWriterSize(file, 64<<10)
	if err = write(&git.CappedWriter{W: buffer, Left: limit}); err == nil {
		err = buffer.Flush()
	}
	if err = cmp.Or(err, file.Close()); err == nil {
		err = os.Rename(file.Name(), name)
	}
	if err != nil {
		os.Remove(file.Name())
	}
	return err
}
