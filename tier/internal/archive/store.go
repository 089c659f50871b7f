// Package archive knows where an archive's objects lie and in which order they
// are written. It holds the only code that replaces a manifest.
package archive

import (
	"context"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"sync"

	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/tier/bucket"
	"github.com/tierlog/tierlog/tier/internal/bucketio"
	"github.com/tierlog/tierlog/tier/internal/manifest"
	"github.com/tierlog/tierlog/tier/internal/probe"
)

// Store is an archive in a bucket. It is safe for concurrent use.
type Store struct {
	bucket       bucket.Bucket
	singleWriter bool
	// unproven holds a token while the store's conditional writes are unproven
	// and nobody is proving them. It is closed once they are proven.
	unproven chan struct{}
	// complete maps a topic's name to the sequence of the last topic.json that was
	// found to list all its partitions.
	complete sync.Map
}

// NewStore makes no request. With singleWriter, writes carry no condition.
func NewStore(b bucket.Bucket, singleWriter bool) *Store {
	s := &Store{bucket: b, singleWriter: singleWriter, unproven: make(chan struct{}, 1)}
	if singleWriter {
		close(s.unproven)
	} else {
		s.unproven <- struct{}{}
	}
	return s
}

// Bucket returns the bucket, for reading.
func (s *Store) Bucket() bucket.Bucket { return s.bucket }

// Prove checks, once, that the store honours conditional writes. Every write
// waits for it, so a pass that has nothing to write makes no probe either.
func (s *Store) Prove(ctx context.Context) error {
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case _, unproven := <-s.unproven:
		if !unproven {
			return nil
		}
	}
	if err := probe.Run(ctx, s.bucket); err != nil {
		s.unproven <- struct{}{}
		return err
	}
	close(s.unproven)
	return nil
}

func (s *Store) put(ctx context.Context, key string, body io.ReaderAt, size int64, opts bucket.PutOptions) (string, error) {
	if err := s.Prove(ctx); err != nil {
		return "", err
	}
	if s.singleWriter {
		opts.IfAbsent, opts.IfMatch = false, ""
	}
	return s.bucket.Put(ctx, key, body, size, opts)
}

// Load reads and decodes a whole object. Bytes that decode refuses are fetched
// once more, since the network may have damaged them.
func Load[T any](ctx context.Context, s *Store, key string, opts bucket.GetOptions, limit int64, decode func([]byte) (T, error)) (doc T, etag string, err error) {
	for range 2 {
		var data []byte
		if data, etag, err = bucketio.ReadAll(ctx, s.bucket, key, opts, limit); errors.Is(err, bucket.ErrTooLarge) {
			break
		} else if err != nil {
			return doc, "", err
		}
		if doc, err = decode(data); err == nil {
			return doc, etag, nil
		} else if errors.Is(err, manifest.ErrNewerFormat) {
			return doc, "", fmt.Errorf("%s: %w", key, err)
		}
	}
	return doc, "", Damaged(key, err)
}

// Damaged is the error for an object that is damaged as a whole.
func Damaged(key string, cause error) error {
	return &record.CorruptError{File: key, Position: -1, Err: cause}
}

// Unique returns a token that no other writer will make.
func Unique() string {
	var b [8]byte
	_, _ = rand.Read(b[:]) // documented never to fail
	return hex.EncodeToString(b[:])
}
