// Package probe finds out whether a store honours conditional writes, and in which form.
package probe

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/tierlog/tierlog/tier/bucket"
	"github.com/tierlog/tierlog/tier/internal/bucketio"
)

const (
	dir         = "probe/"
	probeRacers = 4
	// probeCleanup is short because it delays the error when the store is down.
	probeCleanup = 2 * time.Second
)

// errRefused matches a conflict that the store reported though the condition held.
var errRefused = errors.New("it refused")

// Result says how to write to a store that has passed.
type Result struct {
	// UnquotedETag is the value for bucket.PutOptions.UnquotedETag.
	UnquotedETag bool
}

// Run tests that b honours IfAbsent and IfMatch, also among racing writers. It writes two keys
// under "probe/" and tries to remove them. An error that does not match bucket.ErrUnconditional is
// a failed request, and leaves the question open.
func Run(ctx context.Context, b bucket.Bucket) (Result, error) {
	swapped, created := newProbe(b), newProbe(b)
	var both sync.WaitGroup
	defer both.Wait()
	defer both.Go(func() { swapped.remove(ctx) })
	swap, err := swapped.oneAtATime(ctx)
	if err != nil {
		return Result{}, err
	}
	creation := make(chan error, 1)
	both.Go(func() {
		creation <- created.race(ctx, bucket.PutOptions{IfAbsent: true})
		created.remove(ctx)
	})
	return Result{UnquotedETag: swap.UnquotedETag}, cmp.Or(swapped.race(ctx, swap), <-creation)
}

// probe is one key. Every write to it has its own content, so reading it back
// tells which write took effect.
type probe struct {
	bucket bucket.Bucket
	key    string
}

func newProbe(b bucket.Bucket) probe { return probe{b, dir + rand.Text()} }

// oneAtATime tries each condition once true and once false. It returns the options that
// replace the object as it then is.
func (p probe) oneAtATime(ctx context.Context) (swap bucket.PutOptions, err error) {
	swap.IfMatch, err = p.mustWrite(ctx, bucket.PutOptions{IfAbsent: true}, "the creation of a new object")
	if err != nil {
		return swap, err
	}
	if err := p.mustConflict(ctx, bucket.PutOptions{IfAbsent: true}, "If-None-Match on an existing object"); err != nil {
		return swap, err
	}
	etag, err := p.mustWrite(ctx, swap, "If-Match with the current ETag")
	if errors.Is(err, errRefused) {
		// Ceph RGW compares the header with an ETag that has no quotes.
		swap.UnquotedETag = true
		etag, err = p.mustWrite(ctx, swap, "If-Match with the current ETag, with and without quotes")
	}
	if err != nil {
		return swap, err
	}
	err = p.mustConflict(ctx, swap, "If-Match with a stale ETag")
	swap.IfMatch = etag
	return swap, err
}

func (p probe) mustWrite(ctx context.Context, opts bucket.PutOptions, what string) (string, error) {
	token := rand.Text()
	etag, err := bucketio.PutBytes(ctx, p.bucket, p.key, []byte(token), opts)
	switch {
	case errors.Is(err, bucket.ErrConflict):
		// A resent request may have conflicted with its own first attempt.
		held, etag, err := p.read(ctx)
		if err == nil && held != token {
			err = fmt.Errorf("%w: %w %s", bucket.ErrUnconditional, errRefused, what)
		}
		return etag, err
	case errors.Is(err, errors.ErrUnsupported):
		// The store may object to another header, such as that for encryption.
		if _, err := bucketio.PutBytes(ctx, p.bucket, p.key, []byte(token), bucket.PutOptions{}); err != nil {
			return "", err
		}
		return "", fmt.Errorf("%w: it rejected %s: %w", bucket.ErrUnconditional, what, err)
	}
	return etag, err
}

func (p probe) mustConflict(ctx context.Context, opts bucket.PutOptions, what string) error {
	_, err := bucketio.PutBytes(ctx, p.bucket, p.key, []byte(rand.Text()), opts)
	switch {
	case err == nil:
		return fmt.Errorf("%w: it accepted %s", bucket.ErrUnconditional, what)
	case errors.Is(err, bucket.ErrConflict):
		return nil
	}
	return err
}

// race fails if several concurrent writes succeed. It accepts that none does: the winner's reply
// may have been lost, and its resent request refused.
func (p probe) race(ctx context.Context, opts bucket.PutOptions) error {
	var results [probeRacers]error
	var racers sync.WaitGroup
	for i := range results {
		racers.Go(func() { _, results[i] = bucketio.PutBytes(ctx, p.bucket, p.key, []byte(rand.Text()), opts) })
	}
	racers.Wait()
	var winners int
	var failure error
	for _, err := range results {
		if err == nil {
			winners++
		} else if !errors.Is(err, bucket.ErrConflict) {
			failure = err
		}
	}
	if winners > 1 {
		return fmt.Errorf("%w: %d of %d racing writers won", bucket.ErrUnconditional, winners, probeRacers)
	}
	return failure
}

// read gives empty content for a missing object.
func (p probe) read(ctx context.Context) (content, etag string, err error) {
	data, etag, err := bucketio.ReadAll(ctx, p.bucket, p.key, bucket.GetOptions{}, bucket.ReadUnit)
	if errors.Is(err, bucket.ErrNotFound) {
		err = nil
	}
	return string(data), etag, err
}

// remove ignores errors, since a writer may lack the right to delete.
func (p probe) remove(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), probeCleanup)
	defer cancel()
	_ = p.bucket.Delete(ctx, p.key)
}
