//go:build linux

package containers

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/cloopd/cloopd/test/need"
	"github.com/cloopd/cloopd/test/rig"
)

// registry is on the loopback of the engines' network.
const registry = "127.0.0.1:5000"

func lookPath(t *testing.T, program string) string {
	path, err := exec.LookPath(program)
	if err != nil {
		need.Missing(t, program)
	}
	return path
}

// publish puts an image in the registry and leaves it out of the engines. It returns its name with the digest.
func publish(t *testing.T, name string) string {
	inside(t, &engines, "docker", "import", "-c", "ENV PATH=/bin NAME="+name, engines.Dir+"/busybox.tar", registry+"/"+name).OK()
	rig.Eventually(t, "the registry takes "+name, func() bool { return inside(t, &engines, "docker", "push", registry+"/"+name).Code() == 0 })
	digest := inside(t, &engines, "docker", "inspect", "--format={{index .RepoDigests 0}}", registry+"/"+name).OK()
	inside(t, &engines, "docker", "rmi", registry+"/"+name).OK()
	return digest
}

func TestImagesFromARegistry(t *testing.T) {
	t.Parallel()
	dir := rig.TempDir(t)
	config := filepath.Join(dir, "registry.yaml")
	rig.Check(t, os.WriteFile(config, []byte("version: 0.1\nhttp: {addr: '"+registry+"'}\nstorage: {filesystem: {rootdirectory: "+dir+"}}\n"), 0o644))
	inside(t, &engines, lookPath(t, "docker-registry"), "serve", config).Go()
	plain, signed := publish(t, "team/plain"), publish(t, "team/signed")
	name := func(a *rig.Node, image string) *rig.Command {
		return a.CLI("run", "--image", image, "--", "sh", "-c", "echo $NAME")
	}

	for _, engine := range []string{"docker", "podman"} {
		t.Run("pull/"+engine, func(t *testing.T) {
			a, tagged := nodeOn(t, &engines, engine, ""), registry+"/team/plain"
			a.CLI("mesh", "set", "image-never-pull", "true").OK()
			name(a, tagged).Exits(125, "lacks the image", "image-never-pull")
			a.CLI("mesh", "set", "image-never-pull", "false").OK()
			name(a, registry+"/absent").Exits(125, "cannot pull")
			if out := name(a, tagged).Exits(0, "pulling "+tagged, "pull: ").Out(); out != "team/plain\n" {
				t.Errorf("it printed %q", out)
			}
			rig.Contains(t, a.CLI("show", "last").OK(), plain)

			a.CLI("mesh", "set", "image-registries", registry+"/team").OK()
			name(a, need.Image).Exits(125, "image-registries")
			a.CLI("mesh", "set", "image-require-digest", "true").OK()
			name(a, tagged).Exits(125, "image-require-digest")
			if again := name(a, plain).Exits(0); strings.Contains(again.Err(), "pull") {
				t.Errorf("it was pulled again: %s", again.Err())
			}
		})
	}

	t.Run("signatures", func(t *testing.T) {
		path := lookPath(t, "cosign")
		cosign := func(args ...string) {
			inside(t, &engines, append([]string{"HOME=" + dir, "COSIGN_PASSWORD=", path}, args...)...).In(dir).OK()
		}
		cosign("generate-key-pair")
		cosign("sign", "--yes", "--key=cosign.key", "--use-signing-config=false", "--tlog-upload=false", signed)
		a := nodeOn(t, &engines, "docker", "export HOME="+dir)
		a.CLI("mesh", "set", "image-key", "@"+dir+"/cosign.pub").OK()
		name(a, registry+"/team/signed").Exits(0, "verifying the signature of "+signed)
		name(a, plain).Exits(125, "is not signed by the key")
		name(a, need.Image).Exits(125, "has no signature")

		without := nodeOn(t, &engines, "docker", `while found=$(command -v cosign); do mount --bind /dev/null "$found"; hash -r; done`)
		without.CLI("mesh", "set", "image-key", "@"+dir+"/cosign.pub").OK()
		name(without, signed).Exits(125, "cosign is not on the node's PATH")
	})
}
