package web

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"maps"
	"sync"
	"time"

	"github.com/cloopd/cloopd/policy"
)

const (
	sessionPrefix = "session_"
	// Past maxEach, a caller's oldest session ends. Past maxSessions, nobody can sign in.
	maxEach     = 32
	maxSessions = 4096
)

// identity is whom a session stands for. The zero value is the user who ran cloopd ui.
type identity struct {
	caller policy.Caller
	// token is the API token that it signed in with, if any.
	token string
}

// session is one browser's login, or a code that can be traded for one.
type session struct {
	identity
	serial int
	alive  context.Context
	end    context.CancelFunc
}

// table holds sessions by a hash of their text, so that the time of a search tells nothing.
type table map[[sha256.Size]byte]*session

// sessions are in memory only.
type sessions struct {
	lifetime time.Duration

	mu          sync.Mutex
	codes, live table
	serial      int
}

func newSessions(lifetime time.Duration) *sessions {
	return &sessions{lifetime: lifetime, codes: table{}, live: table{}}
}

// add makes room as maxEach says, and stores a session. The caller holds mu.
func (s *sessions) add(t table, text string, who identity, lifetime time.Duration) {
	var oldest *session
	own := 0
	for _, other := range t {
		if other.caller.Key() != who.caller.Key() {
			continue
		}
		if own++; oldest == nil || other.serial < oldest.serial {
			oldest = other
		}
	}
	if own >= maxEach {
		oldest.end()
	}
	s.serial++
	added := &session{identity: who, serial: s.serial}
	added.alive, added.end = context.WithTimeout(context.Background(), lifetime)
	t[sha256.Sum256([]byte(text))] = added
}

func (t table) sweep() {
	maps.DeleteFunc(t, func(_ [sha256.Size]byte, s *session) bool { return s.alive.Err() != nil })
}

func (t table) find(text string) *session {
	if s := t[sha256.Sum256([]byte(text))]; s != nil && s.alive.Err() == nil {
		return s
	}
	return nil
}

// link returns the path of a page that signs in once. The code is in the fragment, which no request carries.
func (s *sessions) link(who identity, lifetime time.Duration) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	code := rand.Text()
	s.codes.sweep()
	s.add(s.codes, code, who, lifetime)
	return "/#login=" + code
}

func (s *sessions) redeem(code string) (identity, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	found := s.codes.find(code)
	if found == nil {
		return identity{}, policy.Refuse(policy.Unauthenticated, "this link has been used, or is too old")
	}
	found.end()
	return found.identity, nil
}

// open returns the text of a new session.
func (s *sessions) open(who identity) (string, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.live.sweep(); len(s.live) >= maxSessions {
		return "", policy.Refuse(policy.Unavailable, "this node has its limit of %d sessions", maxSessions)
	}
	text := sessionPrefix + rand.Text()
	s.add(s.live, text, who, s.lifetime)
	return text, nil
}

// find returns nil unless the session is alive.
func (s *sessions) find(text string) *session {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.live.find(text)
}
