package bucketio

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/tierlog/tierlog/tier/bucket"
)

// nearLatency is less than S3's standard classes ever take.
const nearLatency = 5 * time.Millisecond

// Timed is a bucket that learns how far away its store is. A distant store is slow on each
// connection, and needs many requests at a time. A near one is limited by the work for each request.
type Timed struct {
	bucket.Bucket
	near atomic.Bool
}

// Get implements bucket.Bucket.
func (t *Timed) Get(ctx context.Context, key string, opts bucket.GetOptions) (*bucket.Object, error) {
	began := time.Now()
	object, err := t.Bucket.Get(ctx, key, opts)
	if err == nil && time.Since(began) < nearLatency {
		t.near.Store(true)
	}
	return object, err
}

// Near reports whether the store has ever begun to send an object within nearLatency.
func (t *Timed) Near() bool { return t.near.Load() }
