// Package web puts the API and the dashboard on a TCP port: on loopback for the user who asked, or
// under TLS for tokens and OIDC logins.
//
// No cookie authorises a request, since a browser sends a host's cookies to all its ports. A session
// is a bearer token, which the page keeps in its own origin's storage.
package web

import (
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"golang.org/x/net/netutil"

	"github.com/cloopd/cloopd/node/dashboard"
	"github.com/cloopd/cloopd/node/server"
	"github.com/cloopd/cloopd/policy"
)

const (
	maxConnections = 1024
	maxLoginBytes  = 4 << 10
	// patience is how long someone who has not signed in may take over a request, and an issuer over a reply.
	patience = 10 * time.Second
	// bearerProtocol starts the WebSocket subprotocol that carries a token, since a page cannot set a header there.
	bearerProtocol = "bearer."
)

// site is what one port serves.
type site struct {
	api http.Handler
	// hosts are the names that it answers to, in lower case.
	hosts    []string
	sessions *sessions
	log      *slog.Logger
	// bearer checks an API token. It is nil where the API trusts whatever reaches it, and then only a session may.
	bearer func(context.Context, string) (policy.Caller, error)
	// issuer is nil without OIDC.
	issuer *issuer
}

func loopbackHosts() []string { return []string{"localhost", "127.0.0.1", "::1"} }

// serve answers on the listener until ctx ends, and then cuts every request. Start is Serve or the like.
func (s *site) serve(ctx context.Context, listener net.Listener, start func(*http.Server, net.Listener) error) error {
	web := &http.Server{
		Handler: s.handler(), ReadHeaderTimeout: patience, IdleTimeout: 2 * time.Minute, MaxHeaderBytes: 64 << 10,
		BaseContext: func(net.Listener) context.Context { return ctx },
		ErrorLog:    slog.NewLogLogger(s.log.Handler(), slog.LevelDebug), // every failed handshake is a line
	}
	defer context.AfterFunc(ctx, func() { web.Close() })()
	if err := start(web, netutil.LimitListener(listener, maxConnections)); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

func (s *site) handler() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /{$}", dashboard.Serve)
	mux.HandleFunc("GET "+dashboard.Prefix, dashboard.Serve)
	mux.Handle("GET /auth/methods", own(s.methods))
	mux.Handle("POST /auth/session", own(s.signIn))
	mux.Handle("DELETE /auth/session", own(s.signOut))
	mux.Handle("/", own(s.forward))
	if s.issuer != nil {
		mux.Handle("GET /auth/login", toPage(s.issuer.begin))
		mux.Handle("GET "+callbackPath, toPage(s.callback))
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		for name, value := range map[string]string{
			"Content-Security-Policy": "default-src 'none'; frame-ancestors 'none'; sandbox", "X-Content-Type-Options": "nosniff", "Cache-Control": "no-store",
			"Referrer-Policy": "same-origin", "Cross-Origin-Resource-Policy": "same-origin", "Cross-Origin-Opener-Policy": "same-origin",
		} {
			w.Header().Set(name, value)
		}
		// A probe comes by whatever address it was given, and learns nothing.
		if host := hostOf(r.Host); !slices.Contains(s.hosts, host) && r.URL.Path != "/healthz" && r.URL.Path != "/readyz" {
			refusal := policy.Refuse(policy.Forbidden, "this port does not answer to the name %.80q", host)
			if s.bearer != nil {
				refusal = refusal.Hint("if that is the node's own name, start it with --api-host")
			}
			server.WriteFailure(w, refusal)
			return
		}
		mux.ServeHTTP(w, r)
	})
}

func hostOf(address string) string { return strings.ToLower((&url.URL{Host: address}).Hostname()) }

// own serves what is for this site's own page and for programs, and refuses a request that another page made.
func own(serve func(http.ResponseWriter, *http.Request) error) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		self := "http://" + r.Host
		if r.TLS != nil {
			self = "https://" + r.Host
		}
		origin := r.Header.Get("Origin")
		if origin != "" && !strings.EqualFold(origin, self) || !slices.Contains([]string{"", "none", "same-origin"}, r.Header.Get("Sec-Fetch-Site")) {
			server.WriteFailure(w, policy.Refuse(policy.Forbidden, "the request comes from a page of another site"))
		} else if err := serve(w, r); err != nil {
			server.WriteFailure(w, err)
		}
	})
}

