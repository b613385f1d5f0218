package consensus

import (
	"encoding/json"
	"fmt"

	"github.com/hashicorp/raft"

	"github.com/cloopd/cloopd/policy"
)

// fsm is the State as Raft drives it.
type fsm struct {
	state *State
	// fail is told of an entry that cannot be applied.
	fail func(error)
	// failed stops the applying of later entries. Only Raft's one goroutine uses it.
	failed error
}

// Without batches Raft would silently keep changes of configuration from the state.
var _ raft.BatchingFSM = (*fsm)(nil)

// Apply implements raft.FSM. It answers []Result, or an error.
func (f *fsm) Apply(l *raft.Log) any {
	var results []Result
	if f.failed == nil {
		if results, f.failed = f.state.applyLog(l); f.failed != nil {
			f.fail(f.failed)
		}
	}
	if f.failed != nil {
		return f.failed
	}
	return results
}

// ApplyBatch implements raft.BatchingFSM, which unlike Apply also sees changes of configuration.
func (f *fsm) ApplyBatch(logs []*raft.Log) []any {
	answers := make([]any, len(logs))
	for i, l := range logs {
		answers[i] = f.Apply(l)
	}
	return answers
}

func (s *State) applyLog(l *raft.Log) ([]Result, error) {
	at, _ := s.Position()
	if l.Index <= at.Index {
		return nil, nil
	}
	switch l.Type {
	case raft.LogCommand:
		var e entry
		if err := json.Unmarshal(l.Data, &e); err != nil {
			return nil, fmt.Errorf("%w: entry %d: %w", ErrDamaged, l.Index, err)
		}
		return s.applyEntry(l.Index, &e)
	case raft.LogConfiguration:
		roles := map[policy.NodeID]policy.Role{}
		for _, server := range raft.DecodeConfiguration(l.Data).Servers {
			roles[policy.NodeID(server.ID)] = policy.Standby
			if server.Suffrage == raft.Voter {
				roles[policy.NodeID(server.ID)] = policy.Voter
			}
		}
		return nil, s.transact(l.Index, at.Time, func(c *change) {
			c.actor = MeshActor
			c.setRoles(roles)
		})
	}
	return nil, nil
}

// MeshActor is the actor of what the mesh does by itself.
const MeshActor = "mesh"
