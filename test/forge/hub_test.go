//go:build linux

package forge

import (
	"crypto"
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha256"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
)

const appID = "4242"

var appKey = sync.OnceValue(func() *rsa.PrivateKey { return must(rsa.GenerateKey(rand.Reader, 2048)) })

func appPEM() []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(appKey())})
}

// hub is a mock of GitHub Enterprise Server's REST API, and of GitLab's for merge requests, written from their documentation.
// The App is installed on 150 accounts. The last is acme, on every repository but acme/apart.
type hub struct {
	*http.ServeMux

	mu     sync.Mutex
	minted []*minted
	pulls  map[string][]map[string]string
	calls  int
	// skew is how far its clock is ahead.
	skew time.Duration
	// limitedUntil ends a primary rate limit, or with secondary the other kind.
	limitedUntil time.Time
	secondary    bool
	// widen adds a permission that was not asked for.
	widen bool
}

type minted struct {
	value        string
	Repositories []string
	Permissions  map[string]string
	expires      time.Time
	revoked      bool
}

type object = map[string]any

func newHub() *hub {
	h := &hub{ServeMux: http.NewServeMux(), pulls: map[string][]map[string]string{}}
	for pattern, serve := range map[string]func(http.ResponseWriter, *http.Request) (int, any){
		"GET /api/v3/app/installations":                       h.installations,
		"POST /api/v3/app/installations/150/access_tokens":    h.mint,
		"DELETE /api/v3/installation/token":                   h.revoke,
		"/api/v3/repos/{owner}/{name}":                        h.repository,
		"/api/v3/repos/{owner}/{name}/{rest...}":              h.repository,
		labHost + "/api/v4/projects/{project}":                h.project,
		labHost + "/api/v4/projects/{project}/merge_requests": h.project,
	} {
		h.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			h.mu.Lock()
			defer h.mu.Unlock()
			h.calls++
			w.Header().Set("Date", h.now().UTC().Format(http.TimeFormat))
			status, answer := http.StatusForbidden, any("API rate limit exceeded")
			switch left := h.limitedUntil.Sub(h.now()); {
			case left > 0 && h.secondary:
				w.Header().Set("Retry-After", fmt.Sprint(int(left.Seconds())))
			case left > 0:
				w.Header().Set("X-Ratelimit-Remaining", "0")
				w.Header().Set("X-Ratelimit-Reset", fmt.Sprint(h.limitedUntil.Unix()))
			default:
				status, answer = serve(w, r)
			}
			if w.WriteHeader(status); status >= 400 {
				answer = object{"message": answer}
			}
			_ = json.NewEncoder(w).Encode(answer)
		})
	}
	return h
}

// RoundTrip serves a request without a network.
func (h *hub) RoundTrip(r *http.Request) (*http.Response, error) {
	w := httptest.NewRecorder()
	h.ServeHTTP(w, r)
	return w.Result(), nil
}

func (h *hub) now() time.Time { return time.Now().Add(h.skew) }

func (h *hub) with(change func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	change()
}

func bearer(r *http.Request) string {
	return strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ")
}

// isApp checks a JSON web token: RS256, issued by the App in the past, and ending within ten minutes.
func (h *hub) isApp(r *http.Request) bool {
	parts := strings.Split(bearer(r), ".")
	if len(parts) != 3 {
		return false
	}
	var claims struct {
		Iss      string
		Iat, Exp int64
	}
	text, _ := base64.RawURLEncoding.DecodeString(parts[1])
	signature, _ := base64.RawURLEncoding.DecodeString(parts[2])
	sum, now := sha256.Sum256([]byte(parts[0]+"."+parts[1])), h.now().Unix()
	return rsa.VerifyPKCS1v15(&appKey().PublicKey, crypto.SHA256, sum[:], signature) == nil && json.Unmarshal(text, &claims) == nil &&
		claims.Iss == appID && claims.Iat <= now && now < claims.Exp && claims.Exp <= now+600
}

func (h *hub) installations(w http.ResponseWriter, r *http.Request) (int, any) {
	if !h.isApp(r) {
		return http.StatusUnauthorized, "A JSON web token could not be decoded"
	}
	size, err := strconv.Atoi(r.FormValue("per_page"))
	if size = min(size, 100); err != nil {
		size = 30
	}
	page, _ := strconv.Atoi(r.FormValue("page"))
	page = max(page, 1)
	list := []object{}
	for id := (page-1)*size + 1; id <= min(page*size, 150); id++ {
		login := fmt.Sprint("org", id)
		if id == 150 {
			login = "Acme"
		}
		list = append(list, object{"id": id, "account": object{"login": login}, "permissions": object{"contents": "write", "pull_requests": "write", "metadata": "read"}})
	}
	if page*size < 150 {
		w.Header().Set("Link", fmt.Sprintf(`<https://%s%s?per_page=%d&page=%d>; rel="next"`, r.Host, r.URL.Path, size, page+1))
	}
	return http.StatusOK, list
}

