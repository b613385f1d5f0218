// Package gitproxy serves git's smart HTTP and LFS to attempts, on a trusted node.
// It judges each request by the attempt's grants, scans what is pushed, and adds the forge's credential.
package gitproxy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/cloopd/cloopd/node/gitproxy/github"
	"github.com/cloopd/cloopd/node/gitproxy/pack"
	"github.com/cloopd/cloopd/node/loan"
	"github.com/cloopd/cloopd/policy"
	"github.com/cloopd/cloopd/policy/leak"
)

const (
	uploadPack  = "git-upload-pack"
	receivePack = "git-receive-pack"
	// replyTime is how long a forge may take to begin its answer.
	replyTime = time.Minute
)

// Proxy is an http.Handler for /HOST/REPOSITORY/..., with a loan.Loan in each request's context.
// It keeps nothing that a later request needs, so any trusted node can serve any request.
type Proxy struct {
	scratch   string
	limits    pack.Limits
	transport *http.Transport
	tokens    github.Tokens
	// life ends at Close, which waits for calls.
	life  context.Context
	end   context.CancelCauseFunc
	calls sync.WaitGroup

	mu sync.Mutex
	// scans holds the turns of each attempt that is pushing.
	scans map[string]*turns
}

// New returns a Proxy that spools large pushes, encrypted, under scratchDir.
func New(scratchDir string) *Proxy {
	p := &Proxy{scratch: scratchDir, limits: pack.DefaultLimits(), transport: loan.Upstream(), scans: map[string]*turns{}}
	p.transport.ResponseHeaderTimeout = replyTime
	p.life, p.end = context.WithCancelCause(context.Background())
	return p
}

// Close ends the requests in progress, and revokes the tokens that the Proxy has minted.
func (p *Proxy) Close() {
	p.mu.Lock()
	p.end(policy.Refuse(policy.Unavailable, "the node that serves this request is stopping").Hint("repeat it"))
	p.mu.Unlock()
	p.calls.Wait()
	p.tokens.Close()
	p.transport.CloseIdleConnections()
}

// call is one request.
type call struct {
	*Proxy
	w    http.ResponseWriter
	r    *http.Request
	loan loan.Loan
	repo policy.Repo
	// ctx ends with the request, the Proxy, and the attempt's hold on secret.
	ctx    context.Context
	cancel context.CancelCauseFunc
	// cleanups run when the request has ended.
	cleanups []func()

	// secrets are the attempt's, and secret is the one that has been chosen.
	secrets []loan.Secret
	secret  loan.Secret
	// password is what the forge is given.
	password string
	decision policy.Decision
	// recorded says that the decision is on its way to the audit trail.
	recorded bool
	// fail tells the client of a refusal, in the form that it will show.
	fail func(*policy.Refusal)
}

func (p *Proxy) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	c := &call{Proxy: p, w: w, r: r, loan: loan.From(r.Context())}
	c.secrets, c.fail, c.decision.Action = c.loan.Secrets(), c.failPlainly, "git.request"
	c.ctx, c.cancel = context.WithCancelCause(r.Context())
	defer func() {
		for _, cleanup := range slices.Backward(c.cleanups) {
			cleanup()
		}
		c.cancel(nil)
	}()
	err := c.enter()
	if err == nil {
		err = c.route()
	}
	if err != nil {
		c.refuse(err)
	}
}

func (c *call) enter() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.life.Err() == nil {
		c.calls.Add(1)
		c.cleanups = append(c.cleanups, c.calls.Done)
		c.endWith(c.life, nil)
	}
	return context.Cause(c.life)
}

// endWith makes the call end with ctx, even while it waits for its client. A nil cause is that of ctx.
func (c *call) endWith(ctx context.Context, cause error) {
	c.cleanups = append(c.cleanups, loan.Interrupt(ctx, c.w, func() { c.cancel(cmp.Or(cause, context.Cause(ctx))) }))
}

