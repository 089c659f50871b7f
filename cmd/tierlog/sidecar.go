package main

import (
	"context"
	"errors"
	"io/fs"
	"log/slog"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/spf13/cobra"

	"github.com/tierlog/tierlog/engine/logdir"
	"github.com/tierlog/tierlog/internal/cluster"
	"github.com/tierlog/tierlog/internal/metrics"
	"github.com/tierlog/tierlog/internal/prune"
	"github.com/tierlog/tierlog/internal/setting"
	"github.com/tierlog/tierlog/internal/sidecar"
	"github.com/tierlog/tierlog/tier"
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
	c.options.Recheck = 15 * time.Minute
	c.archive.Options.CacheBytes, c.archive.Options.ReadAheadBytes = sidecarCache, sidecarCache
	cmd := &cobra.Command{
		Use:   "sidecar",
		Short: "Keep archiving a broker's log directories",
		Long: `Run the offload pass in a loop beside a broker, whose files are only read. Run
one beside every broker: they share the work through the archive alone.

It exits only for a malformed setting: any other fault it reports, and tries again.
It logs JSON on stderr, and serves /metrics, /-/healthy and /-/ready. It deletes
nothing unless the file that --config names has prune-rules.

On SIGTERM it archives what is left, within --drain-timeout. The exit status is 3
if it could not.`,
		Example: `  tierlog sidecar --log-dir /var/lib/kafka --archive s3://backups/kafka
  tierlog sidecar --broker-config /etc/kafka/server.properties \
      --archive s3://backups/kafka --max-lag 5m --bandwidth 50MiB`,
		Args: noArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return c.run(cmd.Context()) },
	}
	c.archive.noRetry = true // it reports an outage, and has a backoff of its own
	c.register(cmd)
	setting.DeclareSection(cmd, prune.RulesKey)
	flags := cmd.Flags()
	flags.Var(setting.Duration(&c.interval), "interval", "the rest between passes")
	flags.Var(setting.Duration(&c.options.Lease), "lease", "take over a partition from a replica that has made no progress for this long")
	flags.Var(setting.Duration(&c.options.Recheck), "recheck-interval", "how often to read every manifest again, to notice an archive that was rolled back or emptied")
	flags.Var(setting.Duration(&c.drainTimeout), "drain-timeout", "how long to go on archiving after SIGTERM")
	flags.Var(setting.Duration(&c.snapshotInterval), "snapshot-interval", "how often to save topic configs and group offsets, with --bootstrap-server")
	flags.Var(setting.Duration(&c.pruneInterval), "prune-interval", "how often to apply the config file's prune-rules, if it has any")
	flags.StringVar(&c.listen, "metrics-listen", "127.0.0.1:9464", "the `address` for metrics and probes, or off")
	flags.Var(setting.Enum(&c.logLevel, "debug", "info", "warn", "error"), "log-level", "the least `level` to log: debug, info, warn or error")
	return cmd
}

