package main

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"log/slog"
	"net"
	"time"

	"github.com/spf13/cobra"

	"github.com/tierlog/tierlog/internal/exit"
	"github.com/tierlog/tierlog/internal/metrics"
	"github.com/tierlog/tierlog/internal/prune"
	"github.com/tierlog/tierlog/internal/setting"
	"github.com/tierlog/tierlog/internal/sidecar"
	"github.com/tierlog/tierlog/tier"
)

const (
	// sidecarSlice keeps one partition's backlog from holding up the others.
	sidecarSlice = 30 * time.Second
	// sidecarPatience covers an orderly election. A partition that takes longer is left to the next pass.
	sidecarPatience = 2 * time.Second
	// sidecarCache is small, since a sidecar reads only indexes and manifest pages.
	sidecarCache = 8 << 20
)

type sidecarCommand struct {
	*app
	passFlags
	loop             sidecar.Options
	listen, logLevel string
}

func newSidecarCommand(a *app) *cobra.Command {
	c := &sidecarCommand{app: a, logLevel: "info"}
	c.loop = sidecar.Options{Interval: 10 * time.Second, DrainTimeout: 25 * time.Second, SnapshotInterval: 5 * time.Minute, PruneInterval: time.Hour}
	c.options.Active, c.options.MaxLag, c.options.Lease, c.options.Slice = true, 15*time.Minute, tier.DefaultLease, sidecarSlice
	c.options.Recheck, c.network.Patience = 15*time.Minute, sidecarPatience
	c.archive.Options.CacheBytes, c.archive.Options.ReadAheadBytes = sidecarCache, sidecarCache
	cmd := &cobra.Command{
		Use:   "sidecar",
		Short: "Keep archiving a broker's log directories, or a cluster",
		Long: `Run the offload pass in a loop on a broker's machine. The broker's files are only
read. Run a sidecar for every broker: they coordinate through the archive alone.
With --source cluster it runs anywhere, and fetches every partition from
--bootstrap-server. Several such instances share the work.

It exits only for a malformed setting. It logs any other failure, and tries again.
It logs JSON on stderr, and serves /metrics, /-/healthy and /-/ready. It deletes
nothing from the archive unless the file that --config names has prune-rules. With
--bootstrap-server it trims the topics that "tierlog tier" has made tiered.

On SIGTERM it archives what is left, within --drain-timeout. The exit status is 3
if it could not.`,
		Example: `  tierlog sidecar --log-dir /var/lib/kafka --archive s3://backups/kafka
  tierlog sidecar --broker-config /etc/kafka/server.properties \
      --archive s3://backups/kafka --max-lag 5m --bandwidth 50MiB
  tierlog sidecar --source cluster --bootstrap-server kafka:9092 \
      --archive s3://backups/kafka`,
		Args: noArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return c.run(cmd.Context()) },
	}
	c.archive.noRetry = true // it reports an outage, and has a backoff of its own
	c.register(cmd)
	flags := cmd.Flags()
	flags.Var(setting.Duration(&c.loop.Interval), "interval", "the pause between passes")
	flags.Var(setting.Duration(&c.options.Lease), "lease", "take over a partition from a replica that has made no progress for this long")
	flags.Var(setting.Duration(&c.options.Recheck), "recheck-interval", "how often to read every manifest again, to notice an archive that was rolled back or emptied")
	flags.Var(setting.Duration(&c.loop.DrainTimeout), "drain-timeout", "how long to keep archiving after SIGTERM")
	flags.Var(setting.Duration(&c.loop.SnapshotInterval), "snapshot-interval", "how often to save topic configs and group offsets, with --bootstrap-server")
	flags.Var(setting.Duration(&c.loop.PruneInterval), "prune-interval", "how often to apply the config file's prune-rules, if it has any")
	flags.StringVar(&c.listen, "metrics-listen", "127.0.0.1:9464", "the `address` for metrics and probes, or off")
	flags.Var(setting.Enum(&c.logLevel, "debug", "info", "warn", "error"), "log-level", "the lowest `level` to log: debug, info, warn or error")
	return cmd
}

func (c *sidecarCommand) check() error {
	switch _, _, err := net.SplitHostPort(c.listen); {
	case err != nil && !isOff(c.listen):
		return exit.Usagef("--metrics-listen %q is not an address: use host:port, :9464 for every interface, or off", c.listen)
	case c.loop.Interval == 0:
		return exit.Usagef("--interval must be more than 0")
	case c.options.Recheck == 0:
		return exit.Usagef("--recheck-interval must be more than 0")
	case c.loop.SnapshotInterval == 0:
		return exit.Usagef("--snapshot-interval must be more than 0")
	case c.loop.PruneInterval == 0:
		return exit.Usagef("--prune-interval must be more than 0")
	}
	return nil
}

func (c *sidecarCommand) run(ctx context.Context) error {
	if err := cmp.Or(c.check(), c.checkSource(c.settings)); err != nil {
		return err
	}
	// Only a usage error ends the sidecar. A file that cannot be read yet is retried.
	if _, err := c.paths(); exit.StatusOf(err) == exit.Usage {
		return err
	}
	defer c.holdHeap()()
	registry, opts := metrics.New(), c.loop
	opts.Job, opts.LogDirs = c.job(c.app, registry), c.paths
	if opts.Kafka != nil {
		defer opts.Kafka.Close()
		_, err := opts.Kafka.Connect()
		if _, unreadable := errors.AsType[*fs.PathError](err); err != nil && !unreadable {
			return exit.Usagef("%w", err)
		}
	}
	pruneJob, err := prune.NewSidecarJob(c.settings, c.filter)
	var level slog.Level
	if err := cmp.Or(err, level.UnmarshalText([]byte(c.logLevel))); err != nil {
		return err
	}
	opts.Prune, opts.Log = pruneJob, slog.New(slog.NewJSONHandler(c.stderr, &slog.HandlerOptions{Level: level}))
	opts.Location, opts.Registry = c.archive.Archive, registry
	c.archive.OnWarning = func(err error) { opts.Log.Warn(err.Error()) }
	opts.Open = func() (*tier.Archive, error) {
		archive, err := c.open(ctx, c.app, registry)
		if unreadable, ok := errors.AsType[*fs.PathError](err); ok && unreadable.Path == c.archive.Keyring {
			return nil, errors.New(err.Error()) // no longer a usage error, so it is retried
		}
		return archive, err
	}
	if !isOff(c.listen) {
		opts.Listen = c.listen
	}
	return sidecar.Run(ctx, opts)
}
