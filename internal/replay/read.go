package replay

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"

	"github.com/tierlog/tierlog/engine/logdir"
	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/internal/catalog"
	"github.com/tierlog/tierlog/internal/memory"
	"github.com/tierlog/tierlog/tier"
)

// chunkOverhead is the memory counted for a chunk beside its batches.
const chunkOverhead = 1 << 10

// read is the work for one chunk. It runs in the background, so if the store takes longer
// than a fetch may wait, a later fetch still gets the result.
type read struct {
	*partition
	client    string
	view      *view
	offset    int64
	committed bool
	// below is the offset from which on no batch is wanted.
	below    int64
	maxBytes int64
	claim    *memory.Claim
	// ahead says that the consumer has not asked for offset yet. Such a read takes only spare
	// memory, and leaves gaps and replicas to a read that the consumer waits for.
	ahead bool
	// verify, unless zero, is the last batch that the consumer was sent, to check first.
	verify sentBatch
	// onLocated is told where the next chunk begins, once this one is admitted.
	onLocated func(next int64)
}

// contents is the result of a read. It has no batches if there are none to send yet.
type contents struct {
	batches record.Batches
	aborted []record.AbortedTxn
	// next is the offset at which the following chunk begins.
	next int64
	// verified says that the batch to verify needs no further check.
	verified bool
}

// sentBatch is the last batch that a consumer was sent. Its end is 0 if there is none.
type sentBatch struct {
	end   int64
	epoch int32
}

func (r *read) run(ctx context.Context) (c contents, err error) {
	defer func() {
		if errors.Is(err, record.ErrOutOfRange) || errors.Is(err, logdir.ErrChanged) {
			r.refresh(ctx, 0)
		}
	}()
	if r.offset < r.view.offsets.Start {
		return c, r.confirmBelowStart(ctx)
	}
	if r.verify.end > 0 {
		c.verified, err = r.checkHistory(ctx)
		if err != nil {
			return c, err
		}
	}
	if r.committed && r.offset >= r.view.offsets.LastStable && r.offset < r.view.offsets.HighWatermark {
		if v, err := r.exactView(ctx, r.view); err != nil || v != r.view {
			return c, err // the session reads again, in the new view
		}
	}
	end := r.view.end(r.committed)
	c.batches, c.next, err = r.firstBatches(ctx, min(end, r.below))
	if err != nil {
		return c, err
	}
	return c, r.finish(ctx, &c, end)
}

// confirmBelowStart asks the store before a consumer is told to move. If the partition has
// only a replica, the lookup of its topic may have missed the archive in an outage.
func (r *read) confirmBelowStart(ctx context.Context) error {
	v := r.refresh(ctx, 0)
	if v.err != nil || r.offset >= v.offsets.Start {
		return v.err
	}
	if v.source.Archived != nil {
		return errBelowStart
	}
	_, err := r.service.archive.Partition(ctx, v.source.ID)
	if catalog.NotArchived(err) {
		return errBelowStart
	}
	return cmp.Or(err, errors.New("the partition was archived just now, and a retry will read its archive"))
}

// checkHistory reports a gap if an unclean election has replaced the last batch that the
// consumer was sent, because it would never see the new records below its offset.
func (r *read) checkHistory(ctx context.Context) (verified bool, _ error) {
	last := min(r.offset, r.view.offsets.HighWatermark) - 1
	reached := last == r.offset-1
	if last < r.view.offsets.Start {
		return reached, nil
	}
	probe := *r
	probe.maxBytes, probe.onLocated = 1, func(int64) {}
	defer r.claim.Release()
	batches, _, err := probe.batchesAt(ctx, last, last+1)
	if isGap(err) {
		return reached, nil
	}
	for header := range batches.Headers() {
		// Below the batch that was sent, an earlier epoch is to be expected.
		if epoch := header.LeaderEpoch(); header.BaseOffset() > last || epoch == r.verify.epoch || epoch < r.verify.epoch && !reached {
			break
		}
		err = r.reportGap(r.client, fmt.Errorf("%w, up to offset %d: seek back to the first offset that tierlog ls shows as superseded", errReplaced, r.offset))
		return err == nil, err
	}
	return reached && err == nil, err
}

// firstBatches returns the first batches from the read's offset on, past holes and skipped gaps.
func (r *read) firstBatches(ctx context.Context, end int64) (batches record.Batches, next int64, err error) {
	for next = r.offset; next < end && len(batches) == 0 && err == nil; {
		r.claim.Release()
		batches, next, err = r.batchesAt(ctx, next, end)
		if gap, lost := errors.AsType[*record.GapError](err); lost {
			next, err = gap.To, r.reportGap(r.client, err)
		}
	}
	return batches, next, err
}

var errNotAhead = errors.New("the offset cannot be read ahead")

