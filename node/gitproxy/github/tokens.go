package github

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"
)

const (
	// renewMargin is how long before its end a token is replaced.
	renewMargin = 10 * time.Minute
	// After a failure no token is asked for during retryPause, or renewPause if the old one still works.
	retryPause = 2 * time.Second
	renewPause = time.Minute
	// maxSlots bounds the scopes of one holder, whose workload chooses the repositories.
	maxSlots = 256
)

// Tokens keeps the installation tokens that are in use. Its zero value is ready.
type Tokens struct {
	// busy counts the goroutines that mint and revoke.
	busy sync.WaitGroup

	mu      sync.Mutex
	holders map[string]map[string]*slot
	closed  bool
}

// slot is the token of one holder for one scope. Its fields are guarded by Tokens.mu.
type slot struct {
	app     App
	current *token
	// minting, while not nil, is closed when the one request for a token has ended.
	minting chan struct{}
	// failure is the answer until retry.
	failure error
	retry   time.Time
	ended   bool
}

type token struct {
	value   string
	expires time.Time
	// users counts the requests that present it, and its slot. At 0 it is revoked.
	users int
}

// left counts by the wall clock too, which alone sees a machine sleep.
func (t *token) left() time.Duration {
	if t == nil {
		return 0
	}
	return min(time.Until(t.expires), time.Until(t.expires.Round(0)))
}

// Take returns a token for the scope, and a function to call once it is no longer presented.
// A holder's tokens are revoked when held ends.
func (ts *Tokens) Take(ctx, held context.Context, holder string, app App, scope Scope) (string, func(), error) {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	s, err := ts.slot(held, holder, fmt.Sprint(scope), app)
	if err != nil {
		return "", nil, err
	}
	if s.current.left() <= renewMargin && s.minting == nil && !time.Now().Before(s.retry) {
		s.minting = make(chan struct{})
		ts.busy.Go(func() { ts.renew(s, scope) })
	}
	if minting := s.minting; minting != nil {
		ts.mu.Unlock()
		select {
		case <-minting:
		case <-ctx.Done():
		}
		ts.mu.Lock()
	}
	t := s.current
	if t.left() <= 0 {
		return "", nil, errors.Join(context.Cause(ctx), s.failure)
	}
	t.users++
	return t.value, sync.OnceFunc(func() {
		ts.mu.Lock()
		defer ts.mu.Unlock()
		ts.release(s, t)
	}), nil
}

var errEnded = errors.New("the use of the GitHub App has ended")

// slot finds or makes one. The caller holds ts.mu.
func (ts *Tokens) slot(held context.Context, holder, scope string, app App) (*slot, error) {
	if ts.closed || held.Err() != nil {
		return nil, errEnded
	}
	if ts.holders == nil {
		ts.holders = map[string]map[string]*slot{}
	}
	if ts.holders[holder] == nil {
		ts.holders[holder] = map[string]*slot{}
		context.AfterFunc(held, func() {
			ts.mu.Lock()
			defer ts.mu.Unlock()
			ts.end(holder)
		})
	}
	slots := ts.holders[holder]
	if slots[scope] == nil {
		if len(slots) >= maxSlots {
			return nil, fmt.Errorf("one attempt may ask a GitHub App for %d repositories", maxSlots)
		}
		slots[scope] = &slot{app: app}
	}
	return slots[scope], nil
}

// renew outlives the request that began it, so that no token is minted and then forgotten.
func (ts *Tokens) renew(s *slot, scope Scope) {
	ctx, cancel := context.WithTimeout(context.Background(), 45*time.Second)
	defer cancel()
	began := time.Now()
	value, life, err := s.app.mint(ctx, scope)
	ts.mu.Lock()
	defer ts.mu.Unlock()
	close(s.minting)
	s.minting = nil
	fresh, pause := &token{value: value, expires: began.Add(life), users: 1}, retryPause
	switch {
	case err == nil && s.ended:
		ts.release(s, fresh)
		return
	case err == nil:
		ts.release(s, s.current)
		s.current, err = fresh, errors.New("GitHub's token ran out at once")
	case s.current.left() > renewPause:
		pause = renewPause
	}
	if limited, ok := errors.AsType[*Error](err); ok {
		pause = max(pause, limited.Pause)
	}
	s.failure, s.retry = err, time.Now().Add(pause)
}

// release ends one use of t, which may be nil. The caller holds ts.mu.
func (ts *Tokens) release(s *slot, t *token) {
	if t != nil {
		if t.users--; t.users == 0 && t.left() > 0 {
			ts.busy.Go(func() { s.app.revoke(t.value) })
		}
	}
}

// end gives up a holder's tokens. The caller holds ts.mu.
func (ts *Tokens) end(holder string) {
	for _, s := range ts.holders[holder] {
		ts.release(s, s.current)
		s.current, s.failure, s.ended = nil, errEnded, true
	}
	delete(ts.holders, holder)
}

// Close revokes every token and waits for that. No token may be in use.
func (ts *Tokens) Close() {
	ts.mu.Lock()
	ts.closed = true
	for holder := range ts.holders {
		ts.end(holder)
	}
	ts.mu.Unlock()
	ts.busy.Wait()
}
