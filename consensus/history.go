package consensus

import (
	"bytes"
	"encoding/json"
	"slices"
	"strings"
	"time"

	"github.com/cloopd/cloopd/policy"
)

// ending indexes a final run by when it ended, with enough to filter on without reading it.
type ending struct {
	Run    string `json:"run"`
	Caller string `json:"caller"`
	// Project and ProjectID are set for a named one.
	Project   string          `json:"project,omitempty"`
	ProjectID string          `json:"project_id,omitempty"`
	State     policy.RunState `json:"state"`
	Time      time.Time       `json:"time"`
}

// Finished returns up to limit final runs, the latest to end first. Unless reader is nil, they
// are those that it sees, and unless state is empty they are in it.
func (s *State) Finished(reader *policy.Caller, state policy.RunState, limit int) ([]*policy.Run, error) {
	var runs []*policy.Run
	groups, projects := orders{}, s.Projects()
	wanted := func(e *ending) bool {
		return (reader == nil || reader.Sees(e.Caller, e.ProjectID, projects[e.Project])) && (state == "" || e.State == state)
	}
	err := scan(&s.store, span{bucket: bucketEnded, backward: true, page: 128, only: byKind(wanted)}, func(_ string, e *ending) (bool, error) {
		if !wanted(e) {
			return true, nil
		}
		r, err := s.run(e.Run, groups)
		if r != nil {
			runs = append(runs, r)
		}
		return len(runs) < limit, err
	})
	return runs, err
}

// byKind judges stored endings, and decodes only one of those that differ in nothing but the run and the time.
func byKind(wanted func(*ending) bool) func(record []byte) bool {
	verdicts := map[string]bool{}
	return func(record []byte) bool {
		_, rest, _ := bytes.Cut(record, []byte(","))
		kind, _, _ := bytes.Cut(rest, []byte(`,"time":`))
		verdict, known := verdicts[string(kind)]
		if !known {
			var e ending
			verdict = json.Unmarshal(slices.Concat([]byte("{"), kind, []byte("}")), &e) != nil || wanted(&e) // the scan reports damage
			verdicts[string(kind)] = verdict
		}
		return verdict
	}
}

// Members returns the runs of a group that have not expired, in the order of their items.
func (s *State) Members(id string, g *Group) ([]*policy.Run, error) {
	runs := make([]*policy.Run, 0, g.Kept)
	groups := orders{id: g.Order}
	for n := 1; n <= g.Size; n++ {
		r, err := s.run(policy.MemberID(id, n), groups)
		if err != nil {
			return nil, err
		}
		if r != nil {
			runs = append(runs, r)
		}
	}
	return runs, nil
}

// Last returns the ID of the run or group that the caller submitted last, or "".
func (s *State) Last(caller policy.Caller) (string, error) {
	id, err := get[string](&s.store, bucketLast, caller.Key())
	if id == nil {
		return "", err
	}
	return *id, nil
}

// Matching returns the IDs of a few runs and groups that start with prefix: more than one if it is ambiguous.
func (s *State) Matching(prefix string) ([]string, error) {
	const enough = 4
	var ids []string
	for _, bucket := range []string{bucketLive, bucketRuns} {
		for sp := (span{bucket: bucket, prefix: prefix, page: 1}); len(ids) < enough; {
			id := ""
			err := scan(&s.store, sp, func(name string, _ *struct{}) (bool, error) {
				id, _, _ = strings.Cut(name, "-")
				return false, nil
			})
			if err != nil {
				return nil, err
			}
			if id == "" {
				break
			}
			if !slices.Contains(ids, id) {
				ids = append(ids, id)
			}
			sp.after = id + "." // sorts after every member of a group
		}
	}
	return ids, nil
}

// Expired returns what retention no longer keeps at the given time, up to limit of each kind, or nil.
func (s *State) Expired(now time.Time, limit int) (*Expire, error) {
	at, _ := s.Position()
	settings := s.Roster().Settings
	var e Expire
	later, needed := at.Finished, s.neededRuns()
	err := scan(&s.store, span{bucket: bucketEnded, page: 64}, func(_ string, end *ending) (bool, error) {
		due := later > settings.RetainRuns || now.Sub(end.Time) > settings.RetainFor.Std()
		if later--; due && !needed[end.Run] {
			e.Runs = append(e.Runs, end.Run)
		}
		return due && len(e.Runs) < limit, nil
	})
	// Trimming adds a row, so it waits for a few: or it would always have one more to trim.
	const slack = 10
	if kept, most := at.Audit.Last-at.Audit.Trimmed, uint64(settings.RetainAuditRows); kept > most+slack {
		e.AuditUpTo = at.Audit.Trimmed + min(kept-most, uint64(10*limit))
	}
	if err != nil || len(e.Runs) == 0 && e.AuditUpTo == 0 {
		return nil, err
	}
	return &e, nil
}

// Holding says that a node has some of a run's data.
type Holding struct {
	Run string `json:"run"`
	// Files is true if the node holds more of it than its input.
	Files bool `json:"files,omitempty"`
	// Project and Commit name the input, if the node holds that.
	Project string `json:"project,omitempty"`
	Commit  string `json:"commit,omitempty"`
}

// Scarce stands in for a node in Holdings, to list the runs with a piece that has too few copies.
const Scarce policy.NodeID = "-"

// Holdings visits what a node holds, for the runs after the given ID, until visit returns false.
func (s *State) Holdings(node policy.NodeID, after string, visit func(*Holding) (bool, error)) error {
	sp := span{bucket: bucketHeld, prefix: heldKey(node, "")}
	if after != "" {
		sp.after = heldKey(node, after)
	}
	return scan(&s.store, sp, func(_ string, h *Holding) (bool, error) { return visit(h) })
}

func heldKey(node policy.NodeID, run string) string { return string(node) + "/" + run }
