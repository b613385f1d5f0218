package workspaces

import (
	"errors"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/cloopd/cloopd/node/checkout"
	"github.com/cloopd/cloopd/test/need"
	"github.com/cloopd/cloopd/test/rig"
)

const lfs = `git init -q; git lfs install --local >/dev/null; git lfs track '*.bin' >/dev/null; seq 500 >big.bin; echo a >a; git add -A; git commit -qm one; `

func needLFS(t *testing.T, setup string) {
	t.Helper()
	if _, err := exec.LookPath("git-lfs"); err != nil && strings.Contains(setup, "git lfs") {
		need.Missing(t, "git-lfs")
	}
}

// In every state of a checkout the workload gets the user's bytes, the user
// keeps everything as it was, and the branch is `git add -A` plus the run's edits.
func TestStates(t *testing.T) {
	for name, c := range map[string]struct{ setup, in string }{
		"clean": {setup: basic},
		"dirty": {setup: basic + `echo staged >s; git add s; echo unstaged >>s; echo more >>a; rm sub/b; mkdir -p new/deep; printf '\0\1\2' >new/deep/bin
			echo '#!/bin/sh' >tool; chmod +x tool; ln -s a link; ln -s /etc/hostname out; : >empty; : >later; git add -N later`},
		"odd names":                 {setup: basic + `for n in 'a b' '-rf' ':(top)x' '*' 'é' 'q"q' 'back\slash' 'a.b' 'sub-x' "$(printf 'new\nline')" "$(printf 'tab\tx')"; do echo x >"./$n"; done`},
		"kinds swapped":             {setup: basic + `rm a; mkdir a; echo x >a/x; mv sub real; ln -s real sub`},
		"no commit":                 {setup: `git init -q; echo a >a; git add a; echo b >b`},
		"empty":                     {setup: `git init -q`},
		"detached":                  {setup: basic + `git checkout -q --detach; echo x >>a`},
		"mid-merge":                 {setup: basic + `git checkout -qb other; echo x >a; git commit -qam x; git checkout -q main; echo y >a; git commit -qam y; ! git merge -q other`},
		"tracked ignored":           {setup: basic + `echo x >kept.log; git add -f kept.log`},
		"shallow":                   {setup: `mkdir o; cd o; ` + basic + `echo x >>a; git commit -qam two; cd ..; git clone -q --depth 1 "file://$PWD/o" c; echo y >>c/a`, in: "c"},
		"worktree":                  {setup: `mkdir o; cd o; ` + basic + `git worktree add -q ../w; echo y >>../w/a`, in: "w"},
		"sha256":                    {setup: `git init -q --object-format=sha256; ` + basic + `echo x >>a`},
		"split index":               {setup: basic + `git config core.splitIndex true; git config index.version 4; git config core.autocrlf input; git update-index --index-version 4; printf 'x\r\n' >>a`},
		"autocrlf":                  {setup: basic + `git config core.autocrlf true; rm a sub/b; git checkout -q .; printf 'x\r\n' >>a; printf 'n\r\n' >n`},
		"committed crlf":            {setup: basic + `printf 'x\r\n' >dos; git add dos; git commit -qm dos; echo '* text=auto' >.gitattributes; printf 'y\r\n' >>dos`},
		"filter":                    {setup: basic + `git config filter.up.clean 'tr a-z A-Z'; git config filter.up.smudge 'tr A-Z a-z'; echo '*.up filter=up' >.gitattributes; echo abc >x.up; git add -A; git commit -qm up; echo def >y.up`},
		"lfs":                       {setup: lfs + `seq 600 >new.bin`},
		"assumed":                   {setup: basic + `git update-index --assume-unchanged a; echo local >>a`},
		"many":                      {setup: basic + `for i in $(seq 100); do echo $i >f$i; done`},
		"staged delete":             {setup: basic + `git rm -q --cached a; git mv sub/b c`},
		"sha256 no commit":          {setup: `git init -q --object-format=sha256; echo a >a`},
		"submodule not checked out": {setup: `mkdir o t; cd o; ` + basic + `cd ../t; ` + basic + `git submodule -q add ../o lib; git commit -qm lib; cd ..; git clone -q t c`, in: "c"},
		"nested submodules": {setup: `mkdir o m t; cd o; ` + basic + `cd ../m; ` + basic + `git submodule -q add ../o inner; git commit -qm inner
			cd ../t; ` + basic + `git submodule -q add ../m lib; git submodule -q update --init --recursive; git commit -qm lib; echo x >>lib/inner/a`, in: "t"},
		"lfs in a submodule": {setup: `mkdir lib; cd lib; ` + lfs + `cd ..; git init -q; git submodule -q add ./lib lib; git commit -qm lib`},
		"submodule": {setup: `mkdir o t; cd o; ` + basic + `cd ../t; ` + basic + `git submodule -q add ../o lib; git commit -qm lib
			cd lib; echo x >>a; git commit -qam moved; echo y >>a; echo u >u`, in: "t"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			needLFS(t, c.setup)
			w := newWorld(t, c.setup)
			w.dir = filepath.Join(w.dir, c.in)
			state := func() string {
				return contents(t, w.dir) + w.sh(`git for-each-ref; cat "$(git rev-parse --git-path HEAD)"; cksum "$(git rev-parse --git-path index)" || :`)
			}
			before := state()
			r := w.start()
			rig.MustEqual(t, "files in the box", contents(t, r.Dir), contents(t, w.dir))
			rig.MustEqual(t, "status in the box", r.box(`git fsck --no-dangling; git log -p >/dev/null; git status --porcelain`), "")
			rig.MustEqual(t, "a second snapshot", w.snapshot(checkout.SnapshotOptions{}).Source, r.snap.Source)
			rig.MustEqual(t, "changes of an idle run", r.result().Changes.Head, "")
			rig.MustEqual(t, "the user's state", state(), before)

			rig.MustEqual(t, "status after an edit", r.box(`echo one >made; git add made; git commit -qm own; echo left >left; git status --porcelain`), "?? left")
			res := r.land()
			rig.MustEqual(t, "commits and files", [2]int{res.Changes.Commits, res.Changes.Files}, [2]int{2, 2})
			var stat strings.Builder
			check(t, w.repo().Diff(t.Context(), res, &stat, checkout.DiffOptions{Stat: true}))
			rig.MustEqual(t, "the diff", stat.String(), " left | 1 +\n made | 1 +\n 2 files changed, 2 insertions(+)\n")
			check(t, w.repo().Apply(t.Context(), res))
			rig.MustEqual(t, "files after apply", contents(t, w.dir), contents(t, r.Dir))
			want := w.sh(`git add -A; git write-tree`)
			rig.MustEqual(t, "the branch's tree", w.sh(`git rev-parse cloop/r1^{tree}`), want)
			if head := r.snap.Source.Head; head != "" {
				rig.MustEqual(t, "where the branch stands", w.sh(`git merge-base HEAD cloop/r1`), head)
			}
		})
	}
}

