package logdir

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sort"

	"github.com/tierlog/tierlog/engine/record"
)

// timeRangeBytes is about the most that a seek by time reads.
const timeRangeBytes = 1 << 20

// summary is the transactions and timestamps of a replica's batches below the offset next.
type summary struct {
	next       int64
	txns       record.TxnTracker
	aborted    []record.AbortedTxn // by last offset
	timeRanges []timeRange
}

// timeRange is the offsets [from, to) of one segment, and their greatest timestamp.
type timeRange struct {
	from, to     int64
	segment      int64
	size         int
	maxTimestamp int64
	damage       error
}

// resume returns the offset at which to continue reading.
func (s *summary) resume(state State) int64 {
	// The cleaner may have removed an open transaction together with its marker: start again.
	if len(s.txns.Open()) > 0 && state.CleanedTo > s.next && state.HighWatermark >= state.CleanedTo {
		s.next, s.txns, s.timeRanges = 0, record.TxnTracker{}, nil
	}
	if s.next < state.LogStart {
		s.skipTo(state.LogStart)
	}
	return s.next
}

// extend reads up to the high watermark. It skips damage, so that the valid records around it can
// be read. A cursor that reaches the damage reports it.
func (s *summary) extend(ctx context.Context, c *cursor, state State) error {
	for s.next < state.HighWatermark {
		batch, err := c.Next(ctx)
		if err == nil {
			err = s.add(batch, c.base)
		}
		gap, isGap := errors.AsType[*record.GapError](err)
		switch {
		case err == nil:
		case isEnd(err):
			s.next = c.next
		case isGap:
			s.skipTo(gap.To)
		case errors.Is(err, record.ErrCorrupt):
			to := state.HighWatermark
			if i := slices.IndexFunc(state.Segments, func(info SegmentInfo) bool { return info.BaseOffset > c.next }); i >= 0 {
				to = min(to, state.Segments[i].BaseOffset)
			}
			s.timeRanges = append(s.timeRanges, timeRange{from: s.next, to: to, segment: -1, damage: err})
			s.skipTo(to)
			c.next, c.scanner = to, nil
		default:
			return err
		}
	}
	return nil
}

// skipTo skips offsets that cannot be read. They may have contained markers, so the open
// transactions end in doubt.
func (s *summary) skipTo(offset int64) {
	for _, txn := range s.txns.Open() {
		s.abort(record.AbortedTxn{ProducerID: txn.ProducerID, FirstOffset: txn.FirstOffset, LastOffset: offset - 1, InDoubt: true})
	}
	s.next, s.txns = offset, record.TxnTracker{}
}

func (s *summary) add(b record.Batch, segment int64) error {
	ended, err := s.txns.Apply(b)
	if err != nil {
		return err
	}
	if marker, _ := b.Marker(); marker == record.Abort {
		first := b.BaseOffset() // if retention has deleted the transaction's records
		if ended != nil {
			first = ended.FirstOffset
		}
		s.abort(record.AbortedTxn{ProducerID: b.ProducerID(), FirstOffset: first, LastOffset: b.LastOffset()})
	}

	if n := len(s.timeRanges); n == 0 || s.timeRanges[n-1].segment != segment || s.timeRanges[n-1].size >= timeRangeBytes {
		s.timeRanges = append(s.timeRanges, timeRange{from: max(s.next, b.BaseOffset()), segment: segment, maxTimestamp: record.NoTimestamp})
	}
	s.next = b.NextOffset()
	last := &s.timeRanges[len(s.timeRanges)-1]
	last.to, last.size, last.maxTimestamp = s.next, last.size+len(b), max(last.maxTimestamp, b.MaxTimestamp())
	return nil
}

// abort adds an aborted transaction. An earlier entry is never removed or narrowed: a cursor may
// still be reading a file that has since been cleaned or deleted.
func (s *summary) abort(txn record.AbortedTxn) {
	i, known := slices.BinarySearchFunc(s.aborted, txn, func(a, b record.AbortedTxn) int {
		return cmp.Or(cmp.Compare(a.LastOffset, b.LastOffset), cmp.Compare(a.ProducerID, b.ProducerID))
	})
	if !known {
		s.aborted = slices.Insert(s.aborted, i, txn)
	}
}

func (s *summary) abortedIn(from, to int64) []record.AbortedTxn {
	var txns []record.AbortedTxn
	for _, txn := range s.aborted[sort.Search(len(s.aborted), func(i int) bool { return s.aborted[i].LastOffset >= from }):] {
		if txn.FirstOffset < to && from < to {
			txns = append(txns, txn)
		}
	}
	slices.SortFunc(txns, func(a, b record.AbortedTxn) int { return cmp.Compare(a.FirstOffset, b.FirstOffset) })
	return txns
}
