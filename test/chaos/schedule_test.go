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

// fault is one thing that is wrong for a while.
type fault struct {
	kind faultKind
	// from and until count from the end of the round's trial.
	from, until time.Duration
	// victims are places in the cluster's list of machines.
	victims []int
	// atLeader puts the leader, if there is one when the fault begins, in place of the first victim.
	atLeader bool
	// fraction is of the packets that a loss drops.
	fraction float64
}

func between(r *rand.Rand, least, most time.Duration) time.Duration {
	return least + time.Duration(r.Int64N(int64(most-least)))
}

// schedule returns so many faults, in rounds.
func schedule(r *rand.Rand, count, machines int) (rounds [][]*fault) {
	for count > 0 {
		faults := round(r, machines)
		rounds = append(rounds, faults[:min(count, len(faults))])
		count -= len(faults)
	}
	return rounds
}

// round has every kind of fault, in the order of their start. The first is for a trial, which
// chooses its victim and its length. The rest last longer than the gaps between them, and overlap.
func round(r *rand.Rand, machines int) []*fault {
	faults := []*fault{{kind: pick(r, isolate, freeze, killDaemon)}}
	var at time.Duration
	kinds := []faultKind{killDaemon, killDaemon, killAll, freeze, freeze, isolate, isolate, split, deafen, mute, loss, loss, powerCut}
	for _, i := range r.Perm(len(kinds)) {
		f := &fault{kind: kinds[i], from: at, until: at + between(r, 500*time.Millisecond, 7*time.Second), atLeader: r.IntN(3) == 0}
		victims := 1
		switch f.kind {
		case split:
			victims = machines / 2
		case powerCut:
			victims, f.atLeader, f.until = machines, false, at+between(r, 100*time.Millisecond, time.Second)
		case loss:
			f.fraction = 0.05 + 0.35*r.Float64()
		}
		f.victims = r.Perm(machines)[:victims]
		faults = append(faults, f)
		at += between(r, 100*time.Millisecond, 3*time.Second)
	}
	return faults
}
