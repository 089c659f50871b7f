package record

import (
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
)

// ReadOptions say what Records returns, and when it stops.
type ReadOptions struct {
	// Isolation is ReadCommitted by default.
	Isolation Isolation
	// Follow waits for more records at the end, until the context is done.
	Follow bool
	// Idle, if set, is called before Follow waits, so that a caller can flush.
	Idle func()
}

// Records yields what Kafka's consumer would return from that offset on. Unless
// it follows, it stops at the last stable offset, or for ReadUncommitted the high
// watermark, as of its start. A record is valid until the next is yielded.
//
// At lost offsets it yields a *GapError and, if the caller continues, resumes
// after them. Any other error ends the sequence.
func Records(ctx context.Context, r Reader, from int64, opts ReadOptions) iter.Seq2[Record, error] {
	return func(yield func(Record, error) bool) {
		c := consumer{reader: r, opts: opts, yield: yield, floor: from, aborts: abortFilter{reader: r}}
		if err := c.run(ctx); !errors.Is(err, errFinished) {
			yield(Record{}, err)
		}
	}
}

// errFinished ends a consumer that has reached its limit, or whose caller has stopped the loop.
var errFinished = errors.New("finished")

type consumer struct {
	reader  Reader
	opts    ReadOptions
	yield   func(Record, error) bool
	decoder Decoder
	aborts  abortFilter
	floor   int64 // no record below it is yielded
	limit   int64 // no record at or past it is yielded, until it rises
	// epoch is the last batch's leader epoch, or nil before the first.
	epoch *int32
}

// run always returns an error: errFinished if all went well.
func (c *consumer) run(ctx context.Context) error {
	offsets, err := c.reader.Offsets(ctx)
	if err != nil {
		return err
	}
	c.limit = c.opts.Isolation.limit(offsets)
	cursor, err := c.reader.Read(ctx, c.floor)
	if err != nil {
		return err
	}
	defer func() { _ = cursor.Close() }() // it has only read, so nothing is lost

	for next := c.floor; ; {
		if err := c.await(ctx, next); err != nil {
			return err
		}
		if err := ctx.Err(); err != nil {
			return err
		}
		batch, err := cursor.Next(ctx)
		if gap, ok := errors.AsType[*GapError](err); ok {
			next, err = max(next, gap.To), c.yieldGap(ctx, gap)
		} else if isEnd(err) {
			// Compaction or an unclean election has removed the last batches below the limit.
			err = c.lowerLimit(ctx, next)
			next = max(next, c.limit)
		} else if err == nil {
			next, err = max(next, batch.NextOffset()), c.yieldBatch(ctx, batch)
		}
		if err != nil {
			return err
		}
	}
}

// isEnd accepts only io.EOF itself: a dropped connection may wrap it, and must
// not read as the end of the log.
func isEnd(err error) bool {
	return err == io.EOF //nolint:errorlint // see above
}

// await returns nil once offset is below the limit.
func (c *consumer) await(ctx context.Context, offset int64) error {
	for offset >= c.limit {
		if !c.opts.Follow {
			return errFinished
		}
		offsets, err := c.reader.Offsets(ctx)
		if err != nil {
			return err
		}
		c.limit = c.opts.Isolation.limit(offsets)
		if offset < c.limit {
			break
		}
		if c.opts.Idle != nil {
			c.opts.Idle()
		}
		// While a transaction is open the high watermark is past offset already.
		// Only a marker can move the limit then, and a marker moves the watermark.
		if err := c.reader.Wait(ctx, max(offset, offsets.HighWatermark)); err != nil {
			return err
		}
	}
	return nil
}

// lowerLimit keeps the limit within a log that an unclean election has shortened.
// It fails if the log no longer reaches as far as has been read.
func (c *consumer) lowerLimit(ctx context.Context, reached int64) error {
	offsets, err := c.reader.Offsets(ctx)
	if err != nil {
		return err
	}
	if offsets.End < reached {
		return fmt.Errorf("%w: this read had reached offset %d, and the log now ends at %d", ErrOutOfRange, reached, offsets.End)
	}
	c.limit = min(c.limit, c.opts.Isolation.limit(offsets))
	return nil
}

// noteEpoch drops the cached aborted transactions and checks the limit again when the leader epoch
// changes: the new leader may have replaced the records that they describe.
func (c *consumer) noteEpoch(ctx context.Context, batch Batch) error {
	if c.epoch == nil {
		c.epoch = new(batch.LeaderEpoch())
	}
	if *c.epoch == batch.LeaderEpoch() {
		return nil
	}
	*c.epoch, c.aborts = batch.LeaderEpoch(), abortFilter{reader: c.reader}
	return c.lowerLimit(ctx, batch.BaseOffset()+1)
}

func (c *consumer) yieldGap(ctx context.Context, gap *GapError) error {
	if err := c.await(ctx, gap.From); err != nil {
		return err
	}
	c.floor = max(c.floor, gap.To)
	if !c.yield(Record{}, gap) {
		return errFinished
	}
	return nil
}

func (c *consumer) yieldBatch(ctx context.Context, batch Batch) error {
	if err := c.noteEpoch(ctx, batch); err != nil {
		return err
	}
	if batch.Control() || batch.Count() == 0 || batch.NextOffset() <= c.floor {
		return nil
	}
	// After a compacted hole the batch may be past the limit, where the outcome
	// of its transaction is not known yet.
	if err := c.await(ctx, max(c.floor, batch.BaseOffset())); err != nil {
		return err
	}
	if c.opts.Isolation != ReadUncommitted {
		if hidden, err := c.aborts.hides(ctx, batch, c.floor, c.limit); hidden || err != nil {
			return err
		}
	}
	for r, err := range c.decoder.Records(batch) {
		if err != nil {
			return err
		}
		if r.Offset < c.floor {
			continue
		}
		if err := c.await(ctx, r.Offset); err != nil {
			return err
		}
		if !c.yield(r, nil) {
			return errFinished
		}
	}
	return nil
}
