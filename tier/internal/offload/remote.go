package offload

import (
	"context"
	"fmt"
	"iter"
	"slices"

	"github.com/tierlog/tierlog/engine/logdir"
	"github.com/tierlog/tierlog/engine/record"
)

// remoteLog is a source that is read over the network. Its state has one active segment, of an estimated
// size, which cannot be opened. A broker skips what its cleaner has removed, so no hole in it is a gap.
// An error matches logdir.ErrChanged if a new state must be taken.
type remoteLog interface {
	// Batches yields the checked batches that overlap the offsets [from, to).
	Batches(ctx context.Context, from, to int64) iter.Seq2[record.Batch, error]
	// Download returns about ExtentBytes of the offsets [from, to), and the offset that follows them.
	// It may wait until earlier downloads are closed, which may be done more than once.
	Download(ctx context.Context, from, to int64) (_ logdir.Segment, next int64, _ error)
	ExtentBytes() int64
}

// maxRemoteBacklogs is how many partitions with a backlog one pass reads over the network at a time. They
// fill the source's buffer, so more would only hold leases that another instance could work under.
const maxRemoteBacklogs = 4

// openPiece returns the segment with the beginning of p, and the part of p that it has.
func (r *replica) openPiece(ctx context.Context, p piece) (logdir.Segment, piece, error) {
	if r.remote == nil {
		segment, err := r.open(ctx, p.BaseOffset)
		return segment, p, err
	}
	segment, next, err := r.remote.Download(ctx, p.from, p.to)
	p.BaseOffset, p.to = 0, min(p.to, next) // the first batch may begin below the log start
	return segment, p, err
}

// confirmRemote is confirm for a download, which may be of a later leader epoch than r.state knows.
func (r *replica) confirmRemote(now logdir.State, finding error) error {
	if !slices.Equal(now.Epochs, r.state.Epochs) {
		return fmt.Errorf("%w: its leader epochs changed", logdir.ErrChanged)
	}
	return finding
}

// checkReadable keeps a partition that the cluster refuses from costing a lease in every pass.
func (r *replica) checkReadable(ctx context.Context, offset int64) (err error) {
	if r.remote != nil {
		_, err = r.anyBatch(ctx, offset, offset+1, func(record.Batch) bool { return true })
	}
	return err
}

// hasRemoteBacklog says that enough has come to be worth an extent, as a rolled segment is on a disk.
func (j *job) hasRemoteBacklog() bool {
	state := j.replica.state
	return j.replica.remote != nil && state.Lag(j.archived.end, state.HighWatermark).Bytes >= j.replica.remote.ExtentBytes()/2
}

// runInTurn is run, after the partitions ahead of it in the pass have finished their backlogs.
func (j *job) runInTurn(ctx context.Context) {
	if j.hasRemoteBacklog() && j.pass.remoteBacklogs.Acquire(ctx, 1) == nil {
		defer j.pass.remoteBacklogs.Release(1)
	}
	j.run(ctx)
}

// priority has a remote log's age from its first waiting record, since it has no file times.
func (j *job) priority() priority {
	p := j.position().priority(j.urgent)
	if j.replica.remote != nil {
		p.written = j.cachedTimestamps.first
	}
	return p
}
