package shim

import "sync"

// progress is a growing number that any number of goroutines can wait on.
type progress struct {
	mu    sync.Mutex
	value int64
	grown chan struct{}
}

func newProgress() *progress { return &progress{grown: make(chan struct{})} }

func (p *progress) advance(to int64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if to > p.value {
		close(p.grown)
		p.value, p.grown = to, make(chan struct{})
	}
}

// watch returns the value, and a channel that is closed when it next grows.
func (p *progress) watch() (int64, <-chan struct{}) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.value, p.grown
}
