package tier

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tierlog/tierlog/engine"
	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/tier/internal/archive"
	"github.com/tierlog/tierlog/tier/internal/fetch"
	"github.com/tierlog/tierlog/tier/internal/join"
	"github.com/tierlog/tierlog/tier/internal/offload"
)

var (
	// ErrFenced matches the error for writing to a partition whose archive another
	// Log has taken over. The local records stay readable.
	ErrFenced = offload.ErrFenced
	// ErrBrokersPartition matches the refusal to take over a partition that is
	// archived from a Kafka cluster. See LogOptions.Adopt.
	ErrBrokersPartition = errors.New("this partition is archived from a Kafka cluster, whose sidecars would be locked out")
	// ErrArchived matches the refusal to truncate records that are archived.
	ErrArchived = errors.New("the records are archived")
)

// LocalFullError refuses an append that would take the local log past
// LogOptions.MaxLocalBytes. Nothing was written. It passes once the archive has
// caught up: see Log.Flush.
type LocalFullError struct {
	Size, Limit int64
}

func (e *LocalFullError) Error() string {
	return fmt.Sprintf("the local log holds %d bytes that wait to be archived, and has no room below its limit of %d", e.Size, e.Limit)
}

// LogOptions tune a Log. The zero value archives rolled segments and deletes nothing.
type LogOptions struct {
	// Engine tunes the local log. Its Retention, Compaction and Replicated must be
	// unset. Its TopicID chooses among several histories in the archive.
	Engine engine.Options
	// LocalRetention deletes local segments, but only archived ones: Kafka's
	// local.retention.ms and local.retention.bytes.
	LocalRetention engine.Retention
	// Retention deletes records from both tiers for good, but only archived ones:
	// Kafka's retention.ms and retention.bytes.
	Retention engine.Retention
	// MaxLocalBytes, if set, caps the local segments. Near the cap, archived ones
	// go whatever LocalRetention says; at it, appends fail with *LocalFullError.
	// Only the marker that ends an open transaction may pass it.
	// The default segment size is then a quarter of it.
	MaxLocalBytes int64
	// Compact compacts the archived part of the local log by key. The archive keeps
	// every record, and so the local log keeps every tombstone.
	Compact bool
	// MaxLag, if set, also archives the active segment once it has waited so long.
	MaxLag time.Duration
	// Interval is the time between background passes. Each makes one conditional
	// GET at least. Default 5s.
	Interval time.Duration
	// Adopt takes over a partition that was archived from a Kafka cluster.
	Adopt bool
	// OnError is told of each background failure. The work is tried again.
	OnError func(error)
}

// Log is a writable partition whose rolled segments move to an archive, and the
// record.Reader of both tiers. While the store is down, appends and reads of
// local records go on, and nothing is deleted. It is safe for concurrent use.
type Log struct {
	readMethods
	archive *Archive
	local   *engine.Log
	joined  *join.Reader
	opts    LogOptions
	objects archive.Partition
	token   string

	// remote is nil until the archive has been reached.
	remote atomic.Pointer[fetch.Reader]
	// archived is the offset below which the archive holds this log's records.
	archived atomic.Int64
	fenced   atomic.Bool
	// reserved is the size of the appends in flight.
	reserved atomic.Int64
	// cutting keeps appends out of a truncation.
	cutting sync.RWMutex

	// turn is held by whoever changes the archive or cuts the local log.
	turn      chan struct{}
	offloader *offload.Offloader
	wake      chan struct{}
	stop      context.CancelFunc
	running   sync.WaitGroup

	// collectedFloor is the floor at the last collection that succeeded, and
	// heldBackBy the object last reported to stop retention. The turn guards both.
	collectedFloor int64
	heldBackBy     string
}

// Append writes records as one batch, and returns the first one's offset. What is
// promised of them is what LogOptions.Engine.Sync says, until they are archived.
func (l *Log) Append(ctx context.Context, records ...record.Record) (int64, error) {
	// At most this much goes into a record's lengths and deltas, and a header's.
	const recordOverhead, headerOverhead = 36, 10
	size := record.HeaderSize
	for _, r := range records {
		size += recordOverhead + len(r.Key) + len(r.Value)
		for _, h := range r.Headers {
			size += headerOverhead + len(h.Key) + len(h.Value)
		}
	}
	return l.admit(int64(size), func() (int64, error) { return l.local.Append(ctx, records...) })
}

