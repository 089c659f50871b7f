package verify

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/tier/internal/archive"
	"github.com/tierlog/tierlog/tier/internal/extent"
	"github.com/tierlog/tierlog/tier/internal/keyring"
	"github.com/tierlog/tierlog/tier/internal/manifest"
)

// A distant store gets up to 64 requests at a time, and a near one 8. So does any store if the batches are large.
const (
	slots    = 64
	heaviest = 8
	partSize = 64 << 20
)

// check records an extent's damage in o. It returns an error only for a failed request. listed waits for j.sizes.
func (j *job) check(ctx context.Context, o *object, epochs []manifest.Epoch, listed func() error) error {
	x, err := j.loadIndex(ctx, o.Extent)
	if err := listed(); err != nil {
		return err
	}
	o.log = j.checkSize(j.p.LogKey(o.Object), o.StoredSize())
	o.index = cmp.Or(j.checkSize(j.p.IndexKey(o.Object), o.IndexSize), faultOf(err))
	if o.index != nil {
		x = nil
	} else if err != nil {
		return err
	}
	o.layout = x.Layout()
	wanted := j.deep || j.replica.comparison(o.current, epochs) != nil
	// Read the batches after a bad index too: its repair must know whether they are good.
	if o.log != nil || !wanted && o.index == nil {
		return nil //nolint:nilerr // The fault is recorded in o.
	}
	var compared []*comparison
	if x != nil {
		compared, err = j.readInParts(ctx, o, x, epochs)
	}
	if x == nil || errors.Is(err, record.ErrCorrupt) {
		compared, err = j.readInOrder(ctx, o, x, epochs)
	}
	o.log = faultOf(err)
	if o.log != nil || errors.Is(err, keyring.ErrMissing) && !wanted {
		return nil //nolint:nilerr // The fault is recorded in o.
	}
	if err != nil {
		return err
	}
	o.read = o.Size
	for _, c := range compared {
		if c != nil && o.mismatch == nil && o.replicaErr == nil {
			o.compared, o.mismatch, o.replicaErr = o.compared+c.compared, c.mismatch, c.err
		}
	}
	return nil
}

// readInParts returns each part's comparison with the replica.
func (j *job) readInParts(ctx context.Context, o *object, x *extent.Index, epochs []manifest.Epoch) (_ []*comparison, err error) {
	log := j.p.Log(o.Extent)
	if log.Packed() {
		if log, err = log.OpenAs(ctx, o.Extent); err != nil {
			return nil, err
		}
	}
	parts := x.Parts(partSize)
	compared := make([]*comparison, len(parts))
	err = archive.Each(ctx, slots, parts, func(ctx context.Context, i int, part *extent.Part) error {
		weight := j.weight(part.LargestRun)
		if err := j.reads.Acquire(ctx, weight); err != nil {
			return err
		}
		defer j.reads.Release(weight)
		c := j.replica.comparison(o.current, epochs)
		defer c.close()
		compared[i] = c
		return log.VerifyPart(ctx, o.Extent, x, part, func(b record.Batch) { c.add(ctx, b) })
	})
	if err != nil {
		return nil, err
	}
	return compared, log.JoinParts(o.Extent, x, parts)
}

// readInOrder is slower than readInParts, but needs no index and says where the damage is.
func (j *job) readInOrder(ctx context.Context, o *object, x *extent.Index, epochs []manifest.Epoch) ([]*comparison, error) {
	if err := j.reads.Acquire(ctx, heaviest); err != nil {
		return nil, err
	}
	defer j.reads.Release(heaviest)
	c := j.replica.comparison(o.current, epochs)
	defer c.close()
	return []*comparison{c}, j.p.Log(o.Extent).Verify(ctx, o.Extent, x, func(b record.Batch) { c.add(ctx, b) })
}

// weight is the slots for work that has an index or a batch of that size in memory.
func (v *Verifier) weight(bytes int64) int64 {
	if v.store.Near() {
		return heaviest
	}
	return min(1+bytes>>20, heaviest)
}

func (j *job) checkSize(key string, want int64) error {
	size, ok := j.sizes[key]
	switch {
	case !ok:
		return errMissing
	case size != want:
		return fmt.Errorf("it has %d bytes, and the manifest says %d", size, want)
	}
	return nil
}

// loadIndex is stricter than a reader's: see extent.VerifyIndex.
func (j *job) loadIndex(ctx context.Context, e manifest.Extent) (*extent.Index, error) {
	decode := func(data []byte) (*extent.Index, error) { return extent.VerifyIndex(e, data) }
	return j.p.LoadIndexWith(ctx, e.Object, e.IndexSize, decode)
}
