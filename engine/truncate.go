package engine

import (
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"slices"
	"time"

	"github.com/tierlog/tierlog/engine/internal/checkpoint"
	"github.com/tierlog/tierlog/engine/internal/segment"
	"github.com/tierlog/tierlog/engine/internal/vfs"
	"github.com/tierlog/tierlog/engine/record"
)

// resetSuffix marks a Reset that has begun: the file is named for the new start
// and contains its snapshot. Recovery finishes the job.
const resetSuffix = ".reset"

// truncation records one truncation of the log. They form a linked list. A reader keeps the last
// one that it has seen, and so learns of later ones even if the log has grown back.
type truncation struct {
	offset     int64 // the new end
	base, size int64 // the new active segment
	next       *truncation
}

// noteTruncation needs l.files and l.mu.
func (l *Log) noteTruncation(c truncation) {
	l.lastTruncation.next = &c
	l.lastTruncation = &c
	l.generation++
}

// truncatedSince reports whether a truncation after seen has removed any of the first size bytes of
// a segment.
func (l *Log) truncatedSince(seen *truncation, base, size int64) bool {
	l.files.RLock()
	defer l.files.RUnlock()
	for c := seen.next; c != nil; c = c.next {
		if c.base < base || c.base == base && c.size < size {
			return true
		}
	}
	return false
}

// Truncate durably removes the records from offset on, including the whole batch
// that contains it, and the leader epochs that began among them. It lowers the high
// watermark if it must. An offset below the start is refused with
// record.ErrOutOfRange: use Reset.
//
// Epoch may then be lower. An archive tells histories apart by their epochs, so write
// further records in an epoch above the one from before the truncation.
func (l *Log) Truncate(ctx context.Context, offset int64) error {
	if err := l.lockMaintenance(ctx); err != nil {
		return err
	}
	defer l.unlockMaintenance()
	if err := l.lockWriting(ctx); err != nil {
		return err
	}
	defer l.writing.Unlock()
	switch {
	case offset < l.start:
		return fmt.Errorf("%w: cannot truncate %s to offset %d, below its start, %d", record.ErrOutOfRange, l.path, offset, l.start)
	case offset >= l.index.End && !l.opts.Replicated:
		return nil
	case offset < l.index.End:
		if err := l.truncate(offset); err != nil {
			return err
		}
	}
	if err := l.saveEpochs(epochsUpTo(l.epochs, l.index.End)); err != nil {
		return l.failWrites(err)
	}
	return nil
}

// truncate needs l.writing, and leaves the epochs to the caller.
func (l *Log) truncate(offset int64) error {
	if err := l.syncTo(l.writes); err != nil {
		return err
	}
	l.files.Lock()
	defer l.files.Unlock()
	list, err := l.list()
	if err != nil {
		return err
	}
	i := l.segmentAt(offset)
	v := l.viewOf(i)
	v.file, err = l.fs.OpenFile(segmentPath(l.path, v.base, segment.Log), os.O_RDWR)
	if err != nil {
		return err
	}
	// Once it has begun, a truncation cannot be canceled.
	kept, err := l.reindex(context.Background(), &v, offset, list.snapshots)
	if err != nil {
		return errors.Join(err, v.file.Close())
	}
	end := kept.index.End

	// Other processes trust the checkpoints, so lower them first.
	l.setCeiling(end)
	if l.dir.recoveryPointMayExceed(l, end) {
		err = l.dir.flush()
	}
	if err != nil {
		l.setCeiling(noCeiling)
		return errors.Join(err, v.file.Close())
	}
	l.mu.Lock()
	l.noteTruncation(truncation{offset: end, base: v.base, size: kept.index.Size})
	l.mu.Unlock()
	if err := l.truncateFiles(list, v.file, &kept.index); err != nil {
		return errors.Join(l.failAll(err), v.file.Close())
	}

	_ = l.file.Close() // it is synced
	l.mu.Lock()
	wasCleanedTo := l.cleanedTo
	kept.txns.unreplicated = slices.DeleteFunc(l.txns.unreplicated, func(e segment.TxnEntry) bool { return e.LastOffset >= end })
	l.file, l.index, l.txns, l.saved = v.file, kept.index, kept.txns, kept.saved
	l.setSegments(append(l.segments[:i], describeSegment(&l.index, time.Now())))
	l.start, l.highWatermark, l.cleanedTo = min(l.start, end), min(l.highWatermark, end), min(l.cleanedTo, end)
	l.synced, l.ceiling = end, noCeiling
	l.mu.Unlock()
	if wasCleanedTo > end {
		return l.dir.flush()
	}
	return nil
}

