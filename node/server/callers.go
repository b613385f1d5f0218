package server

import (
	"cmp"
	"context"
	"net"
	"os"
	"os/user"
	"strconv"
	"strings"
	"time"

	"golang.org/x/time/rate"

	"github.com/cloopd/cloopd/drivers/host"
	"github.com/cloopd/cloopd/node/machine"
	"github.com/cloopd/cloopd/node/mesh"
	"github.com/cloopd/cloopd/policy"
)

type callerKey struct{}

// WithCaller returns a context whose requests count as the caller's, as far as this node can vouch for it.
func WithCaller(ctx context.Context, c policy.Caller) context.Context {
	return context.WithValue(ctx, callerKey{}, c)
}

// identify records the user at the other end of a connection, if the kernel tells.
func identify(ctx context.Context, conn net.Conn) context.Context {
	raw, err := conn.(*net.UnixConn).SyscallConn()
	if err != nil {
		return ctx
	}
	var c policy.Caller
	var failure error
	if err := raw.Control(func(fd uintptr) { c.UID, c.GID, failure = machine.PeerUser(int(fd)) }); cmp.Or(err, failure) != nil {
		return ctx
	}
	c.User, c.Operator = strconv.Itoa(c.UID), c.UID == 0 || c.UID == os.Getuid()
	if account, err := user.LookupId(c.User); err == nil {
		c.User = account.Username
	}
	return WithCaller(ctx, c)
}

// strangersEachSecond counts only tokens that this node's own copy of the state lacks, so a flood locks no good one out.
const strangersEachSecond = 10

// checkToken goes by this node's own copy of the state, which may lag.
func (s *Server) checkToken(id string) error {
	state := s.Replica.Local()
	if state == nil {
		return policy.Refuse(policy.Unavailable, "%s has no copy of the mesh's state yet", s.Mesh.Name)
	}
	return state.Token(id).Valid(state.Elapsed())
}

// Bearer returns whom the text of a token stands for.
func (s *Server) Bearer(ctx context.Context, text string) (policy.Caller, error) {
	if !s.Mesh.Roster().Trusts(s.Mesh.Self) {
		return policy.Caller{}, s.notVouching()
	}
	id := policy.TokenID(text)
	s.makeStrangers.Do(func() { s.strangers = rate.NewLimiter(strangersEachSecond, 5*strangersEachSecond) })
	if doubt := s.checkToken(id); doubt != nil && !s.strangers.Allow() {
		return policy.Caller{}, policy.AsRefusal(doubt).Hint("%s has had too many wrong ones to ask the leader, so repeat this if the token is brand new; cloopd token create makes another", s.Mesh.Name)
	}
	token, err := mesh.Read(ctx, s.Mesh, mesh.Authenticate, id)
	if err != nil {
		return policy.Caller{}, err
	}
	return token.Caller(), nil
}

func (s *Server) notVouching() error {
	return policy.Refuse(policy.Unauthenticated, "%s is a worker, and speaks only for its own users", s.Mesh.Name).Hint("use the token or the login on a voter or standby")
}

// recheckEvery is how long a request can outlast its token, or its right to a log.
const recheckEvery = 2 * time.Second

// authenticate sets the caller of a request, and has it end with its token until done is called.
func (s *Server) authenticate(c *call) (done func(), err error) {
	done = func() {}
	caller, known := c.Context().Value(callerKey{}).(policy.Caller)
	if header := c.Header.Get("Authorization"); header != "" {
		scheme, text, _ := strings.Cut(header, " ")
		if !strings.EqualFold(scheme, "Bearer") {
			return done, policy.Refuse(policy.Unauthenticated, "the Authorization header is not of the form Bearer TOKEN")
		}
		if caller, err = s.Bearer(c.Context(), text); err != nil {
			return done, err
		}
	} else if !known {
		return done, policy.Refuse(policy.Unauthenticated, "the request does not show who is calling").Hint("send Authorization: Bearer TOKEN; cloopd token create makes one")
	}
	self := cmp.Or(s.Mesh.Roster().Node(s.Mesh.Self), &policy.Node{ID: s.Mesh.Self, Name: s.Mesh.Name, Role: policy.Worker})
	if caller.Login != nil && !self.Trusted() {
		return done, s.notVouching()
	}
	if c.caller = s.Mesh.Vouch(caller, self); caller.Login == nil || caller.Login.Kind != policy.PrincipalToken {
		return done, nil
	}
	return c.while(func(context.Context) bool { return s.checkToken(caller.Login.ID) == nil }), nil
}

// while ends the request once allowed reports false, until done is called.
func (c *call) while(allowed func(context.Context) bool) (done func()) {
	outer := c.Request
	ctx, cancel := context.WithCancel(c.Context())
	c.Request = c.WithContext(ctx)
	watch := time.AfterFunc(recheckEvery, func() {
		defer cancel()
		for allowed(ctx) {
			if !host.Sleep(ctx, recheckEvery) {
				return
			}
		}
	})
	return func() {
		if watch.Stop(); ctx.Err() == nil {
			c.Request = outer // so that an error can still be reported
		}
		cancel()
	}
}

// whileReadable ends a request for another caller's run when its own may no longer read that, as on leaving the project.
func (s *Server) whileReadable(c *call, r *policy.Run) (done func()) {
	if c.caller.Admin || c.caller.Key() == r.Caller.Key() {
		return func() {}
	}
	ask := mesh.FindRequest{Caller: c.caller, Ref: r.ID}
	return c.while(func(ctx context.Context) bool {
		_, err := mesh.Read(ctx, s.Mesh, mesh.Find, ask)
		return !policy.Refused(err, policy.Forbidden) // nobody is removed without a quorum
	})
}
