package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/tierlog/tierlog/engine/internal/segment"
	"github.com/tierlog/tierlog/engine/internal/vfs"
	"github.com/tierlog/tierlog/engine/record"
)

var _ record.Reader = (*Log)(nil)

// Offsets implements record.Reader.
func (l *Log) Offsets(context.Context) (record.Offsets, error) {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return record.Offsets{
		Start: l.start, LastStable: max(l.start, l.txns.lastStable(l.highWatermark)),
		HighWatermark: l.highWatermark, End: l.index.End,
	}, l.readErr
}

// checkOffset needs l.mu.
func (l *Log) checkOffset(offset int64) error {
	if l.readErr == nil && (offset < l.start || offset > l.index.End) {
		return fmt.Errorf("%w: %d, in %s, which starts at %d and ends at %d", record.ErrOutOfRange, offset, l.path, l.start, l.index.End)
	}
	return l.readErr
}

// viewFrom returns the first segment with a batch that ends past offset. It needs l.mu.
func (l *Log) viewFrom(offset int64) (view, bool) {
	for i := l.segmentAt(offset); i < len(l.segments); i++ {
		if s := &l.segments[i]; s.size > 0 && s.end > offset {
			return l.viewOf(i), true
		}
	}
	return view{}, false
}

// Read implements record.Reader. The cursor holds one file open. It fails with
// record.ErrOutOfRange once the log's start has passed it, or the log has been
// truncated below it.
func (l *Log) Read(ctx context.Context, offset int64) (record.Cursor, error) {
	l.mu.RLock()
	defer l.mu.RUnlock()
	if err := cmp.Or(ctx.Err(), l.checkOffset(offset)); err != nil {
		return nil, err
	}
	return &cursor{log: l, next: offset, seen: l.lastTruncation}, nil
}

type cursor struct {
	log        *Log
	next       int64
	seen       *truncation
	generation uint64
	view       view
	batches    batchScanner
	closed     bool
}

func (c *cursor) Next(ctx context.Context) (record.Batch, error) {
	c.log.files.RLock()
	defer c.log.files.RUnlock()
	for {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		if err := c.position(); err != nil {
			return nil, err
		}
		b, err := c.batches.next()
		if err != nil {
			c.release()
			return nil, err
		}
		if gap := c.log.missing(c.next, b.BaseOffset()); gap != nil {
			c.next = gap.To
			c.release()
			return nil, gap
		}
		if b.NextOffset() > c.next {
			c.next = b.NextOffset()
			return b, nil
		}
	}
}

// missing returns the part of the skipped offsets [from, to) that recovery reported as lost, or
// nil.
func (l *Log) missing(from, to int64) *record.GapError {
	for _, lost := range l.recovery.Missing {
		if gap := (record.GapError{From: max(from, lost.From), To: min(to, lost.To)}); gap.From < gap.To {
			return &gap
		}
	}
	return nil
}

// position makes sure that c.batches has another batch, or returns an error.
func (c *cursor) position() error {
	l := c.log
	l.mu.RLock()
	err := c.check()
	current := c.generation == l.generation
	if err != nil || current && c.batches.more() {
		l.mu.RUnlock()
		return err
	}
	v, ok := l.viewFrom(c.next)
	c.generation = l.generation
	l.mu.RUnlock()

	if !current {
		c.release()
	}
	if !ok {
		return io.EOF
	}
	if old := c.view; old.file != nil && old.base == v.base && old.size < v.size {
		v.file = old.file
		c.view, c.batches = v, v.scan(old.size)
		c.batches.floor = old.end
		return nil
	}
	c.release()
	if err := v.open(); err != nil {
		return err
	}
	c.view, c.batches = v, v.scan(v.locate(c.next, v.size))
	return nil
}

// check needs the log's mu.
func (c *cursor) check() error {
	if c.closed {
		return errors.New("the cursor is closed")
	}
	for ; c.seen.next != nil; c.seen = c.seen.next {
		if c.seen.next.offset < c.next {
			return fmt.Errorf("%w: %s was truncated below offset %d, where it was being read", record.ErrOutOfRange, c.log.path, c.next)
		}
	}
	return c.log.checkOffset(c.next)
}

func (c *cursor) release() {
	if c.view.file != nil {
		_ = c.view.file.Close() // it was only read
	}
	c.view, c.batches = view{}, batchScanner{}
}

func (c *cursor) Close() error {
	c.release()
	c.closed = true
	return nil
}