// truncateFiles works from the end backwards, so that a crash leaves a prefix.
func (l *Log) truncateFiles(list listing, file vfs.File, kept *segment.Indexer) error {
	for _, base := range slices.Backward(list.bases) {
		if base > kept.Base {
			if err := l.removeDurably(base, segment.Log); err != nil {
				return err
			}
			if err := l.removeIndexesAndSnapshot(base); err != nil {
				return err
			}
		}
	}
	if err := l.removeSnapshotsPast(list.snapshots, kept.End); err != nil {
		return err
	}
	if err := file.Truncate(kept.Size); err != nil {
		return err
	}
	return file.Sync()
}

func (l *Log) removeSnapshotsPast(snapshots []int64, end int64) error {
	for _, offset := range snapshots {
		if offset > end {
			if err := vfs.RemoveIfExists(l.fs, segmentPath(l.path, offset, segment.Snapshot)); err != nil {
				return err
			}
		}
	}
	return l.syncDir()
}

// Reset drops every record, and durably starts the log again at offset, with
// those transactions still open. It keeps the topic id, the owner and the latest
// leader epoch. A crash leaves the old log or the new one. All cursors fail with
// record.ErrOutOfRange.
func (l *Log) Reset(ctx context.Context, offset int64, open []OpenTxn) error {
	if offset < 0 || offset == math.MaxInt64 {
		return fmt.Errorf("%w: a log cannot start at %d", record.ErrOutOfRange, offset)
	}
	var producers []segment.Producer
	for _, t := range open {
		twice := slices.ContainsFunc(producers, func(p segment.Producer) bool { return p.ID == t.ProducerID })
		if twice || t.ProducerID < 0 || t.FirstOffset < 0 || t.FirstOffset >= offset {
			return fmt.Errorf("producer %d cannot have a transaction open from offset %d in a log that starts at %d", t.ProducerID, t.FirstOffset, offset)
		}
		producers = append(producers, segment.Producer{
			ID: t.ProducerID, LastSequence: -1, LastOffset: -1, Timestamp: record.NoTimestamp, CoordinatorEpoch: -1, TxnFirstOffset: t.FirstOffset,
		})
	}
	txns := newTxnState(producers)
	if err := l.lockMaintenance(ctx); err != nil {
		return err
	}
	defer l.unlockMaintenance()
	if err := l.lockWriting(ctx); err != nil {
		return err
	}
	defer l.writing.Unlock()
	if err := l.syncTo(l.writes); err != nil {
		return err
	}
	l.files.Lock()
	defer l.files.Unlock()
	if err := l.replaceFile(segment.FileName(offset, resetSuffix), txns.snapshot()); err != nil {
		return err
	}
	l.mu.Lock()
	l.ceiling, l.cleanedTo = 0, 0
	l.noteTruncation(truncation{offset: -1, base: -1})
	l.mu.Unlock()
	err := l.dir.flush()
	if err == nil {
		err = l.finishReset(offset)
	}
	var file vfs.File
	if err == nil {
		file, err = l.fs.OpenFile(segmentPath(l.path, offset, segment.Log), os.O_RDWR)
	}
	if err != nil {
		return l.failAll(err)
	}
	_ = l.file.Close() // it is deleted
	l.mu.Lock()
	l.file, l.index, l.txns, l.saved = file, l.newIndexer(offset), txns, offset
	l.setSegments([]logSegment{describeSegment(&l.index, time.Now())})
	l.start, l.highWatermark, l.synced, l.ceiling = offset, offset, offset, noCeiling
	l.wake()
	l.mu.Unlock()
	return l.dir.flush()
}

// finishReset may be repeated. The partition's checkpoints must have been zeroed.
func (l *Log) finishReset(offset int64) error {
	snapshot, err := vfs.ReadFile(l.fs, segmentPath(l.path, offset, resetSuffix))
	if err != nil {
		return err
	}
	list, err := l.list()
	if err != nil {
		return err
	}
	for _, base := range slices.Backward(list.bases) {
		if err := l.fs.Remove(segmentPath(l.path, base, segment.Log)); err != nil {
			return err
		}
		if err := l.removeIndexesAndSnapshot(base); err != nil {
			return err
		}
	}
	if err := l.removeSnapshotsPast(list.snapshots, -1); err != nil {
		return err
	}
	if err := l.startAt(offset, snapshot); err != nil {
		return err
	}
	return l.removeDurably(offset, resetSuffix)
}

// startAt writes the files of an empty log.
func (l *Log) startAt(offset int64, snapshot []byte) error {
	first := checkpoint.Epoch{StartOffset: offset}
	if len(l.epochs) > 0 {
		first.Epoch = l.Epoch()
	}
	if err := l.saveEpochs([]checkpoint.Epoch{first}); err != nil {
		return err
	}
	if err := vfs.Replace(l.fs, segmentPath(l.path, offset, segment.Snapshot), snapshot); err != nil {
		return err
	}
	if err := vfs.WriteFile(l.fs, segmentPath(l.path, offset, segment.Log), nil); err != nil {
		return err
	}
	return l.syncDir()
}
