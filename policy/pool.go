package policy

import (
	"cmp"
	"time"
)

// Pool is a supply of runners: workers that a controller starts when runs wait, each for one run.
type Pool struct {
	Name       string `json:"name"`
	MaxRunners int    `json:"max_runners"`
	// Driver is what its runs use.
	Driver string `json:"driver"`
	// Labels are an admin's, for each of its runners.
	Labels map[string]string `json:"labels,omitempty"`
	// Cordoned stops new runners, and new runs on those that there are.
	Cordoned bool `json:"cordoned,omitempty"`
	// Credential is the fingerprint of its controller's key, or empty if that was revoked.
	Credential string `json:"credential,omitempty"`
}

// Bounds on pools.
const (
	MaxPools        = 256
	MaxRunners      = 1000
	RunnerInviteTTL = 10 * time.Minute
)

// Check refuses a pool that is malformed.
func (p *Pool) Check() error {
	const room = len("-") + RunnerIDLen
	switch {
	case p.MaxRunners < 1 || p.MaxRunners > MaxRunners:
		return Refuse(Invalid, "a pool has from 1 to %d runners, not %d", MaxRunners, p.MaxRunners).Hint("--max-runners N")
	case len(p.Name) > MaxNameLen-room:
		return Refuse(Invalid, "a pool's name has %d characters at most", MaxNameLen-room)
	}
	return cmp.Or(CheckName("pool", p.Name), checkDriver(p.Driver), CheckLabels(p.Labels))
}

// RunnerIDLen is the length of what follows the pool's name in a runner's.
const RunnerIDLen = 6

// PoolSeat is a runner's place in its pool.
type PoolSeat struct {
	Pool string `json:"pool"`
	// Project, if set, is the ID of the only one whose run it takes.
	Project string `json:"project,omitempty"`
	// Run is the one that it has been given.
	Run string `json:"run,omitempty"`
}

// Admit gives a run for the pool its driver. Host execution is never implied.
func (p *Pool) Admit(s *Spec) error {
	switch {
	case s.Offline || s.Node != "" || s.Executor != "" || s.Workspace.rooted():
		return Refuse(Invalid, "a pool's runner lives for one run, so that run cannot name a node or an executor, or have a kept or bind workspace")
	case s.Driver == "" && p.Driver == DriverProcess:
		return Refuse(Invalid, "the runners of pool %s have no sandbox of their own", p.Name).Hint("--driver process accepts that")
	case cmp.Or(s.Driver, p.Driver) != p.Driver:
		return Refuse(Invalid, "pool %s has the %s driver, not %.40s", p.Name, p.Driver, Note(s.Driver))
	}
	s.Driver = p.Driver
	return nil
}

// unseated says why a pool's rules keep the applicant off a node, or is empty.
func (a *Applicant) unseated(n *Node) string {
	switch seat := cmp.Or(n.Runner, &PoolSeat{}); {
	case seat.Pool == "" && a.Pool != "":
		return "the run waits for a runner of pool " + a.Pool
	case seat.Pool != a.Pool:
		return "it takes only the runs of pool " + seat.Pool
	case seat.Run != "":
		return "it has had its one run"
	case cmp.Or(seat.Project, a.ProjectID) != a.ProjectID:
		return "it was started for another project"
	}
	return ""
}
