package workspaces

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"net/http/cgi"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/cloopd/cloopd/node/checkout"
	"github.com/cloopd/cloopd/node/workspace"
	"github.com/cloopd/cloopd/policy"
	"github.com/cloopd/cloopd/test/rig"
)

func kind(k policy.WorkspaceKind) workspace.Request {
	return workspace.Request{Workspace: policy.Workspace{Kind: k}}
}

func keepNone(string, string) bool { return false }

func TestReusedTreeHasNothingOfTheLastRun(t *testing.T) {
	t.Parallel()
	w := newWorld(t, basic+`echo 1 >same; mkdir -p x/y; echo z >x/y/z`)
	first := w.start()
	first.box(`cp -p same ref; echo 2 >same; touch -r ref same; echo junk >junk.log; rm -r x; ln -s sub x; mkdir -p e/mpty; chmod +x a; git config a.b c`)
	rig.MustEqual(t, "a live tree is shared", w.start().Dir == first.Dir, false)
	check(t, first.Release())
	check(t, first.Release())
	w.sh(`rm -r sub a; echo file >sub; mkdir a; echo in >a/in`)
	second := w.start()
	rig.MustEqual(t, "the tree", second.Dir, first.Dir)
	rig.MustEqual(t, "files", contents(t, second.Dir), contents(t, w.dir))
	rig.MustEqual(t, "leftovers", second.box(`test ! -e e; git status --porcelain --ignored; git config a.b || :`), "")

	second.box(`chmod 777 a`)
	check(t, second.Release())
	rig.MustEqual(t, "a tree with an altered folder is reused", w.start().Dir == first.Dir, false)
}

func TestReceiveKeepsOnlyWhatIsWhole(t *testing.T) {
	t.Parallel()
	w := newWorld(t, basic+`head -c 9000 /dev/urandom >noise`)
	old := w.snapshot(checkout.SnapshotOptions{})
	w.sh(`echo n >n`)
	snap := w.snapshot(checkout.SnapshotOptions{})
	var whole, partial, other bytes.Buffer
	check(t, errors.Join(snap.Pack(t.Context(), nil, &whole), snap.Pack(t.Context(), []string{old.Source.Commit}, &partial), old.Pack(t.Context(), nil, &other)))
	noBlobs := w.sh(`git rev-list --objects --filter=blob:none ` + snap.Source.Commit + ` | git pack-objects -q --stdout; echo x`)
	for name, stream := range map[string][]byte{
		"nothing": nil, "garbage": []byte("PACKjunk"), "half": whole.Bytes()[:whole.Len()/2], "a difference": partial.Bytes(),
		"another snapshot": other.Bytes(), "no blobs": []byte(strings.TrimSuffix(noBlobs, "x")),
	} {
		if w.store.Receive(t.Context(), project, snap.Source, bytes.NewReader(stream)) == nil || w.store.Has(project, snap.Source.Commit) {
			t.Errorf("%s was taken for the snapshot", name)
		}
	}
	rig.MustEqual(t, "objects left", sh(t, w.data, `find . -name '*pack*' -type f`), "")
	_, err := w.store.Prepare(t.Context(), workspace.Request{Project: project, Attempt: "a", Workspace: policy.Workspace{Kind: policy.WorkspaceCheckout, Source: &snap.Source}})
	rig.MustEqual(t, "ErrNoSource", errors.Is(err, workspace.ErrNoSource), true)
	wantError(t, w.store.Receive(t.Context(), "../x", snap.Source, &whole), "not a project ID")

	small, err := workspace.Open(t.TempDir(), workspace.Options{MaxSourceBytes: 4000})
	check(t, err)
	rig.MustEqual(t, "ErrTooLarge", errors.Is(small.Receive(t.Context(), project, snap.Source, bytes.NewReader(whole.Bytes())), workspace.ErrTooLarge), true)
}

