package gitproxy

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"strings"
	"unicode"

	"github.com/cloopd/cloopd/node/gitproxy/github"
	"github.com/cloopd/cloopd/node/loan"
	"github.com/cloopd/cloopd/policy"
)

const maxPassword = 4096

// CheckValue vets the value of a forge's secret. Its error holds nothing of the value.
func CheckValue(c policy.Credential, value []byte) error {
	if c.Kind == policy.SecretGitHubApp {
		if _, err := github.ParseKey(value); err != nil {
			return policy.Refuse(policy.Invalid, "%v", err).Hint("--file KEY.pem")
		}
		return nil
	}
	value = bytes.TrimSpace(value)
	if len(value) == 0 || len(value) > maxPassword || bytes.ContainsFunc(value, unicode.IsControl) {
		return policy.Refuse(policy.Invalid, "the value of a %s secret is a token or a password: one line of at most %d bytes", c.Kind, maxPassword)
	}
	return nil
}

// signIn makes s the call's secret. An App's token gets just the given permissions, on this repository alone.
func (c *call) signIn(s loan.Secret, permissions map[string]string) error {
	c.secret, c.decision.Grant = s, s.Name
	if s.Secret.Kind != policy.SecretGitHubApp {
		c.password = string(bytes.TrimSpace(s.Value))
	} else if err := c.takeToken(permissions); err != nil {
		return fmt.Errorf("secret %s gives no token for %s: %w", s.Name, c.repo, err)
	}
	c.endWith(s.Held, policy.Refuse(policy.Forbidden, "the attempt has lost its claim or its grant %s", s.Name))
	return nil
}

func (c *call) takeToken(permissions map[string]string) error {
	s := c.secret
	key, err := github.ParseKey(s.Value)
	if err != nil {
		return err
	}
	owner, name, _ := strings.Cut(strings.ToLower(c.repo.Path), "/")
	token, release, err := c.tokens.Take(c.ctx, s.Held, fmt.Sprint(c.attempt(), "/", s.Name, "/", s.Version),
		github.App{Host: c.repo.Host, ID: s.Secret.AppID, Key: key, Transport: c.transport}, github.Scope{Owner: owner, Name: name, Permissions: permissions})
	if err == nil {
		c.password, c.cleanups = token, append(c.cleanups, release)
	}
	return err
}

func (c *call) basicAuth() string {
	// A forge that takes a token for a password ignores the user, or knows this one.
	user := "x-access-token"
	if c.secret.Secret.Kind == policy.SecretGit {
		user = cmp.Or(c.secret.Secret.User, "oauth2")
	}
	return "Basic " + base64.StdEncoding.EncodeToString([]byte(user+":"+c.password))
}

// forgeURL is made of the vetted name alone, never of the request's spelling.
func (c *call) forgeURL(path string) string {
	if strings.Contains(c.repo.Path, "/_git/") { // Azure DevOps takes a .git for part of the name
		return c.repo.URL() + "/" + path
	}
	return c.repo.URL() + ".git/" + path
}

// request returns one for a path below the repository, with the credential. A body makes it a POST.
func (c *call) request(path string, body io.Reader) (*http.Request, error) {
	req, err := http.NewRequestWithContext(c.ctx, http.MethodGet, c.forgeURL(path), body)
	if err != nil {
		return nil, err
	}
	req.Header = http.Header{"Authorization": {c.basicAuth()}, "User-Agent": {"git/cloopd"}}
	if body != nil {
		req.Method = http.MethodPost
		req.Header.Set("Content-Type", "application/x-"+path+"-request")
		req.Header.Set("Accept", "application/x-"+path+"-result")
	}
	return req, nil
}

// send returns the answer if it is a success.
func (c *call) send(req *http.Request) (*http.Response, error) {
	resp, err := c.roundTrip(req)
	if err != nil {
		return nil, err
	}
	return c.accept(resp)
}

func (c *call) roundTrip(req *http.Request) (*http.Response, error) {
	resp, err := c.transport.RoundTrip(req)
	if err != nil {
		return nil, policy.Refuse(policy.Unavailable, "%s did not answer the trusted node: %v", req.URL.Host, err)
	}
	return resp, nil
}

// accept turns an answer that is not a success into an error.
func (c *call) accept(resp *http.Response) (*http.Response, error) {
	if resp.StatusCode/100 == 2 {
		return resp, nil
	}
	defer resp.Body.Close()
	said := http.StatusText(resp.StatusCode)
	if kind := resp.Header.Get("Content-Type"); (strings.HasPrefix(kind, "text/plain") || strings.Contains(kind, "json")) && resp.Header.Get("Content-Encoding") == "" {
		// Text that had to be cut could end in part of a secret, which no matcher would know.
		const most = 512
		if text, err := io.ReadAll(io.LimitReader(resp.Body, most)); err == nil && len(text) < most {
			said = cmp.Or(strings.TrimSpace(string(text)), said)
		}
	}
	switch code := resp.StatusCode; {
	case code/100 == 3:
		return nil, policy.Refuse(policy.Forbidden, "the forge redirects %s, and a credential follows no redirect", c.repo).Hint("use the repository's present name")
	case code == http.StatusUnauthorized || code == http.StatusForbidden:
		return nil, policy.Refuse(policy.Forbidden, "the forge refused secret %s for %s: %s", c.secret.Name, c.repo, said).
			Hint("an admin checks its rights, or gives it a new value with cloopd secret add %s --replace", c.secret.Name)
	case code == http.StatusNotFound:
		return nil, policy.Refuse(policy.NotFound, "the forge has no %s that secret %s can see: %s", c.repo, c.secret.Name, said)
	}
	return nil, policy.Refuse(policy.Unavailable, "the forge answered %d: %s", resp.StatusCode, said)
}

// relay passes an answer on as it comes, with no header that could hold a cookie or a credential.
func (c *call) relay(header http.Header, body io.Reader) {
	copyHeaders(c.w.Header(), header, "Content-Type", "Content-Encoding", "Content-Length")
	c.w.Header().Set("Cache-Control", "no-store")
	conn, buffer := http.NewResponseController(c.w), make([]byte, 64<<10)
	for {
		n, err := body.Read(buffer)
		if _, failed := c.w.Write(buffer[:n]); err == io.EOF {
			return
		} else if cmp.Or(err, failed, conn.Flush()) != nil {
			panic(http.ErrAbortHandler) // so that the client cannot take a part for the whole
		}
	}
}

func copyHeaders(to, from http.Header, names ...string) {
	for _, name := range names {
		if value := from.Get(name); value != "" {
			to.Set(name, value)
		}
	}
}