func (c *call) route() error {
	host, path, _ := strings.Cut(strings.TrimPrefix(c.r.URL.EscapedPath(), "/"), "/")
	get, post := c.r.Method == http.MethodGet, c.r.Method == http.MethodPost
	ends := func(suffix string) (ok bool) {
		path, ok = strings.CutSuffix(path, suffix)
		return ok
	}
	c.decision.Target = host + "/" + path
	var serve func() error
	switch before, rest, isLFS := strings.Cut(path, "/info/lfs/"); {
	case isLFS:
		path, serve, c.fail = before, func() error { return c.serveLFS(rest) }, c.failLFS
	case get && c.r.URL.RawQuery == "service="+uploadPack && ends("/info/refs"), post && ends("/"+uploadPack):
		serve = c.fetch
	case get && c.r.URL.RawQuery == "service="+receivePack && ends("/info/refs"):
		serve = c.advertise
	case post && ends("/"+receivePack):
		serve = c.push
	case post && ends(pullRequestPath):
		serve = c.pullRequest
	default:
		return policy.Refuse(policy.NotFound, "the git proxy serves git's smart HTTP and LFS, and nothing else of a forge")
	}
	var ok bool
	if c.repo, ok = policy.NewRepo(host, path); !ok {
		return policy.Refuse(policy.Invalid, "that is not the plain name of a repository, such as acme/tool: escapes, dot folders and a doubled .git are refused")
	}
	c.decision.Target = c.repo.String()
	return serve()
}

func (c *call) grants() []policy.Grant {
	grants := make([]policy.Grant, len(c.secrets))
	for i, s := range c.secrets {
		grants[i] = s.Grant
	}
	return grants
}

// attempt is a key for the attempt behind the call.
func (c *call) attempt() string {
	run := c.loan.Run()
	return fmt.Sprint(run.ID, "/", len(run.Attempts))
}

// mayRead chooses a secret that can read the repository, and signs in with it.
func (c *call) mayRead() error {
	var refusal error = policy.NoForgeGrant(c.loan.Run().Project.Name, c.grants(), c.repo, false)
	for _, s := range c.secrets {
		if s.Covers(c.repo) {
			if refusal = c.signIn(s, map[string]string{"contents": "read"}); !errors.Is(refusal, github.ErrNotInstalled) {
				return refusal
			}
		}
	}
	c.secret, c.decision.Grant = loan.Secret{}, ""
	return refusal
}

// judge chooses a secret that allows the updates.
func (c *call) judge(updates []policy.RefUpdate) (loan.Secret, error) {
	i, refusal := policy.JudgePush(c.loan.Run().Project.Name, c.grants(), c.repo, updates)
	if i >= 0 {
		c.decision.Grant = c.secrets[i].Name
	}
	if refusal != nil {
		return loan.Secret{}, refusal
	}
	return c.secrets[i], nil
}

// mayWrite signs in with a secret that allows the updates.
func (c *call) mayWrite(updates []policy.RefUpdate) error {
	s, err := c.judge(updates)
	if err != nil {
		return err
	}
	return c.signIn(s, map[string]string{"contents": "write"})
}

// values returns all that must not be shown or published.
func (c *call) values() []leak.Value {
	values := c.loan.Values()
	if c.password != "" {
		values = append(slices.Clip(values), leak.Value{Name: c.secret.Name, Bytes: []byte(c.password)})
	}
	return values
}

// tame returns a function that makes the words of a workload or a forge fit to store and to show.
func (c *call) tame() func(string) string {
	matcher := leak.Compile(c.values(), false)
	return func(text string) string { return policy.Note(matcher.Redact(text)) }
}

func (c *call) row() policy.Decision {
	d, tame := c.decision, c.tame()
	d.Target, d.Detail, d.Refused = tame(d.Target), tame(d.Detail), tame(d.Refused)
	return d
}

// allow records the decision to let a read through.
func (c *call) allow() {
	c.recorded = true
	c.loan.Record(c.row())
}

// commit records the decision to let a write through. It fails unless the claim still holds.
func (c *call) commit() error {
	err := cmp.Or(context.Cause(c.secret.Held), context.Cause(c.ctx))
	if err == nil {
		err = c.loan.Commit(c.ctx, c.row())
	}
	c.recorded = err == nil
	return err
}

func (c *call) refuse(err error) {
	if cause := context.Cause(c.ctx); cause != nil && policy.AsRefusal(cause).Code != policy.Internal {
		err = cause // the rest follows from it
	}
	refusal, tame := *policy.AsRefusal(err), c.tame()
	refusal.Message, refusal.Try = tame(refusal.Message), tame(refusal.Try)
	if errors.Is(err, github.ErrNotInstalled) {
		refusal.Code = policy.Forbidden
	}
	if c.decision.Refused = refusal.Message; !c.recorded {
		c.loan.Record(c.row())()
	}
	c.fail(&refusal)
}

func (c *call) failPlainly(r *policy.Refusal) { http.Error(c.w, loan.Lines(r), loan.Status(r)) }
