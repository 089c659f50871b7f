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
	open map[int64]segment.Producer
	// decided are those whose marker is not below the high watermark yet, in
	// the markers' order.
	decided []segment.TxnEntry
}

func newTxnState(producers []segment.Producer) txnState {
	t := txnState{open: map[int64]segment.Producer{}}
	for _, p := range producers {
		if p.TxnFirstOffset >= 0 {
			t.open[p.ID] = p
		}
	}
	return t
}

// apply accounts for the next batch, whose marker has been checked. An abort
// goes into x, unless that is nil.
func (t *txnState) apply(b record.Batch, x *segment.Indexer) {
	if !b.Transactional() {
		return
	}
	p, open := t.open[b.ProducerID()]
	if !b.Control() {
		if !open {
			p = segment.Producer{ID: b.ProducerID(), CoordinatorEpoch: -1, TxnFirstOffset: b.BaseOffset()}
		}
		p.Epoch, p.LastOffset, p.Timestamp = b.ProducerEpoch(), b.LastOffset(), b.MaxTimestamp()
		p.OffsetDelta = int32(b.LastOffset() - b.BaseOffset())
		if p.LastSequence = -1; b.BaseSequence() >= 0 {
			p.LastSequence = (b.BaseSequence() + p.OffsetDelta) & math.MaxInt32
		}
		t.open[p.ID] = p
		return
	}
	marker, _ := b.Marker()
	if !open || marker == record.NoMarker {
		return
	}
	delete(t.open, p.ID)
	entry := segment.TxnEntry{ProducerID: p.ID, FirstOffset: p.TxnFirstOffset, LastOffset: b.LastOffset(), LastStableOffset: t.firstOpen(b.NextOffset())}
	t.decided = append(t.decided, entry)
	if marker == record.Abort && x != nil {
		x.Abort(entry)
	}
}

func (t *txnState) firstOpen(limit int64) int64 {
	for _, p := range t.open {
		limit = min(limit, p.TxnFirstOffset)
	}
	return limit
}

func (t *txnState) commit(highWatermark int64) {
	for len(t.decided) > 0 && t.decided[0].LastOffset < highWatermark {
		t.decided = t.decided[1:]
	}
}

func (t *txnState) lastStable(highWatermark int64) int64 {
	stable := t.firstOpen(highWatermark)
	for _, e := range t.decided {
		stable = min(stable, e.FirstOffset)
	}
	return stable
}

func (t *txnState) producers() []segment.Producer {
	return slices.SortedFunc(maps.Values(t.open), func(a, b segment.Producer) int {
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
// but a transaction is known only while the segment of its marker is there.
func (l *Log) Aborted(ctx context.Context, from, to int64) ([]record.AbortedTxn, error) {
	l.files.RLock()
	defer l.files.RUnlock()
	l.mu.RLock()
	var holders []logSegment
	for _, s := range l.segments[l.segmentAt(from):] {
		if s.aborts > 0 && s.firstAborted < to {
			holders = append(holders, s)
		}
	}
	dir, active, err := l.path, l.index, cmp.Or(l.readErr, ctx.Err())
	l.mu.RUnlock()
	if err != nil || from >= to {
		return nil, err
	}
	var aborted []record.AbortedTxn
	for _, s := range holders {
		path, entries := segmentPath(dir, s.base, segment.TxnIndex), active.Txns
		if s.base != active.Base {
			if entries, err = vfs.ReadFile(l.fs, path); err != nil {
				return nil, err
			}
		}
		if len(entries) != s.aborts*segment.TxnEntrySize {
			return nil, &record.CorruptError{File: path, Position: -1, Err: fmt.Errorf("it has %d bytes for %d entries", len(entries), s.aborts)}
		}
		for pos := 0; pos < len(entries); pos += segment.TxnEntrySize {
			e, err := segment.ParseTxnEntry(entries[pos:])
			if err != nil {
				return nil, &record.CorruptError{File: path, Position: int64(pos), Err: err}
			}
			if e.LastOffset >= from && e.FirstOffset < to {
				aborted = append(aborted, record.AbortedTxn{ProducerID: e.ProducerID, FirstOffset: e.FirstOffset, LastOffset: e.LastOffset})
			}
		}
	}
	slices.SortFunc(aborted, func(a, b record.AbortedTxn) int { return cmp.Compare(a.FirstOffset, b.FirstOffset) })
	return aborted, nil
}
