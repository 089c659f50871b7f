package verify

import (
	"context"
	"errors"
	"fmt"

	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/tier/internal/extent"
	"github.com/tierlog/tierlog/tier/internal/keyring"
	"github.com/tierlog/tierlog/tier/internal/manifest"
)

// check records an extent's damage in o. It returns an error only for a failed request.
func (j *job) check(ctx context.Context, o *object, epochs []manifest.Epoch, reads int) (err error) {
	var x *extent.Index
	o.log = j.checkSize(j.p.LogKey(o.Object), o.StoredSize())
	o.index = j.checkSize(j.p.IndexKey(o.Object), o.IndexSize)
	if o.index == nil {
		x, err = j.loadIndex(ctx, o.Extent)
		o.index = faultOf(err)
		if err != nil && o.index == nil {
			return err
		}
	}
	o.layout = x.Layout()
	c := j.replica.comparison(o.current, epochs)
	// Read the batches after a bad index too: its repair must know whether they are good.
	if o.log != nil || !j.deep && c == nil && o.index == nil {
		return nil //nolint:nilerr // The fault is recorded in o.
	}
	log := j.p.Log(o.Extent)
	log.Parallel = reads
	err = log.Verify(ctx, o.Extent, x, func(b record.Batch) { c.add(ctx, b) })
	c.close()
	o.log = faultOf(err)
	if o.log != nil || errors.Is(err, keyring.ErrMissing) && !j.deep && c == nil {
		return nil //nolint:nilerr // The fault is recorded in o.
	}
	if err != nil {
		return err
	}
	o.read = o.Size
	if c != nil {
		o.compared, o.mismatch, o.replicaErr = c.compared, c.mismatch, c.err
	}
	return nil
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
