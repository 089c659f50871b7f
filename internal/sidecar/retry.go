package sidecar

import (
	"context"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"time"

	"github.com/tierlog/tierlog/internal/pause"
)

const maxBackoff = time.Minute

// keepTrying calls try until it succeeds, and logs each new failure as "<what> failed".
// If ctx ends first, it returns an error that matches errUnfinished.
func keepTrying(ctx context.Context, log *slog.Logger, what string, try func() error) error {
	note := logChanges(log, what)
	for failures := 0; ; failures++ {
		err := try()
		note(err)
		if err == nil {
			return nil
		}
		if !pause.For(ctx, backoff(time.Second, failures)) {
			return fmt.Errorf("%w: %w", errUnfinished, err)
		}
	}
}

// backoff doubles with each failure in a row. The jitter keeps a cluster's
// sidecars from all coming back to the store at once.
func backoff(interval time.Duration, failures int) time.Duration {
	d := min(min(interval, maxBackoff)<<min(failures, 20), maxBackoff)
	return d - rand.N(d/4+1)
}
