package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/tierlog/tierlog/engine/internal/compact"
	"github.com/tierlog/tierlog/engine/internal/segment"
	"github.com/tierlog/tierlog/engine/internal/vfs"
	"github.com/tierlog/tierlog/engine/record"
)

// CompactOptions are the settings of a compaction. The zero value has Kafka's rules.
type CompactOptions struct {
	// UpTo, unless it is 0, limits compaction to the records below it: later records are neither
	// removed nor count as newer values of their keys.
	UpTo int64
	// TombstoneAge is delete.retention.ms, 24 hours by default: how long a
	// tombstone, or the marker of a transaction that has no record left, stays
	// after it is first cleaned. A negative age keeps them for ever.
	TombstoneAge time.Duration
	// MemoryBytes bounds the map of keys, like log.cleaner.dedupe.buffer.size.
	// The default of 32 MiB holds a million keys; more take further rounds, each
	// of which reads the log from its start.
	MemoryBytes int64
}

// CompactReport says what a compaction did, also when it failed.
type CompactReport struct {
	// CleanedTo is the offset below which each key has at most one record.
	CleanedTo int64
	// Rounds is 0 if there were no new records to clean.
	Rounds int
	// RecordsRemoved counts markers too.
	RecordsRemoved int64
	// BytesFreed may be negative, as a delete horizon lengthens its batch.
	BytesFreed int64
}

// Compact keeps only the latest record of each key, in the rolled segments and
// below the last stable offset, and merges segments that have become small.
// Records keep their offsets; those with a null key stay, and aborted ones are removed.
// Appends and reads continue meanwhile, and a crash loses nothing.
//
// If nothing has been rolled since the last compaction it reads no file. So, as
// in Kafka, an expired tombstone is removed only when there are new records to clean.
func (l *Log) Compact(ctx context.Context, opts CompactOptions) (report CompactReport, err error) {
	if opts.UpTo < 0 || opts.MemoryBytes < 0 {
		return report, fmt.Errorf("compaction up to offset %d in %d bytes: neither may be negative; give 0 for the default", opts.UpTo, opts.MemoryBytes)
	}
	if err := l.lockMaintenance(ctx); err != nil {
		return report, err
	}
	defer l.unlockMaintenance()

	l.mu.RLock()
	// The segment that contains the high watermark may still be truncated.
	to := min(l.txns.lastStable(l.highWatermark), l.segments[l.segmentAt(l.highWatermark)].base, cmp.Or(opts.UpTo, math.MaxInt64))
	from, first := max(l.cleanedTo, l.start), l.segments[0].base
	report.CleanedTo = l.cleanedTo
	l.mu.RUnlock()
	if from >= to {
		return report, nil
	}
	// A record may replace older ones only once its commit marker is durable.
	if err := l.Sync(ctx); err != nil {
		return report, err
	}
	aborted, err := l.Aborted(ctx, first, to)
	if err != nil {
		return report, err
	}
	age := cmp.Or(opts.TombstoneAge, 24*time.Hour).Milliseconds()
	if opts.TombstoneAge < 0 {
		age = -1
	}

	l.setCleaning(true)
	defer l.setCleaning(false)
	for now := time.Now().UnixMilli(); from < to; from = report.CleanedTo {
		c := cleaner{log: l, report: &report, round: compact.NewRound(compact.Options{
			From: from, To: to, Memory: cmp.Or(opts.MemoryBytes, 32<<20), Aborted: aborted, Now: now, TombstoneAge: age,
		})}
		if err := c.clean(ctx, from); err != nil {
			return report, fmt.Errorf("compact %s: %w", l.Path(), err)
		}
	}
	return report, nil
}

// cleaner does the I/O of one round, under the maintenance lock.
type cleaner struct {
	log    *Log
	round  *compact.Round
	report *CompactReport
}

// clean replaces segments oldest first, so that a tombstone or a marker is removed only after the
// records that it applies to have been durably removed.
func (c *cleaner) clean(ctx context.Context, from int64) error {
	// Under the maintenance lock, the segments below the high watermark do not change.
	c.log.mu.RLock()
	rolled := slices.Clone(c.log.segments[:len(c.log.segments)-1])
	c.log.mu.RUnlock()
	for _, s := range rolled {
		if s.end > from && s.base < c.round.End() {
			if err := c.scan(ctx, s, c.round.Index); err != nil {
				return err
			}
		}
	}
	rolled = slices.DeleteFunc(rolled, func(s logSegment) bool { return s.base >= c.round.End() })
	for len(rolled) > 0 {
		n := mergeable(rolled, c.log.opts)
		if err := c.rewrite(ctx, rolled[:n]); err != nil {
			return err
		}
		rolled = rolled[n:]
	}
	if err := c.log.setCleanedTo(c.round.End()); err != nil {
		return err
	}
	c.report.CleanedTo = c.round.End()
	c.report.Rounds++
	return nil
}

