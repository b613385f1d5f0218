//go:build linux

package chaos

import (
	"os"
	"path/filepath"
	"time"

	"github.com/cloopd/cloopd/node/datadir"
	"github.com/cloopd/cloopd/test/rig"
)

// checkLeftovers wants every machine to come to rest, with its daemon up and nothing left of any attempt.
func checkLeftovers(c *cluster) {
	deadline := time.Now().Add(rig.Patience)
	for _, m := range c.machines {
		left := m.leftovers()
		for len(left) > 0 && time.Now().Before(deadline) {
			time.Sleep(100 * time.Millisecond)
			left = m.leftovers()
		}
		if len(left) > 0 {
			c.t.Errorf("left on %s: %q", m.Name, left)
		}
		m.ensureDaemon()
	}
}

func (m *machine) leftovers() []string {
	left := m.strays()
	for _, dir := range []string{datadir.AttemptsDir, filepath.Join(datadir.ProjectsDir, "attempts")} {
		entries, err := os.ReadDir(filepath.Join(m.Dir, dir))
		rig.Check(m.t, err)
		for _, entry := range entries {
			left = append(left, filepath.Join(dir, entry.Name()))
		}
	}
	return left
}
