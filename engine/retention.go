package engine

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/tierlog/tierlog/engine/internal/segment"
	"github.com/tierlog/tierlog/engine/internal/vfs"
	"github.com/tierlog/tierlog/engine/record"
)

// Retain deletes the oldest segments that r does not keep, but only those that
// end at or below both upTo and the high watermark. As in Kafka, an active
// segment that has expired is rolled and deleted too.
func (l *Log) Retain(ctx context.Context, r Retention, upTo int64) error {
	if err := r.check(); err != nil || r == (Retention{}) {
		return err
	}
	if err := l.lockMaintenance(ctx); err != nil {
		return err
	}
	defer l.unlockMaintenance()
	l.mu.RLock()
	start := r.start(l.segments, l.size, min(upTo, l.highWatermark), time.Now())
	l.mu.RUnlock()
	return l.deleteBefore(ctx, start)
}

// start returns the log start offset that r leaves for these segments, whose total is size.
func (r Retention) start(segments []logSegment, size, upTo int64, now time.Time) int64 {
	for i, s := range segments {
		end, newest := s.end, s.modTime
		if i+1 < len(segments) {
			end = segments[i+1].base
		}
		if s.maxTimestamp >= 0 {
			newest = time.UnixMilli(s.maxTimestamp)
		}
		size -= s.size
		expired := r.Age > 0 && (s.size == 0 || now.Sub(newest) > r.Age) || r.Bytes > 0 && size >= r.Bytes
		if !expired || end > upTo {
			return s.base
		}
	}
	return segments[len(segments)-1].end
}

// DeleteBefore durably moves the log's start to offset, which may lie inside a
// batch, and deletes the segments below it. An offset past the high watermark
// is refused with record.ErrOutOfRange; one below the start changes nothing.
func (l *Log) DeleteBefore(ctx context.Context, offset int64) error {
	if err := l.lockMaintenance(ctx); err != nil {
		return err
	}
	defer l.unlockMaintenance()
	return l.deleteBefore(ctx, offset)
}

func (l *Log) deleteBefore(ctx context.Context, offset int64) error {
	l.mu.RLock()
	highWatermark, synced, writes, first := l.highWatermark, l.synced, l.writes, l.segments[0].base
	l.mu.RUnlock()
	switch {
	case offset > highWatermark:
		return fmt.Errorf("%w: cannot delete before offset %d of %s, whose high watermark is %d", record.ErrOutOfRange, offset, l.Path(), highWatermark)
	case offset <= first:
		return nil
	case offset > synced: // a crash must not leave the end below the start
		if err := l.syncTo(writes); err != nil {
			return err
		}
	}
	l.mu.Lock()
	l.start = max(l.start, offset)
	l.mu.Unlock()
	// Delete before rolling, which needs space: the disk may be full.
	if err := l.dropSegments(); err != nil {
		return err
	}
	if err := l.rollIf(ctx, func() bool { return l.index.End == offset }); err != nil {
		return err
	}
	if err := l.dropSegments(); err != nil {
		return err
	}
	// Write the log start before trimming the epochs: recovery can trim them, but not restore them.
	if err := l.dir.flush(); err != nil {
		return err
	}
	l.writing.Lock()
	defer l.writing.Unlock()
	return l.saveEpochs(epochsFrom(l.epochs, l.start))
}

// dropSegments removes the segments below the log's start, oldest first and
// each durably, so that a crash leaves no hole.
func (l *Log) dropSegments() error {
	for {
		if dropped, err := l.dropOldest(); err != nil || !dropped {
			return err
		}
	}
}

func (l *Log) dropOldest() (bool, error) {
	l.files.Lock()
	l.mu.RLock()
	oldest, below := l.segments[0], len(l.segments) > 1 && l.segments[1].base <= l.start
	l.mu.RUnlock()
	if !below {
		l.files.Unlock()
		return false, nil
	}
	// Removing an open file is quick: its blocks are freed on Close, when no lock is held.
	path := segmentPath(l.path, oldest.base, segment.Log)
	if f, err := vfs.Open(l.fs, path); err == nil {
		defer f.Close()
	}
	err := vfs.RemoveIfExists(l.fs, path)
	if err == nil {
		l.mu.Lock()
		l.segments, l.size = slices.Delete(l.segments, 0, 1), l.size-oldest.size
		l.mu.Unlock()
	}
	l.files.Unlock()
	if err != nil {
		return false, err
	}
	if err := l.syncDir(); err != nil {
		return false, err
	}
	return true, l.removeIndexesAndSnapshot(oldest.base)
}

func (l *Log) removeIndexesAndSnapshot(base int64) error {
	for _, suffix := range []string{segment.OffsetIndex, segment.TimeIndex, segment.TxnIndex, segment.Snapshot} {
		if err := vfs.RemoveIfExists(l.fs, segmentPath(l.path, base, suffix)); err != nil {
			return err
		}
	}
	return nil
}