// AppendBatches writes ready batches, as engine.Log.AppendBatches does.
func (l *Log) AppendBatches(ctx context.Context, data []byte) (int64, error) {
	size := int64(len(data))
	// An open transaction stays local, so refusing its marker would keep the log full for ever.
	if l.endsTxn(data) {
		size = 0
	}
	return l.admit(size, func() (int64, error) { return l.local.AppendBatches(ctx, data) })
}

// endsTxn reports whether b is just one control batch, of an open transaction.
func (l *Log) endsTxn(b record.Batch) bool {
	return len(b) >= record.HeaderSize && b.Control() && b.Size() == len(b) &&
		slices.ContainsFunc(l.local.OpenTxns(), func(t engine.OpenTxn) bool { return t.ProducerID == b.ProducerID() })
}

func (l *Log) admit(size int64, write func() (int64, error)) (int64, error) {
	if l.fenced.Load() {
		return 0, fmt.Errorf("%s: %w", l.local.Path(), ErrFenced)
	}
	l.cutting.RLock()
	defer l.cutting.RUnlock()
	limit := l.opts.MaxLocalBytes
	if limit == 0 {
		return write()
	}
	if size > limit/2 {
		return 0, fmt.Errorf("%w: %d bytes are more than half of MaxLocalBytes", record.ErrTooLarge, size)
	}
	coming := l.reserved.Add(size)
	defer l.reserved.Add(-size)
	held := l.local.Size()
	if held+coming > limit/2 {
		select {
		case l.wake <- struct{}{}:
		default:
		}
	}
	if size > 0 && held+coming > limit {
		return 0, &LocalFullError{Size: held, Limit: limit}
	}
	return write()
}

// Sync makes all that was appended durable on the local disk.
func (l *Log) Sync(ctx context.Context) error { return l.local.Sync(ctx) }

// Roll ends the active segment, so that the next pass archives it.
func (l *Log) Roll(ctx context.Context) error { return l.local.Roll(ctx) }

// Archived returns the offset below which every record is known to be archived.
// It makes no request, and is 0 until the archive has been reached.
func (l *Log) Archived() int64 { return l.archived.Load() }

// Local returns the bounds of what is on the local disk.
func (l *Log) Local(ctx context.Context) (record.Offsets, error) { return l.local.Offsets(ctx) }

// Flush archives all that was appended before the call, the active segment too,
// and applies retention.
func (l *Log) Flush(ctx context.Context) error {
	return l.inTurn(ctx, func() error {
		before, err := l.local.Offsets(ctx)
		if err = cmp.Or(err, l.local.Sync(ctx)); err != nil {
			return err
		}
		if err := l.maintain(ctx, offload.New(l.archive.store, l.archive.fetcher, offload.Options{Active: true})); err != nil {
			return err
		}
		if archived := l.Archived(); archived < before.End {
			return fmt.Errorf("%s is archived only up to offset %d of %d: the archive holds another history", l.local.Path(), archived, before.End)
		}
		return nil
	})
}

// Truncate removes the records from offset on. It needs the store, since it
// refuses with ErrArchived to remove any that are archived.
func (l *Log) Truncate(ctx context.Context, offset int64) error {
	return l.inTurn(ctx, func() error {
		if err := l.refresh(ctx); err != nil {
			return err
		}
		if end := l.Archived(); offset < end {
			return fmt.Errorf("cannot truncate %s to offset %d: %w up to offset %d", l.local.Path(), offset, ErrArchived, end)
		}
		// A commit that seemed to fail may yet land. A new epoch, which no append may
		// slip in before, lets the next pass tell its records from their successors.
		l.cutting.Lock()
		defer l.cutting.Unlock()
		defer l.joined.Truncated()
		epoch := l.local.Epoch()
		if err := l.local.Truncate(ctx, offset); err != nil {
			return err
		}
		return l.local.BeginEpoch(context.WithoutCancel(ctx), epoch+1)
	})
}

// Close stops the background work and closes the local log. It does not Flush.
func (l *Log) Close() error {
	l.stop()
	l.running.Wait()
	return l.local.Close()
}

func (l *Log) inTurn(ctx context.Context, work func() error) error {
	select {
	case l.turn <- struct{}{}:
		defer func() { <-l.turn }()
		return work()
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
