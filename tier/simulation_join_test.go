package tier_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"
	"time"

	"github.com/tierlog/tierlog/engine/logdir"
	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/tier"
	"github.com/tierlog/tierlog/tier/internal/archive"
)

// replicaReader reads a replica as logdir's Reader does, up to its high watermark.
// Only its cursors notice an election, so a join gets no help that engine's logs
// would not give.
type replicaReader struct {
	record.Reader // for the methods that a test must not call
	*replica
}

// committed returns the log start, the high watermark and the batches between them.
func (r replicaReader) committed() (start, end int64, batches []record.Batch) {
	r.change(func() {
		start, end = r.state.LogStart, r.watermark
		if end < 0 {
			end = r.end
		}
		batches = slices.DeleteFunc(slices.Concat(r.segments...), func(b record.Batch) bool { return b.NextOffset() > end })
	})
	return start, max(start, end), batches
}

// contradicts reports whether the replica holds another batch in place of b.
func (r replicaReader) contradicts(b record.Batch) bool {
	_, _, batches := r.committed()
	return slices.ContainsFunc(batches, func(own record.Batch) bool {
		return own.BaseOffset() <= b.LastOffset() && b.LastOffset() <= own.LastOffset() && idOf(own) != idOf(b)
	})
}

func (r replicaReader) Offsets(context.Context) (record.Offsets, error) {
	start, end, _ := r.committed()
	return record.Offsets{Start: start, LastStable: end, HighWatermark: end, End: end}, nil
}

func (replicaReader) Aborted(context.Context, int64, int64) ([]record.AbortedTxn, error) {
	return nil, nil
}

func (r replicaReader) Wait(ctx context.Context, offset int64) error {
	for {
		if _, end, _ := r.committed(); end > offset {
			return nil
		}
		if err := archive.Sleep(ctx, 100*time.Millisecond); err != nil {
			return err
		}
	}
}

func (r replicaReader) Read(_ context.Context, offset int64) (record.Cursor, error) {
	c := &replicaCursor{reader: r, next: offset}
	if _, err := c.remaining(); err != nil {
		return nil, err
	}
	return c, nil
}

type replicaCursor struct {
	reader replicaReader
	next   int64
	last   record.Batch
}

func (c *replicaCursor) remaining() ([]record.Batch, error) {
	start, end, batches := c.reader.committed()
	if c.next < start || c.next > end {
		return nil, fmt.Errorf("%w: offset %d of a replica", record.ErrOutOfRange, c.next)
	}
	if c.last != nil && c.reader.contradicts(c.last) {
		return nil, logdir.ErrChanged
	}
	return slices.DeleteFunc(batches, func(b record.Batch) bool { return b.NextOffset() <= c.next }), nil
}

func (c *replicaCursor) Next(context.Context) (record.Batch, error) {
	batches, err := c.remaining()
	if err != nil {
		return nil, err
	}
	if len(batches) == 0 {
		return nil, io.EOF
	}
	c.last, c.next = batches[0], batches[0].NextOffset()
	return c.last, nil
}

func (*replicaCursor) Close() error { return nil }

// readJoined reads the archive and a fourth replica as one log, slowly, while that
// replica follows the leader and loses its oldest records.
func (w *world) readJoined(a *tier.Archive) {
	local, every, keep := replicaReader{replica: newReplica()}, 1+w.intN(3), 1+w.intN(6)
	var readers sync.WaitGroup
	defer readers.Wait()
	for range 6 {
		readers.Go(func() {
			w.pause(250 * time.Millisecond)
			p, err := a.Partition(w.t.Context(), w.id)
			if err == nil {
				err = w.walkJoined(tier.Join(p, local), local)
			}
			// A read may be overtaken by a prune, an election or an older manifest, if it says so.
			if !errors.Is(err, record.ErrOutOfRange) {
				w.allowed("a joined read", err)
			}
		})
	}
	for range 12 {
		w.pause(40 * time.Millisecond)
		w.locked(func() { w.follow(local.replica, every, keep, 0) })
	}
}

// walkJoined fails the test if a read passes over offsets without reporting a gap,
// goes on in another history than it began in, or ends before the replica does.
func (w *world) walkJoined(joined record.Reader, local replicaReader) error {
	ctx := w.t.Context()
	offsets, err := joined.Offsets(ctx)
	if err != nil {
		return err
	}
	cursor, err := joined.Read(ctx, offsets.Start)
	if err != nil {
		return err
	}
	defer cursor.Close()
	var last record.Batch
	// A slow reader is still in the archive when an election reaches it.
	pace := time.Duration(1+w.intN(80)) * time.Millisecond
	for next, ends := offsets.Start, 0; ends < 3; {
		w.pause(pace)
		before, err := joined.Offsets(ctx)
		if err != nil {
			return err
		}
		replaced := last != nil && local.contradicts(last)
		batch, err := cursor.Next(ctx)
		gap, isGap := errors.AsType[*record.GapError](err)
		switch {
		case isGap && gap.From == next:
			next, last = gap.To, nil
		case isGap:
			return fmt.Errorf("wanted offset %d, got a gap at %d", next, gap.From)
		case errors.Is(err, io.EOF):
			ends++
			if after, err := joined.Offsets(ctx); err == nil && before.End == after.End && next < after.End {
				w.failf("a joined read ended at %d of %d", next, after.End)
			}
		case err != nil:
			return err
		case batch.BaseOffset() > next || batch.NextOffset() <= next:
			return fmt.Errorf("wanted offset %d, got a batch at %d", next, batch.BaseOffset())
		case last != nil && (batch.LeaderEpoch() < last.LeaderEpoch() || replaced && local.holds(batch) && local.contradicts(last)):
			return fmt.Errorf("batch %v does not follow %v in any history", idOf(batch), idOf(last))
		default:
			w.note("joined read", next < local.logStart() && local.logStart() <= batch.NextOffset())
			next, last = batch.NextOffset(), slices.Clone(batch)
		}
	}
	return nil
}

func (r replicaReader) holds(b record.Batch) bool {
	_, _, batches := r.committed()
	return slices.ContainsFunc(batches, func(own record.Batch) bool { return idOf(own) == idOf(b) })
}

func (r replicaReader) logStart() int64 {
	start, _, _ := r.committed()
	return start
}
