package archive

import (
	"bytes"
	"context"
	"io"

	"github.com/tierlog/tierlog/tier/bucket"
	"github.com/tierlog/tierlog/tier/internal/extent"
	"github.com/tierlog/tierlog/tier/internal/manifest"
)

// smallestPart is S3's. An object of at most this size is never sent in parts.
const smallestPart = 5 << 20

// Upload stores an extent's batches, then its index. If the batches are no longer those that x was
// built from, the error matches logdir.ErrChanged and no object appears.
func (p Partition) Upload(ctx context.Context, object string, batches io.ReaderAt, x *extent.Index) error {
	// MinIO finds an unfinished upload only by its exact key, so a marker names it.
	marked := x.Size() > smallestPart
	if marked {
		if _, err := p.store.put(ctx, p.MarkerKey(object), bytes.NewReader(nil), 0, bucket.PutOptions{}); err != nil {
			return err
		}
	}
	if _, err := p.store.put(ctx, p.LogKey(object), extent.NewBody(batches, x), x.Size(), bucket.PutOptions{Bulk: true}); err != nil {
		return err
	}
	_, err := p.store.put(ctx, p.IndexKey(object), bytes.NewReader(x.Bytes()), int64(len(x.Bytes())), bucket.PutOptions{})
	if err == nil && marked {
		_ = p.store.bucket.Delete(ctx, p.MarkerKey(object)) // if this fails, a prune deletes it
	}
	return err
}

// Log returns the reader of an extent's batches. It makes no request.
func (p Partition) Log(object string, size int64) extent.Object {
	return extent.Object{Bucket: p.Bucket(), Key: p.LogKey(object), Size: size}
}

// LoadIndex reads an extent's index. The error matches bucket.ErrNotFound if it is gone.
func (p Partition) LoadIndex(ctx context.Context, e manifest.Extent) (*extent.Index, error) {
	return p.LoadIndexWith(ctx, e.Object, e.IndexSize, func(data []byte) (*extent.Index, error) { return extent.ParseIndexOf(e, data) })
}

// LoadIndexWith reads an index of at most limit bytes, and decodes it with parse.
func (p Partition) LoadIndexWith(ctx context.Context, object string, limit int64, parse func([]byte) (*extent.Index, error)) (*extent.Index, error) {
	x, _, err := Load(ctx, p.store, p.IndexKey(object), bucket.GetOptions{}, min(limit, extent.MaxIndexSize), parse)
	return x, err
}
