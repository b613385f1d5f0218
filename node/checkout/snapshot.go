package checkout

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/cloopd/cloopd/drivers/git"
	"github.com/cloopd/cloopd/policy"
)

const (
	uncommittedMessage = "cloopd: uncommitted work\n\nWhat the working tree held, beyond HEAD, when the run was submitted."
	onDiskMessage      = "cloopd: files as they are on disk\n\nLFS content, line endings, submodules and included files.\nThis commit is left out of the branch that the run returns."
	// maxExclude bounds the ignore rules that travel with a snapshot.
	maxExclude = 256 << 10
)

// SnapshotOptions says what a snapshot takes beyond the working tree.
type SnapshotOptions struct {
	// Depth is how many generations of commits to take, counting HEAD. 0 is 1, and a negative one is all.
	Depth int
	// Include holds patterns of ignored or credential-like files to take too.
	Include []string
}

// Snapshot is the state of a checkout, stored as objects that no ref points to.
type Snapshot struct {
	Source policy.Source
	// Withheld lists the untracked files that were left out because they look like credentials.
	Withheld []string

	manifest git.Manifest
	// scratch holds the objects instead where the repository is read-only.
	scratch *git.Quarantine
	cancel  context.CancelFunc

	mu sync.Mutex
	db *git.DB
}

// Snapshot records the working tree without changing the index, a ref or a
// file. The same state gives the same Source. The caller must Close it.
func (r *Repo) Snapshot(ctx context.Context, opts SnapshotOptions) (*Snapshot, error) {
	if err := policy.CheckGlobs(opts.Include); err != nil {
		return nil, fmt.Errorf("--include: %w", err)
	}
	// The snapshot's git processes last until Close, not until ctx ends.
	life, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer context.AfterFunc(ctx, cancel)()
	s := &Snapshot{cancel: cancel, db: git.Open(life, r.git, r.format, r.objects())}
	var err error
	if unix.Access(r.objects(), unix.W_OK) != nil {
		if s.scratch, err = git.NewQuarantine(life, r.git, r.format, r.objects(), ""); err == nil {
			s.db = s.scratch.DB
		}
	}
	if err == nil {
		err = s.take(ctx, r, opts)
	}
	if err != nil {
		s.Close()
		return nil, fmt.Errorf("snapshot %s: %w", r.top, err)
	}
	return s, nil
}

func (s *Snapshot) take(ctx context.Context, r *Repo, opts SnapshotOptions) error {
	if err := s.db.Warm(); err != nil {
		return err
	}
	v, err := r.view(ctx, s.db, r.includer(opts.Include), true)
	if err != nil {
		return err
	}
	head, err := r.head(ctx, s.db)
	if err != nil {
		return err
	}
	base, err := s.layer(head, v.stored, uncommittedMessage)
	if err != nil {
		return err
	}
	start := base
	if !slices.EqualFunc(v.stored, v.onDisk, func(a, b git.Entry) bool { return a.Same(b) && a.Path == b.Path }) {
		if start, err = s.layer(base, v.onDisk, onDiskMessage); err != nil {
			return err
		}
	}
	m := git.Manifest{Start: start.ID, Base: base.ID, Submodules: v.submodules, Exclude: r.rules("core.excludesfile", "ignore", "exclude")}
	if len(m.Exclude) > maxExclude {
		m.Exclude = m.Exclude[:strings.LastIndexByte(m.Exclude[:maxExclude], '\n')+1]
	}
	if opts.Depth < 0 {
		opts.Depth = math.MaxInt
	}
	if m.Shallow, err = s.db.Boundary(head, opts.Depth); err != nil {
		return err
	}
	s.manifest, err = s.db.WriteManifest(m)
	s.Source, s.Withheld = policy.Source{Commit: s.manifest.ID.String(), Head: head.ID.String(), Dirty: base.ID != head.ID}, v.withheld
	return err
}

// head returns HEAD, or the zero Commit on a branch that has no commit yet.
func (r *Repo) head(ctx context.Context, db *git.DB) (git.Commit, error) {
	head, err := db.Resolve("HEAD")
	if !errors.Is(err, git.ErrMissing) {
		return head, err
	}
	_, unnamed := r.git.Output(ctx, nil, "rev-parse", "--quiet", "--verify", "HEAD")
	if _, broken := r.git.Output(ctx, nil, "symbolic-ref", "HEAD"); unnamed == nil || broken != nil {
		return head, errors.New("HEAD does not lead to a commit that the repository has; try git fsck")
	}
	return head, nil
}

// layer returns a commit of files on top of parent, or parent if it has just those.
func (s *Snapshot) layer(parent git.Commit, files []git.Entry, message string) (git.Commit, error) {
	tree, err := s.db.WriteTree(files, parent.Tree)
	if err != nil || tree == parent.Tree {
		return parent, err
	}
	return s.db.WriteCommit(git.NewCommit(tree, parent.ID, parent.Time(), message))
}

// CheckPush refuses a snapshot whose run could not push its changes.
func (s *Snapshot) CheckPush() error { return s.manifest.CheckPush() }

