package workspaces

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/cloopd/cloopd/node/checkout"
	"github.com/cloopd/cloopd/node/workspace"
	"github.com/cloopd/cloopd/policy"
	"github.com/cloopd/cloopd/test/rig"
)

func TestWorkloadCommitsAreKept(t *testing.T) {
	for name, tidy := range map[string]string{"loose": ":", "packed": "git gc -q", "detached": "git checkout -q --detach"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := newWorld(t, basic+`echo mine >mine`)
			r := w.start()
			theirs := r.box(`git checkout -qb side; echo s >s; echo f >forced.log; git add -f s forced.log; git commit -qm side; git checkout -q work
				echo x >>a; git commit -qam first; git merge -q --no-ff -m merge side; ` + tidy + `; rm sub/b; chmod +x a; echo junk >junk.log; git rev-parse HEAD`)
			res := r.land()
			rig.MustEqual(t, "counts", [2]int{res.Changes.Commits, res.Changes.Files}, [2]int{4, 4})
			rig.MustEqual(t, "the workload's last commit", w.sh(`git rev-parse cloop/r1^`), theirs)
			rig.MustEqual(t, "the closing commit", w.sh(`git diff --name-status cloop/r1^ cloop/r1`), "M\ta\nD\tsub/b")
			rig.MustEqual(t, "a repeat", r.result().Changes, res.Changes)
			w.sh(`git bundle verify -q ` + res.Bundle)
		})
	}
}

func TestFileThatTheWorkloadStopsTrackingStaysOut(t *testing.T) {
	t.Parallel()
	w := newWorld(t, basic)
	r := w.start()
	r.box(`git rm -q --cached a; echo /a >>.gitignore; git commit -qam untrack`)
	rig.MustEqual(t, "commits", r.land().Changes.Commits, 1)
	rig.MustEqual(t, "the branch", w.sh(`git diff --name-status HEAD cloop/r1`), "M\t.gitignore\nD\ta")
}

func TestBrokenHistoryComesBackAsFiles(t *testing.T) {
	for name, script := range map[string]string{
		"amended": `git commit -qa --amend -m x`, "orphan": `git checkout -q --orphan o; git commit -qam x`, "removed": `rm -rf .git`,
		"started again": `rm -rf .git; git init -q; git add -A; git commit -qm x`, "objects lost": `git commit -qam x; rm -rf .git/objects/??`,
		"objects garbled": `git commit -qam x; for f in .git/objects/??/*; do rm -f $f; echo junk >$f; done`,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := newWorld(t, basic)
			r := w.start()
			r.box(`echo x >>a; ` + script)
			rig.MustEqual(t, "squashed", r.land().Changes.Squashed, true)
			rig.MustEqual(t, "the branch", w.sh(`git diff --name-status HEAD cloop/r1; git rev-list --count HEAD..cloop/r1`), "M\ta\n1")
		})
	}
}

func TestBranchHasPointersAndLineEndsRight(t *testing.T) {
	t.Parallel()
	needLFS(t, lfs)
	w := newWorld(t, lfs+`git config core.autocrlf true; rm a; git checkout -q a; git clone -q . .git/other; seq 7 >unsaved.bin`)
	r := w.start()
	rig.MustEqual(t, "the diff in the box", r.box(`printf 'b\r\n' >>a; git diff --numstat; git commit -qam text; seq 900 >big.bin; seq 8 >new.bin`), "1\t0\ta")
	res := r.land()
	merge := `git merge -q cloop/r1; git status --porcelain; git lfs fsck >/dev/null; git cat-file -s HEAD:a; git lfs ls-files -n | xargs; cat big.bin new.bin unsaved.bin | wc -l | xargs`
	rig.MustEqual(t, "after the merge", w.sh(`rm unsaved.bin; `+merge), "4\nbig.bin new.bin unsaved.bin\n915")
	rig.MustEqual(t, "subjects", w.sh(`git log --format=%s | xargs -I% echo -n '%|'`), "cloopd: changes made by the run|text|cloopd: uncommitted work|one|")

	w.dir = filepath.Join(w.dir, ".git/other")
	w.sh(`git lfs install --local; git config core.autocrlf true`)
	_, err := w.repo().Land(t.Context(), res)
	check(t, err)
	rig.MustEqual(t, "after the merge in another clone", w.sh(merge), "4\nbig.bin new.bin unsaved.bin\n915")
}

