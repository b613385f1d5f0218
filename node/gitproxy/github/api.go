// Package github speaks GitHub's REST API for a trusted node: it mints, renews and revokes the tokens of an App.
// Its Client also suits the forges whose APIs are modelled on GitHub's.
package github

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/cloopd/cloopd/policy"
)

const (
	callTime = 30 * time.Second
	// maxPause is the longest that a call waits for a rate limit to pass.
	maxPause  = 10 * time.Second
	maxAnswer = 8 << 20
	maxPages  = 50
)

// APIRoot returns where a GitHub host has its API.
func APIRoot(host string) string {
	if host == policy.GitHubHost || strings.HasSuffix(host, ".ghe.com") {
		return "https://api." + host
	}
	return "https://" + host + "/api/v3"
}

// Client calls one API with one credential. It follows no redirect.
type Client struct {
	Transport           http.RoundTripper
	Root, Authorization string
}

// Error is an answer that is not a success.
type Error struct {
	Status int
	// Message is the forge's own text, which could repeat the credential.
	Message string
	// Pause is how long a rate limit lasts, or 0.
	Pause time.Duration
	// Date is the forge's time, if it gave one.
	Date time.Time
}

func (e *Error) Error() string {
	if e.Pause > 0 {
		return fmt.Sprintf("the forge's rate limit is reached for another %s", e.Pause)
	}
	return fmt.Sprintf("the forge's API answered %d: %s", e.Status, cmp.Or(e.Message, http.StatusText(e.Status)))
}

// Status returns the HTTP status of an Error, or 0.
func Status(err error) int {
	if e, ok := errors.AsType[*Error](err); ok {
		return e.Status
	}
	return 0
}

// Call sends in and decodes the answer into out. Either may be nil.
func (c Client) Call(ctx context.Context, method, path string, in, out any) (http.Header, error) {
	for try := 0; ; try++ {
		header, err := c.once(ctx, method, path, in, out)
		limited, ok := errors.AsType[*Error](err)
		if !ok || limited.Pause == 0 || limited.Pause > maxPause || try == 2 {
			return header, err
		}
		select {
		case <-time.After(limited.Pause):
		case <-ctx.Done():
			return nil, err
		}
	}
}

func (c Client) once(ctx context.Context, method, path string, in, out any) (http.Header, error) {
	ctx, cancel := context.WithTimeout(ctx, callTime)
	defer cancel()
	var body bytes.Buffer
	if in != nil {
		if err := json.NewEncoder(&body).Encode(in); err != nil {
			return nil, err
		}
	}
	req, err := http.NewRequestWithContext(ctx, method, c.Root+path, &body)
	if err != nil {
		return nil, err
	}
	req.Header = http.Header{
		"Authorization": {c.Authorization}, "Accept": {"application/vnd.github+json, application/json"},
		"Content-Type": {"application/json"}, "User-Agent": {"cloopd"},
	}
	resp, err := c.Transport.RoundTrip(req)
	if err != nil {
		return nil, fmt.Errorf("reach the forge's API: %w", err)
	}
	defer resp.Body.Close()
	answer := json.NewDecoder(io.LimitReader(resp.Body, maxAnswer))
	if resp.StatusCode/100 != 2 {
		return nil, failure(resp, answer)
	}
	if out != nil && answer.Decode(out) != nil {
		return nil, errors.New("the answer of the forge's API is not the JSON that was expected")
	}
	return resp.Header, nil
}

func failure(resp *http.Response, answer *json.Decoder) *Error {
	var said struct {
		Message any
		Errors  []struct{ Message string }
	}
	_ = answer.Decode(&said) // the status is enough
	e := &Error{Status: resp.StatusCode}
	if said.Message != nil {
		e.Message = fmt.Sprint(said.Message)
	}
	for _, detail := range said.Errors {
		e.Message += "; " + detail.Message
	}
	e.Date, _ = http.ParseTime(resp.Header.Get("Date"))
	if e.Status != http.StatusForbidden && e.Status != http.StatusTooManyRequests {
		return e
	}
	// The order is that of GitHub's advice on rate limits.
	reset, _ := strconv.ParseInt(resp.Header.Get("X-Ratelimit-Reset"), 10, 64)
	switch seconds, err := strconv.ParseInt(resp.Header.Get("Retry-After"), 10, 32); {
	case err == nil:
		e.Pause = time.Duration(seconds) * time.Second
	case resp.Header.Get("X-Ratelimit-Remaining") == "0":
		e.Pause = time.Unix(reset, 0).Sub(cmp.Or(e.Date, time.Now()))
	case e.Status == http.StatusTooManyRequests || strings.Contains(e.Message, "rate limit"):
		e.Pause = time.Minute
	default:
		return e
	}
	e.Pause = min(max(e.Pause, time.Second), time.Hour).Round(time.Second)
	return e
}

// Find returns the first item of a paged list that fits, or nil. The path ends with ? or &.
// It counts the pages itself, so that no link of the forge's can lead the credential elsewhere.
func Find[T any](ctx context.Context, c Client, path string, fits func(*T) bool) (*T, error) {
	for page := 1; page <= maxPages; page++ {
		var items []*T
		header, err := c.Call(ctx, http.MethodGet, fmt.Sprintf("%sper_page=100&page=%d", path, page), nil, &items)
		if err != nil {
			return nil, err
		}
		for _, item := range items {
			if item != nil && fits(item) {
				return item, nil
			}
		}
		if !strings.Contains(header.Get("Link"), `rel="next"`) {
			return nil, nil
		}
	}
	return nil, fmt.Errorf("the forge's list has more than %d pages", maxPages)
}
