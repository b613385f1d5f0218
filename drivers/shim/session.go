package shim

import (
	"cmp"
	"errors"
	"net"
	"slices"
	"syscall"
	"time"

	"github.com/cloopd/cloopd/drivers"
	"github.com/cloopd/cloopd/drivers/attach"
	"github.com/cloopd/cloopd/drivers/spool"
)

const (
	// pulse is how often a session writes. That finds a hang-up that waits behind input which the command does not read.
	pulse = time.Second
	// farewell is how long the shim of an ended run waits for its sessions to send their last output.
	farewell = 2 * time.Second
)

type sessionConn = *attach.Conn[attach.Output, attach.Input]

// Attach starts a command inside the running box, and returns the connection on which package attach
// speaks to it. The command ends with the connection. Whoever asks must have been authorised.
func (h *Handle) Attach(r attach.Request) (*net.UnixConn, error) {
	if err := r.Check(); err != nil {
		return nil, err
	}
	conn, err := dial(h.dir)
	if err == nil {
		if err = errors.Join(send(conn, request{Verb: verbAttach, Attach: r}), conn.SetWriteDeadline(time.Time{})); err == nil {
			return conn, nil
		}
		conn.Close()
	}
	return nil, cmp.Or(unlessEnded(err), ErrEnded)
}

// attach serves a session.
func (s *server) attach(r attach.Request, conn sessionConn) {
	exit := drivers.Failed(ErrEnded)
	s.mu.Lock()
	running := s.record == nil
	if running {
		s.sessions.Add(1)
		defer s.sessions.Done()
	}
	s.mu.Unlock()
	if running {
		exit = s.workload.session(r, conn)
	}
	_ = conn.Send(attach.Output{Exit: &attach.Exit{Code: exit.Code, Message: s.workload.lease.redact(cmp.Or(exit.Failure, exit.Message))}}) // it may have hung up
}

// dismiss gives the sessions, whose commands have ended with the workload, a moment to say so.
func (s *server) dismiss() {
	gone := make(chan struct{})
	go func() {
		s.sessions.Wait()
		close(gone)
	}()
	select {
	case <-gone:
	case <-time.After(farewell):
	}
}

// session runs a command beside the workload until it ends or conn does.
func (w *workload) session(r attach.Request, conn sessionConn) drivers.Exit {
	execer, ok := w.box.(drivers.Execer)
	if !ok {
		return drivers.Failed(errors.New("the run has no box to attach to"))
	}
	w.awaitStart()
	out := &streams{lease: w.lease, emit: func(kind spool.Kind, output []byte) {
		for data := range slices.Chunk(output, attach.MaxData) {
			line := attach.Output{Stdout: data}
			if kind == spool.Stderr {
				line = attach.Output{Stderr: data}
			}
			_ = conn.Send(line) // a hang-up is seen by the reader or by the pulse
		}
	}}
	files, in, err := connect(r.Write, r.Terminal, out)
	defer closeAll(out.files...)
	if err != nil {
		return drivers.Failed(err)
	}
	defer in.file.Close()
	box, err := execer.Exec(r.Argv, []string{drivers.Term(files.TTY)}, files)
	if closeAll(files.Stdin, files.Stdout, files.Stderr); err != nil {
		return drivers.Failed(err)
	}
	defer box.Close()
	in.box = box
	ended := make(chan struct{})
	defer close(ended)
	go func() {
		in.obey(conn)
		box.Signal(syscall.SIGKILL)
	}()
	go func() {
		for conn.Send(attach.Output{}) == nil {
			select {
			case <-ended:
				return
			case <-time.After(pulse):
			}
		}
		box.Signal(syscall.SIGKILL)
	}()
	defer out.flush()
	return box.Wait()
}

// obey passes a session's input on until its connection ends.
func (in *input) obey(conn sessionConn) {
	for {
		line, err := conn.Receive()
		if err != nil {
			return
		}
		if line.Size != nil {
			in.resize(line.Size.Rows, line.Size.Cols)
		}
		if len(line.Data) > 0 && in.file != nil {
			_, _ = in.Write(line.Data) // a command is free to close its input
		}
		if line.End {
			in.close()
		}
	}
}