// mergeable returns how many of the first segments fit in one, and at least 1.
func mergeable(segments []logSegment, opts Options) int {
	indexable := int64(opts.IndexBytes/segment.TimeEntrySize-1) * int64(opts.IndexIntervalBytes)
	room := min(opts.SegmentBytes, indexable)
	for i, s := range segments {
		room -= s.size
		if room < 0 || s.end-1-segments[0].base > math.MaxInt32 {
			return max(i, 1)
		}
	}
	return len(segments)
}

func (c *cleaner) scan(ctx context.Context, s logSegment, visit func(record.Batch) error) error {
	v := view{logSegment: s, fs: c.log.fs, dir: c.log.Path()}
	if err := v.open(); err != nil {
		return err
	}
	defer v.file.Close()
	return v.forEach(ctx, 0, math.MaxInt64, visit)
}

// rewrite replaces consecutive segments with one. It writes nothing for a single segment in which
// nothing changes.
func (c *cleaner) rewrite(ctx context.Context, run []logSegment) (err error) {
	aborts := map[int64]segment.TxnEntry{} // by the offset of the marker
	var end, size, removed int64
	for _, s := range run {
		entries, err := s.readAborts(c.log.fs, c.log.Path(), nil)
		if err != nil {
			return err
		}
		for _, e := range entries {
			aborts[e.LastOffset] = e
		}
		size += s.size
		if s.size > 0 {
			end = s.end
		}
	}
	var w *segmentWriter
	defer func() {
		if err != nil && w != nil {
			err = errors.Join(err, w.discard())
		}
	}()
	write := func(b record.Batch) error {
		if e, ok := aborts[b.LastOffset()]; ok && b.Count() > 0 {
			w.index.Abort(e)
		}
		return w.append(b)
	}
	unchanged := run[0] // the part of it that precedes the first change
	unchanged.size = 0
	begin := func() (err error) {
		w, err = c.log.newSegmentWriter(run[0].base)
		if err != nil {
			return err
		}
		return c.scan(ctx, unchanged, write)
	}
	if len(run) > 1 {
		if err := begin(); err != nil {
			return err
		}
	}
	for _, s := range run {
		err := c.scan(ctx, s, func(b record.Batch) error {
			left, changed, err := c.round.Filter(b, b.NextOffset() == end)
			if err == nil && changed && w == nil {
				err = begin()
			}
			switch {
			case err != nil:
				return err
			case w == nil:
				unchanged.size += int64(len(b))
				return nil
			case left == nil:
				removed += int64(b.Count())
				return nil
			}
			removed += int64(b.Count() - left.Count())
			return write(left)
		})
		if err != nil {
			return err
		}
	}
	if w == nil {
		return nil
	}
	if err := c.install(w, run); err != nil {
		return err
	}
	c.report.RecordsRemoved += removed
	c.report.BytesFreed += size - w.index.Size
	return nil
}

func (c *cleaner) install(w *segmentWriter, run []logSegment) error {
	if w.index.Size > math.MaxInt32 {
		return fmt.Errorf("segment %d would grow past 2 GiB: lower SegmentBytes", w.index.Base)
	}
	last := run[len(run)-1]
	cleaned, err := w.finish(last.modTime)
	if err != nil {
		return err
	}
	// Write an empty transaction index rather than none, so that the swap replaces the old one.
	if cleaned.aborts == 0 {
		if err := vfs.WriteFile(w.fs, w.path(segment.TxnIndex), nil); err != nil {
			return err
		}
	}
	s := swap{w.fs, w.dir, cleaned.base}
	err = c.log.replaceSegments(run, cleaned, func() error {
		if err := s.commit(); err != nil {
			return err
		}
		return s.finish(last.base + 1)
	})
	if err != nil || cleaned.aborts > 0 {
		return err
	}
	return w.fs.Remove(s.path(segment.TxnIndex))
}
