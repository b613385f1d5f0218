package executor

import (
	"cmp"
	"context"
	"crypto/rand"
	"net"

	"github.com/cloopd/cloopd/consensus"
	"github.com/cloopd/cloopd/drivers/attach"
	"github.com/cloopd/cloopd/node/mesh"
	"github.com/cloopd/cloopd/policy"
	"github.com/cloopd/cloopd/transport"
)

const attachService mesh.Service[AttachRequest] = "attach"

// maxSessions is the most that one executor has open.
const maxSessions = 4

// AttachRequest asks for a command inside a running attempt.
type AttachRequest struct {
	attach.Request
	Attempt mesh.AttemptID `json:"attempt"`
	Caller  policy.Caller  `json:"caller"`
}

// Attach opens a session in an attempt on any node and, once it is in the audit trail, gives its stream to use.
func Attach(ctx context.Context, m *mesh.Mesh, node policy.NodeID, req AttachRequest, use func(*transport.Stream) error) error {
	return mesh.Use(ctx, m, node, attachService, req, use)
}

func (e *Executor) serveAttach(ctx context.Context, from *policy.Node, req AttachRequest) (func(*transport.Stream) error, error) {
	a, err := e.steerable(ctx, from, req.Attempt)
	if err != nil {
		return nil, err
	}
	r, caller := a.record.Run, e.mesh.Vouch(req.Caller, from)
	name := r.Latest().Executor
	offered, _, err := e.offers.ready(ctx, e.mesh, name)
	if err := cmp.Or(err, req.Check(), caller.RequireControl(r)); err != nil {
		return nil, err
	}
	if why := offered.Unenforced[policy.FeatureAttach]; why != "" {
		return nil, policy.Refuse(policy.Invalid, "%s/%s cannot attach to run %s: %s", e.mesh.Name, name, r.ID, why).Hint("cloopd logs -f %s", r.ID)
	}
	if !e.countSession(name, 1) {
		return nil, policy.Refuse(policy.Occupied, "%s/%s has %d sessions open, which is the most", e.mesh.Name, name, maxSessions).Hint("end one of them")
	}
	conn, err := a.openSession(ctx, caller, req.Request)
	if err != nil {
		e.countSession(name, -1)
		return nil, err
	}
	return func(s *transport.Stream) error {
		defer e.countSession(name, -1)
		defer conn.Close()
		defer context.AfterFunc(ctx, func() { conn.Close() })()
		attach.Splice(s, conn)
		return nil
	}, nil
}

// countSession changes the number of an executor's sessions, unless that would make too many.
func (e *Executor) countSession(executor string, by int) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.sessions[executor]+by > maxSessions {
		return false
	}
	e.sessions[executor] += by
	return true
}

// openSession starts the command only once its audit row is committed.
func (a *attempt) openSession(ctx context.Context, caller policy.Caller, r attach.Request) (*net.UnixConn, error) {
	row := consensus.Attach{AttemptRef: a.ref(), Key: rand.Text(), Argv: r.Argv, Write: r.Write}
	if _, err := mesh.Ask(ctx, a.mesh, mesh.Attached, mesh.AttachedRequest{Attach: row, Caller: caller}); err != nil {
		return nil, err
	}
	conn, err := a.box.Attach(r)
	if err != nil {
		return nil, policy.Refuse(policy.Conflict, "cannot attach to run %s: %v", a.id.Run, err)
	}
	return conn, nil
}
