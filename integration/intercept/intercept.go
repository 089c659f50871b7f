// Package intercept lets a test count the calls to a bucket and inject faults.
// It is no part of the promised API.
package intercept

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"sync"
	"sync/atomic"

	"github.com/tierlog/tierlog/tier/bucket"
)

// Op is a method of bucket.Bucket.
type Op string

// The methods that a hook sees.
const (
	Get     Op = "Get"
	Put     Op = "Put"
	List    Op = "List"
	Delete  Op = "Delete"
	Uploads Op = "Uploads"
	Abort   Op = "Abort"
)

// Call describes one call to a bucket.
type Call struct {
	Op Op
	// Key is the prefix for List and Uploads.
	Key string
	// Offset and Length are the range of a Get, as asked for. For a Put, Length
	// is the size.
	Offset, Length int64
}

// lateBodyLimit is the largest body of a failed Put that is copied for a late run.
const lateBodyLimit = 16 << 20

// Bucket passes every call to b through hook, whose error is the call's. The
// function do performs the call; for a listing, all of it. The hook may return
// without running it (a request that failed), run it and return an error (a lost
// reply), run it twice (a resent request), or keep it and run it after returning
// (a write that lands late). A late run outlives the call's context and, if the
// call failed, a body of up to 16 MiB. Hooks run concurrently, as calls do.
func Bucket(b bucket.Bucket, hook func(ctx context.Context, call Call, do func() error) error) bucket.Bucket {
	return &intercepted{b, hook}
}

type intercepted struct {
	inner bucket.Bucket
	hook  func(context.Context, Call, func() error) error
}

// through runs act under the hook and returns its last good result. Results that
// the caller will not see go to discard, if there is one.
func through[T any](ctx context.Context, i *intercepted, call Call, act func(context.Context) (T, error), discard func(T)) (T, error) {
	var (
		mu       sync.Mutex
		results  []T
		returned atomic.Bool
	)
	drop := func(results ...T) {
		for _, result := range results {
			if discard != nil {
				discard(result)
			}
		}
	}
	err := i.hook(ctx, call, func() error {
		ctx := ctx
		if returned.Load() {
			ctx = context.WithoutCancel(ctx)
		}
		result, err := act(ctx)
		if err != nil {
			return err
		}
		mu.Lock()
		defer mu.Unlock()
		if returned.Load() {
			drop(result)
		} else {
			results = append(results, result)
		}
		return nil
	})
	mu.Lock()
	defer mu.Unlock()
	returned.Store(true)
	var zero T
	if err != nil {
		drop(results...)
		return zero, err
	}
	if len(results) == 0 {
		return zero, fmt.Errorf("intercept: the hook reported success for a %s of %q that had none", call.Op, call.Key)
	}
	drop(results[:len(results)-1]...)
	return results[len(results)-1], nil
}

func (i *intercepted) Get(ctx context.Context, key string, opts bucket.GetOptions) (*bucket.Object, error) {
	return through(ctx, i, Call{Get, key, opts.Offset, opts.Length},
		func(ctx context.Context) (*bucket.Object, error) { return i.inner.Get(ctx, key, opts) },
		func(obj *bucket.Object) { _ = obj.Body.Close() })
}

func (i *intercepted) Put(ctx context.Context, key string, body io.ReaderAt, size int64, opts bucket.PutOptions) (string, error) {
	var sent atomic.Pointer[bytes.Reader]
	etag, err := through(ctx, i, Call{Op: Put, Key: key, Length: size}, func(ctx context.Context) (string, error) {
		if copied := sent.Load(); copied != nil {
			return i.inner.Put(ctx, key, copied, size, opts)
		}
		return i.inner.Put(ctx, key, body, size, opts)
	}, nil)
	if err != nil && size >= 0 && size <= lateBodyLimit {
		// The caller may now close the body, but a request on its way has the bytes.
		copied := make([]byte, size)
		if n, err := body.ReadAt(copied, 0); n == len(copied) && (err == nil || errors.Is(err, io.EOF)) {
			sent.Store(bytes.NewReader(copied))
		}
	}
	return etag, err
}

func (i *intercepted) List(ctx context.Context, prefix string, opts bucket.ListOptions) iter.Seq2[bucket.Entry, error] {
	return listThrough(ctx, i, Call{Op: List, Key: prefix}, func(ctx context.Context) iter.Seq2[bucket.Entry, error] {
		return i.inner.List(ctx, prefix, opts)
	})
}

func (i *intercepted) Uploads(ctx context.Context, prefix string) iter.Seq2[bucket.Upload, error] {
	return listThrough(ctx, i, Call{Op: Uploads, Key: prefix}, func(ctx context.Context) iter.Seq2[bucket.Upload, error] {
		return i.inner.Uploads(ctx, prefix)
	})
}

func (i *intercepted) Delete(ctx context.Context, key string) error {
	return i.change(ctx, Call{Op: Delete, Key: key}, func(ctx context.Context) error { return i.inner.Delete(ctx, key) })
}

func (i *intercepted) Abort(ctx context.Context, upload bucket.Upload) error {
	return i.change(ctx, Call{Op: Abort, Key: upload.Key}, func(ctx context.Context) error { return i.inner.Abort(ctx, upload) })
}

// change is through for a call that has no result.
func (i *intercepted) change(ctx context.Context, call Call, act func(context.Context) error) error {
	var returned atomic.Bool
	defer returned.Store(true)
	return i.hook(ctx, call, func() error {
		if returned.Load() {
			return act(context.WithoutCancel(ctx))
		}
		return act(ctx)
	})
}

func listThrough[T any](ctx context.Context, i *intercepted, call Call, list func(context.Context) iter.Seq2[T, error]) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		all, err := through(ctx, i, call, func(ctx context.Context) (all []T, _ error) {
			for v, err := range list(ctx) {
				if err != nil {
					return nil, err
				}
				all = append(all, v)
			}
			return all, nil
		}, nil)
		for _, v := range all {
			if !yield(v, nil) {
				return
			}
		}
		if err != nil {
			var zero T
			yield(zero, err)
		}
	}
}
