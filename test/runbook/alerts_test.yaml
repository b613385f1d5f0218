# For promtool test rules. The mesh is well for ten minutes, then has every fault, then falls silent.
rule_files: [../../deploy/alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'cloop_quorum{job="m"}', values: 1+0x10 0+0x20}
      - {series: 'cloop_nodes{job="m",state="unreachable"}', values: 0+0x10 1+0x20}
      - {series: 'cloop_disk_full{job="m"}', values: 0+0x10 1+0x20}
      - {series: 'cloop_lease_revocations_pending{job="m"}', values: 0+0x10 1+0x20}
      - {series: 'cloop_raft_voters_missing{job="m"}', values: 0+0x10 1+0x20}
      - {series: 'cloop_raft_failures_tolerated{job="m"}', values: 0+0x31}
      - {series: 'cloop_raft_term{job="m"}', values: 2+0x10 2+2x20}
      - {series: 'cloop_queue_oldest_seconds{job="m"}', values: 60+0x10 4000+60x20}
      - {series: 'cloop_runs{job="m",state="quarantined"}', values: 0+0x10 1+0x20}
      - {series: 'cloop_attempts_total{job="m",state="failed"}', values: 1+0x10 1+1x20}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 10m, exp_samples: []}
      - {expr: 'count(ALERTS{alertstate="firing"})', eval_time: 30m, exp_samples: [{value: 9}]}
      - {expr: 'count(ALERTS{alertstate="firing",alertname="CloopSilent"})', eval_time: 45m, exp_samples: [{value: 1}]}
