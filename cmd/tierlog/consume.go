package main

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"runtime/debug"
	"sync"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/tierlog/tierlog/engine/logdir"
	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/internal/metrics"
	"github.com/tierlog/tierlog/internal/setting"
	"github.com/tierlog/tierlog/tier"
	"github.com/tierlog/tierlog/tier/bucket/retry"
)

type consumeCommand struct {
	*app
	archive           archiveFlags
	logDirs           logDirFlags
	topic, topicID    string
	partition         int32
	start             position
	count             int64
	superseded        int
	isolation, format string
	follow, stats     bool
}

func newConsumeCommand(a *app) *cobra.Command {
	c := &consumeCommand{app: a, isolation: record.ReadCommitted.String(), format: "value"}
	c.archive.options.CacheBytes = 16 << 20
	cmd := &cobra.Command{
		Use:   "consume",
		Short: "Print a topic's records",
		Long: `Print a topic's records from the archive, from the earliest to the end.

With --log-dir it goes on into what the log directory holds, up to the high
watermark last written down there; --archive is then optional. Without it, only
the partitions in that directory are read.

Without --partition it reads each partition in turn. With --follow it reads them
all at once, and any that is added later from its beginning, or from --time.
Offsets that were lost before they were archived, and partitions that were never
archived, are named on stderr; reading goes on, and the exit status is 3.

At the end it names an open transaction that hides records, and an object that
goes on past the manifest, as when an older manifest was put back. The latter
gives exit status 3 once it is an hour old. So does a topic that is made again
under --follow, which keeps to the old one.

While the store is down it waits: for --s3-retry, or with --follow for ever.`,
		Example: `  tierlog consume --archive ./archive -t orders -p 0 -o 100 -c 5
  tierlog consume --archive s3://backups/kafka -t orders \
      --time 2026-01-15T10:00:00Z --format json
  tierlog consume --archive ./archive --log-dir /var/lib/kafka -t orders --follow`,
		Args: noArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return c.run(cmd.Context()) },
	}
	flags := cmd.Flags()
	c.archive.register(flags)
	c.logDirs.register(cmd)
	flags.StringVarP(&c.topic, "topic", "t", "", "the topic's `name`")
	flags.StringVar(&c.topicID, "topic-id", "", "the topic's `id`, if it was deleted and made again")
	flags.VarP(setting.Int(&c.partition, 0, math.MaxInt32), "partition", "p", "read only this partition (default all)")
	flags.VarP(&c.start, "offset", "o", "start at this offset, at beginning or end, or with -N at N before the end")
	flags.Var(setting.Time(&c.start.time), "time", "start at this time: RFC 3339, a date or epoch milliseconds; UTC unless it has a zone")
	flags.VarP(setting.Int(&c.count, 1, math.MaxInt64), "count", "c", "stop after this many records in all")
	flags.BoolVar(&c.follow, "follow", false, "at the end, wait for more records")
	flags.Var(setting.Enum(&c.isolation, record.ReadCommitted.String(), record.ReadUncommitted.String()), "isolation", "isolation `level`: read_committed or read_uncommitted")
	flags.Var(setting.Enum(&c.format, "value", "json"), "format", "the `form` of each line: value, or json for the whole record in base64")
	flags.Var(setting.Int(&c.superseded, 1, math.MaxInt32), "superseded", "read what an unclean election replaced, by its `number` in tierlog ls")
	flags.Var(setting.Size(&c.archive.options.CacheBytes), "cache-bytes", "memory for cached indexes and blocks")
	flags.BoolVar(&c.stats, "stats", false, "at the end, print requests, bytes and cache hits on stderr")
	setting.Exclusive(cmd, "offset", "time")
	return cmd
}

// stream is a partition to print, wherever it is stored.
type stream struct {
	id     tier.PartitionID
	reader record.Reader
	from   int64
	// replica is nil unless a log directory has the partition.
	replica *logdir.Partition
	// archived is nil unless the archive has it.
	archived *tier.Partition
}

func (c *consumeCommand) run(ctx context.Context) error {
	if c.topic == "" {
		return usagef("--topic is required: tierlog ls lists the archive's topics")
	}
	if err := checkTopicFlags(c.topic, c.topicID); err != nil {
		return err
	}
	if origin := c.settings.SharedOrigin("partition"); origin != "" {
		c.say("only partition %d is read, because of %s", c.partition, origin)
	}
	if c.archive.options.CacheBytes == 0 {
		return usagef("--cache-bytes must be more than 0")
	}
	isolation, err := record.ParseIsolation(c.isolation)
	if err != nil {
		return err
	}
	// Most of the heap is buffers, which are quick to collect around. By default the
	// collector would let it grow to twice the read-ahead.
	defer debug.SetGCPercent(debug.SetGCPercent(25))
	if c.follow {
		c.archive.retryFor = retry.Forever
	}
	registry := metrics.New()
	var archive *tier.Archive
	switch {
	case c.superseded > 0 && c.logDirs.given():
		return usagef("--superseded reads the archive alone: leave out --log-dir and --broker-config")
	case !c.logDirs.given():
		archive, err = c.archive.openExisting(ctx, c.app, registry.Layer)
	case c.archive.location != "":
		archive, err = c.archive.open(ctx, c.app, registry.Layer)
	}
	if err != nil {
		return err
	}
	if archive != nil {
		defer archive.Close()
	}
	out := &recordPrinter{app: c.app, out: bufio.NewWriterSize(c.stdout, 256<<10), json: c.format == "json", left: cmp.Or(c.count, math.MaxInt64)}
	streams, err := c.openStreams(ctx, archive, isolation, out)
	if err != nil {
		return err
	}
	err = c.print(ctx, archive, streams, isolation, out)
	if c.stats && archive != nil {
		cache := archive.Stats()
		requests, bytes := registry.Reads()
		c.say("requests=%d bytes=%d cache_hits=%d cache_misses=%d", requests, bytes, cache.CacheHits, cache.CacheMisses)
	}
	return err
}

