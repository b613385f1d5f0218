package scheduler

import (
	"maps"
	"sync"
	"time"
)

// lendings is when the leases that this leader has renewed run out, in mesh time.
type lendings struct {
	// began is when the term did. No earlier leader renewed anything after it.
	began time.Time

	mu    sync.Mutex
	until map[string]time.Time
	swept time.Time
}

func (l *lendings) note(lease string, now time.Time, ttl time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if now.Sub(l.swept) > ttl {
		maps.DeleteFunc(l.until, func(_ string, until time.Time) bool { return until.Before(now) })
		l.swept = now
	}
	l.until[lease] = now.Add(ttl)
}

func (l *lendings) ends(lease string, ttl time.Duration) time.Time {
	l.mu.Lock()
	defer l.mu.Unlock()
	if until, ok := l.until[lease]; ok {
		return until
	}
	return l.began.Add(ttl)
}
