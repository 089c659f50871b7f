// Package metrics defines tierlog's Prometheus metrics. A Registry has those of the
// store and the cache; Offload, Gateway and Proxy add their own.
//
// Scrapes and health probes only read memory, so they never wait for the store.
package metrics

import (
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/tierlog/tierlog/cache"
	"github.com/tierlog/tierlog/tier"
)

// Registry is one process's metrics. It is safe for concurrent use.
type Registry struct {
	registry         *prometheus.Registry
	requests, errors *prometheus.CounterVec
	// These are plain numbers, since a Prometheus counter cannot be read back.
	gets, got, sent atomic.Int64
	// ready, if set, decides the readiness probe.
	ready func() bool
}

// New returns a Registry with the store's metrics, which Layer feeds.
func New() *Registry {
	r := &Registry{registry: prometheus.NewRegistry()}
	r.requests = r.counters("tierlog_store_requests_total", "Calls to the object store. An upload in parts, or a listing, counts once.", "op", operations()...)
	r.errors = r.counters("tierlog_store_errors_total", "Calls to the object store that failed.", "op", operations()...)
	for direction, bytes := range map[string]*atomic.Int64{"up": &r.sent, "down": &r.got} {
		promauto.With(r.registry).NewCounterFunc(prometheus.CounterOpts{
			Name: "tierlog_store_bytes_total", Help: "Bytes stored in, and read from, the object store.", ConstLabels: prometheus.Labels{"direction": direction},
		}, func() float64 { return float64(bytes.Load()) })
	}
	return r
}

// WatchCache adds the metrics of an archive's cache. Call it at most once.
func (r *Registry) WatchCache(archive *tier.Archive) {
	add := promauto.With(r.registry).NewCounterFunc
	add(prometheus.CounterOpts{Name: "tierlog_cache_hits_total", Help: "Reads that the cache answered."},
		func() float64 { return float64(archive.Stats().CacheHits) })
	add(prometheus.CounterOpts{Name: "tierlog_cache_misses_total", Help: "Reads that the cache could not answer."},
		func() float64 { return float64(archive.Stats().CacheMisses) })
}

// WatchDiskCache adds the metrics of a cache on disk. Call it at most once.
func (r *Registry) WatchDiskCache(disk *cache.Disk) {
	with := promauto.With(r.registry)
	with.NewCounterFunc(prometheus.CounterOpts{Name: "tierlog_disk_cache_hits_total", Help: "Blocks that were read from the disk cache."},
		func() float64 { return float64(disk.Stats().Hits) })
	with.NewCounterFunc(prometheus.CounterOpts{Name: "tierlog_disk_cache_misses_total", Help: "Downloads for blocks that the disk cache did not have."},
		func() float64 { return float64(disk.Stats().Misses) })
	with.NewCounterFunc(prometheus.CounterOpts{Name: "tierlog_disk_cache_failures_total", Help: "Reads, writes and deletions in the disk cache that failed."},
		func() float64 { return float64(disk.Stats().Failures) })
	with.NewGaugeFunc(prometheus.GaugeOpts{Name: "tierlog_disk_cache_bytes", Help: "How much of the disk cache is in use."},
		func() float64 { return float64(disk.Stats().Bytes) })
}

func (r *Registry) counter(name, help string) prometheus.Counter {
	return promauto.With(r.registry).NewCounter(prometheus.CounterOpts{Name: name, Help: help})
}

func (r *Registry) gauge(name, help string) prometheus.Gauge {
	return promauto.With(r.registry).NewGauge(prometheus.GaugeOpts{Name: name, Help: help})
}

// counters starts each series at 0, since a rate misses a series' first value.
func (r *Registry) counters(name, help, label string, values ...string) *prometheus.CounterVec {
	vec := promauto.With(r.registry).NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, []string{label})
	for _, value := range values {
		vec.WithLabelValues(value)
	}
	return vec
}
