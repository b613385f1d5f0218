package tree

import (
	"archive/tar"
	"bytes"
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func sh(t testing.TB, dir, script string) string {
	t.Helper()
	cmd := exec.Command("sh", "-ec", script)
	cmd.Dir = dir
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	return string(out)
}

func TestOnlyChangesComeBack(t *testing.T) {
	here, there := t.TempDir(), t.TempDir()
	sh(t, here, `mkdir -p gone/deep swap; echo 1 >gone/deep/f; echo 2 >swap/f; echo 3 >edit; echo 4 >mode; echo 5 >file; echo UNTOUCHED >"$(printf 'caf\351')"; ln -s edit link`)
	var out, back bytes.Buffer
	must(t, errors.Join(Pack(&out, here), Unpack(&out, there, Terms{})))
	was, err := Scan(there)
	must(t, err)
	sh(t, there, `rm -r gone swap file; ln -s /etc swap; mkdir file empty; echo 6 >file/f; echo 7 >edit; chmod +x mode; ln -sf mode link; mkfifo pipe`)
	if must(t, PackChanges(&back, there, was)); bytes.Contains(back.Bytes(), []byte("UNTOUCHED")) {
		t.Error("a file that had not changed was sent")
	}
	must(t, Unpack(&back, here, Terms{}))
	const list = `rm -f pipe; find . -mindepth 1 -printf '%p %y %m %l\n' | sort; find . -type f | sort | xargs cat`
	if got, want := sh(t, here, list), sh(t, there, list); got != want {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
}

func archive(headers ...tar.Header) []byte {
	var stream bytes.Buffer
	w := tar.NewWriter(&stream)
	for _, h := range headers {
		_ = w.WriteHeader(&h)
		_, _ = w.Write(make([]byte, h.Size))
	}
	w.Close()
	return stream.Bytes()
}

func FuzzUnpackStaysInside(f *testing.F) {
	out := tar.Header{Typeflag: tar.TypeSymlink, Name: "out", Linkname: ".."}
	f.Add(archive(tar.Header{Name: "../victim", Size: 1}))
	f.Add(archive(out, tar.Header{Name: "out/victim", Size: 1}))
	f.Add(archive(out, tar.Header{Typeflag: typeRemoved, Name: "out/victim"}))
	f.Add(archive(tar.Header{Typeflag: tar.TypeSymlink, Name: "f", Linkname: "../victim"}, tar.Header{Name: "f", Size: 1, Mode: 0o6777}))
	f.Add(archive(tar.Header{Name: "twin", Size: 1}))
	f.Add(archive(tar.Header{Typeflag: tar.TypeBlock, Name: "disk"}))
	f.Add(archive(tar.Header{Name: "a", Size: 600}, tar.Header{Name: "b", Size: 600}))
	f.Fuzz(func(t *testing.T, stream []byte) {
		top := t.TempDir()
		dir, victim := filepath.Join(top, "dir"), filepath.Join(top, "victim")
		must(t, errors.Join(os.Mkdir(dir, 0o755), os.WriteFile(victim, []byte("safe"), 0o600), os.Link(victim, dir+"/twin")))
		_ = Unpack(bytes.NewReader(stream), dir, Terms{Limit: 1000})
		var total int64
		must(t, filepath.Walk(top, func(path string, info fs.FileInfo, err error) error {
			if err != nil {
				return nil // too deep to look at
			}
			if info.Mode()&^(fs.ModePerm|fs.ModeDir|fs.ModeSymlink) != 0 || !strings.HasPrefix(path+"/", dir+"/") && path != top && path != victim {
				t.Errorf("%s is there, as %v", path, info.Mode())
			} else if info.Mode().IsRegular() {
				total += info.Size()
			}
			return nil
		}))
		if content, _ := os.ReadFile(victim); string(content) != "safe" || total > 1008 {
			t.Errorf("the file outside holds %q, and all hold %d bytes", content, total)
		}
	})
}
