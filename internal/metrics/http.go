package metrics

import (
	"io"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
)

// Handler serves /metrics, /-/healthy and /-/ready. Unless SetReady was called, the probes
// pass for as long as the process answers: a sidecar that is not ready takes its broker's pod out
// of service, and a restart does not fix the store.
func (r *Registry) Handler() http.Handler {
	process := prometheus.NewRegistry()
	process.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	scrape := promhttp.HandlerFor(prometheus.Gatherers{r.registry, process}, promhttp.HandlerOpts{
		OfferedCompressions: []promhttp.Compression{promhttp.Identity, promhttp.Gzip},
	})
	// A scrape of thousands of partitions takes megabytes, so only one runs at a time.
	scraping := make(chan struct{}, 1)
	mux := http.NewServeMux()
	mux.HandleFunc("GET /metrics", func(w http.ResponseWriter, req *http.Request) {
		select {
		case scraping <- struct{}{}:
			defer func() { <-scraping }()
			scrape.ServeHTTP(w, req)
		case <-req.Context().Done():
		}
	})
	pass := func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "ok\n") }
	mux.HandleFunc("GET /-/healthy", pass)
	mux.HandleFunc("GET /-/ready", func(w http.ResponseWriter, req *http.Request) {
		if r.ready != nil && !r.ready() {
			http.Error(w, "not ready", http.StatusServiceUnavailable)
			return
		}
		pass(w, req)
	})
	return mux
}

// SetReady makes /-/ready fail while ready reports false. Call it before Serve.
func (r *Registry) SetReady(ready func() bool) { r.ready = ready }

// Serve runs Handler on listener until stop is called, which closes it.
func (r *Registry) Serve(listener net.Listener, log *slog.Logger) (stop func()) {
	server := &http.Server{
		Handler:           r.Handler(),
		ReadHeaderTimeout: 10 * time.Second,
		WriteTimeout:      30 * time.Second,
		IdleTimeout:       5 * time.Minute,
		ErrorLog:          slog.NewLogLogger(log.Handler(), slog.LevelWarn),
	}
	var serving sync.WaitGroup
	serving.Go(func() {
		if err := server.Serve(listener); err != http.ErrServerClosed { //nolint:errorlint // Serve returns the bare value.
			log.Error("metrics are no longer served", "error", err)
		}
	})
	return func() {
		_ = server.Close()
		serving.Wait()
	}
}
