package workspace

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cloopd/cloopd/drivers"
	"github.com/cloopd/cloopd/drivers/git"
	"github.com/cloopd/cloopd/policy"
)

const (
	// branch is the one that a workload finds itself on.
	branch = "work"
	// maxIdle is how many trees a project keeps for reuse.
	maxIdle = 4
	// maxReset bounds putting a tree back. After that it is deleted instead.
	maxReset = 5 * time.Minute
)

// idleTree is a folder under trees that holds exactly the files of a snapshot, and the start of a new .git.
type idleTree struct {
	dir            string
	snapshot, tree git.ID
	since          time.Time
}

func (s *Store) takeIdle(p *project, f git.Format) (idleTree, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for i, idle := range slices.Backward(p.idle) {
		if idle.tree.Format() == f {
			p.idle = slices.Delete(p.idle, i, i+1)
			return idle, true
		}
	}
	return idleTree{}, false
}

// checkOut fills Dir with the snapshot, starting from an idle tree if there is one.
func (t *Tree) checkOut(ctx context.Context, p *project, from *checkpoint) error {
	db := p.open(ctx, t.Snapshot.Format())
	defer db.Close()
	if err := db.Warm(); err != nil {
		return err
	}
	if !t.Unboxed && t.reuse(p, db, from) {
		return nil
	}
	dir, err := t.store.hold("trees")
	t.Slot = filepath.Base(dir)
	t.locate()
	if err := errors.Join(err, os.Chmod(dir, 0o711), t.owner().make(t.Dir)); err != nil {
		return err
	}
	return t.update(db, "", nil, from)
}

// reuse reports whether it has made Dir from one of the project's idle trees.
func (t *Tree) reuse(p *project, db *git.DB, from *checkpoint) bool {
	idle, ok := t.store.takeIdle(p, db.Format)
	if !ok {
		return false
	}
	t.Slot = filepath.Base(idle.dir)
	t.locate()
	index, err := git.ReadIndex(db.Format, t.indexFile())
	if ok = err == nil && t.update(db, idle.tree, index.Entries, from) == nil; !ok {
		t.store.discard(idle.dir)
	}
	return ok
}

// update turns Dir from the tree old, whose files are given, into the snapshot.
func (t *Tree) update(db *git.DB, old git.ID, files []git.Entry, from *checkpoint) error {
	m, start, err := t.start(db)
	if err != nil {
		return err
	}
	if from != nil && from.Start != m.Start {
		return errors.New("the checkpoint was made from other files")
	}
	w, err := t.openWriter()
	if err != nil {
		return err
	}
	defer w.root.Close()
	var edits []git.Entry
	err = db.Diff(old, start.Tree, func(before, after git.Entry) (err error) {
		if before.Mode != 0 && (before.Mode != policy.ModeTree || after.Mode != policy.ModeTree) {
			if err := w.remove(before.Path); err != nil {
				return err
			}
		}
		if after.Mode == 0 || after.Mode == policy.ModeTree {
			after = git.Entry{Path: after.Path}
		} else if after, err = w.checkOut(db, after); err != nil {
			return err
		}
		edits = append(edits, after)
		return nil
	})
	if err != nil {
		return err
	}
	index := git.EncodeIndex(db.Format, git.Edit(files, edits))
	if err := t.saveIndex(index); err != nil {
		return err
	}
	if old == "" {
		if err := t.makeGitDir(w); err != nil {
			return err
		}
	}
	return finishGitDir(w, m, index)
}

// saveIndex replaces the trusted index. Truncating the old one would make ext4 flush the new one at once.
func (t *Tree) saveIndex(index []byte) error {
	if err := os.Remove(t.indexFile()); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return os.WriteFile(t.indexFile(), index, 0o600)
}

// start returns the snapshot's manifest and the commit that the workload starts from.
func (t *Tree) start(db *git.DB) (git.Manifest, git.Commit, error) {
	m, err := db.Manifest(t.Snapshot)
	if err != nil {
		return m, git.Commit{}, err
	}
	start, err := db.Commit(m.Start)
	return m, start, err
}

// makeGitDir starts a repository for the workload that borrows the shared objects. This much is the same for every run.
func (t *Tree) makeGitDir(w writer) error {
	return w.putGitFiles(map[string]string{
		"HEAD":                    "ref: refs/heads/" + branch + "\n",
		"objects/info/alternates": t.ReadOnly[0] + "\n",
		// The files are already as the user has them, and go back through the user's own filters.
		"info/attributes": "* -text -filter -ident -working-tree-encoding\n",
		"refs/heads/":     "",
	})
}

