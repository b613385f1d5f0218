//go:build linux

// Package chaos puts a mesh of real daemons through a seeded schedule of faults while runs flow,
// and then checks what the mesh promised.
//
//	go test ./test/chaos -v -timeout 0 -run Chaos -faults 200 -seed 7
//
// The seed fixes the faults and each user's jobs, but not their timing against each other. With
// -artifacts, a failure leaves the daemons' whole logs.
package chaos

import (
	"context"
	"flag"
	"fmt"
	"iter"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/cloopd/cloopd/policy"
	"github.com/cloopd/cloopd/test/rig"
)

var (
	faultCount = flag.Int("faults", 20, "how many faults to inject")
	seed       = flag.Uint64("seed", 1, "the seed of the faults and the jobs")
)

const (
	voters, workers = 3, 2
	usersPerNode    = 3
)

func TestMain(m *testing.M) { rig.Main(m) }

func TestChaos(t *testing.T) {
	began := time.Now()
	c := newCluster(t)
	rounds := schedule(rand.New(rand.NewPCG(*seed, 0)), *faultCount, len(c.machines))
	jobs, trials := underLoad(c, slices.Values(rounds))

	checkDurable(c, jobs)
	jobs = slices.DeleteFunc(jobs, func(j *job) bool { return j.final == nil })
	rows := checkAudit(c, jobs)
	checkLeftovers(c)
	for _, j := range jobs {
		j.starts = readWitness(t, j)
		for _, check := range []func(*job) error{checkEnding, checkOneResult, checkStarts, checkFence, checkLogs, checkWriteBack, checkHistory} {
			if err := check(j); err != nil {
				j.fail(err)
			}
		}
	}
	t.Logf("Seed %d, %v. %s %d audit rows verified on each voter. %d of %d fence trials came about.",
		*seed, time.Since(began).Round(time.Second), summary(slices.Concat(rounds...), jobs), rows, trials, len(rounds))
	if trials < len(rounds) {
		t.Error("a fenced run did not start, or did not move off its silent node, although the rest of the mesh was sound")
	}
	if !slices.ContainsFunc(jobs, func(j *job) bool { return j.final.State == policy.Exited }) {
		t.Error("no run came to its own end, so the checks prove nothing")
	}
}

// underLoad keeps users at work during the faults, and returns their jobs once the last has ended.
func underLoad(c *cluster, rounds iter.Seq[[]*fault]) (jobs []*job, trials int) {
	ctx, abandon := context.WithCancel(c.t.Context())
	var working sync.WaitGroup
	defer working.Wait()
	defer abandon()
	users := make([]*user, 1+usersPerNode*len(c.machines))
	for i := range users {
		users[i] = newUser(c, c.users, rand.New(rand.NewPCG(*seed, uint64(c.users+1))))
		c.users++
	}
	open, closeShop := context.WithCancel(ctx)
	defer closeShop()
	for _, u := range users[1:] {
		working.Go(func() {
			for open.Err() == nil {
				u.newJob().work(ctx)
			}
		})
	}
	in := &injector{cluster: c, tester: users[0], launch: func(j *job) { working.Go(func() { j.work(ctx) }) }}
	trials = in.inject(rounds)
	closeShop()
	defer time.AfterFunc(rig.Patience, abandon).Stop()
	working.Wait()
	for _, u := range users {
		jobs = append(jobs, u.jobs...)
	}
	return jobs, trials
}

// tally counts things by kind.
type tally map[string]int

func (t tally) String() string {
	var parts []string
	for _, kind := range slices.Sorted(maps.Keys(t)) {
		parts = append(parts, fmt.Sprint(t[kind], " ", kind))
	}
	return strings.Join(parts, ", ")
}

func summary(faults []*fault, jobs []*job) string {
	kinds, modes, states, moved := tally{}, tally{}, tally{}, tally{}
	for _, f := range faults {
		kinds[string(f.kind)]++
	}
	var attempts, checkouts, witnessed, operations, open, logged int
	for _, j := range jobs {
		modes[string(j.mode)]++
		states[string(j.final.State)]++
		attempts += len(j.final.Attempts)
		if n := len(j.final.Attempts); n > 1 {
			moved[string(j.mode)] += n - 1
		}
		if j.checkout {
			checkouts++
		}
		witnessed += len(j.starts)
		operations += len(j.history.operations)
		open += len(j.history.open)
		for _, log := range j.followed {
			logged += log.stdout.Len() + log.stderr.Len()
		}
	}
	return fmt.Sprintf("%d faults (%v). %d runs (%v), %d of them from a checkout, ended as %v. %d attempts, with %d starts witnessed; moved: %v. "+
		"%v of logs followed live. %d operations checked for linearizability, %d of them open.",
		len(faults), kinds, len(jobs), modes, checkouts, states, attempts, witnessed, moved, policy.Size(logged), operations, open)
}
