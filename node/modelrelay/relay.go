// Package modelrelay passes an attempt's requests on to a model API with the real key, and counts their tokens.
package modelrelay

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"sync"

	"github.com/cloopd/cloopd/node/loan"
	"github.com/cloopd/cloopd/policy"
	"github.com/cloopd/cloopd/policy/leak"
)

const (
	maxBody = 32 * policy.MiB
	// A run's calls in flight share maxHeld. Each takes its body's size, or maxBody until that is known, and minHeld at least.
	maxHeld = 128 * policy.MiB
	minHeld = policy.MiB
)

type relay struct {
	upstream http.RoundTripper

	mu   sync.Mutex
	held map[string]policy.Size // by run
}

// New returns the handler of /NAME/..., where NAME is a model secret of the request's Loan.
func New() http.Handler { return &relay{upstream: loan.Upstream(), held: map[string]policy.Size{}} }

// hold changes what a run's calls take of the memory, unless that would be too much.
func (rl *relay) hold(run string, more policy.Size) bool {
	rl.mu.Lock()
	defer rl.mu.Unlock()
	if rl.held[run]+more > maxHeld {
		return false
	}
	if rl.held[run] += more; rl.held[run] == 0 {
		delete(rl.held, run)
	}
	return true
}

// call is one request on its way.
type call struct {
	loan.Secret
	policy.Decision
	endpoint
	key      *leak.Matcher
	sent     int
	prompted bool
}

func (rl *relay) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	l := loan.From(r.Context())
	secret, path, err := loan.Named(r, policy.SecretModel)
	c := &call{Secret: secret, Decision: policy.Decision{Action: "model.call", Grant: secret.Name, Target: policy.Note(path)}}
	if err == nil && r.Header.Get("Upgrade") == "websocket" {
		refuse(w, http.StatusUpgradeRequired, "cloopd: the relay speaks only HTTP") // on this status, codex falls back at once
		return
	} else if err == nil && r.Method == http.MethodHead {
		return // tools see whether the base URL answers
	}
	if err == nil {
		var done func()
		r, done = secret.While(w, r)
		defer done()
		err = rl.serve(w, r, c, path)
	}
	if errors.Is(err, errCut) {
		l.Record(c.Decision)()
		panic(http.ErrAbortHandler) // so that the workload cannot take a part for the whole
	} else if err == nil {
		l.Record(c.Decision)()
		return
	}
	status, text := loan.Refusal(err)
	if text = c.key.Redact(text); status == http.StatusBadGateway {
		c.Detail = strings.TrimPrefix(text, "cloopd: ")
	} else {
		c.Refused = policy.Note(err.Error())
	}
	l.Record(c.Decision)()
	refuse(w, status, text)
}

var errCut = errors.New("the reply was cut short")

func (rl *relay) serve(w http.ResponseWriter, r *http.Request, c *call, path string) (err error) {
	grant, run := c.Secret.Secret, loan.From(r.Context()).Run().ID
	if c.endpoint, err = route(grant.Vendor, r.Method, path); err != nil {
		return err
	}
	tooLarge := policy.Refuse(policy.TooLarge, "a request to a model can have %s at most", maxBody)
	share := max(minHeld, policy.Size(r.ContentLength))
	if r.ContentLength < 0 {
		share = maxBody
	}
	if share > maxBody {
		return tooLarge
	} else if !rl.hold(run, share) {
		return policy.Refuse(policy.Occupied, "a run can have %d calls or %s of requests in flight", maxHeld/minHeld, maxHeld)
	}
	defer func() { rl.hold(run, -share) }()
	var body []byte
	if r.Method == http.MethodPost {
		if body, err = io.ReadAll(io.LimitReader(r.Body, int64(maxBody)+1)); err != nil {
			return policy.Refuse(policy.Invalid, "the request's body ended early")
		} else if len(body) > int(maxBody) {
			return tooLarge
		}
		known := max(minHeld, policy.Size(len(body)))
		rl.hold(run, known-share)
		share = known
		var model string
		model, body, c.prompted, err = vet(body, c.endpoint, grant.Model)
		if c.Target, c.sent = cmp.Or(model, c.Target), len(body); err != nil {
			return err
		}
	}
	to := url.URL{Scheme: "https", Host: grant.Host, Path: path, RawQuery: pickQuery(r.URL.Query())}
	out, err := http.NewRequestWithContext(r.Context(), r.Method, to.String(), bytes.NewReader(body))
	if err != nil {
		return err
	}
	key := bytes.TrimSpace(c.Value)
	c.key = leak.Compile([]leak.Value{{Name: c.Name, Bytes: key}}, false)
	if out.Header = signIn(grant.Vendor, string(key), r.Header); body != nil {
		out.Header.Set("Content-Type", "application/json")
	}
	out.Header.Set("Accept-Encoding", "identity")
	reply, err := rl.upstream.RoundTrip(out)
	if c.Held.Err() != nil && err != nil {
		return policy.Refuse(policy.Forbidden, "the run no longer holds the secret %s", c.Name)
	} else if err != nil {
		return policy.Refuse(policy.Unavailable, "%s did not answer: %v", grant.Host, err)
	}
	defer reply.Body.Close()
	return c.answer(w, reply)
}

