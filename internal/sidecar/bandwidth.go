package sidecar

import (
	"context"
	"io"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/tierlog/tierlog/tier/bucket"
)

// maxSilence is the longest that an open request is kept waiting for its turn.
// S3 hangs up on one that sends nothing for 20 s.
const maxSilence = 5 * time.Second

// Bandwidth limits all the Puts to a bucket together.
type Bandwidth struct {
	BytesPerSecond int64
	// S3Requests is how many uploads and parts may be in flight, if the driver
	// reads a body once for its checksum and again to send it. Otherwise it is 0.
	S3Requests int
}

// Layer returns b with the limit on it. The waiting is done in reads of the body,
// which the drivers do not take for a stalled transfer.
func (w Bandwidth) Layer(b bucket.Bucket) bucket.Bucket {
	l := &limited{Bucket: b, limiter: rate.NewLimiter(rate.Limit(w.BytesPerSecond), bucket.ReadUnit), paidRead: 1}
	// To pace the sending is smoothest. But under a limit so low that requests
	// would fall silent, each part is paid for beforehand, and then sent at once.
	if w.S3Requests > 0 && float64(w.S3Requests)*bucket.ReadUnit <= float64(w.BytesPerSecond)*maxSilence.Seconds() {
		l.paidRead = 2
	}
	return l
}

type limited struct {
	bucket.Bucket
	limiter *rate.Limiter
	// paidRead says which of a unit's first two reads waits. Later ones resend it.
	paidRead int
}

func (l *limited) Put(ctx context.Context, key string, body io.ReaderAt, size int64, opts bucket.PutOptions) (string, error) {
	if !opts.Bulk {
		// A commit or a lease does not queue behind the data; the data makes up for it.
		l.owe(size)
		return l.Bucket.Put(ctx, key, body, size, opts)
	}
	if size <= bucket.ReadUnit { // which every driver reads only once
		if err := l.wait(ctx, size); err != nil {
			return "", err
		}
		return l.Bucket.Put(ctx, key, body, size, opts)
	}
	paced := &pacedBody{limited: l, ctx: ctx, body: body, reads: map[int64]int{}}
	etag, err := l.Bucket.Put(ctx, key, paced, size, opts)
	if err == nil {
		l.owe(size - paced.paidBytes()) // a last part of one unit is read only once, too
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

// owe makes later bytes wait for these.
func (l *limited) owe(bytes int64) {
	for ; bytes > 0; bytes -= bucket.ReadUnit {
		l.limiter.ReserveN(time.Now(), int(min(bytes, bucket.ReadUnit)))
	}
}

type pacedBody struct {
	*limited
	ctx  context.Context
	body io.ReaderAt

	mu    sync.Mutex
	reads map[int64]int // by offset
	paid  int64
}

func (b *pacedBody) ReadAt(p []byte, offset int64) (int, error) {
	b.mu.Lock()
	b.reads[offset]++
	var due int64
	if nth := b.reads[offset]; nth == b.paidRead || nth > 2 {
		due = int64(len(p))
	}
	b.paid += due
	b.mu.Unlock()
	if err := b.wait(b.ctx, due); err != nil {
		return 0, err
	}
	return b.body.ReadAt(p, offset)
}

func (b *pacedBody) paidBytes() int64 {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.paid
}
