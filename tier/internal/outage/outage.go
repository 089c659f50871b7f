// Package outage decides what a failed request says about the store, and waits
// for a store that is down. The driver says whether a failure is temporary, with
// bucket.ErrUnavailable; only those failures are retried.
//
// A 403 is never an outage. Waiting does not fix it, and a bucket policy may deny
// one topic and allow the others, like Kafka's TOPIC_AUTHORIZATION_FAILED.
package outage

import (
	"context"
	"errors"
	"io"

	"github.com/tierlog/tierlog/engine/logdir"
	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/tier/bucket"
	"github.com/tierlog/tierlog/tier/internal/keyring"
	"github.com/tierlog/tierlog/tier/internal/manifest"
)

// RequestFailed reports whether err comes from a Get or Put on a bucket from
// MarkErrors, and not from a partition's data.
func RequestFailed(err error) bool {
	_, marked := errors.AsType[requestError](err)
	return marked && !isDataError(err)
}

// RuledOut reports whether err, the failure of an operation on the store, is no
// sign of an outage: requests for other partitions may still succeed.
func RuledOut(err error) bool {
	return isDataError(err) || errors.Is(err, bucket.ErrDenied) || errors.Is(err, context.Canceled)
}

// isDataError also covers a Put that failed because the segment it was reading did.
func isDataError(err error) bool {
	return errors.Is(err, record.ErrCorrupt) || errors.Is(err, logdir.ErrChanged) || errors.Is(err, manifest.ErrNewerFormat) ||
		errors.Is(err, keyring.ErrMissing)
}

type requestError struct{ error }

func (e requestError) Unwrap() error { return e.error }

// MarkErrors wraps b so that RequestFailed recognizes its errors.
func MarkErrors(b bucket.Bucket) bucket.Bucket { return marker{b} }

type marker struct{ bucket.Bucket }

func (m marker) Get(ctx context.Context, key string, opts bucket.GetOptions) (*bucket.Object, error) {
	object, err := m.Bucket.Get(ctx, key, opts)
	if err != nil {
		return nil, requestError{err}
	}
	return object, nil
}

func (m marker) Put(ctx context.Context, key string, body io.ReaderAt, size int64, opts bucket.PutOptions) (string, error) {
	etag, err := m.Bucket.Put(ctx, key, body, size, opts)
	if err != nil {
		return "", requestError{err}
	}
	return etag, nil
}