// Pack writes what a node lacks, given the Commits of the snapshots that it holds.
func (s *Snapshot) Pack(ctx context.Context, have []string, w io.Writer) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.db.SendSnapshot(ctx, s.manifest, have, w)
}

// Close ends the snapshot's git processes.
func (s *Snapshot) Close() error {
	s.cancel()
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.db.Close(); s.scratch != nil {
		s.scratch.Discard()
	}
	return nil
}

// view is a working tree in its two forms. Both lists are sorted.
type view struct {
	// stored is what `git add -A` would put in the index.
	stored []git.Entry
	// onDisk is the bytes that the user has, with the files of submodules in their places.
	onDisk               []git.Entry
	submodules, withheld []string
}

// view reads the working tree and stores its content in db. own says that db is r's, not that of a repository around it.
func (r *Repo) view(ctx context.Context, db *git.DB, included func(string) bool, own bool) (view, error) {
	root, err := os.OpenRoot(r.top)
	if err != nil {
		return view{}, err
	}
	defer root.Close()
	l, err := r.list(ctx, root, included)
	if err != nil {
		return view{}, err
	}
	if err := r.hash(ctx, root, l.files); err != nil {
		return view{}, err
	}
	var novel, unclean []*file
	for i := range l.files {
		if f := &l.files[i]; isContent(f.Mode) && (!own || f.ID != f.indexID) {
			if novel = append(novel, f); own && f.IsFile() && !f.frozen && !f.private {
				unclean = append(unclean, f)
			}
		}
	}
	if err := store(ctx, db, root, novel); err != nil {
		return view{}, err
	}
	cleaned, err := r.clean(ctx, db, unclean)
	if err != nil {
		return view{}, err
	}
	v := view{stored: make([]git.Entry, 0, len(l.files)), onDisk: make([]git.Entry, 0, len(l.files)), withheld: l.withheld}
	for i := range l.files {
		f := &l.files[i]
		if f.Mode == policy.ModeTree && (f.indexMode == 0 || f.indexMode == policy.ModeSubmodule) {
			if err := v.addNested(ctx, r, db, f, included); err != nil {
				return v, fmt.Errorf("submodule %s: %w", f.Path, err)
			}
			continue
		}
		stored, onDisk := r.forms(f, cleaned[f.Path])
		if stored.Mode != 0 {
			v.stored = append(v.stored, stored)
		}
		if onDisk.Mode != 0 && (own || isContent(f.Mode)) {
			v.onDisk = append(v.onDisk, onDisk)
		}
	}
	if len(v.submodules) > 0 {
		git.Sort(v.onDisk)
	}
	return v, nil
}

// forms returns a file as the repository would store it and as the run gets it. cleaned is its ID after filters, if they changed it.
func (r *Repo) forms(f *file, cleaned git.ID) (stored, onDisk git.Entry) {
	onDisk = git.Entry{Path: f.Path, Mode: f.Mode, ID: f.ID}
	switch {
	case !isContent(f.Mode) && f.frozen:
		return f.indexed(), f.indexed()
	case !isContent(f.Mode):
		return git.Entry{}, git.Entry{}
	case f.Mode == f.indexMode || !f.IsFile():
	case f.indexMode == policy.ModeLink && !r.settings.on("core.symlinks", true):
		onDisk.Mode = policy.ModeLink
	case r.settings.on("core.filemode", true):
	case f.indexed().IsFile():
		onDisk.Mode = f.indexMode
	default:
		onDisk.Mode = policy.ModeFile
	}
	switch {
	case f.private:
		return git.Entry{}, onDisk
	case f.frozen:
		return f.indexed(), onDisk
	case cleaned != "" && onDisk.IsFile():
		return git.Entry{Path: f.Path, Mode: onDisk.Mode, ID: cleaned}, onDisk
	}
	return onDisk, onDisk
}

// addNested adds a submodule, or an untracked repository, with the files that it has on disk.
func (v *view) addNested(ctx context.Context, r *Repo, db *git.DB, f *file, included func(string) bool) error {
	entry := f.indexed()
	sub, err := r.nested(ctx, f.Path)
	if err != nil {
		return err
	}
	var inner view
	if sub != nil {
		// Only a commit has an answer; an empty submodule keeps the entry that it has.
		out, _ := sub.git.Output(ctx, nil, "rev-parse", "--quiet", "--verify", "HEAD")
		if id := git.ParseID(strings.TrimSpace(out)); len(id) == len(entry.ID) {
			entry.ID = id
		}
		sub.format = db.Format // its files are named as this repository names them
		var within func(string) bool
		if included != nil {
			within = func(name string) bool { return included(f.Path + "/" + name) }
		}
		if inner, err = sub.view(ctx, db, within, false); err != nil {
			return err
		}
		v.submodules = append(v.submodules, f.Path)
	}
	for _, e := range inner.onDisk {
		e.Path = f.Path + "/" + e.Path
		v.onDisk = append(v.onDisk, e)
	}
	for _, name := range inner.withheld {
		v.withheld = append(v.withheld, f.Path+"/"+name)
	}
	if entry.Mode != 0 {
		if v.stored = append(v.stored, entry); len(inner.onDisk) == 0 {
			v.onDisk = append(v.onDisk, entry)
		}
	}
	return nil
}
