package consensus

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cloopd/cloopd/policy"
)

func TestOnlyTheCurrentClaimFinishesARun(t *testing.T) {
	l := newLone(t)
	l.do(submit("r"), claim("r", 1, "b"))
	l.do(claim("r", 2, "c"))
	old, thief, outdated := l.ref("r", 1), l.ref("r", 2), l.ref("r", 2)
	thief.Node, outdated.Claim = "b", old.Claim
	l.refuse(finish(thief, 1), "not this node's")
	l.refuse(finish(outdated, 1), "no longer holds")
	l.refuse(Command{Lose: &Lose{old, "again"}}, "no longer holds")
	l.refuse(Command{Checkpoint: &Checkpoint{AttemptRef: old}}, "no longer holds")
	l.do(finish(old, 1))
	if r := l.expect("r", policy.Running, 2); r.Attempts[0].Outcome == nil || l.held("b") != "r" {
		t.Error("what the superseded attempt made is not kept")
	}
	l.do(finish(l.ref("r", 2), 7), finish(l.ref("r", 2), 8))
	l.refuse(claim("r", 3, "b"), "does not wait")
	if r := l.expect("r", policy.Exited, 2); *r.ExitCode != 7 {
		t.Errorf("exit code %d, want 7", *r.ExitCode)
	}
}

func TestCapIsDecidedInTheClaimsEntry(t *testing.T) {
	l := newLone(t)
	for retries := range 11 {
		id := fmt.Sprint("r", retries)
		l.do(set("max-retries", fmt.Sprint(retries)), submit(id))
		for attempt := 1; attempt <= retries+2; attempt++ {
			l.do(claim(id, attempt, "b"))
		}
		l.expect(id, policy.Lost, retries+1)
	}
}

func TestQuarantineHoldsUntilReleased(t *testing.T) {
	l := newLone(t)
	l.do(submit("r"), claim("r", 1, "a"), claim("r", 2, "b"), claim("r", 3, "c"))
	l.reopen()
	l.expect("r", policy.Quarantined, 2)
	l.refuse(claim("r", 3, "c"), "does not wait")
	release := Command{Release: &Release{"r", 2}}
	l.do(release, claim("r", 3, "c"), claim("r", 4, "a"), claim("r", 5, "b"), release)
	l.expect("r", policy.Quarantined, 4)
}

func TestStop(t *testing.T) {
	l := newLone(t)
	l.do(submit("g", "x", "y"), claim("g-1", 1, "b"), stop(policy.Terminate, "g-1", "g-2"), stop(policy.Interrupt, "g-1"))
	l.expect("g-1", policy.Running, 1)
	l.do(claim("g-1", 2, "c"))
	for _, r := range []*policy.Run{l.expect("g-1", policy.Killed, 1), l.expect("g-2", policy.Killed, 0)} {
		if *r.ExitCode != 143 {
			t.Errorf("%s: exit code %d, want 143", r.ID, *r.ExitCode)
		}
	}
}

func TestSubmitRefusals(t *testing.T) {
	l := newLone(t)
	named := func(id, owner string) Command {
		cmd := submit(id)
		cmd.Submit.Order.Project = policy.Project{ID: owner, Name: "site", OwnerName: owner}
		return cmd
	}
	clash := submit("r")
	clash.Submit.Order.Key = "another"
	l.do(set("max-queued", "2"), named("r", "ana"))
	l.refuse(clash, "taken the ID")
	l.refuse(named("s", "bo"), "belongs to ana")
	l.refuse(submit("g", "x", "y"), "limit of 2")
}

func TestInvites(t *testing.T) {
	l := newLone(t)
	l.do(invite("once", 1, true), invite("late", 1, false), invite("void", 0, false))
	twin := join("once", "d")
	twin.Join.Name = "b"
	l.refuse(twin, "already has a node named b")
	twin.Join.Rename = true
	l.do(twin, twin)
	if n := l.Roster().Node("d"); n.Name != "b-2" || !n.Promoted || n.Role != policy.Worker {
		t.Errorf("joined as %+v", n)
	}
	l.refuse(join("once", "e"), "already used, by b-2")
	l.refuse(join("foreign", "e"), "does not know")
	l.refuse(join("void", "e"), "does not know")
	l.refuse(Command{Remove: &RemoveNode{"d"}}, "still trusted")
	l.do(Command{Remove: &RemoveNode{"c"}})
	l.refuse(join("late", "c"), "was removed")
	l.now = dawn.Add(time.Hour)
	l.refuse(join("late", "e"), "expired")
	l.now = dawn // a leader whose clock is behind
	l.refuse(join("late", "e"), "expired")
}

