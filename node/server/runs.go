package server

import (
	"cmp"
	"context"
	"crypto/rand"
	"slices"

	"github.com/cloopd/cloopd/consensus"
	"github.com/cloopd/cloopd/node/api"
	"github.com/cloopd/cloopd/node/mesh"
	"github.com/cloopd/cloopd/policy"
)

// find returns the run or the group that the path names.
func (s *Server) find(c *call, report bool) (mesh.Found, error) {
	if c.bad != nil {
		return mesh.Found{}, c.bad
	}
	var found mesh.Found
	var err error
	r := s.Offline.Find(c.caller, c.PathValue("id"))
	if r == nil {
		found, err = mesh.Read(c.Context(), s.Mesh, mesh.Find, mesh.FindRequest{Caller: c.caller, Ref: c.PathValue("id"), Report: report})
		if found.Run == nil || !found.Run.Spec.Offline {
			return found, err
		}
		r = cmp.Or(s.Offline.Find(c.caller, found.Run.ID), found.Run)
	}
	return mesh.Found{Run: r, View: api.RunOf(r, s.Mesh.Roster())}, nil
}

// findOne is find for a request that makes no sense of a group.
func (s *Server) findOne(c *call) (*policy.Run, error) {
	found, err := s.find(c, false)
	if err == nil && found.Run == nil {
		err = policy.Refuse(policy.Invalid, "%s is a group of %d runs", found.View.ID, found.View.Runs).Hint("name one of them, such as %s-1", found.View.ID)
	}
	return found.Run, err
}

// watch waits until a run is no longer active or, unless after is 0, has a later version.
func (s *Server) watch(ctx context.Context, c *call, id string, after uint64) (*policy.Run, error) {
	if s.Offline.Find(c.caller, id) != nil {
		return s.Offline.Wait(ctx, id)
	}
	return mesh.Insist(ctx, s.Mesh, mesh.Watch, mesh.WatchRequest{Caller: c.caller, ID: id, After: after})
}

// until returns the run once it satisfies ok or is no longer active.
func (s *Server) until(ctx context.Context, c *call, r *policy.Run, ok func(*policy.Run) bool) (_ *policy.Run, err error) {
	for err == nil && r.State.Active() && !ok(r) {
		r, err = s.watch(ctx, c, r.ID, r.AuditSeq)
	}
	return r, err
}

func (s *Server) show(c *call) error {
	found, err := s.find(c, true)
	return c.reply(found.View, err)
}

func (s *Server) list(c *call) error {
	filter := api.RunFilter{All: c.flag("all"), State: policy.RunState(c.text("state")), Group: c.text("group"), Limit: int(min(c.number("limit"), api.MaxListLimit))}
	if c.bad != nil {
		return c.bad
	}
	if filter.State != "" && !slices.Contains(policy.RunStates(), filter.State) {
		return policy.Refuse(policy.Invalid, "there is no state %.20q: the states are %v", filter.State, policy.RunStates())
	}
	runs, err := mesh.Read(c.Context(), s.Mesh, mesh.List, mesh.ListRequest{Caller: c.caller, Filter: filter})
	if own := s.Offline.List(c.caller); len(own) > 0 && filter.Group == "" && (err == nil || policy.Refused(err, policy.Unavailable)) {
		runs, err = s.withOffline(runs, own, filter), nil
	}
	return c.reply(runs, err)
}

// withOffline puts the offline runs that this node knows best before the mesh's.
func (s *Server) withOffline(runs []*api.Run, own []*policy.Run, f api.RunFilter) []*api.Run {
	merged, replaced := []*api.Run{}, map[string]bool{}
	for _, r := range own {
		if replaced[r.ID] = true; f.State == r.State || f.State == "" && (f.All || r.State.Active()) {
			view := api.RunOf(r, s.Mesh.Roster())
			view.Stale = s.Mesh.Leader() == ""
			merged = append(merged, view)
		}
	}
	merged = append(merged, slices.DeleteFunc(runs, func(run *api.Run) bool { return replaced[run.ID] })...)
	return merged[:min(len(merged), cmp.Or(f.Limit, api.DefaultListLimit))]
}

func (s *Server) wait(c *call) error {
	after := uint64(c.number("after"))
	found, err := s.find(c, false)
	for err == nil && found.View.State.Active() {
		if found.Run != nil {
			r, err := s.watch(c.Context(), c, found.Run.ID, after)
			if err != nil {
				return err
			}
			return c.reply(api.RunOf(r, s.Mesh.Roster()), nil)
		}
		c.SetPathValue("id", found.View.ID)
		if err = s.waitMembers(c, found.View); err == nil {
			found, err = s.find(c, false)
		}
	}
	return c.reply(found.View, err)
}

func (s *Server) waitMembers(c *call, group *api.Run) error {
	for n := 1; n <= group.Runs; n++ {
		if _, err := s.watch(c.Context(), c, policy.MemberID(group.ID, n), 0); err != nil && !policy.Refused(err, policy.NotFound) {
			return err
		}
	}
	return nil
}

func (s *Server) receipt(c *call) error {
	return c.reply(mesh.Ask(c.Context(), s.Mesh, mesh.Receipt, mesh.FindRequest{Caller: c.caller, Ref: c.PathValue("id")}))
}

// act does something to the run or the group that the path names, and replies with how it then stands.
func (s *Server) act(c *call, do func(*api.Run) error) error {
	found, err := s.find(c, false)
	if err == nil {
		err = do(found.View)
	}
	if err == nil {
		c.SetPathValue("id", found.View.ID)
		found, err = s.find(c, false)
	}
	return c.reply(found.View, err)
}

func (s *Server) stop(c *call) error {
	var req api.StopRequest
	if err := c.decode(&req); err != nil {
		return err
	}
	return s.act(c, func(run *api.Run) error {
		if r := s.Offline.Find(c.caller, run.ID); r != nil {
			return s.Offline.Stop(c.Context(), c.caller, r, req.Signal)
		}
		_, err := mesh.Ask(c.Context(), s.Mesh, mesh.Stop, mesh.StopRequest{Caller: c.caller, ID: run.ID, Signal: req.Signal})
		return err
	})
}

func (s *Server) release(c *call) error {
	return s.act(c, func(run *api.Run) error {
		if run.State != policy.Quarantined || run.Runs > 0 {
			return policy.Refuse(policy.Conflict, "run %s is not in quarantine", run.ID).Hint("cloopd quarantine ls")
		}
		_, err := mesh.Ask(c.Context(), s.Mesh, mesh.Release, mesh.ReleaseRequest{Caller: c.caller, Release: consensus.Release{Run: run.ID, Attempts: len(run.Attempts)}})
		return err
	})
}

func (s *Server) retry(c *call) error {
	var req api.RetryRequest
	if err := c.decode(&req); err != nil {
		return err
	}
	found, err := s.find(c, false)
	if err != nil {
		return err
	}
	return c.created(mesh.Ask(c.Context(), s.Mesh, mesh.Retry, mesh.RetryRequest{Caller: c.caller, ID: found.View.ID, Key: cmp.Or(req.Key, rand.Text())}))
}
