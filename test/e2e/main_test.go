//go:build linux

// Package e2e uses the built binary as its users do, on meshes of real processes on loopback.
package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/cloopd/cloopd/test/need"
	"github.com/cloopd/cloopd/test/rig"
)

func TestMain(m *testing.M) { rig.Main(m) }

// start returns a mesh for a test that runs beside the others.
func start(t *testing.T, trusted, workers int, flags ...string) *rig.Mesh {
	t.Helper()
	t.Parallel()
	return rig.Start(t, trusted, workers, flags...)
}

func write(t *testing.T, dir, name, content string) string {
	t.Helper()
	path := filepath.Join(dir, name)
	rig.Check(t, os.WriteFile(path, []byte(content), 0o644))
	return path
}

// repository returns a checkout with one commit.
func repository(t *testing.T) string {
	dir := rig.TempDir(t)
	rig.Sh(t, dir, `git init -qb main; mkdir sub; seq 9 > numbers; echo one > sub/file; echo '*.tmp' > .gitignore; git add -A; git commit -qm first`)
	return dir
}

const nobody = 65534

// Most users are not root, so root runs the main job again as somebody else.
func TestAsAnOrdinaryUser(t *testing.T) {
	t.Parallel()
	if os.Getuid() != 0 {
		need.Missing(t, "root, to change users")
	}
	home := rig.TempDir(t)
	rig.Sh(t, home, "cp /proc/$PPID/exe e2e.test; chown -R 65534:65534 .")
	again := rig.Exec(t, home, "./e2e.test", "-test.v", "-test.run",
		"^Test(MainJob|Dev.*|ExitCodes|StopLeavesNothing|Input|Terminal|Bind|Kept|Limits|AdoptionAfterKill|FailoverFollowed|Outputs|Attach|GrantFolder|DiskLimit|SandboxFileMounts)$").As(nobody, nobody)
	again.Env = append(again.Env, "HOME="+home, "TMPDIR="+home, "XDG_STATE_HOME=")
	if again.Code() != 0 || !strings.Contains(again.Out(), "--- PASS: TestMainJob") {
		t.Fatal(again.Out(), again.Err())
	}
}
