// Package door carries the connections that a workload makes to its door on to the daemon.
// A driver only has to accept them, from a socket in the box or through a Mux.
package door

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"syscall"
	"time"

	"github.com/cloopd/cloopd/drivers/host"
)

const (
	// MaxConns is how many connections are carried at once. More wait to be accepted.
	MaxConns = 512
	// patience is how long a connection waits for a daemon that is restarting.
	patience = 15 * time.Second
)

// Conn is one end of a connection.
type Conn interface {
	io.ReadWriteCloser
	CloseWrite() error
}

// Accept waits for the workload's next connection. It returns net.ErrClosed when there will be none.
type Accept func() (Conn, error)

// From accepts from a TCP listener.
func From(listener net.Listener) Accept {
	return func() (Conn, error) { return listener.(*net.TCPListener).AcceptTCP() }
}

// Serve carries connections to the daemon's socket. Those under way when it returns go on until they or the process end.
func Serve(accept Accept, socket string) {
	serve(accept, func() (Conn, error) { return dial(socket) })
}

func serve(accept Accept, open func() (Conn, error)) {
	for slots := make(chan struct{}, MaxConns); ; {
		slots <- struct{}{}
		inner, err := accept()
		if errors.Is(err, net.ErrClosed) {
			return
		} else if err != nil {
			time.Sleep(100 * time.Millisecond) // out of descriptors or memory, which passes
			<-slots
			continue
		}
		go func() {
			if outer, err := open(); err == nil {
				splice(inner, outer)
			} else {
				inner.Close()
			}
			<-slots
		}()
	}
}

func dial(socket string) (Conn, error) {
	for began := time.Now(); ; time.Sleep(min(time.Since(began), 100*time.Millisecond)) {
		conn, err := host.Dial(context.Background(), socket)
		passing := errors.Is(err, os.ErrNotExist) || errors.Is(err, syscall.ECONNREFUSED) || errors.Is(err, syscall.EAGAIN)
		if !passing || time.Since(began) > patience {
			return conn, err
		}
	}
}

// splice passes bytes and half-closes both ways, and closes both. The outer end decides when it is over,
// so that an answer arrives in full even if the daemon did not wait for the whole request.
func splice(inner, outer Conn) {
	sent := make(chan struct{})
	go func() {
		defer close(sent)
		_, _ = io.Copy(outer, inner)
		_ = outer.CloseWrite()
	}()
	if _, err := io.Copy(inner, outer); err == nil && inner.CloseWrite() == nil {
		if _, err := outer.Write(nil); err == nil { // it has closed only its half
			<-sent
		}
	}
	inner.Close()
	outer.Close()
	<-sent
}
