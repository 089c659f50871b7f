package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"time"

	"github.com/spf13/cobra"

	"github.com/tierlog/tierlog/cmd/internal/cluster"
	"github.com/tierlog/tierlog/cmd/internal/metrics"
	"github.com/tierlog/tierlog/cmd/internal/sidecar"
	"github.com/tierlog/tierlog/internal/config"
)

const (
	// sidecarSlice keeps one partition's backlog from holding up the others.
	sidecarSlice = 30 * time.Second
	// sidecarCache is small, since a sidecar reads only indexes and manifest pages.
	sidecarCache = 8 << 20
)

type sidecarCommand struct {
	*app
	passFlags
	interval, drainTimeout          time.Duration
	snapshotInterval, pruneInterval time.Duration
	listen, logLevel                string
}

func newSidecarCommand(a *app) *cobra.Command {
	c := &sidecarCommand{
		app: a, interval: 10 * time.Second, drainTimeout: 25 * time.Second,
		snapshotInterval: 5 * time.Minute, pruneInterval: time.Hour, logLevel: "info",
	}
	c.options.Active, c.options.MaxLag, c.options.Lease, c.options.Slice = true, 15*time.Minute, 2*time.Minute, sidecarSlice
	c.archive.options.CacheBytes, c.archive.options.ReadAheadBytes = sidecarCache, sidecarCache
	cmd := &cobra.Command{
		Use:   "sidecar",
		Short: "Keep archiving a broker's log directories",
		Long: `Run the offload pass in a loop beside a broker, whose files are only read. Run
one beside every broker: they share the work through the archive alone.

It waits for a broker that has not started and for a store that is down. It logs
JSON on stderr, and serves /metrics, /-/healthy and /-/ready. It deletes nothing
unless the file that --config names has prune-rules.

On SIGTERM it archives what is left, within --drain-timeout. The status is 3 if
it could not.`,
		Example: `  tierlog sidecar --log-dir /var/lib/kafka --archive s3://backups/kafka
  tierlog sidecar --broker-config /etc/kafka/server.properties \
      --archive s3://backups/kafka --max-lag 5m --bandwidth 50MiB`,
		Args: noArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return c.run(cmd.Context()) },
	}
	c.register(cmd)
	declarePruneRules(cmd)
	flags := cmd.Flags()
	flags.Var(config.Duration(&c.interval), "interval", "the rest between passes")
	flags.Var(config.Duration(&c.options.Lease), "lease", "take over a partition from a replica that has made no progress for this long")
	flags.Var(config.Duration(&c.drainTimeout), "drain-timeout", "how long to go on archiving after SIGTERM")
	flags.Var(config.Duration(&c.snapshotInterval), "snapshot-interval", "how often to save topic configs and group offsets, with --bootstrap-server")
	flags.Var(config.Duration(&c.pruneInterval), "prune-interval", "how often to apply the config file's prune-rules, if it has any")
	flags.StringVar(&c.listen, "metrics-listen", "127.0.0.1:9464", "the `address` for metrics and probes, or off")
	flags.Var(config.Enum(&c.logLevel, "debug", "info", "warn", "error"), "log-level", "the least `level` to log: debug, info, warn or error")
	return cmd
}

func (c *sidecarCommand) check() error {
	switch _, _, err := net.SplitHostPort(c.listen); {
	case err != nil && !isOff(c.listen):
		return usagef("--metrics-listen %q is not an address: use host:port, :9464 for every interface, or off", c.listen)
	case c.interval == 0:
		return usagef("--interval must be more than 0")
	case c.snapshotInterval == 0:
		return usagef("--snapshot-interval must be more than 0")
	case c.pruneInterval == 0:
		return usagef("--prune-interval must be more than 0")
	}
	return nil
}

func (c *sidecarCommand) run(ctx context.Context) error {
	if err := c.check(); err != nil {
		return err
	}
	paths, err := c.paths()
	if err != nil {
		return err
	}
	rules, err := c.pruneRules()
	if err != nil {
		return err
	}
	var level slog.Level
	if err := level.UnmarshalText([]byte(c.logLevel)); err != nil {
		return err
	}
	log := slog.New(slog.NewJSONHandler(c.stderr, &slog.HandlerOptions{Level: level}))
	registry := metrics.New()
	archive, err := c.archive.open(ctx, c.app, c.layers(registry)...)
	if err != nil {
		return err
	}
	defer archive.Close()
	registry.WatchCache(archive)
	opts := sidecar.Options{
		LogDirs: paths, Select: c.filter.sources, Offload: c.options, Interval: c.interval, DrainTimeout: c.drainTimeout,
		StoreFault: isStoreFault, Metrics: registry.NewOffload(), Log: log,
	}
	if c.cluster.given() {
		client, err := c.cluster.connect()
		if err != nil {
			return err
		}
		defer client.Close()
		opts.Chores = append(opts.Chores, c.snapshotChore(cluster.NewSnapshotter(client, archive), opts.Metrics, log))
	}
	if !rules.Empty() {
		opts.Chores = append(opts.Chores, c.pruneChore(archive, rules, opts.Metrics, log))
	}

	if !isOff(c.listen) {
		listener, err := new(net.ListenConfig).Listen(ctx, "tcp", c.listen)
		if err != nil {
			return fmt.Errorf("--metrics-listen: %w; choose another address, or off", err)
		}
		defer registry.Serve(listener, log)()
		c.listen = listener.Addr().String()
	}
	log.Info("started", "archive", c.archive.location, "logDirs", paths, "metrics", c.listen)
	switch err = sidecar.Run(ctx, archive, opts); {
	case errors.Is(err, sidecar.ErrLeft):
		log.Error("stopped", "error", err)
		return exitPartial
	case err == nil:
		log.Info("stopped")
	}
	return err
}

func (c *sidecarCommand) snapshotChore(snapshotter *cluster.Snapshotter, m *metrics.Offload, log *slog.Logger) sidecar.Chore {
	return sidecar.Chore{Name: "snapshot", Every: c.snapshotInterval, Do: func(ctx context.Context) error {
		saved, err := snapshotter.Save(ctx, c.filter.matches)
		if saved > 0 {
			log.Debug("saved topic configs and group offsets", "topics", saved)
		}
		if err != nil {
			m.SnapshotErrors.Inc()
		}
		return err
	}}
}
