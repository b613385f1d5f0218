//go:build linux

package containers

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/cloopd/cloopd/node/datadir"
	"github.com/cloopd/cloopd/test/need"
	"github.com/cloopd/cloopd/test/rig"
)

// asNobody is a node's script that gives it a home, and has it start without root. Its fourth argument is the node's folder.
func asNobody(home string) string {
	return `cd ` + home + `; export HOME=$PWD XDG_RUNTIME_DIR=$PWD DOCKER_CONFIG=$PWD PATH=/usr/local/bin:/usr/bin:/usr/sbin:/bin
		echo {} >config.json; chown nobody . "$(dirname "$4")"; nobody="setpriv --reuid 65534 --regid 65534 --clear-groups"; set -- $nobody "$@"
		`
}

func TestAnOrdinaryUserOfDocker(t *testing.T) {
	t.Parallel()
	engines.Env(t)
	// The socket's group stands in for the docker group.
	a := nodeOn(t, &engines, "docker", asNobody(rig.TempDir(t))+`ln `+engines.Dir+`/docker.sock .; chgrp 65534 docker.sock; export DOCKER_HOST=unix://$PWD/docker.sock
		echo '{"proxies": {"default": {"httpsProxy": "http://ana:proxy-password@proxy.test"}}}' >config.json`)
	held := a.Detach("echo up; sleep 600", "--image", need.Image)
	a.AwaitLog(held, "up")
	described := inside(t, &engines, "sh", "-c", "docker inspect $(docker ps -q --filter label=cloopd.node) 2>/dev/null; true").OK()
	if !strings.Contains(described, held) || strings.Contains(described, "proxy-password") {
		t.Errorf("the engine lacks the run, or has the proxy's password: %s", described)
	}
	a.CLI("stop", held, "--kill").OK()
	rig.Contains(t, run(a, "touch f; stat -c %u f", "--memory", "64m").OK(), "65534")
	rig.Contains(t, run(a, "echo $HTTPS_PROXY", "--network", "public").OK(), "127.0.0.1")
	run(a, "true", "--network", "public", "--direct").Exits(125, "as root")
}

func TestRootlessPodman(t *testing.T) {
	t.Parallel()
	engines.Env(t)
	lookPath(t, "newuidmap")
	home := rig.TempDir(t)
	t.Cleanup(func() { // Podman keeps its user namespace alive with this process
		text, _ := os.ReadFile(home + "/libpod/tmp/pause.pid")
		if pid, err := strconv.Atoi(string(text)); err == nil {
			_ = syscall.Kill(pid, syscall.SIGKILL)
		}
		rig.Eventually(t, "Podman has stopped tidying", func() bool { return os.RemoveAll(home) == nil })
	})
	a := nodeOn(t, &engines, "podman", asNobody(home)+`echo nobody:200000:65536 >ids; mount --bind ids /etc/subuid; mount --bind ids /etc/subgid
		mount -t tmpfs none /dev/shm; mount --make-rshared /
		sed '/^\[network/,$d' `+engines.Dir+`/containers.conf >containers.conf; export CONTAINERS_CONF=$PWD/containers.conf
		$nobody podman import -c 'ENV PATH=/bin' - `+need.Image+` <`+engines.Dir+`/busybox.tar`)
	rig.Contains(t, run(a, "touch f; stat -c %u f").OK(), "65534")
	// On cgroup v1 it would only warn of a limit. Either the limit holds, or the run is refused.
	if fill := run(a, "dd if=/dev/zero of=/dev/null bs=64M count=1", "--memory", "32m"); fill.Code() != 137 {
		fill.Exits(125, "podman does not apply this limit")
	}
	rig.Eventually(t, "the containers are removed", func() bool {
		records, _ := filepath.Glob(filepath.Join(a.Dir, datadir.AttemptsDir, "*", "container.json"))
		return len(records) == 0
	})
}