// A filter's program and the attributes that choose it come from the user's tree, never from the run's.
func TestRunCannotChooseAFilter(t *testing.T) {
	t.Parallel()
	w := newWorld(t, basic+`echo cat >clean.sh; git config filter.own.clean 'sh clean.sh'; echo 'a filter=own' >.gitattributes; git add -A; git commit -qm filter`)
	r := w.start()
	mark := filepath.Join(t.TempDir(), "ran")
	r.box(`echo 'touch ` + mark + `; cat' >clean.sh; echo '* filter=own' >.gitattributes; echo x >>a`)
	r.land()
	w.sh(`test ! -e ` + mark)
}

func TestNothingInTheWorkloadsGitIsRunOrFollowed(t *testing.T) {
	outside := newWorld(t, basic+`echo secret >secret; git add -A; git commit -qm secret; printf '#!/bin/sh\ntouch %s/ran\ncat\n' "$PWD" >spy; chmod +x spy`)
	for name, script := range map[string]string{
		"config and hooks": `git commit -qam x; for k in core.fsmonitor core.pager filter.x.clean diff.external core.alternateRefsCommand; do git config $k $O/spy; done
			mkdir .git/hooks; for h in pre-commit post-commit post-checkout post-index-change reference-transaction; do cp $O/spy .git/hooks/$h; done
			echo '* filter=x' >.git/info/attributes`,
		"alternates":     `echo $O/.git/objects >>.git/objects/info/alternates; git -C $O rev-parse HEAD >.git/HEAD`,
		"linked objects": `git commit -qam x; rm -rf .git/objects; ln -s $O/.git/objects .git/objects`,
		"linked git":     `rm -rf .git; ln -s $O/.git .git`,
		"git file":       `rm -rf .git; echo "gitdir: $O/.git" >.git`,
		"fifos":          `git commit -qam x; rm .git/HEAD .git/config .git/index .gitignore; mkfifo .git/HEAD .git/config .git/index .gitignore .gitattributes pipe`,
		"fifo objects":   `git commit -qam x; mkdir -p .git/objects/pack; mkfifo .git/objects/pack/x.pack; echo junk >.git/objects/pack/y.pack`,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := newWorld(t, basic)
			r := w.start()
			r.box(`O=` + outside.dir + `; echo x >>a; ` + script)
			r.land()
			rig.MustEqual(t, "the edit", w.sh(`git show cloop/r1:a | tail -1; ! git cat-file -e cloop/r1:secret`), "x")
			check(t, r.Release())
			rig.MustEqual(t, "the next run's files", contents(t, w.start().Dir), contents(t, w.dir))
			rig.MustEqual(t, "outside", outside.sh(`git status --porcelain; git fsck`), "?? spy")
		})
	}
}

// plant commits one entry at the top of the tree, past the checks of git add.
const plant = `plant() { t=$( (git ls-tree HEAD; printf '%s\t%s\n' "$1" "$2") | git mktree --missing); git update-ref HEAD $(git commit-tree -p HEAD -m x $t); }; blob=$(git rev-parse HEAD:a); `

