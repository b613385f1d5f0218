package policy

import (
	"errors"
	"fmt"
)

// Code classifies a Refusal for programs.
type Code string

// The codes of a Refusal.
const (
	Invalid         Code = "invalid"         // the request is malformed
	Unauthenticated Code = "unauthenticated" // the request does not show who is calling
	Forbidden       Code = "forbidden"       // the caller may not do this
	NotFound        Code = "not_found"       // what it names does not exist
	Conflict        Code = "conflict"        // the present state does not allow it
	Occupied        Code = "occupied"        // the node still has work or data, which a drain would move
	TooLarge        Code = "too_large"       // it is past a stated limit
	Unplaceable     Code = "unplaceable"     // no executor can take the run
	Unavailable     Code = "unavailable"     // a quorum or a node that it needs is away
	Internal        Code = "internal"        // cloopd itself failed
)

// Refusal is an error meant for a user: its cause and the next step.
type Refusal struct {
	Code       Code        `json:"code"`
	Message    string      `json:"message"`
	Try        string      `json:"try,omitempty"`
	Rejections []Rejection `json:"rejections,omitempty"`
}

// Refuse makes a Refusal with a formatted message.
func Refuse(code Code, format string, args ...any) *Refusal {
	return &Refusal{Code: code, Message: fmt.Sprintf(format, args...)}
}

// Hint sets the next step and returns r.
func (r *Refusal) Hint(format string, args ...any) *Refusal {
	r.Try = fmt.Sprintf(format, args...)
	return r
}

func (r *Refusal) Error() string { return r.Message }

// AsRefusal returns the Refusal inside err, or err as an Internal one.
func AsRefusal(err error) *Refusal {
	if r, ok := errors.AsType[*Refusal](err); ok {
		return r
	}
	return &Refusal{Code: Internal, Message: err.Error()}
}

// Refused reports whether err is a Refusal with the given code.
func Refused(err error, code Code) bool {
	r, ok := errors.AsType[*Refusal](err)
	return ok && r.Code == code
}
