package archive

import (
	"bytes"
	"context"
	"errors"
	"io"
	"sync"

	"github.com/tierlog/tierlog/tier/bucket"
	"github.com/tierlog/tierlog/tier/internal/extent"
	"github.com/tierlog/tierlog/tier/internal/manifest"
)

// smallestPart is S3's. An object of at most this size is never sent in parts.
const smallestPart = 5 << 20

// Packing is how new extents are stored.
func (s *Store) Packing() extent.Packing {
	return extent.Packing{Compression: s.opts.Compression, Key: s.opts.Keys.Newest()}
}

// Upload stores the batches that a Writer built x from, under the name that e has, and sets the
// fields of e that describe the objects. If the batches have changed since, the error matches
// logdir.ErrChanged and no object appears.
func (p Partition) Upload(ctx context.Context, e *manifest.Extent, batches io.ReaderAt, x *extent.Index, how extent.Packing) error {
	content, err := p.store.codec.Pack(ctx, p.LogKey(e.Object), batches, x, how)
	if err != nil {
		return err
	}
	defer content.Close()
	content.Describe(e)
	if !content.InMemory() || p.store.opts.SingleWriter {
		return p.UploadContent(ctx, e.Object, content)
	}
	// A conditional write is one request, and so needs no marker. It can conflict only with its own first try, which may not have ended.
	_, err = p.store.put(ctx, p.LogKey(e.Object), content.Body, content.Index.StoredSize(), bucket.PutOptions{Bulk: true, IfAbsent: true})
	if errors.Is(err, bucket.ErrConflict) {
		return p.UploadContent(ctx, e.Object, content)
	} else if err != nil {
		return err
	}
	content.Close()
	return p.putIndex(ctx, e.Object, content.Index)
}

func (p Partition) putIndex(ctx context.Context, object string, x *extent.Index) error {
	_, err := p.store.put(ctx, p.IndexKey(object), bytes.NewReader(x.Bytes()), int64(len(x.Bytes())), bucket.PutOptions{})
	return err
}

// UploadContent stores an extent's .log, then its index.
func (p Partition) UploadContent(ctx context.Context, object string, content extent.Content) error {
	x := content.Index
	// MinIO finds an unfinished upload only by its exact key, so a marker names it.
	marked := x.StoredSize() > smallestPart
	if marked {
		if _, err := p.store.put(ctx, p.MarkerKey(object), bytes.NewReader(nil), 0, bucket.PutOptions{}); err != nil {
			return err
		}
	}
	if _, err := p.store.put(ctx, p.LogKey(object), content.Body, x.StoredSize(), bucket.PutOptions{Bulk: true}); err != nil {
		return err
	}
	var unmarking sync.WaitGroup
	defer unmarking.Wait()
	if marked {
		unmarking.Go(func() { _ = p.store.bucket.Delete(ctx, p.MarkerKey(object)) }) // if this fails, a prune deletes it
	}
	return p.putIndex(ctx, object, x)
}

// DeleteExtent deletes an extent's index, then its .log.
func (p Partition) DeleteExtent(ctx context.Context, object string) error {
	if err := p.Bucket().Delete(ctx, p.IndexKey(object)); err != nil {
		return err
	}
	return p.Bucket().Delete(ctx, p.LogKey(object))
}

// Log returns the reader of an extent's batches. It makes no request.
func (p Partition) Log(e manifest.Extent) extent.Object {
	return extent.Object{Bucket: p.Bucket(), Codec: p.store.codec, Key: p.LogKey(e.Object)}.Of(e)
}

// Near is Store.Near.
func (p Partition) Near() bool { return p.store.Near() }

// OpenLog returns the reader of a listed .log. It reads the object's first bytes, unless x, which
// may be nil, is its index.
func (p Partition) OpenLog(ctx context.Context, object string, stored int64, x *extent.Index) (extent.Object, error) {
	log := p.Log(manifest.Extent{Object: object, Size: stored})
	switch {
	case !x.Describes(log.Key, stored):
		return log.Open(ctx)
	case x.Layout() != nil:
		return log.With(x.Layout()), nil
	}
	return log, nil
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
