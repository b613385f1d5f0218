package attach

import (
	"errors"
	"io"
	"slices"

	"github.com/cloopd/cloopd/policy"
)

// ErrCut means that a session ended before its command's exit was known.
var ErrCut = errors.New("the session was cut, which ends its command")

// Session is the user's end.
type Session struct {
	io.Closer
	conn *Conn[Input, Output]
}

// NewSession returns the user's end of the session on conn. Closing it ends the command.
func NewSession(conn io.ReadWriteCloser) *Session {
	return &Session{conn, NewConn[Input, Output](conn, conn)}
}

// Write sends input.
func (s *Session) Write(p []byte) (n int, err error) {
	for data := range slices.Chunk(p, MaxData) {
		if err := s.conn.Send(Input{Data: data}); err != nil {
			return n, err
		}
		n += len(data)
	}
	return n, nil
}

// CloseWrite ends the input.
func (s *Session) CloseWrite() error { return s.conn.Send(Input{End: true}) }

// Resize sets the size of the terminal.
func (s *Session) Resize(size policy.Terminal) error { return s.conn.Send(Input{Size: &size}) }

// Wait writes the command's output until it has ended.
func (s *Session) Wait(stdout, stderr io.Writer) (Exit, error) {
	for {
		out, err := s.conn.Receive()
		switch {
		case err != nil:
			return Exit{}, ErrCut
		case out.Exit != nil:
			return *out.Exit, nil
		case len(out.Stdout) > 0:
			_, err = stdout.Write(out.Stdout)
		case len(out.Stderr) > 0:
			_, err = stderr.Write(out.Stderr)
		}
		if err != nil {
			return Exit{}, err
		}
	}
}
