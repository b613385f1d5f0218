package workspaces

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/cloopd/cloopd/node/checkout"
	"github.com/cloopd/cloopd/node/workspace"
	"github.com/cloopd/cloopd/policy"
	"github.com/cloopd/cloopd/test/need"
	"github.com/cloopd/cloopd/test/rig"
)

const ordinaryUID = 61234

func needRoot(t *testing.T) {
	t.Helper()
	if os.Geteuid() != 0 {
		need.Missing(t, "root")
	}
}

func asOrdinaryUser() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: ordinaryUID, Gid: ordinaryUID}}
}

// publicDir returns a folder that any user can reach, which t.TempDir is not.
func publicDir(t *testing.T) string {
	t.Helper()
	dir, err := os.MkdirTemp("/tmp", "workspaces")
	check(t, errors.Join(err, os.Chmod(dir, 0o711)))
	t.Cleanup(func() { check(t, os.RemoveAll(dir)) })
	return dir
}

// withoutRoot runs a test to which permissions matter. Under root, whom they do not bind, that takes a new process.
func withoutRoot(t *testing.T, test func()) {
	t.Helper()
	t.Parallel()
	if os.Geteuid() != 0 {
		test()
		return
	}
	self, err := os.Executable()
	check(t, err)
	dir := publicDir(t)
	sh(t, dir, fmt.Sprintf(`cp '%s' suite; chmod 755 suite; chown %d .`, self, ordinaryUID))
	suite := exec.CommandContext(t.Context(), filepath.Join(dir, "suite"), "-test.v", "-test.run", "^"+t.Name()+"$")
	suite.Dir, suite.Env, suite.SysProcAttr = dir, append(os.Environ(), "HOME="+dir, "TMPDIR="+dir, "GOCOVERDIR="+dir), asOrdinaryUser()
	if out, err := suite.CombinedOutput(); err != nil || !bytes.Contains(out, []byte("--- PASS")) {
		t.Fatalf("%v: %s", err, out)
	}
}

func TestReadOnlyCheckout(t *testing.T) {
	withoutRoot(t, func() {
		w := newWorld(t, basic+`echo x >>a; for i in $(seq 40); do echo $i >f$i; done; chmod -R a-w .`)
		defer w.sh(`chmod -R u+w .`)
		r := w.start()
		rig.MustEqual(t, "files in the box", contents(t, r.Dir), contents(t, w.dir))
		r.box(`echo run >>a`)
		for _, open := range []*checkout.Snapshot{r.snap, nil} {
			res := r.result()
			res.Snapshot = open
			var diff strings.Builder
			check(t, w.repo().Diff(t.Context(), res, &diff, checkout.DiffOptions{}))
			rig.MustEqual(t, "the diff's end", strings.HasSuffix(diff.String(), "\n x\n+run\n"), true)
		}
		_, err := w.repo().Land(t.Context(), r.result())
		rig.MustEqual(t, "landing is denied", errors.Is(err, os.ErrPermission), true)
	})
}

func TestUnreadableFileFailsTheSnapshotByName(t *testing.T) {
	withoutRoot(t, func() {
		_, err := newWorld(t, basic+`chmod 0 sub/b`).repo().Snapshot(t.Context(), checkout.SnapshotOptions{})
		wantError(t, err, "sub/b: permission denied")
	})
}

func TestWorkloadThatShutsItsFolders(t *testing.T) {
	withoutRoot(t, func() {
		w := newWorld(t, basic)
		const shut = `mkdir shut; echo x >shut/x; git add shut; git commit -qm x; echo y >shut/y; chmod 0 shut/x shut/y shut .git sub`
		r := w.start()
		r.box(shut)
		changes := r.land().Changes
		rig.MustEqual(t, "commits and files", [2]int{changes.Commits, changes.Files}, [2]int{2, 2})
		check(t, r.Release())

		r = w.start()
		rig.MustEqual(t, "the next run's files", contents(t, r.Dir), contents(t, w.dir))
		r.box(shut)
		count, err := r.Outputs([]string{"shut"}, new(bytes.Buffer), 1<<20)
		check(t, errors.Join(err, r.Release()))
		rig.MustEqual(t, "outputs", count, 2)
	})
}

// Under a root daemon the sandbox's user can work in its tree, and reach nothing else of the store.
func TestOwner(t *testing.T) {
	t.Parallel()
	needRoot(t)
	w := newWorld(t, basic)
	var err error
	w.store, err = workspace.Open(publicDir(t), workspace.Options{Owner: &workspace.Owner{UID: ordinaryUID, GID: ordinaryUID}})
	check(t, err)
	for range 2 {
		r := w.start()
		cmd := exec.Command("sh", "-ec", `echo x >>sub/b; echo n >sub/n; git add -A; git commit -qm x; git fsck; touch $1/c; ! touch $2/x || exit 1; ! touch $2/pack/x || exit 1; ! cat ../index`, "sh", r.Cache, r.ReadOnly[0])
		cmd.Dir, cmd.SysProcAttr = r.Dir, asOrdinaryUser()
		if out, err := cmd.CombinedOutput(); err != nil {
			t.Fatalf("%v: %s", err, out)
		}
		rig.MustEqual(t, "commits", r.land().Changes.Commits, 1)
		check(t, r.Release())
	}
}

// A root daemon reads a bound folder's outputs with no more rights than the caller has.
func TestOutputsOfAnotherUsersFolder(t *testing.T) {
	t.Parallel()
	needRoot(t)
	dir := publicDir(t)
	sh(t, dir, fmt.Sprintf(`mkdir -p home/work/shut closed/work; echo mine >home/work/out; chown -R %d home; cd home/work
		echo x | tee private shut/out ../../closed/work/out; chown 0 shut; chmod 700 private shut ../../closed`, ordinaryUID))
	req := workspace.Request{Workspace: policy.Workspace{Kind: policy.WorkspaceBind, Path: dir + "/home/work"}, Caller: &workspace.Owner{UID: ordinaryUID, GID: ordinaryUID}}
	r := newWorld(t, `:`).prepare(req)
	var archive bytes.Buffer
	_, err := r.Outputs([]string{"*"}, &archive, 1<<20)
	check(t, err)
	files, err := checkout.Extract(&archive, t.TempDir(), false)
	check(t, err)
	rig.MustEqual(t, "outputs", strings.Join(files, " "), "out")

	for _, swap := range []string{`mv home old; ln -s closed home`, `rm home; mv closed home`} {
		sh(t, dir, swap)
		archive.Reset()
		if _, err = r.Outputs([]string{"*"}, &archive, 1<<20); archive.Len() > 0 {
			t.Errorf("after %q, a file in a shut folder came back (error: %v)", swap, err)
		}
	}
}
