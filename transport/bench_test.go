package transport

import (
	"context"
	"io"
	"net"
	"testing"

	"github.com/quic-go/quic-go"
)

func sink(r io.Reader) {
	_, _ = io.CopyBuffer(struct{ io.Writer }{io.Discard}, r, make([]byte, 256<<10))
}

// pour writes a megabyte a turn, and waits until the other end has read it all.
func pour(b *testing.B, s io.ReadWriter, closeWrite func() error) {
	chunk := make([]byte, 1<<20)
	b.SetBytes(int64(len(chunk)))
	b.ResetTimer()
	for range b.N {
		_, err := s.Write(chunk)
		must(b, err)
	}
	must(b, closeWrite())
	sink(s)
}

// bareQUIC returns a connection with quic-go's defaults, whose other end gives each stream to serve.
func bareQUIC(b *testing.B, serve func(*quic.Stream)) *quic.Conn {
	var ends [2]*quic.Transport
	for i := range ends {
		socket, err := net.ListenUDP("udp", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)})
		must(b, err)
		ends[i] = udpTransport(socket)
		b.Cleanup(func() { _ = closeTransport(ends[i]) })
	}
	cert, err := certify(keyOf("a"), configOf("a").Admission)
	must(b, err)
	listener, err := ends[0].Listen(serverTLS(cert, publicOf("mesh")), nil)
	must(b, err)
	client, err := ends[1].Dial(b.Context(), listener.Addr(), clientTLS(cert, memberProtocol, publicOf("mesh"), ""), nil)
	must(b, err)
	server, err := listener.Accept(b.Context())
	must(b, err)
	go func() {
		for s, err := server.AcceptStream(b.Context()); err == nil; s, err = server.AcceptStream(b.Context()) {
			serve(s)
			_ = s.Close()
		}
	}()
	return client
}

func BenchmarkBulk(b *testing.B) {
	b.Run("bare", func(b *testing.B) {
		s, err := bareQUIC(b, func(s *quic.Stream) { sink(s) }).OpenStream()
		must(b, err)
		pour(b, s, s.Close)
	})
	b.Run("transport", func(b *testing.B) {
		nodes := mustMesh(b, 1, "a", "b")
		nodes[1].Handle("sink", func(_ context.Context, s *Stream) { sink(s) })
		s := mustOpen(b, nodes[0], nodes[1].ID(), "sink", Bulk)
		pour(b, s, s.CloseWrite)
	})
}

func BenchmarkCall(b *testing.B) {
	b.Run("bare", func(b *testing.B) {
		s, err := bareQUIC(b, func(s *quic.Stream) { _, _ = io.Copy(s, s) }).OpenStream()
		must(b, err)
		for word := make([]byte, 1); b.Loop(); {
			_, _ = s.Write(word)
			_, err := s.Read(word)
			must(b, err)
		}
	})
	for i, name := range []string{"self", "transport"} {
		b.Run(name, func(b *testing.B) {
			nodes := mustMesh(b, 1, "a", "b")
			mustEcho(b, nodes[0], nodes[i].ID())
			for b.Loop() {
				_, err := Call[string, string](b.Context(), nodes[0], nodes[i].ID(), "echo", "hello")
				must(b, err)
			}
		})
	}
}

// BenchmarkStart takes three nodes from nothing to a call between each pair.
func BenchmarkStart(b *testing.B) {
	for b.Loop() {
		nodes := mustMesh(b, 3, "a", "b", "c")
		for i, e := range nodes {
			mustEcho(b, e, nodes[(i+1)%3].ID())
		}
		b.StopTimer()
		for _, e := range nodes {
			must(b, e.Close())
		}
		b.StartTimer()
	}
}
