package metrics

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

// Gateway is the metrics of the Kafka endpoint. No label contains a topic's name,
// since a scrape is not authenticated.
type Gateway struct {
	Connections                            prometheus.Gauge
	Requests                               *prometheus.CounterVec
	SentBytes, Gaps, AuthFailures, Stalled prometheus.Counter
}

// NewGateway adds the metrics of a gateway that answers apis. Call it at most once.
func (r *Registry) NewGateway(apis []string, memoryInUse func() int64) *Gateway {
	promauto.With(r.registry).NewGaugeFunc(prometheus.GaugeOpts{Name: "tierlog_gateway_memory_bytes", Help: "Memory that requests, replies, read-ahead and groups hold."},
		func() float64 { return float64(memoryInUse()) })
	return &Gateway{
		Connections:  r.gauge("tierlog_gateway_connections", "Open client connections."),
		Requests:     r.counters("tierlog_gateway_requests_total", "Requests from clients.", "api", apis...),
		SentBytes:    r.counter("tierlog_gateway_sent_bytes_total", "Bytes sent to clients."),
		Gaps:         r.counter("tierlog_gateway_gaps_total", "Times that a consumer met a gap in the archive."),
		AuthFailures: r.counter("tierlog_gateway_auth_failures_total", "Failed attempts to authenticate."),
		Stalled:      r.counter("tierlog_gateway_stalled_connections_total", "Connections closed for leaving a reply unread or a request unfinished."),
	}
}
