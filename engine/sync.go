package engine

import (
	"context"
	"errors"
	"fmt"

	"github.com/tierlog/tierlog/engine/record"
)

// Sync makes every append that has returned survive a power failure.
func (l *Log) Sync(ctx context.Context) error {
	l.mu.RLock()
	writes, err := l.writes, l.writeErr
	l.mu.RUnlock()
	if err := errors.Join(err, ctx.Err()); err != nil {
		return err
	}
	return l.syncTo(writes)
}

// syncTo returns once that many writes are durable. One caller at a time syncs, and its sync covers
// every write made before it began.
func (l *Log) syncTo(writes uint64) error {
	l.mu.Lock()
	for l.syncing != nil && l.syncedWrites < writes {
		done := l.syncing
		l.mu.Unlock()
		<-done
		l.mu.Lock()
	}
	if l.syncedWrites >= writes {
		l.mu.Unlock()
		return nil
	}
	if err := l.writeErr; err != nil {
		l.mu.Unlock()
		return err
	}
	done := make(chan struct{})
	defer close(done)
	l.syncing = done
	file, writes, end := l.file, l.writes, l.index.End
	l.mu.Unlock()

	err := file.Sync()
	if err != nil {
		err = l.failWrites(err)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.syncing = nil
	if err == nil {
		l.syncedWrites, l.synced = writes, end
		l.acknowledge()
	}
	return err
}

// acknowledge moves the high watermark of a log that is not replicated. It needs l.mu.
func (l *Log) acknowledge() {
	switch {
	case l.opts.Replicated:
	case l.opts.Sync == SyncAlways:
		l.raiseHighWatermark(l.synced)
	default:
		l.raiseHighWatermark(l.index.End)
	}
}

func (l *Log) raiseHighWatermark(offset int64) {
	offset = min(offset, l.ceiling)
	if offset > l.highWatermark {
		l.highWatermark = offset
		l.txns.commit(offset)
		l.wake()
	}
}

func (l *Log) setCeiling(offset int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.ceiling = offset
	l.acknowledge()
}

// SetHighWatermark commits the records below offset in a Replicated log. Only
// Truncate and Reset lower the watermark: a lower offset changes nothing. One
// past the end is refused with record.ErrOutOfRange, so a follower passes the
// lesser of its leader's watermark and its own end.
func (l *Log) SetHighWatermark(offset int64) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case l.writeErr != nil:
		return l.writeErr
	case !l.opts.Replicated:
		return fmt.Errorf("%s sets its own high watermark: open it with Options.Replicated", l.path)
	case offset < 0 || offset > l.index.End:
		return fmt.Errorf("%w: high watermark %d, in %s, which ends at %d", record.ErrOutOfRange, offset, l.path, l.index.End)
	}
	l.raiseHighWatermark(offset)
	return nil
}

// Wait implements record.Reader. It fails if the log is closed or has failed.
func (l *Log) Wait(ctx context.Context, offset int64) error {
	for {
		l.mu.Lock()
		if l.advanced == nil {
			l.advanced = make(chan struct{})
		}
		advanced, past, err := l.advanced, l.highWatermark > offset, l.writeErr
		l.mu.Unlock()
		if past {
			return nil
		}
		if err != nil {
			return err
		}
		select {
		case <-advanced:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// wake needs l.mu.
func (l *Log) wake() {
	if l.advanced != nil {
		close(l.advanced)
		l.advanced = nil
	}
}
