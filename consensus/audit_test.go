package consensus

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/cloopd/cloopd/policy"
)

func TestAuditFindsWhatItsFilterMatches(t *testing.T) {
	l := newLone(t)
	actors := []string{"ana@a", "ana", "anabel@a", `<"é>@b`}
	l.do(set("retain-audit-rows", "1100"))
	for i := range 600 {
		l.now = dawn.Add(time.Duration(i/7) * time.Second)
		id := fmt.Sprint("r", i)
		first := submit(id, make([]string, i%2)...)
		first.Actor = actors[i%len(actors)]
		l.do(first, stop(policy.Kill, id, policy.MemberID(id, 1)))
	}
	l.do(Command{Expire: &Expire{AuditUpTo: 100}})
	rows := func(f policy.AuditFilter, newestFirst bool, keep func(*policy.AuditRow) bool) (seqs []uint64) {
		check(l.Audit(f, newestFirst, func(row *policy.AuditRow) (bool, error) {
			if keep(row) {
				seqs = append(seqs, row.Seq)
			}
			return true, nil
		}))
		return seqs
	}
	moment := rapid.OneOf(rapid.Just(time.Time{}), rapid.Map(rapid.IntRange(-1, 90), func(n int) time.Time { return dawn.Add(time.Duration(n) * time.Second) }))
	text := func(some ...string) *rapid.Generator[string] {
		return rapid.OneOf(rapid.Just(""), rapid.SampledFrom(some))
	}
	rapid.Check(t, func(t *rapid.T) {
		f := policy.AuditFilter{Actor: text(append(actors, `<"é>`)...).Draw(t, "actor"), Action: text("run", "run.submit", "mesh").Draw(t, "action"),
			Target: text("r59", "r599", "r599-1").Draw(t, "target"), Since: moment.Draw(t, "since"), Until: moment.Draw(t, "until")}
		for _, f := range []policy.AuditFilter{f, {Actor: f.Actor}, {Target: f.Target}, {Since: f.Since, Until: f.Until}} {
			newestFirst := rapid.Bool().Draw(t, "newest first")
			got, want := rows(f, newestFirst, func(*policy.AuditRow) bool { return true }), rows(policy.AuditFilter{}, newestFirst, f.Match)
			if !slices.Equal(got, want) {
				t.Fatalf("%+v: got rows %v, want %v", f, got, want)
			}
		}
	})
}
