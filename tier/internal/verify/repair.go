package verify

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/tierlog/tierlog/engine/logdir"
	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/tier/bucket"
	"github.com/tierlog/tierlog/tier/internal/bucketio"
	"github.com/tierlog/tierlog/tier/internal/extent"
	"github.com/tierlog/tierlog/tier/internal/manifest"
)

var errOtherBytes = errors.New("the available batches do not match the manifest's checksums")

// repair uploads an extent's objects again, if it can reproduce exactly the bytes that the
// manifest recorded, and reads them back. It returns the outcome as part of a Problem, and an
// error only for a failed request.
func (j *job) repair(ctx context.Context, o *object) (Problem, error) {
	if err := j.slots.Acquire(ctx, 1); err != nil {
		return Problem{}, err
	}
	defer j.slots.Release(1)
	r := rebuild{extent: o.Extent, txns: record.TxnTracker{Archived: true}}
	var batches spliced
	var err error
	switch {
	case o.log == nil:
		if err := j.p.Log(o.Object, o.Size).Verify(ctx, o.Extent, nil, r.add); err != nil {
			return Problem{}, err
		}
	case j.replica == nil:
		err = errors.New("the broker's partition has another topic id, or cannot be read")
	default:
		batches, err = r.take(ctx, j.replica)
		defer batches.close()
	}
	var x *extent.Index
	if err == nil {
		x, err = r.finish()
	}
	if err != nil {
		return Problem{Detail: "; not repaired, since " + err.Error()}, ctx.Err()
	}
	if j.dryRun {
		return Problem{Repairable: true}, nil
	}
	if o.log == nil {
		_, err = bucketio.PutBytes(ctx, j.p.Bucket(), j.p.IndexKey(o.Object), x.Bytes(), bucket.PutOptions{})
	} else {
		err = j.p.Upload(ctx, o.Object, batches, x)
	}
	if err == nil && o.log != nil {
		err = j.p.Log(o.Object, o.Size).Verify(ctx, o.Extent, x, func(record.Batch) {})
	}
	if err == nil {
		_, err = j.loadIndex(ctx, o.Extent)
	}
	if err != nil {
		return Problem{Repairable: true}, fmt.Errorf("repairing %s: %w", j.p.LogKey(o.Object), err)
	}
	return Problem{Repairable: true, Repaired: true}, nil
}

// rebuild makes an extent's index again from its batches.
type rebuild struct {
	extent manifest.Extent
	built  extent.Writer
	txns   record.TxnTracker
}

// take adds the replica's batches until there are as many bytes as the object had.
// The caller must close the result, even after an error.
func (r *rebuild) take(ctx context.Context, from *replica) (parts spliced, _ error) {
	next, _, ok := manifest.ParseObjectName(r.extent.Object)
	if !ok {
		return nil, errors.New("its name contains no offset")
	}
	open := func(ctx context.Context, base int64) (logdir.Segment, error) {
		segment, err := from.source.OpenSegment(ctx, base)
		if err == nil {
			parts = append(parts, part{file: segment})
		}
		return keptOpen{segment}, err
	}
	for at, err := range from.batches(ctx, open, next) {
		if err != nil {
			return parts, err
		}
		if !r.extent.Cleaned && at.Batch.BaseOffset() > next {
			break
		}
		last := &parts[len(parts)-1]
		if last.size == 0 {
			last.position = at.Position
		}
		last.size += int64(len(at.Batch))
		r.add(at.Batch)
		if r.built.Size() >= r.extent.Size {
			return parts, nil
		}
		next = at.Batch.NextOffset()
	}
	return parts, fmt.Errorf("this broker does not have offset %d", next)
}

// keptOpen is a segment that stays open after the walk, so that it can be uploaded.
type keptOpen struct{ logdir.Segment }

func (keptOpen) Close() error { return nil }

func (r *rebuild) add(b record.Batch) {
	r.built.Add(b)
	ended, _ := r.txns.Apply(b) // after a malformed marker, finish finds other checksums
	if ended == nil || ended.Outcome != record.Abort {
		return
	}
	// A transaction that began in an earlier extent is in the manifest instead.
	crosses := func(txn manifest.Txn) bool {
		return txn.ProducerID == ended.ProducerID && txn.Last == b.LastOffset()
	}
	if !slices.ContainsFunc(r.extent.Txns, crosses) {
		r.built.Abort(ended.ProducerID, ended.FirstOffset, b.LastOffset())
	}
}

func (r *rebuild) finish() (*extent.Index, error) {
	var got manifest.Extent
	x, err := r.built.Finish(&got)
	if err != nil || got.Size != r.extent.Size || got.CRC != r.extent.CRC || got.IndexCRC != r.extent.IndexCRC {
		return nil, errOtherBytes
	}
	return x, nil
}

// spliced reads parts of several segments as one file.
type spliced []part

type part struct {
	file           logdir.Segment
	position, size int64
}

func (s spliced) close() {
	for _, part := range s {
		_ = part.file.Close()
	}
}

func (s spliced) ReadAt(p []byte, position int64) (n int, err error) {
	for _, part := range s {
		if position < part.size && n < len(p) {
			want := int(min(int64(len(p)-n), part.size-position))
			got, err := part.file.ReadAt(p[n:n+want], part.position+position)
			n += got
			if got < want {
				return n, err
			}
		}
		position = max(position-part.size, 0)
	}
	if n < len(p) {
		return n, io.EOF
	}
	return n, nil
}
