package policy

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

// seatsOf reads one word a node, named n0, n1 and so on. V, S or W is its role; r marks it roaming,
// x silent, d dead and - demoted. The first is the leader.
func seatsOf(words string) (seats []Seat) {
	for i, word := range strings.Fields(words) {
		name, role := fmt.Sprint("n", i), map[byte]Role{'V': Voter, 'S': Standby, 'W': Worker}[word[0]]
		has := func(marks string) bool { return strings.ContainsAny(word, marks) }
		node := &Node{ID: NodeID(name), Name: name, Role: role, Promoted: !has("W-"), Facts: Facts{Roaming: has("r")}}
		seats = append(seats, Seat{Node: node, Leader: i == 0, Alive: !has("xd"), Dead: has("d"), HasLog: !has("xd"), CaughtUp: !has("xd")})
	}
	return seats
}

// settle applies changes until there are none, checks each, and returns the roles as letters with the leader starred.
func settle(t rapid.TB, seats []Seat) string {
	for range 40 {
		op, id := NextVoterChange(seats)
		if op == NoChange {
			var roles []string
			for _, s := range seats {
				roles = append(roles, strings.ToUpper(string(s.Role[:1]))+map[bool]string{true: "*"}[s.Leader])
			}
			return strings.Join(roles, " ")
		}
		s := &seats[slices.IndexFunc(seats, func(s Seat) bool { return s.ID == id })]
		if op == HandOver {
			for i := range seats {
				seats[i].Leader = seats[i].ID == id
			}
		}
		s.Role = map[VoterOp]Role{AddStandby: Standby, GiveVote: Voter, TakeVote: Standby, DropStandby: Worker, HandOver: s.Role}[op]
		if spare(votersOf(seats)) < 0 || op == GiveVote && !s.CaughtUp || s.Leader && (s.Role != Voter || !s.Alive) {
			t.Fatalf("change %d of %s is unsafe", op, id)
		}
	}
	t.Fatal("the voters never settle")
	return ""
}

func TestVotersSettle(t *testing.T) {
	for from, want := range map[string]string{
		"V S W":         "V* S W",
		"V S S":         "V* V V",
		"V S S S S S S": "V* V V V V S S",
		"V V Vx S":      "V* V V S",
		"V V Vd S":      "V* V S V",
		"V V Vd":        "V* V V",
		"V V Vr S":      "V* V S V",
		"Vr V V":        "V V* V",
		"Vr S":          "S V*",
		"Vr Sr Sr":      "V* V V",
		"V Vr Vr":       "V* S S",
		"V- V V":        "W V* S",
		"V- S":          "W V*",
	} {
		if got := settle(t, seatsOf(from)); got != want {
			t.Errorf("%s became %s, want %s", from, got, want)
		}
	}
}

func TestVotersConverge(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		words := oneOf(t, "leader", "V", "Vr", "V-")
		for range rapid.IntRange(0, 9).Draw(t, "others") {
			words += " " + oneOf(t, "role", "V", "S", "W") + oneOf(t, "kind", "", "", "r") + oneOf(t, "state", "", "", "", "", "x", "d", "-")
		}
		seats := seatsOf(words)
		for i := range seats {
			seats[i].Promoted = seats[i].Promoted || seats[i].Role == Worker && rapid.Bool().Draw(t, "promoted")
		}
		if spare(votersOf(seats)) < 0 || !seats[0].Promoted && CheckLeave(seats, seats[0].Node) != nil {
			t.Skip("the mesh cannot be in this state")
		}
		got, voters := settle(t, seats), votersOf(seats)
		if len(voters)%2 == 0 || len(voters) > maxVoters {
			t.Fatalf("%s became %s", words, got)
		}
		steadyStandby := slices.ContainsFunc(seats, func(s Seat) bool { return s.Role == Standby && s.Alive && !s.Facts.Roaming })
		allAlive := !slices.ContainsFunc(voters, func(s Seat) bool { return !s.Alive })
		for _, s := range voters {
			if steadyStandby && (s.Dead || s.Facts.Roaming) || allAlive && !s.Promoted {
				t.Fatalf("%s became %s, and %s still votes", words, got, s.Name)
			}
		}
	})
}

func TestCheckLeave(t *testing.T) {
	for words, want := range map[string]string{
		"V": "only voter", "V W": "only voter", "V Sx": "only voter", "V V- V-": "only voter", "V V Vx": "misses n2",
		"V S": "", "V V V": "", "V V Vx S": "", "S V": "",
	} {
		seats := seatsOf(words)
		if err := CheckLeave(seats, seats[0].Node); (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", words, err, want)
		}
	}
}

func TestTolerance(t *testing.T) {
	for words, want := range map[string]string{
		"V Wr":      "0 two more trusted nodes would raise that: cloopd invite --voter",
		"V S W":     "0 one more trusted node would raise that: cloopd node promote n2",
		"V V V":     "1 two more trusted nodes would raise that: cloopd invite --voter",
		"V Vx Vx":   "0 bring n1 back, or add a trusted node to replace it: cloopd invite --voter",
		"V V V V V": "2 ",
	} {
		if failures, advice := Tolerance(seatsOf(words)); fmt.Sprint(failures, " ", advice) != want {
			t.Errorf("%s: got %d %s, want %s", words, failures, advice, want)
		}
	}
}