func TestHoldingsFollowCopies(t *testing.T) {
	l := newLone(t)
	expect := func(want string) {
		t.Helper()
		if got := strings.Join([]string{l.held("a"), l.held("b"), l.held("c"), l.held(Scarce)}, ","); got != want {
			t.Fatalf("a, b, c and scarce have %q, want %q", got, want)
		}
	}
	l.do(submit("r"), claim("r", 1, "b"))
	expect("r,,,r")
	l.do(Command{Copies: &Copies{Run: "r", Add: []policy.NodeID{"b", "stranger"}}})
	expect("r,r,,")
	l.do(Command{Checkpoint: &Checkpoint{l.ref("r", 1), policy.File{Name: "checkpoint-1"}, []policy.NodeID{"b", "c"}}})
	expect("r,r,r,")
	l.do(finish(l.ref("r", 1), 0))
	expect("r,r,,r")
	l.do(Command{Expire: &Expire{Runs: []string{"r"}}})
	expect(",,,")
}

func TestRetention(t *testing.T) {
	l := newLone(t)
	l.do(set("retain-runs", "2"), set("retain-for", "1h"), submit("live"), submit("g", "x", "y"), submit("r"), stop(policy.Kill, "g-2", "r", "g-1"))
	expire := func(after time.Duration, want ...string) {
		t.Helper()
		cmd := must(l.Expired(dawn.Add(after), 100))
		if cmd == nil || !slices.Equal(cmd.Runs, want) {
			t.Fatalf("got %+v, want %v", cmd, want)
		}
		l.do(Command{Expire: cmd})
		if again := must(l.Expired(dawn.Add(after), 100)); again != nil {
			t.Fatalf("retention never ends: %+v", again)
		}
	}
	expire(0, "g-2")
	l.reopen()
	if members := must(l.Members("g", must(l.Group("g")))); len(members) != 1 || members[0].Item != "x" || members[0].Order == nil {
		t.Errorf("the group has %+v", members)
	}
	expire(2*time.Hour, "r", "g-1")
	if must(l.Group("g")) != nil {
		t.Error("the group outlives its runs")
	}
	l.expect("live", policy.Queued, 0)
	l.do(set("retain-audit-rows", "100"))
	for i := range 600 {
		l.do(Command{Refusal: &Refusal{Key: fmt.Sprint(i)}})
	}
	l.verifyAudit()
	expire(0)
	if l.verifyAudit(); must(l.AuditRow(1)) != nil {
		t.Error("the first audit row is still there")
	}
}

func TestHistoryAcrossPages(t *testing.T) {
	l := newLone(t)
	l.do(submit("ab", make([]string, 300)...), submit("abc"), submit("b"))
	for n := 1; n <= 300; n++ {
		l.do(stop(policy.Kill, policy.MemberID("ab", n)))
	}
	runs := must(l.Finished(&policy.Caller{User: "ana", Node: "a"}, policy.Killed, 299))
	if len(runs) != 299 || runs[0].ID != "ab-300" || runs[298].ID != "ab-2" || len(must(l.Finished(&policy.Caller{User: "bo", Node: "a"}, "", 9))) != 0 {
		t.Errorf("got %d runs, from %s", len(runs), runs[0].ID)
	}
	for prefix, want := range map[string]string{"a": "ab abc", "abc": "abc", "b": "b", "c": ""} {
		if got := strings.Join(slices.Sorted(slices.Values(must(l.Matching(prefix)))), " "); got != want {
			t.Errorf("%q matches %q, want %q", prefix, got, want)
		}
	}
}

func TestLookupsSurviveARestart(t *testing.T) {
	l, kept := newLone(t), submit("r")
	kept.Submit.Order.Spec.Workspace = policy.Workspace{Kind: policy.WorkspaceKept}
	kept.Submit.Order.Project.Name, kept.Submit.Order.Project.Owner = "site", "ana@a"
	l.do(kept, claim("r", 1, "b"), submit("g", "x", "y"), invite("open", 1, false))
	l.reopen()
	got := fmt.Sprintln(must(l.Last(kept.Submit.Order.Caller)), must(l.Order("r")).Key, must(l.Order("g")).Key, must(l.Order("none")),
		l.Projects()["site"].ID, l.KeptOn(), l.Count(policy.Queued))
	if want := "g key-r key-g <nil> p map[p:b] 2\n"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
	join := &Join{Fingerprint: "open", Node: "new"}
	before := l.CheckJoin(join, l.Elapsed())
	if l.do(Command{EndInvites: true}); before != nil || l.CheckJoin(join, l.Elapsed()) == nil {
		t.Errorf("an invite gave %v while it was open, or works after its end", before)
	}
	if l.do(Command{Remove: &RemoveNode{"b"}}); len(l.KeptOn()) > 0 {
		t.Error("a kept workspace is still on a removed node")
	}
}

func TestEntryFromANewerBuildIsNotApplied(t *testing.T) {
	l := newLone(t)
	was := l.position()
	if _, err := l.applyEntry(was.Index+1, &entry{Version: entryVersion + 1}); err == nil || l.position() != was {
		t.Errorf("got %v", err)
	}
}
