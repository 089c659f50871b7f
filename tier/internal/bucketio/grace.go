package bucketio

import (
	"context"
	"time"
)

// WithGrace returns a context that ends a grace period after ctx does, for a request
// whose reply is still needed once its caller has cancelled.
func WithGrace(ctx context.Context, grace time.Duration) (context.Context, context.CancelFunc) {
	extended, cancel := context.WithCancel(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, func() { time.AfterFunc(grace, cancel) })
	return extended, func() {
		stop()
		cancel()
	}
}
