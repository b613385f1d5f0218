package policy

import (
	"cmp"
	"slices"
	"strings"
)

const maxVoters = 5

// Seat is a node as the management of voters sees it.
type Seat struct {
	*Node
	Leader bool
	// Alive is true while it answers the leader. Dead is true once it has stayed away long enough to be replaced.
	Alive, Dead bool
	// HasLog is true if it is ready to take the log, and CaughtUp if it has it up to the present.
	HasLog, CaughtUp bool
}

// VoterOp is one change to Raft's configuration.
type VoterOp int

// The changes that NextVoterChange asks for.
const (
	NoChange   VoterOp = iota
	AddStandby         // start sending it the log
	GiveVote
	TakeVote
	DropStandby // stop sending it the log
	HandOver    // make it the leader
)

// NextVoterChange returns one step towards an odd number of voters, five at most, on the nodes
// that are most likely to stay. No step leaves the voters without a living majority.
func NextVoterChange(seats []Seat) (VoterOp, NodeID) {
	for _, s := range seats {
		switch {
		case s.Promoted && s.Role == Worker && s.HasLog:
			return AddStandby, s.ID
		case !s.Promoted && s.Role == Standby:
			return DropStandby, s.ID
		}
	}
	wanted := wantedVoters(seats)
	if len(wanted) == 0 {
		return NoChange, ""
	}
	for _, s := range wanted {
		if s.Role == Standby {
			return GiveVote, s.ID
		}
	}
	voters := votersOf(seats)
	slices.SortFunc(voters, func(a, b Seat) int { return trueFirst(!a.Alive, !b.Alive) })
	heir := slices.IndexFunc(wanted, func(s Seat) bool { return s.Alive && !s.Leader })
	for _, s := range voters {
		stays := slices.ContainsFunc(wanted, s.is)
		switch {
		case s.Leader && heir >= 0 && (!stays || s.Facts.Roaming && !wanted[heir].Facts.Roaming):
			return HandOver, wanted[heir].ID
		case !s.Leader && !stays && spare(slices.DeleteFunc(slices.Clone(voters), s.is)) >= 0:
			return TakeVote, s.ID
		}
	}
	return NoChange, ""
}

func (s Seat) is(other Seat) bool { return s.ID == other.ID }

func votersOf(seats []Seat) []Seat {
	return slices.DeleteFunc(slices.Clone(seats), func(s Seat) bool { return s.Role != Voter })
}

func count(seats []Seat, match func(Seat) bool) int {
	n := 0
	for _, s := range seats {
		if match(s) {
			n++
		}
	}
	return n
}

// wantedVoters returns the nodes that should vote, the best first.
func wantedVoters(seats []Seat) []Seat {
	able := slices.DeleteFunc(slices.Clone(seats), func(s Seat) bool {
		return !s.Promoted || s.Role == Worker || s.Role == Standby && (!s.Alive || !s.CaughtUp)
	})
	slices.SortFunc(able, func(a, b Seat) int {
		return cmp.Or(trueFirst(!a.Dead, !b.Dead), trueFirst(!a.Facts.Roaming, !b.Facts.Roaming),
			trueFirst(a.Role == Voter, b.Role == Voter), trueFirst(a.Alive, b.Alive), trueFirst(a.Leader, b.Leader),
			strings.Compare(a.Name, b.Name))
	})
	n := min(len(able), maxVoters)
	// Laptops leave together, so those that stay put must be a majority by themselves.
	if staying := count(able, func(s Seat) bool { return !s.Facts.Roaming }); staying > 0 {
		n = min(n, 2*staying-1)
	}
	if n%2 == 0 && n > 0 {
		n--
	}
	return able[:n]
}

// spare returns how many more of the voters can fail. It is negative without a quorum.
func spare(voters []Seat) int {
	return count(voters, func(s Seat) bool { return s.Alive }) - (len(voters)/2 + 1)
}

// CheckLeave refuses to take the trust from a node that the quorum cannot do without.
func CheckLeave(seats []Seat, leaver *Node) error {
	if leaver.Role != Voter {
		return nil
	}
	var rest []Seat
	var away []string
	for _, s := range seats {
		if s.ID == leaver.ID || !s.Promoted || s.Role != Voter && !s.Alive {
			continue
		}
		if rest = append(rest, s); !s.Alive {
			away = append(away, s.Name)
		}
	}
	switch {
	case len(rest) == 0:
		return Refuse(Conflict, "%s is the only voter, and the mesh would have no quorum without it", leaver.Name).
			Hint("cloopd node promote another node first")
	case spare(rest) < 0:
		return Refuse(Conflict, "the mesh would have no quorum without %s while it misses %s", leaver.Name, strings.Join(away, " and ")).
			Hint("bring %s back, or cloopd node remove %[1]s", away[0])
	}
	return nil
}

// Tolerance says how many voters can fail now without the loss of the quorum, and how to raise that.
func Tolerance(seats []Seat) (failures int, advice string) {
	voters := votersOf(seats)
	failures = max(spare(voters), 0)
	if i := slices.IndexFunc(voters, func(s Seat) bool { return !s.Alive }); i >= 0 {
		return failures, "bring " + voters[i].Name + " back, or add a trusted node to replace it: cloopd invite --voter"
	}
	lacking := len(voters) + 2 - count(seats, func(s Seat) bool { return s.Promoted && s.Alive })
	more := map[int]string{1: "one more trusted node", 2: "two more trusted nodes"}[lacking]
	worker := slices.IndexFunc(seats, func(s Seat) bool { return !s.Promoted && s.Alive && !s.Facts.Roaming })
	switch {
	case len(voters) >= maxVoters || more == "":
		return failures, ""
	case worker >= 0:
		return failures, more + " would raise that: cloopd node promote " + seats[worker].Name
	}
	return failures, more + " would raise that: cloopd invite --voter"
}
