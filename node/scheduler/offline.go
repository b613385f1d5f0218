package scheduler

import (
	"context"

	"github.com/cloopd/cloopd/consensus"
	"github.com/cloopd/cloopd/node/mesh"
	"github.com/cloopd/cloopd/policy"
)

// register enters an offline run, unless it is there already, and returns it as the state has it.
func (t *term) register(ctx context.Context, from *policy.Node, ticket *policy.Signed) (*policy.Run, error) {
	roster := t.state.Roster()
	r, err := mesh.OpenTicket(ticket, roster)
	if err != nil {
		return nil, err
	}
	if !r.Involves(from.ID) {
		return nil, t.mesh.Refuse(ctx, from.ID, "enter run "+r.ID+", which is not its own")
	}
	if known, err := t.state.Run(r.ID); err != nil || known != nil && known.Key == r.Key {
		return known, err
	}
	cmd := &consensus.Register{Submit: consensus.Submit{ID: r.ID, Order: *r.Order, InputHolders: r.InputHolders},
		Node: r.Latest().Node, Executor: r.Latest().Executor, Terms: r.Latest().Terms}
	err = t.propose(ctx, consensus.Command{Actor: r.Caller.String(), Register: cmd})
	if err == nil && roster.Node(r.Caller.Node) == nil {
		err = t.propose(ctx, consensus.Command{Actor: consensus.MeshActor, Stop: &consensus.Stop{Runs: []string{r.ID}, Signal: policy.Kill}})
	}
	if err != nil {
		return nil, err
	}
	if r, err = t.state.Run(r.ID); r == nil && err == nil {
		err = noSuchRun(cmd.ID)
	}
	return r, err
}
