package s3core

import (
	"context"
	"errors"
	"iter"
	"strings"

	"github.com/tierlog/tierlog/tier/bucket"
	"github.com/tierlog/tierlog/tier/bucket/internal/contract"
	"github.com/tierlog/tierlog/tier/bucket/internal/keys"
)

// List implements bucket.Bucket.
func (b *Bucket) List(ctx context.Context, prefix string, opts bucket.ListOptions) iter.Seq2[bucket.Entry, error] {
	return listing(b, prefix,
		func(yield func(bucket.Entry) bool) error { return b.list(ctx, prefix, opts.Shallow, yield) },
		func(dir string, yield func(bucket.Entry) bool) error {
			// One level is read first, or a search for a key at the top would read the whole archive.
			var below []string
			more := true
			err := b.list(ctx, dir, true, func(entry bucket.Entry) bool {
				switch {
				case !strings.HasPrefix(entry.Key, prefix):
				case strings.HasSuffix(entry.Key, "/") && !opts.Shallow:
					below = append(below, entry.Key)
				default:
					more = yield(entry)
				}
				return more
			})
			for i := 0; i < len(below) && more && err == nil; i++ {
				err = b.list(ctx, below[i], false, func(entry bucket.Entry) bool {
					more = yield(entry)
					return more
				})
			}
			return err
		})
}

// Uploads implements bucket.Bucket.
func (b *Bucket) Uploads(ctx context.Context, prefix string) iter.Seq2[bucket.Upload, error] {
	return listing(b, prefix,
		func(yield func(bucket.Upload) bool) error { return b.uploads(ctx, prefix, yield) },
		func(dir string, yield func(bucket.Upload) bool) error {
			return b.uploads(ctx, dir, func(upload bucket.Upload) bool {
				return !strings.HasPrefix(upload.Key, prefix) || yield(upload)
			})
		})
}

// listing asks the store for prefix with direct. S3 Express refuses a prefix that does not end in
// "/", and then filtered finds the same items in the prefix's directory. That cannot be the only
// way, since it reads more, and MinIO finds an upload only by its whole key.
func listing[T any](b *Bucket, prefix string, direct func(yield func(T) bool) error, filtered func(dir string, yield func(T) bool) error) iter.Seq2[T, error] {
	return contract.Seq(func(yield func(T) bool) error {
		if err := keys.CheckPrefix(prefix); err != nil {
			return err
		}
		dir := prefix[:strings.LastIndex(prefix, "/")+1]
		if dir == prefix || !b.directoriesOnly.Load() {
			begun := false
			err := direct(func(item T) bool {
				begun = true
				return yield(item)
			})
			if dir == prefix || begun || !errors.Is(err, errors.ErrUnsupported) {
				return err
			}
		}
		err := filtered(dir, yield)
		if err == nil {
			b.directoriesOnly.Store(true)
		}
		return err
	})
}

func (b *Bucket) list(ctx context.Context, prefix string, shallow bool, yield func(bucket.Entry) bool) error {
	ctx, c := b.begin(ctx, opList, prefix)
	return c.explain(ctx, b.api.List(ctx, b.prefix+prefix, shallow, func(entry bucket.Entry) bool {
		// Web consoles create an empty object to represent a folder.
		if strings.HasSuffix(entry.Key, "/") && !entry.ModTime.IsZero() {
			return true
		}
		entry.Key = strings.TrimPrefix(entry.Key, b.prefix)
		return yield(entry)
	}))
}

func (b *Bucket) uploads(ctx context.Context, prefix string, yield func(bucket.Upload) bool) error {
	ctx, c := b.begin(ctx, opUploads, prefix)
	return c.explain(ctx, b.api.Uploads(ctx, b.prefix+prefix, func(upload bucket.Upload) bool {
		upload.Key = strings.TrimPrefix(upload.Key, b.prefix)
		return yield(upload)
	}))
}
