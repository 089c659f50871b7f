package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/tierlog/tierlog/engine"
	"github.com/tierlog/tierlog/engine/logdir"
	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/internal/human"
	"github.com/tierlog/tierlog/internal/setting"
	"github.com/tierlog/tierlog/tier"
)

type produceCommand struct {
	*app
	archive                     archiveFlags
	logDir, topic               string
	partition                   int32
	segmentBytes, maxBatchBytes int64
	format, compression, sync   string
	adopt                       bool
}

func newProduceCommand(a *app) *cobra.Command {
	c := &produceCommand{app: a, segmentBytes: 1 << 30, maxBatchBytes: 1 << 20, format: "value", compression: "none", sync: "always"}
	cmd := &cobra.Command{
		Use:   "produce",
		Short: "Append standard input's lines to a log",
		Long: `Append a record for each line of standard input to a partition in a log
directory, which is made if need be. No broker may be running on it.

A line is the record's value, or with --format json what consume prints; its
topic, partition and offset are ignored. A bad line ends the command, and only
the lines before it are stored. A file is checked first, so none of it is.

With --archive, all that the log holds is archived before the command ends.`,
		Example: `  tierlog produce --log-dir ./data -t events < events.txt
  tierlog consume --archive ./archive -t orders -p 0 --format json |
      tierlog produce --log-dir ./data -t copy --format json`,
		Args: noArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return c.run(cmd.Context()) },
	}
	flags := cmd.Flags()
	c.archive.registerWriter(flags)
	flags.StringVar(&c.logDir, "log-dir", "", "the log `directory` to write in")
	flags.StringVarP(&c.topic, "topic", "t", "", "the topic's `name`")
	flags.VarP(setting.Int(&c.partition, 0, math.MaxInt32), "partition", "p", "the partition (default 0)")
	flags.Var(setting.Enum(&c.format, "value", "json"), "format", "the `form` of each line: value, or json for the whole record in base64")
	flags.Var(setting.Size(&c.segmentBytes), "segment-bytes", "begin a new segment at this size")
	flags.Var(setting.Size(&c.maxBatchBytes), "max-batch-bytes", "refuse a record that does not fit, uncompressed, in a batch of this size")
	flags.Var(setting.Enum(&c.compression, "none", "gzip", "snappy", "lz4", "zstd"), "compression", "the `codec`: none, gzip, snappy, lz4 or zstd")
	flags.Var(setting.Enum(&c.sync, "always", "interval", "never"), "sync", "`when` to sync before the end: always (each batch), interval or never")
	flags.BoolVar(&c.adopt, "adopt", false, "take over a partition that a broker or another writer has archived")
	return cmd
}

// appender is an engine.Log or a tier.Log.
type appender interface {
	AppendBatches(ctx context.Context, data []byte) (int64, error)
	Close() error
}

func (c *produceCommand) check() error {
	switch {
	case c.logDir == "":
		return usagef("--log-dir is required: give the directory to write in")
	case strings.HasPrefix(c.logDir, "~"):
		return usagef("--log-dir %s: only a shell expands ~, so write the whole path", c.logDir)
	case c.topic == "":
		return usagef("--topic is required")
	case c.segmentBytes < 1<<10 || c.segmentBytes > math.MaxInt32:
		return usagef("--segment-bytes must be at least 1 KiB, and less than 2 GiB")
	case c.maxBatchBytes < 1<<10 || c.maxBatchBytes > record.MaxBatchSize/2:
		return usagef("--max-batch-bytes must be between 1 KiB and %s", human.Size(record.MaxBatchSize/2))
	case c.adopt && c.archive.location == "":
		return usagef("--adopt needs --archive")
	}
	if err := logdir.CheckTopicName(c.topic); err != nil {
		return usagef("--topic: %w", err)
	}
	if c.archive.location == "" {
		return nil
	}
	return c.archive.checkOutside([]string{c.logDir})
}

func (c *produceCommand) run(ctx context.Context) error {
	if err := c.check(); err != nil {
		return err
	}
	format := lineFormat{json: c.format == "json", maxBatchBytes: int(c.maxBatchBytes)}
	in, err := checkFile(ctx, c.stdin, format)
	if err != nil {
		return fmt.Errorf("%w; nothing was stored", err)
	}
	opts := c.engineOptions()
	if c.archive.location == "" {
		log, err := engine.Open(ctx, c.logDir, c.topic, c.partition, opts)
		if err != nil {
			return err
		}
		return c.write(ctx, in, format, log, nil)
	}
	archive, err := c.archive.open(ctx, c.app)
	if err != nil {
		return err
	}
	defer archive.Close()
	// Background failures need no report: the flush at the end meets any that last.
	log, err := archive.OpenLog(ctx, c.logDir, c.topic, c.partition, tier.LogOptions{Engine: opts, Adopt: c.adopt, OnError: func(error) {}})
	if err != nil {
		return err
	}
	return c.write(ctx, in, format, log, log.Flush)
}