// openStreams finds every starting offset before anything is printed, and tells out
// of the partitions that are missing. archive may be nil.
func (c *consumeCommand) openStreams(ctx context.Context, archive *tier.Archive, isolation record.Isolation, out *recordPrinter) ([]stream, error) {
	local, err := c.findLocal(ctx)
	if err != nil {
		return nil, err
	}
	topicID, numbers, err := c.choosePartitions(ctx, archive, local)
	if err != nil {
		return nil, err
	}
	// A follower keeps to this history, even if the topic is made again.
	c.topicID = topicID
	if c.superseded > 0 && len(numbers) > 1 {
		return nil, usagef("--superseded needs --partition")
	}
	if highest := len(numbers) - 1; archive == nil && !c.onePartition() && int(numbers[highest]) > highest {
		c.say("the log directories hold only partitions %v of topic %q: give --archive too, or read the others on their brokers", numbers, c.topic)
	}
	streams, errs := make([]stream, len(numbers)), make([]error, len(numbers))
	var loads errgroup.Group
	loads.SetLimit(manifestLoads)
	for i, number := range numbers {
		loads.Go(func() error {
			streams[i], errs[i] = c.openStream(ctx, archive, local, tier.PartitionID{Topic: c.topic, TopicID: topicID, Partition: number}, c.start, isolation)
			return nil
		})
	}
	// The lowest partition's error, so that the same mistake gives the same message.
	err = cmp.Or(loads.Wait(), cmp.Or(errs...))
	for i := 0; err == nil && i < len(streams); i++ {
		err = c.warnPastWatermark(ctx, streams[i])
	}
	switch {
	case err == nil && !c.onePartition():
		missing, err := c.findMissing(ctx, archive, local)
		out.noteMissing(c.topic, missing, err)
	case notArchived(err) && c.onePartition():
		// If the search fails too, the first error says enough.
		if missing, _ := c.findMissing(ctx, archive, local); len(missing) > 0 {
			out.noteMissing(c.topic, missing, nil)
			return nil, nil
		}
	}
	return streams, err
}

func (c *consumeCommand) print(ctx context.Context, archive *tier.Archive, streams []stream, isolation record.Isolation, out *recordPrinter) error {
	// The first reason to stop, from any stream, is the outcome.
	readCtx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	opts := record.ReadOptions{Isolation: isolation, Follow: c.follow, Idle: func() {
		if err := out.flush(); err != nil {
			stop(err)
		}
	}}
	var finished []finishedStream
	var partial bool
	if c.follow {
		partial = c.followAll(readCtx, stop, archive, streams, opts, out)
	} else {
		finished = readInOrder(readCtx, stop, streams, opts, out)
	}

	err := context.Cause(readCtx)
	reachedEnd := err == nil
	// A signal is the ordinary end of following.
	if errors.Is(err, errEnough) || (c.follow && ctx.Err() != nil) {
		err = nil
	}
	err = cmp.Or(err, out.flush())
	if err == nil && isolation == record.ReadCommitted {
		for _, s := range finished {
			c.sayOpenTransaction(s)
		}
	}
	if err == nil && reachedEnd && c.sayOnlyCopies(ctx, finished) {
		partial = true
	}
	if partial || out.sawGap || out.unchecked || len(out.missing) > 0 {
		return withStatus(exitPartial, err)
	}
	return err
}

// readInOrder prints one stream after the other, and returns those that it read to their end.
func readInOrder(ctx context.Context, stop context.CancelCauseFunc, streams []stream, opts record.ReadOptions, out *recordPrinter) (finished []finishedStream) {
	for _, s := range streams {
		offsets, err := s.reader.Offsets(ctx)
		if err != nil {
			stop(fmt.Errorf("%s: %w", s.id, err))
		} else if err := out.copy(ctx, s, opts); err != nil {
			stop(err)
		}
		if ctx.Err() != nil {
			break
		}
		finished = append(finished, finishedStream{s, offsets})
	}
	return finished
}

// followAll prints all streams at once, and those of partitions that are added, until
// ctx ends. It says whether the topic was deleted and made again meanwhile.
func (c *consumeCommand) followAll(ctx context.Context, stop context.CancelCauseFunc, archive *tier.Archive, streams []stream, opts record.ReadOptions, out *recordPrinter) (recreated bool) {
	var followers sync.WaitGroup
	follow := func(s stream) {
		followers.Go(func() {
			if err := out.copy(ctx, s, opts); err != nil {
				stop(err)
			}
		})
	}
	for _, s := range streams {
		follow(s)
	}
	if archive != nil && c.settings.Origin("topic-id") == "" {
		followers.Go(func() { recreated = c.watchRecreated(ctx, archive, streams, out) })
	}
	if (!c.onePartition() || len(streams) == 0) && c.superseded == 0 {
		if archive != nil {
			followers.Go(func() { c.watchMissing(ctx, archive, out) })
		}
		warn := func(err error) { out.say("cannot look for new partitions, and will try again: %s", explain(err)) }
		stop(c.watchPartitions(ctx, archive, streams, opts.Isolation, warn, func(s stream) {
			out.noteFound(s.id)
			follow(s)
		}))
	}
	followers.Wait()
	return recreated
}
