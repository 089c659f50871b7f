package tier

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/tierlog/tierlog/tier/bucket"
	"github.com/tierlog/tierlog/tier/internal/archive"
)

// PruneTurn is a lease that elects one of several processes that prune on a timer. It only saves
// requests: two pruners at once are safe. A PruneTurn is not safe for concurrent use.
//
// The holder keeps the lease as long as it keeps calling Run. Another process takes over once the
// lease is two intervals old, either by the time that the holder wrote in it or by how long that
// process has seen it unchanged. So a wrong clock can move the lease to another process, but
// cannot stop the pruning.
type PruneTurn struct {
	store        *archive.Store
	work, holder string
	interval     time.Duration

	seen      archive.Turn
	seenSince time.Time
}

// NewPruneTurn returns a PruneTurn without contacting the store. Processes compete for the same
// lease if they pass the same work, which must differ whenever they would prune differently.
// holder names this process; if it stays the same after a restart, the process need not wait for
// its old lease. interval is the pause between calls of Run.
func (a *Archive) NewPruneTurn(work, holder string, interval time.Duration) *PruneTurn {
	return &PruneTurn{store: a.store, work: work, holder: holder, interval: interval}
}

// Run calls prune and returns its error, unless another process has the lease. It returns the
// holder's name. If prune fails because access is denied, Run releases the lease, since another
// process may have more permissions.
func (t *PruneTurn) Run(ctx context.Context, prune func(context.Context) error) (holder string, err error) {
	if t.holder == "" || t.interval <= 0 {
		return "", errors.New("a PruneTurn needs a holder, and an interval above 0")
	}
	holder, err = t.acquire(ctx)
	if err != nil {
		return "", fmt.Errorf("electing the process that prunes: %w", err)
	}
	if holder != t.holder {
		return holder, nil
	}
	var renewing sync.WaitGroup
	done := make(chan struct{})
	renewing.Go(func() { t.renew(ctx, done) })
	err = prune(ctx)
	close(done)
	renewing.Wait()
	if errors.Is(err, bucket.ErrDenied) {
		err = errors.Join(err, t.release(ctx))
	}
	return holder, err
}

// acquire takes or renews the lease if it may, and returns the holder.
func (t *PruneTurn) acquire(ctx context.Context) (string, error) {
	mine := archive.Turn{Holder: t.holder, At: time.Now().UnixMilli()}
	turn, err := t.store.UpdateTurn(ctx, t.work, func(stored archive.Turn) (archive.Turn, error) {
		if stored != t.seen {
			t.seen, t.seenSince = stored, time.Now()
		}
		age := max(time.Since(t.seenSince), time.Since(time.UnixMilli(stored.At)))
		written := stored.Holder == mine.Holder && stored.At == mine.At
		heldByOther := stored.Holder != "" && stored.Holder != t.holder && age/2 < t.interval
		if written || heldByOther {
			return stored, archive.ErrUnchanged
		}
		return mine, nil
	})
	return turn.Holder, err
}

// renew keeps the lease during a long prune. If that fails, at worst a second process prunes too.
func (t *PruneTurn) renew(ctx context.Context, done <-chan struct{}) {
	for {
		select {
		case <-done:
			return
		case <-time.After(t.interval / 2):
			_, _ = t.acquire(ctx)
		}
	}
}

func (t *PruneTurn) release(ctx context.Context) error {
	_, err := t.store.UpdateTurn(ctx, t.work, func(stored archive.Turn) (archive.Turn, error) {
		if stored.Holder != t.holder {
			return stored, archive.ErrUnchanged
		}
		return archive.Turn{}, nil
	})
	return err
}
