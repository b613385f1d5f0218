package attach

import (
	"io"
	"sync"
	"time"
)

// Leg is one connection on a session's way.
type Leg interface {
	io.ReadWriter
	CloseWrite() error
	SetDeadline(time.Time) error
}

// Splice passes a session on until the box's side ends or the user's fails. The caller then closes both.
// It reports no error: the user's end knows a cut by the missing Exit.
func Splice(user, box Leg) {
	var inbound sync.WaitGroup
	inbound.Go(func() {
		_, _ = io.Copy(box, user)
		_ = box.CloseWrite()
	})
	_, _ = io.Copy(user, box)
	_, _ = user.SetDeadline(time.Now()), box.SetDeadline(time.Now())
	inbound.Wait()
}
