//go:build linux

package chaos

import (
	"context"
	"flag"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cloopd/cloopd/test/rig"
)

var soakTime = flag.Duration("soak", 3*time.Minute, "how long TestSoak keeps up load and faults")

// TestSoak wants all that a node uses to come back to its level. Kills come first, and may leave things on the machine.
// The faults after them spare the daemons, so that what leaks inside one adds up.
func TestSoak(t *testing.T) {
	c := newCluster(t)
	random := rand.New(rand.NewPCG(*seed, 0))
	sundries := newSundries(c)
	jobs, faults := 0, 0
	stress := func(d time.Duration, kills bool) {
		defer sundries.keepUp()()
		done, _ := underLoad(c, func(yield func([]*fault) bool) {
			for began := time.Now(); time.Since(began) < d; {
				next := round(random, len(c.machines))
				for _, f := range next {
					if !kills && slices.Contains([]faultKind{killDaemon, killAll, powerCut}, f.kind) {
						f.kind, f.victims = freeze, f.victims[:min(len(f.victims), 1)]
					}
				}
				if faults += len(next); !yield(next) {
					return
				}
			}
		})
		jobs += len(done)
	}
	fresh := c.levels()
	stress(*soakTime/3, true)
	stress(*soakTime/6, false)
	checkLeftovers(c)
	time.Sleep(40 * time.Second) // connections that were made on demand close
	warm := c.levels()
	stress(*soakTime/2, false)
	checkLeftovers(c)
	t.Logf("%d faults, %d jobs that were followed, and %d other runs that succeeded", faults, jobs, sundries.tally())
	c.checkLevels(fresh, warm)
}

// sundries are short runs, by their flags, that use what the users' jobs do not.
type sundries struct {
	*cluster
	succeeded map[string]*atomic.Int64
}

func newSundries(c *cluster) *sundries {
	s := &sundries{c, map[string]*atomic.Int64{}}
	for _, flags := range []string{"--write-back none", "--memory 64m --pids 50 --cpus 1", "--network public --direct", "--network registries", "--project secrets", "--output made --disk 1g --timeout 1h"} {
		s.succeeded[flags] = new(atomic.Int64)
	}
	a := c.machines[0]
	a.CLI("secret", "add", "TOKEN", "--kind", "env").Input("a value to keep from the logs").OK()
	a.CLI("secret", "grant", "TOKEN", "--project", "secrets").OK()
	return s
}

// keepUp submits each kind again and again, until stop is called. A fault may make any of them fail.
func (s *sundries) keepUp() (stop func()) {
	ctx, cancel := context.WithCancel(s.t.Context())
	var submitters sync.WaitGroup
	for flags, succeeded := range s.succeeded {
		repo := rig.TempDir(s.t)
		rig.Sh(s.t, repo, "git init -q; seq 1000 >numbers; git add -A; git commit -qm first")
		args := slices.Concat([]string{"run", "--lost-after", "1s", "--on-lost", "fail"}, strings.Fields(flags), []string{"--", "sh", "-c", `echo "$TOKEN"; date +%N >made`})
		submitters.Go(func() {
			for pause(ctx, 500*time.Millisecond) {
				if s.machines[rand.IntN(voters)].CLI(args...).In(repo).Run() == nil {
					succeeded.Add(1)
				}
			}
		})
	}
	return func() {
		cancel()
		submitters.Wait()
	}
}

func (s *sundries) tally() (total int64) {
	for flags, succeeded := range s.succeeded {
		if total += succeeded.Load(); succeeded.Load() == 0 {
			s.t.Errorf("no run with %s succeeded", flags)
		}
	}
	return total
}
