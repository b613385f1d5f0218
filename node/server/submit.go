package server

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"net/http"
	"time"

	"github.com/cloopd/cloopd/drivers/git"
	"github.com/cloopd/cloopd/node/api"
	"github.com/cloopd/cloopd/node/mesh"
	"github.com/cloopd/cloopd/node/workspace"
	"github.com/cloopd/cloopd/policy"
)

func (s *Server) request(c *call) (req mesh.SubmitRequest, err error) {
	req.Caller = c.caller
	if err := c.decode(&req.RunRequest); err != nil {
		return req, err
	}
	err = s.vet(&req)
	return req, err
}

// vet refuses what only this node can tell is wrong with a request, and gives it a key.
func (s *Server) vet(req *mesh.SubmitRequest) (err error) {
	if _, err := req.Complete(); err != nil {
		return err
	}
	if req.Each != nil && len(req.Each) == 0 {
		return policy.Refuse(policy.Invalid, "the list of items is empty")
	}
	if w := &req.Workspace; w.Kind == policy.WorkspaceBind && req.Caller.Login != nil || req.Offline && req.Caller.Login != nil {
		return policy.Refuse(policy.Forbidden, "a bind workspace and an offline run are for the machine's own users, and %s is none", req.Caller)
	} else if w.Kind == policy.WorkspaceBind {
		if w.Path, err = s.Store.Sources.CheckBind(w.Path, workspace.Owner{UID: req.Caller.UID, GID: req.Caller.GID}); err != nil {
			return policy.Refuse(policy.Forbidden, "%v", err)
		}
	}
	req.Key = cmp.Or(req.Key, rand.Text())
	return nil
}

func (s *Server) explain(c *call) error {
	req, err := s.request(c)
	if err != nil {
		return err
	}
	return c.reply(mesh.Ask(c.Context(), s.Mesh, mesh.Explain, req))
}

func (s *Server) submit(c *call) error {
	req, err := s.request(c)
	if err != nil {
		return err
	}
	if req.Offline {
		return c.created(s.submitOffline(c.Context(), req))
	}
	var run *api.Run
	if req.Workspace.Source != nil && req.Feature == "" {
		req.InputHolders, err = s.secureInput(c.Context(), &req)
	}
	if err == nil {
		run, err = mesh.Ask(c.Context(), s.Mesh, mesh.Submit, req)
	}
	if refusal, ok := errors.AsType[*policy.Refusal](err); ok && refusal.Try == mesh.QuorumAdvice {
		refusal.Try = "cloopd run --offline --node NAME runs on a node that answers; or " + refusal.Try
	}
	return c.created(run, err)
}

func (s *Server) submitOffline(ctx context.Context, req mesh.SubmitRequest) (*api.Run, error) {
	if req.Workspace.Source != nil && req.Project == "" {
		if _, err := s.uploaded(ctx, &req); err != nil {
			return nil, err
		}
	}
	r, err := s.Offline.Submit(ctx, req)
	if err != nil {
		return nil, err
	}
	return api.RunOf(r, s.Mesh.Roster()), nil
}

func (c *call) created(run *api.Run, err error) error {
	if err == nil {
		c.w.Header().Set("Location", "/v1/runs/"+run.ID)
		c.send(http.StatusCreated, run)
	}
	return err
}

// uploaded returns the request's project, if this node holds its snapshot.
func (s *Server) uploaded(ctx context.Context, req *mesh.SubmitRequest) (policy.Project, error) {
	project, err := s.Mesh.ProjectOf(ctx, req.Caller, req.ProjectRef)
	if commit := req.Workspace.Source.Commit; err == nil && !s.Store.Sources.Has(project.ID, commit) {
		err = policy.Refuse(policy.NotFound, "%s does not hold the snapshot %s", s.Mesh.Name, commit).Hint("PUT /v1/sources/%s first", commit)
	}
	return project, err
}

// secureInput puts the uploaded snapshot on a second node, and returns its holders.
func (s *Server) secureInput(ctx context.Context, req *mesh.SubmitRequest) ([]policy.NodeID, error) {
	project, err := s.uploaded(ctx, req)
	if err != nil {
		return nil, err
	}
	// Without a quorum the run is refused anyway, and the user should not wait for each dead keeper in turn.
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	confirmed := make(chan struct{})
	confirm := time.AfterFunc(50*time.Millisecond, func() {
		defer close(confirmed)
		if _, err := mesh.Ask(ctx, s.Mesh, mesh.Confirm, struct{}{}); err != nil {
			cancel(err)
		}
	})
	holders, err := s.Store.Replicate(ctx, mesh.KeepRequest{Project: project.ID, Source: req.Workspace.Source, Caller: req.Caller, Ref: req.ProjectRef}, project.ID, s.Mesh.Self)
	if !confirm.Stop() && err == nil {
		<-confirmed // or the submission would begin the same wait anew
	}
	return holders, cmp.Or(context.Cause(ctx), err)
}

func (s *Server) project(c *call) (policy.Project, error) {
	return s.Mesh.ProjectOf(c.Context(), c.caller, c.projectRef())
}

func (c *call) projectRef() api.ProjectRef {
	return api.ProjectRef{Project: c.text("project"), Repository: c.text("repository")}
}

func (s *Server) haves(c *call) error {
	project, err := s.project(c)
	if err != nil {
		return err
	}
	commits, err := s.Store.Sources.Haves(project.ID)
	return c.reply(api.Haves{Commits: append([]string{}, commits...)}, err)
}

func (s *Server) upload(c *call) error {
	source := policy.Source{Commit: c.PathValue("commit"), Head: c.text("head"), Dirty: c.flag("dirty")}
	if err := cmp.Or(c.bad, source.Validate()); err != nil {
		return policy.Refuse(policy.Invalid, "%v", err)
	}
	project, err := s.project(c)
	if err != nil {
		return err
	}
	err = s.Store.Upload(c.Context(), mesh.KeepRequest{Project: project.ID, Source: &source, Caller: c.caller, Ref: c.projectRef()}, c.Body)
	if _, bad := errors.AsType[*git.Error](err); bad || errors.Is(err, git.ErrMissing) || errors.Is(err, git.ErrDamaged) {
		err = policy.Refuse(policy.Invalid, "%v", err)
	} else if errors.Is(err, git.ErrTooLarge) {
		err = policy.Refuse(policy.TooLarge, "%v", err)
	}
	return c.reply(source, err)
}