func TestSparseCheckoutKeepsWhatIsNotOnDisk(t *testing.T) {
	t.Parallel()
	w := newWorld(t, basic+`mkdir in; echo i >in/i; git add -A; git commit -qm in; git sparse-checkout set --cone --sparse-index in; test ! -e sub; echo x >>in/i`)
	r := w.start()
	rig.MustEqual(t, "a file outside the cone", r.box(`cat sub/b; echo y >>a`), "b")
	r.land()
	rig.MustEqual(t, "the branch", w.sh(`git diff --name-status HEAD cloop/r1`), "M\ta\nM\tin/i")
}

func TestModesThatGitIsToldToIgnore(t *testing.T) {
	t.Parallel()
	w := newWorld(t, basic+`ln -s a link; git add link; git commit -qm link; git config core.fileMode false; git config core.symlinks false; rm link; printf a >link; chmod +x a`)
	rig.MustEqual(t, "dirty", w.snapshot(checkout.SnapshotOptions{}).Source.Dirty, false)
}

func TestCredentialsStayHome(t *testing.T) {
	t.Parallel()
	w := newWorld(t, basic+`echo tracked >prod.env; git add prod.env; echo A=1 >.env; echo A= >.env.example; echo data >data.log
		echo '-----BEGIN OPENSSH PRIVATE KEY-----' >sub/deploy`)
	r := w.start()
	rig.MustEqual(t, "withheld", strings.Join(r.snap.Withheld, " "), ".env sub/deploy")
	rig.MustEqual(t, "in the box", r.box(`git ls-files | xargs`), ".env.example .gitignore a prod.env sub/b")

	r = w.startWith(checkout.SnapshotOptions{Include: []string{".env", "*.log"}})
	rig.MustEqual(t, "withheld", strings.Join(r.snap.Withheld, " "), "sub/deploy")
	rig.MustEqual(t, "included", r.box(`cat .env data.log; echo B=2 >>.env; echo x >>a`), "A=1\ndata")
	r.land()
	rig.MustEqual(t, "in the branch's history", w.sh(`git log --format= --name-only main..cloop/r2 | sort | xargs`), ".env.example a prod.env")
}

