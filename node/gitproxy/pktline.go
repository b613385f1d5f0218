package gitproxy

import (
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
)

// flush ends a list of pkt-lines.
const flush = "0000"

var errNotPkt = errors.New("it is not in git's pkt-line form")

func pkt(line string) string { return fmt.Sprintf("%04x%s", len(line)+4, line) }

// readPkt reads one pkt-line, and no byte beyond it. A flush or a delimiter gives more == false.
func readPkt(r io.Reader) (line string, more bool, err error) {
	var size [4]byte
	if _, err := io.ReadFull(r, size[:]); err != nil {
		return "", false, err
	}
	n, err := strconv.ParseUint(string(size[:]), 16, 16)
	switch {
	case err != nil || n == 2 || n == 3 || n > 65520:
		return "", false, errNotPkt
	case n < 2:
		return string(size[:]), false, nil
	}
	data := make([]byte, n-4)
	_, err = io.ReadFull(r, data)
	return string(data), true, err
}

// packfileOf returns the pack in the answer to a fetch of protocol v2. A line's closing newline is optional.
func packfileOf(answer io.ReadCloser) (io.ReadCloser, error) {
	for {
		line, _, err := readPkt(answer)
		if err != nil {
			return nil, errors.New("the forge did not send it")
		} else if strings.TrimSuffix(line, "\n") == "packfile" {
			return &bandReader{ReadCloser: answer}, nil
		}
	}
}

// bandReader reads the data of a side band, and passes over its progress messages.
type bandReader struct {
	io.ReadCloser
	data string
}

func (b *bandReader) Read(p []byte) (int, error) {
	for b.data == "" {
		line, more, err := readPkt(b.ReadCloser)
		switch {
		case err != nil:
			return 0, err
		case !more:
			return 0, io.EOF
		case line != "" && line[0] == 1:
			b.data = line[1:]
		case line != "" && line[0] == 3:
			return 0, fmt.Errorf("the forge gave up: %s", strings.TrimSpace(line[1:]))
		}
	}
	n := copy(p, b.data)
	b.data = b.data[n:]
	return n, nil
}