// batchesAt admits and reads the batches at offset. The archive comes before a replica that
// has the same offsets, whose cleaner may have dropped the tombstone of an archived record.
func (r *read) batchesAt(ctx context.Context, offset, end int64) (_ record.Batches, next int64, err error) {
	source := r.view.source
	archived := tier.OffsetRange{To: math.MaxInt64}
	if source.Joined != nil {
		_, archived, err = source.Joined.Bounds(ctx)
		if err != nil {
			return nil, offset, err
		}
	}
	if source.Archived != nil && archived.From <= offset && offset < archived.To {
		batches, next, err := r.fromArchive(ctx, offset, archived.To, r.maxBytes)
		if errors.Is(err, record.ErrCorrupt) && !r.ahead { // the consumer gets every batch before the damage
			r.claim.Release()
			batches, next, err = r.fromArchive(ctx, offset, archived.To, 1)
		}
		if !errors.Is(err, errNoExtent) {
			return batches, next, err
		}
	}
	if r.ahead {
		return nil, offset, errNotAhead
	}
	return r.fromCursor(ctx, offset, end)
}

var errNoExtent = errors.New("no extent has the offset")

// fromArchive reads one span, without what it has from the offset limit on.
func (r *read) fromArchive(ctx context.Context, offset, limit, maxBytes int64) (_ record.Batches, next int64, err error) {
	span, err := r.view.source.Archived.Locate(ctx, offset, maxBytes)
	switch {
	case err != nil:
		return nil, offset, err
	case span.Next == offset:
		return nil, offset, errNoExtent
	case !r.ahead:
		err = r.claim.Grow(ctx, span.Size+chunkOverhead)
	case !r.claim.TryGrow(span.Size + chunkOverhead):
		err = errNotAhead
	}
	if err != nil {
		return nil, offset, err
	}
	if span.Size > 0 {
		r.onLocated(span.Next)
	}
	// The blocks are loaded for all consumers, and would go on arriving if this one left.
	batches, next, err := span.Read(r.service.life)
	if next > limit {
		batches, next = until(batches, func(b record.Batch) bool { return b.NextOffset() > limit }), limit
		if len(batches) == 0 { // the joined log decides about a batch that an election divides
			r.claim.Release()
			return nil, offset, errNoExtent
		}
	}
	return batches, next, err
}

// until returns the batches before the first whose header is unwanted.
func until(batches record.Batches, unwanted func(record.Batch) bool) record.Batches {
	size := 0
	for header := range batches.Headers() {
		if unwanted(header) {
			break
		}
		size += header.Size()
	}
	batches, _ = batches.Cut(size)
	return batches
}

// fromCursor reads a replica, or finds a gap. A batch that is larger than what was admitted
// is dropped, and read again once its size is admitted.
func (r *read) fromCursor(ctx context.Context, offset, end int64) (_ record.Batches, next int64, _ error) {
	for size := r.maxBytes; ; {
		if err := r.claim.Grow(ctx, size+chunkOverhead); err != nil {
			return nil, offset, err
		}
		data, next, needed, err := r.copyBatches(ctx, offset, end, size)
		if needed == 0 {
			r.claim.Resize(int64(cap(data)) + chunkOverhead)
			batches, _ := record.Batches{data}.Cut(len(data))
			return batches, next, err
		}
		r.claim.Release()
		size = needed
	}
}

// copyBatches returns up to size bytes of batches, or the size that the first one needs. If an error
// or a gap follows some batches, it returns those alone, and the next read meets the error.
func (r *read) copyBatches(ctx context.Context, offset, end, size int64) (data []byte, next, needed int64, _ error) {
	if err := r.service.replicaReads.Acquire(ctx, 1); err != nil {
		return nil, offset, 0, err
	}
	defer r.service.replicaReads.Release(1)
	cursor, err := r.view.source.Reader.Read(ctx, offset)
	if err != nil {
		return nil, offset, 0, err
	}
	defer cursor.Close()
	for next = offset; next < end && int64(len(data)) < size; {
		batch, err := cursor.Next(ctx)
		switch {
		case len(data) > 0 && (err != nil || int64(len(data)+len(batch)) > size):
			return data, next, 0, nil
		case err == io.EOF: //nolint:errorlint // A dropped connection may wrap io.EOF.
			return nil, end, 0, nil
		case err != nil:
			return nil, offset, 0, err
		case int64(len(batch)) > size:
			return nil, offset, int64(len(batch)), nil
		case data == nil:
			// Estimate the size from this batch's bytes per offset, to avoid both regrowing and waste.
			perOffset := int64(len(batch))/(batch.NextOffset()-batch.BaseOffset()) + 1
			data = make([]byte, 0, min(size, min(end-offset, size)*perOffset))
		}
		data, next = append(data, batch...), batch.NextOffset()
	}
	return data, next, 0, nil
}

// finish cuts the batches off at end and at below, and adds their aborted transactions.
func (r *read) finish(ctx context.Context, c *contents, end int64) (err error) {
	if limit := min(end, r.below); c.next > limit {
		// A log start may be inside a batch, which is then sent whole.
		c.batches = until(c.batches, func(b record.Batch) bool { return b.NextOffset() > end || b.BaseOffset() >= r.below })
		c.next = limit
	}
	if !r.committed {
		return nil
	}
	for header := range c.batches.Headers() {
		if header.Transactional() {
			c.aborted, err = r.view.source.Reader.Aborted(ctx, r.offset, c.next)
			break
		}
	}
	return err
}
