package loan

import (
	"context"
	"net/http"
	"strings"
	"time"

	"github.com/cloopd/cloopd/policy"
)

// Named returns the secret that a request for /NAME/REST asks for, and /REST.
func Named(r *http.Request, kind policy.SecretKind) (s Secret, rest string, err error) {
	name, rest, _ := strings.Cut(strings.TrimPrefix(r.URL.Path, "/"), "/")
	for _, s := range From(r.Context()).Secrets() {
		if s.Name == name && s.Secret.Kind == kind {
			return s, "/" + rest, nil
		}
	}
	return s, "/" + rest, policy.Refuse(policy.Forbidden, "this run holds no %s secret named %.64q", kind, name).Hint("cloopd secret grant NAME --project PROJECT")
}

// While returns r with a context that also ends with s.Held, when reading and writing fail too. Call done before the handler returns.
// The connection is spoilt then, so a refusal must close it.
func (s Secret) While(w http.ResponseWriter, r *http.Request) (_ *http.Request, done func()) {
	ctx, cancel := context.WithCancel(r.Context())
	cut := make(chan struct{})
	stop := context.AfterFunc(s.Held, func() {
		defer close(cut)
		cancel()
		// A workload that neither sends nor reads cannot keep the handler, and one that listens still gets the reason.
		conn := http.NewResponseController(w)
		_, _ = conn.SetReadDeadline(time.Now()), conn.SetWriteDeadline(time.Now().Add(time.Second))
	})
	return r.WithContext(ctx), func() {
		if cancel(); !stop() {
			<-cut
		}
	}
}

// Refusal returns the status and the text with which a proxy turns a request down.
func Refusal(err error) (status int, text string) {
	r := policy.AsRefusal(err)
	if text = "cloopd: " + policy.Note(r.Message); r.Try != "" {
		text += " (try: " + policy.Note(r.Try) + ")"
	}
	switch r.Code {
	case policy.Invalid:
		return http.StatusBadRequest, text
	case policy.Forbidden, policy.Conflict:
		return http.StatusForbidden, text
	case policy.NotFound:
		return http.StatusNotFound, text
	case policy.TooLarge:
		return http.StatusRequestEntityTooLarge, text
	case policy.Occupied:
		return http.StatusTooManyRequests, text
	}
	return http.StatusBadGateway, text
}

// Pick returns the headers with these canonical names. A name that ends in a dash is a prefix.
func Pick(from http.Header, names ...string) http.Header {
	picked := http.Header{}
	for key, values := range from {
		for _, name := range names {
			if key == name || strings.HasSuffix(name, "-") && strings.HasPrefix(key, name) {
				picked[key] = values
			}
		}
	}
	return picked
}
