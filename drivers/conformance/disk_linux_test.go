package conformance

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/cloopd/cloopd/drivers"
	"github.com/cloopd/cloopd/policy"
)

func smallDisk() policy.Limits { return policy.Limits{Disk: 4 * policy.MiB} }

// fill begins a script in which `fill FILE N` writes N MiB.
const fill = `set -e; fill() { dd if=/dev/urandom of="$1" bs=1048576 count="$2" 2>/dev/null; }; `

func (b bed) expectOutOfDisk(job drivers.Job, script string, code int) {
	b.Helper()
	job.Limits, job.Argv = smallDisk(), sh(fill+script)
	if r := b.run(job); !r.OutOfDisk || r.Code != code || !strings.Contains(r.Message, "limit of 4 MiB") || !strings.Contains(r.Message, "--disk") {
		b.Errorf("%s\ngave %+v", script, r)
	}
}

func TestLimitDiskStopsWhatOutgrowsIt(t *testing.T) {
	eachDriver(t, func(b bed) {
		scripts := []string{
			`fill f 5; sleep 600`,
			`fill f 5`,
			`mkdir -p a/b; fill a/b/f 3; chmod 0 a/b a; fill g 2; chmod 0 .; sleep 600`,
			`mkdir a; fill a/f 3; chmod 400 a; fill g 2`,
			`fill f 3; exec 3<f; rm f; fill g 2; sleep 600`,
			`fill f 2; fill "$XDG_CACHE_HOME/f" 3; sleep 600`,
		}
		if b.driver.Capabilities().Isolated {
			scripts = append(scripts, `fill /tmp/f 3; fill ~/f 2; sleep 600`)
		}
		for _, script := range scripts {
			b.expectOutOfDisk(drivers.Job{Workspace: b.folder(), Cache: b.folder()}, script, 137)
		}
		b.expectOutOfDisk(drivers.Job{}, `fill f 5; sleep 600`, 137)
	})
}

func TestLimitDiskCountsOnlyTheRunsOwnBlocks(t *testing.T) {
	eachDriver(t, func(b bed) {
		dir, cache, outside := b.folder(), b.folder(), b.folder()
		for _, full := range []string{cache, outside} {
			writeFile(b, full+"/big", strings.Repeat("x", 5<<20), 0o644)
		}
		must(b, os.Symlink(outside, filepath.Join(dir, "link")))
		b.expect(drivers.Job{Workspace: dir, Cache: cache, Limits: smallDisk(), Argv: sh(fill +
			`fill f 3; ln f g; ln f h; ln -s link/big i; dd if=/dev/null of=sparse bs=1048576 seek=100 2>/dev/null; mkdir locked; chmod 0 locked; echo fits`)}, "fits\n")
		if _, mode := ownerOf(b, dir+"/locked"); mode.Perm() != 0 {
			b.Errorf("measuring left a folder as %v", mode)
		}
		b.expectOutOfDisk(drivers.Job{Workspace: outside}, `rm big`, drivers.CodeFailure)
		if _, err := os.Stat(outside + "/big"); err != nil {
			b.Errorf("a run that was over the limit began: %v", err)
		}
	})
}
