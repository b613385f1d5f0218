package consensus

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/hashicorp/raft"

	"github.com/cloopd/cloopd/policy"
)

// firstTerm is the Raft term that every epoch's log begins in.
const firstTerm = 1

// Start describes the one voter that a new epoch begins with.
type Start struct {
	Self policy.Node // only ID, Name and Facts are read
	// Actor is who the audit trail names.
	Actor string
	Now   time.Time
}

// Found makes dir the only replica of a new mesh.
func Found(dir string, start Start) error {
	return rebuild(dir, strings.NewReader(""), Floor{Term: firstTerm}, func(s *State) error {
		return s.transact(1, start.Now, func(c *change) {
			c.actor, c.meta.Epoch = start.Actor, 1
			c.audit("mesh.found", start.Self.Name, "id", string(start.Self.ID))
			c.seat(start.Self)
		})
	})
}

// Reset makes dir a blank replica, ready to be filled by a leader.
func Reset(dir string, floor Floor) error { return rebuild(dir, strings.NewReader(""), floor, nil) }

// Recover makes the closed replica in dir the only voter of a new epoch. It applies every
// readable entry first, since any may have been committed. The other voters are removed from the
// mesh, except those in survivors. It returns the names of those removed.
func Recover(dir string, start Start, survivors []policy.NodeID) (removed []string, err error) {
	if err := finishSwap(dir); err != nil {
		return nil, err
	}
	old, err := os.Open(filepath.Join(dir, stateFile))
	if err != nil {
		return nil, err
	}
	defer old.Close()
	err = rebuild(dir, old, Floor{Term: firstTerm}, func(s *State) error {
		if err := replay(s, filepath.Join(dir, logFile)); err != nil {
			return err
		}
		if s.Roster().Node(start.Self.ID) == nil {
			return errors.New("this node has no copy of the mesh's state")
		}
		return s.newEpoch("mesh.recover", start, func(c *change) {
			removed = c.unseat(func(n *policy.Node) bool {
				return n.Role == policy.Voter && n.ID != start.Self.ID && !slices.Contains(survivors, n.ID)
			})
			c.seat(start.Self)
			c.renewClaims()
		})
	})
	return removed, err
}

// replay applies the log at path to s, up to the first record that cannot be read.
func replay(s *State, path string) error {
	bolt, err := openLog(path)
	if err != nil {
		return nil // the state file is all that is left, and that is what recovery is for
	}
	defer bolt.Close()
	log := &logStore{BoltStore: bolt, fail: func(error) {}}
	at, _ := s.Position()
	for index := at.Index + 1; ; index++ {
		var l raft.Log
		if log.GetLog(index, &l) != nil {
			// Compaction may have taken records after the last that changed the state: barriers and the like.
			if first, err := log.FirstIndex(); err == nil && index < first {
				index = first - 1
				continue
			}
			return nil
		}
		if _, err := s.applyLog(&l); err != nil {
			return err
		}
	}
}

// Restore makes dir the only replica of the mesh that backup, from State.Copy, describes. Every
// other trusted node of that time is removed, and its unfinished runs end: they may have run since.
// It returns the names of those removed.
func Restore(dir string, backup io.Reader, start Start) (removed []string, err error) {
	err = rebuild(dir, backup, Floor{Term: firstTerm}, func(s *State) error {
		if len(s.Roster().Nodes) == 0 {
			return fmt.Errorf("%w: the backup holds no mesh", ErrDamaged)
		}
		if n, _ := s.Roster().Named(start.Self.Name); n != nil && !n.Trusted() && n.ID != start.Self.ID {
			return policy.Refuse(policy.Conflict, "the mesh already has a worker named %s", n.Name).Hint("choose another with --name")
		}
		if slices.Contains(s.Roster().Removed, start.Self.ID) {
			return policy.Refuse(policy.Conflict, "this node was removed from the mesh").Hint("restore into an empty data folder")
		}
		return s.newEpoch("mesh.restore", start, func(c *change) {
			removed = c.unseat(func(n *policy.Node) bool { return n.Trusted() && n.ID != start.Self.ID })
			c.seat(start.Self)
			for _, id := range slices.Sorted(maps.Keys(c.live)) {
				const why = "it was unfinished in the backup that the mesh was restored from"
				if r := c.live[id].Clone(); r.State.Active() {
					if a := r.Current(); a != nil {
						a.Lost, a.Ended = why, c.meta.Time
					}
					c.end(r, policy.Lost, policy.ExitRefused, why)
					c.putRun(c.live[id], r)
				}
			}
		})
	})
	return removed, err
}

