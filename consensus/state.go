package consensus

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/cloopd/cloopd/policy"
)

// meta is the part of the state that changes with every entry.
type meta struct {
	Applied  uint64           `json:"applied"`
	Epoch    uint64           `json:"epoch"`
	Time     time.Time        `json:"time"`
	Roster   policy.Claim     `json:"roster"`
	Settings policy.Settings  `json:"settings"`
	Audit    policy.AuditHead `json:"audit"`
	// Submitted counts every run there has been, and Finished the final ones that are still kept.
	Submitted uint64 `json:"submitted"`
	Finished  int    `json:"finished"`
	// Refusal is the key of the last refusal recorded.
	Refusal string `json:"refusal,omitempty"`
	// Attach is the key of the last session recorded.
	Attach   string            `json:"attach,omitempty"`
	Secrets  int               `json:"secrets,omitempty"`
	Links    policy.Links      `json:"links,omitempty"`
	Keys     policy.Succession `json:"keys,omitempty"`
	Departed []departure       `json:"departed,omitempty"`
	// Distrusted names each node that held the keys and is no longer trusted. The latest key is unknown to the first RotatedFor of them.
	Distrusted []string `json:"distrusted,omitempty"`
	RotatedFor int      `json:"rotated_for,omitempty"`
}

// State is the replicated state. Its methods are safe for concurrent use, and what they return
// must not be modified.
type State struct {
	store store

	mu      sync.RWMutex
	meta    meta
	nodes   map[policy.NodeID]*policy.Node
	removed map[policy.NodeID]*string
	invites map[string]*Invite
	kept    map[string]*policy.NodeID
	tokens  map[string]*policy.Token
	pools   map[string]*policy.Pool
	plans   map[string]plan // by the ID of their project
	rollout *policy.Rollout
	// projects is replaced, never modified.
	projects map[string]*policy.Project
	live     map[string]*policy.Run
	running  map[string]*policy.Run // the live runs that hold a claim
	roster   *policy.Roster
	// applied is closed and replaced when an entry has been applied.
	applied chan struct{}
	// appliedAt is when that last happened, on this machine's clock.
	appliedAt time.Time
}

func openState(path string) (*State, error) {
	s := &State{applied: make(chan struct{})}
	if err := s.store.open(path); err != nil {
		return nil, err
	}
	if err := s.load(); err != nil {
		return nil, errors.Join(err, s.store.db.Close())
	}
	return s, nil
}

// load reads the live state from the file.
func (s *State) load() error {
	var errs [10]error
	var m *meta
	m, errs[0] = get[meta](&s.store, bucketMeta, bucketMeta)
	s.meta = *cmp.Or(m, &meta{Settings: policy.DefaultSettings()})
	s.nodes, errs[1] = all[policy.NodeID, policy.Node](&s.store, bucketNodes)
	s.removed, errs[2] = all[policy.NodeID, string](&s.store, bucketRemoved)
	s.invites, errs[3] = all[string, Invite](&s.store, bucketInvites)
	s.kept, errs[4] = all[string, policy.NodeID](&s.store, bucketKept)
	s.live, errs[5] = all[string, policy.Run](&s.store, bucketLive)
	s.projects, errs[6] = all[string, policy.Project](&s.store, bucketProjects)
	s.tokens, errs[7] = all[string, policy.Token](&s.store, bucketTokens)
	s.pools, errs[8] = all[string, policy.Pool](&s.store, bucketPools)
	s.rollout, errs[9] = get[policy.Rollout](&s.store, bucketRollout, bucketRollout)
	if err := errors.Join(append(errs[:], s.loadPlans())...); err != nil {
		return err
	}
	s.running = map[string]*policy.Run{}
	groups := orders{}
	for id, stored := range s.live {
		r, err := groups.attach(s, stored)
		if err != nil {
			return err
		}
		if s.live[id] = r; r.State == policy.Running {
			s.running[id] = r
		}
	}
	s.buildRoster()
	return nil
}

func (s *State) close() error {
	err := s.store.flush()
	s.store.file.Lock()
	defer s.store.file.Unlock()
	return errors.Join(err, s.store.db.Close())
}

func (s *State) buildRoster() {
	s.roster = &policy.Roster{
		Version:  s.meta.Roster,
		Nodes:    slices.SortedFunc(maps.Values(s.nodes), func(a, b *policy.Node) int { return strings.Compare(a.Name, b.Name) }),
		Removed:  slices.Sorted(maps.Keys(s.removed)),
		Settings: s.meta.Settings, Links: s.meta.Links, Keys: s.meta.Keys,
	}
	for _, d := range s.meta.Departed {
		s.roster.Removed = append(s.roster.Removed, d.Node)
	}
}

