package engine

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/tierlog/tierlog/engine/internal/checkpoint"
	"github.com/tierlog/tierlog/engine/internal/segment"
	"github.com/tierlog/tierlog/engine/internal/vfs"
	"github.com/tierlog/tierlog/engine/record"
)

// Recovery is what Open found to repair. It is the zero value after a Close.
type Recovery struct {
	// ScannedBytes is how much of the log was read and checked: what was written after
	// the indexes were last saved, and any segment whose index was damaged.
	ScannedBytes int64
	// CutBytes were cut from the end of the log. They were not known to be synced.
	CutBytes int64
	// SavedTo names a file that keeps the cut bytes, if they were more than the
	// start of one batch. Nothing reads or deletes it.
	SavedTo string
	// Rebuilt has the base offsets of the segments whose indexes were missing or damaged.
	Rebuilt []int64
	// Missing are offsets between two segments that the cleaner's checkpoint
	// does not account for, as when a segment has been deleted by hand. A cursor
	// reports each as a *record.GapError.
	Missing []record.GapError
}

// Recovery returns what Open cut or rebuilt.
func (l *Log) Recovery() Recovery { return l.recovery }

// listing is the files in a partition's directory, by kind.
type listing struct {
	bases, snapshots, resets []int64 // each in order
	leftovers                []string
}

func (l *Log) list() (list listing, err error) {
	names, err := l.fs.List(l.path)
	if err != nil {
		return list, err
	}
	for _, name := range names {
		base, suffix, _ := segment.ParseFileName(name)
		switch {
		case suffix == segment.Log:
			list.bases = append(list.bases, base)
		case suffix == segment.Snapshot:
			list.snapshots = append(list.snapshots, base)
		case suffix == resetSuffix:
			list.resets = append(list.resets, base)
		case suffix == segment.OffsetIndex, suffix == segment.TimeIndex, suffix == segment.TxnIndex:
			if _, ok := slices.BinarySearch(names, segment.FileName(base, segment.Log)); !ok {
				list.leftovers = append(list.leftovers, name)
			}
		case strings.HasSuffix(name, vfs.Temp), strings.HasSuffix(suffix, segment.Deleted):
			list.leftovers = append(list.leftovers, name)
		}
	}
	return list, nil
}

// recover loads the log, which no one else can see yet.
func (l *Log) recover(ctx context.Context) error {
	if err := finishSwaps(l.fs, l.path); err != nil {
		return err
	}
	if err := l.loadIdentity(); err != nil {
		return err
	}
	list, err := l.prepareFiles()
	if err != nil {
		return err
	}
	saved, err := l.dir.read(l.name)
	if err != nil {
		return err
	}
	l.cleanedTo = saved[cleanedToEntry]
	for i, base := range list.bases[:len(list.bases)-1] {
		if err := l.loadRolled(ctx, base, list.bases[i+1], saved[recoveryPointEntry], &list); err != nil {
			return err
		}
	}
	if err := l.loadActive(ctx, list, saved[recoveryPointEntry]); err != nil {
		return err
	}
	end := l.index.End
	l.start = min(max(list.bases[0], saved[logStartEntry]), end)
	l.synced, l.highWatermark, l.cleanedTo = end, end, min(l.cleanedTo, end)
	if l.opts.Replicated {
		l.highWatermark = min(max(l.start, saved[highWatermarkEntry]), end)
	}
	if l.highWatermark < end {
		replayed, err := l.txnsAt(ctx, l.highWatermark, end, list.snapshots)
		if err != nil {
			return err
		}
		l.txns.unreplicated = replayed.unreplicated
	}
	l.txns.commit(l.highWatermark)
	if err := l.recoverEpochs(ctx); err != nil {
		return err
	}
	if saved[highWatermarkEntry] > end || saved[logStartEntry] > end || saved[cleanedToEntry] > end {
		return l.dir.write(map[checkpoint.TopicPartition]checkpointOffsets{l.name: l.checkpointOffsets()})
	}
	// The last writer may have died before its directory entries were durable.
	return l.fs.SyncDir(l.dir.path)
}

