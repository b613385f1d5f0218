//go:build linux

package browser

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/url"
	"sync"
	"testing"
	"time"

	"github.com/coreos/go-oidc/v3/oidc"
	"github.com/coreos/go-oidc/v3/oidc/oidctest"
	"golang.org/x/oauth2"

	"github.com/cloopd/cloopd/test/rig"
)

const clientSecret = "the-secret-of-the-client"

// issuer is a mock of an OIDC provider, which signs in whoever the test last named.
type issuer struct {
	*httptest.Server
	key *ecdsa.PrivateKey

	mu     sync.Mutex
	claims map[string]any
	// asked is the query of the login that is under way.
	asked url.Values
}

func newKey(t *testing.T) *ecdsa.PrivateKey {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	rig.Check(t, err)
	return key
}

func newIssuer(t *testing.T) *issuer {
	i, mux := &issuer{key: newKey(t)}, http.NewServeMux()
	discovery := &oidctest.Server{PublicKeys: []oidctest.PublicKey{{PublicKey: i.key.Public(), KeyID: "one", Algorithm: oidc.ES256}}, Algorithms: []string{oidc.ES256}}
	mux.Handle("/", discovery)
	mux.HandleFunc("/auth", i.authorize)
	mux.HandleFunc("/token", i.token)
	i.Server = httptest.NewServer(mux)
	t.Cleanup(i.Close)
	discovery.SetIssuer(i.URL)
	return i
}

// next sets claims, which come before the usual ones. A "key" among them signs in place of the issuer's.
func (i *issuer) next(claims map[string]any) {
	i.mu.Lock()
	defer i.mu.Unlock()
	i.claims = claims
}

func (i *issuer) authorize(w http.ResponseWriter, r *http.Request) {
	i.mu.Lock()
	defer i.mu.Unlock()
	i.asked = r.URL.Query()
	http.Redirect(w, r, i.asked.Get("redirect_uri")+"?code=granted&state="+i.asked.Get("state"), http.StatusFound)
}

func (i *issuer) token(w http.ResponseWriter, r *http.Request) {
	i.mu.Lock()
	defer i.mu.Unlock()
	w.Header().Set("Content-Type", "application/json")
	if _, secret, _ := r.BasicAuth(); secret != clientSecret || r.FormValue("code") != "granted" || i.claims == nil ||
		oauth2.S256ChallengeFromVerifier(r.FormValue("code_verifier")) != i.asked.Get("code_challenge") {
		w.WriteHeader(http.StatusBadRequest)
		fmt.Fprintf(w, `{"error": "invalid_grant", "error_description": %q}`, clientSecret)
		return
	}
	claims := map[string]any{"iss": i.URL, "aud": "cloopd", "sub": "u1", "nonce": i.asked.Get("nonce"), "exp": time.Now().Add(time.Hour).Unix(), "groups": []string{"ops"}, "key": i.key}
	maps.Copy(claims, i.claims)
	key := claims["key"]
	delete(claims, "key")
	text, _ := json.Marshal(claims)
	fmt.Fprintf(w, `{"access_token": "unused", "token_type": "Bearer", "id_token": %q}`, oidctest.SignIDToken(key, "one", oidc.ES256, string(text)))
}
