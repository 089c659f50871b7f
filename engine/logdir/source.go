package logdir

import (
	"context"
	"errors"
	"io"
	"time"
)

// Source is one replica of a partition, as the offload pass sees it. It may
// change at any time, so a caller takes a State, reads, and takes another to
// learn whether what it read is still valid. Its methods are safe for concurrent use.
type Source interface {
	// Name returns the topic and the partition number, without I/O.
	Name() (topic string, partition int32)

	// State returns a consistent snapshot of the replica. The high watermark is read
	// before the segments are listed. The error matches fs.ErrNotExist if the
	// replica has been deleted or moved.
	State(ctx context.Context) (State, error)

	// OpenSegment opens the segment with the given base offset. The error
	// matches fs.ErrNotExist if retention or the cleaner has removed it.
	OpenSegment(ctx context.Context, baseOffset int64) (Segment, error)
}

// NoTopicID is used as the id of a topic from before Kafka 2.8, which has none.
const NoTopicID = "AAAAAAAAAAAAAAAAAAAAAA"

// State is a replica at one moment.
type State struct {
	// ClusterID is empty if the directory names no cluster.
	ClusterID string
	// TopicID is 22 characters of URL-safe base64, or NoTopicID.
	TopicID string
	// Owner is the token of the tier.Log that writes this replica, if one does.
	Owner string

	// LogStart is the first offset that the replica serves. It may be inside a batch.
	LogStart int64
	// HighWatermark is a safe lower bound of the true one, or -1 if none can be
	// trusted yet. It may be below LogStart.
	HighWatermark int64
	// WatermarkTime is when a running broker last checkpointed its high watermarks.
	// It is zero if waiting would bring no newer value.
	WatermarkTime time.Time
	// Live says that a running broker has locked the directory.
	Live bool
	// CleanShutdown says that the broker has shut down cleanly, and so has
	// checkpointed the last high watermarks that it knew.
	CleanShutdown bool
	// Created is when the broker created the replica. It is zero if that is not
	// known, as without a running broker: the directory may then be a copy.
	Created time.Time
	// Deleted says that the broker is about to remove the replica, because its
	// topic was deleted or the partition moved. See Dirs.Deleted.
	Deleted bool

	// CleanedTo is the cleaner's checkpoint: offsets below it may have been
	// compacted away. It is 0 for a log that was never cleaned.
	CleanedTo int64
	// Cleaning says that the cleaner is, or has just been, replacing segments,
	// so CleanedTo may be too low.
	Cleaning bool

	// Epochs is the leader-epoch history, oldest first.
	Epochs []Epoch
	// Segments are in offset order. The last is the active one.
	Segments []SegmentInfo
}

// Epoch is the first offset written under a leader epoch.
type Epoch struct {
	Epoch       int32
	StartOffset int64
}

// SegmentInfo describes one .log file.
type SegmentInfo struct {
	BaseOffset int64
	Size       int64
	ModTime    time.Time
}

// Segment is an open .log file. It stays readable after a rename or a delete,
// but a truncation affects it.
type Segment interface {
	io.ReaderAt
	io.Closer

	// Path names the file in messages.
	Path() string
	// Size is the file's size when it was opened.
	Size() int64
	// Locate returns the position of a batch at or before the one that holds
	// offset. It is 0 when no index helps: an index is only a hint, and is
	// checked against the log before it is used.
	Locate(offset int64) int64
	// Recheck returns an error that matches ErrChanged if the file has been
	// truncated below size.
	Recheck(ctx context.Context, size int64) error
}

// ErrChanged matches an error that says a replica changed while it was read.
// The caller takes a new State and tries again.
var ErrChanged = errors.New("the log changed while it was read")
