package engine

import (
	"bytes"
	"context"
	"errors"
	"io"
	"io/fs"
	"math"
	"os"
	"slices"

	"github.com/tierlog/tierlog/engine/internal/segment"
	"github.com/tierlog/tierlog/engine/internal/vfs"
	"github.com/tierlog/tierlog/engine/record"
)

// checkedEntries is how many of a rolled index's last entries Open checks, so
// that opening costs the same for any size of segment. The others are checked
// against the log when they are used.
const checkedEntries = 4096

// scanResult is the state of a log at the point in a segment where a scan stopped.
type scanResult struct {
	index   segment.Indexer
	txns    txnState
	saved   int64 // the offset of the snapshot that it began from
	scanned int64
	rebuilt bool // the stored indexes were missing or invalid
}

// forEach calls visit with the batches from pos on that end at or below limit.
func (v *view) forEach(ctx context.Context, pos, limit int64, visit func(record.Batch) error) error {
	for batches := v.scan(pos); batches.more() && batches.floor < limit; {
		if err := ctx.Err(); err != nil {
			return err
		}
		b, err := batches.next()
		if err != nil || b.NextOffset() > limit {
			return err
		}
		if err := visit(b); err != nil {
			return err
		}
	}
	return nil
}

// readIndexes returns a segment's offset, time and transaction index, with nil for a missing one.
// Of the first two it returns only about the last `entries` entries.
func (v *view) readIndexes(entries int64) (data [3][]byte, present bool, err error) {
	for i, index := range [...]struct {
		suffix string
		size   int64
		most   int64
	}{
		{segment.OffsetIndex, segment.OffsetEntrySize, entries},
		{segment.TimeIndex, segment.TimeEntrySize, entries},
		{segment.TxnIndex, segment.TxnEntrySize, math.MaxInt32},
	} {
		f, info, err := vfs.OpenStat(v.fs, segmentPath(v.dir, v.base, index.suffix), os.O_RDONLY)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err != nil {
			return data, false, err
		}
		// No valid index has more entries than its segment has batches.
		pos := max(0, info.Size()/index.size-min(index.most, v.size/record.HeaderSize+checkedEntries)) * index.size
		data[i] = make([]byte, info.Size()-pos)
		_, err = io.ReadFull(io.NewSectionReader(f, pos, info.Size()), data[i])
		if err := errors.Join(err, f.Close()); err != nil {
			return data, false, err
		}
	}
	return data, data[0] != nil && data[1] != nil, nil
}

// resume loads the stored index entries below end into x, and indexes the batches from the last
// entry up to end. It reports whether the entries match the batches.
func (v *view) resume(ctx context.Context, x *segment.Indexer, stored [3][]byte, end int64) (bool, error) {
	if !x.Resume(stored[0], stored[1], stored[2], end) {
		return false, nil
	}
	indexed, agrees := x.End, x.Size == 0
	err := v.forEach(ctx, x.Size, end, func(b record.Batch) error {
		if indexed >= 0 && x.Size > 0 {
			agrees = b.NextOffset() == indexed
		}
		indexed = -1
		x.Add(b)
		return nil
	})
	if errors.Is(err, record.ErrCorrupt) || errors.Is(err, record.ErrOldFormat) {
		return false, nil // a whole scan tells whether the index or the log is at fault
	}
	return agrees && (x.Newest.Timestamp == record.NoTimestamp || v.matchesLog(x.Newest)), err
}

// checkRolled validates a rolled segment by reading only its end and the ends of its indexes. The
// Indexer that it returns describes the segment, but lacks the earlier entries.
func (l *Log) checkRolled(ctx context.Context, v *view) (x segment.Indexer, valid bool, err error) {
	stored, present, err := v.readIndexes(checkedEntries)
	if err != nil || !present {
		return x, false, err
	}
	x = l.newIndexer(v.base)
	valid, err = v.resume(ctx, &x, stored, v.end)
	valid = valid && x.Size == v.size &&
		bytes.Equal(x.Offsets, stored[0]) && bytes.Equal(x.SealedTimes(), stored[1]) && bytes.Equal(x.Txns, stored[2])
	return x, valid, err
}

