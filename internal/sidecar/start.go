package sidecar

import (
	"context"
	"log/slog"
	"net"
	"sync"

	"github.com/tierlog/tierlog/internal/exit"
	"github.com/tierlog/tierlog/internal/metrics"
	"github.com/tierlog/tierlog/tier"
)

// Run serves the metrics, opens the archive, archives until ctx ends, and then drains.
// It returns a usage error, or exit.Partial if it has logged that records are left.
func Run(ctx context.Context, opts Options) error {
	// A malformed --archive must end the process before it listens or logs.
	archive, err := opts.Open()
	if exit.StatusOf(err) == exit.Usage {
		return err
	}
	address := "off"
	if opts.Listen != "" {
		var stop func()
		address, stop = serveMetrics(ctx, opts.Registry, opts.Listen, opts.Log)
		defer stop()
	}
	if err != nil {
		err = keepTrying(ctx, opts.Log, "opening the archive", func() (err error) {
			archive, err = opts.Open()
			if err != nil {
				opts.Metrics.Observe(tier.OffloadReport{}, err)
			}
			return err
		})
	}
	if err == nil {
		defer archive.Close()
		opts.Registry.WatchCache(archive)
		paths, _ := opts.LogDirs() // the first pass reports an error
		source := slog.Any("logDirs", paths)
		if opts.Cluster != nil {
			source = slog.String("cluster", opts.Kafka.Bootstrap)
		}
		opts.Log.Info("started", "archive", opts.Location, source, "metrics", address)
		err = newSidecar(archive, opts).run(ctx)
	}
	if err != nil {
		opts.Log.Error("stopped", "error", err)
		return exit.Partial
	}
	opts.Log.Info("stopped")
	return nil
}

// serveMetrics serves until stop is called. If the address is in use, it keeps
// trying in the background.
func serveMetrics(ctx context.Context, registry *metrics.Registry, address string, log *slog.Logger) (bound string, stop func()) {
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	var listener net.Listener
	listen := func() (err error) {
		if listener == nil {
			listener, err = new(net.ListenConfig).Listen(ctx, "tcp", address)
		}
		return err
	}
	// The first try is made here, so that the log can name the port that was chosen.
	bound = address
	if listen() == nil {
		bound = listener.Addr().String()
	}
	var serving sync.WaitGroup
	serving.Go(func() {
		if keepTrying(ctx, log, "listening on --metrics-listen", listen) == nil {
			defer registry.Serve(listener, log)()
			<-ctx.Done()
		}
	})
	return bound, func() {
		cancel()
		serving.Wait()
	}
}
