package transport

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"log/slog"
	"net/netip"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/hashicorp/memberlist"
)

func TestReadMessageStopsAtItsEnd(t *testing.T) {
	var wire bytes.Buffer
	must(t, WriteMessage(&wire, strings.Repeat("x", 100_000)))
	whole := bytes.Clone(wire.Bytes())
	wire.WriteString("rest")
	var text string
	if err := ReadMessage(&wire, &text); err != nil || len(text) != 100_000 || wire.String() != "rest" {
		t.Errorf("read %d bytes, %v, and left %q", len(text), err, wire.String())
	}
	for size, want := range map[int]error{0: io.EOF, 2: io.ErrUnexpectedEOF, 4: io.ErrUnexpectedEOF, 4 + 16<<10: io.ErrUnexpectedEOF} {
		if err := ReadMessage(bytes.NewReader(whole[:size]), &text); !errors.Is(err, want) {
			t.Errorf("cut at %d: %v, want %v", size, err, want)
		}
	}
}

// allocated returns the bytes that the whole process allocates while f runs.
func allocated(f func()) uint64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	f()
	runtime.ReadMemStats(&after)
	return after.TotalAlloc - before.TotalAlloc
}

func TestClaimedLengthAllocatesLittle(t *testing.T) {
	var err error
	used := allocated(func() {
		err = ReadMessage(bytes.NewReader(binary.BigEndian.AppendUint32(nil, maxMessage)), new(string))
	})
	if err == nil || used > maxMessage/8 {
		t.Errorf("allocated %d bytes, then: %v", used, err)
	}
}

func TestMulticastNamesDifferByMesh(t *testing.T) {
	name := func(mesh string) string { return newLAN(&Endpoint{cfg: Config{Mesh: publicOf(mesh)}}).name(idOf("a")) }
	if name("mesh") == name("other mesh") || strings.Contains(name("mesh"), string(idOf("a"))) {
		t.Errorf("the name %s must depend on the mesh and hide the ID", name("mesh"))
	}
}

func FuzzReadMessage(f *testing.F) {
	for _, v := range []any{greeting{Boot: 1, Addrs: []string{"a:1"}}, note{Callback: &callback{ID: "x"}}} {
		frame, _ := encodeMessage(v, maxMessage)
		f.Add(frame)
	}
	f.Add([]byte{255, 255, 255, 255})
	f.Fuzz(func(t *testing.T, data []byte) {
		for _, v := range []any{&greeting{}, &note{}, &answer[locateAnswer]{}} {
			r := bytes.NewReader(data)
			if ReadMessage(r, v) == nil && len(data)-r.Len() != 4+int(binary.BigEndian.Uint32(data)) {
				t.Errorf("read %d bytes", len(data)-r.Len())
			}
		}
	})
}

func FuzzHeader(f *testing.F) {
	f.Add("raft")
	f.Add("\x03ab")
	f.Fuzz(func(t *testing.T, text string) {
		_, _ = readHeader(strings.NewReader(text))
		if header, err := encodeHeader(text); err == nil {
			if got, err := readHeader(bytes.NewReader(header)); err != nil || got != text {
				t.Errorf("%q came back as %q, %v", text, got, err)
			}
		}
	})
}

func FuzzKnock(f *testing.F) {
	f.Add(knock{answer: true, id: idOf("a"), boot: 1, token: 2}.encode())
	f.Fuzz(func(t *testing.T, packet []byte) {
		if k, ok := parseKnock(packet); ok && !bytes.Equal(k.encode(), packet) {
			t.Errorf("%x was read as %+v", packet, k)
		}
	})
}

func FuzzTunnelPacket(f *testing.F) {
	f.Add(appendPacket(nil, []byte("packet")))
	f.Fuzz(func(t *testing.T, data []byte) {
		packet := make([]byte, 100)
		if n, err := readPacket(bytes.NewReader(data), packet); err == nil && !bytes.HasPrefix(data, appendPacket(nil, packet[:n])) {
			t.Errorf("%x was read as %x", data, packet[:n])
		}
	})
}

