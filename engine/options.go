package engine

import (
	"cmp"
	"fmt"
	"math"
	"time"

	"github.com/tierlog/tierlog/engine/internal/checkpoint"
	"github.com/tierlog/tierlog/engine/internal/vfs"
	"github.com/tierlog/tierlog/engine/record"
)

// DefaultSegmentBytes is the default of Options.SegmentBytes and of Kafka's segment.bytes.
const DefaultSegmentBytes = 1 << 30

// SyncPolicy says when appended records are forced to disk. Under every policy an acknowledged
// append survives a crash of the process, and Sync, Roll and Close make all earlier appends survive
// a power failure. What survives is always a prefix of the log, in whole batches.
type SyncPolicy int

const (
	// SyncAlways acknowledges an append, and moves the high watermark over it,
	// only once it is synced: a power failure loses no acknowledged record.
	// Concurrent appends share one sync.
	SyncAlways SyncPolicy = iota
	// SyncInterval acknowledges an append once the operating system has it, and
	// begins a sync every SyncEvery. A power failure may lose what was
	// acknowledged since the last finished sync began, even if it has been read.
	SyncInterval
	// SyncNever acknowledges as SyncInterval does, but never syncs on a timer. A power failure may
	// lose everything appended to the active segment since the last Sync. Other processes, and the
	// archive, see only what is synced.
	SyncNever
)

// Retention says which old segments to delete. The zero value keeps all.
type Retention struct {
	// Age is retention.ms: a segment is deleted once its greatest timestamp is older
	// than this. A segment without timestamps is judged by its modification time.
	Age time.Duration
	// Bytes is retention.bytes: a segment is deleted if the log is at least this large without it.
	Bytes int64
}

// Options are a Log's settings. The zero value is safe, and keeps everything.
type Options struct {
	// SegmentBytes is segment.bytes: 1 GiB by default, and below 2 GiB. A larger
	// batch gets a segment of its own.
	SegmentBytes int64
	// SegmentAge is segment.ms, 7 days by default. It is measured by the clock,
	// never by the records' timestamps.
	SegmentAge time.Duration
	// IndexIntervalBytes is index.interval.bytes, 4096 by default.
	IndexIntervalBytes int
	// IndexBytes is segment.index.bytes, 10 MiB by default. The active segment's
	// indexes are held in memory, and a full one rolls the segment.
	IndexBytes int
	// MaxBatchBytes is max.message.bytes: 16 MiB by default, and at most
	// record.MaxBatchSize. It counts a batch as stored.
	MaxBatchBytes int
	// Codec compresses the batches that Append makes.
	Codec record.Codec

	// Sync is SyncAlways by default.
	Sync SyncPolicy
	// SyncEvery is the interval of SyncInterval, a second by default.
	SyncEvery time.Duration

	// Retention is applied every MaintenanceInterval.
	Retention Retention
	// Compaction, if set, compacts the log every MaintenanceInterval.
	Compaction *CompactOptions
	// MaintenanceInterval is 30 seconds by default.
	MaintenanceInterval time.Duration

	// Replicated leaves the high watermark to SetHighWatermark. Otherwise it
	// follows what is acknowledged.
	Replicated bool
	// TopicID is the id of a new partition's topic: by default that of another
	// of its partitions in the log directory, or else a random one. A partition
	// that exists with another id is refused.
	TopicID string
	// OnError receives the errors of background work, which is retried later.
	// It may be called from several goroutines, and must not close the Log.
	OnError func(error)

	fs vfs.FS
}

// withDefaults fills in what is zero, and refuses what is out of range.
func (o Options) withDefaults() (Options, error) {
	o.SegmentBytes = cmp.Or(o.SegmentBytes, DefaultSegmentBytes)
	o.SegmentAge = cmp.Or(o.SegmentAge, 7*24*time.Hour)
	o.IndexIntervalBytes = cmp.Or(o.IndexIntervalBytes, 4096)
	o.IndexBytes = cmp.Or(o.IndexBytes, 10<<20)
	o.MaxBatchBytes = cmp.Or(o.MaxBatchBytes, 16<<20)
	o.SyncEvery = cmp.Or(o.SyncEvery, time.Second)
	o.MaintenanceInterval = cmp.Or(o.MaintenanceInterval, 30*time.Second)
	if o.fs == nil {
		o.fs = vfs.OS
	}
	if o.OnError == nil {
		o.OnError = func(error) {}
	}
	for _, s := range []struct {
		name               string
		value, least, most int64
	}{
		{"SegmentBytes", o.SegmentBytes, 1, math.MaxInt32},
		{"SegmentAge", int64(o.SegmentAge), 1, math.MaxInt64},
		{"IndexIntervalBytes", int64(o.IndexIntervalBytes), 1, math.MaxInt32},
		{"IndexBytes", int64(o.IndexBytes), 24, math.MaxInt32},
		{"MaxBatchBytes", int64(o.MaxBatchBytes), record.HeaderSize, record.MaxBatchSize},
		{"Codec", int64(o.Codec), 0, int64(record.Zstd)},
		{"Sync", int64(o.Sync), 0, int64(SyncNever)},
		{"SyncEvery", int64(o.SyncEvery), 1, math.MaxInt64},
		{"MaintenanceInterval", int64(o.MaintenanceInterval), 1, math.MaxInt64},
	} {
		if s.value < s.least || s.value > s.most {
			return o, fmt.Errorf("option %s is %d: give 0 for the default, or a value from %d to %d", s.name, s.value, s.least, s.most)
		}
	}
	if o.TopicID != "" {
		if id, err := checkpoint.ParseTopicID(checkpoint.FormatTopicID(o.TopicID)); err != nil || id != o.TopicID {
			return o, fmt.Errorf("option TopicID is %.60q: give 22 characters of URL-safe base64", o.TopicID)
		}
	}
	return o, o.Retention.check()
}

func (r Retention) check() error {
	if r.Age < 0 || r.Bytes < 0 {
		return fmt.Errorf("retention of %v and %d bytes is negative: give 0 for no limit", r.Age, r.Bytes)
	}
	return nil
}