// announce wakes those who wait for an entry. The caller holds mu.
func (s *State) announce() {
	close(s.applied)
	s.applied = make(chan struct{})
}

// Roster returns the members and the settings. It returns the same pointer until they change.
func (s *State) Roster() *policy.Roster {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.roster
}

// Position is how far the state has come.
type Position struct {
	policy.Claim // the epoch, and the index of the last entry applied
	// Time is the mesh time of that entry.
	Time  time.Time
	Audit policy.AuditHead
	// Submitted counts every run there has been, and Finished the final ones that are still kept.
	Submitted uint64
	Finished  int
}

// Position returns how far the state has come, and a channel that is closed when it moves on.
func (s *State) Position() (Position, <-chan struct{}) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	m := &s.meta
	return Position{policy.Claim{Epoch: m.Epoch, Index: m.Applied}, m.Time, m.Audit, m.Submitted, m.Finished}, s.applied
}

// Elapsed returns the mesh time of the last entry plus what has passed here since it was applied.
func (s *State) Elapsed() time.Time {
	s.mu.RLock()
	defer s.mu.RUnlock()
	if s.appliedAt.IsZero() {
		return s.meta.Time
	}
	return s.meta.Time.Add(time.Since(s.appliedAt))
}

// Live returns the runs that are not final, oldest first.
func (s *State) Live() []*policy.Run {
	s.mu.RLock()
	runs := slices.Collect(maps.Values(s.live))
	s.mu.RUnlock()
	slices.SortFunc(runs, func(a, b *policy.Run) int { return cmp.Compare(a.Seq, b.Seq) })
	return runs
}

// Running returns the runs that hold a claim, in no order.
func (s *State) Running() []*policy.Run {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return slices.Collect(maps.Values(s.running))
}

// KeptOn names, by project, the member that has its kept workspace.
func (s *State) KeptOn() map[string]policy.NodeID {
	s.mu.RLock()
	defer s.mu.RUnlock()
	kept := make(map[string]policy.NodeID, len(s.kept))
	for project, node := range s.kept {
		if s.nodes[*node] != nil {
			kept[project] = *node
		}
	}
	return kept
}

// Count returns how many runs are in a state that is not final.
func (s *State) Count(state policy.RunState) (n int) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	for _, r := range s.live {
		if r.State == state {
			n++
		}
	}
	return n
}

// LiveRun returns the run with this ID unless it is final, or nil.
func (s *State) LiveRun(id string) *policy.Run {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.live[id]
}

// Order returns the order of the run or the group with this ID, or nil.
func (s *State) Order(id string) (*policy.Order, error) {
	if r, err := s.Run(id); r != nil || err != nil {
		return cmp.Or(r, &policy.Run{}).Order, err
	}
	g, err := s.Group(id)
	return cmp.Or(g, &Group{}).Order, err
}

// Run returns the run with exactly this ID, or nil.
func (s *State) Run(id string) (*policy.Run, error) { return s.run(id, orders{}) }

func (s *State) run(id string, groups orders) (*policy.Run, error) {
	if r := s.LiveRun(id); r != nil {
		return r, nil
	}
	r, err := get[policy.Run](&s.store, bucketRuns, id)
	if r == nil {
		return nil, err
	}
	return groups.attach(s, r)
}

// Group is the runs of one submission with items. Their Order is stored once, here.
type Group struct {
	Order *policy.Order `json:"order"`
	Size  int           `json:"size"`
	// Kept counts the runs that have not expired.
	Kept int `json:"kept"`
}

// Group returns the group with exactly this ID, or nil.
func (s *State) Group(id string) (*Group, error) { return get[Group](&s.store, bucketGroups, id) }

// orders caches the Order of each group for the length of one read.
type orders map[string]*policy.Order

// attach returns a stored run with its group's Order.
func (o orders) attach(s *State, stored *policy.Run) (*policy.Run, error) {
	if stored.Order != nil {
		return stored, nil
	}
	if o[stored.Group] == nil {
		g, err := s.Group(stored.Group)
		if g == nil {
			return nil, cmp.Or(err, fmt.Errorf("%w: run %s has lost its group", ErrDamaged, stored.ID))
		}
		o[stored.Group] = g.Order
	}
	r := *stored
	r.Order = o[r.Group]
	return &r, nil
}
