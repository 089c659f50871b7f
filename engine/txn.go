package engine

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"math"
	"slices"

	"github.com/tierlog/tierlog/engine/internal/segment"
	"github.com/tierlog/tierlog/engine/internal/vfs"
	"github.com/tierlog/tierlog/engine/record"
)

// OpenTxn is a transaction that has no marker yet.
type OpenTxn struct {
	ProducerID  int64
	FirstOffset int64
}

// txnState tracks the transactions that hold back the last stable offset.
type txnState struct {
	tracker record.TxnTracker
	// snapshotEntries has what a producer snapshot stores for each open transaction.
	snapshotEntries map[int64]segment.Producer
	// unreplicated are the transactions whose marker is not below the high
	// watermark yet, in the order of their markers.
	unreplicated []segment.TxnEntry
}

func newTxnState(producers []segment.Producer) txnState {
	t := txnState{snapshotEntries: map[int64]segment.Producer{}}
	for _, p := range producers {
		if p.TxnFirstOffset >= 0 {
			t.tracker.Begin(record.Txn{ProducerID: p.ID, ProducerEpoch: p.Epoch, FirstOffset: p.TxnFirstOffset})
			t.snapshotEntries[p.ID] = p
		}
	}
	return t
}

// apply takes the next batch. It adds an abort to x's transaction index, unless x is nil.
func (t *txnState) apply(b record.Batch, x *segment.Indexer) {
	if b.Transactional() && !b.Control() {
		t.updateSnapshotEntry(b)
	}
	ended, _ := t.tracker.Apply(b) // the caller has checked the marker
	if ended == nil {
		return
	}
	delete(t.snapshotEntries, ended.ProducerID)
	entry := segment.TxnEntry{
		ProducerID: ended.ProducerID, FirstOffset: ended.FirstOffset,
		LastOffset: b.LastOffset(), LastStableOffset: t.tracker.LastStable(b.NextOffset()),
	}
	t.unreplicated = append(t.unreplicated, entry)
	if ended.Outcome == record.Abort && x != nil {
		x.Abort(entry)
	}
}

func (t *txnState) updateSnapshotEntry(b record.Batch) {
	p, ok := t.snapshotEntries[b.ProducerID()]
	if !ok {
		p = segment.Producer{ID: b.ProducerID(), CoordinatorEpoch: -1, TxnFirstOffset: b.BaseOffset()}
	}
	p.Epoch, p.LastOffset, p.Timestamp = b.ProducerEpoch(), b.LastOffset(), b.MaxTimestamp()
	p.OffsetDelta, p.LastSequence = int32(b.LastOffset()-b.BaseOffset()), -1
	if b.BaseSequence() >= 0 {
		p.LastSequence = (b.BaseSequence() + p.OffsetDelta) & math.MaxInt32
	}
	t.snapshotEntries[p.ID] = p
}

// commit forgets the ended transactions whose markers are now below the high watermark.
func (t *txnState) commit(highWatermark int64) {
	for len(t.unreplicated) > 0 && t.unreplicated[0].LastOffset < highWatermark {
		t.unreplicated = t.unreplicated[1:]
	}
}

func (t *txnState) lastStable(highWatermark int64) int64 {
	stable := t.tracker.LastStable(highWatermark)
	for _, e := range t.unreplicated {
		stable = min(stable, e.FirstOffset)
	}
	return stable
}

func (t *txnState) producers() []segment.Producer {
	return slices.SortedFunc(maps.Values(t.snapshotEntries), func(a, b segment.Producer) int {
		return cmp.Or(cmp.Compare(a.TxnFirstOffset, b.TxnFirstOffset), cmp.Compare(a.ID, b.ID))
	})
}

func (t *txnState) snapshot() []byte { return segment.FormatSnapshot(t.producers()) }

// OpenTxns returns the transactions that are open at the log's end, oldest
// first. They may have begun below its start.
func (l *Log) OpenTxns() []OpenTxn {
	l.mu.RLock()
	defer l.mu.RUnlock()
	var open []OpenTxn
	for _, p := range l.txns.producers() {
		open = append(open, OpenTxn{p.ID, p.TxnFirstOffset})
	}
	return open
}

// Aborted implements record.Reader. The range may begin below the log's start,
// but a transaction is known only while the segment with its marker exists.
func (l *Log) Aborted(ctx context.Context, from, to int64) ([]record.AbortedTxn, error) {
	l.files.RLock()
	defer l.files.RUnlock()
	l.mu.RLock()
	var withAborts []logSegment
	for _, s := range l.segments[l.segmentAt(from):] {
		if s.aborts > 0 && s.firstAborted < to {
			withAborts = append(withAborts, s)
		}
	}
	dir, active, err := l.path, l.index, cmp.Or(l.readErr, ctx.Err())
	l.mu.RUnlock()
	if err != nil || from >= to {
		return nil, err
	}
	var aborted []record.AbortedTxn
	for _, s := range withAborts {
		entries, err := s.readAborts(l.fs, dir, &active)
		if err != nil {
			return nil, err
		}
		for _, e := range entries {
			if e.LastOffset >= from && e.FirstOffset < to {
				aborted = append(aborted, record.AbortedTxn{ProducerID: e.ProducerID, FirstOffset: e.FirstOffset, LastOffset: e.LastOffset})
			}
		}
	}
	slices.SortFunc(aborted, func(a, b record.AbortedTxn) int { return cmp.Compare(a.FirstOffset, b.FirstOffset) })
	return aborted, nil
}

// readAborts returns the entries of a segment's transaction index. Those of the
// active segment are in memory; active may be nil for a rolled one.
func (s logSegment) readAborts(fsys vfs.FS, dir string, active *segment.Indexer) (entries []segment.TxnEntry, err error) {
	path := segmentPath(dir, s.base, segment.TxnIndex)
	var data []byte
	if active != nil && s.base == active.Base {
		data = active.Txns
	} else if s.aborts > 0 {
		data, err = vfs.ReadFile(fsys, path)
	}
	if err != nil {
		return nil, err
	}
	if len(data) != s.aborts*segment.TxnEntrySize {
		return nil, &record.CorruptError{File: path, Position: -1, Err: fmt.Errorf("it has %d bytes for %d entries", len(data), s.aborts)}
	}
	for pos := 0; pos < len(data); pos += segment.TxnEntrySize {
		e, err := segment.ParseTxnEntry(data[pos:])
		if err != nil {
			return nil, &record.CorruptError{File: path, Position: int64(pos), Err: err}
		}
		entries = append(entries, e)
	}
	return entries, nil
}
