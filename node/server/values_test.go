package server

import (
	"bytes"
	"encoding/json"
	"io"
	"testing"
	"testing/iotest"
)

func FuzzValueCounter(f *testing.F) {
	f.Add(`a,"b\\`, `\\",`)
	f.Fuzz(func(t *testing.T, a, b string) {
		text, _ := json.Marshal([]any{a, map[string]string{b: a}, b})
		counter := &valueCounter{r: iotest.OneByteReader(bytes.NewReader(text))}
		if passed, err := io.ReadAll(counter); err != nil || !bytes.Equal(passed, text) || counter.commas != 2 {
			t.Fatalf("%s: passed %s, counted %d commas: %v", text, passed, counter.commas, err)
		}
	})
}