// Both ends refuse: the node in Collect, and Land if a node sends the bundle anyway.
func TestRefusals(t *testing.T) {
	for name, c := range map[string]struct {
		script string
		reason policy.WriteBackReason
		path   string
	}{
		"upper-case .git":  {`plant "040000 tree $(git rev-parse HEAD:sub)" .GIT`, policy.WriteBackPath, ".GIT"},
		"nested .git":      {`plant "040000 tree $(printf '100644 blob %s\t.git\n' $blob | git mktree)" d`, policy.WriteBackPath, "d/.git"},
		"invisible letter": {"plant \"100644 blob $blob\" .g\u200cit", policy.WriteBackPath, ".g\u200cit"},
		"odd mode":         {`plant "104755 blob $blob" setuid`, policy.WriteBackMode, "setuid"},
		"short name":       {`plant "100644 blob $blob" 'git~1'`, policy.WriteBackPath, "git~1"},
		"dot dot":          {`plant "040000 tree $(git rev-parse HEAD:sub)" ..`, policy.WriteBackPath, ".."},
		"absolute link":    {`ln -s /etc l; git add l; git commit -qm x`, policy.WriteBackLink, "l"},
		"link into .git":   {`ln -s ../.git/hooks sub/l; git add -A; git commit -qm x`, policy.WriteBackLink, "sub/l"},
		"chain":            {`ln -s .. sub/up; ln -s sub/up/.. l; git add -A; git commit -qm x`, policy.WriteBackLink, "l"},
		"undone later":     {`ln -s ../x l; git add l; git commit -qm x; git rm -q l; echo x >>a; git commit -qam y`, policy.WriteBackLink, "l"},
		"submodule":        {`plant "160000 commit $(git rev-parse HEAD)" dep`, policy.WriteBackSubmodule, "dep"},
		"gitmodules":       {`: >.gitmodules; git add -A; git commit -qm x`, policy.WriteBackSubmodule, ".gitmodules"},
		"commits": {`(for i in $(seq 1001); do printf 'commit refs/heads/work\ncommitter a <a@b> 1 +0000\ndata 0\n'; [ $i != 1 ] || git rev-parse HEAD | sed 's/^/from /'; done) | git fast-import --quiet`,
			policy.WriteBackCount, ""},
		"tree bomb": {`t=$(git rev-parse HEAD:sub); for i in $(seq 12); do t=$(for n in 0 1 2 3 4 5 6 7; do printf '040000 tree %s\t%s\n' $t $n; done | git mktree); done; plant "040000 tree $t" bomb`,
			policy.WriteBackCount, ""},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := newWorld(t, basic)
			r := w.start()
			r.box(plant + c.script)
			_, err := r.collect(workspace.CollectOptions{})
			wantRefusal(t, err, c.reason, c.path)
			wantRefusal(t, r.landUnvetted(`HEAD ^$base`, ""), c.reason, c.path)
		})
	}
}

// landUnvetted lands the box's HEAD as a dishonest node would send it, and checks that a refusal leaves no trace.
func (r *run) landUnvetted(revs, damage string) error {
	r.Helper()
	base, bundle := r.sh(`git rev-parse `+r.snap.Source.Commit+`^`), filepath.Join(r.TempDir(), "bundle")
	head := r.box(`base=` + base + `; b=` + bundle + `; printf '# v2 git bundle\n-%s\n%s HEAD\n\n' $base $(git rev-parse HEAD) >$b
		printf '%s\n' ` + revs + ` | git pack-objects -q --revs --stdout >>$b; git rev-parse HEAD; ` + damage)
	const state = `find .git -type f | sort`
	before := r.sh(state)
	_, err := r.repo().Land(r.Context(), checkout.Result{ID: r.id, Source: &r.snap.Source, Bundle: bundle, Changes: policy.Changes{Base: base, Head: head}})
	rig.MustEqual(r, "the repository after a refusal", r.sh(state), before)
	return err
}

func TestLandRefusesWhatANodeForges(t *testing.T) {
	for name, c := range map[string]struct {
		script, revs, damage string
		reason               policy.WriteBackReason
	}{
		"orphan":        {`git checkout -q --orphan o; git commit -qm x`, `HEAD`, ``, policy.WriteBackAncestry},
		"merged orphan": {`git merge -q --allow-unrelated-histories -m m $(git commit-tree -m o HEAD^{tree})`, `HEAD ^$base`, ``, policy.WriteBackAncestry},
		"cut short":     {`echo x >a; git commit -qam x`, `HEAD ^$base`, `head -c 200 $b >$b.x; mv $b.x $b`, policy.WriteBackCorrupt},
		"not a bundle":  {`echo x >a; git commit -qam x`, `HEAD ^$base`, `echo junk >$b`, policy.WriteBackCorrupt},
		"blob missing":  {`echo x >a; git commit -qam x`, `HEAD ^$base ^HEAD:a`, ``, policy.WriteBackCorrupt},
		"name twice":    {plant + `plant "100644 blob $blob" sub`, `HEAD ^$base`, ``, policy.WriteBackCorrupt},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newWorld(t, basic).start()
			r.box(c.script)
			wantRefusal(t, r.landUnvetted(c.revs, c.damage), c.reason, "")
		})
	}
}

