package transport

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"net/netip"
	"runtime"
	"slices"
	"strings"
	"testing"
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

func TestClaimedLengthAllocatesLittle(t *testing.T) {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	err := ReadMessage(bytes.NewReader(binary.BigEndian.AppendUint32(nil, maxMessage)), new(string))
	runtime.ReadMemStats(&after)
	if used := after.TotalAlloc - before.TotalAlloc; err == nil || used > maxMessage/8 {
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
	f.Add([]byte{datagramGossip, 0})
	e, err := Listen(configOf("a"))
	must(f, err)
	defer e.Close()
	l := &link{e: e}
	l.adopted.Store(true)
	f.Fuzz(func(_ *testing.T, datagram []byte) { l.receive(datagram) })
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
