package kube

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/coder/websocket"

	"github.com/cloopd/cloopd/policy"
)

// Each message of the protocol begins with the number of its channel.
const (
	channelStdin = iota
	channelStdout
	channelStderr
	channelStatus

	maxMessage = 1 << 20
)

// Stream is the stdin and stdout of a command in a Pod. One goroutine may read, and one may write.
type Stream struct {
	conn   *websocket.Conn
	cancel context.CancelFunc
	ctx    context.Context
	// rest is the stdout message that is being read, or nil.
	rest       io.Reader
	complaints []byte
	message    []byte
}

// Exec starts a command in a Restricted Pod. The stream outlives ctx. Its end closes the command's stdin.
func (c *Client) Exec(ctx context.Context, pod string, argv ...string) (*Stream, error) {
	req, err := c.request("get", http.MethodGet, PodExec, pod, url.Values{"container": {ContainerName}, "command": argv, "stdin": {"1"}, "stdout": {"1"}, "stderr": {"1"}})
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	conn, resp, err := websocket.Dial(ctx, req.URL().String(), &websocket.DialOptions{ //nolint:bodyclose // the library does
		HTTPClient: c.rest.Client, Subprotocols: []string{"v5.channel.k8s.io", "v4.channel.k8s.io"},
	})
	if err != nil && resp != nil && resp.Body != nil {
		refused := &Status{Message: "the API server answered " + resp.Status}
		_ = json.NewDecoder(resp.Body).Decode(refused) // else the code says it
		refused.Code = resp.StatusCode
		return nil, refused
	} else if err != nil {
		return nil, explain(err)
	}
	conn.SetReadLimit(maxMessage)
	s := &Stream{conn: conn}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	return s, nil
}

func (s *Stream) Read(p []byte) (int, error) {
	for {
		if s.rest != nil {
			n, err := s.rest.Read(p)
			if !errors.Is(err, io.EOF) {
				return n, err
			}
			if s.rest = nil; n > 0 {
				return n, nil
			}
		}
		_, message, err := s.conn.Reader(s.ctx)
		if err != nil {
			return 0, io.EOF
		}
		var channel [1]byte
		if _, err := io.ReadFull(message, channel[:]); err == nil && channel[0] == channelStdout {
			s.rest = message
		} else if err == nil {
			s.note(channel[0], message)
		}
	}
}

func (s *Stream) note(channel byte, message io.Reader) {
	text, _ := io.ReadAll(message) // the next read fails too
	if channel == channelStatus {
		var status struct{ Message string }
		_ = json.Unmarshal(text, &status)
		text = []byte(status.Message)
	}
	s.complaints = append(s.complaints, text[:min(len(text), 1<<10-len(s.complaints))]...)
}

// Complaint is the first thing that the command or the cluster had to say. It is called once a read has failed.
func (s *Stream) Complaint() string {
	line, _, _ := strings.Cut(strings.TrimSpace(string(s.complaints)), "\n")
	return policy.Note(line)
}

func (s *Stream) Write(p []byte) (n int, err error) {
	for data := range slices.Chunk(p, maxMessage/4) {
		s.message = append(append(s.message[:0], channelStdin), data...)
		if err := s.conn.Write(s.ctx, websocket.MessageBinary, s.message); err != nil {
			return n, err
		}
		n += len(data)
	}
	return n, nil
}

// Close does not block.
func (s *Stream) Close() error {
	s.cancel()
	go func() { _ = s.conn.CloseNow() }() // TLS may take seconds to say goodbye on a dead connection
	return nil
}
