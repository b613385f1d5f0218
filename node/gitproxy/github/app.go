package github

import (
	"cmp"
	"context"
	"crypto"
	"crypto/rsa"
	"crypto/sha256"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"
)

// ErrNotInstalled is the error for a repository that the App cannot reach.
var ErrNotInstalled = errors.New("the GitHub App is not installed on the repository")

// App is a GitHub App on one host.
type App struct {
	Host, ID  string
	Key       *rsa.PrivateKey
	Transport http.RoundTripper
}

// Scope is what a token may do: Permissions, on one repository.
type Scope struct {
	Owner, Name string
	Permissions map[string]string
}

// ParseKey reads an App's private key. Its error holds nothing of the text.
func ParseKey(text []byte) (*rsa.PrivateKey, error) {
	if block, _ := pem.Decode(text); block != nil {
		if key, err := x509.ParsePKCS1PrivateKey(block.Bytes); err == nil {
			return key, nil
		}
		other, _ := x509.ParsePKCS8PrivateKey(block.Bytes)
		if key, ok := other.(*rsa.PrivateKey); ok {
			return key, nil
		}
	}
	return nil, errors.New("the value is not an RSA private key in PEM, such as GitHub makes for an App")
}

func (a App) client(bearer string) Client {
	return Client{Transport: a.Transport, Root: APIRoot(a.Host), Authorization: "Bearer " + bearer}
}

// signIn returns a client that is the App itself for the next few minutes.
func (a App) signIn(now time.Time) (Client, error) {
	claims, err := json.Marshal(map[string]any{"iss": a.ID, "iat": now.Unix() - 60, "exp": now.Unix() + 8*60})
	if err != nil {
		return Client{}, err
	}
	encode := base64.RawURLEncoding.EncodeToString
	text := encode([]byte(`{"alg":"RS256","typ":"JWT"}`)) + "." + encode(claims)
	sum := sha256.Sum256([]byte(text))
	signature, err := rsa.SignPKCS1v15(nil, a.Key, crypto.SHA256, sum[:])
	return a.client(text + "." + encode(signature)), err
}

// mint returns a new token and how long it lasts.
func (a App) mint(ctx context.Context, scope Scope) (string, time.Duration, error) {
	value, life, err := a.mintAt(ctx, scope, time.Now())
	// This node's clock may be wrong, and GitHub has said what time it is.
	if e, ok := errors.AsType[*Error](err); ok && e.Status == http.StatusUnauthorized && !e.Date.IsZero() {
		return a.mintAt(ctx, scope, e.Date)
	}
	return value, life, err
}

func (a App) mintAt(ctx context.Context, scope Scope, now time.Time) (string, time.Duration, error) {
	app, err := a.signIn(now)
	if err != nil {
		return "", 0, err
	}
	type installation struct {
		ID          int64
		Account     struct{ Login string }
		Permissions map[string]string
	}
	found, err := Find(ctx, app, "/app/installations?", func(i *installation) bool { return strings.EqualFold(i.Account.Login, scope.Owner) })
	if err != nil || found == nil {
		return "", 0, cmp.Or(err, ErrNotInstalled)
	}
	for name, level := range scope.Permissions {
		if !covers(found.Permissions[name], level) {
			return "", 0, fmt.Errorf("the GitHub App's installation on %s lacks the permission %s: %s", scope.Owner, name, level)
		}
	}
	var minted struct {
		Token        string
		ExpiresAt    time.Time `json:"expires_at"`
		Permissions  map[string]string
		Repositories []struct{ Name string }
	}
	header, err := app.Call(ctx, http.MethodPost, fmt.Sprintf("/app/installations/%d/access_tokens", found.ID),
		map[string]any{"repositories": []string{scope.Name}, "permissions": scope.Permissions}, &minted)
	if Status(err) == http.StatusUnprocessableEntity {
		err = ErrNotInstalled
	}
	if err != nil {
		return "", 0, err
	}
	wider := len(minted.Repositories) != 1 || !strings.EqualFold(minted.Repositories[0].Name, scope.Name)
	for name, level := range minted.Permissions {
		// Every token can read metadata.
		wider = wider || !covers(scope.Permissions[name], level) && (name != "metadata" || level != "read")
	}
	if wider {
		a.revoke(minted.Token)
		return "", 0, errors.New("GitHub made a token of a wider scope than was asked for, and it has been revoked")
	}
	// Both times are GitHub's.
	if date, err := http.ParseTime(header.Get("Date")); err == nil {
		now = date
	}
	return minted.Token, min(minted.ExpiresAt.Sub(now), time.Hour), nil
}

func covers(have, want string) bool { return have == want || have == "write" && want == "read" }

// revoke does its best: a token that it cannot end runs out within the hour, and nobody holds it.
func (a App) revoke(value string) {
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	_, _ = a.client(value).Call(ctx, http.MethodDelete, "/installation/token", nil, nil)
}