// MaxTimestamp implements record.Reader.
func (l *Log) MaxTimestamp(context.Context) (int64, error) {
	l.mu.RLock()
	defer l.mu.RUnlock()
	newest := record.NoTimestamp
	for _, s := range l.segments {
		newest = max(newest, s.maxTimestamp)
	}
	return newest, l.readErr
}

// SeekTime implements record.Reader.
func (l *Log) SeekTime(ctx context.Context, timestamp int64) (record.TimeOffset, bool, error) {
	for next := int64(0); ; {
		from, to, err := l.candidateRange(timestamp, next)
		if err != nil || from >= to {
			return record.TimeOffset{}, false, err
		}
		found, ok := record.TimeOffset{}, false
		c, err := l.Read(ctx, from)
		if err == nil {
			found, ok, err = record.ScanToTime(ctx, c, timestamp, from, to)
			_ = c.Close() // it cannot fail
		}
		switch {
		case errors.Is(err, record.ErrOutOfRange): // deleted meanwhile: search again
		case err != nil || ok:
			return found, ok, err
		default:
			next = to
		}
	}
}

// candidateRange returns the first committed range of offsets, at or past next, that may contain a
// timestamp at least as late as the given one. The range is within one segment.
func (l *Log) candidateRange(timestamp, next int64) (from, to int64, err error) {
	l.files.RLock()
	defer l.files.RUnlock()
	l.mu.RLock()
	var v view
	from = max(next, l.start)
	for i := l.segmentAt(from); i < len(l.segments); i++ {
		if s := &l.segments[i]; s.size > 0 && s.end > from && s.maxTimestamp >= timestamp {
			v = l.viewOf(i)
			break
		}
	}
	from, to, err = max(from, v.base), min(v.end, l.highWatermark), l.readErr
	l.mu.RUnlock()
	if err != nil || from >= to {
		return 0, 0, err
	}
	if err := v.open(); err != nil {
		return 0, 0, err
	}
	defer v.file.Close()
	entry := v.lastEntry(segment.TimeIndex, segment.TimeEntrySize, func(b []byte) bool {
		e, err := segment.ParseTimeEntry(b, v.base)
		return err == nil && e.Timestamp < timestamp && e.Offset < to
	})
	if entry != nil {
		if e, _ := segment.ParseTimeEntry(entry, v.base); v.matchesLog(e) {
			from = max(from, e.Offset)
		}
	}
	return from, to, nil
}

// Send writes whole batches to w as they are stored, from the one that contains
// offset on, and returns their size and the next offset to send. It stops at
// the high watermark, at the end of a segment, and before maxBytes are passed,
// but sends a first batch of any size. With nothing to send it returns 0 and offset.
//
// To a TCP connection the bytes go by sendfile, so their CRCs are left to the
// receiver, and only the connection's deadline interrupts the copy. After an
// error, the receiver must discard what it has received.
func (l *Log) Send(ctx context.Context, w io.Writer, offset, maxBytes int64) (n, next int64, err error) {
	l.files.RLock()
	l.mu.RLock()
	v, ok := l.viewFrom(offset)
	highWatermark, seen := l.highWatermark, l.lastTruncation
	err = cmp.Or(ctx.Err(), l.checkOffset(offset))
	l.mu.RUnlock()
	var from, to int64
	if err == nil && ok {
		err = v.open()
		if err == nil {
			defer v.file.Close()
			from, to, next, err = v.span(offset, highWatermark, maxBytes)
		}
	}
	l.files.RUnlock()
	if err != nil || from >= to {
		return 0, offset, err
	}
	n, err = vfs.Copy(w, v.file, from, to-from)
	if l.truncatedSince(seen, v.base, to) {
		err = fmt.Errorf("%w: %s was truncated while it was sent", record.ErrOutOfRange, v.file.Name())
	}
	if err != nil {
		return n, offset, err
	}
	return n, next, nil
}

// span returns the positions that Send copies, and the offset that follows them.
func (v *view) span(offset, highWatermark, maxBytes int64) (from, to, next int64, err error) {
	from, first, err := v.seek(offset, v.size)
	if err != nil || first == nil || first.NextOffset() > highWatermark {
		return 0, 0, 0, err
	}
	to, after, err := v.seek(highWatermark, from+min(max(maxBytes, int64(first.Size())), v.size))
	if after == nil {
		return from, to, v.end, err
	}
	return from, to, min(after.BaseOffset(), highWatermark), err
}