// newEpoch ends every older claim and invite. The wall clock only keeps apart two epochs that
// were begun from the same state: any larger number would do.
func (s *State) newEpoch(action string, start Start, fn func(*change)) error {
	at, _ := s.Position()
	return s.transact(at.Index+1, start.Now, func(c *change) {
		c.actor, c.meta.Epoch = start.Actor, max(at.Epoch+1, uint64(max(start.Now.Unix(), 0)))
		c.audit(action, start.Self.Name, "epoch", fmt.Sprint(c.meta.Epoch))
		c.dropInvites(func(*Invite) bool { return true })
		fn(c)
	})
}

// unseat removes the nodes that match, and returns their names.
func (c *change) unseat(match func(*policy.Node) bool) (names []string) {
	for _, n := range c.roster.Nodes {
		if match(n) {
			c.dropNode(n)
			names = append(names, n.Name)
		}
	}
	return names
}

// seat makes self the only voter.
func (c *change) seat(self policy.Node) {
	n := policy.Node{ID: self.ID, Name: self.Name, Facts: self.Facts, Role: policy.Voter, Joined: c.meta.Time}
	if known := c.nodes[self.ID]; known != nil {
		n = *known
	}
	n.Promoted = true
	c.putNode(n)
	c.setRoles(map[policy.NodeID]policy.Role{n.ID: policy.Voter})
}

// renewClaims grants the attempts on the remaining nodes a claim of the new epoch, so their work goes on.
func (c *change) renewClaims() {
	for _, id := range slices.Sorted(maps.Keys(c.running)) {
		r := c.live[id].Clone()
		if a := r.Latest(); c.nodes[a.Node] != nil {
			a.Claim = c.here()
			r.AuditSeq = c.audit("run.claim", id, "attempt", strconv.Itoa(a.Number), "executor", a.NodeName+"/"+a.Executor, "claim", a.Claim.String())
			c.putRun(c.live[id], r)
		}
	}
}

// rebuild makes a replica beside dir from a state file, and swaps it in once it is whole. Unless
// begin is nil, it leaves the state with one voter, who starts a new log. The old replica stays as dir.old.
func rebuild(dir string, state io.Reader, floor Floor, begin func(*State) error) error {
	if err := finishSwap(dir); err != nil {
		return err
	}
	fresh := dir + building
	if err := os.MkdirAll(fresh, 0o700); err != nil {
		return err
	}
	defer os.RemoveAll(fresh)
	if err := writeFile(filepath.Join(fresh, stateFile), state); err != nil {
		return err
	}
	s, err := openState(filepath.Join(fresh, stateFile))
	if err != nil {
		return unreadable(stateFile, err)
	}
	if begin != nil {
		if err = begin(s); err == nil {
			err = firstSnapshot(fresh, s)
		}
	}
	if err := errors.Join(err, s.close()); err != nil {
		return err
	}
	log, err := openLog(filepath.Join(fresh, logFile))
	if err != nil {
		return err
	}
	if err := errors.Join(floor.save(log), log.Close(), syncDir(fresh)); err != nil {
		return err
	}
	return swap(dir)
}

// firstSnapshot tells Raft where the log starts and who its one voter is.
func firstSnapshot(dir string, s *State) error {
	files, err := raft.NewFileSnapshotStore(dir, 1, io.Discard)
	if err != nil {
		return err
	}
	nodes := s.Roster().Nodes
	voter := nodes[slices.IndexFunc(nodes, func(n *policy.Node) bool { return n.Role == policy.Voter })].ID
	group := raft.Configuration{Servers: []raft.Server{{ID: raft.ServerID(voter), Address: raft.ServerAddress(voter)}}}
	_, encoder := raft.NewInmemTransport(raft.ServerAddress(voter))
	at, _ := s.Position()
	sink, err := files.Create(raft.SnapshotVersionMax, at.Index, firstTerm, group, at.Index, encoder)
	if err != nil {
		return err
	}
	if err := (marker{s, at.Index}).Persist(sink); err != nil {
		return errors.Join(err, sink.Cancel())
	}
	return sink.Close()
}
