package metrics

import (
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/tierlog/tierlog/tier"
)

const (
	lastSuccessName      = "tierlog_last_success_timestamp_seconds"
	snapshotsCurrentName = "tierlog_snapshots_current_timestamp_seconds"
)

// Offload is the metrics of offload passes, and of the sidecar's snapshots, trims and pruning.
type Offload struct {
	SnapshotErrors, PruneErrors, PrunedBytes prometheus.Counter
	Tiering                                  *Tiering

	registry                            *prometheus.Registry
	bytes, extents, superseded, inDoubt prometheus.Counter
	rolledBack, missedOffsets           prometheus.Counter
	passes                              *prometheus.CounterVec
	lastSuccess, withoutBroker          prometheus.Gauge
	brokers                             *prometheus.GaugeVec

	// These are replaced, never changed.
	partitions atomic.Pointer[partitionStates]
	deleted    atomic.Pointer[[]tier.DeletedReplica]
	// snapshotsCurrent is in Unix seconds. It is nil in a process that saves no snapshots.
	snapshotsCurrent atomic.Pointer[float64]
}

// NewOffload adds the metrics of passes. Call it at most once.
func (r *Registry) NewOffload() *Offload {
	o := &Offload{
		SnapshotErrors: r.counter("tierlog_snapshot_errors_total", "Failures to save topic configs and group offsets."),
		PruneErrors:    r.counter("tierlog_prune_errors_total", "Failures to apply the prune rules."),
		PrunedBytes:    r.counter("tierlog_pruned_bytes_total", "Bytes of records that the prune rules removed."),
		Tiering:        r.newTiering(),

		registry:      r.registry,
		bytes:         r.counter("tierlog_archived_bytes_total", "Bytes of records that this process archived."),
		extents:       r.counter("tierlog_archived_extents_total", "Extents that this process archived."),
		superseded:    r.counter("tierlog_superseded_total", "Times that an unclean election replaced archived records, which are kept."),
		inDoubt:       r.counter("tierlog_in_doubt_transactions_total", "Transactions whose marker was lost in a gap."),
		rolledBack:    r.counter("tierlog_rolled_back_total", "Partitions whose archive no longer had what this process had seen there."),
		missedOffsets: r.counter("tierlog_missed_offsets_total", "Offsets of new topics that the broker deleted before tierlog first saw them."),
		passes:        r.counters("tierlog_passes_total", "Offload passes. One failed partition makes a failure.", "result", "success", "failure"),
		lastSuccess:   r.gauge(lastSuccessName, "When the last pass with no failed partition ended, or 0."),
		withoutBroker: r.gauge("tierlog_partitions_without_broker", "Partitions in a log directory that no running broker holds."),
		brokers: promauto.With(r.registry).NewGaugeVec(prometheus.GaugeOpts{
			Name: "tierlog_cluster_brokers", Help: "Brokers that were up when the cluster last answered.",
		}, []string{"cluster_id"}),
	}
	o.partitions.Store(&partitionStates{})
	o.deleted.Store(new([]tier.DeletedReplica))
	r.registry.MustRegister(prometheus.CollectorFunc(o.collect))
	return o
}

// Observe records a pass. A partition that is not in the report loses its series,
// unless err says that the pass failed or could not see every partition: it is
// then marked as failed. Calls must not overlap.
func (o *Offload) Observe(report tier.OffloadReport, err error) {
	if o.update(report, err, false) {
		o.passes.WithLabelValues("failure").Inc()
		return
	}
	o.passes.WithLabelValues("success").Inc()
	o.lastSuccess.SetToCurrentTime()
}

// ObserveCluster records how many brokers the cluster has up.
func (o *Offload) ObserveCluster(id string, brokers int) {
	o.brokers.WithLabelValues(strings.ToValidUTF8(id, "?")).Set(float64(brokers))
}

// ExpectSnapshots starts the series of ObserveSnapshots at 0, so that snapshots that never succeed look old.
func (o *Offload) ExpectSnapshots() { o.snapshotsCurrent.CompareAndSwap(nil, new(0.0)) }

// ObserveSnapshots records that the archive's snapshots match the cluster as it was
// at the given time, whether or not any had to be saved.
func (o *Offload) ObserveSnapshots(at time.Time) { o.snapshotsCurrent.Store(new(float64(at.Unix()))) }

// ObserveSalvage is Observe for a salvage, which uploads only deleted records. It
// neither counts as a pass nor clears a partition's failure.
func (o *Offload) ObserveSalvage(report tier.OffloadReport, err error) { o.update(report, err, true) }

func (o *Offload) update(report tier.OffloadReport, err error, keepFailures bool) (failed bool) {
	before, after := *o.partitions.Load(), make(partitionStates, len(report.Partitions))
	failed = err != nil
	for _, p := range report.Partitions {
		failed = failed || p.Err != nil
		o.inDoubt.Add(float64(p.InDoubt))
		if p.Superseded {
			o.superseded.Inc()
		}
		if p.RolledBack {
			o.rolledBack.Inc()
		}
		if p.BeganLate {
			o.missedOffsets.Add(float64(p.BeganAt))
		}
		if p.Deleted {
			continue
		}
		key := partitionKey{p.Topic, p.Partition}
		state := stateOf(p, before[key])
		state.failed = state.failed || keepFailures && before[key].failed
		// A partition can be in two log directories. Report the worse one.
		if other, ok := after[key]; !ok || !other.failed && (state.failed || state.lagOffsets > other.lagOffsets) {
			after[key] = state
		}
	}
	for key, state := range before {
		if _, ok := after[key]; !ok && err != nil {
			state.failed = true
			after[key] = state
		}
	}
	o.partitions.Store(&after)
	o.withoutBroker.Set(float64(report.WithoutBroker()))
	if err == nil || len(report.Partitions) > 0 {
		o.deleted.Store(&report.DeletedReplicas)
	}
	o.bytes.Add(float64(report.Bytes))
	o.extents.Add(float64(report.Extents))
	return failed
}

