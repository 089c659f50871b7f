// Package retry is a layer around a bucket that waits out a store's outage.
//
// It repeats writes too, conditional ones included. A repeated write may meet its
// own first attempt and give bucket.ErrConflict, which the bucket's contract
// already allows for: the writer reads the object to learn the outcome.
package retry

import (
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"math"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/tierlog/tierlog/tier/bucket"
)

const (
	// Forever is the Options.For that outlasts any outage.
	Forever time.Duration = math.MaxInt64

	firstPause   = 100 * time.Millisecond
	longestPause = 3 * time.Second
	// noticeInterval is the least time between two calls of Options.OnWait.
	noticeInterval = 30 * time.Second
)

// ErrInterrupted matches the error of a request whose context ended while there
// was still time left to wait for the store.
var ErrInterrupted = errors.New("stopped waiting for the store")

// Options say what is tried again, and for how long. All must be set.
type Options struct {
	// For is how long a request is tried again after its first failure. Once the
	// store has answered no request for that long, each is tried only once, so that
	// a command does not wait anew for every partition.
	For time.Duration
	// Temporary tells a failure that may pass from the store's definite answer.
	Temporary func(error) bool
	// OnWait is told of a failure that is being waited out. Calls do not overlap.
	OnWait func(error)
}

// Bucket returns b with retries.
func Bucket(b bucket.Bucket, opts Options) bucket.Bucket { return &layer{inner: b, opts: opts} }

type layer struct {
	inner bucket.Bucket
	opts  Options

	mu sync.Mutex
	// outageStart is zero unless every request since then has failed.
	outageStart             time.Time
	lastFailure, lastNotice time.Time
}

// attempt is one try of a request. It reports whether it got any further than the
// last, since a long transfer may meet several outages.
type attempt func() (advanced bool, err error)

// do repeats try until it succeeds, gets a definite answer or runs out of time.
func (l *layer) do(ctx context.Context, try attempt) error {
	pauses := backoff.NewExponentialBackOff()
	pauses.InitialInterval, pauses.MaxInterval = firstPause, longestPause
	var firstFailure time.Time
	var waitedOut error // the failure that caused the latest pause
	_, err := backoff.Retry(ctx, func() (none struct{}, _ error) {
		began := time.Now()
		advanced, err := try()
		if err != nil && ctx.Err() != nil {
			return none, backoff.Permanent(err)
		}
		_, cut := errors.AsType[cutError](err)
		temporary := cut || err != nil && l.opts.Temporary(err)
		if advanced || !temporary {
			l.endOutage()
			pauses.Reset()
			firstFailure, waitedOut = time.Time{}, nil
		}
		if !temporary {
			return none, backoff.Permanent(err)
		}
		if firstFailure.IsZero() {
			firstFailure = time.Now()
		}
		if max(time.Since(firstFailure), l.extendOutage(began)) >= l.opts.For {
			waitedOut = nil
			return none, backoff.Permanent(fmt.Errorf("%w; gave up after trying for %s", err, l.opts.For))
		}
		waitedOut = err
		return none, err
	}, backoff.WithBackOff(pauses), backoff.WithMaxElapsedTime(0), backoff.WithNotify(l.notify))
	if err != nil && ctx.Err() != nil && waitedOut != nil {
		return fmt.Errorf("%w; %w: %w", waitedOut, ErrInterrupted, ctx.Err())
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
	if time.Since(l.lastNotice) >= noticeInterval {
		l.lastNotice = time.Now()
		l.opts.OnWait(err)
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

// relist begins a failed listing again, and leaves out what it has yielded already.
// A listing has no set order, so it must remember every name.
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