func (c *produceCommand) engineOptions() engine.Options {
	return engine.Options{
		SegmentBytes: c.segmentBytes,
		Sync:         map[string]engine.SyncPolicy{"always": engine.SyncAlways, "interval": engine.SyncInterval, "never": engine.SyncNever}[c.sync],
		// Lines are measured here, before a codec can make them longer.
		MaxBatchBytes: record.MaxBatchSize,
	}
}

// write closes the log, and says what became of the input. flush may be nil.
func (c *produceCommand) write(ctx context.Context, in io.Reader, format lineFormat, log appender, flush func(context.Context) error) error {
	codec, _ := record.ParseCodec(c.compression) // the flag takes only codecs
	b := &batcher{log: log, codec: codec, limit: int(min(c.maxBatchBytes, c.segmentBytes) / 2)}
	// A batch ends where the input may block, so no line waits for the next.
	err := format.scan(readerFunc(func(p []byte) (int, error) {
		if err := b.flush(ctx); err != nil {
			return 0, err
		}
		return readOrCancel(ctx, in, p)
	}), func(r lineRecord) error { return b.add(ctx, r) })
	err = cmp.Or(b.flush(ctx), err)
	interrupted := err != nil && ctx.Err() != nil
	if interrupted {
		err = errors.New("interrupted")
	}

	outcome := b.stored(tier.PartitionID{Topic: c.topic, Partition: c.partition})
	if flush != nil {
		if flushErr := flush(ctx); flushErr == nil {
			outcome += "; the log is archived"
		} else {
			outcome += "; the log is not all archived: run produce again with no input"
			err = cmp.Or(err, flushErr)
		}
	}
	if closeErr := log.Close(); closeErr != nil {
		outcome += "; the log did not close cleanly, so what was not synced may be lost"
		err = errors.Join(err, closeErr)
	}
	if err != nil {
		return fmt.Errorf("%w; %s", err, outcome)
	}
	c.say("%s", outcome)
	return nil
}

// checkFile reads a regular file through, and returns the bytes that it checked.
// Any other input is returned as it is.
func checkFile(ctx context.Context, in io.Reader, format lineFormat) (io.Reader, error) {
	f, ok := in.(*os.File)
	if !ok {
		return in, nil
	}
	info, err := f.Stat()
	if err != nil || !info.Mode().IsRegular() || info.Size() == 0 {
		return in, err
	}
	start, err := f.Seek(0, io.SeekCurrent)
	if err != nil {
		return nil, err
	}
	if err := format.scan(f, func(lineRecord) error { return ctx.Err() }); err != nil {
		return nil, err
	}
	end, err := f.Seek(0, io.SeekCurrent)
	return io.NewSectionReader(f, start, end-start), err
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }

// readOrCancel abandons the read, and p with it, once ctx is done: nothing can
// interrupt a read of standard input, and the process is about to end.
func readOrCancel(ctx context.Context, in io.Reader, p []byte) (int, error) {
	var (
		n    int
		err  error
		done = make(chan struct{})
	)
	go func() {
		defer close(done)
		n, err = in.Read(p)
	}()
	select {
	case <-done:
		return n, err
	case <-ctx.Done():
		return 0, ctx.Err()
	}
}

// batcher gathers records into appends, and stores none after one has failed.
type batcher struct {
	log   appender
	codec record.Codec
	limit int

	encoder record.Encoder
	batch   []byte

	pending     []record.Record
	size        int
	pendingLine int64
	failure     error

	storedLine   int64
	first, count int64
}

func (b *batcher) add(ctx context.Context, r lineRecord) error {
	if b.size+r.size() > b.limit {
		if err := b.flush(ctx); err != nil {
			return err
		}
	}
	b.pending, b.size, b.pendingLine = append(b.pending, r.Record), b.size+r.size(), r.line
	return nil
}

func (b *batcher) flush(ctx context.Context) error {
	if b.failure != nil || len(b.pending) == 0 {
		return b.failure
	}
	// Append would take a timestamp of 0 to mean now.
	var first int64
	batch, err := b.encoder.AppendBatch(b.batch[:0], b.pending, record.BatchOptions{Codec: b.codec})
	if b.batch = batch; err == nil {
		// An append that is cancelled midway would leave its lines in doubt.
		first, err = b.log.AppendBatches(context.WithoutCancel(ctx), batch)
	}
	if err != nil {
		b.failure = fmt.Errorf("lines %d to %d could not be confirmed as stored: %w", b.storedLine+1, b.pendingLine, err)
		return b.failure
	}
	if b.count == 0 {
		b.first = first
	}
	b.count, b.storedLine = b.count+int64(len(b.pending)), b.pendingLine
	b.pending, b.size = b.pending[:0], 0
	return nil
}

func (b *batcher) stored(id tier.PartitionID) string {
	switch b.count {
	case 0:
		return "nothing was stored in " + id.String()
	case 1:
		return fmt.Sprintf("stored line %d in %s at offset %d", b.storedLine, id, b.first)
	}
	return fmt.Sprintf("stored lines 1 to %d in %s at offsets %d to %d", b.storedLine, id, b.first, b.first+b.count-1)
}
