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
	stop := Interrupt(s.Held, w, cancel)
	return r.WithContext(ctx), func() {
		cancel()
		stop()
	}
}

// Interrupt calls cancel when ctx ends, and makes the request's reads and writes fail. So a workload that neither sends
// nor reads cannot keep the handler, and one that listens still gets the reason. Call stop before the handler returns.
func Interrupt(ctx context.Context, w http.ResponseWriter, cancel func()) (stop func()) {
	cut := make(chan struct{})
	unused := context.AfterFunc(ctx, func() {
		defer close(cut)
		cancel()
		conn := http.NewResponseController(w)
		// Where these are not supported, the request ends with the client's next bytes.
		_, _ = conn.SetReadDeadline(time.Now()), conn.SetWriteDeadline(time.Now().Add(time.Second))
	})
	return func() {
		if !unused() {
			<-cut
		}
	}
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
