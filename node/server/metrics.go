package server

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"strings"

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
	var own bytes.Buffer
	now.WritePrometheus(&own)
	s.Mesh.Metrics.WritePrometheus(&own)
	out := bufio.NewWriter(c.stream("text/plain; version=0.0.4; charset=utf-8"))
	writeDescribed(out, own.String())
	metrics.WriteGoMetrics(out)
	metrics.WriteProcMetrics(out)
	metrics.WriteFDMetrics(out)
	return out.Flush()
}

// writeDescribed puts HELP and TYPE before each family of samples. The library can only write an empty HELP, by a process-wide switch.
func writeDescribed(w io.Writer, samples string) {
	help := map[string]string{
		"build":                     "The node's build number.",
		"disk_full":                 "1 while the node declines work for want of disk.",
		"quorum":                    "1 if the mesh has a quorum.",
		"raft_leader":               "1 if this node leads.",
		"raft_term":                 "Rises with each election, and is 0 without a quorum.",
		"raft_failures_tolerated":   "How many more voters may fail.",
		"raft_voters_missing":       "Voters that do not answer.",
		"raft_applied_index":        "How far the node has applied the log.",
		"nodes":                     "Nodes by health.",
		"runs":                      "Unfinished runs by state.",
		"queue_oldest_seconds":      "The age of the oldest queued run.",
		"leases":                    "Leases of current attempts.",
		"lease_revocations_pending": "Leases whose revocation is pending or has failed.",
		"attempts_total":            "Attempts that ended on this node.",
		"write_backs_total":         "Write-backs of those attempts.",
		"transfers_total":           "Streams between nodes.",
		"transfer_bytes_total":      "Bytes of streams between nodes.",
		"lease_renewals_total":      "Times that this node took or renewed a lease.",
		"proxy_decisions_total":     "Decisions of the git, model and cluster proxies, and blocked connections.",
		"model_tokens_total":        "Tokens through the model relay.",
	}
	last := ""
	for line := range strings.Lines(samples) {
		if name := line[:strings.IndexAny(line, "{ ")]; name != last {
			kind := "gauge"
			if last = name; strings.HasSuffix(name, "_total") {
				kind = "counter"
			}
			fmt.Fprintf(w, "# HELP %[1]s %[2]s\n# TYPE %[1]s %[3]s\n", name, help[strings.TrimPrefix(name, "cloop_")], kind)
		}
		fmt.Fprint(w, line)
	}
}
