package main

import (
	"context"
	"math"
	"runtime/debug"

	"github.com/spf13/cobra"

	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/internal/consume"
	"github.com/tierlog/tierlog/internal/exit"
	"github.com/tierlog/tierlog/internal/metrics"
	"github.com/tierlog/tierlog/internal/setting"
	"github.com/tierlog/tierlog/tier"
)

type consumeCommand struct {
	*app
	archive   archiveFlags
	logDirs   logDirFlags
	options   consume.Options
	partition int32
	isolation string
	search    searchFlags
	stats     bool
}

func newConsumeCommand(a *app) *cobra.Command {
	c := &consumeCommand{app: a, isolation: record.ReadCommitted.String(), options: consume.Options{Format: consume.Value, Sort: consume.ByPartition}}
	c.archive.Options.CacheBytes, c.archive.Options.ReadAheadBytes = 16<<20, boundedReadAhead
	cmd := &cobra.Command{
		Use:   "consume",
		Short: "Print a topic's records",
		Long: `Print a topic's records from the archive, from the earliest to the end.

With --log-dir it continues into the broker's replicas, up to their last
checkpointed high watermark, and --archive is optional. Without --archive, only
the partitions in the log directories are read.

--since and --until select by each record's own timestamp, and read only what can
have such a record. --key, --header and --grep filter. A record must meet them all.
A search ends by saying on stderr what it read; finding nothing is no failure.

Without --partition it prints one partition after the other, unless --sort says
otherwise. With --follow it prints them as they come, and reads a new partition
from its beginning or from --time.

It warns on stderr, continues, and exits with status 3 if offsets were deleted
before they were archived, if a partition was never archived, if an object has
records past the end of the manifest, as when an older manifest was put back, or
if the topic is deleted and re-created during --follow, which stays on the old topic.

At the end it warns of an open transaction that hides records.

While the store is down it retries: for --s3-retry, or with --follow for ever.`,
		Example: `  tierlog consume --archive ./archive -t orders -p 0 -o 100 -c 5
  tierlog consume --archive s3://backups/kafka -t orders \
      --time 2026-01-15T10:00:00Z --format json
  tierlog consume --archive s3://backups/kafka -t orders --key order-211 \
      --since 2026-01-13T10:00Z --until 2026-01-13T11:00Z --format jsonl
  tierlog consume --archive ./archive --log-dir /var/lib/kafka -t orders --follow`,
		Args: noArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return c.run(cmd.Context()) },
	}
	flags := cmd.Flags()
	c.archive.register(flags)
	c.logDirs.register(cmd)
	flags.StringVarP(&c.options.Topic, "topic", "t", "", "the topic's `name`")
	flags.StringVar(&c.options.TopicID, "topic-id", "", "the topic's `id`, if it was deleted and re-created")
	flags.VarP(setting.Int(&c.partition, 0, math.MaxInt32), "partition", "p", "read only this partition (default all)")
	flags.FuncP("offset", "o", "start at this `offset`, at beginning or end, or with -N at N before the end", c.options.Start.Set)
	flags.Var(setting.Time(&c.options.Start.Time), "time", "start at this time: RFC 3339, a date or epoch milliseconds; UTC unless it has a zone")
	flags.VarP(setting.Int(&c.options.Count, 1, math.MaxInt64), "count", "c", "stop after printing this many records in all")
	flags.BoolVar(&c.options.Follow, "follow", false, "at the end, wait for more records")
	flags.Var(setting.Enum(&c.isolation, record.ReadCommitted.String(), record.ReadUncommitted.String()), "isolation", "isolation `level`: read_committed or read_uncommitted")
	flags.Var(setting.Enum((*string)(&c.options.Format), "value", "json", "jsonl"), "format", "the `form` of each line: value, or the whole record as jsonl, in text, or as json, in base64")
	flags.Var(setting.Enum((*string)(&c.options.Sort), "partition", "time", "none"), "sort", "the `order` of the partitions' records: partition, time to merge them, or none, which is fastest")
	c.search.register(flags)
	flags.Var(setting.Int(&c.options.Superseded, 1, math.MaxInt32), "superseded", "read the records that an unclean election replaced, by their `number` in tierlog ls")
	flags.Var(setting.Size(&c.archive.Options.CacheBytes), "cache-bytes", "memory for cached indexes and blocks")
	flags.BoolVar(&c.stats, "stats", false, "at the end, print requests, bytes and cache hits on stderr")
	setting.Exclusive(cmd, "offset", "time")
	return cmd
}

func (c *consumeCommand) run(ctx context.Context) error {
	if c.options.Topic == "" {
		return exit.Usagef("--topic is required: tierlog ls lists the archive's topics")
	}
	if err := checkTopicFlags(c.options.Topic, c.options.TopicID); err != nil {
		return err
	}
	if origin := c.settings.SharedOrigin("partition"); origin != "" {
		c.say("only partition %d is read, because of %s", c.partition, origin)
	}
	for _, flag := range []string{"topic-id", "offset", "time", "count", "superseded", "since", "until", "end-offset", "key", "header", "grep"} {
		if origin := c.settings.SharedOrigin(flag); origin != "" {
			c.say("%s limits which records are read", origin)
		}
	}
	if err := c.search.apply(c.settings, &c.options); err != nil {
		return err
	}
	if c.archive.Options.CacheBytes == 0 {
		return exit.Usagef("--cache-bytes must be more than 0")
	}
	isolation, err := record.ParseIsolation(c.isolation)
	if err != nil {
		return err
	}
	defer debug.SetGCPercent(debug.SetGCPercent(bufferedGCPercent))
	if c.options.Follow {
		c.archive.Options.RetryFor = tier.RetryForever
	}
	registry := metrics.New()
	var archive *tier.Archive
	switch {
	case c.options.Superseded > 0 && c.logDirs.given():
		return exit.Usagef("--superseded reads the archive alone: leave out --log-dir and --broker-config")
	case !c.logDirs.given():
		archive, err = c.archive.openExisting(ctx, c.app, registry.Layer)
	case c.archive.Archive != "":
		archive, err = c.archive.open(ctx, c.app, registry.Layer)
	}
	if err != nil {
		return err
	}
	if archive != nil {
		defer archive.Close()
	}
	opts := c.options
	opts.Archive, opts.Isolation, opts.Out, opts.Progress, opts.Warn = archive, isolation, c.stdout, c.stderr, c.say
	if c.settings.Origin("partition") != "" {
		opts.Partition = &c.partition
	}
	opts.Dirs, err = c.logDirs.openIfGiven()
	if err != nil {
		return err
	}
	consumer, err := consume.Open(ctx, opts)
	if err != nil {
		return err
	}
	incomplete, err := consumer.Print(ctx)
	if c.stats && archive != nil {
		cache := archive.Stats()
		requests, bytes := registry.Reads()
		c.say("requests=%d bytes=%d cache_hits=%d cache_misses=%d", requests, bytes, cache.CacheHits, cache.CacheMisses)
	}
	if incomplete {
		return withStatus(exit.Partial, err)
	}
	return err
}
