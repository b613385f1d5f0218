package sandbox

import (
	"encoding/binary"
	"errors"
	"net"
	"net/netip"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/cloopd/cloopd/drivers/internal/door"
)

// openDoor has init listen in the box's network, and hand the socket to the shim over line.
// Connections wait in its backlog, so the workload need not wait for the shim.
func (s *script) openDoor(at netip.AddrPort, line int) {
	s.to("open the door at", at.String())
	name := &unix.RawSockaddrInet4{Family: unix.AF_INET, Addr: at.Addr().As4()}
	name.Port = binary.NativeEndian.Uint16(binary.BigEndian.AppendUint16(nil, at.Port()))
	rights := &struct {
		unix.Cmsghdr
		fd uintptr // the kernel reads 32 bits, the low ones on every supported machine
	}{Cmsghdr: unix.Cmsghdr{Level: unix.SOL_SOCKET, Type: unix.SCM_RIGHTS}}
	rights.SetLen(unix.CmsgLen(4))
	message := &unix.Msghdr{Iov: &unix.Iovec{Base: new(byte), Len: 1}, Iovlen: 1, Control: (*byte)(unsafe.Pointer(rights))}
	message.SetControllen(unix.CmsgSpace(4))

	socket := s.call(unix.SYS_SOCKET, unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC)
	socket.results = append(socket.results, &rights.fd)
	socket.feeding(s.call(unix.SYS_BIND, 0, address(&s.program, name), unix.SizeofSockaddrInet4))
	socket.feeding(s.call(unix.SYS_LISTEN, 0, unix.SOMAXCONN))
	s.call(unix.SYS_SENDMSG, uintptr(line), address(&s.program, message))
}

// serveDoor takes that socket, unless init fails first, and serves it for the rest of the shim's life.
func serveDoor(line *os.File, socket string) {
	var fds []int
	if raw, err := line.SyscallConn(); err == nil {
		_ = raw.Read(func(fd uintptr) bool { // it is open
			control := make([]byte, unix.CmsgSpace(4))
			_, n, _, _, err := unix.Recvmsg(int(fd), make([]byte, 1), control, unix.MSG_CMSG_CLOEXEC)
			if messages, _ := unix.ParseSocketControlMessage(control[:n]); len(messages) == 1 {
				fds, _ = unix.ParseUnixRights(&messages[0])
			}
			return !errors.Is(err, unix.EAGAIN)
		})
	}
	if line.Close(); len(fds) != 1 {
		return
	}
	file := os.NewFile(uintptr(fds[0]), "door")
	listener, err := net.FileListener(file)
	if file.Close(); err == nil {
		door.Serve(door.From(listener), socket)
	}
}