// answer passes a reply on as it arrives. It has no length, so it ends only once the handler has recorded the call.
func (c *call) answer(w http.ResponseWriter, reply *http.Response) error {
	switch host := c.Secret.Secret.Host; {
	case reply.StatusCode/100 == 3:
		return policy.Refuse(policy.Unavailable, "%s answered with a redirect, which the relay does not follow", host)
	case cmp.Or(reply.Header.Get("Content-Encoding"), "identity") != "identity":
		return policy.Refuse(policy.Unavailable, "%s compressed its answer, though it was asked not to", host)
	case reply.StatusCode == http.StatusUnauthorized: // its words would quote a part of the key
		c.Detail = "status 401"
		refuse(w, reply.StatusCode, fmt.Sprintf("cloopd: %s does not accept the secret %s (try: cloopd secret add %[2]s --replace)", host, c.Name))
		return nil
	}
	for name, values := range loan.Pick(reply.Header, "Content-Type", "Cache-Control", "Retry-After", "Retry-After-Ms", "X-Should-Retry", "Request-Id", "X-Request-Id",
		"Anthropic-Ratelimit-", "X-Ratelimit-", "Openai-Processing-Ms", "Openai-Model", "X-Codex-") {
		for _, value := range values {
			w.Header().Add(name, c.key.Redact(value))
		}
	}
	w.WriteHeader(reply.StatusCode)
	conn := http.NewResponseController(w)
	_ = conn.Flush() // a failure shows in the next write

	var m meter
	body := io.TeeReader(reply.Body, &m)
	if c.prompted {
		body = dropReport(body)
	}
	// If the workload has gone, the request's context ends the copy.
	redactor := c.key.Redactor(func(p []byte) { _, _ = w.Write(p); _ = conn.Flush() })
	_, err := io.Copy(redactor, body)
	err = cmp.Or(err, reply.Request.Context().Err()) // a server may answer the hang-up with a tidy end
	c.Detail = fmt.Sprint("status ", reply.StatusCode)
	if counts := reply.StatusCode/100 == 2 && !c.free; counts {
		c.Tokens = m.usage.tokens()
		// A server that reports no use must not be free of a budget.
		if c.Tokens == (policy.Tokens{}) || err != nil && (c.Tokens.Input == 0 || c.Tokens.Output < m.deltas) {
			c.Tokens.Input, c.Tokens.Output = cmp.Or(c.Tokens.Input, int64(c.sent/4)), max(c.Tokens.Output, m.deltas)
			c.Detail += ", tokens estimated"
		}
	}
	if err != nil {
		c.Detail += ", cut short"
		return errCut
	}
	redactor.Flush()
	return nil
}

// refuse answers in a shape that the SDKs of all three vendors take for an error.
func refuse(w http.ResponseWriter, status int, text string) {
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Connection", "close")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(map[string]any{"type": "error", "error": map[string]any{"type": "cloopd_error", "code": status, "message": text}})
}
