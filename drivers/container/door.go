package container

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

// serveDoor, in the shim, carries what init forwards to the daemon's socket, until the session is closed.
func (s *session) serveDoor(socket string) {
	s.door = door.NewMux(func(message []byte) {
		select {
		case s.doorbox <- frame(kindDoor, message):
		case <-s.over:
		}
	})
	go door.Serve(s.door.Accept, socket)
	s.helpers.Go(func() {
		<-s.over
		s.door.Close()
	})
}
