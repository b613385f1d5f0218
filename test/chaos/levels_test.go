//go:build linux

package chaos

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/cloopd/cloopd/drivers/host"
	"github.com/cloopd/cloopd/node/datadir"
	"github.com/cloopd/cloopd/test/rig"
)

// level is what a node uses.
type level struct {
	// heap is the size at which the next collection is due, which follows what is live. It and the other sizes are in KiB.
	heap, resident, goroutines, descriptors int
	mounts, cgroups, tables, links          int
	// disk leaves out raft, whose files keep their size for later entries.
	disk, raft int
}

func (c *cluster) levels() (all []level) {
	for _, m := range c.machines {
		all = append(all, m.level())
	}
	return all
}

func (m *machine) level() level {
	metrics := m.metrics()
	count := func(script string) int {
		n, err := strconv.Atoi(strings.TrimSpace(m.host.Sh(script)))
		rig.Check(m.t, err)
		return n
	}
	return level{
		heap: metrics["go_memstats_next_gc_bytes"] >> 10, resident: metrics["process_resident_memory_anon_bytes"] >> 10,
		goroutines: metrics["go_goroutines"], descriptors: count(fmt.Sprintf("ls /proc/%d/fd | wc -l", m.PID())),
		mounts: count(fmt.Sprintf("wc -l </proc/%d/mountinfo", m.PID())), cgroups: m.cgroups(),
		tables: count("nft list tables | grep cloop- | wc -l"), links: count("ip -o link | wc -l"),
		disk: count(fmt.Sprintf("du -sk --exclude raft --exclude %s %s | cut -f1", datadir.BallastFile, m.Dir)),
		raft: count(fmt.Sprintf("du -sk %s/raft 2>/dev/null | cut -f1 | grep . || echo 0", m.Dir)),
	}
}

func (m *machine) metrics() map[string]int {
	socket := &http.Transport{DisableKeepAlives: true, DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return host.Dial(ctx, filepath.Join(m.Dir, datadir.SocketFile))
	}}
	resp, err := (&http.Client{Transport: socket}).Get("http://node/metrics")
	rig.Check(m.t, err)
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	rig.Check(m.t, err)
	values := map[string]int{}
	for line := range strings.Lines(string(text)) {
		var name string
		var value float64
		if _, err := fmt.Sscan(line, &name, &value); err == nil {
			values[name] = int(value)
		}
	}
	if values["go_goroutines"]*values["go_memstats_next_gc_bytes"]*values["process_resident_memory_anon_bytes"] == 0 {
		m.t.Fatalf("the metrics lack a figure:\n%s", text)
	}
	return values
}

// cgroups counts those of boxes under the daemon's own, which it shares with the other nodes.
func (m *machine) cgroups() (n int) {
	text, err := os.ReadFile("/proc/self/cgroup")
	rig.Check(m.t, err)
	for line := range strings.Lines(string(text)) {
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
		boxes, _ := filepath.Glob(filepath.Join("/sys/fs/cgroup", fields[1], fields[2], "cloopd-*"))
		n += len(boxes)
	}
	return n
}

// checkLevels ends the runs' retention, and waits for each node to use what it did: of its
// machine when it was fresh, and inside the daemon when that was warm.
func (c *cluster) checkLevels(fresh, warm []level) {
	const patience = 14 * time.Minute // garbage collection spares data for ten
	c.machines[0].CLI("mesh", "set", "retain-runs", "1").OK()
	deadline := time.Now().Add(patience)
	for i, m := range c.machines {
		f, w := fresh[i], warm[i]
		var now level
		back := func() bool {
			m.CLI("gc", "--caches").OK()
			now = m.level()
			return now.heap <= w.heap*5/4 && now.resident <= w.resident*3/2 && now.goroutines <= w.goroutines+10 && now.descriptors <= w.descriptors+4 &&
				now.mounts == f.mounts && now.cgroups <= f.cgroups && now.tables == f.tables && now.links == f.links && now.disk <= f.disk+2048
		}
		for !back() {
			if time.Sleep(10 * time.Second); time.Now().After(deadline) {
				c.t.Errorf("%s has not come back to its level:\n%s", m.Name, m.host.Sh("du -k --max-depth 3 "+m.Dir+" | sort -rn | head"))
				break
			}
		}
		c.t.Logf("%s\nfresh %+v\nwarm  %+v\nend   %+v", m.Name, f, w, now)
	}
}
