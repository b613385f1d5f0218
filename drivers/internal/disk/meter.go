// Package disk measures what an attempt holds on disk, and says when to look again.
package disk

import (
	"errors"
	"os"
	"path/filepath"
	"time"
)

// Places are where an attempt can write. Workspace and Cache may be empty.
type Places struct {
	// Dir is the attempt's folder, in which only the folders count.
	Dir, Workspace, Cache string
}

// census is what one pass over the Places found, in bytes.
type census struct {
	Own, Cache int64
	// Devices are the file systems on which it found anything.
	Devices map[uint64]bool
}

func (p Places) count() (census, error) {
	entries, err := os.ReadDir(p.Dir)
	if err != nil {
		return census{}, err
	}
	w := newWalker()
	err = w.tree(p.Workspace)
	for _, entry := range entries {
		if entry.IsDir() && err == nil {
			err = w.tree(filepath.Join(p.Dir, entry.Name()))
		}
	}
	own := w.total
	if err == nil {
		err = w.tree(p.Cache)
	}
	return census{own, w.total - own, w.devices}, err
}

// Meter measures one attempt. It is for one goroutine at a time.
type Meter struct {
	Places
	// cacheAtStart is nil before the first reading.
	cacheAtStart *int64
}

// Read returns the bytes of the blocks in use: in the Places, less what the cache held at the first
// reading, and in deleted files that descendants of the process pid keep. Pid is 0 if there is none.
func (m *Meter) Read(pid int) (int64, error) {
	c, err := m.count()
	if errors.Is(err, errLocked) {
		c, err = m.countAsOwner()
	}
	if err != nil {
		return 0, err
	}
	if m.cacheAtStart == nil {
		m.cacheAtStart = &c.Cache
	}
	used := c.Own + max(c.Cache-*m.cacheAtStart, 0)
	if pid != 0 {
		used += deleted(pid, c.Devices)
	}
	return used, nil
}

// Pause is how long to wait after a reading that took cost, when room bytes are left and use has grown by
// rate bytes a second. Readings take a twentieth of the time at most, or a fifth when the limit is about to be reached.
func Pause(room int64, rate float64, cost time.Duration) time.Duration {
	const (
		shortest, longest = 50 * time.Millisecond, 2 * time.Second
		fastDisk          = 1 << 30 // bytes a second
	)
	fills := func(rate float64) time.Duration {
		return time.Duration(min(float64(room)/rate, time.Hour.Seconds()) * float64(time.Second))
	}
	pause := max(min(fills(fastDisk), longest), 19*cost)
	if rate > 0 {
		pause = min(pause, fills(2*rate))
	}
	return max(pause, 4*cost, shortest)
}
