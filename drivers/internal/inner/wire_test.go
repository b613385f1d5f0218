package inner

import (
	"bytes"
	"testing"
)

func FuzzReadFrame(f *testing.F) {
	f.Add(jsonFrame(kindExit, ending{Code: 3}))
	f.Add([]byte("sh: not a frame"))
	f.Fuzz(func(t *testing.T, stream []byte) {
		if k, payload, err := readFrame(bytes.NewReader(stream), chunk); len(payload) > chunk || err == nil && !bytes.HasPrefix(stream, frame(k, payload)) {
			t.Errorf("got %d and %d bytes", k, len(payload))
		}
	})
}
