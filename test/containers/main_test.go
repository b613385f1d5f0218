//go:build linux

// Package containers uses the built binary with real Docker, Podman and gVisor, which run in a network namespace with no way out.
package containers

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"

	"github.com/cloopd/cloopd/node/api"
	"github.com/cloopd/cloopd/test/need"
	"github.com/cloopd/cloopd/test/rig"
)

// engines serves all tests, and ends with them.
var engines need.Engines

func TestMain(m *testing.M) { rig.Main(m, engines.Stop) }

// inside returns a command that runs in the network of the engines, and finds them.
func inside(t testing.TB, e *need.Engines, argv ...string) *rig.Command {
	env := e.Env(t)
	return rig.Exec(t, "/", "nsenter", slices.Concat([]string{"-n", "-t", fmt.Sprint(e.PID), "env"}, env, argv)...)
}

// nodeOn returns a lone node in the network of the engines, once its container executor is ready. Before it starts, script runs in a mount namespace of its own.
func nodeOn(t testing.TB, e *need.Engines, engine, script string, flags ...string) *rig.Node {
	t.Helper()
	env := e.Env(t)
	n := rig.New(t).Add("a")
	n.Env = env
	n.Launch = func(cmd *exec.Cmd) (err error) {
		cmd.Args = append([]string{"nsenter", "-n", "-t", fmt.Sprint(e.PID), "unshare", "-m", "sh", "-ec", script + "\n" + `exec "$@"`, "sh"}, cmd.Args...)
		if cmd.Path, err = exec.LookPath("nsenter"); err != nil {
			return err
		}
		return cmd.Start()
	}
	n.Enter(true, append(flags, "--engine", engine)...).Mesh.Settle()
	if found := executor(n, "container"); found.Unavailable != "" {
		t.Fatal(found.Unavailable)
	}
	return n
}

func eachEngine(t *testing.T, test func(t *testing.T, a *rig.Node, engine string)) {
	t.Parallel()
	for _, engine := range []string{"docker", "podman"} {
		t.Run(engine, func(t *testing.T) {
			t.Parallel()
			test(t, nodeOn(t, &engines, engine, ""), engine)
		})
	}
}

// executor returns one of the node's, once it has looked at the machine.
func executor(n *rig.Node, name string) (found api.Executor) {
	rig.Eventually(n.Mesh.T, name+" has been probed", func() bool {
		all, _ := n.API.Executors(n.Mesh.T.Context())
		i := slices.IndexFunc(all, func(e api.Executor) bool { return e.Name == name && !e.Pending })
		if i >= 0 {
			found = all[i]
		}
		return i >= 0
	})
	return found
}

// run returns a command that runs a script in the test image.
func run(n *rig.Node, script string, flags ...string) *rig.Command {
	return n.CLI(slices.Concat([]string{"run", "--image", need.Image}, flags, []string{"--", "sh", "-c", script})...)
}

// repository returns a checkout with one commit, and with this sandbox file unless it is empty.
func repository(t testing.TB, sandboxFile string) string {
	dir := rig.TempDir(t)
	rig.Sh(t, dir, `git init -qb main; mkdir .cloop; echo one > file; git add -A; git commit -qm first`)
	if sandboxFile != "" {
		rig.Check(t, os.WriteFile(filepath.Join(dir, ".cloop/sandbox.yaml"), []byte(sandboxFile), 0o644))
	}
	return dir
}
