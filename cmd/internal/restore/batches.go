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

	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/tier"
)

// fillerProducer is an id that no cluster hands out.
const fillerProducer = math.MaxInt64

var errStopped = errors.New("the caller stopped")

// Batches yields exactly what every replica of a partition must hold: the
// archived batches, then an abort marker for each transaction left open, which
// would otherwise pin the last stable offset for ever. If that does not reach End,
// one more marker does, so that followers and consumers get there too.
//
// The first batch may begin below From. Batches keep their old leader epochs, are
// valid until the next, and must be copied before they are changed. An error may
// come last, and then voids them all.
func (p *Plan) Batches(ctx context.Context, archive *tier.Archive, part PartitionPlan) iter.Seq2[record.Batch, error] {
	return func(yield func(record.Batch, error) bool) {
		t := tail{next: part.From, timestamp: record.NoTimestamp, open: map[int64]int16{}}
		var err error
		if part.From < part.Until {
			err = p.read(ctx, archive, part, func(batch record.Batch) bool { t.observe(batch); return yield(batch, nil) })
		}
		if err != nil {
			if !errors.Is(err, errStopped) {
				yield(nil, fmt.Errorf("%s-%d: %w", p.Topic, part.Partition, err))
			}
			return
		}
		if t.timestamp < 0 {
			t.timestamp = p.Made.UnixMilli()
		}
		for _, marker := range t.markers(part) {
			if !yield(marker, nil) {
				return
			}
		}
	}
}

func (p *Plan) read(ctx context.Context, archive *tier.Archive, part PartitionPlan, emit func(record.Batch) bool) error {
	current, err := archive.Partition(ctx, tier.PartitionID{Topic: p.Topic, TopicID: p.TopicID, Partition: part.Partition})
	if err != nil {
		return err
	}
	id, err := part.history(ctx, current)
	history := current
	if err == nil && id > 0 {
		history, err = current.Superseded(ctx, id)
	}
	if err == nil {
		err = part.copy(ctx, history, emit)
	}
	if errors.Is(err, record.ErrOutOfRange) {
		return fmt.Errorf("the archive has changed since the plan was made; if it was pruned, delete the topic and begin again: %w", err)
	}
	if err != nil || id > 0 {
		return err
	}
	// A cursor follows an election that lies ahead of it.
	if err = current.Refresh(ctx); err == nil {
		id, err = part.history(ctx, current)
	}
	if err == nil && id > 0 {
		err = errors.New("an unclean election reached the archive during the read: run this again")
	}
	return err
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

func (part PartitionPlan) copy(ctx context.Context, history record.Reader, emit func(record.Batch) bool) error {
	cursor, err := history.Read(ctx, part.From)
	if err != nil {
		return err
	}
	defer cursor.Close()
	for next := part.From; next < part.Until; {
		batch, err := cursor.Next(ctx)
		if gap, ok := errors.AsType[*record.GapError](err); ok {
			if next = gap.To; gap.From < part.Until && !part.inGap(gap.From, min(gap.To, part.Until)) {
				return err
			}
			continue
		}
		switch {
		case errors.Is(err, io.EOF):
			offsets, err := history.Offsets(ctx)
			if err == nil && offsets.End < part.Until {
				err = fmt.Errorf("the archive ends at offset %d, and the plan at %d: is this the archive that it was made from?", offsets.End, part.Until)
			}
			return err
		case err != nil:
			return err
		}
		if next = batch.NextOffset(); next <= part.Until && part.keeps(batch) && !emit(batch) {
			return errStopped
		}
	}
	return nil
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

func (t *tail) markers(part PartitionPlan) []record.Batch {
	var markers []record.Batch
	abort := func(offset, producer int64, epoch int16) {
		opts := record.BatchOptions{BaseOffset: offset, Producer: &record.Producer{ID: producer, Epoch: epoch}, Transactional: true}
		markers, t.next = append(markers, record.AppendMarker(nil, record.Abort, t.timestamp, opts)), offset+1
	}
	for _, producer := range slices.Sorted(maps.Keys(t.open)) {
		abort(max(t.next, part.Until), producer, t.open[producer])
	}
	if t.next < part.End {
		abort(part.End-1, fillerProducer, 0)
	}
	return markers
}
