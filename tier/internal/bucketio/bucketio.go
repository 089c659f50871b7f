// Package bucketio moves small objects between memory and a bucket, and lets the
// body of a large one supply its own checksums.
package bucketio

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/tierlog/tierlog/tier/bucket"
)

// Getter is the part of a bucket.Bucket that reads an object.
type Getter interface {
	Get(ctx context.Context, key string, opts bucket.GetOptions) (*bucket.Object, error)
}

// ReadAll returns an object, or the range that opts select, and its ETag. It
// refuses more than limit bytes with bucket.ErrTooLarge, before it allocates any.
func ReadAll(ctx context.Context, b Getter, key string, opts bucket.GetOptions, limit int64) (data []byte, etag string, err error) {
	obj, err := b.Get(ctx, key, opts)
	if err != nil {
		return nil, "", err
	}
	defer func() { _ = obj.Body.Close() }()
	if obj.Length > limit {
		return nil, "", fmt.Errorf("%s: %w: %d bytes, and the limit is %d", key, bucket.ErrTooLarge, obj.Length, limit)
	}
	data = make([]byte, obj.Length)
	if _, err := io.ReadFull(obj.Body, data); err != nil {
		if errors.Is(err, io.EOF) {
			err = io.ErrUnexpectedEOF
		}
		return nil, "", fmt.Errorf("read %s: %w", key, err)
	}
	return data, obj.ETag, nil
}

// PutBytes stores data and returns the new ETag.
func PutBytes(ctx context.Context, b bucket.Bucket, key string, data []byte, opts bucket.PutOptions) (etag string, err error) {
	return b.Put(ctx, key, bytes.NewReader(data), int64(len(data)), opts)
}
