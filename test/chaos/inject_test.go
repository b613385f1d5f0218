//go:build linux

package chaos

import (
	"cmp"
	"fmt"
	"iter"
	"slices"
	"strings"
	"time"

	"github.com/cloopd/cloopd/test/netlab"
)

// injector holds the cluster in the state that the active faults call for together.
type injector struct {
	*cluster
	// tester owns the jobs of the trials, and launch sets one going.
	tester *user
	launch func(*job)
	active []*fault
}

// inject plays the rounds, and returns with every fault ended and every daemon started. It counts the trials that came about.
func (in *injector) inject(rounds iter.Seq[[]*fault]) (trials int) {
	for faults := range rounds {
		if in.trial(faults[0]) {
			trials++
		}
		in.play(faults[1:])
	}
	return trials
}

func (in *injector) play(faults []*fault) {
	type event struct {
		at time.Duration
		do func(*fault)
		*fault
	}
	var events []event
	for _, f := range faults {
		events = append(events, event{f.from, in.begin, f}, event{f.until, in.end, f})
	}
	slices.SortStableFunc(events, func(a, b event) int { return cmp.Compare(a.at, b.at) })
	began := time.Now()
	for _, e := range events {
		time.Sleep(e.at - time.Since(began))
		e.do(e.fault)
	}
}

func (in *injector) begin(f *fault) {
	defer in.reconcile()
	if f.atLeader {
		if leader := in.leader(); leader >= 0 && !slices.Contains(f.victims, leader) {
			f.victims[0] = leader
		}
	}
	in.active = append(in.active, f)
	in.note("begin", f)
	in.cut(f)
	for _, i := range f.victims {
		switch m := in.machines[i]; f.kind {
		case killDaemon:
			m.killDaemon()
		case killAll:
			m.killAll()
		case powerCut:
			m.powerOff()
		}
	}
}

func (in *injector) end(f *fault) {
	defer in.reconcile()
	in.active = slices.DeleteFunc(in.active, func(other *fault) bool { return other == f })
	in.note("end", f)
	if slices.Contains([]faultKind{isolate, split, deafen, mute}, f.kind) {
		in.lab.Heal()
		for _, other := range in.active {
			in.cut(other)
		}
	}
}

// cut drops the packets that a partition of any kind does.
func (in *injector) cut(f *fault) {
	var inside, outside []*netlab.Host
	for i, m := range in.machines {
		if slices.Contains(f.victims, i) {
			inside = append(inside, m.host)
		} else {
			outside = append(outside, m.host)
		}
	}
	switch f.kind {
	case isolate, split:
		in.lab.Partition(inside, outside)
	case deafen:
		for _, other := range outside {
			in.lab.Drop(other, inside[0])
		}
	case mute:
		for _, other := range outside {
			in.lab.Drop(inside[0], other)
		}
	}
}

func (in *injector) reconcile() {
	for i, m := range in.machines {
		var down, frozen bool
		var lossy float64
		for _, f := range in.active {
			if slices.Contains(f.victims, i) {
				down = down || f.kind == killDaemon || f.kind == killAll || f.kind == powerCut
				frozen = frozen || f.kind == freeze
				lossy = max(lossy, f.fraction)
			}
		}
		m.host.SetLoss(lossy)
		if !down {
			m.ensureDaemon()
		}
		if frozen {
			m.Freeze()
		} else {
			m.Thaw()
		}
	}
}

func (in *injector) note(what string, f *fault) {
	var names []string
	for _, i := range f.victims {
		names = append(names, in.machines[i].Name)
	}
	fmt.Fprintf(&in.timeline, "%s %s %s: %s\n", time.Now().UTC().Format("15:04:05.000"), what, f.kind, strings.Join(names, " "))
}
