package archive

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/tierlog/tierlog/tier/bucket"
	"github.com/tierlog/tierlog/tier/internal/manifest"
)

// ErrUnchanged is returned by a change function that has nothing to do. The update then succeeds
// without a write.
var ErrUnchanged = errors.New("nothing to change")

// A conflict means that another writer made progress, so it is retried more often than a failure,
// which the driver has already retried.
const (
	maxConflicts = 30
	maxFailures  = 2
)

// Version is a document and its ETag. Doc is nil if there is no such object.
type Version[T any] struct {
	Doc  *T
	ETag string
}

func (v Version[T]) value() T { return *cmp.Or(v.Doc, new(T)) }

// document is an object that is replaced by compare-and-swap.
type document[T any] struct {
	store  *Store
	key    string
	decode func([]byte) (*T, error)
}

// load returns the current version. If known is still current, the GET transfers nothing.
func (d document[T]) load(ctx context.Context, known Version[T]) (Version[T], error) {
	doc, etag, err := Load(ctx, d.store, d.key, bucket.GetOptions{IfNoneMatch: known.ETag}, manifest.MaxDocumentSize, d.decode)
	switch {
	case errors.Is(err, bucket.ErrNotModified):
		return known, nil
	case errors.Is(err, bucket.ErrNotFound) && known.Doc != nil:
		return known, Damaged(d.key, errDeleted)
	case errors.Is(err, bucket.ErrNotFound):
		return Version[T]{}, nil
	case err != nil:
		return known, err
	}
	return Version[T]{Doc: doc, ETag: etag}, nil
}

// read returns the current content, or the zero value if there is no such object.
func (d document[T]) read(ctx context.Context) (T, error) {
	v, err := d.load(ctx, Version[T]{})
	return v.value(), err
}

var errDeleted = errors.New("it has been deleted, which tierlog never does")

// swap stores the result of next(current) by compare-and-swap. A write that seems to fail may have
// succeeded, so next is then called again with the stored version. It must return ErrUnchanged if
// its change is already there.
func (d document[T]) swap(ctx context.Context, current Version[T], next func(*T) (*T, []byte, error)) (Version[T], error) {
	var conflicts, failures int
	var writeErr error
	for {
		doc, data, err := next(current.Doc)
		switch {
		case errors.Is(err, ErrUnchanged):
			return current, nil
		case err != nil:
			return current, err
		case conflicts == maxConflicts || failures == maxFailures:
			return current, fmt.Errorf("writing %s: %w", d.key, writeErr)
		}
		opts := bucket.PutOptions{IfAbsent: current.Doc == nil, IfMatch: current.ETag}
		etag, err := d.store.put(ctx, d.key, bytes.NewReader(data), int64(len(data)), opts)
		writeErr = err
		switch {
		case err == nil:
			return Version[T]{Doc: doc, ETag: etag}, nil
		case errors.Is(err, bucket.ErrUnconditional), errors.Is(err, bucket.ErrDenied):
			return current, err
		case errors.Is(err, bucket.ErrConflict):
			conflicts, err = conflicts+1, nil
			if conflicts > 1 {
				err = Sleep(ctx, rand.N(time.Duration(conflicts)*10*time.Millisecond))
			}
		default:
			failures++
			err = ctx.Err()
		}
		if err == nil {
			current, err = d.load(ctx, current)
		}
		if err != nil {
			return current, fmt.Errorf("writing %s, with an unknown outcome: %w", d.key, err)
		}
	}
}

// update applies change to the current content, or to the zero value if there is
// none, and stores the result.
func (d document[T]) update(ctx context.Context, change func(T) (T, error)) (T, error) {
	current, err := d.load(ctx, Version[T]{})
	if err != nil {
		return current.value(), err
	}
	current, err = d.swap(ctx, current, func(old *T) (*T, []byte, error) {
		doc, err := change(Version[T]{Doc: old}.value())
		if err != nil {
			return nil, nil, err
		}
		data, err := manifest.Seal(&doc)
		return &doc, data, err
	})
	return current.value(), err
}

// Sleep waits for d, or until ctx ends.
func Sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-time.After(d):
		return nil
	}
}
