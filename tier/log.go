package tier

import (
	"context"
	"errors"
	"time"

	"github.com/tierlog/tierlog/engine"
	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/tier/internal/offload"
	"github.com/tierlog/tierlog/tier/internal/tieredlog"
)

var (
	// ErrFenced matches the error for writing to a partition whose archive another
	// Log has taken over. The local records stay readable.
	ErrFenced = offload.ErrFenced
	// ErrBrokersPartition matches the refusal to take over a partition that is
	// archived from a Kafka cluster. See LogOptions.Adopt.
	ErrBrokersPartition = tieredlog.ErrBrokersPartition
	// ErrArchived matches the refusal to truncate records that are archived.
	ErrArchived = tieredlog.ErrArchived
)

// LocalFullError refuses an append that would take the local log past LogOptions.MaxLocalBytes.
// Nothing was written. Try again once the archive has caught up: see Log.Flush.
type LocalFullError struct {
	Size, Limit int64
}

func (e *LocalFullError) Error() string {
	return (*tieredlog.FullError)(e).Error()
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
	// MaxLocalBytes, if set, limits the size of the local segments. Above half of it, archived
	// segments are deleted regardless of LocalRetention. At the limit, appends fail with
	// *LocalFullError, except for a marker that ends an open transaction. The default segment size
	// becomes at most a quarter of it.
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
	// OnError is called for each background failure. The work is retried.
	OnError func(error)
}

// Log is a writable partition whose rolled segments move to an archive, and the
// record.Reader of both tiers. While the store is down, appends and reads of
// local records go on, and nothing is deleted. It is safe for concurrent use.
type Log struct {
	readMethods
	log *tieredlog.Log
}

// OpenLog opens or creates the partition <topic>-<partition> in logDir. Close the
// Log before the Archive.
//
// On an empty disk it needs the store: it takes the partition over, which fences
// any earlier writer, continues after the archive's last offset, and aborts the
// transactions that were left open there. Otherwise it opens even while the store
// is down.
func (a *Archive) OpenLog(ctx context.Context, logDir, topic string, partition int32, opts LogOptions) (*Log, error) {
	remote := tieredlog.Archive{Store: a.store, Fetcher: a.fetcher, CurrentTopicID: currentTopicID}
	log, err := tieredlog.Open(ctx, remote, logDir, topic, partition, tieredlog.Options(opts))
	if err != nil {
		return nil, err
	}
	return &Log{readMethods: log.Reader(), log: log}, nil
}

// Append writes records as one batch, and returns the first one's offset. Until they
// are archived, they are as durable as LogOptions.Engine.Sync makes them.
func (l *Log) Append(ctx context.Context, records ...record.Record) (int64, error) {
	return withLocalFullError(l.log.Append(ctx, records...))
}

// AppendBatches writes encoded batches, as engine.Log.AppendBatches does.
func (l *Log) AppendBatches(ctx context.Context, data []byte) (int64, error) {
	return withLocalFullError(l.log.AppendBatches(ctx, data))
}

func withLocalFullError(offset int64, err error) (int64, error) {
	if full, ok := errors.AsType[*tieredlog.FullError](err); ok {
		err = (*LocalFullError)(full)
	}
	return offset, err
}

// Sync makes all that was appended durable on the local disk.
func (l *Log) Sync(ctx context.Context) error { return l.log.Local().Sync(ctx) }

// Roll ends the active segment, so that the next pass archives it.
func (l *Log) Roll(ctx context.Context) error { return l.log.Local().Roll(ctx) }

// Archived returns the offset below which every record is known to be archived.
// It makes no request, and is 0 until the store has first answered.
func (l *Log) Archived() int64 { return l.log.Archived() }

// Local returns the offsets that are on the local disk.
func (l *Log) Local(ctx context.Context) (record.Offsets, error) { return l.log.Local().Offsets(ctx) }

// Flush archives all that was appended before the call, including the active
// segment, and applies retention.
func (l *Log) Flush(ctx context.Context) error { return l.log.Flush(ctx) }

// Truncate removes the records from offset on. It needs the store, since it
// refuses with ErrArchived to remove any that are archived.
func (l *Log) Truncate(ctx context.Context, offset int64) error { return l.log.Truncate(ctx, offset) }

// Close stops the background work and closes the local log. It does not Flush.
func (l *Log) Close() error { return l.log.Close() }
