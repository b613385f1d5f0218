//go:build linux

package egress

import (
	"encoding/binary"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/net/dns/dnsmessage"

	"github.com/cloopd/cloopd/test/netlab"
	"github.com/cloopd/cloopd/test/rig"
)

// resolve gives every name the address public4. For one that begins with big it says, over UDP, to use TCP.
func resolve(query []byte, overUDP bool) []byte {
	var m dnsmessage.Message
	if m.Unpack(query) != nil || len(m.Questions) != 1 {
		return nil
	}
	q := m.Questions[0]
	m.Response, m.RecursionAvailable, m.Truncated = true, true, overUDP && strings.HasPrefix(q.Name.String(), "big")
	if q.Type == dnsmessage.TypeA && !m.Truncated {
		m.Answers = []dnsmessage.Resource{{Header: dnsmessage.ResourceHeader{Name: q.Name, Class: q.Class}, Body: &dnsmessage.AResource{A: [4]byte(net.ParseIP(public4).To4())}}}
	}
	answer, _ := m.Pack()
	return answer
}

// resolver serves names inside a host. Like systemd-resolved, one on loopback answers only callers on loopback.
func (s *site) resolver(h *netlab.Host, addr string) {
	var conn net.PacketConn
	rig.Check(s.t, h.Do(func() (err error) { conn, err = net.ListenPacket("udp4", addr+":53"); return err }))
	s.background(conn.Close, func() {
		query := make([]byte, 1500)
		for n, from, err := conn.ReadFrom(query); err == nil; n, from, err = conn.ReadFrom(query) {
			if from.(*net.UDPAddr).IP.IsLoopback() == net.ParseIP(addr).IsLoopback() {
				_, _ = conn.WriteTo(resolve(query[:n], true), from)
			}
		}
	})
	s.serve(h, addr+":53", func(conn net.Conn) {
		for size := uint16(0); binary.Read(conn, binary.BigEndian, &size) == nil; {
			query, _ := io.ReadAll(io.LimitReader(conn, int64(size)))
			answer := resolve(query, false)
			_, _ = conn.Write(append(binary.BigEndian.AppendUint16(nil, uint16(len(answer))), answer...))
		}
	})
}

func TestNamesResolveWhereverTheHostsResolverIs(t *testing.T) {
	s := newSite(t)
	s.resolver(s.host, "127.0.0.53")
	s.resolver(s.world, private4)
	file := filepath.Join(s.Mesh.Dir, "resolv.conf")
	configure := func(text string) { rig.Check(t, os.WriteFile(file, []byte(text), 0o644)) }
	configure("")
	s.wrap("unshare", "-m", "sh", "-c", "mount --bind "+file+` /etc/resolv.conf && exec "$@"`, "sh")
	s.up()
	names := []string{"small.test/80", "big.test/80"}
	for _, servers := range []string{"nameserver 127.0.0.53\n", "nameserver 127.0.0.9\nnameserver " + private4 + "\n"} {
		configure(servers)
		s.reaches(names, []string{private4 + "/53", private4 + "/80", "198.19.255.53/80"}, "--network", "public")
	}
	s.CLI("egress", "grant", "web", "--project", "p", "--to", public4).OK()
	s.reaches([]string{public4 + "/80"}, append(names, "198.19.255.53/53"), "--project", "p", "--network", "web")
	s.CLI("egress", "grant", "named", "--project", "p", "--to", public4, "--to", private4).OK()
	s.reaches(names, nil, "--project", "p", "--network", "named")
}
