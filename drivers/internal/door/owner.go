package door

import (
	"fmt"
	"net"
	"net/netip"
)

// FromUser accepts from a listener on the host's loopback, and hangs up on every user but uid.
func FromUser(listener *net.TCPListener, uid int) Accept {
	return func() (Conn, error) {
		for {
			conn, err := listener.AcceptTCP()
			if err != nil {
				return nil, err
			}
			if caller, err := owner(addressOf(conn.RemoteAddr()), addressOf(conn.LocalAddr())); err == nil && caller == uid {
				return conn, nil
			}
			conn.Close()
		}
	}
}

func addressOf(a net.Addr) netip.AddrPort { return a.(*net.TCPAddr).AddrPort() }

// CheckUsers reports why FromUser could admit nobody on this host.
func CheckUsers() error {
	listener, err := net.ListenTCP("tcp4", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err == nil {
		defer listener.Close()
		_, err = owner(addressOf(listener.Addr()), netip.AddrPortFrom(netip.IPv4Unspecified(), 0))
	}
	if err != nil {
		return fmt.Errorf("a door on the host's loopback could not keep other users out: %w", err)
	}
	return nil
}
