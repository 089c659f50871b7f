package fetch

import (
	"context"
	"errors"

	"github.com/tierlog/tierlog/tier/bucket/retry"
)

// whileRetrying starts a shared load again if its time limit ended it while the
// bucket was still waiting out an outage. That limit is for a load that hangs, and
// must not cut short the wait that the user has chosen.
func whileRetrying[T any](ctx context.Context, load func() (T, error)) (T, error) {
	for {
		value, err := load()
		if ctx.Err() != nil || !errors.Is(err, retry.ErrInterrupted) || !errors.Is(err, context.DeadlineExceeded) {
			return value, err
		}
	}
}
