package outage

import (
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/tierlog/tierlog/tier/bucket"
)

const (
	firstPause   = 100 * time.Millisecond
	longestPause = 3 * time.Second
	// noticeInterval is the least time between two calls of onWait.
	noticeInterval = 30 * time.Second
)

// ErrInterrupted matches the error of a request whose context ended while there
// was still time left to wait for the store.
var ErrInterrupted = errors.New("stopped waiting for the store")

// Retry wraps b so that a request is tried again for up to limit after its first
// temporary failure. Once every request has failed for that long, each is tried
// only once, so that a command does not wait again for every partition. onWait,
// if not nil, is told of a failure that is being retried; its calls do not overlap.
//
// Writes are retried too, conditional ones included. A retry may conflict with its
// own first attempt, which the bucket's contract allows for: the writer reads the
// object to learn the outcome.
func Retry(b bucket.Bucket, limit time.Duration, onWait func(error)) bucket.Bucket {
	return &layer{inner: b, limit: limit, onWait: onWait}
}

type layer struct {
	inner  bucket.Bucket
	limit  time.Duration
	onWait func(error)

	mu sync.Mutex
	// outageStart is zero unless every request since then has failed.
	outageStart             time.Time
	lastFailure, lastNotice time.Time
}

// attempt is one try of a request. Progress resets the time limit, since a long
// listing may run into several outages.
type attempt func() (advanced bool, err error)

// do repeats try until it succeeds, gets a definite answer or runs out of time.
func (l *layer) do(ctx context.Context, try attempt) error {
	pauses := backoff.NewExponentialBackOff()
	pauses.InitialInterval, pauses.MaxInterval = firstPause, longestPause
	var firstFailure time.Time
	var lastErr error // the failure that caused the latest pause
	_, err := backoff.Retry(ctx, func() (none struct{}, _ error) {
		began := time.Now()
		advanced, err := try()
		if err != nil && ctx.Err() != nil {
			return none, backoff.Permanent(err)
		}
		temporary := errors.Is(err, bucket.ErrUnavailable)
		if advanced || !temporary {
			l.endOutage()
			pauses.Reset()
			firstFailure, lastErr = time.Time{}, nil
		}
		if !temporary {
			return none, backoff.Permanent(err)
		}
		if firstFailure.IsZero() {
			firstFailure = time.Now()
		}
		if max(time.Since(firstFailure), l.extendOutage(began)) >= l.limit {
			lastErr = nil
			return none, backoff.Permanent(fmt.Errorf("%w; gave up after trying for %s", err, l.limit))
		}
		lastErr = err
		return none, err
	}, backoff.WithBackOff(pauses), backoff.WithMaxElapsedTime(0), backoff.WithNotify(l.notify))
	if err != nil && ctx.Err() != nil && lastErr != nil {
		return fmt.Errorf("%w; %w: %w", lastErr, ErrInterrupted, ctx.Err())
	}
	return err
}

func (l *layer) endOutage() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.outageStart = time.Time{}
}

// extendOutage notes the failure of an attempt, and returns how long the outage
// has lasted. After a long time without requests, a failure begins a new one.
func (l *layer) extendOutage(attemptBegan time.Time) time.Duration {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.outageStart.IsZero() || attemptBegan.Sub(l.lastFailure) > 2*longestPause {
		l.outageStart = time.Now()
	}
	l.lastFailure = time.Now()
	return time.Since(l.outageStart)
}

func (l *layer) notify(err error, _ time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.onWait != nil && time.Since(l.lastNotice) >= noticeInterval {
		l.lastNotice = time.Now()
		l.onWait(err)
	}
}

func (l *layer) Put(ctx context.Context, key string, body io.ReaderAt, size int64, opts bucket.PutOptions) (etag string, err error) {
	err = l.do(ctx, func() (_ bool, err error) {
		etag, err = l.inner.Put(ctx, key, body, size, opts)
		return false, err
	})
	return etag, err
}

func (l *layer) Delete(ctx context.Context, key string) error {
	return l.do(ctx, func() (bool, error) { return false, l.inner.Delete(ctx, key) })
}

func (l *layer) Abort(ctx context.Context, upload bucket.Upload) error {
	return l.do(ctx, func() (bool, error) { return false, l.inner.Abort(ctx, upload) })
}

func (l *layer) List(ctx context.Context, prefix string, opts bucket.ListOptions) iter.Seq2[bucket.Entry, error] {
	return relist(ctx, l, func() iter.Seq2[bucket.Entry, error] { return l.inner.List(ctx, prefix, opts) },
		func(entry bucket.Entry) string { return entry.Key })
}

func (l *layer) Uploads(ctx context.Context, prefix string) iter.Seq2[bucket.Upload, error] {
	return relist(ctx, l, func() iter.Seq2[bucket.Upload, error] { return l.inner.Uploads(ctx, prefix) },
		func(upload bucket.Upload) string { return upload.Key + "\x00" + upload.ID })
}

// relist restarts a failed listing, and skips what it has already yielded.
// A listing has no fixed order, so it must remember every name.
func relist[T any](ctx context.Context, l *layer, list func() iter.Seq2[T, error], name func(T) string) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		yielded := map[string]bool{}
		err := l.do(ctx, func() (advanced bool, _ error) {
			for item, err := range list() {
				if err != nil {
					return advanced, err
				}
				if yielded[name(item)] {
					continue
				}
				yielded[name(item)], advanced = true, true
				if !yield(item, nil) {
					break
				}
			}
			return advanced, nil
		})
		if err != nil {
			var none T
			yield(none, err)
		}
	}
}
