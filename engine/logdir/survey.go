package logdir

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sort"

	"github.com/tierlog/tierlog/engine/record"
)

// stretchBytes is about as much as a seek by time reads.
const stretchBytes = 1 << 20

// survey is what the batches below next say about transactions and times.
type survey struct {
	next      int64
	txns      record.TxnTracker
	aborted   []record.AbortedTxn // by last offset
	stretches []stretch
}

// stretch is the offsets [from, to) of one segment.
type stretch struct {
	from, to     int64
	segment      int64
	size         int
	maxTimestamp int64
	damage       error
}

// resume returns the offset at which to read on.
func (s *survey) resume(state State) int64 {
	// The cleaner may have taken an open transaction together with its marker.
	if len(s.txns.Open()) > 0 && state.CleanedTo > s.next && state.HighWatermark >= state.CleanedTo {
		s.next, s.txns, s.stretches = 0, record.TxnTracker{}, nil
	}
	if s.next < state.LogStart {
		s.skipTo(state.LogStart)
	}
	return s.next
}

// extend reads up to the high watermark. It passes over damage, so that the
// sound records around it can be read; a cursor that comes to it reports it.
func (s *survey) extend(ctx context.Context, c *cursor, state State) error {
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
			s.stretches = append(s.stretches, stretch{from: s.next, to: to, segment: -1, damage: err})
			s.skipTo(to)
			c.next, c.scanner = to, nil
		default:
			return err
		}
	}
	return nil
}

// skipTo passes over offsets that cannot be read, and that may have held markers.
func (s *survey) skipTo(offset int64) {
	for _, txn := range s.txns.Open() {
		s.abort(record.AbortedTxn{ProducerID: txn.ProducerID, FirstOffset: txn.FirstOffset, LastOffset: offset - 1, InDoubt: true})
	}
	s.next, s.txns = offset, record.TxnTracker{}
}

func (s *survey) add(b record.Batch, segment int64) error {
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

	if n := len(s.stretches); n == 0 || s.stretches[n-1].segment != segment || s.stretches[n-1].size >= stretchBytes {
		s.stretches = append(s.stretches, stretch{from: max(s.next, b.BaseOffset()), segment: segment, maxTimestamp: record.NoTimestamp})
	}
	s.next = b.NextOffset()
	last := &s.stretches[len(s.stretches)-1]
	last.to, last.size, last.maxTimestamp = s.next, last.size+len(b), max(last.maxTimestamp, b.MaxTimestamp())
	return nil
}

// abort never forgets or narrows a transaction: a cursor may still be reading a
// file that has since been cleaned or deleted.
func (s *survey) abort(txn record.AbortedTxn) {
	i, known := slices.BinarySearchFunc(s.aborted, txn, func(a, b record.AbortedTxn) int {
		return cmp.Or(cmp.Compare(a.LastOffset, b.LastOffset), cmp.Compare(a.ProducerID, b.ProducerID))
	})
	if !known {
		s.aborted = slices.Insert(s.aborted, i, txn)
	}
}

func (s *survey) abortedIn(from, to int64) []record.AbortedTxn {
	var txns []record.AbortedTxn
	for _, txn := range s.aborted[sort.Search(len(s.aborted), func(i int) bool { return s.aborted[i].LastOffset >= from }):] {
		if txn.FirstOffset < to && from < to {
			txns = append(txns, txn)
		}
	}
	slices.SortFunc(txns, func(a, b record.AbortedTxn) int { return cmp.Compare(a.FirstOffset, b.FirstOffset) })
	return txns
}
