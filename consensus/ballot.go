package consensus

import (
	"cmp"
	"errors"

	"github.com/hashicorp/raft"
	raftboltdb "github.com/hashicorp/raft-boltdb/v2"
)

// Floor stands in for the log that a blank replica has forgotten: the replica votes for no
// candidate whose log ends before it, and follows no leader of an earlier term. Leaving the group
// is not enough for that, since a node that slept through it still counts the replica as a voter.
type Floor struct {
	// Term is one in which a leader has committed an entry.
	Term uint64
	// Index is committed in Term or before, and no earlier than the replica's leaving the group.
	Index uint64
}

// Keys in Raft's stable store. The first is the library's own.
const (
	keyTerm       = "CurrentTerm"
	keyFloorTerm  = "FloorTerm"
	keyFloorIndex = "FloorIndex"
)

func (f Floor) save(log *raftboltdb.BoltStore) error {
	return errors.Join(log.SetUint64([]byte(keyTerm), f.Term),
		log.SetUint64([]byte(keyFloorTerm), f.Term), log.SetUint64([]byte(keyFloorIndex), f.Index))
}

func loadFloor(log *raftboltdb.BoltStore) (f Floor, err error) {
	err = guard(func() (err error) {
		if f.Term, err = log.GetUint64([]byte(keyFloorTerm)); err == nil {
			f.Index, err = log.GetUint64([]byte(keyFloorIndex))
		}
		return err
	})
	if errors.Is(err, raftboltdb.ErrKeyNotFound) {
		return Floor{}, nil
	}
	return f, err
}

// admits compares a candidate's last entry as Raft does. A candidate that it turns away lacks a
// committed entry, so no rightful leader is kept out.
func (f Floor) admits(term, index uint64) bool {
	return cmp.Or(cmp.Compare(term, f.Term), cmp.Compare(index, f.Index)) >= 0
}

// screened is a transport whose requests reach Raft through Replica.screen.
type screened struct {
	*heartbeats
	requests chan raft.RPC
}

// Raft would silently do without pre-vote if this did not hold.
var _ raft.WithPreVote = screened{}

// Consumer implements raft.Transport.
func (s screened) Consumer() <-chan raft.RPC { return s.requests }

// screen passes requests on to Raft until the replica closes, and has it judge a candidate by its log alone.
//
// The library refuses a candidate that its own configuration does not list as a voter. But that
// configuration may be stale, and only a leader can renew it, so a true majority could elect
// nobody. Raft's rule is that a server votes without consulting its configuration; who may ask
// at all is settled by Config.Streams. The library reads a request's ID for that check only, and
// records a vote under the request's address, which stays as it is.
func (r *Replica) screen(s screened, floor Floor) {
	for {
		var rpc raft.RPC
		select {
		case rpc = <-s.NetworkTransport.Consumer():
		case <-r.closing:
			return
		}
		admitted := true
		switch req := rpc.Command.(type) {
		case *raft.RequestVoteRequest:
			req.ID, admitted = r.anyVoter(), floor.admits(req.LastLogTerm, req.LastLogIndex)
		case *raft.RequestPreVoteRequest:
			req.ID, admitted = r.anyVoter(), floor.admits(req.LastLogTerm, req.LastLogIndex)
		}
		if !admitted {
			rpc.Respond(nil, errors.New("the candidate lacks entries that were committed before this replica started blank"))
			continue
		}
		select {
		case s.requests <- rpc:
		case <-r.closing:
			return
		}
	}
}

// anyVoter returns an ID that passes the library's check. An empty configuration passes any.
func (r *Replica) anyVoter() []byte {
	for _, server := range r.raft.GetConfiguration().Configuration().Servers {
		if server.Suffrage == raft.Voter {
			return []byte(server.ID)
		}
	}
	return nil
}
