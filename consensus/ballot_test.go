package consensus

import (
	"errors"
	"testing"

	"github.com/cloopd/cloopd/policy"
)

func TestVoteGoesToAVoterThatIsNewToTheReplica(t *testing.T) {
	for name, knownAsStandby := range map[string]bool{"a standby": true, "a stranger": false} {
		t.Run(name, func(t *testing.T) {
			c := newCluster(t, "b", "x")
			if knownAsStandby {
				c.addStandby("c")
			}
			c.agree()
			c.stop("b")
			if !knownAsStandby {
				c.addStandby("c")
			}
			c.reconfigure(policy.GiveVote, "c")
			c.reconfigure(policy.DropStandby, "x")
			c.stop("x")
			c.do(submit("r"))
			c.stop("a")
			check(c.start("b"))
			c.agree().expect("r", policy.Queued, 0)
		})
	}
}

// The replica that is asked has missed the entry that gave it a vote of its own.
func TestVoteComesFromAVoterThatThinksItStandsBy(t *testing.T) {
	c := newCluster(t)
	c.addStandby("b")
	c.agree()
	c.stop("b")
	c.addStandby("c")
	c.reconfigure(policy.GiveVote, "c")
	c.reconfigure(policy.GiveVote, "b")
	c.stop("a")
	check(c.start("b"))
	c.agree()
}

// x sleeps through the loss of its vote, so to x, itself and the blank b are a majority.
func TestBlankReplicaDoesNotElectOneThatLacksWhatItForgot(t *testing.T) {
	c := newCluster(t, "b", "x")
	c.agree()
	c.stop("x")
	c.reconfigure(policy.TakeVote, "x")
	c.do(submit("r"))
	c.reconfigure(policy.DropStandby, "b")
	c.stop("b")
	floor := c.floor()
	c.stop("a")
	check(errors.Join(Reset(c.dir("b"), floor), c.start("b"), c.start("x")))
	// Each campaign dials a, which is down, once.
	campaigns := c.dialled("a") + 4
	c.eventually(func() error {
		if c.replicas["x"].Term() > floor.Term {
			t.Fatal("x got a vote from b")
		}
		if c.dialled("a") < campaigns {
			return errors.New("x does not stand for election")
		}
		return nil
	})
	check(c.start("a"))
	c.reconfigure(policy.AddStandby, "b")
	c.agree().expect("r", policy.Queued, 0)
}
