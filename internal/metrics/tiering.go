package metrics

import (
	"strconv"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/tierlog/tierlog/tier"
)

// Tiering is the metrics of trimming.
type Tiering struct {
	TrimErrors, TrimmedOffsets, Deletions prometheus.Counter

	// These are replaced, never changed.
	overdue atomic.Pointer[map[tier.PartitionID]int64]
	faults  atomic.Pointer[[]string]
}

func (r *Registry) newTiering() *Tiering {
	t := &Tiering{
		TrimErrors:     r.counter("tierlog_trim_errors_total", "Rounds of trimming in which a partition, the cluster or the store failed."),
		TrimmedOffsets: r.counter("tierlog_trimmed_offsets_total", "Offsets that this process had Kafka delete."),
		Deletions:      r.counter("tierlog_noticed_deletions_total", "Log starts of tiered topics that neither a trim nor retention explains."),
	}
	t.SetOverdue(nil)
	t.SetFaults(nil)
	overdue := prometheus.NewDesc("tierlog_overdue_bytes", "Rolled segments of a tiered topic that the broker holds past the local retention.", []string{"topic", "partition"}, nil)
	faulty := prometheus.NewDesc("tierlog_tiering_fault", "1 if a tiered topic on the cluster has departed from its policy.", []string{"topic"}, nil)
	r.registry.MustRegister(prometheus.CollectorFunc(func(out chan<- prometheus.Metric) {
		for id, bytes := range *t.overdue.Load() {
			out <- prometheus.MustNewConstMetric(overdue, prometheus.GaugeValue, float64(bytes), id.Topic, strconv.Itoa(int(id.Partition)))
		}
		for _, topic := range *t.faults.Load() {
			out <- prometheus.MustNewConstMetric(faulty, prometheus.GaugeValue, 1, topic)
		}
	}))
	return t
}

// SetOverdue replaces the bytes that each replica holds past its time. No two may differ only in topic id.
func (t *Tiering) SetOverdue(bytes map[tier.PartitionID]int64) { t.overdue.Store(&bytes) }

// SetFaults replaces the topics that have departed from their policy.
func (t *Tiering) SetFaults(topics []string) { t.faults.Store(&topics) }
