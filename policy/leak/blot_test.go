package leak

import (
	"bytes"
	"math/rand/v2"
	"testing"
)

type inPlace []byte

func (b inPlace) WriteAt(p []byte, at int64) (int, error) { return copy(b[at:], p), nil }

func TestBlotFindsAValueWhereverAReadEnds(t *testing.T) {
	random, value := rand.New(rand.NewPCG(1, 2)), make([]byte, 300)
	for i := range value {
		value[i] = 'a' + byte(random.IntN(26))
	}
	m := Compile([]Value{{"V", value}}, false)
	for at := 256<<10 - 400; at < 256<<10+1600; at += 97 {
		text := bytes.Repeat([]byte("."), 300<<10)
		want := bytes.Clone(text)
		copy(text[at:], value)
		copy(want[at:], bytes.Repeat([]byte("*"), len(value)))
		if err := m.Blot(bytes.NewReader(text), inPlace(text)); err != nil || !bytes.Equal(text, want) {
			t.Fatalf("at %d: %q, %v", at, text[at-1:at+len(value)+1], err)
		}
	}
}
