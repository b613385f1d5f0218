package gitproxy

import "context"

// scansAtOnce is how many of one attempt's packs are scanned at a time.
const scansAtOnce = 2

// turns lets scansAtOnce calls through. users, guarded by Proxy.mu, also counts those that wait.
type turns struct {
	taken chan struct{}
	users int
}

// takeTurn waits until the attempt has room for another scan.
func (c *call) takeTurn() error {
	key := c.attempt()
	c.mu.Lock()
	t := c.scans[key]
	if t == nil {
		t = &turns{taken: make(chan struct{}, scansAtOnce)}
		c.scans[key] = t
	}
	t.users++
	c.mu.Unlock()
	c.cleanups = append(c.cleanups, func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		if t.users--; t.users == 0 {
			delete(c.scans, key)
		}
	})
	select {
	case t.taken <- struct{}{}:
		c.cleanups = append(c.cleanups, func() { <-t.taken })
		return nil
	case <-c.ctx.Done():
		return context.Cause(c.ctx)
	}
}
