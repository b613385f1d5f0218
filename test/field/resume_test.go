//go:build linux

package field

import (
	"fmt"
	"testing"
	"time"

	"github.com/cloopd/cloopd/node/datadir"
	"github.com/cloopd/cloopd/policy"
	"github.com/cloopd/cloopd/test/rig"
)

const (
	// size is that of a transfer, and rate that of the link that it crosses.
	size = 8 << 20
	rate = 2 << 20
)

// cutOnce starts a run, waits until most of a transfer has crossed m's link, and cuts the link for so long that every
// connection closes. It returns a function that gives what has crossed since the start, in multiples of size.
func (s *site) cutOnce(m *machine, run *rig.Command, meanwhile func()) (moved func() float64) {
	s.t.Helper()
	m.SetRate(rate)
	before := m.Traffic()
	moved = func() float64 { return float64(m.Traffic()-before) / size }
	run.Go()
	rig.Eventually(s.t, "the transfer has begun", func() bool { return moved() > 0.3 })
	m.SetRate(rate / 4) // so that a slow test does not miss the end
	rig.Eventually(s.t, "most of the transfer has crossed", func() bool { return moved() > 0.65 })
	s.Isolate(m.Host)
	m.SetRate(rate)
	if time.Sleep(18 * time.Second); meanwhile != nil {
		meanwhile()
	}
	s.Heal()
	return moved
}

// sentOnce fails if a transfer started again. Headers and acknowledgements add 0.15, and that would add 0.65 more.
func sentOnce(t *testing.T, moved float64) {
	t.Helper()
	if t.Logf("%.2f times the payload crossed the link", moved); moved > 1.5 {
		t.Fatal("the transfer started again")
	}
}

func TestFollowedLogResumes(t *testing.T) {
	s := newSite(t)
	s.voter("a", s.Host())
	b := s.worker("b", s.Host())
	data := s.Gates + "/data"
	rig.Sh(t, s.Dir, fmt.Sprintf("head -c %d /dev/urandom > %s", size, data))
	run := b.CLI("run", "--node", "a", "--", "sh", "-c", "cat "+data+"; "+s.Gate("end"))
	moved := s.cutOnce(b, run, nil)
	rig.Eventually(t, "the whole log has come", func() bool { return len(run.Out()) >= size })
	sentOnce(t, moved())
	s.Open("end")
	rig.Exec(t, s.Dir, "cmp", data).Input(run.Exits(0).Out()).OK()
}

func TestResultResumes(t *testing.T) {
	s := newSite(t)
	a, b, repo := s.voter("a", s.Host()), s.worker("b", s.Host()), repository(t, 1)
	run := a.CLI("run", "--node", "b", "--", "sh", "-c", fmt.Sprintf("head -c %d /dev/urandom > made; cksum < made", size)).In(repo)
	moved := s.cutOnce(b, run, nil)
	sum := run.OK()
	sentOnce(t, moved())
	rig.MustEqual(t, "the file on the branch", rig.Sh(t, repo, "git show cloop/"+a.Show("last").ID+":made | cksum"), sum)
}

func TestSnapshotResumesAfterARestart(t *testing.T) {
	s := newSite(t)
	a, b, repo := s.voter("a", s.Host()), s.worker("b", s.Host()), repository(t, size)
	// Files that are much alike give git deltas to choose from.
	rig.Sh(t, repo, "for i in $(seq 300); do seq $i 900 > alike$i; done")
	const script = "cat data alike* | cksum"
	run := a.CLI("run", "--node", "b", "--", "sh", "-c", script).In(repo)
	moved := s.cutOnce(b, run, func() {
		b.Kill()
		b.Up()
	})
	rig.MustEqual(t, "the files in the sandbox", run.OK(), rig.Sh(t, repo, script))
	sentOnce(t, moved())
	rig.MustEqual(t, "what is left of the transfer", rig.Sh(t, b.Dir, "ls "+partials), "")
}

// partials is where a data folder keeps the snapshots that are on their way.
const partials = datadir.ProjectsDir + "/partial"

func TestSnapshotStartsAgainIfWhatArrivedDiffers(t *testing.T) {
	s := newSite(t)
	a, b, repo := s.voter("a", s.Host()), s.worker("b", s.Host()), repository(t, size)
	run := a.CLI("run", "--node", "b", "--", "sh", "-c", "cksum < data").In(repo)
	s.cutOnce(b, run, func() {
		rig.Sh(t, b.Dir, `for part in `+partials+`/*; do printf damaged | dd of="$part" bs=1 seek=5000 conv=notrunc; done`)
	})
	rig.MustEqual(t, "the file in the sandbox", run.OK(), rig.Sh(t, repo, "cksum < data"))
}

// Until a second node has the snapshot the run is not accepted, so a long cut refuses it. The next try goes on.
func TestSnapshotResumesOnItsWayToAVoter(t *testing.T) {
	s := newSite(t)
	s.voter("a", s.Host())
	b, repo := s.worker("b", s.Host()), repository(t, size)
	rig.Sh(t, repo, "echo edited > note")
	run := func() *rig.Command { return b.CLI("run", "--node", "a", "--", "sh", "-c", "cksum < data").In(repo) }
	first := run()
	moved := s.cutOnce(b, first, nil)
	if first.Code() != 0 {
		first.Exits(policy.ExitRefused, "no quorum")
		s.Settle()
		first = run()
	}
	rig.MustEqual(t, "the file in the sandbox", first.OK(), rig.Sh(t, repo, "cksum < data"))
	sentOnce(t, moved())
}

func TestFollowedLogCrossesOnce(t *testing.T) {
	s := newSite(t)
	a, b, data := s.voter("a", s.Host()), s.worker("b", s.Host()), s.Gates+"/data"
	rig.Sh(t, s.Dir, fmt.Sprintf("head -c %d /dev/urandom > %s", size, data))
	before := b.Traffic()
	run := a.CLI("run", "--node", "b", "--", "sh", "-c", "echo; "+s.Gate("followed")+"; cat "+data).Go()
	rig.Eventually(t, "the log is followed", func() bool { return run.Out() != "" })
	s.Open("followed")
	rig.Exec(t, s.Dir, "cmp", data).Input(run.Exits(0).Out()[1:]).OK()
	sentOnce(t, float64(b.Traffic()-before)/size)
	b.PowerOff()
	rig.Exec(t, s.Dir, "cmp", data).Input(a.CLI("logs", "last").Exits(0).Out()[1:]).OK()
}
