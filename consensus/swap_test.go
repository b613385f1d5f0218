package consensus

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/cloopd/cloopd/policy"
)

// Each case is what a power cut leaves at one step of a recovery: the folders, by suffix, and which replica each holds.
func TestPowerCutDuringASwap(t *testing.T) {
	const before, after, partial = "before", "after", "partial"
	for name, cut := range map[string]struct {
		left      map[string]string
		recovered bool
	}{
		"while building":            {map[string]string{"": before, building: partial}, false},
		"once it is built":          {map[string]string{"": before, building: after}, false},
		"once it is ready":          {map[string]string{"": before, ready: after}, true},
		"while dropping the eldest": {map[string]string{"": before, ready: after, retired: partial}, true},
		"between the renames":       {map[string]string{retired: before, ready: after}, true},
		"at the end":                {map[string]string{retired: before, "": after}, true},
	} {
		for next, again := range map[string]bool{"a start": false, "another recovery": true} {
			t.Run(name+", then "+next, func(t *testing.T) {
				c := newCluster(t)
				dir := c.dir("a")
				c.do(submit("r"))
				epoch := c.agree().position().Epoch
				c.stop("a")
				must(Recover(dir, startOn("a"), nil))
				check(os.Rename(dir+retired, c.dir(before)))
				check(os.Rename(dir, c.dir(after)))
				check(os.Mkdir(c.dir(partial), 0o700))
				check(os.WriteFile(c.dir(partial, stateFile), []byte("half"), 0o600))
				for suffix, holds := range cut.left {
					check(os.Rename(c.dir(holds), dir+suffix))
				}

				if again {
					must(Recover(dir, startOn("a"), nil))
				}
				check(c.start("a"))
				state := c.agree()
				state.expect("r", policy.Queued, 0)
				if recovered := state.position().Epoch > epoch; recovered != (cut.recovered || again) {
					t.Errorf("epoch %d follows %d", state.position().Epoch, epoch)
				}
				if beside := must(filepath.Glob(dir + ".*")); slices.ContainsFunc(beside, func(path string) bool { return path != dir+retired }) {
					t.Errorf("left %v", beside)
				}
			})
		}
	}
}

func TestDiscardLeavesNoCopy(t *testing.T) {
	parent := t.TempDir()
	dir := filepath.Join(parent, "raft")
	for _, suffix := range []string{"", building, ready, retired} {
		check(os.MkdirAll(filepath.Join(dir+suffix, "snapshots"), 0o700))
	}
	check(Discard(dir))
	if left := must(os.ReadDir(parent)); len(left) > 0 {
		t.Errorf("left %v", left)
	}
}
