package policy

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"strings"
	"time"
)

// Token is all of an API token but its text, of which only a hash is kept.
type Token struct {
	Name string `json:"name"`
	Login
	Expires time.Time `json:"expires"`
	By      string    `json:"by"`
}

// Bounds on tokens.
const (
	DefaultTokenTTL = 30 * 24 * time.Hour
	MaxTokenTTL     = 366 * 24 * time.Hour
	MaxTokens       = 1000
)

// TokenPrefix starts the text of every token.
const TokenPrefix = "cloopd_"

// TokenID returns the ID of the token with this text, which is its hash. The text is random, so it needs no salt.
func TokenID(text string) string {
	sum := sha256.Sum256([]byte(strings.TrimSpace(text)))
	return hex.EncodeToString(sum[:20])
}

// Check vets a new token.
func (t *Token) Check() error {
	err := cmp.Or(CheckName("token", t.Name), t.Role.CheckRole())
	switch {
	case len(t.Projects) > 0 && (t.Role == Admin || t.AllProjects):
		return Refuse(Invalid, "a token for some projects is a viewer or a runner, and not for all projects")
	case len(t.Projects) > MaxPrincipals:
		return Refuse(TooLarge, "a token is for %d projects at most", MaxPrincipals)
	}
	for _, name := range t.Projects {
		err = cmp.Or(err, CheckName("project", name))
	}
	return err
}

// Valid refuses a token that is nil, or has expired by the given mesh time.
func (t *Token) Valid(now time.Time) error {
	const again = "an admin makes another with cloopd token create"
	switch {
	case t == nil:
		return Refuse(Unauthenticated, "this mesh does not know the token: it is mistyped, revoked or long expired").Hint(again)
	case !now.Before(t.Expires):
		return Refuse(Unauthenticated, "the token %s expired %s ago", t.Name, now.Sub(t.Expires).Round(time.Second)).Hint(again)
	}
	return nil
}

// Caller returns who the token's bearer is.
func (t *Token) Caller() Caller { return Caller{User: t.Name, UID: -1, GID: -1, Login: &t.Login} }
