// Package archive owns the keys of an archive's objects and the order in which they are written.
// It has the only code that replaces a manifest or another shared document, always by
// compare-and-swap.
package archive

import (
	"context"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/tier/bucket"
	"github.com/tierlog/tierlog/tier/internal/bucketio"
	"github.com/tierlog/tierlog/tier/internal/extent"
	"github.com/tierlog/tierlog/tier/internal/keyring"
	"github.com/tierlog/tierlog/tier/internal/manifest"
	"github.com/tierlog/tierlog/tier/internal/probe"
)

// Store is an archive in a bucket. It is safe for concurrent use.
type Store struct {
	bucket *bucketio.Timed
	opts   Options
	codec  *extent.Codec
	// upgraded says that tierlog.json was seen to have format 2, so every manifest and topic list gets it too.
	upgraded atomic.Bool
	// unproven contains a token while the store's conditional writes are untested and no goroutine
	// is testing them. It is closed once they have passed.
	unproven chan struct{}
	// probed is set before unproven is closed.
	probed probe.Result
	// complete maps a topic's name to the sequence of the last topic.json that was
	// found to list all its partitions.
	complete sync.Map
	// lastTiering is tiering.json as it was last read, or nil.
	lastTiering atomic.Pointer[Version[Tiering]]
}

// Options are those of tier.Options that say how to write.
type Options struct {
	// SingleWriter makes writes unconditional.
	SingleWriter bool
	// Compression and the newest key of Keys, which may be nil, apply to new extents.
	Compression manifest.Compression
	Keys        *keyring.Keyring
}

// NewStore returns a Store without contacting b.
func NewStore(b bucket.Bucket, opts Options) *Store {
	s := &Store{bucket: &bucketio.Timed{Bucket: b}, opts: opts, codec: extent.NewCodec(opts.Keys), unproven: make(chan struct{}, 1)}
	if opts.SingleWriter {
		close(s.unproven)
	} else {
		s.unproven <- struct{}{}
	}
	return s
}

// Bucket returns the bucket, for reading.
func (s *Store) Bucket() bucket.Bucket { return s.bucket }

// Near reports whether the store is near; see bucketio.Timed.
func (s *Store) Near() bool { return s.bucket.Near() }

// Prove checks, once, that the store honours conditional writes. The first write calls it, so a
// pass that has nothing to write does not run the test.
func (s *Store) Prove(ctx context.Context) error {
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case _, unproven := <-s.unproven:
		if !unproven {
			return nil
		}
	}
	probed, err := probe.Run(ctx, s.bucket)
	if err != nil {
		s.unproven <- struct{}{}
		return err
	}
	s.probed = probed
	close(s.unproven)
	return nil
}

func (s *Store) put(ctx context.Context, key string, body io.ReaderAt, size int64, opts bucket.PutOptions) (string, error) {
	if err := s.Prove(ctx); err != nil {
		return "", err
	}
	opts.UnquotedETag = s.probed.UnquotedETag
	if s.opts.SingleWriter {
		opts.IfAbsent, opts.IfMatch = false, ""
	}
	return s.bucket.Put(ctx, key, body, size, opts)
}

// Load reads and decodes a whole object. Bytes that decode refuses are fetched
// once more, since the network may have damaged them. A damaged object's ETag is returned too.
func Load[T any](ctx context.Context, s *Store, key string, opts bucket.GetOptions, limit int64, decode func([]byte) (T, error)) (doc T, etag string, err error) {
	for range 2 {
		var data []byte
		data, etag, err = bucketio.ReadAll(ctx, s.bucket, key, opts, limit)
		if errors.Is(err, bucket.ErrTooLarge) {
			break
		} else if err != nil {
			return doc, "", err
		}
		doc, err = decode(data)
		if err == nil {
			return doc, etag, nil
		} else if errors.Is(err, manifest.ErrNewerFormat) {
			return doc, "", fmt.Errorf("%s: %w", key, err)
		}
	}
	return doc, etag, Damaged(key, err)
}

// children returns the names of the objects and directories in dir, in order. A
// directory's name ends with a slash.
func (s *Store) children(ctx context.Context, dir string) (names []string, _ error) {
	for entry, err := range s.bucket.List(ctx, dir, bucket.ListOptions{Shallow: true}) {
		if err != nil {
			return nil, err
		}
		names = append(names, strings.TrimPrefix(entry.Key, dir))
	}
	slices.Sort(names)
	return names, nil
}

// Damaged is the error for an object that is damaged as a whole. It points to
// tierlog repair if that can make the object again.
func Damaged(key string, cause error) error {
	damage := &record.CorruptError{File: key, Position: -1, Err: cause}
	parts := strings.Split(key, "/")
	if key == rootKey || strings.HasPrefix(key, topicsDir) && (len(parts) < 4 || parts[3] != "snapshots") {
		return fmt.Errorf("%w (run tierlog repair)", damage)
	}
	return damage
}

// Detail says what is wrong with an object, without its key and without advice.
func Detail(fault error) string {
	damage, damaged := errors.AsType[*record.CorruptError](fault)
	switch {
	case damaged && damage.Position >= 0:
		return fmt.Sprintf("at position %d: %v", damage.Position, damage.Err)
	case damaged:
		return damage.Err.Error()
	case errors.Is(fault, bucket.ErrNotFound):
		return "it is missing"
	}
	return fault.Error()
}

// Unique returns a token that no other writer will make.
func Unique() string {
	var b [8]byte
	_, _ = rand.Read(b[:]) // documented never to fail
	return hex.EncodeToString(b[:])
}
