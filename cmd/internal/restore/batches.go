package restore

import (
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/tier"
)

// fillerProducer is an id that no cluster hands out.
const fillerProducer = math.MaxInt64

var errStopped = errors.New("the caller stopped")

// Batches yields exactly what every replica of a partition must hold: the
// archived batches, then an abort marker for each transaction left open, which
// would otherwise pin the last stable offset for ever. If that does not reach End,
// one more marker does, so that followers and consumers get there too. A
// hole that is too wide for a segment is bridged.
//
// The first batch may begin below From. Batches keep their old leader epochs, are
// valid until the next, and must be copied before they are changed. An error may
// come last, and then voids them all.
func (p *Plan) Batches(ctx context.Context, archive *tier.Archive, part PartitionPlan) iter.Seq2[record.Batch, error] {
	return func(yield func(record.Batch, error) bool) {
		t := tail{next: part.From, timestamp: record.NoTimestamp, open: map[int64]int16{}}
		emit := func(batch record.Batch) error {
			timestamp := t.timestamp
			if timestamp < 0 {
				timestamp = batch.MaxTimestamp()
			}
			fillers, err := bridge(t.next, batch, timestamp)
			if err != nil {
				return err
			}
			t.observe(batch)
			for _, filler := range fillers {
				if !yield(filler, nil) {
					return errStopped
				}
			}
			if !yield(batch, nil) {
				return errStopped
			}
			return nil
		}
		var err error
		if part.From < part.Until {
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
	history, superseded, err := p.openHistory(ctx, archive, part)
	if err == nil {
		err = part.copy(ctx, history, emit)
	}
	if errors.Is(err, record.ErrOutOfRange) {
		return fmt.Errorf("the archive has changed since the plan was made; if it was pruned, delete the topic and begin again: %w", err)
	}
	if err != nil || superseded {
		return err
	}
	// A cursor follows an election that lies ahead of it.
	if err := history.Refresh(ctx); err != nil {
		return err
	}
	id, err := part.history(ctx, history)
	if err == nil && id > 0 {
		return topicErrorf("an unclean election reached the archive during the read: run this again")
	}
	return err
}

// openHistory opens the history that now holds a partition's planned records.
func (p *Plan) openHistory(ctx context.Context, archive *tier.Archive, part PartitionPlan) (history *tier.Partition, superseded bool, err error) {
	current, err := archive.Partition(ctx, tier.PartitionID{Topic: p.Topic, TopicID: p.TopicID, Partition: part.Partition})
	if err != nil {
		return nil, false, err
	}
	id, err := part.history(ctx, current)
	if err != nil || id == 0 {
		return current, false, err
	}
	history, err = current.Superseded(ctx, id)
	return history, true, err
}

// history returns the superseded history that now holds the planned records, or 0.
func (part PartitionPlan) history(ctx context.Context, current *tier.Partition) (int, error) {
	if part.Superseded > 0 {
		return part.Superseded, nil
	}
	info, err := current.Info(ctx)
	for _, old := range info.Superseded {
		if old.ID > part.Elections && old.Fork < part.Until {
			return old.ID, nil
		}
	}
	return 0, err
}

func (part PartitionPlan) copy(ctx context.Context, history record.Reader, emit func(record.Batch) error) error {
	for batch, err := range batches(ctx, history, part.From, part.Until) {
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
	offsets, err := history.Offsets(ctx)
	if err == nil && offsets.End < part.Until {
		err = topicErrorf("the archive ends at offset %d, and the plan at %d: is this the archive that it was made from?", offsets.End, part.Until)
	}
	return err
}

// batches yields the batches that overlap [from, to). It yields a gap as an error
// and goes on; any other error comes last.
func batches(ctx context.Context, history record.Reader, from, to int64) iter.Seq2[record.Batch, error] {
	return func(yield func(record.Batch, error) bool) {
		if from >= to {
			return
		}
		cursor, err := history.Read(ctx, from)
		if err != nil {
			yield(nil, err)
			return
		}
		defer cursor.Close()
		for next := from; next < to; {
			batch, err := cursor.Next(ctx)
			gap, isGap := errors.AsType[*record.GapError](err)
			switch {
			case err == io.EOF: //nolint:errorlint // A dropped connection may wrap io.EOF, and is not the end.
				return
			case isGap:
				next = gap.To
			case err != nil:
				yield(nil, err)
				return
			case batch.BaseOffset() >= to:
				return
			default:
				next = batch.NextOffset()
			}
			if !yield(batch, err) {
				return
			}
		}
	}
}

// extents yields the extents that overlap [from, to).
func extents(ctx context.Context, history *tier.Partition, from, to int64) iter.Seq2[tier.Extent, error] {
	return func(yield func(tier.Extent, error) bool) {
		if from >= to {
			return
		}
		for extent, err := range history.Extents(ctx, from) {
			if err == nil && extent.Base >= to || !yield(extent, err) {
				return
			}
		}
	}
}

func (part PartitionPlan) inGap(from, to int64) bool {
	return slices.ContainsFunc(part.Gaps, func(g tier.Gap) bool { return g.From <= from && to <= g.To })
}

func (part PartitionPlan) keeps(batch record.Batch) bool {
	return !part.inGap(max(batch.BaseOffset(), part.From), batch.NextOffset()) && !slices.ContainsFunc(part.InDoubt, func(d Doubt) bool {
		return batch.Transactional() && batch.ProducerID() == d.ProducerID && d.First <= batch.LastOffset() && batch.BaseOffset() <= d.Last
	})
}

// tail is the state behind the batches so far.
type tail struct {
	next, timestamp int64
	// open has the producer epoch of each open transaction, by producer id.
	open map[int64]int16
}

func (t *tail) observe(batch record.Batch) {
	t.next, t.timestamp = batch.NextOffset(), max(t.timestamp, batch.MaxTimestamp())
	if batch.Control() {
		delete(t.open, batch.ProducerID())
	} else if batch.Transactional() {
		t.open[batch.ProducerID()] = batch.ProducerEpoch()
	}
}

// markers returns those that end the log. They are dated made if no batch has a timestamp.
func (t *tail) markers(part PartitionPlan, made time.Time) []record.Batch {
	next, timestamp := t.next, t.timestamp
	if timestamp < 0 {
		timestamp = made.UnixMilli()
	}
	var markers []record.Batch
	for _, id := range slices.Sorted(maps.Keys(t.open)) {
		offset := max(next, part.Until)
		markers = append(markers, abortMarker(offset, record.Producer{ID: id, Epoch: t.open[id]}, timestamp))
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
