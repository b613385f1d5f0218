package workspace

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/user"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"github.com/cloopd/cloopd/drivers/git"
	"github.com/cloopd/cloopd/policy"
)

const (
	// dataMarker is a file that every cloopd data folder holds.
	dataMarker = "cloopd.format"
	// maxSearched bounds the folders that are searched for one.
	maxSearched = 200_000
)

// CheckBind reports whether caller may give a run the folder at path, and returns it with its links resolved.
func (s *Store) CheckBind(path string, caller Owner) (resolved string, err error) {
	if !filepath.IsAbs(path) {
		return "", fmt.Errorf("cannot bind %s: the path must be absolute", path)
	}
	groups, homes := lookUp(caller)
	// One answer for both, so that the daemon does not tell a caller what lies in folders that are shut to it.
	resolved, err = filepath.EvalSymlinks(path)
	if err != nil || !mayWrite(resolved, caller.UID, groups) {
		return "", fmt.Errorf("cannot bind %s: it is not a folder that you may write", path)
	}
	if home, err := os.UserHomeDir(); err == nil {
		homes = append(homes, home)
	}
	data := resolveAll(append([]string{s.dir}, s.opts.DataFolders...))
	if err := policy.CheckBind(resolved, data, resolveAll(homes)); err != nil {
		return "", err
	}
	others, err := findDataFolders(resolved)
	if err != nil {
		return "", fmt.Errorf("cannot bind %s: %w", resolved, err)
	}
	if err := policy.CheckBind(resolved, others, nil); err != nil {
		return "", err
	}
	return resolved, nil
}

// lookUp returns a user's groups, and its home if the system knows it.
func lookUp(who Owner) (groups []int, homes []string) {
	groups = []int{who.GID}
	account, err := user.LookupId(strconv.Itoa(who.UID))
	if err != nil {
		return groups, nil
	}
	ids, _ := account.GroupIds() // without them the check is only stricter
	for _, id := range ids {
		if gid, err := strconv.Atoi(id); err == nil {
			groups = append(groups, gid)
		}
	}
	return groups, []string{account.HomeDir}
}

func resolveAll(paths []string) []string {
	var all []string
	for _, path := range paths {
		if abs, err := filepath.Abs(path); err == nil && path != "" {
			if resolved, err := filepath.EvalSymlinks(abs); err == nil {
				abs = resolved
			}
			all = append(all, abs)
		}
	}
	return all
}

func allows(info fs.FileInfo, uid int, groups []int, want uint32) bool {
	st, ok := info.Sys().(*syscall.Stat_t)
	return ok && policy.FolderMode{UID: int(st.Uid), GID: int(st.Gid), Perm: uint32(info.Mode().Perm())}.Allows(uid, groups, want)
}

// mayWrite reports whether a user can reach, read and write the folder dir.
func mayWrite(dir string, uid int, groups []int) bool {
	for want := uint32(7); ; dir, want = filepath.Dir(dir), 1 {
		info, err := os.Stat(dir)
		if err != nil || !info.IsDir() || !allows(info, uid, groups, want) {
			return false
		}
		if dir == "/" {
			return true
		}
	}
}

// findDataFolders returns the data folders of any node that lie above or in dir.
func findDataFolders(dir string) ([]string, error) {
	var found []string
	for above := dir; above != "/"; {
		above = filepath.Dir(above)
		if _, err := os.Lstat(filepath.Join(above, dataMarker)); err == nil {
			found = append(found, above)
		}
	}
	searched := 0
	err := filepath.WalkDir(dir, func(name string, entry fs.DirEntry, err error) error {
		switch {
		case errors.Is(err, fs.ErrPermission) || git.IsGone(err):
			return nil // what the daemon cannot enter, its workloads cannot either
		case err != nil:
			return err
		case entry.Name() == dataMarker:
			found = append(found, filepath.Dir(name))
			return fs.SkipAll
		case entry.IsDir():
			if searched++; searched > maxSearched {
				return fmt.Errorf("it holds more than %d folders, too many to search for a data folder; name a smaller one", maxSearched)
			}
		}
		return nil
	})
	return found, err
}

// readable returns the test for what Outputs may read. A bound folder can hold
// files that are shut to the caller but not to the daemon.
func (t *Tree) readable(root *os.Root) func(git.Entry) bool {
	if t.Kind != policy.WorkspaceBind {
		return func(git.Entry) bool { return true }
	}
	groups, _ := lookUp(t.Caller)
	return func(e git.Entry) bool {
		want := uint32(4)
		if e.Mode == policy.ModeTree {
			want = 5
		}
		info, err := root.Lstat(e.Path)
		return err == nil && e.Mode != policy.ModeLink && allows(info, t.Caller.UID, groups, want)
	}
}

// openAs opens the regular file at an absolute path if the user could, following no link. It judges
// each folder and the file once they are open, since the user may swap any of them at any time.
func openAs(name string, uid int, groups []int) (*os.File, fs.FileInfo, error) {
	d, err := git.OpenFolder("/", ".")
	if err != nil {
		return nil, nil, err
	}
	defer func() { d.Close() }()
	for part, rest, nested := strings.Cut(name[1:], "/"); ; part, rest, nested = strings.Cut(rest, "/") {
		if info, err := d.Info(); err != nil || !allows(info, uid, groups, 1) {
			return nil, nil, cmp.Or(err, fs.ErrPermission)
		}
		if !nested {
			file, info, err := d.OpenRegular(part)
			if err == nil && !allows(info, uid, groups, 4) {
				return nil, nil, errors.Join(fs.ErrPermission, file.Close())
			}
			return file, info, err
		}
		inner, err := d.Enter(part)
		if err != nil {
			return nil, nil, err
		}
		d.Close()
		d = inner
	}
}

// opener returns how Outputs opens a file of the tree: in another user's bound folder, with that user's rights.
func (t *Tree) opener(root *os.Root) func(name string) (*os.File, fs.FileInfo, error) {
	if t.Kind != policy.WorkspaceBind || t.Caller.UID == os.Geteuid() {
		return func(name string) (*os.File, fs.FileInfo, error) { return git.OpenRegular(root, name) }
	}
	groups, _ := lookUp(t.Caller)
	return func(name string) (*os.File, fs.FileInfo, error) {
		return openAs(filepath.Join(t.Dir, name), t.Caller.UID, groups)
	}
}
