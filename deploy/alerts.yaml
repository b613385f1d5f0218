# Prometheus rules for one mesh a job. docs/runbook.md says what to do about the first four.
groups:
  - name: cloopd
    rules:
      - alert: CloopNoQuorum
        expr: max by (job) (cloop_quorum) == 0
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "No node has a quorum, so no run starts or finishes. cloopd status names the missing voters."}
      - alert: CloopNodeUnreachable
        expr: sum by (job) (max by (job, state) (cloop_nodes{state=~"unreachable|degraded"})) > 0
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "{{ $value }} unreachable or degraded. cloopd status names the nodes."}
      - alert: CloopDiskFull
        expr: cloop_disk_full == 1
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} declines work for want of disk."}
      - alert: CloopRevocationStuck
        expr: max by (job) (cloop_lease_revocations_pending) > 0
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "A run may still have a secret that was revoked. See cloopd lease ls."}
      - alert: CloopSilent
        expr: absent(cloop_quorum)
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "No node can be scraped: the voters are down, or the token has expired."}
      - alert: CloopNoVoterToSpare
        expr: max by (job) (cloop_raft_voters_missing) > 0 and max by (job) (cloop_raft_failures_tolerated) == 0
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "A voter is missing, and the mesh cannot lose another."}
      - alert: CloopLeaderFlapping
        expr: delta((max by (job) (cloop_raft_term) > 0)[15m:1m]) > 10
        labels: {severity: warning}
        annotations: {summary: "Elections keep being held. cloopd doctor checks the paths between the voters."}
      - alert: CloopQueueStuck
        expr: max by (job) (cloop_queue_oldest_seconds) > 3600
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "A run has been queued for over an hour. cloopd show says why."}
      - alert: CloopRunQuarantined
        expr: max by (job) (cloop_runs{state="quarantined"}) > 0
        labels: {severity: warning}
        annotations: {summary: "A run may be taking nodes down. See cloopd quarantine ls."}
      - alert: CloopAttemptsFailing
        expr: sum by (job, instance) (increase(cloop_attempts_total{state="failed"}[15m])) > 3
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} cannot run what it is given. Try cloopd doctor --smoke."}
