package store

import (
	"context"
	"sync"
)

// locks lets one transfer at a time work on each thing.
type locks struct {
	// held has, by key, a channel that is closed on release.
	held sync.Map
}

// try takes the lock or, if that is held, returns a channel that is closed when it no longer is.
func (l *locks) try(key string) (release func(), released <-chan struct{}) {
	mine := make(chan struct{})
	if theirs, held := l.held.LoadOrStore(key, mine); held {
		return nil, theirs.(chan struct{})
	}
	return func() {
		l.held.Delete(key)
		close(mine)
	}, nil
}

// with runs fetch under the lock, which must first look whether its work has been done meanwhile.
func (l *locks) with(ctx context.Context, key string, fetch func() error) error {
	for {
		release, released := l.try(key)
		if release != nil {
			defer release()
			return fetch()
		}
		select {
		case <-released:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
