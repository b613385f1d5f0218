package consensus

import (
	"encoding/json"
	"flag"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/raft"
	"go.etcd.io/bbolt"
	"pgregory.net/rapid"

	"github.com/cloopd/cloopd/policy"
)

// TestMain makes the property tests repeatable. Flags on the command line still win.
func TestMain(m *testing.M) {
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "40", "rapid.nofailfile": "true"} {
		check(flag.Set(name, value))
	}
	os.Exit(m.Run())
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](v T, err error) T {
	check(err)
	return v
}

var dawn = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

func startOn(name string) Start {
	return Start{Self: policy.Node{ID: policy.NodeID(name), Name: name}, Actor: "root@" + name, Now: dawn}
}

// lone is a State that is given entries without Raft. It starts with voter a and workers b and c.
type lone struct {
	*State
	t   rapid.TB
	dir string
	now time.Time
}

func foundLone(t rapid.TB, parent string) *lone {
	l := &lone{t: t, dir: filepath.Join(parent, "raft"), now: dawn}
	check(Found(l.dir, startOn("a")))
	l.open()
	l.do(invite("first", 2, false), join("first", "b"), join("first", "c"))
	return l
}

func newLone(t *testing.T) *lone {
	l := foundLone(t, t.TempDir())
	t.Cleanup(func() { check(l.close()) })
	return l
}

func (l *lone) open() {
	l.State = must(openState(filepath.Join(l.dir, stateFile)))
	l.store.db.NoSync = true
}

func (l *lone) reopen() {
	check(l.close())
	l.open()
}

func (l *lone) position() Position {
	at, _ := l.Position()
	return at
}

// apply applies the commands as the next entry, through its encoding.
func (l *lone) apply(commands ...Command) []Result {
	data := must(json.Marshal(entry{entryVersion, l.now, commands}))
	return must(l.applyLog(&raft.Log{Index: l.position().Index + 1, Type: raft.LogCommand, Data: data}))
}

func (l *lone) do(commands ...Command) {
	l.t.Helper()
	for i, result := range l.apply(commands...) {
		if result.Err != nil {
			l.t.Fatalf("command %d: %v", i, result.Err)
		}
	}
}

func (l *lone) refuse(cmd Command, want string) {
	l.t.Helper()
	if err := l.apply(cmd)[0].Err; err == nil || !strings.Contains(err.Error(), want) {
		l.t.Fatalf("got %v, want %q", err, want)
	}
}

// expect checks a run's state and its number of attempts.
func (l *lone) expect(id string, state policy.RunState, attempts int) *policy.Run {
	l.t.Helper()
	r := must(l.Run(id))
	if r == nil || r.State != state || len(r.Attempts) != attempts {
		l.t.Fatalf("got %+v, want %s with %d attempts", r, state, attempts)
	}
	return r
}

// ref names an attempt with the claim that it has now, if it exists.
func (l *lone) ref(id string, attempt int) AttemptRef {
	ref := AttemptRef{Run: id, Attempt: attempt}
	if r := must(l.Run(id)); r != nil && r.Attempt(attempt) != nil {
		ref.Node, ref.Claim = r.Attempt(attempt).Node, r.Attempt(attempt).Claim
	}
	return ref
}

// held lists the runs that a node holds data of.
func (l *lone) held(node policy.NodeID) string {
	var ids []string
	check(l.Holdings(node, "", func(h *Holding) (bool, error) {
		ids = append(ids, h.Run)
		return true, nil
	}))
	return strings.Join(ids, " ")
}

func (l *lone) verifyAudit() {
	l.t.Helper()
	var chain policy.AuditCheck
	check(l.Audit(policy.AuditFilter{}, false, func(row *policy.AuditRow) (bool, error) { return true, chain.Next(*row) }))
	if err := chain.End(l.position().Audit); err != nil {
		l.t.Fatal(err)
	}
}

// contents returns every stored record, without the position in the log.
func contents(s *State) map[key]string {
	check(s.store.flush())
	records := map[key]string{}
	check(s.store.view(func(tx *bbolt.Tx) error {
		return tx.ForEach(func(bucket []byte, b *bbolt.Bucket) error {
			return b.ForEach(func(name, value []byte) error {
				records[key{string(bucket), string(name)}] = string(value)
				return nil
			})
		})
	}))
	m := *must(get[meta](&s.store, bucketMeta, bucketMeta))
	m.Applied, m.Time = 0, time.Time{}
	records[key{bucketMeta, bucketMeta}] = string(must(json.Marshal(m)))
	return records
}

func invite(name string, uses int, voter bool) Command {
	return Command{Invite: &Invite{Fingerprint: name, Uses: uses, Voter: voter, Expires: dawn.Add(time.Hour)}}
}

func join(invite, name string) Command {
	return Command{Join: &Join{Fingerprint: invite, Node: policy.NodeID(name), Name: name}}
}

// submit makes a run, or with items a group, whose input is on a.
func submit(id string, items ...string) Command {
	workspace := policy.Workspace{Kind: policy.WorkspaceCheckout, Source: &policy.Source{Commit: strings.Repeat("1", 40)}}
	return Command{Actor: "ana@a", Submit: &Submit{ID: id, Items: items, InputHolders: []policy.NodeID{"a"}, Order: policy.Order{
		Key: "key-" + id, Caller: policy.Caller{User: "ana", Node: "a"}, Project: policy.Project{ID: "p"},
		Spec: must(policy.Spec{Argv: []string{"true"}, Workspace: workspace}.Complete()),
	}}}
}

// claim replaces the attempt before, if that is current.
func claim(id string, attempt int, node policy.NodeID) Command {
	return Command{Claim: &Claim{Run: id, Attempt: attempt, Node: node, Executor: "sandbox", Lost: "silence"}}
}

func finish(ref AttemptRef, code int) Command {
	outcome := policy.Outcome{State: policy.Exited, ExitCode: code, Files: []policy.File{{Name: policy.FileLog}}}
	return Command{Finish: &Finish{AttemptRef: ref, Outcome: outcome, Holders: []policy.NodeID{ref.Node}}}
}

func stop(signal policy.Signal, ids ...string) Command {
	return Command{Actor: "ana@a", Stop: &Stop{Runs: ids, Signal: signal}}
}

func set(name, value string) Command { return Command{Set: &Set{name, value}} }
