//go:build linux

package containers

import (
	"testing"

	"github.com/cloopd/cloopd/test/need"
	"github.com/cloopd/cloopd/test/rig"
)

func TestAFeatureGoesOnAcrossDrivers(t *testing.T) {
	t.Parallel()
	a, repo := nodeOn(t, &engines, "docker", "", "--allow-host-process"), rig.TempDir(t)
	rig.Sh(t, repo, "git init -qb main; echo start >log; git add -A; git commit -qm first")
	a.CLI("feature", "new", "login").In(repo).OK()
	for _, flag := range []string{"--driver=sandbox", "--image=" + need.Image, "--driver=process"} {
		a.CLI("feature", "run", "login", flag, "--", "sh", "-c", "echo $0 >>log", flag).In(repo).OK()
	}
	a.CLI("feature", "land", "login").In(repo).OK()
	rig.Equal(t, "the work", rig.Sh(t, repo, "git show login:log | xargs"), "start --driver=sandbox --image="+need.Image+" --driver=process")
}
