package workspaces

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/cloopd/cloopd/node/workspace"
	"github.com/cloopd/cloopd/policy"
	"github.com/cloopd/cloopd/policy/leak"
	"github.com/cloopd/cloopd/test/rig"
)

const value = "marked-Zq81xLw0pV"

// leased starts a run that has the value, and runs a script with it in $V and the cache in $C.
func (w *world) leased(script string) *run {
	w.Helper()
	r := w.start()
	r.Secrets = leak.Compile([]leak.Value{{Name: "TOKEN", Bytes: []byte(value)}}, false)
	r.box("V=" + value + " C=" + r.Cache + "; " + script)
	return r
}

// releaseClean releases the run, and then finds the value in no name, file or git object of the node's.
func (r *run) releaseClean() {
	r.Helper()
	check(r, r.Release())
	found := sh(r, r.data, `{ find .; find . -type f -exec cat {} +
		for repo in $(find . -name HEAD ! -path '*/logs/*' ! -path '*/refs/*'); do git -c safe.directory='*' --git-dir=${repo%HEAD} cat-file --batch-all-objects --batch; done; } | grep -ac `+value+` || :`)
	rig.MustEqual(r, "copies of the value", found, "0")
	rig.MustEqual(r, "leftovers", sh(r, r.data, `find . -name 'tmp_obj*' -o -name '*.part'`), "")
}

func wantLeak(t testing.TB, err error, path string) {
	t.Helper()
	if leaked, ok := errors.AsType[*workspace.LeakError](err); !ok || *leaked != (workspace.LeakError{Path: path, Secret: "TOKEN"}) || strings.Contains(err.Error(), value) {
		t.Fatalf("got %v, want a refusal of %q", err, path)
	}
}

func TestWriteBackWithASecret(t *testing.T) {
	t.Parallel()
	w := newWorld(t, basic)
	for script, path := range map[string]string{
		`echo $V >>a`: "a",
		`{ seq 50000; echo $V; } | base64 >sub/new`: "sub/new",
		`mkdir $V; touch $V/f`:                      "[redacted TOKEN]",
		`ln -s $V link`:                             "link",
		`echo $V >f; git add f; git commit -qm x; git rm -q f; git commit -qm y; git gc -q`: "f",
		`git commit -q --allow-empty -m "use $V"`:                                           "",
		`git commit -q --allow-empty -m x --author "$V <a@example.com>"`:                    "",
	} {
		r := w.leased(script)
		res, err := r.collect(workspace.CollectOptions{})
		wantRefusal(t, err, "secret", path)
		wantError(t, err, "the secret TOKEN")
		rig.MustEqual(t, "the error has the value", strings.Contains(err.Error(), value), false)
		rig.MustEqual(t, "beside the bundle", sh(t, filepath.Dir(res.Bundle), `ls`), "")
		r.releaseClean()
	}

	r := w.leased(`ln -s /etc $V`)
	_, err := r.collect(workspace.CollectOptions{})
	wantRefusal(t, err, policy.WriteBackLink, "[redacted TOKEN]")
	r.releaseClean()

	r = w.leased(`echo $V >ignored.log; echo $V >f; git add f; git commit -qm x; git reset -q --hard HEAD~; echo 1 >>a; git commit -qam y; echo 2 >>a`)
	rig.MustEqual(t, "commits", r.land().Changes.Commits, 2)
	r.releaseClean()
	rig.MustEqual(t, "the tree is reused", w.start().Dir, r.Dir)
}

func TestOutputsAndCheckpointsWithASecret(t *testing.T) {
	t.Parallel()
	r := newWorld(t, basic).leased(`echo $V >env.log; touch $V.log; echo fine >b`)
	var out bytes.Buffer
	for glob, path := range map[string]string{"env.log": "env.log", "marked*": "[redacted TOKEN].log"} {
		_, err := r.Outputs([]string{"b", glob}, &out, bundleCap)
		wantLeak(t, err, path)
	}
	rig.MustEqual(t, "the archive has the value", strings.Contains(out.String(), value), false)
	files, err := r.Outputs([]string{"b"}, &out, bundleCap)
	check(t, err)
	rig.MustEqual(t, "outputs", files, 1)

	file := filepath.Join(r.data, "checkpoint")
	_, err = r.Checkpoint(t.Context(), file, bundleCap)
	check(t, err)
	rig.MustEqual(t, "a checkpoint without the ignored files", sh(t, r.data, `tail -n +2 checkpoint | tar t`), "b")
	r.box(`cp env.log c`)
	_, err = r.Checkpoint(t.Context(), file, bundleCap)
	wantLeak(t, err, "c")
	r.releaseClean()
}

func TestCacheKeepsNoSecret(t *testing.T) {
	t.Parallel()
	r := newWorld(t, basic).leased(`cd $C; mkdir -p cargo/registry go-mod/m npm/$V; echo x >cargo/registry/x; echo "token=$V" >cargo/credentials.toml
		echo clean >go-mod/m/f; ln -s /etc/passwd go-mod/link; echo $V >top; ln -s $V link`)
	r.releaseClean()
	left, err := os.ReadDir(r.Cache)
	check(t, err)
	rig.MustEqual(t, "what the cache keeps", len(left), 1)
	rig.MustEqual(t, "the clean tool's file", sh(t, r.Cache, `cat go-mod/m/f`), "clean")
}
