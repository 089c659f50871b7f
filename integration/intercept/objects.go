package intercept

import (
	"bytes"
	"context"
	"io"

	"github.com/tierlog/tierlog/tier/bucket"
)

// PutBytes stores data and returns the new ETag.
func PutBytes(ctx context.Context, b bucket.Bucket, key string, data []byte, opts bucket.PutOptions) (etag string, err error) {
	return b.Put(ctx, key, bytes.NewReader(data), int64(len(data)), opts)
}

// GetBytes returns an object, or the range that opts select.
func GetBytes(ctx context.Context, b bucket.Bucket, key string, opts bucket.GetOptions) ([]byte, error) {
	object, err := b.Get(ctx, key, opts)
	if err != nil {
		return nil, err
	}
	defer object.Body.Close()
	return io.ReadAll(object.Body)
}
