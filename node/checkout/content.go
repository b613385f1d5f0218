package checkout

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/cloopd/cloopd/drivers/git"
	"github.com/cloopd/cloopd/policy"
)

// hashCacheName is the file in a git folder that remembers the hash of each
// file's bytes on disk. The user's index cannot: it holds them after filters.
const hashCacheName = "cloopd-hashes"

func isContent(mode uint32) bool { return mode != 0 && mode != policy.ModeTree }

// few reports whether reading the files again costs less than a way to avoid it.
func few(files []*file) bool {
	var size uint64
	for _, f := range files {
		size += uint64(f.Stat.Size)
	}
	return len(files) <= 32 && size <= 256<<10
}

// hash gives every file on disk its ID, reading only those that have changed since the last time.
func (r *Repo) hash(ctx context.Context, root *os.Root, files []file) error {
	name := filepath.Join(r.gitDir, hashCacheName)
	cache, _ := git.ReadIndex(r.format, name) // without it, all is read
	var unknown []*file
	rest := cache.Entries
	for i := range files {
		f := &files[i]
		for len(rest) > 0 && rest[0].Path < f.Path {
			rest = rest[1:]
		}
		if len(rest) > 0 && rest[0].Path == f.Path && rest[0].Mode == f.Mode && cache.Vouches(rest[0], f.Stat) {
			f.ID = rest[0].ID
		} else if isContent(f.Mode) {
			unknown = append(unknown, f)
		}
	}
	if few(unknown) {
		return r.hashAll(ctx, root, unknown)
	}
	next, err := os.CreateTemp(r.gitDir, hashCacheName+".tmp")
	if err != nil { // a read-only checkout
		return r.hashAll(ctx, root, unknown)
	}
	defer os.Remove(next.Name())
	defer next.Close()
	if err := r.hashAll(ctx, root, unknown); err != nil {
		return err
	}
	if saveHashes(next, r.format, files) == nil {
		_ = os.Rename(next.Name(), name) // the cache only saves time
	}
	return nil
}

// saveHashes fills a file that was made before hashing began, and keeps that as its time.
func saveHashes(to *os.File, format git.Format, files []file) error {
	made, err := to.Stat()
	if err != nil {
		return err
	}
	entries := make([]git.Entry, 0, len(files))
	for i := range files {
		if files[i].ID != "" {
			entries = append(entries, files[i].Entry)
		}
	}
	_, err = to.Write(git.EncodeIndex(format, entries))
	return errors.Join(err, to.Chmod(0o644), os.Chtimes(to.Name(), time.Time{}, made.ModTime()))
}

func (r *Repo) hashAll(ctx context.Context, root *os.Root, files []*file) error {
	group, ctx := errgroup.WithContext(ctx)
	workers := min(runtime.GOMAXPROCS(0), 8, len(files))
	for first := range workers {
		group.Go(func() error {
			for i := first; i < len(files) && ctx.Err() == nil; i += workers {
				f := files[i]
				var err error
				if f.ID, err = git.Digest(root, f.Entry, r.format.HashBlob); git.IsGone(err) {
					f.Mode = 0
				} else if err != nil {
					return err
				}
			}
			return ctx.Err()
		})
	}
	return group.Wait()
}

// store makes sure that db has the files' bytes.
func store(ctx context.Context, db *git.DB, root *os.Root, files []*file) error {
	var unsure []*file
	var ids []git.ID
	for _, f := range files {
		if !db.Renew(f.ID) {
			unsure, ids = append(unsure, f), append(ids, f.ID)
		}
	}
	var absent map[git.ID]bool
	var err error
	if !few(unsure) {
		if absent, err = db.Absent(ids); err != nil {
			return err
		}
	}
	for _, f := range unsure {
		if absent == nil || absent[f.ID] {
			if f.ID, err = git.Digest(root, f.Entry, db.WriteBlob); err != nil {
				return err
			}
		}
		if err := ctx.Err(); err != nil {
			return err
		}
	}
	return nil
}

// clean returns, by path, the IDs that `git add` would give files whose bytes
// on disk are not what the index holds. A path that is left out keeps its own.
func (r *Repo) clean(ctx context.Context, db *git.DB, files []*file) (map[string]git.ID, error) {
	args, asked := []string{"diff-files", "-z", "--name-only", "--ignore-submodules", "--"}, make([]git.Entry, len(files))
	for i, f := range files {
		if asked[i] = f.Entry; len(files) <= 32 {
			args = append(args, f.Path)
		}
	}
	if len(files) == 0 || !r.mayConvert(asked) {
		return nil, nil
	}
	// Filters are slow, so only the files that git finds touched go through them.
	out, err := r.git.Output(ctx, nil, args...)
	if err != nil {
		return nil, err
	}
	touched := map[string]bool{}
	for _, name := range records(out) {
		touched[name] = true
	}
	ids := map[string]git.ID{}
	var before []git.Entry
	var paths strings.Builder
	for _, f := range files {
		if f.indexMode != 0 && !touched[f.Path] {
			ids[f.Path] = f.indexID
			continue
		}
		if paths.WriteString(f.Path + "\x00"); f.indexed().IsFile() {
			before = append(before, f.indexed())
		}
	}
	if paths.Len() == 0 {
		return ids, nil
	}
	added, err := addToScratchIndex(ctx, db, before, paths.String())
	for _, e := range added {
		ids[e.Path] = e.ID
	}
	return ids, err
}

// addToScratchIndex has git add paths to an index that holds only their old
// entries, on which the treatment of line endings depends.
func addToScratchIndex(ctx context.Context, db *git.DB, before []git.Entry, paths string) ([]git.Entry, error) {
	dir, err := os.MkdirTemp(db.Dir, "tmp_index_")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)
	name := filepath.Join(dir, "index")
	if err := os.WriteFile(name, git.EncodeIndex(db.Format, before), 0o600); err != nil {
		return nil, err
	}
	run := db.Git.With("GIT_INDEX_FILE=" + name)
	run.Config = []string{
		"core.safecrlf=false", "core.splitIndex=false", "core.sparseCheckout=false", "core.ignoreStat=false", "index.skipHash=false",
	}
	if err := run.Run(ctx, strings.NewReader(paths), nil, "update-index", "--add", "-z", "--stdin"); err != nil {
		return nil, err
	}
	index, err := git.ReadIndex(db.Format, name)
	return index.Entries, err
}
