package workspace

import (
	"archive/tar"
	"bytes"
	"errors"
	"math/rand/v2"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/cloopd/cloopd/drivers/git"
	"github.com/cloopd/cloopd/policy"
)

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func write(t testing.TB, name, content string) {
	t.Helper()
	check(t, errors.Join(os.MkdirAll(filepath.Dir(name), 0o755), os.WriteFile(name, []byte(content), 0o644)))
}

func TestIgnorerAgreesWithGit(t *testing.T) {
	dir, random := t.TempDir(), rand.New(rand.NewPCG(5, 6))
	run := git.Runner{Dir: dir}
	check(t, run.Run(t.Context(), nil, nil, "init", "-q"))
	var files []string
	for _, folder := range []string{"", "a/", "a/a/", "a/b/", "b/", "b/a/b/"} {
		for _, name := range []string{"x", "x.o", "ab", "{x}", "1", "#x", "x ", "é"} {
			files = append(files, folder+name)
			write(t, filepath.Join(dir, folder+name), "")
		}
	}
	slices.Sort(files)
	root, err := os.OpenRoot(dir)
	check(t, err)
	defer root.Close()
	pick := func(from ...string) string { return from[random.IntN(len(from))] }
	rules := func() (text string) {
		for range random.IntN(4) {
			text += pick("", "", "!") + pick("", "", "/")
			for range random.IntN(3) {
				text += pick("a", "b", "*", "**") + "/"
			}
			text += pick("a", "b", "x", "*", "**", "*.o", "?", "a*", "***", "**x", "a?x", "a[!x]x", "??", "[[:punct:]]x", "[]x]", "[x-]", `[\w-\y]`, "[![:no:]]", "[[:x]", "[x-a]", "*a*b",
				"[a-b]", "[!a]", "[^x]*", "[[:digit:]]", "{x}", "{a,b}", `\#x`, "#x", `x\ `, "[", `x\`)
			text += pick("", "", "/", " ") + pick("\n", "\r\n")
		}
		return text
	}
	for range 300 {
		top, inner, exclude := rules(), rules(), rules()
		write(t, dir+"/.gitignore", top)
		write(t, dir+"/a/.gitignore", inner)
		write(t, dir+"/.git/info/exclude", exclude)
		out, err := run.Output(t.Context(), nil, "ls-files", "-z", "--others", "--exclude-standard")
		check(t, err)
		seen, g := strings.Split(out, "\x00"), newIgnorer(root, exclude)
		for _, name := range files {
			if g.ignored(name, false) == slices.Contains(seen, name) {
				t.Fatalf("%q: ignored is %v with %q at the top, %q in a and %q excluded", name, g.ignored(name, false), top, inner, exclude)
			}
		}
	}
}

func FuzzIgnore(f *testing.F) {
	f.Add("!/a/**/[b-c]\\ {x}/\n*", "a/b")
	f.Fuzz(func(t *testing.T, text, name string) {
		if ignored, _ := decide(parseIgnore(text+"\n!*\n"), strings.Split(name, "/"), true); ignored && policy.PathFault(name) == "" {
			t.Errorf("%q is ignored against the last rule", name)
		}
		decide(parseIgnore(text), strings.Split(name, "/"), false)
	})
}

func TestIsPublic(t *testing.T) {
	for want, list := range map[bool]string{
		true:  "1.1.1.1 172.32.0.1 2606:4700::1 64:ff9b::101:101",
		false: "127.0.0.1 0.0.0.0 10.1.1.1 172.16.0.1 192.168.0.1 169.254.1.1 100.64.0.1 224.0.0.1 :: ::1 fe80::1 fd00::1 64:ff9b::7f00:1 2002:7f00:1::",
	} {
		for text := range strings.FieldsSeq(list) {
			if isPublic(netip.MustParseAddr(text)) != want {
				t.Errorf("%s: want %v", text, want)
			}
		}
	}
}

func TestBind(t *testing.T) {
	top, err := filepath.EvalSymlinks(t.TempDir())
	check(t, err)
	for _, name := range []string{"work/sub/f", "other/deep/node/" + dataMarker, "other/deep/node/logs/f", "ours/data/f", "file"} {
		write(t, filepath.Join(top, name), "x")
	}
	check(t, errors.Join(os.Symlink("work", top+"/link"), os.Symlink("ours/data", top+"/sly")))
	s, err := Open(top+"/store", Options{DataFolders: []string{top + "/ours/data"}})
	check(t, err)
	me := Owner{UID: os.Getuid(), GID: os.Getgid()}
	for name, want := range map[string]string{
		"sly": "overlaps", "ours": "overlaps", "store/trees": "overlaps", "other": "overlaps", "other/deep/node/logs": "overlaps", "file": "may write", "absent": "may write",
	} {
		if _, err := s.CheckBind(filepath.Join(top, name), me); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", name, err, want)
		}
	}
	if _, err := s.CheckBind(top+"/work", Owner{UID: 61234, GID: 61234}); err == nil {
		t.Error("a stranger may bind the folder")
	}

	req := Request{Project: "p", Attempt: "a", Workspace: policy.Workspace{Kind: policy.WorkspaceBind, Path: top + "/link", Subdir: "sub"}}
	if _, err := s.Prepare(t.Context(), req); err == nil {
		t.Error("a remote caller may bind the folder")
	}
	req.Caller = &me
	tree, err := s.Prepare(t.Context(), req)
	check(t, err)
	var archive bytes.Buffer
	files, err := tree.Outputs([]string{"*"}, &archive, 1<<20)
	check(t, errors.Join(err, tree.Release(), s.Sweep(nil)))
	if _, err := os.Stat(top + "/work/sub/f"); err != nil || tree.Dir != top+"/work" || files != 1 {
		t.Errorf("bound %s, with %d outputs, and afterwards: %v", tree.Dir, files, err)
	}
}

func TestNoneNeedsNoGit(t *testing.T) {
	t.Setenv("PATH", t.TempDir())
	s, err := Open(t.TempDir(), Options{})
	check(t, err)
	req := Request{Project: "p", Attempt: "a", Workspace: policy.Workspace{Kind: policy.WorkspaceNone, Subdir: "a/b/"}}
	tree, err := s.Prepare(t.Context(), req)
	check(t, err)
	check(t, errors.Join(os.WriteFile(tree.Dir+"/a/b/f", nil, 0o644), os.Chmod(tree.Dir+"/a", 0)))
	changes, err := tree.Collect(t.Context(), "unused", CollectOptions{MaxBytes: 1})
	check(t, errors.Join(err, tree.Release()))
	if _, err := os.Stat(tree.Dir); err == nil || changes != nil {
		t.Errorf("the folder is left (%v), or has changes: %v", err, changes)
	}
	for _, bad := range [][3]string{{"P", "a", ""}, {"p", "../a", ""}, {"p", "", ""}, {"p", "a", "../x"}, {"p", "a", ".git"}} {
		req.Project, req.Attempt, req.Workspace.Subdir = bad[0], bad[1], bad[2]
		if _, err := s.Prepare(t.Context(), req); err == nil {
			t.Errorf("%q was prepared", bad)
		}
	}
}

func TestAProjectThatIsOnlyAskedAboutIsNotRemembered(t *testing.T) {
	s, err := Open(t.TempDir(), Options{})
	check(t, err)
	_, err = s.Haves("p")
	check(t, err)
	if s.Has("q", strings.Repeat("a", 40)) || len(s.projects) > 0 {
		t.Errorf("the store has the projects %v", s.projects)
	}
}

// No checkpoint writes outside its tree.
func FuzzRestore(f *testing.F) {
	for _, headers := range [][]tar.Header{
		{{Name: "a/b"}}, {{Name: "../model"}}, {{Name: "l", Typeflag: tar.TypeSymlink, Linkname: ".."}, {Name: "l/x"}},
	} {
		file := bytes.NewBufferString(`{"deleted":["YQ=="]}` + "\n")
		w := tar.NewWriter(file)
		for _, h := range headers {
			check(f, w.WriteHeader(&h))
		}
		check(f, w.Close())
		f.Add(file.Bytes())
	}
	dir := f.TempDir()
	s, err := Open(dir, Options{})
	check(f, err)
	f.Fuzz(func(t *testing.T, data []byte) {
		write(t, dir+"/checkpoint", string(data))
		tree, err := s.Prepare(t.Context(), Request{Project: "p", Attempt: "a", Workspace: policy.Workspace{Kind: policy.WorkspaceNone}, Checkpoint: dir + "/checkpoint"})
		if err == nil {
			check(t, tree.Release())
		}
		if left, _ := os.ReadDir(dir + "/trees"); len(left) > 0 {
			t.Errorf("left %v", left)
		}
	})
}

// Whatever the workload writes, its HEAD is nothing or a name that its own files hold.
func FuzzReadHead(f *testing.F) {
	id := strings.Repeat("a", 40)
	f.Add("ref: refs/heads/work\n", id+"\n", "")
	f.Add("ref: refs/heads/packed\n", "", "# pack-refs\n"+id+" refs/heads/packed\n")
	f.Add("ref: ../outside\n", "", "")
	dir := f.TempDir()
	write(f, dir+"/outside", strings.Repeat("b", 40))
	root, err := os.OpenRoot(dir)
	check(f, err)
	defer root.Close()
	f.Fuzz(func(t *testing.T, head, loose, packed string) {
		write(t, dir+"/.git/HEAD", head)
		write(t, dir+"/.git/refs/heads/work", loose)
		write(t, dir+"/.git/packed-refs", packed)
		if got, _ := readHead(root); !strings.Contains(strings.ToLower(head+loose+packed), got.String()) {
			t.Errorf("got %s", got)
		}
	})
}