func TestLandRefusesChangesOnAnotherBase(t *testing.T) {
	t.Parallel()
	w := newWorld(t, basic)
	r := w.start()
	r.box(`echo x >>a`)
	res := r.result()
	w.sh(`echo later >later`)
	res.Source = &w.snapshot(checkout.SnapshotOptions{}).Source
	_, err := w.repo().Land(t.Context(), res)
	wantRefusal(t, err, policy.WriteBackAncestry, "")
}

func TestMovedSubmoduleEntryIsRefused(t *testing.T) {
	t.Parallel()
	r := newWorld(t, basic+`mkdir dep; git update-index --add --cacheinfo 160000,$(git rev-parse HEAD),dep; git commit -qm dep`).start()
	r.box(`git update-index --cacheinfo 160000,$(git rev-parse HEAD),dep; git commit -qm moved`)
	_, err := r.collect(workspace.CollectOptions{})
	wantRefusal(t, err, policy.WriteBackSubmodule, "dep")
	wantRefusal(t, r.landUnvetted(`HEAD ^$base`, ""), policy.WriteBackSubmodule, "dep")
}

func TestUncommittedRefusals(t *testing.T) {
	t.Parallel()
	w := newWorld(t, `mkdir o t; cd o; `+basic+`cd ../t; `+basic+`git submodule -q add ../o lib; ln -s /usr old; git add -A; git commit -qm lib`)
	w.dir = filepath.Join(w.dir, "t")
	for _, c := range []struct {
		script string
		reason policy.WriteBackReason
		path   string
	}{
		{`mkdir .Git; echo x >.Git/config`, policy.WriteBackPath, ".Git/config"},
		{`rm -r sub; ln -s /etc sub`, policy.WriteBackLink, "sub"},
		{`mkdir many; cd many; seq 20001 | xargs touch`, policy.WriteBackCount, ""},
		{`echo x >>lib/a`, policy.WriteBackSubmodule, "lib/a"},
		{`head -c 20000 /dev/urandom >noise; echo x >>a`, policy.WriteBackSize, "noise"},
		{`dd if=/dev/null of=hole bs=1 seek=100000000000`, policy.WriteBackSize, "hole"},
	} {
		r := w.start()
		r.box(c.script)
		res, err := r.collect(workspace.CollectOptions{MaxBytes: 10000})
		wantRefusal(t, err, c.reason, c.path)
		rig.MustEqual(t, "files beside the bundle", sh(t, filepath.Dir(res.Bundle), `ls`), "")
		check(t, r.Release())
	}
	// A link that the user had already is no fault of the run's, and a repository that it cloned comes back as files.
	r := w.start()
	r.box(`ln -s sub/b near; echo x >lib/build.log; git init -q cloned; echo x >cloned/x`)
	r.land()
	rig.MustEqual(t, "the branch", w.sh(`git diff --name-only HEAD cloop/`+r.id+` | xargs`), "cloned/x near")
}

func TestLandNeverMovesABranch(t *testing.T) {
	t.Parallel()
	w := newWorld(t, basic)
	r := w.start()
	r.box(`echo x >>a`)
	res := r.land()
	r.land()
	onTop := w.sh(`git checkout -q cloop/r1; git commit -q --allow-empty -m mine; git rev-parse HEAD`)
	r.land()
	rig.MustEqual(t, "the branch", w.sh(`git rev-parse cloop/r1`), onTop)
	reset := w.sh(`git reset -q --hard main; git rev-parse HEAD`)
	_, err := w.repo().Land(t.Context(), res)
	rig.MustEqual(t, "ErrBranchTaken", errors.Is(err, checkout.ErrBranchTaken), true)
	rig.MustEqual(t, "the branch", w.sh(`git rev-parse cloop/r1`), reset)
}

func TestLandInAnotherClone(t *testing.T) {
	t.Parallel()
	w := newWorld(t, basic+`git clone -q . .git/behind; for i in 2 3; do echo $i >>a; git commit -qam $i; done; git clone -q . .git/level; echo dirty >dirty`)
	r := w.start()
	r.box(`echo x >>sub/b`)
	res, home := r.land(), w.dir
	w.dir = filepath.Join(home, ".git/level")
	r.land()
	rig.MustEqual(t, "the branch", w.sh(`git rev-parse cloop/r1`), res.Changes.Head)

	w.dir = filepath.Join(home, ".git/behind")
	_, err := w.repo().Land(t.Context(), res)
	wantError(t, err, "git fetch")
	check(t, w.repo().Apply(t.Context(), res))
	rig.MustEqual(t, "after apply", w.sh(`git fsck; git status --porcelain`), " M sub/b")
	w.sh(`git fetch -q`)
	r.land()
}

