//go:build linux

package forge

import (
	"context"
	"errors"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cloopd/cloopd/node/gitproxy/github"
	"github.com/cloopd/cloopd/test/rig"
)

// holder takes an App's tokens from a hub of its own, on a fake clock.
type holder struct {
	*hub
	github.Tokens
	held context.Context
	end  func()
}

func withHolder(t *testing.T, name string, test func(*testing.T, *holder)) {
	t.Run(name, func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			h := &holder{hub: newHub()}
			h.held, h.end = context.WithCancel(t.Context())
			defer h.Close()
			test(t, h)
		})
	})
}

func (h *holder) take(owner, name string) (string, func(), error) {
	app := github.App{Host: hubHost, ID: appID, Key: appKey(), Transport: h.hub}
	return h.Take(context.Background(), h.held, "run", app, github.Scope{Owner: owner, Name: name, Permissions: map[string]string{"contents": "read"}})
}

// use returns a token that worked at the time.
func (h *holder) use(t *testing.T) string {
	value, release, err := h.take("acme", "tool")
	if err != nil || !h.allows(value, "acme/tool", "contents", false) {
		t.Errorf("no token that works: %v", err)
		return ""
	}
	release()
	return value
}

func (h *holder) fails(t *testing.T, says string) {
	t.Helper()
	if _, _, err := h.take("acme", "tool"); err == nil || !strings.Contains(err.Error(), says) {
		t.Fatalf("want %q, got %v", says, err)
	}
}

func TestAppTokens(t *testing.T) {
	const live, dead = "[tool] map[contents:read metadata:read] revoked=false\n", "[tool] map[contents:read metadata:read] revoked=true\n"
	withHolder(t, "one renewal, at the same scope, and revoked when unused", func(t *testing.T, h *holder) {
		_, release, err := h.take("acme", "tool")
		rig.Check(t, err)
		time.Sleep(49 * time.Minute)
		h.use(t)
		rig.Equal(t, "before the margin", h.tokens("tool"), live)
		time.Sleep(2 * time.Minute)
		var burst sync.WaitGroup
		for range 20 {
			burst.Go(func() { h.use(t) })
		}
		burst.Wait()
		synctest.Wait()
		rig.Equal(t, "while a request has the old one", h.tokens("tool"), live+live)
		release()
		synctest.Wait()
		rig.Equal(t, "after that request", h.tokens("tool"), dead+live)
		h.end()
		synctest.Wait()
		rig.Equal(t, "after the lease", h.tokens("tool"), dead+dead)
		h.fails(t, "has ended")
	})
	withHolder(t, "Close revokes", func(t *testing.T, h *holder) {
		h.use(t)
		h.Close()
		rig.Equal(t, "tokens", h.tokens("tool"), dead)
	})
	withHolder(t, "a wider token is revoked unused", func(t *testing.T, h *holder) {
		h.widen = true
		h.fails(t, "wider")
		rig.Contains(t, h.tokens("tool"), "revoked=true")
	})
	withHolder(t, "not installed", func(t *testing.T, h *holder) {
		for _, repo := range [][2]string{{"acme", "apart"}, {"other", "tool"}} {
			_, _, err := h.take(repo[0], repo[1])
			rig.Equal(t, "not installed", errors.Is(err, github.ErrNotInstalled), true)
		}
	})
	for _, skew := range []time.Duration{-3 * time.Hour, 3 * time.Hour} {
		withHolder(t, "a clock that is off by "+skew.String(), func(t *testing.T, h *holder) {
			h.skew = skew
			first := h.use(t)
			time.Sleep(55 * time.Minute)
			rig.Equal(t, "renewed", h.use(t) != first, true)
		})
	}
	withHolder(t, "a short rate limit is waited out", func(t *testing.T, h *holder) {
		h.limitedUntil, h.secondary = h.now().Add(5*time.Second), true
		h.use(t)
		rig.Equal(t, "calls: the refused one, two pages and the token", h.calls, 4)
	})
	withHolder(t, "a long rate limit is kept to, with the old token while it lasts", func(t *testing.T, h *holder) {
		first := h.use(t)
		h.limitedUntil, h.calls = h.now().Add(70*time.Minute), 0
		for range 3 {
			time.Sleep(19 * time.Minute)
			rig.Equal(t, "token", h.use(t), first)
		}
		time.Sleep(5 * time.Minute)
		h.fails(t, "rate limit")
		rig.Equal(t, "calls during the limit", h.calls, 1)
		time.Sleep(9 * time.Minute)
		h.use(t)
	})
}
