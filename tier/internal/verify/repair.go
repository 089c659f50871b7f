package verify

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/tierlog/tierlog/engine/logdir"
	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/tier/bucket"
	"github.com/tierlog/tierlog/tier/internal/bucketio"
	"github.com/tierlog/tierlog/tier/internal/extent"
	"github.com/tierlog/tierlog/tier/internal/manifest"
)

// repair uploads an extent's objects again, if it can reproduce exactly the bytes that the
// manifest recorded, and reads them back. It returns the outcome as part of a Problem, and an
// error only for a failed request.
func (j *job) repair(ctx context.Context, o *object) (Problem, error) {
	if err := j.reads.Acquire(ctx, heaviest); err != nil {
		return Problem{}, err
	}
	defer j.reads.Release(heaviest)
	r := rebuild{extent: o.Extent, txns: record.TxnTracker{Archived: true}}
	defer r.close()
	log, layout := j.p.Log(o.Extent), o.layout
	var err error
	if log.Packed() && layout == nil {
		var opened extent.Object
		opened, err = log.OpenAs(ctx, o.Extent)
		layout = opened.Layout
	}
	switch {
	case err != nil && faultOf(err) == nil:
		return Problem{}, err
	case err != nil:
		err = errors.New("its header and its index are both lost")
	case o.log == nil:
		if err := log.Verify(ctx, o.Extent, nil, r.add); err != nil {
			return Problem{}, err
		}
	case j.encrypted && o.KeyID == "":
		err = errors.New("it would be stored in the clear")
	case j.replica == nil:
		err = errors.New("the broker's partition has another topic id, or cannot be read")
	default:
		err = r.take(ctx, j.replica)
	}
	var content extent.Content
	if err == nil {
		content, err = r.finish(ctx, log.Codec, layout, o.log != nil)
	}
	if errors.Is(err, extent.ErrOtherBytes) && o.Base < j.erasedTo {
		err = errors.New("the broker's batches are not the archived ones, as after an erase")
	}
	if err != nil {
		return Problem{Detail: "; not repaired, since " + err.Error()}, ctx.Err()
	}
	defer content.Close()
	if j.dryRun {
		return Problem{Repairable: true}, nil
	}
	if o.log == nil {
		_, err = bucketio.PutBytes(ctx, j.p.Bucket(), j.p.IndexKey(o.Object), content.Index.Bytes(), bucket.PutOptions{})
	} else {
		err = j.p.UploadContent(ctx, o.Object, content)
	}
	if err == nil && o.log != nil {
		err = log.Verify(ctx, o.Extent, content.Index, func(record.Batch) {})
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
	// batches are those that were taken from a replica's segments, which stay open.
	batches  extent.Spliced
	segments []*keptOpen
}

func (r *rebuild) close() {
	for _, s := range r.segments {
		_ = s.Segment.Close()
	}
}

// take adds the replica's batches until there are as many bytes as the object had.
func (r *rebuild) take(ctx context.Context, from *replica) error {
	next, _, ok := manifest.ParseObjectName(r.extent.Object)
	if !ok {
		return errors.New("its name contains no offset")
	}
	open := func(ctx context.Context, base int64) (logdir.Segment, error) {
		segment, err := from.source.OpenSegment(ctx, base)
		if err != nil {
			return nil, err
		}
		r.segments = append(r.segments, &keptOpen{segment})
		return r.segments[len(r.segments)-1], nil
	}
	for at, err := range from.batches(ctx, open, next) {
		if err != nil {
			return err
		}
		if !r.extent.Cleaned && at.Batch.BaseOffset() > next {
			break
		}
		r.batches.Append(r.segments[len(r.segments)-1], at.Position, int64(len(at.Batch)))
		r.add(at.Batch)
		if r.built.Size() >= r.extent.Size {
			return nil
		}
		next = at.Batch.NextOffset()
	}
	return fmt.Errorf("this broker does not have offset %d", next)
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

// finish returns the objects as they were archived, with the header l if they were packed. Without withLog it has only the index.
func (r *rebuild) finish(ctx context.Context, codec *extent.Codec, l *extent.Layout, withLog bool) (extent.Content, error) {
	var got manifest.Extent
	raw, err := r.built.Finish(&got)
	if err != nil || got.Size != r.extent.Size {
		return extent.Content{}, extent.ErrOtherBytes
	}
	x, err := raw.Packed(l)
	if err == nil {
		x.Describe(&got)
	}
	switch {
	case err != nil || got.CRC != r.extent.CRC || got.IndexCRC != r.extent.IndexCRC:
		return extent.Content{}, extent.ErrOtherBytes
	case withLog:
		return codec.PackAgain(ctx, &r.batches, raw, l)
	}
	return extent.Content{Index: x}, nil
}
