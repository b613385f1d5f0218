// Package workspaces tests a run's files from end to end without a mesh:
// node/checkout on one side, node/workspace on the other, and real git.
package workspaces

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/cloopd/cloopd/node/checkout"
	"github.com/cloopd/cloopd/node/workspace"
	"github.com/cloopd/cloopd/policy"
	"github.com/cloopd/cloopd/test/rig"
)

const (
	project   = "p1"
	bundleCap = 128 << 20
)

func TestMain(m *testing.M) {
	for name, value := range map[string]string{
		"GIT_CONFIG_NOSYSTEM": "1", "GIT_CONFIG_GLOBAL": os.DevNull, "XDG_CONFIG_HOME": os.DevNull,
		"GIT_AUTHOR_NAME": "Ana", "GIT_AUTHOR_EMAIL": "ana@example.com", "GIT_COMMITTER_NAME": "Ana", "GIT_COMMITTER_EMAIL": "ana@example.com",
		"GIT_CONFIG_COUNT": "2", "GIT_CONFIG_KEY_0": "init.defaultBranch", "GIT_CONFIG_VALUE_0": "main",
		"GIT_CONFIG_KEY_1": "protocol.file.allow", "GIT_CONFIG_VALUE_1": "always",
	} {
		if err := os.Setenv(name, value); err != nil {
			panic(err)
		}
	}
	os.Exit(m.Run())
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t testing.TB, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Fatalf("got error %v, want one with %q", err, text)
	}
}

// sh runs a script in dir and returns its output, without the closing newlines.
func sh(t testing.TB, dir, script string) string {
	t.Helper()
	cmd := exec.Command("sh", "-ec", script)
	var stderr bytes.Buffer
	cmd.Dir, cmd.Stderr = dir, &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s\n%v: %s%s", script, err, out, &stderr)
	}
	return strings.TrimRight(string(out), "\n")
}

// contents describes every file of a working tree: kind, mode, name and bytes.
func contents(t testing.TB, dir string) string {
	t.Helper()
	var all strings.Builder
	check(t, filepath.WalkDir(dir, func(name string, entry os.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.Name() == ".git" && entry.IsDir():
			return filepath.SkipDir
		case entry.Name() == ".git" || entry.IsDir():
			return nil
		}
		info, err := entry.Info()
		if err != nil {
			return err
		}
		target, notLink := os.Readlink(name)
		data := []byte("-> " + target)
		if notLink != nil {
			data, err = os.ReadFile(name)
		}
		fmt.Fprintf(&all, "%q %v %q\n", strings.TrimPrefix(name, dir), info.Mode()&0o100 != 0, data)
		return err
	}))
	return all.String()
}

// world is a user's checkout and one node.
type world struct {
	testing.TB
	dir, data string
	store     *workspace.Store
	runs      int
}

const basic = `git init -q; mkdir sub; seq 10 >a; echo b >sub/b; echo '*.log' >.gitignore; git add -A; git commit -qm one; `

func newWorld(t testing.TB, setup string) *world {
	t.Helper()
	w := &world{TB: t, dir: t.TempDir(), data: t.TempDir()}
	w.store = openStore(t, w.data)
	w.sh(setup)
	return w
}

func openStore(t testing.TB, dir string) *workspace.Store {
	t.Helper()
	store, err := workspace.Open(dir, workspace.Options{AllowPrivateGit: true})
	check(t, err)
	return store
}

func (w *world) sh(script string) string {
	w.Helper()
	return sh(w, w.dir, script)
}

func (w *world) repo() *checkout.Repo {
	w.Helper()
	repo, err := checkout.Open(w.Context(), w.dir)
	check(w, err)
	return repo
}

func (w *world) snapshot(opts checkout.SnapshotOptions) *checkout.Snapshot {
	w.Helper()
	snap, err := w.repo().Snapshot(w.Context(), opts)
	check(w, err)
	w.Cleanup(func() { check(w, snap.Close()) })
	return snap
}

// transfer streams a snapshot into a store, and returns how many bytes that took.
func transfer(t testing.TB, to *workspace.Store, src policy.Source, send func(ctx context.Context, have []string, w io.Writer) error) int64 {
	t.Helper()
	have, err := to.Haves(project)
	check(t, err)
	r, w := io.Pipe()
	sent := make(chan error, 1)
	go func() { sent <- w.CloseWithError(send(t.Context(), have, w)) }()
	counted := &io.LimitedReader{R: r, N: 1 << 62}
	err = to.Receive(t.Context(), project, src, counted)
	check(t, errors.Join(err, r.Close(), <-sent))
	return 1<<62 - counted.N
}

func sender(from *workspace.Store, src policy.Source) func(context.Context, []string, io.Writer) error {
	return func(ctx context.Context, have []string, w io.Writer) error {
		return from.Send(ctx, project, src, have, w)
	}
}

// run is one attempt in a world.
type run struct {
	*world
	*workspace.Tree
	id    string
	snap  *checkout.Snapshot
	moved int64
}

func (w *world) start() *run {
	w.Helper()
	return w.startWith(checkout.SnapshotOptions{})
}

func (w *world) startWith(opts checkout.SnapshotOptions) *run {
	w.Helper()
	snap := w.snapshot(opts)
	moved := transfer(w, w.store, snap.Source, snap.Pack)
	r := w.prepare(workspace.Request{Workspace: policy.Workspace{Kind: policy.WorkspaceCheckout, Source: &snap.Source, Subdir: w.repo().Subdir()}})
	r.snap, r.moved = snap, moved
	return r
}

func (w *world) prepare(req workspace.Request) *run {
	w.Helper()
	w.runs++
	req.Project, req.Attempt = project, fmt.Sprint("r", w.runs)
	tree, err := w.store.Prepare(w.Context(), req)
	check(w, err)
	return &run{world: w, Tree: tree, id: req.Attempt}
}

// box runs a script as the workload.
func (r *run) box(script string) string {
	r.Helper()
	return sh(r, r.Dir, script)
}

func (r *run) collect(opts workspace.CollectOptions) (checkout.Result, error) {
	res := checkout.Result{ID: r.id, Bundle: filepath.Join(r.TempDir(), "bundle")}
	if opts.MaxBytes == 0 {
		opts.MaxBytes = bundleCap
	}
	changes, err := r.Collect(r.Context(), res.Bundle, opts)
	if changes != nil {
		res.Changes = *changes
	}
	if r.snap != nil {
		res.Source = &r.snap.Source
		res.FetchSource = func(ctx context.Context, have []string) (io.ReadCloser, error) {
			var stream bytes.Buffer
			return io.NopCloser(&stream), r.store.Send(ctx, project, r.snap.Source, have, &stream)
		}
	}
	return res, err
}

func (r *run) result() checkout.Result {
	r.Helper()
	res, err := r.collect(workspace.CollectOptions{})
	check(r, err)
	return res
}

// land collects and lands the run, and checks that the repository is sound afterwards.
func (r *run) land() checkout.Result {
	r.Helper()
	res := r.result()
	branch, err := r.repo().Land(r.Context(), res)
	check(r, err)
	rig.MustEqual(r, "branch", branch, "cloop/"+r.id)
	r.sh(`git fsck --strict --no-dangling`)
	return res
}

func wantRefusal(t testing.TB, err error, reason policy.WriteBackReason, path string) {
	t.Helper()
	var refused *policy.WriteBackError
	if !errors.As(err, &refused) || refused.Reason != reason || refused.Path != path {
		t.Fatalf("got %v (%+v), want a refusal of %q for reason %s", err, refused, path, reason)
	}
}
