package transport

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"strconv"
	"time"

	"github.com/quic-go/quic-go"
)

const (
	handshakeTimeout = 10 * time.Second
	// packetSize crosses a 1280-byte link under IPv6. It stays fixed: QUIC can probe for a larger one but never goes
	// back, and when a path then shrinks, data is lost while acknowledgements make the link look well.
	packetSize = 1232
	// maxStreams also bounds what a guest costs, because one frame can open them all before it is cut off.
	maxStreams = 1 << 13
	// Unread streams use up the connection's window, so it holds many of theirs.
	streamWindow     = 4 << 20
	connectionWindow = 64 * streamWindow
)

func quicConfig() *quic.Config {
	return &quic.Config{
		HandshakeIdleTimeout:           handshakeTimeout / 2,
		MaxIdleTimeout:                 3 * meteredKeepAlive, // a backstop: links watch their own silence
		InitialPacketSize:              packetSize,
		DisablePathMTUDiscovery:        true,
		EnableDatagrams:                true,
		MaxIncomingStreams:             maxStreams,
		MaxIncomingUniStreams:          -1,
		MaxStreamReceiveWindow:         streamWindow,
		InitialConnectionReceiveWindow: connectionWindow,
		MaxConnectionReceiveWindow:     connectionWindow,
	}
}

// bind takes the same port number for UDP and TCP.
func bind(listen string) (*net.UDPConn, net.Listener, error) {
	addr, err := net.ResolveUDPAddr("udp", listen)
	if err != nil {
		return nil, nil, fmt.Errorf("listen on %q: %w", listen, err)
	}
	for tries := 1; ; tries++ {
		udp, err := net.ListenUDP("udp", addr)
		if err != nil {
			return nil, nil, err
		}
		port := udp.LocalAddr().(*net.UDPAddr).Port
		tcp, err := net.ListenTCP("tcp", &net.TCPAddr{IP: addr.IP, Zone: addr.Zone, Port: port})
		if err == nil {
			return udp, tcp, nil
		}
		_ = udp.Close()
		if addr.Port != 0 || tries == 32 {
			return nil, nil, err
		}
	}
}

func udpTransport(conn *net.UDPConn) *quic.Transport {
	// An ordinary user never gets the socket buffers that quic-go asks for, and this is its only switch for the
	// warning that it would print.
	_ = os.Setenv("QUIC_GO_DISABLE_RECEIVE_BUFFER_WARNING", "true")
	return &quic.Transport{Conn: conn}
}

func closeTransport(t *quic.Transport) error { return errors.Join(t.Close(), t.Conn.Close()) }

// resolve returns the UDP addresses that host:port stands for.
func resolve(ctx context.Context, addr string) ([]netip.AddrPort, error) {
	if literal, err := netip.ParseAddrPort(addr); err == nil {
		return []netip.AddrPort{unmapped(literal)}, nil
	}
	host, port, err := splitAddr(addr)
	if err != nil {
		return nil, err
	}
	ips, err := net.DefaultResolver.LookupNetIP(ctx, "ip", host)
	var found []netip.AddrPort
	for _, ip := range ips[:min(len(ips), maxAddrs)] {
		found = append(found, netip.AddrPortFrom(ip.Unmap(), port))
	}
	return found, err
}

func splitAddr(addr string) (string, uint16, error) {
	host, digits, err := net.SplitHostPort(addr)
	if err != nil {
		return "", 0, err
	}
	port, err := strconv.ParseUint(digits, 10, 16)
	if err != nil || port == 0 || host == "" || len(host) > 253 {
		return "", 0, fmt.Errorf("address %q is not HOST:PORT", addr)
	}
	return host, uint16(port), nil
}

func validAddr(addr string) bool {
	_, _, err := splitAddr(addr)
	return err == nil
}

// addrPort returns the IP address and port of addr, or the zero value if it has none.
func addrPort(addr net.Addr) netip.AddrPort {
	if ip, ok := addr.(interface{ AddrPort() netip.AddrPort }); ok {
		return unmapped(ip.AddrPort())
	}
	return netip.AddrPort{}
}

func unmapped(a netip.AddrPort) netip.AddrPort { return netip.AddrPortFrom(a.Addr().Unmap(), a.Port()) }
