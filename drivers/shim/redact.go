package shim

import (
	"sync"
	"time"
)

// silence is how long a stream must be quiet for its last few bytes to be let out, though they could begin a value.
const silence = 10 * time.Millisecond

// redacting returns a write that hands one stream to emit without the lease's values, and a call that ends the stream.
func (l *lease) redacting(emit func([]byte)) (write func([]byte), end func()) {
	if l == nil {
		return emit, func() {}
	}
	var mu sync.Mutex
	r := l.matcher.Load().Redactor(emit)
	with := func(step func()) {
		mu.Lock()
		defer mu.Unlock()
		r.Use(l.matcher.Load())
		step()
	}
	quiet := time.AfterFunc(silence, func() { with(r.Pause) })
	return func(data []byte) {
		quiet.Stop()
		with(func() {
			if _, _ = r.Write(data); r.Holding() {
				quiet.Reset(silence)
			}
		})
	}, func() { with(r.Flush) }
}
