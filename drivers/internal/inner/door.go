package inner

import (
	"fmt"
	"net"
	"net/netip"

	"github.com/cloopd/cloopd/drivers/internal/door"
)

// openDoor, in init, listens at address and forwards over the frames to the shim.
func openDoor(address netip.AddrPort, send func(frame []byte)) (*door.Mux, error) {
	listener, err := net.ListenTCP("tcp4", net.TCPAddrFromAddrPort(address))
	if err != nil {
		return nil, fmt.Errorf("open the door: %w", err)
	}
	mux := door.NewMux(func(message []byte) { send(frame(kindDoor, message)) })
	go mux.Forward(door.From(listener))
	return mux, nil
}

// ServeDoor carries what init forwards to the daemon's socket, until the line is closed.
func (l *Line) ServeDoor(socket string) {
	l.door = door.NewMux(func(message []byte) {
		l.send(frame(kindDoor, message))
	})
	go door.Serve(l.door.Accept, socket)
	l.helpers.Go(func() {
		<-l.over
		l.door.Close()
	})
}
