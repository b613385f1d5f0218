//go:build linux

package field

import (
	"encoding/binary"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/cloopd/cloopd/test/rig"
)

// buildSkewed builds cloopd with a standard library whose wall clock a test can set, which leaves no hook in the
// shipped binary. The kernel's clock, and so the times of files, stay right.
func buildSkewed(t *testing.T) string {
	dir := rig.TempDir(t)
	library := filepath.Join(rig.Sh(t, ".", "go env GOROOT"), "src", "time")
	source, err := os.ReadFile(filepath.Join(library, "time.go"))
	rig.Check(t, err)
	const reading = "func Now() Time {\n\tsec, nsec, mono := runtimeNow()\n"
	if !strings.Contains(string(source), reading) {
		t.Fatal("time.Now has changed in this version of Go; adapt buildSkewed")
	}
	patched := strings.Replace(string(source), reading, reading+"\tsec += *wallSkew\n", 1)
	rig.Check(t, os.WriteFile(filepath.Join(dir, "time.go"), []byte(patched), 0o644))
	overlay, err := json.Marshal(map[string]any{"Replace": map[string]string{
		filepath.Join(library, "time.go"): filepath.Join(dir, "time.go"),
		filepath.Join(library, "skew.go"): "testdata/skew.go.txt",
	}})
	rig.Check(t, err)
	rig.Check(t, os.WriteFile(filepath.Join(dir, "overlay.json"), overlay, 0o644))
	binary := filepath.Join(dir, "cloopd")
	build := exec.CommandContext(t.Context(), "go", "build", "-overlay", filepath.Join(dir, "overlay.json"), "-o", binary, "github.com/cloopd/cloopd/cmd/cloopd")
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	if out, err := build.CombinedOutput(); err != nil {
		t.Fatalf("build cloopd with a clock that can be set: %v\n%s", err, out)
	}
	return binary
}

// withClock returns a machine that runs the skewed binary, with its clock right.
func (s *site) withClock(skewed, name string) *machine {
	m := s.machine(name, s.Host())
	m.setClock(time.Now())
	m.Env = append(m.Env, "WALL_SKEW_FILE="+m.Dir+".skew")
	m.Launch = func(cmd *exec.Cmd) error {
		cmd.Path, cmd.Args[0] = skewed, skewed
		return m.Start(cmd)
	}
	return m
}

// setClock steps the wall clock of a machine from withClock, also while its daemon runs.
func (m *machine) setClock(to time.Time) {
	m.t.Helper()
	file, err := os.OpenFile(m.Dir+".skew", os.O_WRONLY|os.O_CREATE, 0o644)
	rig.Check(m.t, err)
	defer file.Close()
	rig.Check(m.t, binary.Write(file, binary.NativeEndian, to.Unix()-time.Now().Unix()))
}
