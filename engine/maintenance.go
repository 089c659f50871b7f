package engine

import (
	"context"
	"errors"
	"math"
	"time"
)

// saveInterval is how far the active segment may grow past its last snapshot
// before maintenance writes another. Recovery scans from the snapshot.
const saveInterval = 64 << 20

func (l *Log) startWorkers(ctx context.Context) {
	ctx, l.stop = context.WithCancel(ctx)
	start := func(interval time.Duration, work func(context.Context) error) {
		l.workers.Go(func() {
			every(ctx, interval, func() {
				if l.writable() != nil {
					return // the call that failed has already reported it
				}
				if err := work(ctx); err != nil && ctx.Err() == nil {
					l.opts.OnError(err)
				}
			})
		})
	}
	start(l.opts.MaintenanceInterval, l.maintain)
	if l.opts.Sync == SyncInterval {
		start(l.opts.SyncEvery, l.Sync)
	}
}

func every(ctx context.Context, interval time.Duration, work func()) {
	ticks := time.Tick(interval)
	for {
		select {
		case <-ticks:
			work()
		case <-ctx.Done():
			return
		}
	}
}

func (l *Log) maintain(ctx context.Context) error {
	err := errors.Join(
		l.Retain(ctx, l.opts.Retention, math.MaxInt64),
		l.rollIf(ctx, func() bool { return l.activeIsTooOld(time.Now()) }),
		l.saveProgressIfDue(ctx),
	)
	if l.opts.Compaction != nil {
		_, compactErr := l.Compact(ctx, *l.opts.Compaction)
		err = errors.Join(err, compactErr)
	}
	return err
}

func (l *Log) saveProgressIfDue(ctx context.Context) error {
	if err := l.lockWriting(ctx); err != nil {
		return err
	}
	defer l.writing.Unlock()
	x := l.index
	if l.opts.Sync == SyncNever || x.Size < saveInterval {
		return nil
	}
	v := view{logSegment: logSegment{base: x.Base, size: x.Size}, file: l.file, index: &x}
	if x.Size-v.locate(l.saved, x.Size) < saveInterval {
		return nil
	}
	return l.saveProgress()
}
