package server

import (
	"io"

	"github.com/cloopd/cloopd/policy"
)

// maxValues bounds the entries of a request's lists and objects. Three bytes of JSON can take a hundred once decoded.
const maxValues = 250_000

// valueCounter passes JSON on until it has had too many values, by the commas outside its strings.
type valueCounter struct {
	r               io.Reader
	commas          int
	quoted, escaped bool
}

func (v *valueCounter) Read(p []byte) (int, error) {
	n, err := v.r.Read(p)
	for _, c := range p[:n] {
		switch {
		case v.escaped:
			v.escaped = false
		case c == '\\':
			v.escaped = true
		case c == '"':
			v.quoted = !v.quoted
		case c == ',' && !v.quoted:
			v.commas++
		}
	}
	if v.commas >= maxValues {
		return 0, policy.Refuse(policy.TooLarge, "the request has more than the limit of %d values", maxValues)
	}
	return n, err
}
