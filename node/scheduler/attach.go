package scheduler

import (
	"cmp"
	"context"

	"github.com/cloopd/cloopd/consensus"
	"github.com/cloopd/cloopd/drivers/attach"
	"github.com/cloopd/cloopd/node/mesh"
	"github.com/cloopd/cloopd/policy"
)

// attached commits the audit row of a session. Only the node that runs the attempt can ask, and no faster than it may report.
func (t *term) attached(ctx context.Context, from *policy.Node, req mesh.AttachedRequest) (struct{}, error) {
	p := t.peer(from.ID)
	cmd, asking := req.Attach, t.state.Roster().Node(req.Caller.Node)
	if p == nil || asking == nil || cmd.Key == "" {
		return struct{}{}, policy.Refuse(policy.Forbidden, "a session is opened between members of the mesh")
	}
	if err := cmp.Or(attach.Request{Argv: cmd.Argv}.Check(), p.reports.Wait(ctx)); err != nil {
		return struct{}{}, err
	}
	cmd.Node, cmd.Key = from.ID, policy.Note(cmd.Key)
	return struct{}{}, t.propose(ctx, consensus.Command{Actor: t.vouch(req.Caller, asking).String(), Attach: &cmd})
}
