package server

import (
	"fmt"
	"io"

	"github.com/VictoriaMetrics/metrics"

	"github.com/cloopd/cloopd/node/mesh"
	"github.com/cloopd/cloopd/policy"
)

// metrics writes this node's counters, and its view of the mesh. No label has a value that a user chose.
func (s *Server) metrics(c *call) error {
	now := metrics.NewSet()
	gauge := func(value float64, name string, labels ...any) {
		now.NewGauge("cloop_"+fmt.Sprintf(name, labels...), nil).Set(value)
	}
	truth := map[bool]float64{true: 1}
	status, facts := s.survey(c.Context(), mesh.StatusRequest{}), s.Mesh.Facts()
	gauge(float64(facts.Build), "build")
	gauge(truth[facts.DiskFull], "disk_full")
	gauge(truth[status.Quorum], "quorum")
	gauge(truth[status.Leader == s.Mesh.Name], "raft_leader")
	gauge(float64(status.Term), "raft_term")
	gauge(float64(status.Tolerates), "raft_failures_tolerated")
	gauge(float64(len(status.Missing)), "raft_voters_missing")
	nodes := map[policy.Health]float64{policy.Ready: 0, policy.Degraded: 0, policy.Unreachable: 0, policy.Cordoned: 0, policy.Draining: 0}
	for _, n := range status.Nodes {
		nodes[n.State]++
	}
	for state, count := range nodes {
		gauge(count, "nodes{state=%q}", state)
	}
	if state := s.Replica.Local(); state != nil {
		at, _ := state.Position()
		gauge(float64(at.Index), "raft_applied_index")
		runs, leases, oldest := map[policy.RunState]float64{policy.Queued: 0, policy.Running: 0, policy.Quarantined: 0}, map[bool]float64{}, 0.0
		for _, r := range state.Live() {
			if runs[r.State]++; r.State == policy.Queued {
				oldest = max(oldest, state.Elapsed().Sub(r.Submitted).Seconds())
			} else if a := r.Current(); a != nil && a.Lease != nil {
				leases[a.LeaseState(true) == policy.LeasePending || a.LeaseState(true) == policy.LeaseFailed]++
			}
		}
		for state, count := range runs {
			gauge(count, "runs{state=%q}", state)
		}
		gauge(oldest, "queue_oldest_seconds")
		gauge(leases[false]+leases[true], "leases")
		gauge(leases[true], "lease_revocations_pending")
	}
	out := c.stream("text/plain; version=0.0.4; charset=utf-8")
	for _, write := range []func(io.Writer){now.WritePrometheus, s.Mesh.Metrics.WritePrometheus, metrics.WriteGoMetrics, metrics.WriteProcMetrics, metrics.WriteFDMetrics} {
		write(out)
	}
	return nil
}