func FuzzMulticastDNS(f *testing.F) {
	query, answer := mdnsQuery("x"+mdnsSuffix), mdnsAnswer("x"+mdnsSuffix, []string{"192.0.2.1:1", "127.0.0.1:1", "host:1"})
	for _, pack := range []func() ([]byte, error){query.Pack, answer.Pack} {
		packet, err := pack()
		must(f, err)
		f.Add(packet)
	}
	f.Fuzz(func(t *testing.T, packet []byte) {
		_, addrs := parseMDNS(packet)
		if len(addrs) > maxAddrs || slices.ContainsFunc(addrs, func(a string) bool { return netip.MustParseAddrPort(a).Addr().IsLoopback() }) {
			t.Errorf("took %q", addrs)
		}
	})
}

func FuzzDatagram(f *testing.F) {
	f.Add(append([]byte{datagramForward}, idOf("b")+"packet"...))
	f.Add([]byte{datagramEchoed, 1})
	f.Add([]byte{datagramEcho, 1})
	f.Add([]byte{datagramGossip, 0})
	e, err := Listen(configOf("a"))
	must(f, err)
	defer e.Close()
	f.Fuzz(func(t *testing.T, datagram []byte) {
		l := &link{e: e, outbox: make(chan []byte, 1)}
		if l.receive(datagram); len(e.gossip.packets) > 0 {
			t.Error("gossip was taken before the greeting")
		}
		l.adopted.Store(true)
		l.receive(datagram)
		select {
		case packet := <-e.gossip.packets:
			if datagram[0] != datagramGossip || !bytes.Equal(packet.Buf, datagram[1:]) {
				t.Errorf("%x was gossiped as %x", datagram, packet.Buf)
			}
		case echo := <-l.outbox:
			if datagram[0] != datagramEcho || !bytes.Equal(echo[1:], datagram[1:]) {
				t.Errorf("%x was answered with %x", datagram, echo)
			}
		default:
		}
	})
}

func FuzzGossipedNode(f *testing.F) {
	f.Add(string(idOf("b")), []byte("8 bytes."))
	f.Add(string(idOf("b")), []byte("short"))
	f.Fuzz(func(t *testing.T, name string, meta []byte) {
		g := delegate{newGossip(&Endpoint{}), t.Context()}
		node := &memberlist.Node{Name: name, Meta: meta}
		if g.NotifyAlive(node) != nil {
			return
		}
		g.NotifyJoin(node)
		if o := g.opinion(ID(name)); !bytes.Equal(binary.BigEndian.AppendUint64(nil, o.boot), meta) {
			t.Errorf("%x was read as %+v", meta, o)
		}
	})
}

func FuzzAddressBook(f *testing.F) {
	f.Add([]byte(`{"a":{"seen":"host:1","announced":["[::1]:2","no port"]}}`))
	f.Add([]byte("null"))
	dir := f.TempDir()
	f.Fuzz(func(t *testing.T, file []byte) {
		must(t, os.WriteFile(filepath.Join(dir, "addresses.json"), file, 0o600))
		load := func() *addressBook { return loadAddressBook(dir, slog.New(slog.DiscardHandler)) }
		book := load()
		book.seen("a", "host:7")
		must(t, book.save())
		if addrs := load().lookup("a"); len(addrs) == 0 || addrs[0] != "host:7" || !slices.Equal(addrs, book.lookup("a")) {
			t.Errorf("remembered %q as %q", book.lookup("a"), addrs)
		}
	})
}

func FuzzAddresses(f *testing.F) {
	f.Add("host:1 [::1]:7400 :1 host:0 host:1")
	f.Fuzz(func(t *testing.T, text string) {
		addrs := tidyAddrs(strings.Fields(text))
		if len(addrs) > maxAddrs || !slices.Equal(addrs, tidyAddrs(addrs, addrs)) || len(cloneReason(addrs)) > 1000 {
			t.Errorf("kept %q", addrs)
		}
	})
}
