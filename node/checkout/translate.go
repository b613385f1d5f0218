package checkout

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/cloopd/cloopd/drivers/git"
)

// translate turns the run's commits, which hold bytes as they are on disk, into
// commits as this repository stores them, and returns the last. A commit that
// needs no change keeps its name.
func (r *Repo) translate(ctx context.Context, v *vetted) (git.ID, error) {
	base, err := v.Commit(v.manifest.Base)
	if err != nil {
		return "", err
	}
	done := map[git.ID]git.Commit{v.Base.ID: base}
	for _, c := range v.Commits {
		next := c
		next.Parents = nil
		for _, parent := range c.Parents {
			next.Parents = append(next.Parents, done[parent].ID)
		}
		if next.Tree, err = r.translateTree(ctx, v, base, c, done[c.Parents[0]].Tree); err != nil {
			return "", err
		}
		if next.Tree != c.Tree || !slices.Equal(next.Parents, c.Parents) {
			if next, err = v.WriteCommit(next); err != nil {
				return "", err
			}
		}
		done[c.ID] = next
	}
	if v.Base.ID == base.ID {
		return done[v.Head().ID].ID, nil
	}
	// The branch has other files than the box had, among which a link can resolve differently.
	moved, err := v.DB.Range(base.ID, done[v.Head().ID].ID)
	if err != nil {
		return "", err
	}
	return moved.Head().ID, v.Vet(moved, v.manifest.Submodules)
}

// translateTree applies what c changed to onto, the translated tree of its first parent.
func (r *Repo) translateTree(ctx context.Context, v *vetted, base, c git.Commit, onto git.ID) (git.ID, error) {
	var edits []git.Entry
	err := v.DiffFiles(v.TreeBefore(c), c.Tree, func(_, e git.Entry) error {
		onDisk, err := v.Lookup(v.Base.Tree, e.Path)
		if err != nil {
			return err
		}
		// An included file is not the branch's, whatever the run did to it.
		stored, err := v.Lookup(base.Tree, e.Path)
		if !isContent(onDisk.Mode) || stored.Mode != 0 {
			edits = append(edits, e)
		}
		return err
	})
	if err != nil {
		return "", err
	}
	changed, err := r.filter(ctx, v.DB, edits, onto)
	if err != nil || (!changed && onto == v.TreeBefore(c) && v.Base.ID == base.ID) {
		return c.Tree, err
	}
	files, err := v.Files(onto)
	if err != nil {
		return "", err
	}
	return v.WriteTree(git.Edit(files, edits), onto)
}

// filter gives files the IDs that `git add` would, and reports whether any
// changed. The attributes and filter programs are those of the user's working
// tree: nothing that the run wrote decides what is executed.
func (r *Repo) filter(ctx context.Context, db *git.DB, files []git.Entry, before git.ID) (changed bool, err error) {
	if len(files) == 0 || !r.mayConvert(files) {
		return false, nil
	}
	var paths strings.Builder
	for _, e := range files {
		paths.WriteString(e.Path + "\x00")
	}
	out, err := r.git.Output(ctx, strings.NewReader(paths.String()), "check-attr", "-z", "--stdin", "filter", "ident", "working-tree-encoding")
	if err != nil {
		return false, err
	}
	filtered, inLFS := map[string]bool{}, map[string]bool{}
	hasLFS := r.settings["filter.lfs.process"]+r.settings["filter.lfs.clean"] != ""
	for answer := range slices.Chunk(records(out), 3) {
		if value := answer[len(answer)-1]; value != "unspecified" && value != "unset" {
			filtered[answer[0]] = true
			inLFS[answer[0]] = inLFS[answer[0]] || (value == "lfs" && hasLFS)
		}
	}
	for i, e := range files {
		convert := e.IsFile() && filtered[e.Path]
		if e.IsFile() && !convert {
			if convert, err = gainsCRLF(db, e, before); err != nil {
				return false, err
			}
		}
		if convert && inLFS[e.Path] {
			files[i].ID, err = r.storeInLFS(ctx, db, e)
		} else if convert {
			files[i].ID, err = cleanBlob(ctx, db, e)
		}
		if err != nil {
			return false, fmt.Errorf("filter %q: %w", e.Path, err)
		}
		changed = changed || files[i].ID != e.ID
	}
	return changed, nil
}

// gainsCRLF reports whether e has CRLF line ends that its version in the tree
// before has not. As in git, a file that was committed with them keeps them.
func gainsCRLF(db *git.DB, e git.Entry, before git.ID) (bool, error) {
	has, err := hasCRLF(db, e.ID)
	if err != nil || !has {
		return false, err
	}
	old, err := db.Lookup(before, e.Path)
	if err != nil || !old.IsFile() {
		return true, err
	}
	had, err := hasCRLF(db, old.ID)
	return !had, err
}

func hasCRLF(db *git.DB, id git.ID) (found bool, err error) {
	err = db.StreamBlob(id, func(content io.Reader) error {
		for r := bufio.NewReader(content); !found; {
			switch _, err := r.ReadSlice('\r'); {
			case err == nil:
				next, _ := r.Peek(1)
				found = string(next) == "\n"
			case errors.Is(err, io.EOF):
				return nil
			case !errors.Is(err, bufio.ErrBufferFull):
				return err
			}
		}
		return nil
	})
	return found, err
}

// cleanBlob passes a blob through the filters of its path. Git streams from a file, but not from a pipe.
func cleanBlob(ctx context.Context, db *git.DB, e git.Entry) (git.ID, error) {
	spool, err := os.CreateTemp(db.Dir, "tmp_blob_")
	if err != nil {
		return "", err
	}
	defer os.Remove(spool.Name())
	err = db.StreamBlob(e.ID, func(content io.Reader) error {
		_, err := io.Copy(spool, content)
		return err
	})
	if err = errors.Join(err, spool.Close()); err != nil {
		return "", err
	}
	run := db.Git
	run.Config = []string{"core.safecrlf=false"}
	out, err := run.Output(ctx, nil, "hash-object", "-w", "--path="+e.Path, spool.Name())
	return git.ParseID(strings.TrimSpace(out)), err
}

// storeInLFS puts a blob in the LFS store and returns the ID of its pointer.
// git-lfs is not told the path: if the user's file there is under 1 KiB, it
// takes that for the size and silently drops the rest.
func (r *Repo) storeInLFS(ctx context.Context, db *git.DB, e git.Entry) (git.ID, error) {
	var pointer string
	err := db.StreamBlob(e.ID, func(content io.Reader) (err error) {
		pointer, err = r.git.Output(ctx, content, "lfs", "clean")
		return err
	})
	if err != nil {
		return "", err
	}
	return db.WriteBlob(int64(len(pointer)), strings.NewReader(pointer))
}
