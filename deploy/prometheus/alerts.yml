# Scrape the sidecars as job="tierlog", and the proxies as another job.
# docs/operations.md says what to do for each alert.
groups:
  - name: tierlog
    rules:
      # A replica that still has the offsets may close the gap by itself.
      - alert: TierlogGap
        expr: tierlog_gap_offsets > 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.topic }}-{{ $labels.partition }} lost offsets to retention before they were archived"
      # Retention is about to act, or a backlog that is no longer ordinary has used half its time.
      - alert: TierlogLossImminent
        expr: >-
          tierlog_time_to_loss_seconds < 60
          or tierlog_time_to_loss_seconds < tierlog_lag_seconds and tierlog_lag_seconds > 1800
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "Retention could soon delete records of {{ $labels.topic }}-{{ $labels.partition }} that are not archived"
      # It looks back, so that a restart of the sidecar does not clear it.
      - alert: TierlogDeletedTopicLostRecords
        expr: max_over_time(tierlog_deleted_lost_offsets[1h]) > 0
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.topic }}-{{ $labels.partition }} lost records when its topic was deleted"
      # Keep the wait above --max-lag: by then the new replicas of a moved partition have archived it.
      - alert: TierlogDeletedBeforeArchived
        expr: tierlog_deleted_unarchived_offsets > tierlog_deleted_lost_offsets
        for: 20m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.topic }}-{{ $labels.partition }} was deleted with records that are not archived"
      # The first pass may count before the first scrape, where increase() cannot see it.
      - alert: TierlogMissedRecords
        expr: >-
          increase(tierlog_missed_offsets_total[1h]) > 0
          or tierlog_missed_offsets_total > 0 and on (job, instance) time() - process_start_time_seconds{job="tierlog"} < 3600
        labels: { severity: critical }
        annotations:
          summary: "A new topic lost its first records before {{ $labels.instance }} saw it"
      - alert: TierlogRolledBack
        expr: increase(tierlog_rolled_back_total[1h]) > 0
        labels: { severity: critical }
        annotations:
          summary: "The archive was rolled back or emptied, as seen from {{ $labels.instance }}"
      # Keep this above --max-lag, and far below the shortest retention.
      - alert: TierlogLagHigh
        expr: tierlog_lag_seconds > 3600
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.topic }}-{{ $labels.partition }} has records that have waited over an hour"
      - alert: TierlogPartitionFailed
        expr: tierlog_partition_failed > 0
        for: 15m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.topic }}-{{ $labels.partition }} cannot be archived from {{ $labels.instance }}"
      # The time is 0 until the first clean pass after a start.
      - alert: TierlogStalled
        expr: time() - tierlog_last_success_timestamp_seconds{job="tierlog"} > 3600
        for: 15m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} has had no clean pass for an hour"
      # A pass over nothing is a clean pass, so no other alert sees this.
      - alert: TierlogNoPartitions
        expr: tierlog_partitions == 0
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} watches no partition"
      # An old copy of a log directory never lags.
      - alert: TierlogNoBroker
        expr: tierlog_partitions_without_broker > 0
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "No running broker holds the log directory that {{ $labels.instance }} archives"
      # Each sidecar with --bootstrap-server has one series, once it has a partition. Give that flag to all or to none.
      - alert: TierlogBrokerWithoutSidecar
        expr: >-
          max by (job, cluster_id) (tierlog_cluster_brokers) > count by (job, cluster_id) (tierlog_cluster_brokers)
          + on (job) group_left () sum by (job) (tierlog_partitions == bool 0)
        for: 30m
        labels: { severity: critical }
        annotations:
          summary: "Cluster {{ $labels.cluster_id }} has more brokers than sidecars"
      # A textfile arrives under the job of node_exporter.
      - alert: TierlogJobStale
        expr: time() - tierlog_last_success_timestamp_seconds{job!="tierlog"} > 26 * 3600
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "The nightly offload on {{ $labels.instance }} has not succeeded"
      - alert: TierlogDown
        expr: up{job="tierlog"} == 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "The sidecar on {{ $labels.instance }} does not answer"
      # Remove this one if you run only scheduled jobs.
      - alert: TierlogAbsent
        expr: absent(up{job="tierlog"})
        for: 10m
        labels: { severity: critical }
        annotations:
          summary: "Prometheus knows of no sidecar"
      - alert: TierlogStoreErrors
        expr: sum without (op) (rate(tierlog_store_errors_total[10m])) / sum without (op) (rate(tierlog_store_requests_total[10m])) > 0.1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Over a tenth of the requests from {{ $labels.instance }} to the store fail"
      - alert: TierlogSuperseded
        expr: >-
          increase(tierlog_superseded_total[1h]) > 0
          or tierlog_superseded_total > 0 and on (job, instance) time() - process_start_time_seconds{job="tierlog"} < 3600
        labels: { severity: warning }
        annotations:
          summary: "An unclean election superseded records, as seen from {{ $labels.instance }}"
      - alert: TierlogTransactionsInDoubt
        expr: >-
          increase(tierlog_in_doubt_transactions_total[1h]) > 0
          or tierlog_in_doubt_transactions_total > 0 and on (job, instance) time() - process_start_time_seconds{job="tierlog"} < 3600
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} archived transactions whose outcome is unknown"
      - alert: TierlogSnapshotsFailing
        expr: increase(tierlog_snapshot_errors_total[15m]) > 0
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} cannot save topic configs and group offsets"
      # The time advances on an idle cluster too. Keep the hour above --snapshot-interval.
      - alert: TierlogSnapshotsStale
        expr: >-
          time() - tierlog_snapshots_current_timestamp_seconds{job="tierlog"} > 3600
          or time() - tierlog_snapshots_current_timestamp_seconds{job!="tierlog"} > 26 * 3600
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "The topic configs and group offsets that {{ $labels.instance }} saves may be out of date"
      - alert: TierlogPruneFailing
        expr: increase(tierlog_prune_errors_total[90m]) > 0
        for: 2h
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} cannot apply its prune rules"
      # A busy partition may always have a segment overdue, so this looks for bytes that never fall.
      # The textfile of a scheduled job stands still between runs, and is left out.
      - alert: TierlogTrimOverdue
        expr: tierlog_overdue_bytes{job="tierlog"} > 0 and resets(tierlog_overdue_bytes[30m]) == 0
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.topic }}-{{ $labels.partition }} stays on the broker of {{ $labels.instance }} past its local retention"
      - alert: TierlogTrimFailing
        expr: increase(tierlog_trim_errors_total[15m]) > 0
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} cannot trim a tiered topic"
      # The series exists only during a fault, on each sidecar that has a replica of the topic.
      - alert: TierlogTieringFault
        expr: max by (job, topic) (tierlog_tiering_fault) > 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "Tiered topic {{ $labels.topic }} no longer matches its policy"
      - alert: TierlogRecordsDeleted
        expr: >-
          increase(tierlog_noticed_deletions_total[1h]) > 0
          or tierlog_noticed_deletions_total > 0 and on (job, instance) time() - process_start_time_seconds{job="tierlog"} < 3600
        labels: { severity: warning }
        annotations:
          summary: "Someone deleted records of a tiered topic, as seen from {{ $labels.instance }}"
      - alert: TierlogProxyGap
        expr: increase(tierlog_proxy_gaps_total[15m]) > 0
        labels: { severity: critical }
        annotations:
          summary: "A consumer of the proxy on {{ $labels.instance }} met a gap in the archive"
