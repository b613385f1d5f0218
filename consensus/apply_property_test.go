package consensus

import (
	"fmt"
	"maps"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/cloopd/cloopd/policy"
)

func oneOf[T any](t *rapid.T, label string, values ...T) T {
	return rapid.SampledFrom(values).Draw(t, label)
}

var (
	someRuns  = []string{"r", "s", "g-1", "g-2"}
	someNodes = []policy.NodeID{"a", "b", "c", "d"}
)

// drawCommand makes a command of any kind, most often one that suits the state.
func drawCommand(t *rapid.T, l *lone) Command {
	id, node, attempts := oneOf(t, "run", someRuns...), oneOf(t, "node", someNodes...), 0
	if r := must(l.Run(id)); r != nil {
		attempts = len(r.Attempts)
	}
	ref, word := l.ref(id, attempts-oneOf(t, "behind", 0, 0, 1)), oneOf(t, "word", "1", "2")
	named, died, renamed := submit("s"), finish(ref, 0), join(word, string(node))
	named.Submit.Order.Project = policy.Project{ID: word, Name: "site"}
	named.Submit.Order.Spec.Workspace = policy.Workspace{Kind: policy.WorkspaceKept}
	died.Finish.Outcome.State = policy.Lost
	renamed.Join.Name, renamed.Join.Rename = "b", true
	commands := []Command{
		claim(id, attempts+1, node), claim(id, attempts+1, node), submit("r"), submit("g", "x", "y"), named, finish(ref, 7), died,
		{Lose: &Lose{ref, "gone"}},
		{Release: &Release{id, attempts}},
		{Checkpoint: &Checkpoint{ref, policy.File{Name: "checkpoint-" + word}, []policy.NodeID{node}}},
		{Copies: &Copies{Run: id, Piece: Piece{ref.Attempt, oneOf(t, "piece", "", "checkpoint-1")}, Add: someNodes[:2], Drop: []policy.NodeID{node}}},
		stop(oneOf(t, "signal", policy.Interrupt, policy.Kill), id),
		{Expire: &Expire{Runs: someRuns, AuditUpTo: l.position().Audit.Last / 2}},
		invite(word, 1, word == "2"), renamed, set("max-retries", word),
		{Report: &Report{Node: node, Facts: policy.Facts{Boot: word, Labels: map[string]string{}}, Away: word == "2"}},
		{Edit: oneOf(t, "edit", &EditNode{Node: node, Promote: true}, &EditNode{Node: node, Demote: true}, &EditNode{Node: node, Uncordon: true},
			&EditNode{Node: node, Hold: &policy.Hold{By: word}}, &EditNode{Node: node, Label: map[string]string{word: "v"}, Unlabel: []string{"1"}})},
		{Remove: &RemoveNode{node}},
		{Refusal: &Refusal{Key: word, Peer: "b"}},
	}
	return commands[rapid.IntRange(0, 1000*len(commands)).Draw(t, "kind")%len(commands)]
}

// One replica flushes after every command, and the other only when it is restarted.
func TestApplyingIsDeterministicIdempotentAndAudited(outer *testing.T) {
	rapid.Check(outer, func(t *rapid.T) {
		eager, lazy := foundLone(t, outer.TempDir()), foundLone(t, outer.TempDir())
		defer func() { check(eager.close()); check(lazy.close()) }()
		before := contents(eager.State)
		for range 80 {
			eager.now = eager.now.Add(oneOf(t, "tick", time.Second, 0, -time.Minute, time.Minute))
			lazy.now = eager.now
			cmd, was := drawCommand(t, eager), eager.position()
			for try := range 2 {
				a, b := eager.apply(cmd)[0], lazy.apply(cmd)[0]
				if fmt.Sprint(a.Err) != fmt.Sprint(b.Err) || policy.Digest(a.Runs) != policy.Digest(b.Runs) {
					t.Fatalf("the replicas answer %+v and %+v", a, b)
				}
				after, at := contents(eager.State), eager.position()
				changed := !maps.Equal(before, after)
				if changed && (try > 0 || a.Err != nil) || changed != (at.Audit.Last > was.Audit.Last) || at.Time.Before(was.Time) {
					t.Fatalf("try %d, error %v, changed %v: went from %+v to %+v", try, a.Err, changed, was, at)
				}
				before, was = after, at
			}
			if rapid.IntRange(0, 20).Draw(t, "restart") == 10 {
				lazy.reopen()
			}
			checkIndexes(t, eager)
		}
		if !maps.Equal(before, contents(lazy.State)) || policy.Digest(eager.Roster()) != policy.Digest(lazy.Roster()) || policy.Digest(eager.Live()) != policy.Digest(lazy.Live()) {
			t.Fatal("the replicas differ")
		}
		lazy.verifyAudit()
	})
}

// checkIndexes compares what is derived from the runs with the runs.
func checkIndexes(t *rapid.T, l *lone) {
	final, running, want := 0, 0, map[string]Holding{}
	for _, id := range someRuns {
		r := must(l.Run(id))
		if r == nil {
			continue
		}
		if r.State.Final() {
			final++
		} else if r.State == policy.Running {
			running++
		}
		for node, h := range holdings(r) {
			want[heldKey(node, id)] = h
		}
		for _, a := range r.Attempts[:max(len(r.Attempts)-1, 0)] {
			if a.Lost == "" {
				t.Fatalf("attempt %d of %s has a successor and was never lost", a.Number, id)
			}
		}
	}
	held := must(all[string, Holding](&l.store, bucketHeld))
	if !maps.EqualFunc(held, want, func(a *Holding, b Holding) bool { return *a == b }) {
		t.Fatalf("holdings are %v, want %v", held, want)
	}
	if listed := must(l.Finished(nil, "", 10)); len(listed) != final || l.position().Finished != final || len(l.Running()) != running {
		t.Fatalf("%d final and %d running, but the indexes have %d, %d and %d", final, running, len(listed), l.position().Finished, len(l.Running()))
	}
}
