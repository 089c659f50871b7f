package engine

import (
	"context"
	"errors"
	"time"

	"github.com/tierlog/tierlog/engine/internal/segment"
	"github.com/tierlog/tierlog/engine/internal/vfs"
)

// Roll syncs the active segment and begins a new one, unless it is empty.
func (l *Log) Roll(ctx context.Context) error {
	return l.rollIf(ctx, func() bool { return true })
}

// rollIf rolls if due, which it calls with l.writing held, returns true.
func (l *Log) rollIf(ctx context.Context, due func() bool) error {
	if err := l.lockWriting(ctx); err != nil {
		return err
	}
	defer l.writing.Unlock()
	if l.index.Size == 0 || !due() {
		return nil
	}
	return l.roll(l.index.End)
}

// roll begins a segment at base. All of the old one is durable before the new
// one exists, so only the last segment can ever be torn.
func (l *Log) roll(base int64) error {
	if err := l.saveIndexes(l.index.SealedTimes()); err != nil {
		return err
	}
	if base > l.index.End {
		// Only compaction skips offsets, and the hole must not be mistaken for lost records.
		if err := l.setCleanedTo(base); err != nil {
			return err
		}
	}
	file, err := l.createSegment(base)
	if err != nil {
		return err
	}
	old, oldBase, oldSnapshot := l.file, l.index.Base, l.saved
	l.mu.Lock()
	l.file, l.index, l.saved, l.synced = file, l.newIndexer(base), base, base
	l.segments = append(l.segments, describeSegment(&l.index, time.Now()))
	l.acknowledge()
	l.mu.Unlock()
	_ = old.Close() // it is synced
	l.dropSnapshot(oldSnapshot, oldBase)
	return nil
}

func (l *Log) newIndexer(base int64) segment.Indexer {
	return segment.NewIndexer(base, l.opts.IndexIntervalBytes)
}

func (l *Log) createSegment(base int64) (vfs.File, error) {
	if err := l.saveSnapshot(base, &l.txns); err != nil {
		return nil, err
	}
	file, err := vfs.Create(l.fs, segmentPath(l.path, base, segment.Log))
	if err != nil {
		// Appends continue in the old segment, so no batch may ever end at the snapshot's offset.
		if base > l.index.End {
			if undoErr := l.removeDurably(base, segment.Snapshot); undoErr != nil {
				err = errors.Join(err, l.failWrites(undoErr))
			}
		}
		return nil, err
	}
	if err := l.syncDir(); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

func (l *Log) removeDurably(base int64, suffix string) error {
	if err := vfs.RemoveIfExists(l.fs, segmentPath(l.Path(), base, suffix)); err != nil {
		return err
	}
	return l.syncDir()
}

// saveProgress lets recovery begin at the log's present end: a snapshot says
// that the batches and the index entries below its offset are durable.
func (l *Log) saveProgress() error {
	if err := l.writable(); err != nil || l.saved == l.index.End {
		return err
	}
	if err := l.saveIndexes(l.index.Times); err != nil {
		return err
	}
	if err := l.saveSnapshot(l.index.End, &l.txns); err != nil {
		return err
	}
	l.dropSnapshot(l.saved, l.index.Base)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.saved = l.index.End
	return nil
}

func (l *Log) saveIndexes(times []byte) error {
	if err := l.syncTo(l.writes); err != nil {
		return err
	}
	for _, index := range indexFiles(&l.index, times) {
		if err := index.replace(l.fs, l.path, l.index.Base); err != nil {
			return err
		}
	}
	return l.syncDir()
}

func (l *Log) saveSnapshot(offset int64, txns *txnState) error {
	return l.replaceFile(segment.FileName(offset, segment.Snapshot), txns.snapshot())
}

// dropSnapshot removes a producer snapshot, unless it is at a segment's base offset: truncation
// needs those.
func (l *Log) dropSnapshot(offset, base int64) {
	if offset != base && offset != l.index.Base {
		_ = l.fs.Remove(segmentPath(l.path, offset, segment.Snapshot)) // an extra snapshot does no harm
	}
}
