# Instance a has the fault. Instance b is healthy or recovers in time, and must not fire.
rule_files: [alerts.yml]
evaluation_interval: 1m
tests:
  - interval: 1m
    input_series:
      - { series: 'tierlog_gap_offsets{job="tierlog",instance="a",topic="orders",partition="0"}', values: 0 40x20 }
      - { series: 'tierlog_gap_offsets{job="tierlog",instance="b",topic="orders",partition="1"}', values: 0 40 40 40 0x20 }
    alert_rule_test:
      - { alertname: TierlogGap, eval_time: 5m }
      - alertname: TierlogGap
        eval_time: 7m
        exp_alerts:
          - exp_labels: { severity: critical, job: tierlog, instance: a, topic: orders, partition: "0" }
            exp_annotations: { summary: "orders-0 lost offsets to retention before they were archived" }
  - interval: 1m
    input_series:
      - { series: 'tierlog_lag_seconds{job="tierlog",instance="a",topic="orders",partition="0"}', values: 3000+60x40 }
      - { series: 'tierlog_lag_seconds{job="tierlog",instance="b",topic="orders",partition="1"}', values: 900x40 }
    alert_rule_test:
      - { alertname: TierlogLagHigh, eval_time: 20m }
      - alertname: TierlogLagHigh
        eval_time: 22m
        exp_alerts:
          - exp_labels: { severity: warning, job: tierlog, instance: a, topic: orders, partition: "0" }
            exp_annotations: { summary: "orders-0 has records that have waited over an hour" }
  - interval: 1m
    input_series:
      - { series: 'tierlog_partition_failed{job="tierlog",instance="a",topic="orders",partition="0"}', values: 1x30 }
      - { series: 'tierlog_partition_failed{job="tierlog",instance="b",topic="orders",partition="1"}', values: 1 1 0x30 }
    alert_rule_test:
      - { alertname: TierlogPartitionFailed, eval_time: 14m }
      - alertname: TierlogPartitionFailed
        eval_time: 16m
        exp_alerts:
          - exp_labels: { severity: critical, job: tierlog, instance: a, topic: orders, partition: "0" }
            exp_annotations: { summary: "orders-0 cannot be archived from a" }
  - interval: 1m
    input_series:
      - { series: 'tierlog_last_success_timestamp_seconds{job="tierlog",instance="a"}', values: 0x90 }
      - { series: 'tierlog_last_success_timestamp_seconds{job="tierlog",instance="b"}', values: 0+60x90 }
    alert_rule_test:
      - { alertname: TierlogStalled, eval_time: 60m }
      - alertname: TierlogStalled
        eval_time: 80m
        exp_alerts:
          - exp_labels: { severity: critical, job: tierlog, instance: a }
            exp_annotations: { summary: "a has had no clean pass for an hour" }
  - interval: 1m
    input_series:
      - { series: 'tierlog_last_success_timestamp_seconds{job="node",instance="a"}', values: 0x1600 }
      - { series: 'tierlog_last_success_timestamp_seconds{job="tierlog",instance="b"}', values: 0x1600 }
    alert_rule_test:
      - { alertname: TierlogJobStale, eval_time: 1500m }
      - alertname: TierlogJobStale
        eval_time: 1570m
        exp_alerts:
          - exp_labels: { severity: critical, job: node, instance: a }
            exp_annotations: { summary: "The nightly offload on a has not succeeded" }
  - interval: 1m
    input_series:
      - { series: 'up{job="tierlog",instance="a"}', values: 0x20 }
      - { series: 'up{job="tierlog",instance="b"}', values: 0 0 1x20 }
    alert_rule_test:
      - { alertname: TierlogDown, eval_time: 9m }
      - alertname: TierlogDown
        eval_time: 11m
        exp_alerts:
          - exp_labels: { severity: warning, job: tierlog, instance: a }
            exp_annotations: { summary: "The sidecar on a does not answer" }
  - interval: 1m
    input_series:
      - { series: 'up{job="tierlog",instance="a"}', values: 1x10 stale }
    alert_rule_test:
      - { alertname: TierlogAbsent, eval_time: 15m }
      - alertname: TierlogAbsent
        eval_time: 25m
        exp_alerts:
          - exp_labels: { severity: critical, job: tierlog }
            exp_annotations: { summary: "Prometheus knows of no sidecar" }
  - interval: 1m
    input_series:
      - { series: 'tierlog_store_errors_total{job="tierlog",instance="a",op="put"}', values: 0+5x30 }
      - { series: 'tierlog_store_requests_total{job="tierlog",instance="a",op="put"}', values: 0+10x30 }
      - { series: 'tierlog_store_errors_total{job="tierlog",instance="b",op="put"}', values: 0+1x30 }
      - { series: 'tierlog_store_requests_total{job="tierlog",instance="b",op="put"}', values: 0+100x30 }
    alert_rule_test:
      - { alertname: TierlogStoreErrors, eval_time: 14m }
      - alertname: TierlogStoreErrors
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: warning, job: tierlog, instance: a }
            exp_annotations: { summary: "Over a tenth of the requests from a to the store fail" }
  - interval: 1m
    input_series:
      - { series: 'tierlog_superseded_total{job="tierlog",instance="a"}', values: 0x10 1x20 }
      - { series: 'tierlog_superseded_total{job="tierlog",instance="b"}', values: 3x30 }
    alert_rule_test:
      - { alertname: TierlogSuperseded, eval_time: 9m }
      - alertname: TierlogSuperseded
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: warning, job: tierlog, instance: a }
            exp_annotations: { summary: "An unclean election superseded records, as seen from a" }
  - interval: 1m
    input_series:
      - { series: 'tierlog_in_doubt_transactions_total{job="tierlog",instance="a"}', values: 0x10 1x20 }
      - { series: 'tierlog_in_doubt_transactions_total{job="tierlog",instance="b"}', values: 3x30 }
    alert_rule_test:
      - { alertname: TierlogTransactionsInDoubt, eval_time: 9m }
      - alertname: TierlogTransactionsInDoubt
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: warning, job: tierlog, instance: a }
            exp_annotations: { summary: "a archived transactions whose outcome is unknown" }
  - interval: 1m
    input_series:
      - { series: 'tierlog_snapshot_errors_total{job="tierlog",instance="a"}', values: 0+1x60 }
      - { series: 'tierlog_snapshot_errors_total{job="tierlog",instance="b"}', values: 0 1x60 }
    alert_rule_test:
      - { alertname: TierlogSnapshotsFailing, eval_time: 29m }
      - alertname: TierlogSnapshotsFailing
        eval_time: 35m
        exp_alerts:
          - exp_labels: { severity: warning, job: tierlog, instance: a }
            exp_annotations: { summary: "a cannot save topic configs and group offsets" }
  - interval: 1m
    input_series:
      - { series: 'tierlog_prune_errors_total{job="tierlog",instance="a"}', values: 0 1x59 2x59 3x59 }
      - { series: 'tierlog_prune_errors_total{job="tierlog",instance="b"}', values: 0 1x180 }
    alert_rule_test:
      - { alertname: TierlogPruneFailing, eval_time: 110m }
      - alertname: TierlogPruneFailing
        eval_time: 130m
        exp_alerts:
          - exp_labels: { severity: warning, job: tierlog, instance: a }
            exp_annotations: { summary: "a cannot apply its prune rules" }
  - interval: 1m
    input_series:
      - { series: 'tierlog_partitions{job="node",instance="a"}', values: 0x40 }
      - { series: 'tierlog_partitions{job="tierlog",instance="b"}', values: 0 0 3x40 }
    alert_rule_test:
      - { alertname: TierlogNoPartitions, eval_time: 29m }
      - alertname: TierlogNoPartitions
        eval_time: 31m
        exp_alerts:
          - exp_labels: { severity: warning, job: node, instance: a }
            exp_annotations: { summary: "a watches no partition" }
  - name: counted before the first scrape
    interval: 1m
    input_series:
      - { series: 'process_start_time_seconds{job="tierlog",instance="a"}', values: 0x70 }
      - { series: 'tierlog_superseded_total{job="tierlog",instance="a"}', values: 1x70 }
      - { series: 'tierlog_in_doubt_transactions_total{job="tierlog",instance="a"}', values: 1x70 }
      - { series: 'tierlog_missed_offsets_total{job="tierlog",instance="a"}', values: 40x70 }
    alert_rule_test:
      - alertname: TierlogMissedRecords
        eval_time: 5m
        exp_alerts:
          - exp_labels: { severity: critical, job: tierlog, instance: a }
            exp_annotations: { summary: "A new topic lost its first records before a saw it" }
      - { alertname: TierlogMissedRecords, eval_time: 65m }
      - alertname: TierlogSuperseded
        eval_time: 5m
        exp_alerts:
          - exp_labels: { severity: warning, job: tierlog, instance: a }
            exp_annotations: { summary: "An unclean election superseded records, as seen from a" }
      - alertname: TierlogTransactionsInDoubt
        eval_time: 5m
        exp_alerts:
          - exp_labels: { severity: warning, job: tierlog, instance: a }
            exp_annotations: { summary: "a archived transactions whose outcome is unknown" }
      - { alertname: TierlogSuperseded, eval_time: 65m }
      - { alertname: TierlogTransactionsInDoubt, eval_time: 65m }
  - interval: 1m
    input_series:
      # A backfill that cannot be uploaded, and a day's retention with the store down.
      - { series: 'tierlog_time_to_loss_seconds{job="tierlog",instance="a",topic="orders",partition="0"}', values: 0x20 }
      - { series: 'tierlog_lag_seconds{job="tierlog",instance="a",topic="orders",partition="0"}', values: 0+60x20 }
      - { series: 'tierlog_time_to_loss_seconds{job="tierlog",instance="a",topic="events",partition="0"}', values: 43500-60x20 }
      - { series: 'tierlog_lag_seconds{job="tierlog",instance="a",topic="events",partition="0"}', values: 42900+60x20 }
      # A busy topic that keeps five minutes, within --max-lag.
      - { series: 'tierlog_time_to_loss_seconds{job="tierlog",instance="b",topic="orders",partition="1"}', values: 300x20 }
      - { series: 'tierlog_lag_seconds{job="tierlog",instance="b",topic="orders",partition="1"}', values: 0+60x15 0+60x5 }
    alert_rule_test:
      - { alertname: TierlogLossImminent, eval_time: 1m }
      - alertname: TierlogLossImminent
        eval_time: 14m
        exp_alerts:
          - exp_labels: { severity: critical, job: tierlog, instance: a, topic: orders, partition: "0" }
            exp_annotations: { summary: "Retention could soon delete records of orders-0 that are not archived" }
          - exp_labels: { severity: critical, job: tierlog, instance: a, topic: events, partition: "0" }
            exp_annotations: { summary: "Retention could soon delete records of events-0 that are not archived" }
  - interval: 1m
    input_series:
      - { series: 'tierlog_deleted_unarchived_offsets{job="tierlog",instance="a",topic="orders",partition="0"}', values: 700x30 }
      - { series: 'tierlog_deleted_unarchived_offsets{job="tierlog",instance="b",topic="orders",partition="1"}', values: 12x16 stale }
      - { series: 'tierlog_deleted_lost_offsets{job="tierlog",instance="a",topic="orders",partition="0"}', values: 0x30 }
      - { series: 'tierlog_deleted_lost_offsets{job="tierlog",instance="b",topic="orders",partition="1"}', values: 0x16 stale }
      # This sidecar knows that the topic was deleted, and is restarted two minutes later.
      - { series: 'tierlog_deleted_lost_offsets{job="tierlog",instance="a",topic="events",partition="0"}', values: 30 30 stale }
    alert_rule_test:
      - alertname: TierlogDeletedTopicLostRecords
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: critical, job: tierlog, instance: a, topic: events, partition: "0" }
            exp_annotations: { summary: "events-0 lost records when its topic was deleted" }
      - { alertname: TierlogDeletedBeforeArchived, eval_time: 19m }
      - alertname: TierlogDeletedBeforeArchived
        eval_time: 21m
        exp_alerts:
          - exp_labels: { severity: critical, job: tierlog, instance: a, topic: orders, partition: "0" }
            exp_annotations: { summary: "orders-0 was deleted with records that are not archived" }
  - interval: 1m
    input_series:
      - { series: 'tierlog_rolled_back_total{job="tierlog",instance="a"}', values: 0x5 3x10 }
      - { series: 'tierlog_rolled_back_total{job="tierlog",instance="b"}', values: 0x15 }
    alert_rule_test:
      - { alertname: TierlogRolledBack, eval_time: 4m }
      - alertname: TierlogRolledBack
        eval_time: 7m
        exp_alerts:
          - exp_labels: { severity: critical, job: tierlog, instance: a }
            exp_annotations: { summary: "The archive was rolled back or emptied, as seen from a" }
  - interval: 1m
    input_series:
      - { series: 'tierlog_partitions_without_broker{job="tierlog",instance="a"}', values: 3x40 }
      - { series: 'tierlog_partitions_without_broker{job="tierlog",instance="b"}', values: 3x10 0x30 }
    alert_rule_test:
      - { alertname: TierlogNoBroker, eval_time: 29m }
      - alertname: TierlogNoBroker
        eval_time: 31m
        exp_alerts:
          - exp_labels: { severity: warning, job: tierlog, instance: a }
            exp_annotations: { summary: "No running broker holds the log directory that a archives" }
  - interval: 1m
    input_series:
      - { series: 'tierlog_cluster_brokers{job="tierlog",instance="a",cluster_id="one"}', values: 1x4 2x40 }
      - { series: 'tierlog_cluster_brokers{job="tierlog",instance="b",cluster_id="two"}', values: 1x4 2x40 }
      - { series: 'tierlog_cluster_brokers{job="tierlog",instance="c",cluster_id="two"}', values: _x15 2x29 }
      - { series: 'tierlog_partitions{job="tierlog",instance="a"}', values: 5x45 }
      - { series: 'tierlog_cluster_brokers{job="other",instance="d",cluster_id="three"}', values: 2x45 }
      - { series: 'tierlog_partitions{job="other",instance="e"}', values: 0x45 }
    alert_rule_test:
      - { alertname: TierlogBrokerWithoutSidecar, eval_time: 34m }
      - alertname: TierlogBrokerWithoutSidecar
        eval_time: 36m
        exp_alerts:
          - exp_labels: { severity: critical, job: tierlog, cluster_id: one }
            exp_annotations: { summary: "Cluster one has more brokers than sidecars" }
  - interval: 1m
    input_series:
      - { series: 'tierlog_overdue_bytes{job="tierlog",instance="a",topic="orders",partition="0"}', values: 0 1000+100x40 }
      - { series: 'tierlog_overdue_bytes{job="tierlog",instance="a",topic="quiet",partition="0"}', values: 0 1000x40 }
      # Busy and trimmed, though never down to 0; and a scheduled job between its runs.
      - { series: 'tierlog_overdue_bytes{job="tierlog",instance="b",topic="orders",partition="1"}', values: 100+100x9 100+100x9 100+100x9 100+100x9 }
      - { series: 'tierlog_overdue_bytes{job="node",instance="b",topic="orders",partition="2"}', values: 1000x40 }
    alert_rule_test:
      - { alertname: TierlogTrimOverdue, eval_time: 30m }
      - alertname: TierlogTrimOverdue
        eval_time: 32m
        exp_alerts:
          - exp_labels: { severity: warning, job: tierlog, instance: a, topic: orders, partition: "0" }
            exp_annotations: { summary: "orders-0 stays on the broker of a past its local retention" }
          - exp_labels: { severity: warning, job: tierlog, instance: a, topic: quiet, partition: "0" }
            exp_annotations: { summary: "quiet-0 stays on the broker of a past its local retention" }
  - interval: 1m
    input_series:
      - { series: 'tierlog_trim_errors_total{job="tierlog",instance="a"}', values: 0+1x60 }
      - { series: 'tierlog_trim_errors_total{job="tierlog",instance="b"}', values: 0 1x60 }
    alert_rule_test:
      - { alertname: TierlogTrimFailing, eval_time: 29m }
      - alertname: TierlogTrimFailing
        eval_time: 35m
        exp_alerts:
          - exp_labels: { severity: warning, job: tierlog, instance: a }
            exp_annotations: { summary: "a cannot trim a tiered topic" }
  - interval: 1m
    input_series:
      - { series: 'tierlog_tiering_fault{job="tierlog",instance="a",topic="orders"}', values: _x2 1x10 stale }
      - { series: 'tierlog_tiering_fault{job="tierlog",instance="c",topic="orders"}', values: _x3 1x9 stale }
      - { series: 'tierlog_tiering_fault{job="tierlog",instance="b",topic="events"}', values: _x2 1 1 stale }
    alert_rule_test:
      - { alertname: TierlogTieringFault, eval_time: 6m }
      - alertname: TierlogTieringFault
        eval_time: 8m
        exp_alerts:
          - exp_labels: { severity: critical, job: tierlog, topic: orders }
            exp_annotations: { summary: "Tiered topic orders no longer matches its policy" }
      - { alertname: TierlogTieringFault, eval_time: 14m }
  - interval: 1m
    input_series:
      - { series: 'tierlog_noticed_deletions_total{job="tierlog",instance="a"}', values: 0x70 1x20 }
      - { series: 'tierlog_noticed_deletions_total{job="tierlog",instance="b"}', values: 3x90 }
      # This one counted before the first scrape.
      - { series: 'tierlog_noticed_deletions_total{job="tierlog",instance="c"}', values: 1x90 }
      - { series: 'process_start_time_seconds{job="tierlog",instance="c"}', values: 0x90 }
    alert_rule_test:
      - alertname: TierlogRecordsDeleted
        eval_time: 5m
        exp_alerts:
          - exp_labels: { severity: warning, job: tierlog, instance: c }
            exp_annotations: { summary: "Someone deleted records of a tiered topic, as seen from c" }
      - alertname: TierlogRecordsDeleted
        eval_time: 75m
        exp_alerts:
          - exp_labels: { severity: warning, job: tierlog, instance: a }
            exp_annotations: { summary: "Someone deleted records of a tiered topic, as seen from a" }
  - interval: 1m
    input_series:
      - { series: 'tierlog_proxy_gaps_total{job="tierlog-proxy",instance="a"}', values: 0x5 1x30 }
      - { series: 'tierlog_proxy_gaps_total{job="tierlog-proxy",instance="b"}', values: 3x35 }
    alert_rule_test:
      - { alertname: TierlogProxyGap, eval_time: 4m }
      - alertname: TierlogProxyGap
        eval_time: 7m
        exp_alerts:
          - exp_labels: { severity: critical, job: tierlog-proxy, instance: a }
            exp_annotations: { summary: "A consumer of the proxy on a met a gap in the archive" }
      - { alertname: TierlogProxyGap, eval_time: 25m }
  - interval: 1m
    input_series:
      - { series: 'tierlog_snapshots_current_timestamp_seconds{job="tierlog",instance="a"}', values: 60x90 }
      - { series: 'tierlog_snapshots_current_timestamp_seconds{job="tierlog",instance="b"}', values: 0+60x90 }
      # Two nightly jobs, which last succeeded 25 and 24 hours before the start.
      - { series: 'tierlog_snapshots_current_timestamp_seconds{job="node",instance="a"}', values: -90000x90 }
      - { series: 'tierlog_snapshots_current_timestamp_seconds{job="node",instance="b"}', values: -86400x90 }
    alert_rule_test:
      - { alertname: TierlogSnapshotsStale, eval_time: 70m }
      - alertname: TierlogSnapshotsStale
        eval_time: 80m
        exp_alerts:
          - exp_labels: { severity: warning, job: tierlog, instance: a }
            exp_annotations: { summary: "The topic configs and group offsets that a saves may be out of date" }
          - exp_labels: { severity: warning, job: node, instance: a }
            exp_annotations: { summary: "The topic configs and group offsets that a saves may be out of date" }