// prepareFiles leaves the directory with at least one segment, and no leftover files.
func (l *Log) prepareFiles() (listing, error) {
	list, err := l.list()
	if err != nil {
		return list, err
	}
	fresh := len(list.bases) == 0 && len(list.resets) == 0
	zero := map[checkpoint.TopicPartition]checkpointOffsets{l.name: {}}
	if fresh && l.topicID == "" {
		// The checkpoints may still have entries for a deleted topic of this name.
		if err := l.dir.write(zero); err != nil {
			return list, err
		}
		if err := l.assignTopicID(); err != nil {
			return list, err
		}
	}
	if err := l.checkTopicID(); err != nil {
		return list, err
	}
	for _, name := range list.leftovers {
		if err := vfs.RemoveIfExists(l.fs, filepath.Join(l.path, name)); err != nil {
			return list, err
		}
	}
	switch {
	case fresh:
		err = l.startAt(0, segment.FormatSnapshot(nil))
	case len(list.resets) > 0:
		err = l.dir.write(zero)
		if err == nil {
			err = l.finishReset(list.resets[0])
		}
	default:
		return list, nil
	}
	if err != nil {
		return list, err
	}
	return l.list()
}

// openStored opens a segment whose end offset is not known yet, but is at most limit.
func (l *Log) openStored(base, limit int64, flag int) (view, error) {
	v := view{logSegment: logSegment{base: base, end: base + min(limit-base, math.MaxInt32+1)}, fs: l.fs, dir: l.path}
	file, info, err := vfs.OpenStat(l.fs, segmentPath(l.path, base, segment.Log), flag)
	if err != nil {
		return v, err
	}
	v.file, v.size, v.modTime = file, info.Size(), info.ModTime()
	return v, nil
}

// loadRolled loads a rolled segment. It never truncates one, since a segment is synced before the
// next is created.
func (l *Log) loadRolled(ctx context.Context, base, next, recoveryPoint int64, list *listing) error {
	v, err := l.openStored(base, next, os.O_RDONLY)
	if err != nil {
		return err
	}
	defer v.file.Close()
	x, valid, err := l.checkRolled(ctx, &v)
	if err != nil {
		return err
	}
	if !valid || next > recoveryPoint {
		scan, err := l.scanWhole(ctx, &v, math.MaxInt64, list.snapshots)
		if err != nil {
			return err
		}
		x = scan.index
		l.recovery.ScannedBytes += x.Size
		if err := l.repairIndexes(&v, &x); err != nil {
			return err
		}
		if i, ok := slices.BinarySearch(list.snapshots, next); !ok {
			if err := l.saveSnapshot(next, &scan.txns); err != nil {
				return err
			}
			list.snapshots = slices.Insert(list.snapshots, i, next)
		}
	}
	if from := max(x.End, l.cleanedTo); from < next {
		l.recovery.Missing = append(l.recovery.Missing, record.GapError{From: from, To: next})
	}
	l.segments = append(l.segments, describeSegment(&x, v.modTime))
	return nil
}

// repairIndexes writes those of x's indexes that differ from the stored ones.
func (l *Log) repairIndexes(v *view, x *segment.Indexer) error {
	stored, _, err := v.readIndexes(math.MaxInt32)
	if err != nil {
		return err
	}
	// Valid indexes that reach past the file's end are the only evidence that it has lost records.
	if old := l.newIndexer(v.base); x.End < v.end && v.end > l.cleanedTo && old.Resume(stored[0], stored[1], stored[2], v.end) {
		last := old.End - 1
		if n := len(stored[1]); n > 0 {
			if e, _ := segment.ParseTimeEntry(stored[1][n-segment.TimeEntrySize:], v.base); e.Offset < v.end {
				last = max(last, e.Offset)
			}
		}
		if last >= x.End {
			return &record.CorruptError{File: v.file.Name(), Position: x.Size, Err: fmt.Errorf("it ends at offset %d, but its indexes reach %d", x.End, last)}
		}
	}
	rebuilt := false
	for i, index := range indexFiles(x, x.SealedTimes()) {
		if !bytes.Equal(stored[i], index.data) || stored[i] == nil && !index.absent() {
			if err := index.replace(l.fs, l.path, v.base); err != nil {
				return err
			}
			rebuilt = true
		}
	}
	if rebuilt {
		l.recovery.Rebuilt = append(l.recovery.Rebuilt, v.base)
	}
	return nil
}

