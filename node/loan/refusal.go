package loan

import (
	"net/http"

	"github.com/cloopd/cloopd/policy"
)

// Refusal returns the status and the one line with which a proxy turns a request down.
func Refusal(err error) (status int, text string) {
	r := policy.AsRefusal(err)
	if text = "cloopd: " + policy.Note(r.Message); r.Try != "" {
		text += " (try: " + policy.Note(r.Try) + ")"
	}
	return Status(r), text
}

// Lines is the text of a refusal for a client that prints it as it is.
func Lines(r *policy.Refusal) string {
	text := "cloopd: " + policy.Note(r.Message)
	if r.Try != "" {
		text += "\ntry: " + policy.Note(r.Try)
	}
	return text
}

// Status never gives 401, which would make git ask for a password.
func Status(r *policy.Refusal) int {
	switch r.Code {
	case policy.Invalid:
		return http.StatusBadRequest
	case policy.Forbidden, policy.Conflict:
		return http.StatusForbidden
	case policy.NotFound:
		return http.StatusNotFound
	case policy.TooLarge:
		return http.StatusRequestEntityTooLarge
	case policy.Occupied:
		return http.StatusTooManyRequests
	}
	return http.StatusBadGateway
}
