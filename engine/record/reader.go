package record

import (
	"context"
	"errors"
	"fmt"
)

// NoTimestamp is Kafka's timestamp for "none".
const NoTimestamp int64 = -1

// EarlierTimestamp returns the lesser of two timestamps, ignoring one that is negative.
func EarlierTimestamp(a, b int64) int64 {
	if a < 0 || b < 0 {
		return max(a, b)
	}
	return min(a, b)
}

// Reader reads one partition, wherever it is stored. Its methods are safe for
// concurrent use. A failure to reach the storage is always an error of its
// own: it never reads as an empty partition, io.EOF or ErrOutOfRange.
type Reader interface {
	// Offsets returns the partition's current bounds.
	Offsets(ctx context.Context) (Offsets, error)

	// Read returns a cursor whose first batch is the first that ends past
	// offset. That batch may begin below offset. An offset outside
	// [Start, End] gives an error that matches ErrOutOfRange.
	Read(ctx context.Context, offset int64) (Cursor, error)

	// Aborted returns the aborted and in-doubt transactions that overlap
	// [from, to), ordered by first offset. It is complete for offsets below
	// the last stable offset.
	Aborted(ctx context.Context, from, to int64) ([]AbortedTxn, error)

	// SeekTime finds the first record, by offset, in [Start, HighWatermark)
	// whose timestamp is at least the given one. As in Kafka, that may be a
	// transaction marker. It reports false if there is none.
	SeekTime(ctx context.Context, timestamp int64) (TimeOffset, bool, error)

	// MaxTimestamp returns the greatest timestamp of any batch, or NoTimestamp.
	MaxTimestamp(ctx context.Context) (int64, error)

	// Wait blocks until the high watermark is past offset.
	Wait(ctx context.Context, offset int64) error
}

// Cursor walks batches in offset order, up to the reader's End. It belongs to
// one goroutine at a time and must be closed.
type Cursor interface {
	// Next returns the next batch, checked, and valid until the next call. It may
	// be shared with other readers: copy it before changing it.
	//
	// At the end it returns io.EOF; a later call returns what has arrived
	// since. At offsets known to be lost it returns a *GapError once; the next
	// call continues after the gap. After any other error, ctx's included, the
	// position is unchanged and the call may be repeated.
	Next(ctx context.Context) (Batch, error)

	// Close releases the cursor's buffers and stops its read-ahead.
	Close() error
}

// Offsets are a partition's bounds:
// Start <= LastStable <= HighWatermark <= End. Only Start is inclusive.
type Offsets struct {
	// Start is the first offset that can be read. It may be inside a batch.
	Start int64
	// LastStable is where the oldest open transaction began, or else the high
	// watermark. ReadCommitted stops here.
	LastStable int64
	// HighWatermark is the end of the committed records. ReadUncommitted stops here.
	HighWatermark int64
	// End is the offset that the next record will get.
	End int64
}

// TimeOffset is the answer to a seek by time.
type TimeOffset struct {
	Offset    int64
	Timestamp int64
}

// AbortedTxn hides a producer's transactional batches from ReadCommitted, from
// FirstOffset to LastOffset, both inclusive.
type AbortedTxn struct {
	ProducerID  int64
	FirstOffset int64
	// LastOffset is the offset of the abort marker, unless InDoubt.
	LastOffset int64
	// InDoubt says that the outcome is unknown, because a gap or the log
	// cleaner may have removed the marker. LastOffset is then where the marker may have been.
	InDoubt bool
}

// ErrOutOfRange matches an error for an offset outside [Start, End].
var ErrOutOfRange = errors.New("offset out of range")

// ErrCorrupt matches every error that reports damaged stored data, in a log
// directory or in an archive.
var ErrCorrupt = errors.New("corrupt data")

// CorruptError says where stored data is damaged. It matches ErrCorrupt.
type CorruptError struct {
	// File is a path or an object key.
	File string
	// Position is a byte position in File, or -1 if it is damaged as a whole.
	Position int64
	Err      error
}

func (e *CorruptError) Error() string {
	if e.Position < 0 {
		return fmt.Sprintf("%s is damaged: %v", e.File, e.Err)
	}
	return fmt.Sprintf("%s is damaged at position %d: %v", e.File, e.Position, e.Err)
}

// Unwrap returns the cause and ErrCorrupt.
func (e *CorruptError) Unwrap() []error { return []error{e.Err, ErrCorrupt} }

// GapError reports that the offsets [From, To) were lost before they could be
// archived.
type GapError struct {
	From, To int64
}

func (e *GapError) Error() string {
	return fmt.Sprintf("offsets %d to %d are missing: they were deleted before they were archived, or lost from the archive", e.From, e.To-1)
}
