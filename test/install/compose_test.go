//go:build linux

package install

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/cloopd/cloopd/node/api"
	"github.com/cloopd/cloopd/test/need"
	"github.com/cloopd/cloopd/test/rig"
)

func TestCompose(t *testing.T) {
	t.Parallel()
	if _, err := exec.LookPath("docker-compose"); err != nil {
		need.Missing(t, "docker-compose")
	}
	env := engines.Env(t)
	docker := func(program string, args ...string) *rig.Command {
		c := rig.Exec(t, "../../deploy/compose", program, args...)
		c.Env = append(c.Env, env...)
		return c
	}
	compose := func(args string) *rig.Command { return docker("docker-compose", strings.Fields(args)...) }
	docker("bash", "-o", "pipefail", "-c", `../image/build.sh "$0" cloopd:local | docker load`, rig.Binary()).OK()
	up := func() {
		compose("up --detach --wait").OK()
		rig.Eventually(t, "three voters", func() bool { return rig.JSON[api.Status](compose("exec -T b cloopd status --json")).Tolerates == 1 })
	}
	up()
	rig.Equal(t, "a sandbox on c", compose("exec -T a cloopd run --node c --driver sandbox -- id -u").OK(), "1000")
	rig.Equal(t, "invites that are left", compose("exec -T b find /data -name *invite").OK(), "")
	compose("down").OK()
	up()
	rig.Contains(t, compose("exec -T c cloopd ps -a").OK(), "id -u")
	compose("down --volumes").OK()
}
