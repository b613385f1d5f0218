package workspaces

import (
	"path/filepath"
	"testing"

	"github.com/cloopd/cloopd/node/workspace"
	"github.com/cloopd/cloopd/policy"
	"github.com/cloopd/cloopd/test/rig"
)

const latin1 = `name=$(printf 'caf\351'); `

func TestPrivateIgnoreRulesKeepTheirBytes(t *testing.T) {
	t.Parallel()
	w := newWorld(t, basic+latin1+`echo '*.o' >.git/mine; git config core.excludesFile .git/mine
		printf '\357\273\277first\n%s\n' "$name" >.git/info/exclude`)
	r := w.start()
	r.box(latin1 + `touch "$name" first x.o wanted`)
	r.land()
	rig.MustEqual(t, "the branch", w.sh(`git diff --name-only HEAD cloop/`+r.id), "wanted")
}

func TestChangeInASubmoduleWhoseNameIsNotTextIsRefused(t *testing.T) {
	t.Parallel()
	w := newWorld(t, latin1+`mkdir o t; cd o; `+basic+`cd ../t; `+basic+`git submodule -q add ../o "$name"; git commit -qm lib`)
	w.dir = filepath.Join(w.dir, "t")
	r := w.start()
	r.box(latin1 + `echo x >>"$name/a"`)
	_, err := r.collect(workspace.CollectOptions{})
	wantRefusal(t, err, policy.WriteBackSubmodule, "caf\xe9/a")
}