func TestConcurrentRunsAndGC(t *testing.T) {
	t.Parallel()
	w := newWorld(t, basic)
	var group errgroup.Group
	for i := range 8 {
		w.sh(fmt.Sprintf(`echo %d >n`, i/2))
		snap, bundle := w.snapshot(checkout.SnapshotOptions{}), filepath.Join(t.TempDir(), "bundle")
		group.Go(func() error {
			var stream bytes.Buffer
			if err := errors.Join(snap.Pack(t.Context(), nil, &stream), w.store.Receive(t.Context(), project, snap.Source, &stream)); err != nil {
				return err
			}
			for range 3 {
				tree, err := w.store.Prepare(t.Context(), workspace.Request{Project: project, Attempt: fmt.Sprint(i), Workspace: policy.Workspace{Kind: policy.WorkspaceCheckout, Source: &snap.Source}})
				if err != nil {
					return err
				}
				_, gcErr := w.store.GC(t.Context(), keepNone, workspace.GCOptions{Grace: time.Hour, Tight: i%2 == 0})
				if n, err := os.ReadFile(filepath.Join(tree.Dir, "n")); string(n) != fmt.Sprintln(i/2) {
					return fmt.Errorf("attempt %d found %q: %w", i, n, err)
				}
				err = os.WriteFile(filepath.Join(tree.Dir, "n"), nil, 0o644)
				_, collectErr := tree.Collect(t.Context(), bundle, workspace.CollectOptions{MaxBytes: bundleCap})
				if err := errors.Join(gcErr, err, collectErr, tree.Release()); err != nil {
					return err
				}
			}
			return nil
		})
	}
	check(t, group.Wait())
}

func TestRestartAndSweep(t *testing.T) {
	t.Parallel()
	w := newWorld(t, basic)
	live, dead, idle := w.start(), w.prepare(kind(policy.WorkspaceNone)), w.start()
	check(t, idle.Release())
	live.box(`echo x >>a`)
	before := live.result().Changes

	w.store = openStore(t, w.data)
	check(t, w.store.Sweep(map[string]bool{live.id: true}))
	w.sh(`test ! -e ` + dead.Dir + `; test ! -e ` + idle.Dir)
	_, err := w.store.Reopen(dead.id)
	rig.MustEqual(t, "a swept attempt is gone", errors.Is(err, fs.ErrNotExist), true)
	live.Tree, err = w.store.Reopen(live.id)
	check(t, err)
	rig.MustEqual(t, "changes", live.land().Changes, before)
}

func TestGC(t *testing.T) {
	t.Parallel()
	w := newWorld(t, basic)
	kept := w.prepare(kind(policy.WorkspaceKept))
	kept.box(`echo precious >file; echo package >` + kept.Cache + `/package`)
	check(t, kept.Release())
	var runs []*run
	for range 4 {
		w.sh(`head -c 100000 /dev/urandom >noise`)
		runs = append(runs, w.start())
	}
	held := func() (list string) {
		for _, r := range runs {
			list += fmt.Sprint(w.store.Has(project, r.snap.Source.Commit), " ")
		}
		return list
	}
	for _, r := range runs[1:] {
		check(t, r.Release())
	}
	_, err := w.store.GC(t.Context(), keepNone, workspace.GCOptions{Grace: time.Hour, Tight: true})
	check(t, err)
	rig.MustEqual(t, "within the grace", held(), "true true true true ")

	freed, err := w.store.GC(t.Context(), func(_, commit string) bool { return commit == runs[2].snap.Source.Commit }, workspace.GCOptions{Tight: true})
	check(t, err)
	rig.MustEqual(t, "live and kept", held(), "true false true false ")
	rig.MustEqual(t, "two snapshots' bytes freed", freed > 190000 && freed < 220000, true)
	runs[0].box(`git fsck --no-dangling; test -e ` + kept.Cache + `/package; echo x >>a`)
	runs[0].land()
	transfer(t, openStore(t, t.TempDir()), runs[2].snap.Source, sender(w.store, runs[2].snap.Source))

	check(t, runs[0].Release())
	_, err = w.store.GC(t.Context(), keepNone, workspace.GCOptions{Tight: true})
	check(t, err)
	rig.MustEqual(t, "what is left", sh(t, w.data, `find . -type f`), "./projects/p1/kept/file")
	rig.MustEqual(t, "the kept folder", w.prepare(kind(policy.WorkspaceKept)).box(`cat file`), "precious")
	rig.MustEqual(t, "a run afterwards", contents(t, w.start().Dir) == contents(t, w.dir), true)
}

func TestGCJoinsPacksAndKeepsTheProjectWarm(t *testing.T) {
	t.Parallel()
	w := newWorld(t, basic)
	live := w.start()
	var last *checkout.Snapshot
	for range 18 {
		w.sh(`echo x >>a`)
		last = w.snapshot(checkout.SnapshotOptions{})
		transfer(t, w.store, last.Source, last.Pack)
	}
	_, err := w.store.GC(t.Context(), keepNone, workspace.GCOptions{})
	check(t, err)
	haves, err := w.store.Haves(project)
	check(t, err)
	rig.MustEqual(t, "snapshots", strings.Join(haves, " "), last.Source.Commit+" "+live.snap.Source.Commit)
	rig.MustEqual(t, "readable packs", live.box(`git fsck --no-dangling; find `+live.ReadOnly[0]+` -name '*.pack' -perm -044 | wc -l | xargs`), "1")
	rig.MustEqual(t, "files", contents(t, w.start().Dir), contents(t, w.dir))
}

