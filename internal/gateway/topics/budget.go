package topics

import (
	"context"
	"sync/atomic"

	"golang.org/x/sync/semaphore"
)

// budget is a first-come, first-served semaphore that knows how much is in use and whether anyone waits.
type budget struct {
	size    int64
	free    *semaphore.Weighted
	used    atomic.Int64
	waiting atomic.Int64
}

func newBudget(size int64) *budget { return &budget{size: size, free: semaphore.NewWeighted(size)} }

func (b *budget) acquire(ctx context.Context, n int64) error {
	b.waiting.Add(1)
	defer b.waiting.Add(-1)
	err := b.free.Acquire(ctx, n)
	if err == nil {
		b.used.Add(n)
	}
	return err
}

func (b *budget) release(n int64) {
	b.used.Add(-n)
	b.free.Release(n)
}

func (b *budget) inUse() int64 { return b.used.Load() }

func (b *budget) contended() bool { return b.waiting.Load() > 0 }
