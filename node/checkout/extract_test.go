package checkout

import (
	"archive/tar"
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/cloopd/cloopd/policy"
)

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// archiveOf returns an archive with one entry, whose content is "new" if it is a file.
func archiveOf(t testing.TB, h tar.Header) []byte {
	t.Helper()
	var b bytes.Buffer
	w, content := tar.NewWriter(&b), ""
	if h.Typeflag == 0 {
		h.Size, content = 3, "new"
	}
	check(t, w.WriteHeader(&h))
	_, err := w.Write([]byte(content))
	check(t, errors.Join(err, w.Close()))
	return b.Bytes()
}

// target returns a folder with links in it that lead to its .git and beside it, and a test that neither was written.
func target(t testing.TB) (dir string, untouched func()) {
	top := t.TempDir()
	dir = filepath.Join(top, "dir")
	check(t, errors.Join(os.MkdirAll(dir+"/.git", 0o755), os.Symlink("..", dir+"/up"), os.Symlink(".git", dir+"/in"), os.Symlink("../x", dir+"/link")))
	return dir, func() {
		t.Helper()
		beside, _ := os.ReadDir(top)
		if inGit, _ := os.ReadDir(dir + "/.git"); len(beside) != 1 || len(inGit) != 0 {
			t.Fatalf("written: %v %v", beside, inGit)
		}
	}
}

func TestExtractRefuses(t *testing.T) {
	dir, untouched := target(t)
	for _, h := range []tar.Header{
		{Name: "../x"}, {Name: filepath.Dir(dir) + "/x"}, {Name: "a/../../x"}, {Name: ".git/config"}, {Name: ".GIT/config"}, {Name: "up/x"}, {Name: "in/config"},
		{Name: "l", Typeflag: tar.TypeSymlink, Linkname: "x"}, {Name: "l", Typeflag: tar.TypeLink, Linkname: "x"}, {Name: "p", Typeflag: tar.TypeFifo},
	} {
		if files, err := Extract(bytes.NewReader(archiveOf(t, h)), dir, true); err == nil || len(files) > 0 {
			t.Errorf("%s was unpacked", h.Name)
		}
	}
	if _, err := Extract(bytes.NewReader(archiveOf(t, tar.Header{Name: "cut"})[:513]), dir, true); err == nil {
		t.Error("a cut archive was unpacked")
	}
	if left, _ := os.ReadDir(dir); len(left) != 4 {
		t.Errorf("left behind: %v", left)
	}
	untouched()
}

func TestExtractOverwritesOnlyIfAsked(t *testing.T) {
	dir, untouched := target(t)
	archive := archiveOf(t, tar.Header{Name: "link", Mode: 0o4777})
	if _, err := Extract(bytes.NewReader(archive), dir, false); !errors.Is(err, fs.ErrExist) {
		t.Errorf("got %v", err)
	}
	_, err := Extract(bytes.NewReader(archive), dir, true)
	check(t, err)
	if info, err := os.Lstat(dir + "/link"); err != nil || info.Mode()&^0o077 != 0o700 || info.Size() != 3 {
		t.Errorf("got %v, %v", info, err)
	}
	untouched()
}

func FuzzExtract(f *testing.F) {
	f.Add(archiveOf(f, tar.Header{Name: "a/b"}))
	f.Fuzz(func(t *testing.T, archive []byte) {
		dir, untouched := target(t)
		files, _ := Extract(bytes.NewReader(archive), dir, true)
		for _, name := range files {
			if info, err := os.Lstat(filepath.Join(dir, name)); err != nil || !info.Mode().IsRegular() || policy.PathFault(name) != "" {
				t.Errorf("%q: %v", name, err)
			}
		}
		untouched()
	})
}

func FuzzParseStage(f *testing.F) {
	f.Add("M 100644 " + strings.Repeat("a", 40) + " 2\ta\x00")
	f.Fuzz(func(t *testing.T, out string) {
		files, _ := parseStage(out)
		for i, file := range files {
			if file.Path == "" || file.indexID == "" || (i > 0 && files[i-1].Path == file.Path) {
				t.Errorf("got %+v", files)
			}
		}
	})
}

func FuzzParseSettings(f *testing.F) {
	f.Add("core.filemode\nfalse\x00", "two\nlines")
	f.Fuzz(func(t *testing.T, earlier, value string) {
		value = strings.ReplaceAll(value, "\x00", "")
		s := parseSettings(earlier + "\x00core.filemode\n" + value + "\x00core.autocrlf\x00")
		if s["core.filemode"] != value || !s.on("core.autocrlf", false) {
			t.Errorf("got %q", s)
		}
	})
}
