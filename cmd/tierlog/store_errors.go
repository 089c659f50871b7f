package main

import (
	"context"
	"errors"
	"io"

	"github.com/tierlog/tierlog/engine/logdir"
	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/tier/bucket"
)

// storeError is a failed request, as opposed to a fault in one partition's data.
type storeError struct{ error }

func (e storeError) Unwrap() error { return e.error }

// isStoreFault says whether a partition failed because a request did.
func isStoreFault(err error) bool {
	// A Put also fails when the segment that it is reading does.
	ownFault := errors.Is(err, record.ErrCorrupt) || errors.Is(err, logdir.ErrChanged)
	_, requested := errors.AsType[storeError](err)
	return requested && !ownFault
}

// markStoreErrors is a layer that makes each error from Get or Put a storeError.
func markStoreErrors(b bucket.Bucket) bucket.Bucket { return errorMarker{b} }

type errorMarker struct{ bucket.Bucket }

func (m errorMarker) Get(ctx context.Context, key string, opts bucket.GetOptions) (*bucket.Object, error) {
	object, err := m.Bucket.Get(ctx, key, opts)
	if err != nil {
		return nil, storeError{err}
	}
	return object, nil
}

func (m errorMarker) Put(ctx context.Context, key string, body io.ReaderAt, size int64, opts bucket.PutOptions) (string, error) {
	etag, err := m.Bucket.Put(ctx, key, body, size, opts)
	if err != nil {
		return "", storeError{err}
	}
	return etag, nil
}
