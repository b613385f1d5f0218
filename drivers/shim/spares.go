package shim

import (
	"slices"
	"sync"
	"time"

	"github.com/cloopd/cloopd/drivers"
	"github.com/cloopd/cloopd/policy"
)

// linger is how long a shim waits for another attempt.
const linger = 500 * time.Millisecond

// Spares has the shims whose attempt has just ended. Starting one is a quarter of a short run's cost, so a
// caller's next run in a project takes one over. Its box is new. The zero value is ready for use.
type Spares struct {
	mu   sync.Mutex
	idle []*spare
}

type spare struct {
	*child
	group  string
	expiry *time.Timer
}

// plain reports whether a job leaves nothing in its shim: no secret, privilege, deadline or listener.
func plain(d drivers.Driver, job drivers.Job) bool {
	return d.Name() == policy.DriverSandbox && job.Lease == nil && job.Door == nil && !privileged(job) &&
		!job.Stdin && !job.TTY && job.Fence == 0 && job.Limits.Timeout == 0
}

// privileged reports whether a job's shim keeps the firewall's rules.
func privileged(job drivers.Job) bool { return job.Egress != nil || len(job.Interfaces) > 0 }

// take returns an idle shim of the group, or nil.
func (s *Spares) take(group string) *child {
	s.mu.Lock()
	defer s.mu.Unlock()
	for i, sp := range slices.Backward(s.idle) {
		if sp.group == group && sp.expiry.Stop() {
			s.idle = slices.Delete(s.idle, i, i+1)
			return sp.child
		}
	}
	return nil
}

func (s *Spares) keep(group string, c *child) {
	s.mu.Lock()
	defer s.mu.Unlock()
	sp := &spare{child: c, group: group}
	sp.expiry = time.AfterFunc(linger, func() {
		s.mu.Lock()
		s.idle = slices.DeleteFunc(s.idle, func(other *spare) bool { return other == sp })
		s.mu.Unlock()
		c.dismiss()
	})
	s.idle = append(s.idle, sp)
}
