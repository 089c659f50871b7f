package verify

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"math"

	"github.com/tierlog/tierlog/engine/logdir"
	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/tier/internal/extent"
	"github.com/tierlog/tierlog/tier/internal/manifest"
	"github.com/tierlog/tierlog/tier/internal/offload"
)

// replica is a broker's copy of the partition, as it was when the check began.
type replica struct {
	source logdir.Source
	state  logdir.State
}

func findReplica(ctx context.Context, topicID string, sources []logdir.Source) (*replica, error) {
	var failure error
	for _, source := range sources {
		state, err := source.State(ctx)
		if err == nil && state.TopicID == topicID && len(state.Segments) > 0 {
			return &replica{source, state}, nil
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			failure = err
		}
	}
	return nil, failure
}

// batches yields the replica's batches from offset on. It skips the segments that
// the broker has removed since the check began.
func (r *replica) batches(ctx context.Context, open logdir.OpenFunc, offset int64) iter.Seq2[logdir.StoredBatch, error] {
	return func(yield func(logdir.StoredBatch, error) bool) {
		for at, err := range r.state.Walk(ctx, open, offset, math.MaxInt64) {
			if !errors.Is(err, fs.ErrNotExist) && !yield(at, err) {
				return
			}
		}
	}
}

// comparison compares an extent's batches in [from, to) with the replica's. A nil comparison does
// nothing.
type comparison struct {
	replica *replica
	// local is the replica's current batch. next and stop are nil before the first.
	local logdir.StoredBatch
	next  func() (logdir.StoredBatch, error, bool)
	stop  func()

	from, to      int64
	compared      int64
	mismatch, err error
}

// comparison stops where the two epoch histories diverge. From there on the records are expected
// to differ, and the offload pass decides which side wins.
func (r *replica) comparison(e *manifest.Extent, archived []manifest.Epoch) *comparison {
	if r == nil || e == nil {
		return nil
	}
	fork := manifest.Compare(archived, offload.EpochsOf(r.state)).Fork
	from, to := max(e.Base, r.state.Segments[0].BaseOffset), min(e.End, fork)
	if from >= to {
		return nil
	}
	return &comparison{replica: r, from: from, to: to}
}

func (c *comparison) add(ctx context.Context, archived record.Batch) {
	if c == nil || archived.NextOffset() <= c.from || archived.BaseOffset() >= c.to {
		return
	}
	if c.next == nil {
		c.next, c.stop = iter.Pull2(c.replica.batches(ctx, c.replica.source.OpenSegment, archived.BaseOffset()))
	}
	for c.local.Batch == nil || c.local.Batch.NextOffset() <= archived.BaseOffset() {
		c.local, c.err, _ = c.next()
		if c.local.Batch == nil { // an error, or the end of the replica
			c.to = -1
			return
		}
	}
	switch local := c.local.Batch; {
	case bytes.Equal(local, archived):
		c.compared++
	case local.BaseOffset() >= archived.NextOffset(), extent.Compacted(local), extent.Compacted(archived):
	default:
		c.mismatch = fmt.Errorf("the batch at offset %d is as it was archived, but the broker has another in %s", archived.BaseOffset(), c.local.Segment.Path())
		c.to = -1
	}
}

func (c *comparison) close() {
	if c != nil && c.stop != nil {
		c.stop()
		c.local, c.next, c.stop = logdir.StoredBatch{}, nil, nil // the result is kept, and they hold a buffer
	}
}