func TestHavesFollowUseAndNotChecks(t *testing.T) {
	t.Parallel()
	w := newWorld(t, basic)
	var made []string
	for range 6 {
		w.sh(`echo x >>a`)
		snap := w.snapshot(checkout.SnapshotOptions{})
		transfer(t, w.store, snap.Source, snap.Pack)
		made = append(made, snap.Source.Commit)
	}
	rig.MustEqual(t, "held", w.store.Has(project, made[0]) && w.store.Holds(project, made[1]) && !w.store.Holds(project, strings.Repeat("0", 40)), true)
	haves, err := w.store.Haves(project)
	check(t, err)
	rig.MustEqual(t, "the latest", strings.Join(haves, " "), strings.Join([]string{made[0], made[5], made[4], made[3]}, " "))
}

func TestALargeFileTravelsCompressedIfItShrinks(t *testing.T) {
	t.Parallel()
	for script, most := range map[string]int64{"head -c 2000000 /dev/urandom >large": 2_010_000, "seq 300000 >large": 1_000_000} {
		w := newWorld(t, basic+script)
		snap := w.snapshot(checkout.SnapshotOptions{})
		rig.MustEqual(t, script+" is small enough", transfer(t, w.store, snap.Source, snap.Pack) < most, true)
		rig.MustEqual(t, "files", contents(t, w.start().Dir), contents(t, w.dir))
	}
}

func TestOutputs(t *testing.T) {
	t.Parallel()
	w := newWorld(t, basic+`echo secret >.git/secret`)
	secret := filepath.Join(w.dir, ".git/secret")
	w.dir = filepath.Join(w.dir, "sub")
	r := w.start()
	r.box(`echo top >top.log; cd sub; mkdir -p out/deep; echo 1 >out/deep/one; echo 2 >two.log; echo x >>b; echo kept >kept
		ln -s ../kept out/in; ln -s ` + secret + ` out/abs; ln -s ../../../index out/up; ln -s / out/root; mkfifo out/pipe`)
	globs := []string{"./out/", "**/*.log", "b"}
	var archive bytes.Buffer
	count, err := r.Outputs(globs, &archive, 1<<20)
	check(t, err)
	rig.MustEqual(t, "count", count, 4)
	dir := filepath.Join(t.TempDir(), "got")
	files, err := checkout.Extract(bytes.NewReader(archive.Bytes()), dir, false)
	check(t, err)
	rig.MustEqual(t, "files", strings.Join(files, " "), "b out/deep/one out/in two.log")
	rig.MustEqual(t, "content", sh(t, dir, `cat out/deep/one out/in two.log | xargs`), "1 kept 2")

	size := int64(archive.Len())
	archive.Reset()
	_, err = r.Outputs(globs, &archive, size-1)
	rig.MustEqual(t, "too large, with nothing written", errors.Is(err, workspace.ErrTooLarge) && archive.Len() == 0, true)
	_, err = r.Outputs(globs, &archive, size)
	check(t, err)

	res, err := r.collect(workspace.CollectOptions{Outputs: globs})
	check(t, err)
	_, err = w.repo().Land(t.Context(), res)
	check(t, err)
	rig.MustEqual(t, "the branch", w.sh(`git diff --name-only HEAD cloop/r1`), "sub/kept")
}

func TestCheckpoint(t *testing.T) {
	t.Parallel()
	w := newWorld(t, basic)
	file := filepath.Join(t.TempDir(), "checkpoint")
	take := func(r *run, limit int64) bool {
		t.Helper()
		changed, err := r.Checkpoint(t.Context(), file, limit)
		check(t, err)
		return changed
	}
	r := w.start()
	resume := func() *run {
		t.Helper()
		other := &world{TB: t, dir: w.dir, store: openStore(t, t.TempDir())}
		transfer(t, other.store, r.snap.Source, sender(w.store, r.snap.Source))
		next := other.prepare(workspace.Request{Workspace: policy.Workspace{Kind: policy.WorkspaceCheckout, Source: &r.snap.Source}, Checkpoint: file})
		next.snap = r.snap
		return next
	}
	rig.MustEqual(t, "changed at the start", take(r, 1<<20), false)
	r.box(`rm -r sub a; echo file >sub; mkdir a; echo x >a/x; chmod +x a/x; ln -s sub link; seq 20000 >state.log`)
	rig.MustEqual(t, "changed", take(r, 1<<20), true)
	rig.MustEqual(t, "changed again", take(r, 1<<20), false)
	next := resume()
	rig.MustEqual(t, "files", contents(t, next.Dir), contents(t, r.Dir))
	rig.MustEqual(t, "changed files", next.land().Changes.Files, 5)

	r.box(`echo more >>sub`)
	rig.MustEqual(t, "changed", take(r, 20000), true)
	rig.MustEqual(t, "without what is ignored", resume().box(`test ! -e state.log; tail -1 sub`), "more")
	r.box(`seq 20000 >wanted`)
	_, err := r.Checkpoint(t.Context(), file, 20000)
	rig.MustEqual(t, "ErrTooLarge", errors.Is(err, workspace.ErrTooLarge), true)

	none := w.prepare(kind(policy.WorkspaceNone))
	none.box(`git init -q; echo 7 >step`)
	rig.MustEqual(t, "changed", take(none, 1<<20), true)
	req := kind(policy.WorkspaceNone)
	req.Checkpoint = file
	rig.MustEqual(t, "a workspace that started empty", w.prepare(req).box(`test -f .git/HEAD; cat step`), "7")
}

