package offload

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"

	"github.com/tierlog/tierlog/engine/logdir"
	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/tier/internal/manifest"
)

// open opens a segment of the replica, which may be one that is being rescued.
func (j *job) open(ctx context.Context, base int64) (logdir.Segment, error) {
	if segment := j.rescued[base]; segment != nil {
		return borrowed{segment}, nil
	}
	segment, err := j.source.OpenSegment(ctx, base)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%w: %s", logdir.ErrChanged, err.Error())
	}
	return segment, err
}

// borrowed is a rescued segment, which its user must not close.
type borrowed struct{ logdir.Segment }

func (borrowed) Close() error { return nil }

// segmentEnd returns the offset that follows a segment's last batch.
func (j *job) segmentEnd(ctx context.Context, base int64) (int64, error) {
	end := base
	err := j.readSegment(ctx, base, math.MaxInt64, func(batch record.Batch) (bool, error) {
		end = batch.NextOffset()
		return true, nil
	})
	return end, err
}

// readSegment hands a segment's batches to visit for as long as it returns true,
// beginning at or before the one that holds offset.
func (j *job) readSegment(ctx context.Context, base, offset int64, visit func(record.Batch) (bool, error)) error {
	segment, err := j.open(ctx, base)
	if err != nil {
		return err
	}
	defer segment.Close()
	batches := record.NewScanner(segment.Path(), segment, segment.Locate(offset), segment.Size())
	for ctx.Err() == nil {
		batch, err := batches.Next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		if more, err := visit(batch); !more || err != nil {
			return err
		}
	}
	return ctx.Err()
}

// holds says whether the replica still has a batch of an open transaction,
// below offset. The cleaner keeps a marker for as long as it does.
func (j *job) holds(ctx context.Context, txn manifest.OpenTxn, offset int64) (bool, error) {
	held, err := j.anyBatch(ctx, txn.First, offset, func(b record.Batch) bool {
		return b.Transactional() && !b.Control() && b.ProducerID() == txn.ProducerID
	})
	if errors.Is(err, record.ErrCorrupt) {
		return false, nil // what cannot be read vouches for nothing
	}
	return held, err
}

// anyBatch says whether the replica has a batch in [from, to) that match accepts.
func (j *job) anyBatch(ctx context.Context, from, to int64, match func(record.Batch) bool) (found bool, err error) {
	for _, p := range pieces(j.state, from, to) {
		err := j.readSegment(ctx, p.BaseOffset, p.from, func(batch record.Batch) (bool, error) {
			if batch.BaseOffset() >= to {
				return false, nil
			}
			found = batch.NextOffset() > from && match(batch)
			return !found, nil
		})
		if found || err != nil {
			return found, err
		}
	}
	return false, nil
}
