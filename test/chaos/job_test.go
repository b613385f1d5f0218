//go:build linux

package chaos

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/cloopd/cloopd/node/api"
	"github.com/cloopd/cloopd/policy"
)

// workload prints what expectedLog predicts, but for a first line that tells its starts apart.
// After each tick's output it appends a heartbeat to the witness file.
const workload = `name=$0 ticks=$1 bulk=$2 witness=$3
exec 3>&2 2>/dev/null
read -r now _ </proc/uptime
start=$$@$now
beat() { read -r now _ </proc/uptime; echo "$CLOOP_ATTEMPT $CLOOP_NODE $start $1 $now" >>"$witness"; }
beat 0
echo "$start"
input= heir_of=0
[ ! -e input ] || read -r input <input
[ ! -e result ] || read -r heir_of _ <result
echo "$CLOOP_ATTEMPT $input" >result
echo "$name $CLOOP_RUN $CLOOP_ATTEMPT $CLOOP_NODE input=$input heir_of=$heir_of"
i=0
while [ $i -lt $ticks ]; do
	i=$((i + 1))
	[ $((i % 8)) != 1 ] || seq $bulk
	echo "out $CLOOP_ATTEMPT $i"
	echo "err $CLOOP_ATTEMPT $i" >&3
	beat $i
	sleep 0.25
done
exit $((10 + CLOOP_ATTEMPT))`

const (
	tick       = 250 * time.Millisecond
	fenceLease = 3 * time.Second
)

// exitCode differs between attempts, so that a result shows whose it is.
func exitCode(attempt int) int { return 10 + attempt }

// job is one submission, with all that was seen of it.
type job struct {
	*user
	name        string
	mode        policy.OnLost
	ticks, bulk int
	checkout    bool
	// A job that is not witnessed runs in a sandbox, from where it cannot write to the host.
	witnessed bool
	// stop is empty for a job that is left to end by itself.
	stop policy.Signal
	// stopWhen returns true when the stop is due.
	stopWhen func(context.Context) bool

	request api.RunRequest
	history history
	// id is set once the run is acknowledged.
	id string
	// followed has the log of each attempt as it arrived live.
	followed []*streams
	// final and starts are read after the last fault.
	final  *api.Run
	starts []*start
}

type streams struct{ stdout, stderr bytes.Buffer }

func pick[T any](r *rand.Rand, choices ...T) T { return choices[r.IntN(len(choices))] }

func (u *user) newJob() *job {
	r := u.random
	j := &job{
		user: u, name: fmt.Sprintf("%s-%d", u.name, len(u.jobs)), checkout: r.IntN(3) == 0, witnessed: r.IntN(4) > 0,
		mode:  pick(r, policy.OnLostRetry, policy.OnLostResume, policy.OnLostFence, policy.OnLostWait, policy.OnLostFail),
		ticks: pick(r, 0, 1, 2, 4, 8, 24, 40), bulk: pick(r, 1, 100, 30_000),
		stop: pick(r, "", "", "", "", "", "", policy.Terminate, policy.Kill),
	}
	stopAfter := between(r, 0, time.Duration(j.ticks+1)*tick)
	j.stopWhen = func(ctx context.Context) bool { return pause(ctx, stopAfter) }
	u.jobs = append(u.jobs, j)
	return j
}

// witness is the file that a witnessed job's heartbeats go to.
func (j *job) witness() string { return j.home.Mesh.Dir + "/" + j.name + ".beats" }

func (j *job) spec() policy.Spec {
	spec := policy.Spec{OnLost: j.mode, LostAfter: policy.Duration(time.Second)}
	if j.mode == policy.OnLostFence {
		spec.LostAfter = policy.Duration(fenceLease)
	}
	witness := os.DevNull
	if j.witnessed {
		spec.Driver, witness = policy.DriverProcess, j.witness()
	}
	spec.Argv = []string{"sh", "-ec", workload, j.name, strconv.Itoa(j.ticks), strconv.Itoa(j.bulk), witness}
	return spec
}

// input is what the job finds in the uncommitted file of that name.
func (j *job) input() string {
	if j.checkout {
		return j.name
	}
	return ""
}

// expectedLog returns what an attempt has written after its first line and so many ticks.
func (j *job) expectedLog(a api.Attempt, ticks int) *streams {
	heirOf := 0
	for _, earlier := range j.final.Attempts[:a.Number-1] {
		if earlier.Checkpointed {
			heirOf = earlier.Number
		}
	}
	var bulk strings.Builder
	for n := 1; n <= j.bulk; n++ {
		bulk.WriteString(strconv.Itoa(n) + "\n")
	}
	log := new(streams)
	fmt.Fprintf(&log.stdout, "%s %s %d %s input=%s heir_of=%d\n", j.name, j.id, a.Number, a.Node, j.input(), heirOf)
	for i := 1; i <= ticks; i++ {
		if i%8 == 1 {
			log.stdout.WriteString(bulk.String())
		}
		fmt.Fprintf(&log.stdout, "out %d %d\n", a.Number, i)
		fmt.Fprintf(&log.stderr, "err %d %d\n", a.Number, i)
	}
	return log
}

// fail fails the test, with the job's story.
func (j *job) fail(err error) {
	j.t.Helper()
	var story []byte
	if j.final != nil {
		story, _ = json.Marshal(j.final.Attempts) // plain data
	}
	j.t.Errorf("job %s, run %s, --on-lost %s: %v\n%s", j.name, j.id, j.mode, err, story)
	j.verdicts.Store(j.name, fmt.Sprintf("%.300v", err))
}
