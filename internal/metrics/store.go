package metrics

import (
	"context"
	"errors"
	"io"
	"iter"
	"sync/atomic"

	"github.com/tierlog/tierlog/tier/bucket"
)

func operations() []string { return []string{"get", "put", "list", "delete", "uploads", "abort"} }

// Layer returns b with its requests, errors and bytes counted.
func (r *Registry) Layer(b bucket.Bucket) bucket.Bucket { return counted{b, r} }

// Reads returns the GETs that have passed through Layer, and the bytes read from them.
func (r *Registry) Reads() (requests, bytes int64) { return r.gets.Load(), r.got.Load() }

type counted struct {
	inner bucket.Bucket
	*Registry
}

func (c counted) begin(op string) { c.requests.WithLabelValues(op).Inc() }

// end returns err, and counts it unless it is an expected reply or the caller cancelled.
func (c counted) end(ctx context.Context, op string, err error) error {
	expected := err == nil || errors.Is(err, bucket.ErrNotFound) || errors.Is(err, bucket.ErrNotModified) || errors.Is(err, bucket.ErrConflict)
	if !expected && !errors.Is(ctx.Err(), context.Canceled) {
		c.errors.WithLabelValues(op).Inc()
	}
	return err
}

func (c counted) Get(ctx context.Context, key string, opts bucket.GetOptions) (*bucket.Object, error) {
	c.begin("get")
	c.gets.Add(1)
	object, err := c.inner.Get(ctx, key, opts)
	if err == nil {
		object.Body = &countedBody{object.Body, &c.got, func(err error) { _ = c.end(ctx, "get", err) }}
	}
	return object, c.end(ctx, "get", err)
}

func (c counted) Put(ctx context.Context, key string, body io.ReaderAt, size int64, opts bucket.PutOptions) (string, error) {
	c.begin("put")
	etag, err := c.inner.Put(ctx, key, body, size, opts)
	if err == nil {
		c.sent.Add(size)
	}
	return etag, c.end(ctx, "put", err)
}

func (c counted) Delete(ctx context.Context, key string) error {
	c.begin("delete")
	return c.end(ctx, "delete", c.inner.Delete(ctx, key))
}

func (c counted) Abort(ctx context.Context, upload bucket.Upload) error {
	c.begin("abort")
	return c.end(ctx, "abort", c.inner.Abort(ctx, upload))
}

func (c counted) List(ctx context.Context, prefix string, opts bucket.ListOptions) iter.Seq2[bucket.Entry, error] {
	return countedListing(ctx, c, "list", c.inner.List(ctx, prefix, opts))
}

func (c counted) Uploads(ctx context.Context, prefix string) iter.Seq2[bucket.Upload, error] {
	return countedListing(ctx, c, "uploads", c.inner.Uploads(ctx, prefix))
}

func countedListing[T any](ctx context.Context, c counted, op string, items iter.Seq2[T, error]) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		c.begin(op)
		items(func(item T, err error) bool { return yield(item, c.end(ctx, op, err)) })
	}
}

type countedBody struct {
	io.ReadCloser
	bytes *atomic.Int64
	// fail is nil once it has been called.
	fail func(error)
}

func (b *countedBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	b.bytes.Add(int64(n))
	if err != nil && !errors.Is(err, io.EOF) && b.fail != nil {
		b.fail(err)
		b.fail = nil
	}
	return n, err
}