func TestDepth(t *testing.T) {
	t.Parallel()
	w := newWorld(t, basic+`for i in 2 3 4 5; do echo $i >>a; git commit -qam $i; done`)
	for _, c := range []struct {
		depth int
		want  string
	}{{0, "5"}, {3, "5 4 3"}, {-1, "5 4 3 2 one"}, {2, "5 4"}} {
		r := w.startWith(checkout.SnapshotOptions{Depth: c.depth})
		rig.MustEqual(t, "history", r.box(`git log -p >/dev/null; git log --format=%s | xargs`), c.want)
		check(t, r.Release())
	}
	// A node that holds a commit need not hold the ones before it.
	w.store = openStore(t, t.TempDir())
	w.start()
	w.sh(`git checkout -q HEAD~2`)
	rig.MustEqual(t, "an older commit", w.start().box(`git fsck --no-dangling; tail -1 a`), "3")
}

func TestSecondRunMovesTheDifference(t *testing.T) {
	t.Parallel()
	w := newWorld(t, basic+`head -c 300000 /dev/urandom | base64 >big; head -c 300000 /dev/urandom >sub/noise; git add -A; git commit -qm big; head -c 300000 /dev/urandom >loose`)
	other := openStore(t, t.TempDir())
	for i, step := range []string{`:`, `:`, `echo x >>a`, `echo x >>big`, `git add -A; git commit -qm two`, `mv sub/noise moved`, `git commit -qa --amend -m again`} {
		w.sh(step)
		r := w.start()
		passed := transfer(t, other, r.snap.Source, sender(w.store, r.snap.Source))
		if i > 0 && max(r.moved, passed) > 4000 {
			t.Errorf("after %q, %d bytes went to the first node and %d to the second", step, r.moved, passed)
		}
		rig.MustEqual(t, "files", contents(t, r.Dir) == contents(t, w.dir), true)
		check(t, r.Release())
	}
	w.sh(`git gc -q --prune=now; echo y >>a`)
	rig.MustEqual(t, "files after git gc", contents(t, w.start().Dir) == contents(t, w.dir), true)
}

func TestEditThatKeepsSizeAndTimeIsSeen(t *testing.T) {
	t.Parallel()
	w := newWorld(t, basic+`for i in $(seq 100); do echo $i >f$i; done; touch -t 202001010000 f1`)
	w.start()
	w.sh(`test -s .git/cloopd-hashes; echo 2 >f1; touch -t 202001010000 f1`)
	rig.MustEqual(t, "f1", w.start().box(`cat f1`), "2")
}

func TestOpen(t *testing.T) {
	t.Parallel()
	w := newWorld(t, `mkdir plain r; git init -q --bare bare; cd r; `+basic+`git worktree add -q ../linked; mkdir -p broken/.git; cd ..; cp -R r headless; rm -r headless/.git/objects/??`)
	open := func(dir string) (*checkout.Repo, error) { return checkout.Open(t.Context(), filepath.Join(w.dir, dir)) }
	for _, dir := range []string{"plain", "bare", "r/.git/refs"} {
		if _, err := open(dir); !errors.Is(err, checkout.ErrNotCheckout) {
			t.Errorf("%s: got %v, want ErrNotCheckout", dir, err)
		}
	}
	_, err := open("r/broken")
	wantError(t, err, "cannot use the checkout")
	sub, err := open("r/sub")
	check(t, err)
	linked, err := open("linked")
	check(t, err)
	headless, err := open("headless")
	check(t, err)
	rig.MustEqual(t, "subdir", sub.Subdir()+"|"+linked.Subdir(), "sub|")
	rig.MustEqual(t, "a linked worktree's key", linked.Key(), sub.Key())
	rig.MustEqual(t, "a copy has the same key", headless.Key() == sub.Key(), false)
	_, err = headless.Snapshot(t.Context(), checkout.SnapshotOptions{})
	wantError(t, err, "git fsck")
}
