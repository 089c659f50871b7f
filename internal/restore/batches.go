package restore

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"math"
	"slices"
	"time"

	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/tier"
)

// fillerProducer is a producer id that no cluster assigns.
const fillerProducer = math.MaxInt64

const archiveChanged = "the archive has changed since the plan was made; if it was pruned, delete the topic and begin again"

var errStopped = errors.New("the caller stopped")

// Batches yields exactly what every replica of a partition must contain: the
// archived batches, then an abort marker for each transaction left open, which
// would otherwise block the last stable offset forever. If the log then ends before End,
// one more marker is added just below End, so that followers and consumers reach it
// too. A range of unused offsets that is too wide for a segment is filled; see fillHole.
//
// The first batch may begin below From. Batches keep their old leader epochs, are
// valid until the next is yielded, and must be copied before they are changed. If
// the sequence ends with an error, all of them must be discarded.
func (p *Plan) Batches(ctx context.Context, archive *tier.Archive, part PartitionPlan) iter.Seq2[record.Batch, error] {
	return func(yield func(record.Batch, error) bool) {
		t := logEnd{next: part.From, timestamp: record.NoTimestamp}
		emit := func(batch record.Batch) error {
			timestamp := t.timestamp
			if timestamp < 0 {
				timestamp = batch.MaxTimestamp()
			}
			fillers, err := fillHole(t.next, batch, timestamp)
			if err != nil {
				return err
			}
			t.next, t.timestamp = batch.NextOffset(), max(t.timestamp, batch.MaxTimestamp())
			if _, err := t.txns.Apply(batch); err != nil {
				return err
			}
			for _, b := range append(fillers, batch) {
				if !yield(b, nil) {
					return errStopped
				}
			}
			return nil
		}
		var err error
		if !part.empty() {
			err = p.read(ctx, archive, part, emit)
		}
		for _, marker := range t.markers(part, p.Made) {
			if err == nil {
				err = emit(marker)
			}
		}
		if err != nil && !errors.Is(err, errStopped) {
			yield(nil, fmt.Errorf("%s-%d: %w", p.Topic, part.Partition, err))
		}
	}
}

func (p *Plan) read(ctx context.Context, archive *tier.Archive, part PartitionPlan, emit func(record.Batch) error) error {
	s, err := p.reopen(ctx, archive, part)
	if err == nil {
		err = part.copy(ctx, s, emit)
	}
	if errors.Is(err, record.ErrOutOfRange) {
		return fmt.Errorf("%s: %w", archiveChanged, err)
	}
	if err != nil || s.superseded > 0 {
		return err
	}
	// If an election forked the log ahead of the cursor, it has read the new history.
	if err := s.Refresh(ctx); err != nil {
		return err
	}
	now, err := s.Info(ctx)
	if err == nil && part.supersededIn(now) > 0 {
		return errElection()
	}
	return err
}

func errElection() error {
	return topicErrorf("an unclean election replaced archived records while they were being read: run this again")
}

func (part PartitionPlan) copy(ctx context.Context, s *source, emit func(record.Batch) error) error {
	for batch, err := range s.batches(ctx, part.From, part.Until) {
		if gap, ok := errors.AsType[*record.GapError](err); ok && (gap.From >= part.Until || part.inGap(gap.From, min(gap.To, part.Until))) {
			continue
		}
		if err == nil && batch.NextOffset() <= part.Until && part.keeps(batch) {
			err = emit(batch)
		}
		if err != nil {
			return err
		}
	}
	offsets, err := s.Offsets(ctx)
	if err == nil && offsets.End < part.Until {
		err = topicErrorf("the archive ends at offset %d, and the plan at %d: is this the archive that it was made from?", offsets.End, part.Until)
	}
	return err
}

func (part PartitionPlan) inGap(from, to int64) bool {
	return slices.ContainsFunc(part.Gaps, func(g tier.Gap) bool { return g.From <= from && to <= g.To })
}

func (part PartitionPlan) keeps(batch record.Batch) bool {
	return !part.inGap(max(batch.BaseOffset(), part.From), batch.NextOffset()) && !slices.ContainsFunc(part.InDoubt, func(d Doubt) bool {
		return batch.Transactional() && batch.ProducerID() == d.ProducerID && d.First <= batch.LastOffset() && batch.BaseOffset() <= d.Last
	})
}

// logEnd is the state of the log after the batches so far.
type logEnd struct {
	next, timestamp int64
	// txns are as the broker that loads these batches will see them.
	txns record.TxnTracker
}

// markers returns the markers that end the log. Their timestamp is made if no batch has one.
func (t *logEnd) markers(part PartitionPlan, made time.Time) []record.Batch {
	next, timestamp := t.next, t.timestamp
	if timestamp < 0 {
		timestamp = made.UnixMilli()
	}
	var markers []record.Batch
	for _, txn := range t.txns.Open() {
		offset := max(next, part.Until)
		markers = append(markers, abortMarker(offset, record.Producer{ID: txn.ProducerID, Epoch: txn.ProducerEpoch}, timestamp))
		next = offset + 1
	}
	if next < part.End {
		markers = append(markers, abortMarker(part.End-1, record.Producer{ID: fillerProducer}, timestamp))
	}
	return markers
}

func abortMarker(offset int64, producer record.Producer, timestamp int64) record.Batch {
	return record.AppendMarker(nil, record.Abort, timestamp, record.BatchOptions{BaseOffset: offset, Producer: &producer, Transactional: true})
}

const (
	// segmentOffsets is how many offsets one segment can hold: an index stores
	// them in 31 bits, relative to the segment's base.
	segmentOffsets = math.MaxInt32 + 1
	// maxFilledOffsets bounds the files that one hole costs each replica.
	maxFilledOffsets = 1024 * segmentOffsets
)

// fillHole returns batches that fill the unused offsets (the hole) from next up to
// batch, if the two are too far apart for one segment. Without them the hole would be
// between two segments, where it looks like a deleted file. Marking it as compacted in
// the cleaner's checkpoint would not work: followers do not copy that file, and it
// would make a broker drop tombstones but keep the values that they delete.
//
// Each segment gets an empty batch that spans its offsets, so that a follower which rolls
// at other offsets has no hole either. A marker ends the segment, because Kafka
// answers a seek by time from the first segment that reaches the time, and gives
// up if that has no record.
func fillHole(next int64, batch record.Batch, timestamp int64) ([]record.Batch, error) {
	end := batch.BaseOffset()
	if batch.NextOffset()-next <= segmentOffsets || end-next > maxFilledOffsets {
		return nil, nil
	}
	var fillers []record.Batch
	for next < end {
		marker := next + min(segmentOffsets, end-next) - 1
		if marker > next {
			empty, err := record.AppendEmptyBatch(nil, next, int32(marker-next), timestamp)
			if err != nil {
				return nil, err
			}
			fillers = append(fillers, empty)
		}
		fillers = append(fillers, abortMarker(marker, record.Producer{ID: fillerProducer}, timestamp))
		next = marker + 1
	}
	return fillers, nil
}