func TestDiffAndApply(t *testing.T) {
	t.Parallel()
	w := newWorld(t, basic+`for f in clash gone dropped mode; do seq 3 >$f; done; printf '\0a' >bin; mkdir dir; echo x >dir/x; git add -A; git commit -qm more; echo before >dirty`)
	r := w.start()
	r.box(`echo 11 >>a; echo run >>clash; echo run >>gone; rm -r dropped sub dir; echo file >dir; printf '\0run' >bin; echo run >both; chmod +x mode; mkdir -p n/m via; ln -s ../../a n/m/l; echo run >via/x`)
	res := r.result()
	var diff strings.Builder
	check(t, w.repo().Diff(t.Context(), res, &diff, checkout.DiffOptions{}))
	rig.MustEqual(t, "the diff has the run's line and not the user's", strings.Contains(diff.String(), "\n+11\n") && !strings.Contains(diff.String(), "before"), true)

	outside := t.TempDir()
	index := w.sh(`(echo 0; seq 10) >a; git commit -qam moved; echo me >>clash; rm gone; echo me >>dropped; printf '\0me' >bin; echo me >both; echo me >>mode; echo after >>dirty
		ln -s ` + outside + ` via; cksum .git/index`)
	var conflicts *checkout.ConflictError
	rig.MustEqual(t, "a ConflictError", errors.As(w.repo().Apply(t.Context(), res), &conflicts), true)
	var paths []string
	for _, c := range conflicts.Conflicts {
		paths = append(paths, c.Path)
	}
	rig.MustEqual(t, "conflicts", strings.Join(paths, " "), "dropped bin both clash gone via/x")
	rig.MustEqual(t, "merged", w.sh(`test ! -e sub; test -x mode; cat n/m/l dirty dir mode | xargs`), "0 1 2 3 4 5 6 7 8 9 10 11 before after file 1 2 3 me")
	rig.MustEqual(t, "both sides", w.sh(`(tail -5 clash; tail -1 dropped; tail -1 gone.cloop-r1; cat both both.cloop-r1 via.cloop-r1/x bin bin.cloop-r1) | tr -d '\000' | xargs`),
		"<<<<<<< yours me ======= run >>>>>>> run r1 me run me run run merun")
	rig.MustEqual(t, "the index and refs", w.sh(`git branch --list 'cloop/*'; cksum .git/index`), index)
	left, err := os.ReadDir(outside)
	check(t, err)
	rig.MustEqual(t, "files written through a link", len(left), 0)
}

func TestApplyTwiceChangesNothing(t *testing.T) {
	t.Parallel()
	w := newWorld(t, basic+`echo dirty >>a; chmod 600 a`)
	r := w.start()
	r.box(`echo run >>a; rm -r sub; echo f >sub; echo n >n`)
	for range 2 {
		check(t, w.repo().Apply(t.Context(), r.result()))
		rig.MustEqual(t, "files", contents(t, w.dir), contents(t, r.Dir))
	}
	rig.MustEqual(t, "mode", w.sh(`ls -l a | cut -c1-10`), "-rw-------")
}

func TestApplyKeepsTheFormOnDisk(t *testing.T) {
	t.Parallel()
	needLFS(t, lfs)
	w := newWorld(t, lfs+`seq 10 >a; git commit -qam ten; git clone -q . .git/unix; git config core.autocrlf true; rm a; git checkout -q a`)
	r := w.start()
	r.box(`printf '11\r\n' >>a`)
	text := r.result()
	r.box(`seq 900 >big.bin`)
	w.sh(`(printf '0\r\n'; cat a) >b; mv b a`)
	check(t, w.repo().Apply(t.Context(), r.result()))
	w.sh(`seq 0 11 | awk '{printf "%s\r\n", $0}' | cmp - a; seq 900 | cmp - big.bin`)

	w.dir = filepath.Join(w.dir, ".git/unix")
	check(t, w.repo().Apply(t.Context(), text))
	w.sh(`seq 11 | cmp - a`)
}