// A workload that keeps swapping a folder for a link gets nothing from outside into a checkpoint.
func TestCheckpointWhileFilesChange(t *testing.T) {
	t.Parallel()
	w := newWorld(t, basic+`mkdir .git/outside; echo TOPSECRET >.git/outside/b`)
	r := w.start()
	r.box(`echo mine >sub/b; ln -s ` + w.dir + `/.git/outside link`)
	done := make(chan struct{})
	var workload errgroup.Group
	workload.Go(func() (err error) {
		at := func(name string) string { return filepath.Join(r.Dir, name) }
		for err == nil {
			select {
			case <-done:
				return nil
			default:
				err = errors.Join(os.Rename(at("sub"), at("x")), os.Rename(at("link"), at("sub")), os.Rename(at("x"), at("link")))
			}
		}
		return err
	})
	file, taken := filepath.Join(t.TempDir(), "checkpoint"), 0
	for range 60 {
		if changed, _ := r.Checkpoint(t.Context(), file, 1<<20); changed {
			taken++
			if data, err := os.ReadFile(file); err != nil || bytes.Contains(data, []byte("TOPSECRET")) {
				t.Errorf("the checkpoint holds a file from outside, or is unreadable: %v", err)
			}
		}
	}
	close(done)
	check(t, workload.Wait())
	rig.MustEqual(t, "some were taken", taken > 0, true)
}

func TestGitWorkspace(t *testing.T) {
	for _, format := range []string{"sha1", "sha256"} {
		t.Run(format, func(t *testing.T) {
			t.Parallel()
			w := newWorld(t, `git init -q --object-format=`+format+`; `+basic+`git tag -a -m v v1; echo two >>a; git commit -qam two`)
			git, err := exec.LookPath("git")
			check(t, err)
			server := httptest.NewServer(&cgi.Handler{Path: git, Args: []string{"http-backend"}, Env: []string{"GIT_PROJECT_ROOT=" + w.dir, "GIT_HTTP_EXPORT_ALL=1"}})
			defer server.Close()
			req := workspace.Request{Project: project, Attempt: "x", Workspace: policy.Workspace{Kind: policy.WorkspaceGit, Repo: strings.Replace(server.URL, "127.0.0.1", "localhost", 1) + "/.git"}}
			log := func(ref string, depth int) string {
				req := req
				req.Workspace.Ref, req.Workspace.Depth = ref, depth
				return w.prepare(req).box(`git status --porcelain; git log --format=%s | xargs`)
			}
			rig.MustEqual(t, "histories", log("", 0)+"|"+log("main", 5)+"|"+log("v1", 0)+"|"+log(w.sh(`git rev-parse HEAD~`), 0), "two|two one|one|one")

			r := w.prepare(req)
			r.box(`echo x >>a`)
			req.Checkpoint = filepath.Join(t.TempDir(), "checkpoint")
			_, err = r.Checkpoint(t.Context(), req.Checkpoint, 1<<20)
			check(t, err)
			w.sh(`git commit -q --allow-empty -m three`)
			r = w.prepare(req)
			r.land()
			rig.MustEqual(t, "a resumed run stands where the first did", w.sh(`git log -1 --format=%s cloop/`+r.id+`^`), "two")

			req.Checkpoint, req.Workspace.Ref = "", "absent"
			_, err = w.store.Prepare(t.Context(), req)
			wantError(t, err, "absent")
			req.Workspace.Ref = ""
			strict, err := workspace.Open(t.TempDir(), workspace.Options{})
			check(t, err)
			_, err = strict.Prepare(t.Context(), req)
			wantError(t, err, "not a public address")
		})
	}
}