func (h *hub) mint(_ http.ResponseWriter, r *http.Request) (int, any) {
	m := &minted{value: "ghs_" + rand.Text(), expires: h.now().Add(time.Hour)}
	if !h.isApp(r) {
		return http.StatusUnauthorized, "A JSON web token could not be decoded"
	} else if json.NewDecoder(r.Body).Decode(m) != nil || slices.Contains(m.Repositories, "apart") {
		return http.StatusUnprocessableEntity, "There is at least one repository that does not exist or is not accessible to the parent installation."
	}
	if m.Permissions["metadata"] = "read"; h.widen {
		m.Permissions["workflows"] = "write"
	}
	h.minted = append(h.minted, m)
	var repositories []object
	for _, name := range m.Repositories {
		repositories = append(repositories, object{"name": name, "full_name": "Acme/" + name})
	}
	return http.StatusCreated, object{"token": m.value, "expires_at": m.expires.UTC().Format(time.RFC3339), "permissions": m.Permissions, "repositories": repositories}
}

func (h *hub) live(value string) *minted {
	for _, m := range h.minted {
		if m.value == value && !m.revoked && h.now().Before(m.expires) {
			return m
		}
	}
	return nil
}

func (h *hub) revoke(_ http.ResponseWriter, r *http.Request) (int, any) {
	m := h.live(bearer(r))
	if m == nil {
		return http.StatusUnauthorized, "Bad credentials"
	}
	m.revoked = true
	return http.StatusNoContent, nil
}

func (m *minted) allows(repo, permission string, write bool) bool {
	name, ours := strings.CutPrefix(repo, "acme/")
	return m != nil && ours && slices.Contains(m.Repositories, name) && (m.Permissions[permission] == "write" || !write && m.Permissions[permission] == "read")
}

func (h *hub) allows(value, repo, permission string, write bool) (ok bool) {
	h.with(func() { ok = h.live(value).allows(repo, permission, write) })
	return ok
}

// tokens describes those that have been minted for a repository of acme.
func (h *hub) tokens(name string) (list string) {
	h.with(func() {
		for _, m := range h.minted {
			if slices.Contains(m.Repositories, name) {
				list += fmt.Sprint(m.Repositories, " ", m.Permissions, " revoked=", m.revoked, "\n")
			}
		}
	})
	return list
}

// forget drops the pull requests and tokens of a repository.
func (h *hub) forget(repo string) {
	h.with(func() {
		delete(h.pulls, repo)
		h.minted = slices.DeleteFunc(h.minted, func(m *minted) bool { return m.allows(repo, "metadata", false) })
	})
}

// proposals describes the pull requests of a repository.
func (h *hub) proposals(repo string) (list string) {
	h.with(func() { list = fmt.Sprint(h.pulls[repo]) })
	return list
}

func (h *hub) repository(_ http.ResponseWriter, r *http.Request) (int, any) {
	repo, rest, post := r.PathValue("owner")+"/"+r.PathValue("name"), r.PathValue("rest"), r.Method == http.MethodPost
	permission := map[string]string{"": "metadata", "pulls": "pull_requests", "branches/release": "contents"}[rest]
	if permission == "" || bearer(r) != token && !h.live(bearer(r)).allows(repo, permission, post) {
		return http.StatusNotFound, "Not Found"
	}
	if rest != "pulls" {
		return http.StatusOK, object{"default_branch": "main"}
	}
	var asked map[string]string
	if post {
		if json.NewDecoder(r.Body).Decode(&asked) != nil || slices.ContainsFunc(h.pulls[repo], func(p map[string]string) bool { return p["head"] == asked["head"] }) {
			return http.StatusUnprocessableEntity, "Validation Failed"
		}
		h.pulls[repo] = append(h.pulls[repo], asked)
	}
	list := []object{}
	for i, p := range h.pulls[repo] {
		list = append(list, object{"html_url": fmt.Sprintf("https://%s/%s/pull/%d", r.Host, repo, i+1), "head": object{"ref": p["head"], "repo": object{"full_name": repo}}})
	}
	if post {
		return http.StatusCreated, list[len(list)-1]
	}
	return http.StatusOK, list
}

func (h *hub) project(_ http.ResponseWriter, r *http.Request) (int, any) {
	var asked map[string]string
	switch project := r.PathValue("project"); {
	case bearer(r) != token:
		return http.StatusUnauthorized, "401 Unauthorized"
	case json.NewDecoder(r.Body).Decode(&asked) == nil:
		h.pulls[project] = append(h.pulls[project], asked)
		return http.StatusCreated, object{"web_url": fmt.Sprintf("https://%s/%s/-/merge_requests/1", r.Host, project)}
	}
	return http.StatusOK, object{"default_branch": "main"}
}