// toPage serves a step of a login, which gives the next address. The page shows a failure.
func toPage(step func(http.ResponseWriter, *http.Request) (string, error)) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		next, err := step(w, r)
		if err != nil {
			// By a cookie, so that no link can put words on the page.
			http.SetCookie(w, &http.Cookie{Name: "__Host-cloopd-refused", Value: url.PathEscape(policy.AsRefusal(err).Message), Path: "/", MaxAge: 60, Secure: true, SameSite: http.SameSiteLaxMode})
			next = "/"
		}
		http.Redirect(w, r, next, http.StatusSeeOther)
	})
}

func reply(w http.ResponseWriter, v any) error {
	w.Header().Set("Content-Type", "application/json")
	return json.NewEncoder(w).Encode(v)
}

func (s *site) methods(w http.ResponseWriter, _ *http.Request) error {
	return reply(w, map[string]bool{"token": s.bearer != nil, "oidc": s.issuer != nil})
}

// signIn trades a one-time code or an API token for a session.
func (s *site) signIn(w http.ResponseWriter, r *http.Request) (err error) {
	_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(patience)) // every server here has deadlines
	var req struct{ Code, Token string }
	if json.NewDecoder(http.MaxBytesReader(w, r.Body, maxLoginBytes)).Decode(&req) != nil {
		return policy.Refuse(policy.Invalid, "a login is JSON of at most %s, with a code or a token", policy.Size(maxLoginBytes))
	}
	who := identity{token: strings.TrimSpace(req.Token)}
	if who.token != "" && s.bearer != nil {
		who.caller, err = s.bearer(r.Context(), who.token)
	} else {
		who, err = s.sessions.redeem(req.Code)
	}
	if err != nil {
		return err
	}
	text, err := s.sessions.open(who)
	if err != nil {
		return err
	}
	s.log.Info("signed in", "caller", who.caller.String(), "from", r.RemoteAddr)
	return reply(w, map[string]string{"session": text})
}

func (s *site) signOut(w http.ResponseWriter, r *http.Request) error {
	if session := s.sessions.find(bearerOf(r)); session != nil {
		session.end()
	}
	return reply(w, struct{}{})
}

func (s *site) callback(w http.ResponseWriter, r *http.Request) (string, error) {
	caller, err := s.issuer.finish(w, r)
	if err != nil {
		s.log.Warn("refused a login", "from", r.RemoteAddr, "why", err)
		return "", err
	}
	return s.sessions.link(identity{caller: caller}, time.Minute), nil
}

func bearerOf(r *http.Request) string {
	if scheme, text, _ := strings.Cut(r.Header.Get("Authorization"), " "); strings.EqualFold(scheme, "Bearer") {
		return text
	}
	return ""
}

// liftBearer moves a token from the WebSocket subprotocols to its usual header.
func liftBearer(header http.Header) {
	offered := header.Values("Sec-WebSocket-Protocol")
	header.Del("Sec-WebSocket-Protocol")
	for protocol := range strings.FieldsFuncSeq(strings.Join(offered, ","), func(c rune) bool { return c == ',' || c == ' ' }) {
		if text, ok := strings.CutPrefix(protocol, bearerProtocol); ok {
			header.Set("Authorization", "Bearer "+text)
		} else {
			header.Add("Sec-WebSocket-Protocol", protocol)
		}
	}
}

// forward passes a request to the API as its session's owner, and ends it with the session.
func (s *site) forward(w http.ResponseWriter, r *http.Request) error {
	r = r.Clone(r.Context())
	liftBearer(r.Header)
	text := bearerOf(r)
	if s.bearer != nil && !strings.HasPrefix(text, sessionPrefix) {
		s.api.ServeHTTP(w, r)
		return nil
	}
	session := s.sessions.find(text)
	if session == nil {
		return policy.Refuse(policy.Unauthenticated, "you are not signed in, or the session has ended")
	}
	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	defer context.AfterFunc(session.alive, cancel)()
	r.Header.Del("Authorization")
	if session.token != "" {
		r.Header.Set("Authorization", "Bearer "+session.token) // so that it is checked each time
	} else if session.caller.Login != nil {
		ctx = server.WithCaller(ctx, session.caller)
	}
	s.api.ServeHTTP(w, r.WithContext(ctx))
	return nil
}
