package main

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"runtime/debug"
	"sync"
	"time"

	"github.com/spf13/pflag"

	"github.com/tierlog/tierlog/internal/exit"
	"github.com/tierlog/tierlog/internal/metrics"
	"github.com/tierlog/tierlog/internal/setting"
	"github.com/tierlog/tierlog/tier"
)

const (
	// serverHeapAllowance is the heap for what --memory-bytes does not count: connections,
	// manifests and garbage. With the program itself, that is the 64 MiB that the manual allows.
	serverHeapAllowance = 24 << 20
	serverLeastMemory   = 16 << 20
	// serverReadAhead is for seeks by time alone. Fetches read ahead within the budget.
	serverReadAhead = 4 << 20
)

// serverFlags are the flags that serve and proxy share.
type serverFlags struct {
	archive                 archiveFlags
	certificate             certificateFlags
	diskCache               diskCacheFlags
	memoryBytes, cacheBytes int64
	maxRequestBytes         int64
	maxConnections          int
	onGap                   string
	metricsListen, logLevel string
	// connectionBytes is what each connection may take beyond the budget and the allowance.
	connectionBytes int64
}

// register takes the defaults of the limits and of --metrics-listen from f.
func (f *serverFlags) register(flags *pflag.FlagSet) {
	f.memoryBytes, f.onGap, f.logLevel = 256<<20, "fail", "info"
	f.archive.noRetry = true // its clients retry, and need a prompt answer
	f.archive.registerWriter(flags)
	f.certificate.register(flags)
	f.diskCache.register(flags)
	flags.Var(setting.Size(&f.memoryBytes), "memory-bytes", "the memory for all clients together, with the cache; at least 16MiB")
	flags.Var(setting.Size(&f.cacheBytes), "cache-bytes", "how much of --memory-bytes is cache (default a quarter)")
	flags.Var(setting.Enum(&f.onGap, "fail", "skip"), "on-gap", "the `action` at a gap in the archive: fail the fetch, or skip")
	flags.Var(setting.Size(&f.maxRequestBytes), "max-request-bytes", "close a connection that sends a larger request")
	flags.Var(setting.Int(&f.maxConnections, 1, 1<<20), "max-connections", "refuse connections beyond this many")
	flags.StringVar(&f.metricsListen, "metrics-listen", f.metricsListen, "the `address` for metrics and probes, or off")
	flags.Var(setting.Enum(&f.logLevel, "debug", "info", "warn", "error"), "log-level", "the least `level` to log: debug, info, warn or error")
}

func (f *serverFlags) check() error {
	switch _, _, err := net.SplitHostPort(f.metricsListen); {
	case err != nil && !isOff(f.metricsListen):
		return exit.Usagef("--metrics-listen %q is not an address: use host:port, :port for every interface, or off", f.metricsListen)
	case f.memoryBytes < serverLeastMemory:
		return exit.Usagef("--memory-bytes must be at least 16MiB")
	case f.cacheBytes > f.memoryBytes-serverLeastMemory*3/4:
		return exit.Usagef("--cache-bytes must leave 12MiB of --memory-bytes for replies and read-ahead: lower it, or raise --memory-bytes")
	case f.maxRequestBytes < 1<<10 || f.maxRequestBytes > 100<<20:
		return exit.Usagef("--max-request-bytes must be from 1KiB to 100MiB")
	}
	return f.diskCache.check()
}

// server is what serve and proxy both run on.
type server struct {
	archive  *tier.Archive
	log      *slog.Logger
	registry *metrics.Registry
	// tls is nil without a certificate.
	tls *tls.Config
	// budget is what the cache leaves of --memory-bytes.
	budget int64
	// background is work that ends with the server's context.
	background sync.WaitGroup
}

// run sets a server up and calls serve, with a context that ends when that returns, if not before.
func (f *serverFlags) run(ctx context.Context, a *app, serve func(context.Context, *server) error) error {
	var level slog.Level
	if err := level.UnmarshalText([]byte(f.logLevel)); err != nil {
		return err
	}
	s := &server{log: slog.New(slog.NewJSONHandler(a.stderr, &slog.HandlerOptions{Level: level})), registry: metrics.New()}
	certificate, err := f.certificate.load()
	if err != nil {
		return err
	}
	f.archive.Options.CacheBytes, f.archive.Options.ReadAheadBytes = cmp.Or(f.cacheBytes, f.memoryBytes/4), serverReadAhead
	s.budget = f.memoryBytes - f.archive.Options.CacheBytes
	disk, err := f.diskCache.open(ctx, s.log)
	if err != nil {
		return err
	} else if disk != nil {
		defer disk.Close()
		f.archive.Options.DiskCache = disk
		s.registry.WatchDiskCache(disk)
	}
	f.archive.OnWarning = func(err error) { s.log.Warn(err.Error()) }
	s.archive, err = f.archive.open(ctx, a, s.registry.Layer)
	if err != nil {
		return err
	}
	defer s.archive.Close()
	if err := checkKeyring(ctx, s.archive); err != nil {
		return err
	}
	s.registry.WatchCache(s.archive)
	// Without a limit the collector lets the heap grow to twice what is in use.
	defer debug.SetMemoryLimit(debug.SetMemoryLimit(f.memoryBytes + serverHeapAllowance + f.diskCache.memoryBytes() + f.connectionBytes*int64(f.maxConnections)))

	defer s.background.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	if certificate != nil {
		s.tls = serverTLS(certificate)
		s.background.Go(func() { certificate.Watch(ctx, logReload(s.log, "--tls-cert")) })
	}
	return serve(ctx, s)
}

// checkKeyring refuses to start a server that could read no record. One whose store is down starts all the same.
func checkKeyring(ctx context.Context, archive *tier.Archive) error {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	if err := archive.CheckKeyring(ctx); errors.Is(err, tier.ErrMissingKey) {
		return err
	}
	return nil
}

// serveMetrics listens on --metrics-listen, which it sets to the bound address, until stop is called.
func (f *serverFlags) serveMetrics(ctx context.Context, s *server) (stop func(), _ error) {
	if isOff(f.metricsListen) {
		return func() {}, nil
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", f.metricsListen)
	if err != nil {
		return nil, fmt.Errorf("--metrics-listen: %w; choose another address, or off", err)
	}
	f.metricsListen = listener.Addr().String()
	return s.registry.Serve(listener, s.log), nil
}
