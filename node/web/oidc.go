package web

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/coreos/go-oidc/v3/oidc"
	"golang.org/x/oauth2"
	"golang.org/x/time/rate"

	"github.com/cloopd/cloopd/node/datadir"
	"github.com/cloopd/cloopd/policy"
)

const (
	callbackPath = "/auth/callback"
	// seedCookie ties a login to the browser that began it. The state, the nonce and the PKCE verifier
	// all derive from it, so the node keeps nothing for a stranger.
	seedCookie = "__Host-cloopd-login"
)

// issuer signs people in by OIDC's authorization code flow.
type issuer struct {
	url, clientID, secret, groupsClaim string
	scopes                             []string
	roles                              policy.GroupRoles
	// calls bounds what strangers can make the node ask of the issuer.
	calls    *rate.Limiter
	provider atomic.Pointer[oidc.Provider]
}

// newIssuer returns nil if the config has none.
func newIssuer(config *datadir.Config) (*issuer, error) {
	i := &issuer{
		url: config.OIDCIssuer, clientID: config.OIDCClientID, groupsClaim: cmp.Or(config.OIDCGroupsClaim, "groups"), roles: config.OIDCRole,
		scopes: append([]string{oidc.ScopeOpenID, "email", "profile"}, config.OIDCScope...), calls: rate.NewLimiter(10, 50),
	}
	if i.url == "" && i.clientID == "" {
		return nil, nil
	}
	if at, err := url.Parse(i.url); err != nil || at.Host == "" || at.User != nil || at.Scheme != "https" && (at.Scheme != "http" || !slices.Contains(loopbackHosts(), at.Hostname())) {
		return nil, policy.Refuse(policy.Invalid, "oidc-issuer must be an https:// address, with no password in it")
	}
	if i.clientID == "" {
		return nil, policy.Refuse(policy.Invalid, "oidc-issuer needs oidc-client-id")
	}
	if config.OIDCSecretFile != "" {
		file, err := os.Open(config.OIDCSecretFile)
		if err != nil {
			return nil, policy.Refuse(policy.Invalid, "oidc-secret-file: %v", err)
		}
		defer file.Close()
		secret, err := io.ReadAll(io.LimitReader(file, maxLoginBytes+1))
		if i.secret = strings.TrimSpace(string(secret)); err != nil || i.secret == "" || len(secret) > maxLoginBytes {
			return nil, policy.Refuse(policy.Invalid, "%s must hold the client's secret, of at most %s", config.OIDCSecretFile, policy.Size(maxLoginBytes))
		}
	}
	return i, i.roles.Check()
}

// client describes this node to the issuer, whose endpoints it looks up on first use.
func (i *issuer) client(r *http.Request) (context.Context, *oauth2.Config, error) {
	if !i.calls.Allow() {
		return nil, nil, policy.Refuse(policy.Unavailable, "too many people are signing in; try again in a moment")
	}
	ctx := oidc.ClientContext(r.Context(), &http.Client{Timeout: patience})
	if i.provider.Load() == nil {
		provider, err := oidc.NewProvider(ctx, i.url)
		if err != nil {
			return nil, nil, policy.Refuse(policy.Unavailable, "cannot use the issuer %s: %.200s", i.url, policy.Note(err.Error()))
		}
		i.provider.Store(provider)
	}
	return ctx, &oauth2.Config{ClientID: i.clientID, ClientSecret: i.secret, Endpoint: i.provider.Load().Endpoint(), Scopes: i.scopes, RedirectURL: "https://" + r.Host + callbackPath}, nil
}

func derive(seed, purpose string) string {
	return fmt.Sprintf("%x", sha256.Sum256([]byte(purpose+" "+seed)))
}

func setSeed(w http.ResponseWriter, seed string, seconds int) {
	http.SetCookie(w, &http.Cookie{Name: seedCookie, Value: seed, Path: "/", MaxAge: seconds, Secure: true, HttpOnly: true, SameSite: http.SameSiteLaxMode})
}

// begin returns the address of the issuer's login page.
func (i *issuer) begin(w http.ResponseWriter, r *http.Request) (string, error) {
	_, client, err := i.client(r)
	if err != nil {
		return "", err
	}
	seed := rand.Text()
	setSeed(w, seed, 600)
	return client.AuthCodeURL(derive(seed, "state"), oidc.Nonce(derive(seed, "nonce")), oauth2.S256ChallengeOption(derive(seed, "verifier"))), nil
}

// finish returns whom the issuer has sent back.
func (i *issuer) finish(w http.ResponseWriter, r *http.Request) (none policy.Caller, _ error) {
	query := r.URL.Query()
	seed, err := r.Cookie(seedCookie)
	if err != nil || query.Get("state") != derive(seed.Value, "state") {
		return none, policy.Refuse(policy.Unauthenticated, "this login did not begin in this browser, or took over ten minutes")
	}
	setSeed(w, "", -1)
	if code := query.Get("error"); code != "" {
		return none, policy.Refuse(policy.Unauthenticated, "the issuer refused the login: %.80q", code)
	}
	ctx, client, err := i.client(r)
	if err != nil {
		return none, err
	}
	tokens, err := client.Exchange(ctx, query.Get("code"), oauth2.VerifierOption(derive(seed.Value, "verifier")))
	if refused, ok := errors.AsType[*oauth2.RetrieveError](err); ok { // whose body may repeat the secret
		return none, policy.Refuse(policy.Unauthenticated, "the issuer refused the login's code: %d %.40q", refused.Response.StatusCode, refused.ErrorCode)
	} else if err != nil {
		return none, policy.Refuse(policy.Unavailable, "cannot use the issuer %s: %.200s", i.url, policy.Note(err.Error()))
	}
	text, _ := tokens.Extra("id_token").(string)
	token, err := i.provider.Load().Verifier(&oidc.Config{ClientID: i.clientID}).Verify(ctx, text)
	var claims map[string]any
	if err == nil && token.Nonce != derive(seed.Value, "nonce") {
		err = errors.New("it is from another login")
	} else if err == nil {
		err = token.Claims(&claims)
	}
	if err != nil {
		return none, policy.Refuse(policy.Unauthenticated, "the issuer's ID token is not valid: %.200s", policy.Note(err.Error()))
	}
	return i.roles.Admit(claims, i.groupsClaim)
}
