package attach

import (
	"bytes"
	"errors"
	"io"
	"strings"
	"testing"

	"github.com/cloopd/cloopd/policy"
)

type recording struct {
	io.Reader
	io.WriteCloser
}

func FuzzWait(f *testing.F) {
	f.Add([]byte(`{}` + "\n" + `{"stdout":"aGk="}` + "\n" + `{"exit":{"code":3}}` + "\n"))
	f.Add([]byte(`{"exit":{"code":3}}`))
	f.Add(bytes.Repeat([]byte(" "), maxLine+1))
	f.Fuzz(func(t *testing.T, wire []byte) {
		var out bytes.Buffer
		_, err := NewSession(recording{Reader: bytes.NewReader(wire)}).Wait(&out, &out)
		if err != nil && !errors.Is(err, ErrCut) || err == nil && !bytes.Contains(wire, []byte("\n")) || out.Len() > len(wire) {
			t.Errorf("wrote %d bytes: %v", out.Len(), err)
		}
	})
}

func TestCheck(t *testing.T) {
	for want, r := range map[string]Request{
		"empty":    {},
		"NUL":      {Argv: []string{"a", "\x00"}},
		"8 KiB":    {Argv: []string{strings.Repeat("a", maxCommand+1)}},
		"terminal": {Argv: []string{"sh"}, Terminal: &policy.Terminal{}},
	} {
		if err := r.Check(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v", want, err)
		}
	}
}
