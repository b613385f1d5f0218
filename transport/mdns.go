package transport

import (
	"crypto/sha256"
	"encoding/hex"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/net/dns/dnsmessage"
	"golang.org/x/net/ipv4"
	"golang.org/x/net/ipv6"
	"golang.org/x/time/rate"
)

const (
	mdnsSuffix = "._cloop._udp.local."
	mdnsRate   = 20 // queries a second, and as many answers
)

// lan finds members of this mesh on the local network by multicast DNS. A node asks only for peers it is searching
// for, and answers only to its own name, which nobody can form without the mesh's key and its ID. An answer is no more
// than a hint of where to knock.
type lan struct {
	e                *Endpoint
	queries, answers *rate.Limiter

	mu      sync.Mutex
	sockets []lanSocket // empty on loopback, and until run has opened them
}

type lanSocket struct {
	conn  *net.UDPConn
	group *net.UDPAddr
	multicaster
}

// multicaster is what IPv4 and IPv6 sockets have in common.
type multicaster interface {
	JoinGroup(*net.Interface, net.Addr) error
	SetMulticastInterface(*net.Interface) error
}

func newLAN(e *Endpoint) *lan {
	return &lan{e: e, queries: rate.NewLimiter(mdnsRate, mdnsRate), answers: rate.NewLimiter(mdnsRate, mdnsRate)}
}

func (n *lan) name(id ID) string {
	sum := sha256.Sum256(slices.Concat(n.e.cfg.Mesh, []byte(id)))
	return hex.EncodeToString(sum[:16]) + mdnsSuffix
}

func (n *lan) bound() netip.Addr { return addrPort(n.e.udp.Conn.LocalAddr()).Addr() }

// run listens until the endpoint closes. A node on loopback opens no socket.
func (n *lan) run() {
	if n.bound().IsLoopback() {
		return
	}
	for network, ip := range map[string]string{"udp4": "224.0.0.251", "udp6": "ff02::fb"} {
		s := lanSocket{group: &net.UDPAddr{IP: net.ParseIP(ip), Port: 5353}}
		var err error
		// Given a group's address, Go shares the port with other responders.
		if s.conn, err = net.ListenUDP(network, s.group); err != nil {
			n.e.log.Debug("no multicast DNS", "network", network, "err", err)
			continue
		}
		defer s.conn.Close()
		if s.multicaster = ipv6.NewPacketConn(s.conn); network == "udp4" {
			s.multicaster = ipv4.NewPacketConn(s.conn)
		}
		n.mu.Lock()
		n.sockets = append(n.sockets, s)
		n.mu.Unlock()
		n.e.spawn(func() { n.read(s.conn) })
	}
	n.join()
	<-n.e.ctx.Done()
}

// each calls f for every socket on every interface that the node listens on.
func (n *lan) each(f func(lanSocket, *net.Interface)) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if len(n.sockets) == 0 {
		return
	}
	interfaces, _ := net.Interfaces() // on failure there is nowhere to send
	for _, nic := range interfaces {
		if nic.Flags&(net.FlagUp|net.FlagMulticast|net.FlagLoopback) == net.FlagUp|net.FlagMulticast && n.listensOn(&nic) {
			for _, s := range n.sockets {
				f(s, &nic)
			}
		}
	}
}

func (n *lan) listensOn(nic *net.Interface) bool {
	if n.bound().IsUnspecified() {
		return true
	}
	addrs, _ := nic.Addrs() // on failure it has none
	return slices.ContainsFunc(addrs, func(addr net.Addr) bool { return strings.HasPrefix(addr.String(), n.bound().String()+"/") })
}

// join subscribes on interfaces that have appeared. On the others it fails harmlessly.
func (n *lan) join() {
	n.each(func(s lanSocket, nic *net.Interface) { _ = s.JoinGroup(nic, s.group) })
}

func (n *lan) send(message dnsmessage.Message) {
	packet, err := message.Pack()
	if err != nil {
		return
	}
	n.each(func(s lanSocket, nic *net.Interface) {
		if s.SetMulticastInterface(nic) == nil {
			_ = s.conn.SetWriteDeadline(time.Now().Add(time.Second))
			_, _ = s.conn.WriteToUDP(packet, s.group) // as good as lost
		}
	})
}

func (n *lan) query(id ID) {
	if n.queries.Allow() {
		n.send(mdnsQuery(n.name(id)))
	}
}

func (n *lan) read(conn *net.UDPConn) {
	own := n.name(n.e.id)
	for packet := make([]byte, 1500); ; {
		size, err := conn.Read(packet)
		if err != nil {
			return
		}
		switch name, addrs := parseMDNS(packet[:size]); {
		case name == "":
		case addrs != nil:
			n.found(name, addrs)
		case name == own && n.answers.Allow():
			n.send(mdnsAnswer(own, tidyAddrs(n.e.boundAddrs())))
		}
	}
}

func (n *lan) found(name string, addrs []string) {
	n.e.mu.Lock()
	defer n.e.mu.Unlock()
	for _, p := range n.e.peers {
		if slices.ContainsFunc(p.searches[:], search.active) && n.name(p.id) == name {
			p.hint(addrs)
		}
	}
}

func mdnsQuery(name string) dnsmessage.Message {
	return dnsmessage.Message{Questions: []dnsmessage.Question{
		{Name: dnsmessage.MustNewName(name), Type: dnsmessage.TypeTXT, Class: dnsmessage.ClassINET},
	}}
}

func mdnsAnswer(name string, addrs []string) dnsmessage.Message {
	return dnsmessage.Message{
		Header: dnsmessage.Header{Response: true, Authoritative: true},
		Answers: []dnsmessage.Resource{{
			Header: dnsmessage.ResourceHeader{Name: dnsmessage.MustNewName(name), Class: dnsmessage.ClassINET, TTL: 10},
			Body:   &dnsmessage.TXTResource{TXT: addrs},
		}},
	}
}

// parseMDNS returns the name that a query asks for, or the name and addresses of an answer. The name is empty for
// anything else. Only IP addresses that are not this machine's loopback are taken.
func parseMDNS(packet []byte) (name string, addrs []string) {
	var p dnsmessage.Parser
	header, err := p.Start(packet)
	if err != nil {
		return "", nil
	}
	if !header.Response {
		if q, err := p.Question(); err == nil && q.Type == dnsmessage.TypeTXT && strings.HasSuffix(q.Name.String(), mdnsSuffix) {
			return q.Name.String(), nil
		}
		return "", nil
	}
	if p.SkipAllQuestions() != nil {
		return "", nil
	}
	record, err := p.AnswerHeader()
	if err != nil || !strings.HasSuffix(record.Name.String(), mdnsSuffix) {
		return "", nil
	}
	texts, _ := p.TXTResource() // empty if it is something else
	for _, text := range tidyAddrs(texts.TXT) {
		if addr, err := netip.ParseAddrPort(text); err == nil && reachable(addr.Addr()) {
			name, addrs = record.Name.String(), append(addrs, text)
		}
	}
	return name, addrs
}
