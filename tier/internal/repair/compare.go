package repair

import (
	"context"
	"iter"

	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/tier/internal/orphan"
)

// difference says whether an object's batch differs from a history's, from an offset on. held is
// nil if the history has no batch there.
type difference func(batch, held record.Batch, offset int64) bool

// lacks says that the history does not have all of the batch's records.
func lacks(batch, held record.Batch, offset int64) bool {
	return batch.Count() > 0 && (held == nil || !orphan.Contains(held, batch, offset))
}

// conflicts says that the two are not one batch, before or after compaction.
func conflicts(batch, held record.Batch, offset int64) bool {
	return held != nil && lacks(batch, held, offset) && lacks(held, batch, offset)
}

// firstDifference returns the first offset in r at which an object differs from a draft, or never.
func (j *job) firstDifference(ctx context.Context, o *object, d *draft, r Range, differs difference) (int64, error) {
	for p := d.pieceAt(r.From); p != nil && sameBytes(p, o) && !r.empty(); p = d.pieceAt(r.From) {
		r.From = p.End
	}
	if r.empty() {
		return never, nil
	}
	next, stop := iter.Pull2(j.batchesOf(ctx, d, r))
	defer stop()
	var held record.Batch
	for batch, err := range j.batches(ctx, o, r) {
		if err != nil {
			return 0, err
		}
		offset := max(batch.BaseOffset(), r.From)
		for more := true; more && (held == nil || held.NextOffset() <= offset); {
			held, err, more = next()
			if err != nil {
				return 0, err
			}
		}
		same := held
		if held != nil && held.BaseOffset() > offset || d.pieceAt(offset) == nil {
			same = nil
		}
		if differs(batch, same, offset) {
			return offset, nil
		}
	}
	return never, nil
}

// startOfBatch returns offset, or the start of an object's batch that has it inside. o may be nil.
// No election splits a batch, so one that seems to began earlier than is known.
func (j *job) startOfBatch(ctx context.Context, o *object, offset int64) (int64, error) {
	if o == nil || offset <= o.base {
		return offset, nil
	}
	for batch, err := range j.batches(ctx, o, Range{offset, offset + 1}) {
		if err != nil {
			return 0, err
		}
		offset = min(offset, batch.BaseOffset())
	}
	return offset, nil
}

// forkIn is startOfBatch for the batch that a draft has at offset.
func (j *job) forkIn(ctx context.Context, d *draft, offset int64) (int64, error) {
	p := d.pieceAt(offset)
	if p == nil {
		return offset, nil
	}
	start, err := j.startOfBatch(ctx, p.object, offset)
	return max(start, p.Base), err
}

func sameBytes(p *piece, o *object) bool {
	return p.object == o || p.object != nil && p.object.base == o.base && p.Size == o.size && o.layout == nil && p.Stored == 0 && p.CRC == o.content.extent.CRC
}

// batchesOf yields a draft's batches that overlap r.
func (j *job) batchesOf(ctx context.Context, d *draft, r Range) iter.Seq2[record.Batch, error] {
	return func(yield func(record.Batch, error) bool) {
		for _, p := range d.piecesIn(r) {
			if p.object == nil {
				continue
			}
			for batch, err := range j.batches(ctx, p.object, p.offsets().clip(r)) {
				if !yield(batch, err) {
					return
				}
			}
		}
	}
}

// notHeld returns the objects that have a record which none of the histories has.
func (j *job) notHeld(ctx context.Context, histories []*draft, objects []*object) (rest []*object, _ error) {
	for _, o := range objects {
		r := o.offsets().clip(from(j.note.Floor))
		// Each history may have a part, so go round until none gets further.
		for i, stuck := 0, 0; stuck < len(histories) && !r.empty(); i++ {
			offset, err := j.firstDifference(ctx, o, histories[i%len(histories)], r, lacks)
			if err != nil {
				return nil, err
			}
			if offset > r.From {
				r.From, stuck = offset, 0
			}
			stuck++
		}
		if !r.empty() {
			rest = append(rest, o)
		}
	}
	return rest, nil
}
