//go:build linux

package chaos

import (
	"math/rand/v2"
	"time"
)

type faultKind string

const (
	killDaemon faultKind = "daemon kill"
	killAll    faultKind = "kill with workloads"
	freeze     faultKind = "freeze"
	isolate    faultKind = "isolation"
	split      faultKind = "split"
	deafen     faultKind = "one-way in"
	mute       faultKind = "one-way out"
	loss       faultKind = "packet loss"
	powerCut   faultKind = "power cut"
)

// aim says whom a fault hits in place of its first victim, if there is such a machine when it begins.
type aim int

const (
	atRandom aim = iota
	atLeader
	atFencedRun
)

// fault is one thing that is wrong for a while.
type fault struct {
	kind        faultKind
	from, until time.Duration
	// victims are places in the cluster's list of machines.
	victims []int
	aim     aim
	// fraction is of the packets that a loss drops.
	fraction float64
}

func between(r *rand.Rand, least, most time.Duration) time.Duration {
	return least + time.Duration(r.Int64N(int64(most-least)))
}

// schedule returns rounds of faults, in the order of their start.
func schedule(r *rand.Rand, count, machines int) (faults []*fault) {
	for calm := time.Duration(0); len(faults) < count; {
		faults = append(faults, round(r, calm+2*time.Second, machines)...)
		for _, f := range faults {
			calm = max(calm, f.until)
		}
	}
	return faults[:count]
}

// round has every kind of fault. The first silences a fenced run's node while the quorum holds,
// for long enough that the run moves. The rest last longer than the gaps between them, and overlap.
func round(r *rand.Rand, at time.Duration, machines int) []*fault {
	first := &fault{kind: pick(r, isolate, freeze, killDaemon), from: at, until: at + 2*fenceLease + 2*time.Second, victims: r.Perm(machines)[:1], aim: atFencedRun}
	faults := []*fault{first}
	at += 2 * fenceLease
	kinds := []faultKind{killDaemon, killDaemon, killAll, freeze, freeze, isolate, isolate, split, deafen, mute, loss, loss, powerCut}
	for _, i := range r.Perm(len(kinds)) {
		f := &fault{kind: kinds[i], from: at, until: at + between(r, 500*time.Millisecond, 7*time.Second), aim: pick(r, atLeader, atRandom, atRandom)}
		victims := 1
		switch f.kind {
		case split:
			victims = machines / 2
		case powerCut:
			victims, f.aim, f.until = machines, atRandom, at+between(r, 100*time.Millisecond, time.Second)
		case loss:
			f.fraction = 0.05 + 0.35*r.Float64()
		}
		f.victims = r.Perm(machines)[:victims]
		faults = append(faults, f)
		at += between(r, 100*time.Millisecond, 3*time.Second)
	}
	return faults
}
