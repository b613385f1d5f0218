package door

import (
	"encoding/binary"
	"errors"
	"net/netip"

	"golang.org/x/sys/unix"
)

// owner returns the user whose open TCP socket has these two IPv4 ends, by the kernel's inet_diag.
func owner(local, remote netip.AddrPort) (uid int, err error) {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, unix.NETLINK_SOCK_DIAG)
	if err != nil {
		return 0, err
	}
	defer unix.Close(fd)
	type socketID struct {
		LocalPort, RemotePort [2]byte
		Local, Remote         [16]byte
		Interface             uint32
		Cookie                uint64
	}
	request := struct {
		unix.NlMsghdr
		Family, Protocol, _, _ uint8
		States                 uint32
		socketID
	}{Family: unix.AF_INET, Protocol: unix.IPPROTO_TCP, socketID: socketID{Cookie: 1<<64 - 1}}
	request.NlMsghdr = unix.NlMsghdr{Len: uint32(binary.Size(request)), Type: unix.SOCK_DIAG_BY_FAMILY, Flags: unix.NLM_F_REQUEST}
	binary.BigEndian.PutUint16(request.LocalPort[:], local.Port())
	binary.BigEndian.PutUint16(request.RemotePort[:], remote.Port())
	copy(request.Local[:], local.Addr().Unmap().AsSlice())
	copy(request.Remote[:], remote.Addr().Unmap().AsSlice())
	message, _ := binary.Append(nil, binary.NativeEndian, request) // its size is fixed
	if _, err := unix.Write(fd, message); err != nil {
		return 0, err
	}
	var reply struct {
		unix.NlMsghdr
		_                   [4]byte
		ID                  socketID
		_, _, _, UID, Inode uint32
	}
	message = make([]byte, 1024)
	if _, _, err := unix.Recvfrom(fd, message, unix.MSG_DONTWAIT); err != nil {
		return 0, err
	}
	_, _ = binary.Decode(message, binary.NativeEndian, &reply) // it is long enough
	// A closed socket has no inode and reads as root's. For want of a connection the kernel would describe a listener.
	if reply.Type != unix.SOCK_DIAG_BY_FAMILY || reply.Inode == 0 || reply.ID.RemotePort != request.RemotePort {
		return 0, errors.New("the kernel does not say whose socket it is")
	}
	return int(reply.UID), nil
}
