package metrics

import (
	"strconv"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/tierlog/tierlog/tier"
)

const lastSuccessName = "tierlog_last_success_timestamp_seconds"

// Offload is the metrics of offload passes, and of the work done beside them.
type Offload struct {
	SnapshotErrors, PruneErrors, PrunedBytes prometheus.Counter

	registry                            *prometheus.Registry
	bytes, extents, superseded, inDoubt prometheus.Counter
	passes                              *prometheus.CounterVec
	lastSuccess                         prometheus.Gauge
	partitions                          *partitionCollector
}

// NewOffload adds the metrics of passes. Call it at most once.
func (r *Registry) NewOffload() *Offload {
	o := &Offload{
		SnapshotErrors: r.counter("tierlog_snapshot_errors_total", "Failures to save topic configs and group offsets."),
		PruneErrors:    r.counter("tierlog_prune_errors_total", "Failures to apply the prune rules."),
		PrunedBytes:    r.counter("tierlog_pruned_bytes_total", "Bytes of records that the prune rules removed."),

		registry:   r.registry,
		bytes:      r.counter("tierlog_archived_bytes_total", "Bytes of records that this process archived."),
		extents:    r.counter("tierlog_archived_extents_total", "Extents that this process archived."),
		superseded: r.counter("tierlog_superseded_total", "Times that an unclean election replaced archived records, which are kept."),
		inDoubt:    r.counter("tierlog_in_doubt_transactions_total", "Transactions whose marker was lost in a gap."),
		passes:     r.counters("tierlog_passes_total", "Offload passes. One failed partition makes a failure.", "result", "success", "failure"),
		lastSuccess: promauto.With(r.registry).NewGauge(prometheus.GaugeOpts{
			Name: lastSuccessName, Help: "When the last pass with no failed partition ended, or 0.",
		}),
		partitions: newPartitionCollector(),
	}
	r.registry.MustRegister(o.partitions)
	return o
}

// Observe records a pass. err says that the pass failed, or could not see every
// partition: those it does not mention are then kept, as failed. Otherwise
// their series end. Calls must not overlap.
func (o *Offload) Observe(report tier.OffloadReport, err error) {
	before, after := *o.partitions.current.Load(), make(partitionStates, len(report.Partitions))
	failed := err != nil
	for _, p := range report.Partitions {
		key := partitionKey{p.Topic, p.Partition}
		state := stateOf(p, before[key])
		// A partition can lie in two log directories, and the worse one shows.
		if twin, ok := after[key]; !ok || !twin.failed && (state.failed || state.lagOffsets > twin.lagOffsets) {
			after[key] = state
		}
		failed = failed || p.Err != nil
		o.inDoubt.Add(float64(p.InDoubt))
		if p.Superseded {
			o.superseded.Inc()
		}
	}
	for key, state := range before {
		if _, ok := after[key]; !ok && err != nil {
			state.failed = true
			after[key] = state
		}
	}
	o.partitions.current.Store(&after)
	o.bytes.Add(float64(report.Bytes))
	o.extents.Add(float64(report.Extents))
	if failed {
		o.passes.WithLabelValues("failure").Inc()
		return
	}
	o.passes.WithLabelValues("success").Inc()
	o.lastSuccess.SetToCurrentTime()
}

type partitionKey struct {
	topic     string
	partition int32
}

type partitionState struct {
	lagOffsets, lagBytes, gapOffsets int64
	lagSince                         time.Time
	failed                           bool
}

type partitionStates map[partitionKey]partitionState

func stateOf(p tier.PartitionReport, before partitionState) partitionState {
	s := partitionState{lagOffsets: p.LagOffsets, lagBytes: p.LagBytes, lagSince: p.LagSince, failed: p.Err != nil}
	for _, gap := range p.Gaps {
		s.gapOffsets += gap.To - gap.From
	}
	// A pass that failed before it learned anything must not clear an alert.
	if s.failed && p.Extents == 0 {
		if s.lagSince.IsZero() {
			s.lagOffsets, s.lagBytes, s.lagSince = before.lagOffsets, before.lagBytes, before.lagSince
		}
		if p.End == 0 {
			s.gapOffsets = before.gapOffsets
		}
	}
	return s
}

// partitionCollector makes the series at each scrape, so that the lag in seconds
// grows while no pass ends, and nothing is left of a partition that has gone.
type partitionCollector struct {
	count, lagOffsets, lagBytes, lagSeconds, gapOffsets, failed *prometheus.Desc

	// current is replaced, never changed.
	current atomic.Pointer[partitionStates]
}

func newPartitionCollector() *partitionCollector {
	each := func(name, help string) *prometheus.Desc {
		return prometheus.NewDesc(name, help, []string{"topic", "partition"}, nil)
	}
	c := &partitionCollector{
		count:      prometheus.NewDesc("tierlog_partitions", "Partitions that this process archives.", nil, nil),
		lagOffsets: each("tierlog_lag_offsets", "Committed offsets that are not archived yet."),
		lagBytes:   each("tierlog_lag_bytes", "Committed bytes that are not archived yet."),
		lagSeconds: each("tierlog_lag_seconds", "How long the oldest record that is not archived may have waited."),
		gapOffsets: each("tierlog_gap_offsets", "Offsets that were deleted before they were archived."),
		failed:     each("tierlog_partition_failed", "1 if the last pass failed for this partition."),
	}
	c.current.Store(&partitionStates{})
	return c
}

func (c *partitionCollector) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{c.count, c.lagOffsets, c.lagBytes, c.lagSeconds, c.gapOffsets, c.failed} {
		out <- desc
	}
}

func (c *partitionCollector) Collect(out chan<- prometheus.Metric) {
	states := *c.current.Load()
	out <- prometheus.MustNewConstMetric(c.count, prometheus.GaugeValue, float64(len(states)))
	for key, s := range states {
		number := strconv.Itoa(int(key.partition))
		gauge := func(desc *prometheus.Desc, value float64) {
			// Only a directory whose name is not UTF-8, and so no topic's, is refused.
			if m, err := prometheus.NewConstMetric(desc, prometheus.GaugeValue, value, key.topic, number); err == nil {
				out <- m
			}
		}
		var waited, failed float64
		if !s.lagSince.IsZero() {
			waited = max(time.Since(s.lagSince).Seconds(), 0)
		}
		if s.failed {
			failed = 1
		}
		gauge(c.lagOffsets, float64(s.lagOffsets))
		gauge(c.lagBytes, float64(s.lagBytes))
		gauge(c.lagSeconds, waited)
		gauge(c.gapOffsets, float64(s.gapOffsets))
		gauge(c.failed, failed)
	}
}
