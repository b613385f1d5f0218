package git

import (
	"bytes"
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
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

func newDB(t testing.TB, f Format) *DB {
	t.Helper()
	r := Runner{Dir: t.TempDir()}
	check(t, r.Run(t.Context(), nil, nil, "init", "-q", "--object-format="+string(f)))
	db := Open(t.Context(), r, f, filepath.Join(r.Dir, ".git", "objects"))
	t.Cleanup(db.Close)
	return db
}

func TestRunnerEnvironmentIsClosed(t *testing.T) {
	db, home := newDB(t, SHA1), t.TempDir()
	check(t, os.WriteFile(filepath.Join(home, ".gitconfig"), []byte("[from]\nhome = yes\n"), 0o644))
	t.Setenv("HOME", home)
	t.Setenv("GIT_DIR", home)
	t.Setenv("GIT_INDEX_FILE", home)
	t.Setenv("API_TOKEN", "secret")
	for _, user := range []bool{false, true} {
		r := Runner{Dir: db.Git.Dir, User: user, Config: []string{"alias.env=!env"}}
		env, err := r.Output(t.Context(), nil, "env")
		check(t, err)
		if strings.Contains(env, "API_TOKEN") || strings.Contains(env, "GIT_INDEX_FILE") || strings.Contains(env, "GIT_DIR="+home) {
			t.Errorf("git's environment is open:\n%s", env)
		}
		if out, _ := r.Output(t.Context(), nil, "config", "from.home"); (out == "yes\n") != user {
			t.Errorf("User is %v, and the user's setting reads %q", user, out)
		}
	}
}

func TestRunnerErrors(t *testing.T) {
	r := newDB(t, SHA1).Git
	var failed *Error
	if err := r.Run(t.Context(), nil, nil, "cat-file", "-p", "no\nsuch"); !errors.As(err, &failed) || failed.Code != 128 || strings.Contains(err.Error(), "\n") {
		t.Errorf("got %q", err)
	}
	if err := r.Run(t.Context(), nil, nil, "ls-remote", r.Dir); err == nil || !strings.Contains(err.Error(), "not allowed") {
		t.Errorf("a node's git used a transport: %v", err)
	}
	t.Setenv("PATH", t.TempDir())
	if err := r.Run(t.Context(), nil, nil, "version"); err == nil || !strings.Contains(err.Error(), "not installed") {
		t.Errorf("got %v", err)
	}
}

// A peer that goes silent cannot hold a call past its context.
func TestRunEndsWithItsContextWhileInputStalls(t *testing.T) {
	r, w := io.Pipe()
	defer w.Close()
	ctx, cancel := context.WithCancel(t.Context())
	go func() {
		defer cancel()
		fmt.Fprint(w, "PACK")
	}()
	if err := newDB(t, SHA1).Git.Run(ctx, r, nil, "index-pack", "--stdin"); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}

// randomFiles has names that sort differently as files and as folders.
func randomFiles(t *testing.T, db *DB, random *rand.Rand) []Entry {
	byPath := map[string]Entry{}
	for range random.IntN(12) {
		parts := make([]string, 1+random.IntN(3))
		for i := range parts {
			parts[i] = []string{"a", "a.b", "a-", "a0", "é\n"}[random.IntN(5)]
		}
		name := strings.Join(parts, "/")
		maps.DeleteFunc(byPath, func(other string, _ Entry) bool {
			return strings.HasPrefix(other, name+"/") || strings.HasPrefix(name, other+"/")
		})
		text := strings.Repeat("x", random.IntN(3)*1100)
		id, err := db.WriteBlob(int64(len(text)), strings.NewReader(text))
		check(t, err)
		byPath[name] = Entry{Path: name, ID: id, Mode: []uint32{policy.ModeFile, policy.ModeExecutable, policy.ModeLink}[random.IntN(3)]}
	}
	files := slices.Collect(maps.Values(byPath))
	Sort(files)
	return files
}

func TestTreesIndexesAndPacksAgreeWithGit(t *testing.T) {
	for _, f := range []Format{SHA1, SHA256} {
		db, other, random := newDB(t, f), newDB(t, f), rand.New(rand.NewPCG(3, 4))
		index := filepath.Join(db.Git.Dir, ".git", "index")
		var before []Entry
		var last Commit
		var have []string
		for range 30 {
			files := randomFiles(t, db, random)
			tree, err := db.WriteTree(files, last.Tree)
			check(t, errors.Join(err, os.WriteFile(index, EncodeIndex(f, files), 0o644)))

			c, err := db.WriteCommit(NewCommit(tree, last.ID, 1, "x"))
			check(t, err)
			m, err := db.WriteManifest(Manifest{Start: c.ID, Base: c.ID})
			check(t, err)
			var pack bytes.Buffer
			check(t, db.SendSnapshot(t.Context(), m, have, &pack))
			check(t, other.Git.Run(t.Context(), &pack, nil, "index-pack", "--stdin", "--fix-thin", "--strict"))

			if want, err := db.Git.Output(t.Context(), nil, "write-tree"); err != nil || want != tree.String()+"\n" {
				t.Fatalf("%v: git makes tree %s (%v), not %s", files, want, err, tree)
			}
			if read, err := ReadIndex(f, index); err != nil || !slices.Equal(read.Entries, files) {
				t.Fatalf("the index that git rewrote reads %v (%v), want %v", read.Entries, err, files)
			}
			var edits []Entry
			check(t, db.DiffFiles(last.Tree, tree, func(_, e Entry) error {
				edits = append(edits, e)
				return nil
			}))
			if got := Edit(before, edits); !slices.Equal(got, files) {
				t.Fatalf("the difference from %v gives %v, want %v", before, got, files)
			}
			before, last, have = files, c, []string{m.ID.String()}
		}
	}
}

func FuzzParseTree(f *testing.F) {
	f.Add([]byte("100644 a\x00" + strings.Repeat("x", 20)))
	f.Fuzz(func(t *testing.T, data []byte) {
		entries, _ := parseTree(SHA1, data)
		for _, e := range entries {
			if len(e.ID) != 20 || e.Mode == 0 || e.Path == "" || strings.ContainsAny(e.Path, "/\x00") {
				t.Errorf("got %+v", e)
			}
		}
	})
}

func TestAManifestOfTextIsStoredAsItAlwaysWas(t *testing.T) {
	id := SHA1.name("blob", nil)
	text, err := json.Marshal(Manifest{Start: id, Base: id, Submodules: []string{"café"}, Exclude: "*.é\n"}.stored())
	if want := fmt.Sprintf(`{"start":"%s","base":"%[1]s","submodules":["café"],"exclude":"*.é\n"}`, id); err != nil || string(text) != want {
		t.Errorf("got %s, %v", text, err)
	}
}

func FuzzParseCommit(f *testing.F) {
	id := SHA1.name("blob", nil)
	f.Add(NewCommit(id, id, 1, manifestSubject+fmt.Sprintf(`{"start":"%s","base":"%[1]s"}`, id)).encode())
	f.Fuzz(func(t *testing.T, data []byte) {
		c, err := parseCommit(id, data)
		if err != nil {
			return
		}
		again, err := parseCommit(id, c.encode())
		if err != nil || again.Tree != c.Tree || !slices.Equal(again.Parents, c.Parents) || again.Message != c.Message || again.Time() != c.Time() {
			t.Errorf("%+v comes back as %+v: %v", c, again, err)
		}
		if m, err := parseManifest(c); err == nil && (m.Start != c.Parents[0] || len(m.Base) != len(id)) {
			t.Errorf("got %+v", m)
		}
	})
}

func FuzzParseIndex(f *testing.F) {
	index := EncodeIndex(SHA1, []Entry{{Path: "a", Mode: policy.ModeFile, ID: SHA1.name("blob", nil)}})
	f.Add(index[:len(index)-20])
	f.Fuzz(func(t *testing.T, body []byte) {
		h := SHA1.hash()
		h.Write(body)
		entries, err := parseIndex(SHA1, h.Sum(slices.Clone(body)))
		if again, _ := parseIndex(SHA1, EncodeIndex(SHA1, entries)); err == nil && !slices.Equal(again, entries) {
			t.Errorf("%v comes back as %v", entries, again)
		}
	})
}

func FuzzAddLoose(f *testing.F) {
	q := Quarantine{DB: Open(f.Context(), Runner{}, SHA1, f.TempDir())}
	f.Add([]byte("blob 1\x00a"))
	f.Add([]byte("blob 9\x00a"))
	f.Fuzz(func(t *testing.T, data []byte) {
		var file bytes.Buffer
		check(t, q.deflated(&file, func(w io.Writer) error { _, err := w.Write(data); return err }))
		size, err := q.AddLoose(&file, 100)
		if (err == nil && size > 100) || (err != nil && !errors.Is(err, ErrDamaged) && !errors.Is(err, ErrTooLarge)) {
			t.Errorf("size %d, error %v", size, err)
		}
	})
}

func FuzzParsePackIndex(f *testing.F) {
	f.Add(uint32(2), []byte(strings.Repeat("x", 50)))
	f.Fuzz(func(t *testing.T, count uint32, table []byte) {
		head := binary.BigEndian.AppendUint32(append([]byte(packIndexMagic), make([]byte, 255*4)...), count)
		if got, want := len(parsePackIndex(SHA1, append(head, table...))), min(int64(count), int64(len(table)/20)); int64(got) != want {
			t.Errorf("got %d objects, want %d", got, want)
		}
		if got := parsePackIndex(SHA1, table); len(got) > len(table)/20 {
			t.Errorf("%d objects in %d bytes", len(got), len(table))
		}
	})
}

func FuzzParseID(f *testing.F) {
	f.Add(strings.Repeat("aB", 20))
	f.Fuzz(func(t *testing.T, text string) {
		if id := ParseID(text); id != "" && (id.String() != strings.ToLower(text) || !policy.IsObjectID(id.String())) {
			t.Errorf("%q is read as %s", text, id)
		}
	})
}
