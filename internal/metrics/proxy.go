package metrics

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

// Proxy is the metrics of the proxy. No label contains a topic's name, since a scrape is not authenticated.
type Proxy struct {
	Connections                                     prometheus.Gauge
	Requests                                        *prometheus.CounterVec
	ArchivedBytes, EmptyAnswers, Gaps, BrokerErrors prometheus.Counter
}

// NewProxy adds the metrics of a proxy. Call it at most once.
func (r *Registry) NewProxy(memoryInUse func() int64) *Proxy {
	promauto.With(r.registry).NewGaugeFunc(prometheus.GaugeOpts{Name: "tierlog_proxy_memory_bytes", Help: "Memory that held requests, replies and read-ahead take."},
		func() float64 { return float64(memoryInUse()) })
	return &Proxy{
		Connections:   r.gauge("tierlog_proxy_connections", "Open client connections."),
		Requests:      r.counters("tierlog_proxy_requests_total", "Requests from clients.", "api", "Produce", "Fetch"),
		ArchivedBytes: r.counter("tierlog_proxy_archived_bytes_total", "Bytes of archived batches sent to clients."),
		EmptyAnswers:  r.counter("tierlog_proxy_archive_waits_total", "Fetches below a log start for which the archive had no batch in time."),
		Gaps:          r.counter("tierlog_proxy_gaps_total", "Times that a consumer met a gap in the archive."),
		BrokerErrors:  r.counter("tierlog_proxy_broker_errors_total", "Connections closed because their broker could not be reached."),
	}
}