func (c *sidecarCommand) check() error {
	switch _, _, err := net.SplitHostPort(c.listen); {
	case err != nil && !isOff(c.listen):
		return usagef("--metrics-listen %q is not an address: use host:port, :9464 for every interface, or off", c.listen)
	case c.interval == 0:
		return usagef("--interval must be more than 0")
	case c.options.Recheck == 0:
		return usagef("--recheck-interval must be more than 0")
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
	// What is wrong with a file or the store may pass, and is met again below.
	paths, err := c.paths()
	if statusOf(err) == exitUsage {
		return err
	}
	kafka := &cluster.Lazy{Bootstrap: c.cluster.bootstrap, CommandConfig: c.cluster.commandConfig}
	defer kafka.Close()
	if c.cluster.given() {
		_, err := kafka.Connect()
		if _, unreadable := errors.AsType[*fs.PathError](err); err != nil && !unreadable {
			return usagef("%w", err)
		}
	}
	pruneJob, err := prune.NewSidecarJob(c.settings, c.filter)
	if err != nil {
		return err
	}
	var level slog.Level
	if err := level.UnmarshalText([]byte(c.logLevel)); err != nil {
		return err
	}
	log := slog.New(slog.NewJSONHandler(c.stderr, &slog.HandlerOptions{Level: level}))
	registry := metrics.New()
	opts := sidecar.Options{
		LogDirs: c.paths, Select: c.selectAndWarn(log), Offload: c.options, Interval: c.interval, DrainTimeout: c.drainTimeout,
		Explain: explain, Metrics: registry.NewOffload(), Log: log,
	}
	// A malformed --archive must end the process before it listens or logs.
	archive, err := c.archive.open(ctx, c.app, c.layers(registry)...)
	if statusOf(err) == exitUsage {
		return err
	}
	defer c.serveMetrics(ctx, registry, log)()
	if err != nil {
		err = sidecar.KeepTrying(ctx, log, "opening the archive", func() (err error) {
			archive, err = c.archive.open(ctx, c.app, c.layers(registry)...)
			if err != nil {
				opts.Metrics.Observe(tier.OffloadReport{}, err)
			}
			return err
		})
	}
	if err == nil {
		defer archive.Close()
		registry.WatchCache(archive)
		if c.cluster.given() {
			c.useCluster(&opts, kafka, archive)
		}
		if pruneJob != nil {
			opts.Chores = append(opts.Chores, sidecar.PruneChore(pruneJob, archive, paths, c.pruneInterval, opts.Metrics, log))
		}
		log.Info("started", "archive", c.archive.Archive, "logDirs", paths, "metrics", c.listen)
		err = sidecar.Run(ctx, archive, opts)
	}
	if err != nil {
		log.Error("stopped", "error", err)
		return exitPartial
	}
	log.Info("stopped")
	return nil
}

// serveMetrics serves until stop is called. If the address is taken, it goes on
// trying in the background.
func (c *sidecarCommand) serveMetrics(ctx context.Context, registry *metrics.Registry, log *slog.Logger) (stop func()) {
	if isOff(c.listen) {
		return func() {}
	}
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	// The first try is made here, so that the log can name the port that was chosen.
	address := c.listen
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
	if err == nil {
		c.listen = listener.Addr().String()
	}
	var serving sync.WaitGroup
	serving.Go(func() {
		listen := func() (err error) {
			if listener == nil {
				listener, err = new(net.ListenConfig).Listen(ctx, "tcp", address)
			}
			return err
		}
		if sidecar.KeepTrying(ctx, log, "listening on --metrics-listen", listen) == nil {
			defer registry.Serve(listener, log)()
			<-ctx.Done()
		}
	})
	return func() {
		cancel()
		serving.Wait()
	}
}

// selectAndWarn applies the topic filter, and logs once each pattern that misses.
func (c *sidecarCommand) selectAndWarn(log *slog.Logger) func([]*logdir.Partition) []logdir.Source {
	var logged []string
	return func(partitions []*logdir.Partition) []logdir.Source {
		warnings := c.warnings(c.settings, topicsOf(partitions))
		for _, warning := range warnings {
			if !slices.Contains(logged, warning) {
				log.Warn("check the choice of topics", "warning", warning)
			}
		}
		logged = warnings
		return sources(c.filter, partitions)
	}
}

// useCluster adds what only the cluster knows: each topic's retention, whether a
// topic was deleted, whether a log directory was left out, and the snapshots.
func (c *sidecarCommand) useCluster(opts *sidecar.Options, kafka *cluster.Lazy, archive *tier.Archive) {
	log, observed := opts.Log, opts.Metrics
	advisor := &cluster.Advisor{Connect: kafka.Connect, Archive: archive, OnRetention: sidecar.LogChanges(log, "reading the topics' retention")}
	opts.Offload.Retention, opts.Offload.TopicExists = advisor.Retention, advisor.TopicExists

	opts.CheckLogDirs = func(ctx context.Context, dirs *logdir.Dirs) error {
		client, err := kafka.Connect()
		if err != nil {
			return err
		}
		return client.CheckLogDirs(ctx, dirs, c.filter.Matches)
	}

	// A Snapshotter remembers what it has saved, which a rollback may have undone.
	var current atomic.Pointer[cluster.Snapshotter]
	opts.OnRollback = func() { current.Store(nil) }
	save := func(ctx context.Context) (int, error) {
		snapshotter := current.Load()
		if snapshotter == nil {
			client, err := kafka.Connect()
			if err != nil {
				return 0, err
			}
			snapshotter = cluster.NewSnapshotter(client, archive)
			current.Store(snapshotter)
		}
		return snapshotter.Save(ctx, c.filter.Matches)
	}
	opts.Chores = append(opts.Chores, sidecar.Chore{Name: "snapshot", Every: c.snapshotInterval, Do: func(ctx context.Context) error {
		saved, err := save(ctx)
		if saved > 0 {
			log.Debug("saved topic configs and group offsets", "topics", saved)
		}
		if err != nil {
			observed.SnapshotErrors.Inc()
		}
		return err
	}})
}