// reindex scans the segment that will be the active one, up to limit, from its last snapshot if it
// can. With an error, the result describes the batches before the error.
func (l *Log) reindex(ctx context.Context, v *view, limit int64, snapshots []int64) (scanResult, error) {
	txns, saved, err := l.lastSnapshot(snapshots, v.base, limit)
	if err != nil {
		return scanResult{}, err
	}
	if saved > v.base {
		stored, present, err := v.readIndexes(math.MaxInt32)
		if err != nil {
			return scanResult{}, err
		}
		r := scanResult{index: l.newIndexer(v.base), txns: txns, saved: saved}
		agrees, err := v.resume(ctx, &r.index, stored, saved)
		if err != nil {
			return r, err
		}
		if present && agrees && r.index.End == saved && bytes.HasPrefix(stored[0], r.index.Offsets) {
			err = r.extend(ctx, v, limit)
			return r, err
		}
	}
	r, err := l.scanWhole(ctx, v, limit, snapshots)
	r.rebuilt = saved > v.base
	return r, err
}

func (l *Log) scanWhole(ctx context.Context, v *view, limit int64, snapshots []int64) (r scanResult, err error) {
	r = scanResult{index: l.newIndexer(v.base), saved: v.base}
	r.txns, err = l.txnsAt(ctx, v.base, v.base, snapshots)
	if err != nil {
		return r, err
	}
	err = r.extend(ctx, v, limit)
	return r, err
}

func (r *scanResult) extend(ctx context.Context, v *view, limit int64) error {
	rest := *v
	rest.base = r.index.End // no batch may begin below it
	return rest.forEach(ctx, r.index.Size, limit, func(b record.Batch) error {
		r.index.Add(b)
		r.txns.apply(b, &r.index)
		r.txns.unreplicated = r.txns.unreplicated[:0]
		r.scanned += int64(len(b))
		return nil
	})
}

// lastSnapshot loads the latest valid snapshot whose offset is in [first, last], and returns that
// offset. Without one it returns no transactions, and first.
func (l *Log) lastSnapshot(snapshots []int64, first, last int64) (txnState, int64, error) {
	for _, offset := range slices.Backward(snapshots) {
		if offset < first || offset > last {
			continue
		}
		producers, err := parseFile(l.fs, segmentPath(l.path, offset, segment.Snapshot), segment.ParseSnapshot)
		if producers != nil && err == nil {
			return newTxnState(producers), offset, nil
		}
		if err != nil && !errors.Is(err, record.ErrCorrupt) {
			return txnState{}, 0, err
		}
	}
	return newTxnState(nil), first, nil
}

// txnsAt returns the transactions that are open at end, and those whose markers are at or past
// offset.
func (l *Log) txnsAt(ctx context.Context, offset, end int64, snapshots []int64) (txnState, error) {
	first := offset
	if len(l.segments) > 0 {
		first = l.segments[0].base
	}
	txns, from, err := l.lastSnapshot(snapshots, first, offset)
	if err != nil {
		return txns, err
	}
	err = l.replay(ctx, from, end, func(b record.Batch) {
		txns.apply(b, nil)
		txns.commit(offset)
	})
	return txns, err
}

// replay visits the batches in [from, to) of the segments loaded so far.
func (l *Log) replay(ctx context.Context, from, to int64, visit func(record.Batch)) error {
	for i := l.segmentAt(from); from < to && i < len(l.segments) && l.segments[i].base < to; i++ {
		v := l.viewOf(i)
		if err := v.open(); err != nil {
			return err
		}
		err := v.forEach(ctx, v.locate(from, v.size), to, func(b record.Batch) error {
			if b.NextOffset() > from {
				visit(b)
			}
			return nil
		})
		if err := errors.Join(err, v.file.Close()); err != nil {
			return err
		}
	}
	return nil
}
