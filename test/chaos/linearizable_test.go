//go:build linux

package chaos

import (
	"cmp"
	"fmt"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/anishathalye/porcupine"

	"github.com/cloopd/cloopd/node/api"
	"github.com/cloopd/cloopd/policy"
	"github.com/cloopd/cloopd/test/rig"
)

// view is what an answer says of a run. The zero value says that there is none.
type view struct {
	id      string
	version uint64
	state   policy.RunState
	// story has the claims, the exit code and the accepted result.
	story   string
	stopped bool
}

func viewOf(run *api.Run) view {
	var story []string
	for _, a := range run.Attempts {
		story = append(story, a.Claim+"@"+a.Node)
	}
	if run.ExitCode != nil {
		story = append(story, fmt.Sprint("exit ", *run.ExitCode))
	}
	if result := run.Result(); result != nil {
		story = append(story, fmt.Sprintf("result %.12s", policy.Digest(result.Outcome)))
	}
	return view{run.ID, run.Version, run.State, strings.Join(story, ", "), run.Stop != nil}
}

// register is the model of one idempotency key. The mesh moves a run on by itself, so a read may
// show any later version, but none that is earlier, none after the end, and only one of each.
type register struct {
	submitted, stopAsked bool
	id                   string
	last                 view
}

func (r register) step(kind opKind, v view) (bool, register) {
	if v.id != "" && r.id != "" && v.id != r.id {
		return false, r
	}
	r.id = cmp.Or(r.id, v.id)
	switch {
	case kind == opSubmit:
		r.submitted = true
		return true, r
	case kind == opStop:
		r.stopAsked = true
		return r.submitted, r
	case v.id == "" || !r.submitted:
		return v.id == "" && !r.submitted, r
	}
	last := r.last
	r.last = v
	switch {
	case last.id != "" && last.state.Final():
		return v == last, r
	case v.stopped && !r.stopAsked, last.stopped && !v.stopped:
		return false, r
	case r.stopAsked && !v.stopped && !v.state.Final(): // only a run that had ended ignores a stop
		return false, r
	}
	return v.version > last.version || v.version == last.version && v.state == last.state && v.story == last.story, r
}

func linearize(operations []porcupine.Operation) porcupine.CheckResult {
	return porcupine.CheckOperationsTimeout(porcupine.Model{
		Init: func() any { return register{} },
		Step: func(state, kind, v any) (bool, any) { return state.(register).step(kind.(opKind), v.(view)) },
	}, operations, rig.Patience)
}

// checkHistory checks one run's operations. Linearizability is local, so the whole history has it if each run's does.
func checkHistory(j *job) error {
	operations := j.history.operations
	verdict := linearize(operations)
	if verdict == porcupine.Ok {
		return nil
	}
	var text strings.Builder
	for _, op := range operations {
		since := func(at int64) time.Duration { return time.Duration(at - operations[0].Call).Round(time.Millisecond) }
		end := "open"
		if op.Return != math.MaxInt64 {
			end = since(op.Return).String()
		}
		fmt.Fprintf(&text, "\n%v to %s: %s %v", since(op.Call), end, op.Input, op.Output)
	}
	return fmt.Errorf("its history is not linearizable (%s):%s", verdict, &text)
}

func TestModel(t *testing.T) {
	type op = porcupine.Operation
	read := func(version uint64, state policy.RunState, story string, stopped bool) op {
		return op{Input: opRead, Output: view{"r", version, state, story, stopped}}
	}
	submit, stop := op{Input: opSubmit, Output: view{id: "r"}}, op{Input: opStop, Output: view{id: "r"}}
	openStop := op{Input: opStop, Output: view{}, Return: math.MaxInt64}
	running, stopping := read(2, policy.Running, "a", false), read(2, policy.Running, "a", true)
	exited := read(3, policy.Exited, "a", false)
	for name, c := range map[string]struct {
		want    porcupine.CheckResult
		history []op
	}{
		"a plain run":            {porcupine.Ok, []op{submit, running, submit, exited, exited}},
		"a stop that is late":    {porcupine.Ok, []op{submit, running, stop, exited}},
		"an open stop lands":     {porcupine.Ok, []op{submit, openStop, running, stopping}},
		"an open stop is lost":   {porcupine.Ok, []op{submit, openStop, running, running}},
		"a stop is lost":         {porcupine.Illegal, []op{submit, stop, running}},
		"a stop from nowhere":    {porcupine.Illegal, []op{submit, stopping}},
		"two runs for a key":     {porcupine.Illegal, []op{submit, {Input: opSubmit, Output: view{id: "other"}}}},
		"a run is lost":          {porcupine.Illegal, []op{submit, {Input: opRead, Output: view{}}}},
		"a read goes back":       {porcupine.Illegal, []op{submit, running, read(1, policy.Queued, "", false)}},
		"two claims, one number": {porcupine.Illegal, []op{submit, running, read(2, policy.Running, "b", false)}},
		"a second result":        {porcupine.Illegal, []op{submit, exited, read(4, policy.Exited, "b", false)}},
	} {
		for i := range c.history {
			c.history[i].Call, c.history[i].Return = int64(2*i), max(c.history[i].Return, int64(2*i+1))
		}
		if got := linearize(c.history); got != c.want {
			t.Errorf("%s: got %s, want %s", name, got, c.want)
		}
	}
}
