package server

import (
	"cmp"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/cloopd/cloopd/node/api"
	"github.com/cloopd/cloopd/policy"
)

type handler func(*call) error

// call is one request and its reply.
type call struct {
	*http.Request
	w      http.ResponseWriter
	caller policy.Caller
	// streaming is true once a part of the reply has gone out.
	streaming bool
	// bad is the first query parameter that could not be read.
	bad error
}

// decode reads the JSON body into v. An empty body leaves v as it is.
func (c *call) decode(v any) error {
	return decodeJSON(http.MaxBytesReader(c.w, c.Body, api.MaxRequestBytes), v)
}

func decodeJSON(r io.Reader, v any) error {
	decoder := json.NewDecoder(&valueCounter{r: r})
	decoder.DisallowUnknownFields()
	err := decoder.Decode(v)
	if err == nil {
		if _, err = decoder.Token(); err == nil {
			err = errors.New("more follows the first value")
		}
	}
	if _, large := errors.AsType[*http.MaxBytesError](err); large {
		return policy.Refuse(policy.TooLarge, "the request is larger than the limit of %s", policy.Size(api.MaxRequestBytes))
	}
	if policy.Refused(err, policy.TooLarge) {
		return err
	}
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		field := wrong.Field[strings.LastIndexByte(wrong.Field, '.')+1:]
		return policy.Refuse(policy.Invalid, "%s cannot be a JSON %.20s", cmp.Or(field, "the request"), wrong.Value).Hint("GET /openapi.yaml")
	}
	if !errors.Is(err, io.EOF) {
		return policy.Refuse(policy.Invalid, "cannot read the request: %s", policy.Note(strings.TrimPrefix(err.Error(), "json: "))).Hint("GET /openapi.yaml")
	}
	return nil
}

func (c *call) text(name string) string { return c.URL.Query().Get(name) }

// parameter returns the zero value for a parameter that is missing or, setting bad, malformed.
func parameter[T any](c *call, name, kind string, parse func(string) (T, error)) (v T) {
	text := c.text(name)
	if text == "" {
		return v
	}
	parsed, err := parse(text)
	if err != nil {
		c.bad = cmp.Or[error](c.bad, policy.Refuse(policy.Invalid, "%s must be %s, not %.40q", name, kind, text))
		return v
	}
	return parsed
}

func (c *call) flag(name string) bool { return parameter(c, name, "true or false", strconv.ParseBool) }

func (c *call) number(name string) int64 {
	return int64(parameter(c, name, "a whole number", func(text string) (uint64, error) { return strconv.ParseUint(text, 10, 63) }))
}

func (c *call) time(name string) time.Time {
	return parameter(c, name, "an RFC 3339 time", func(text string) (time.Time, error) { return time.Parse(time.RFC3339, text) })
}

// reply sends v as JSON, unless there is an error to return instead.
func (c *call) reply(v any, err error) error {
	if err == nil {
		c.send(http.StatusOK, v)
	}
	return err
}

func (c *call) send(status int, v any) {
	c.w.Header().Set("Content-Type", "application/json")
	c.w.WriteHeader(status)
	_ = json.NewEncoder(c.w).Encode(v) // the caller has hung up
}

// stream returns a writer for a reply of bytes. Until its first write an error can still be reported as one.
func (c *call) stream(contentType string) io.Writer {
	c.w.Header().Set("Content-Type", contentType)
	return flusher{c}
}

type flusher struct{ *call }

func (f flusher) Write(p []byte) (int, error) {
	f.streaming = true
	n, err := f.w.Write(p)
	return n, cmp.Or(err, http.NewResponseController(f.w).Flush())
}

// fail reports err or, in the middle of a reply, cuts the connection so that the part cannot pass for the whole.
func (c *call) fail(err error) {
	if c.streaming || c.Context().Err() != nil {
		panic(http.ErrAbortHandler)
	}
	WriteFailure(c.w, err)
}

// WriteFailure replies with an error, as the API does.
func WriteFailure(w http.ResponseWriter, err error) {
	refusal := policy.AsRefusal(err)
	(&call{w: w}).send(cmp.Or(map[policy.Code]int{
		policy.Invalid: http.StatusBadRequest, policy.Unauthenticated: http.StatusUnauthorized, policy.Forbidden: http.StatusForbidden, policy.NotFound: http.StatusNotFound,
		policy.Conflict: http.StatusConflict, policy.Occupied: http.StatusConflict, policy.TooLarge: http.StatusRequestEntityTooLarge,
		policy.Unplaceable: http.StatusUnprocessableEntity, policy.Unavailable: http.StatusServiceUnavailable,
	}[refusal.Code], http.StatusInternalServerError), api.Failure{Error: refusal})
}
