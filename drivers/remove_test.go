package drivers

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"testing"
)

func TestRemoveAllTakesATreeDeeperThanItsDescriptors(t *testing.T) {
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	tree, outside := filepath.Join(t.TempDir(), "tree"), filepath.Join(t.TempDir(), "kept")
	check(errors.Join(os.Mkdir(tree, 0o700), os.WriteFile(outside, nil, 0o600)))
	dir, err := os.OpenRoot(tree)
	check(err)
	for level := range 500 {
		check(errors.Join(dir.Mkdir("d", 0o700), dir.WriteFile("f", nil, 0), dir.Symlink(filepath.Dir(outside), "link")))
		inner, err := dir.OpenRoot("d")
		check(errors.Join(err, dir.Chmod(".", []fs.FileMode{0o700, 0o500, 0}[level%3]), dir.Close()))
		dir = inner
	}
	check(dir.Close())

	var limit syscall.Rlimit
	check(syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit))
	check(syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Cur: 100, Max: limit.Max}))
	check(errors.Join(RemoveAll(tree), RemoveAll(tree), syscall.Setrlimit(syscall.RLIMIT_NOFILE, &limit)))
	if _, err := os.Lstat(tree); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("the tree is still there: %v", err)
	}
	if RemoveAll(filepath.Dir(outside)+"/.") == nil {
		t.Error("a path that ends in a dot was taken")
	}
	_, err = os.Stat(outside)
	check(err)
}
