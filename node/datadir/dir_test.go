package datadir

import (
	"bytes"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func mustOpen(t *testing.T, path string) *Dir {
	t.Helper()
	d, err := Open(path)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { d.Close() })
	return d
}

func TestOneDaemonAFolder(t *testing.T) {
	path := filepath.Join(t.TempDir(), "new", "node")
	first := mustOpen(t, path)
	if _, err := Open(path); err == nil || !strings.Contains(err.Error(), "already running") {
		t.Errorf("got %v", err)
	}
	first.Close()
	mustOpen(t, path)
}

func TestOpenRefusesWhatIsNotItsOwn(t *testing.T) {
	for name, want := range map[string]string{"thesis.tex": `holds "thesis.tex"`, FormatFile: `data format "99"`} {
		path := t.TempDir()
		if err := os.WriteFile(filepath.Join(path, name), []byte("99\n"), 0o600); err != nil {
			t.Fatal(err)
		}
		_, err := Open(path)
		if entries, _ := os.ReadDir(path); err == nil || !strings.Contains(err.Error(), want) || len(entries) != 1 {
			t.Errorf("%s: got %v, and left %v", name, err, entries)
		}
	}
}

func TestIdentityIsKeptPrivately(t *testing.T) {
	d := mustOpen(t, t.TempDir())
	made, err := d.Identity()
	if err != nil || d.Save(IdentityFile, made) != nil {
		t.Fatal("cannot make an identity:", err)
	}
	info, _ := os.Stat(d.Path(IdentityFile))
	if loaded, err := d.Identity(); err != nil || !loaded.Key.Equal(made.Key) || info.Mode().Perm() != 0o600 {
		t.Errorf("got %v, mode %s", err, info.Mode())
	}
	for _, damaged := range []any{Identity{Key: made.Key[:9]}, Identity{Key: made.Key, Mesh: []byte{1}}, "text"} {
		if err := d.Save(IdentityFile, damaged); err != nil {
			t.Fatal(err)
		}
		if _, err := d.Identity(); err == nil || !strings.Contains(err.Error(), IdentityFile) {
			t.Errorf("%v gave %v", damaged, err)
		}
	}
}

func TestSealedVariablesOpenOnlyForTheirOwner(t *testing.T) {
	keys, env := NewKeys(), map[string]string{"TOKEN": "hunter2"}
	sealed, err := keys.SealEnv(nil, env, "ana@a")
	if err != nil || bytes.Contains(sealed, []byte("hunter2")) {
		t.Fatalf("sealed as %q, %v", sealed, err)
	}
	if got, err := keys.UnsealEnv(sealed, "ana@a"); err != nil || !maps.Equal(got, env) {
		t.Errorf("got %v, %v", got, err)
	}
	_, otherOwner := keys.UnsealEnv(sealed, "bo@a")
	if _, otherMesh := NewKeys().UnsealEnv(sealed, "ana@a"); otherOwner == nil || otherMesh == nil {
		t.Errorf("another owner got %v, and another mesh %v", otherOwner, otherMesh)
	}
}

func TestSocketInALongPath(t *testing.T) {
	d := mustOpen(t, filepath.Join(t.TempDir(), strings.Repeat("long", 40)))
	for gid, mode := range map[int]os.FileMode{-1: 0o600, os.Getgid(): 0o660} {
		listener, err := d.Listen(gid)
		if err != nil {
			t.Fatal(err)
		}
		conn, err := Dial(t.Context(), d.Path())
		if err != nil {
			t.Fatal(err)
		}
		if info, _ := os.Stat(d.Path(SocketFile)); info.Mode().Perm() != mode {
			t.Errorf("mode %s, want %s", info.Mode().Perm(), mode)
		}
		conn.Close()
		listener.Close()
	}
}