// finishGitDir puts the workload's repository at the snapshot.
func finishGitDir(w writer, m git.Manifest, index []byte) error {
	config := m.ID.Format().Config() + "[core]\n\tbare = false\n\tautocrlf = false\n\tcheckStat = minimal\n" +
		"[user]\n\tname = cloopd\n\temail = cloopd@localhost\n[gc]\n\tauto = 0\n"
	if m.Origin != "" && policy.CheckRepo(m.Origin, "") == nil {
		config += fmt.Sprintf("[remote \"origin\"]\n\turl = \"%s\"\n\tfetch = +refs/heads/*:refs/remotes/origin/*\n", strings.ReplaceAll(m.Origin, `"`, `\"`))
	}
	return w.putGitFiles(map[string]string{
		"config": config, "refs/heads/" + branch: m.Start.String() + "\n", "index": string(index), "info/exclude": m.Exclude, "shallow": shallowFile(m),
	})
}

func shallowFile(m git.Manifest) string {
	var text strings.Builder
	for _, id := range m.Shallow {
		fmt.Fprintln(&text, id)
	}
	return text.String()
}

// putGitFiles makes files in .git. For an empty one it makes only the folder.
func (w writer) putGitFiles(files map[string]string) error {
	for name, content := range files {
		e := git.Entry{Path: ".git/" + name, Mode: policy.ModeFile}
		err := w.folder(path.Dir(e.Path))
		if err == nil && content != "" {
			err = w.put(e, strings.NewReader(content), false)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// recycle undoes all that the workload did to Dir, and leaves it for the project's next run.
func (t *Tree) recycle(p *project) error {
	ctx, cancel := context.WithTimeout(context.Background(), maxReset)
	defer cancel()
	db := p.open(ctx, t.Snapshot.Format())
	defer db.Close()
	_, start, err := t.start(db)
	if err != nil {
		return err
	}
	if err := t.reset(ctx, db); err != nil {
		return err
	}
	s := t.store
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(p.idle) >= maxIdle {
		return errors.New("the project has idle trees enough")
	}
	p.idle = append(p.idle, idleTree{dir: t.slot(), snapshot: t.Snapshot, tree: start.Tree, since: time.Now()})
	return nil
}

// reset checks Dir against the trusted index, and writes again each file for which that cannot vouch.
func (t *Tree) reset(ctx context.Context, db *git.DB) (err error) {
	if t.final == nil {
		if t.final, err = t.takeInventory(ctx); err != nil {
			return err
		}
	}
	index, survey := t.final.index, t.final.survey
	w, err := t.openWriter()
	if err != nil {
		return err
	}
	defer w.root.Close()
	for _, stray := range survey.Strays {
		if err := drivers.RemoveAll(filepath.Join(t.Dir, stray.Path)); err != nil {
			return err
		}
	}
	for i, e := range index.Entries {
		if found := survey.Found[i]; found.Mode != e.Mode || !index.Vouches(e, found.Stat) {
			if err := w.remove(e.Path); err != nil {
				return err
			}
			if index.Entries[i], err = w.checkOut(db, e); err != nil {
				return err
			}
		}
	}
	if err := errors.Join(t.checkFolders(index.Entries), t.makeGitDir(w)); err != nil {
		return err
	}
	return t.saveIndex(git.EncodeIndex(db.Format, index.Entries))
}

// checkFolders fails if a workload changed the mode, owner or access list of a folder that holds files.
func (t *Tree) checkFolders(files []git.Entry) error {
	// A folder made now shows what the umask and the file system leave of a mode.
	model := filepath.Join(t.slot(), "model")
	var want, st unix.Stat_t
	if err := errors.Join(os.Mkdir(model, 0o755), t.owner().give(model), unix.Lstat(model, &want), os.Remove(model), os.Chmod(t.Dir, 0o700)); err != nil {
		return err
	}
	checked := map[string]bool{}
	for _, e := range files {
		for dir := e.Path; dir != "."; {
			if dir = path.Dir(dir); checked[dir] {
				break
			}
			checked[dir] = true
			name := filepath.Join(t.Dir, dir)
			if err := unix.Lstat(name, &st); err != nil {
				return err
			}
			acl, _ := unix.Lgetxattr(name, "system.posix_acl_default", nil)
			if (st.Mode != want.Mode && dir != ".") || st.Uid != want.Uid || st.Gid != want.Gid || acl > 0 {
				return fmt.Errorf("the folder %q has been altered", dir)
			}
		}
	}
	return nil
}
