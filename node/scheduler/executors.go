package scheduler

import (
	"cmp"
	"context"

	"github.com/cloopd/cloopd/consensus"
	"github.com/cloopd/cloopd/node/api"
	"github.com/cloopd/cloopd/node/mesh"
	"github.com/cloopd/cloopd/policy"
)

// executors describes every executor as an admin defined it and as its node last reported it.
func (t *term) executors(_ context.Context, _ *policy.Node, _ struct{}) (all []api.Executor, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	fleet, _ := t.fleet(nil)
	for i := range fleet.Hosts {
		all = append(all, api.ExecutorsOf(&fleet.Hosts[i])...)
	}
	return all, nil
}

func (t *term) editExecutor(ctx context.Context, from *policy.Node, req mesh.EditExecutorRequest) (struct{}, error) {
	caller := t.vouch(req.Caller, from)
	n, err := t.state.Roster().Named(req.Node)
	if err := cmp.Or(caller.RequireAdmin("change an executor"), err); err != nil {
		return struct{}{}, err
	}
	def, ref := n.Def(req.Name), req.Node+"/"+policy.Note(req.Name)
	edit := &consensus.EditNode{Node: n.ID}
	switch {
	case req.Op == api.ExecutorAdd && def != nil:
		return struct{}{}, policy.Refuse(policy.Conflict, "there already is an executor %s", ref).Hint("cloopd executor set %s", ref)
	case req.Op == api.ExecutorAdd:
		def = &policy.ExecutorDef{Name: req.Name, Driver: cmp.Or(req.Driver, policy.DriverContainer)}
	case def == nil:
		return struct{}{}, policy.Refuse(policy.NotFound, "the mesh has no executor %.130s", ref).Hint("cloopd executor ls")
	case cmp.Or(req.Driver, def.Driver) != def.Driver:
		return struct{}{}, policy.Refuse(policy.Invalid, "an executor keeps its driver").Hint("remove %s, and add it again", ref)
	}
	switch req.Op {
	case api.ExecutorAdd, api.ExecutorSet:
		def.Allow, err = t.amend(def.Allow, req.Allow, req.Disallow, "on the access list of "+ref)
		edit.Define, err = def, cmp.Or(err, req.Apply(&def.ExecutorOptions), def.Check())
	case api.ExecutorProbe:
		edit.Define = def
		def.Probes++
	case api.ExecutorRemove:
		edit.Undefine = def.Name
	default:
		err = policy.Refuse(policy.NotFound, "there is no operation %.20q on an executor", req.Op)
	}
	if err != nil {
		return struct{}{}, err
	}
	return struct{}{}, t.propose(ctx, consensus.Command{Actor: caller.String(), Edit: edit})
}