type partitionKey struct {
	topic     string
	partition int32
}

type partitionState struct {
	lagOffsets, lagBytes, gapOffsets int64
	lagSince, lagTimestamp, lossAt   time.Time
	failed                           bool
}

type partitionStates map[partitionKey]partitionState

func stateOf(p tier.PartitionReport, before partitionState) partitionState {
	s := partitionState{lagOffsets: p.LagOffsets, lagBytes: p.LagBytes, lagSince: p.LagSince, lagTimestamp: p.LagTimestamp, lossAt: p.LossAt, failed: p.Err != nil || p.Removed || p.Diverged}
	for _, gap := range p.Gaps {
		s.gapOffsets += gap.To - gap.From
	}
	// A pass that failed before it learned anything must not clear an alert.
	if s.failed && p.Extents == 0 {
		if s.lagSince.IsZero() {
			s.lagOffsets, s.lagBytes, s.lagSince, s.lossAt = before.lagOffsets, before.lagBytes, before.lagSince, before.lossAt
			s.lagTimestamp = before.lagTimestamp
		}
		if p.End == 0 {
			s.gapOffsets = before.gapOffsets
		}
	}
	return s
}

// collect builds the partitions' series at each scrape, so that the lag in seconds
// keeps growing during a long pass, and a removed partition's series disappear.
func (o *Offload) collect(out chan<- prometheus.Metric) {
	gauge := func(name, help string) func(partitionKey, float64) {
		desc := prometheus.NewDesc(name, help, []string{"topic", "partition"}, nil)
		return func(key partitionKey, value float64) {
			// This fails only for a name that is not UTF-8, which no topic has.
			if m, err := prometheus.NewConstMetric(desc, prometheus.GaugeValue, value, key.topic, strconv.Itoa(int(key.partition))); err == nil {
				out <- m
			}
		}
	}
	count := prometheus.NewDesc("tierlog_partitions", "Partitions that this process archives.", nil, nil)
	lagOffsets := gauge("tierlog_lag_offsets", "Committed offsets that are not archived yet.")
	lagBytes := gauge("tierlog_lag_bytes", "Committed bytes that are not archived yet.")
	lagSeconds := gauge("tierlog_lag_seconds", "How long the oldest record that is not archived may have waited, whatever its timestamp.")
	recordAge := gauge("tierlog_lag_record_age_seconds", "The age of the first batch that is not archived, by its timestamp, as retention sees it.")
	gapOffsets := gauge("tierlog_gap_offsets", "Offsets that were deleted before they were archived.")
	partitionFailed := gauge("tierlog_partition_failed", "1 if the last pass failed for this partition.")
	timeToLoss := gauge("tierlog_time_to_loss_seconds", "The least time before retention could take a record that is not archived.")
	deletedOffsets := gauge("tierlog_deleted_unarchived_offsets", "Offsets of a deleted replica that the archive lacks.")
	lostOffsets := gauge("tierlog_deleted_lost_offsets", "Offsets that the archive lacks of a topic which the cluster has deleted.")

	if seconds := o.snapshotsCurrent.Load(); seconds != nil {
		desc := prometheus.NewDesc(snapshotsCurrentName, "When the archive's snapshots were last known to match the cluster, or 0.", nil, nil)
		out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, *seconds)
	}
	states := *o.partitions.Load()
	out <- prometheus.MustNewConstMetric(count, prometheus.GaugeValue, float64(len(states)))
	for key, s := range states {
		var waited, failed float64
		if !s.lagSince.IsZero() {
			waited = max(time.Since(s.lagSince).Seconds(), 0)
		}
		if s.failed {
			failed = 1
		}
		lagOffsets(key, float64(s.lagOffsets))
		lagBytes(key, float64(s.lagBytes))
		lagSeconds(key, waited)
		gapOffsets(key, float64(s.gapOffsets))
		partitionFailed(key, failed)
		if !s.lagTimestamp.IsZero() {
			recordAge(key, max(time.Since(s.lagTimestamp).Seconds(), 0))
		} else if s.lagOffsets == 0 {
			recordAge(key, 0)
		}
		if !s.lossAt.IsZero() {
			timeToLoss(key, max(time.Until(s.lossAt).Seconds(), 0))
		}
	}
	// A topic may have been deleted more than once.
	unarchived, lost := map[partitionKey]int64{}, map[partitionKey]int64{}
	for _, d := range *o.deleted.Load() {
		key := partitionKey{d.Topic, d.Partition}
		unarchived[key] += d.To - d.From
		if d.TopicDeleted {
			lost[key] += d.To - d.From
		}
	}
	for key, offsets := range unarchived {
		deletedOffsets(key, float64(offsets))
		lostOffsets(key, float64(lost[key]))
	}
}
