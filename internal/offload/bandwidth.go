package offload

import (
	"context"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/tierlog/tierlog/tier/bucket"
)

// maxSilence is the longest that the limit may pause an open request.
// S3 closes one that sends nothing for 20 s.
const maxSilence = 5 * time.Second

// Bandwidth limits all the Puts to a bucket together.
type Bandwidth struct {
	BytesPerSecond int64
	// S3Requests is how many uploads and parts may be in flight, if the driver
	// reads a body once for its checksum and again to send it. Otherwise it is 0.
	S3Requests int
}

// Layer returns b with the limit applied. It waits inside reads of a Put's body,
// which the drivers do not count as a stalled transfer.
func (w Bandwidth) Layer(b bucket.Bucket) bucket.Bucket {
	l := &limited{Bucket: b, limiter: rate.NewLimiter(rate.Limit(w.BytesPerSecond), bucket.ReadUnit), slowedRead: 1}
	// Slowing the second read, which sends the bytes, gives the smoothest traffic. But if the
	// limit is so low that a request would pause for longer than maxSilence, slow the first
	// read instead: each part then waits before its request begins, and is sent at full speed.
	if w.S3Requests > 0 && float64(w.S3Requests)*bucket.ReadUnit <= float64(w.BytesPerSecond)*maxSilence.Seconds() {
		l.slowedRead = 2
	}
	return l
}

type limited struct {
	bucket.Bucket
	limiter *rate.Limiter
	// slowedRead says whether the first or the second read of the same bytes waits.
	// Any later read is a retry, and always waits.
	slowedRead int
}

func (l *limited) Put(ctx context.Context, key string, body io.ReaderAt, size int64, opts bucket.PutOptions) (string, error) {
	if !opts.Bulk {
		// A commit or a lease must not wait behind record data, so later data waits instead.
		l.charge(size)
		return l.Bucket.Put(ctx, key, body, size, opts)
	}
	if size <= bucket.ReadUnit { // every driver reads such a small body only once
		if err := l.wait(ctx, size); err != nil {
			return "", err
		}
		return l.Bucket.Put(ctx, key, body, size, opts)
	}
	paced := &pacedBody{limited: l, ctx: ctx, body: body, reads: map[int64]int{}}
	etag, err := l.Bucket.Put(ctx, key, paced, size, opts)
	if err == nil {
		l.charge(size - paced.charged.Load()) // a small last part is read only once, and so has not waited
	}
	return etag, err
}

func (l *limited) wait(ctx context.Context, bytes int64) error {
	for ; bytes > 0; bytes -= bucket.ReadUnit {
		if err := l.limiter.WaitN(ctx, int(min(bytes, bucket.ReadUnit))); err != nil {
			return err
		}
	}
	return nil
}

// charge counts bytes against the limit without waiting, so that later uploads wait.
func (l *limited) charge(bytes int64) {
	for ; bytes > 0; bytes -= bucket.ReadUnit {
		l.limiter.ReserveN(time.Now(), int(min(bytes, bucket.ReadUnit)))
	}
}

type pacedBody struct {
	*limited
	ctx     context.Context
	body    io.ReaderAt
	charged atomic.Int64

	mu    sync.Mutex
	reads map[int64]int // by offset
}

func (b *pacedBody) ReadAt(p []byte, offset int64) (int, error) {
	b.mu.Lock()
	b.reads[offset]++
	var due int64
	if nth := b.reads[offset]; nth == b.slowedRead || nth > 2 {
		due = int64(len(p))
	}
	b.mu.Unlock()
	b.charged.Add(due)
	if err := b.wait(b.ctx, due); err != nil {
		return 0, err
	}
	return b.body.ReadAt(p, offset)
}
