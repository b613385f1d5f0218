package shim

import (
	"errors"
	"io"
	"net"
	"os"

	"golang.org/x/sys/unix"

	"github.com/cloopd/cloopd/drivers/internal/rawfd"
	"github.com/cloopd/cloopd/drivers/internal/reexec"
)

// child is a shim that this daemon started. Each attempt's files are passed to it over control.
// It answers with a byte when it could take another, and exits once it is idle and control is closed.
type child struct {
	process *os.Process
	control *net.UnixConn
}

// The files of an attempt, in the order in which they are passed.
const (
	fileListener = iota
	fileLog
	fileExit
	// fileLock is the attempt's folder under flock, held until the last process of the attempt is gone.
	fileLock
	fileCount
)

// fdControl is the one descriptor that a shim inherits.
const fdControl = 3

func newChild(name, label string) (*child, error) {
	ours, fd, err := rawfd.SocketPair()
	if err != nil {
		return nil, err
	}
	theirs := os.NewFile(uintptr(fd), "control")
	defer theirs.Close()
	c := new(child)
	if c.control, err = unixConn(ours); err != nil {
		return nil, err
	}
	if c.process, err = reexec.Start(name, label, theirs); err != nil {
		c.control.Close()
		return nil, err
	}
	return c, nil
}

// unixConn takes over a socket.
func unixConn(socket *os.File) (*net.UnixConn, error) {
	defer socket.Close()
	conn, err := net.FileConn(socket)
	if err != nil {
		return nil, err
	}
	return conn.(*net.UnixConn), nil
}

func (c *child) pass(files [fileCount]*os.File) error {
	var fds []int
	for _, f := range files {
		rawfd.With(f, func(fd int) { fds = append(fds, fd) })
	}
	_, _, err := c.control.WriteMsgUnix([]byte{0}, unix.UnixRights(fds...), nil)
	return err
}

// take is the shim's side of pass. It returns io.EOF if no attempt is to come.
func take(control *net.UnixConn) (files [fileCount]*os.File, err error) {
	rights := make([]byte, unix.CmsgSpace(4*fileCount))
	_, size, _, _, err := control.ReadMsgUnix(make([]byte, 1), rights)
	if err != nil {
		return files, err
	}
	messages, err := unix.ParseSocketControlMessage(rights[:size])
	if len(messages) != 1 {
		return files, errors.Join(err, io.EOF)
	}
	fds, err := unix.ParseUnixRights(&messages[0])
	if len(fds) != fileCount {
		return files, errors.Join(err, io.ErrUnexpectedEOF)
	}
	for i, fd := range fds {
		files[i] = os.NewFile(uintptr(fd), "attempt")
	}
	return files, nil
}

// ready waits until the shim is done with its attempt, and reports whether it could take another.
func (c *child) ready() bool {
	n, _ := c.control.Read(make([]byte, 1))
	return n == 1
}

// dismiss waits for the shim to exit, which only collects the zombie: its record tells the outcome.
func (c *child) dismiss() {
	c.control.Close()
	_, _ = c.process.Wait()
}
