package inner

import (
	"bufio"
	"cmp"
	"io"
	"slices"
)

// sendTree sends what pack writes as frames, and then their end.
func sendTree(send treeWriter, pack func(io.Writer) error) error {
	defer send(frame(kindTree, nil))
	w := bufio.NewWriterSize(send, chunk)
	return cmp.Or(pack(w), w.Flush())
}

// treeWriter takes a frame, and reports whether it could.
type treeWriter func(frame []byte) bool

func (send treeWriter) Write(p []byte) (int, error) {
	for data := range slices.Chunk(p, chunk) {
		if !send(frame(kindTree, data)) {
			return 0, ErrCut
		}
	}
	return len(p), nil
}

// treeReader reads one tree, and passes over frames of other kinds.
type treeReader struct {
	frames io.Reader
	unread []byte
	ended  bool
}

func (t *treeReader) Read(p []byte) (int, error) {
	for len(t.unread) == 0 {
		if t.ended {
			return 0, io.EOF
		}
		k, payload, err := readFrame(t.frames, chunk)
		if err != nil {
			return 0, ErrCut
		}
		if k == kindTree {
			t.unread, t.ended = payload, len(payload) == 0
		}
	}
	n := copy(p, t.unread)
	t.unread = t.unread[n:]
	return n, nil
}
