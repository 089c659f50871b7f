// Package produce appends lines of text to a partition as records, and says
// exactly which lines were stored, however it ends.
package produce

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/tierlog/tierlog/engine"
	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/tier"
)

// Options say where the records go, and how the lines are read.
type Options struct {
	LogDir, Topic string
	Partition     int32
	// Archive, if set, gets the whole log before Run returns.
	Archive *tier.Archive
	Adopt   bool

	// ParseJSON, if set, reads a line as a whole record. Otherwise a line is a record's value.
	ParseJSON func(line []byte, r *record.Record) error
	// MaxBatchBytes limits a batch before it is compressed.
	MaxBatchBytes, SegmentBytes int64
	Codec                       record.Codec
	Sync                        engine.SyncPolicy
}

// appender is an engine.Log or a tier.Log.
type appender interface {
	AppendBatches(ctx context.Context, data []byte) (int64, error)
	Close() error
}

// Run appends a record for each line of in, and returns a summary of what was
// stored. An error ends with that summary too.
func Run(ctx context.Context, in io.Reader, opts Options) (string, error) {
	in, err := opts.checkFile(ctx, in)
	if err != nil {
		return "", fmt.Errorf("%w; nothing was stored", err)
	}
	log, err := openLog(ctx, opts)
	if err != nil {
		return "", err
	}
	b := &batcher{log: log, codec: opts.Codec, limit: int(min(opts.MaxBatchBytes, opts.SegmentBytes) / 2)}
	// Flush before each read, which may block, so that no line waits for the next.
	flushThenRead := readerFunc(func(p []byte) (int, error) {
		if err := b.flush(ctx); err != nil {
			return 0, err
		}
		return readOrCancel(ctx, in, p)
	})
	err = opts.scan(flushThenRead, func(r lineRecord) error { return b.add(ctx, r) })
	err = cmp.Or(b.flush(ctx), err)
	if err != nil && ctx.Err() != nil {
		err = errors.New("interrupted")
	}

	summary := b.summary(tier.PartitionID{Topic: opts.Topic, Partition: opts.Partition})
	if tiered, ok := log.(*tier.Log); ok {
		if flushErr := tiered.Flush(ctx); flushErr == nil {
			summary += "; the log is archived"
		} else {
			summary += "; the log is not all archived: run produce again with no input"
			err = cmp.Or(err, flushErr)
		}
	}
	if closeErr := log.Close(); closeErr != nil {
		summary += "; the log did not close cleanly, so what was not synced may be lost"
		err = errors.Join(err, closeErr)
	}
	if err != nil {
		return "", fmt.Errorf("%w; %s", err, summary)
	}
	return summary, nil
}

func openLog(ctx context.Context, opts Options) (appender, error) {
	// scan enforces MaxBatchBytes. The engine must not, since a codec can make a batch longer.
	local := engine.Options{SegmentBytes: opts.SegmentBytes, Sync: opts.Sync, MaxBatchBytes: record.MaxBatchSize}
	if opts.Archive == nil {
		return engine.Open(ctx, opts.LogDir, opts.Topic, opts.Partition, local)
	}
	// A background failure needs no report: if it lasts, the final Flush returns it.
	return opts.Archive.OpenLog(ctx, opts.LogDir, opts.Topic, opts.Partition, tier.LogOptions{Engine: local, Adopt: opts.Adopt})
}