func (l *Log) loadActive(ctx context.Context, list listing, recoveryPoint int64) error {
	v, err := l.openStored(list.bases[len(list.bases)-1], math.MaxInt64, os.O_RDWR)
	if err != nil {
		return err
	}
	scan, err := l.reindex(ctx, &v, math.MaxInt64, list.snapshots)
	l.file, l.index, l.txns, l.saved = v.file, scan.index, scan.txns, scan.saved
	x := &l.index
	damage, damaged := errors.AsType[*record.CorruptError](err)
	switch {
	case err != nil && (!damaged || damage.File != v.file.Name() || x.End < recoveryPoint):
		return err
	case x.End < recoveryPoint:
		return &record.CorruptError{File: v.file.Name(), Position: x.Size, Err: fmt.Errorf(
			"the log ends at offset %d, but was synced up to %d; to continue without those records, lower its entry in %s",
			x.End, recoveryPoint, filepath.Join(l.dir.path, checkpoint.RecoveryPointFile))}
	}
	// A snapshot past the end would later be mistaken for the state of new records.
	if err := l.removeSnapshotsPast(list.snapshots, x.End); err != nil {
		return err
	}
	if damaged {
		if err := l.cutTail(&v, damage); err != nil {
			return err
		}
	}
	l.recovery.ScannedBytes += scan.scanned
	if scan.rebuilt {
		l.recovery.Rebuilt = append(l.recovery.Rebuilt, v.base)
	}
	l.setSegments(append(l.segments, describeSegment(x, v.modTime)))
	l.activeSince = v.modTime
	if info, err := l.fs.Stat(segmentPath(l.path, v.base, segment.Snapshot)); err == nil && info.ModTime().Before(v.modTime) {
		l.activeSince = info.ModTime()
	}
	v.logSegment, v.index = l.segments[len(l.segments)-1], x
	if err := v.rewriteFrom(max(recoveryPoint, l.saved)); err != nil || !scan.rebuilt {
		return err
	}
	return l.saveProgress()
}

// rewriteFrom makes the batches from offset on durable. A sync alone would not:
// after one has failed, the kernel serves pages that it will never write.
func (v *view) rewriteFrom(offset int64) error {
	pos, _, err := v.seek(offset, v.size)
	if err != nil {
		return err
	}
	if _, err := io.Copy(io.NewOffsetWriter(v.file, pos), io.NewSectionReader(v.file, pos, v.size-pos)); err != nil {
		return err
	}
	return v.file.Sync()
}

// cutTail truncates the active segment at the damage.
func (l *Log) cutTail(v *view, damage *record.CorruptError) error {
	pos := l.index.Size
	l.recovery.CutBytes = v.size - pos
	torn := errors.Is(damage, errOnlyZeros)
	if errors.Is(damage, io.ErrUnexpectedEOF) {
		// The tail is shorter than one batch, so it fits in memory. A damaged length field
		// gives the same error, but then whole batches follow.
		tail := make([]byte, v.size-pos)
		if _, err := v.file.ReadAt(tail, pos); err != nil {
			return err
		}
		torn = !containsBatch(tail, l.index.End)
	}
	if !torn {
		path := segmentPath(l.path, v.base, fmt.Sprintf(".cut-at-%d-%d", pos, time.Now().UnixNano()))
		side, err := vfs.Create(l.fs, path)
		if err != nil {
			return err
		}
		_, err = vfs.Copy(io.NewOffsetWriter(side, 0), v.file, pos, v.size-pos)
		if err := errors.Join(err, side.Sync(), side.Close(), l.syncDir()); err != nil {
			return errors.Join(err, l.fs.Remove(path))
		}
		l.recovery.SavedTo = path
	}
	return v.file.Truncate(pos)
}

// containsBatch reports whether a whole batch, of an offset soon after the given
// one, begins anywhere in data.
func containsBatch(data []byte, offset int64) bool {
	for ; len(data) >= record.HeaderSize; data = data[1:] {
		if base := record.Batch(data).BaseOffset(); base > offset && base-offset <= math.MaxInt32 {
			if _, err := record.ParseBatch(data); err == nil {
				return true
			}
		}
	}
	return false
}

// recoverEpochs trims the leader epochs to the log's range. Without a checkpoint it reads them from
// the batches.
func (l *Log) recoverEpochs(ctx context.Context) error {
	epochs, end := l.epochs, l.index.End
	if len(epochs) == 0 {
		err := l.replay(ctx, l.start, end, func(b record.Batch) {
			epochs = withEpoch(epochs, max(0, b.LeaderEpoch()), b.BaseOffset())
		})
		if err != nil {
			return err
		}
		epochs = withEpoch(epochs, 0, end)
	}
	// An epoch that begins at the very end stays: BeginEpoch made it durable.
	if kept := epochsBelow(epochs, min(end, math.MaxInt64-1)+1); len(kept) > 0 {
		epochs = kept
	} else {
		epochs = epochsUpTo(epochs, end)
	}
	return l.saveEpochs(epochsFrom(epochs, l.start))
}
