// Package tieredlog implements tier.Log: a writable local log whose segments move to
// an archive. It deletes a local record only after the manifest shows it as archived.
package tieredlog

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/tierlog/tierlog/engine"
	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/tier/internal/archive"
	"github.com/tierlog/tierlog/tier/internal/fetch"
	"github.com/tierlog/tierlog/tier/internal/join"
	"github.com/tierlog/tierlog/tier/internal/offload"
)

// The errors that package tier documents under the same names.
var (
	ErrBrokersPartition = errors.New("this partition is archived from a Kafka cluster, whose sidecars would be locked out")
	ErrArchived         = errors.New("the records are archived")
)

// FullError is tier.LocalFullError.
type FullError struct{ Size, Limit int64 }

func (e *FullError) Error() string {
	return fmt.Sprintf("the local log is full: %d bytes are waiting to be archived, and its limit is %d", e.Size, e.Limit)
}

// Log is safe for concurrent use. tier.Log documents its methods.
type Log struct {
	archive   Archive
	partition archive.Partition
	local     *engine.Log
	joined    *join.Reader
	opts      Options
	// token identifies this log as the manifest's owner.
	token string

	// remote reads the archive. It is nil until the partition is claimed, which
	// also closes claimed.
	remote  atomic.Pointer[fetch.Reader]
	claimed chan struct{}
	// archived is the offset below which the archive has this log's records.
	archived atomic.Int64
	fenced   atomic.Bool
	// reserved is the size of the appends in flight.
	reserved atomic.Int64
	// truncating blocks appends during a truncation.
	truncating sync.RWMutex

	wake    chan struct{}
	stop    context.CancelFunc
	running sync.WaitGroup

	// lock must be held to change the archive or to remove local records, and guards
	// the fields below. It is a channel so that waiting for it can be cancelled.
	lock      chan struct{}
	offloader *offload.Offloader
	// collectedFloor is the manifest's floor at the last successful collection.
	collectedFloor int64
	// heldBackBy is the object that was last reported to block retention.
	heldBackBy string
}

// Append writes records as one batch.
func (l *Log) Append(ctx context.Context, records ...record.Record) (int64, error) {
	// Upper bounds for the varints of a record and of a header.
	const recordOverhead, headerOverhead = 36, 10
	size := record.HeaderSize
	for _, r := range records {
		size += recordOverhead + len(r.Key) + len(r.Value)
		for _, h := range r.Headers {
			size += headerOverhead + len(h.Key) + len(h.Value)
		}
	}
	return l.appendIfRoom(int64(size), func() (int64, error) { return l.local.Append(ctx, records...) })
}

// AppendBatches writes encoded batches.
func (l *Log) AppendBatches(ctx context.Context, data []byte) (int64, error) {
	size := int64(len(data))
	// An open transaction stays local, so refusing its marker would keep the log full for ever.
	if l.endsTxn(data) {
		size = 0
	}
	return l.appendIfRoom(size, func() (int64, error) { return l.local.AppendBatches(ctx, data) })
}

// endsTxn reports whether b is a single control batch of an open transaction.
func (l *Log) endsTxn(b record.Batch) bool {
	return len(b) >= record.HeaderSize && b.Control() && b.Size() == len(b) &&
		slices.ContainsFunc(l.local.OpenTxns(), func(t engine.OpenTxn) bool { return t.ProducerID == b.ProducerID() })
}

func (l *Log) appendIfRoom(size int64, write func() (int64, error)) (int64, error) {
	if l.fenced.Load() {
		return 0, fmt.Errorf("%s: %w", l.local.Path(), offload.ErrFenced)
	}
	l.truncating.RLock()
	defer l.truncating.RUnlock()
	limit := l.opts.MaxLocalBytes
	if limit == 0 {
		return write()
	}
	if size > limit/2 {
		return 0, fmt.Errorf("%w: %d bytes are more than half of MaxLocalBytes", record.ErrTooLarge, size)
	}
	reserved := l.reserved.Add(size)
	defer l.reserved.Add(-size)
	used := l.local.Size()
	if used+reserved > limit/2 {
		select {
		case l.wake <- struct{}{}:
		default:
		}
	}
	if size > 0 && used+reserved > limit {
		return 0, &FullError{Size: used, Limit: limit}
	}
	return write()
}

// Reader reads both tiers as one log.
func (l *Log) Reader() record.Reader { return l.joined }

// Local returns the local log. Do not append to it or remove records from it.
func (l *Log) Local() *engine.Log { return l.local }

// Archived returns the offset below which every record is known to be archived.
func (l *Log) Archived() int64 { return l.archived.Load() }

// Flush archives all that was appended before the call, and applies retention.
func (l *Log) Flush(ctx context.Context) error {
	return l.withLock(ctx, func() error {
		before, err := l.local.Offsets(ctx)
		if err := cmp.Or(err, l.local.Sync(ctx)); err != nil {
			return err
		}
		if err := l.maintain(ctx, offload.New(l.archive.Store, l.archive.Fetcher, offload.Options{Active: true})); err != nil {
			return err
		}
		if archived := l.Archived(); archived < before.End {
			return fmt.Errorf("%s is archived only up to offset %d of %d: the archive has different records from there on", l.local.Path(), archived, before.End)
		}
		return nil
	})
}

// Truncate removes the records from offset on, unless some are archived.
func (l *Log) Truncate(ctx context.Context, offset int64) error {
	return l.withLock(ctx, func() error {
		if err := l.refresh(ctx); err != nil {
			return err
		}
		if end := l.Archived(); offset < end {
			return fmt.Errorf("cannot truncate %s to offset %d: %w up to offset %d", l.local.Path(), offset, ErrArchived, end)
		}
		// A manifest commit that seemed to fail may still take effect. Begin a new epoch before
		// the next append, so that the next pass can tell the truncated records from the ones that
		// replace them.
		l.truncating.Lock()
		defer l.truncating.Unlock()
		defer l.joined.Truncated()
		epoch := l.local.Epoch()
		if err := l.local.Truncate(ctx, offset); err != nil {
			return err
		}
		return l.local.BeginEpoch(context.WithoutCancel(ctx), epoch+1)
	})
}

// Close stops the background work and closes the local log.
func (l *Log) Close() error {
	l.stop()
	l.running.Wait()
	return l.local.Close()
}

func (l *Log) withLock(ctx context.Context, work func() error) error {
	select {
	case l.lock <- struct{}{}:
		defer func() { <-l.lock }()
		return work()
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
