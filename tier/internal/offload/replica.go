package offload

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"github.com/tierlog/tierlog/engine/logdir"
	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/tier/internal/manifest"
)

var (
	// errGone says that the replica was deleted, moved or created again.
	errGone = errors.New("the partition was moved or deleted during the pass")
	// errCleaning says that the cleaner may have made a hole, and not yet updated its checkpoint.
	errCleaning = errors.New("the log cleaner is at work on it")
)

// replica is a job's view of its source. It never touches the store.
type replica struct {
	source logdir.Source
	// remote is the same source if it is read over the network, or else nil.
	remote remoteLog
	// state is the source's last known state. A rescue adds the deleted segments to it.
	state logdir.State
	// rescued are the open .log.deleted files, by base offset, during a rescue.
	rescued map[int64]logdir.Segment
}

func (r *replica) refresh(ctx context.Context) error {
	state, err := r.currentState(ctx)
	if err == nil {
		r.state = state
	}
	return err
}

func (r *replica) currentState(ctx context.Context) (logdir.State, error) {
	state, err := r.source.State(ctx)
	if errors.Is(err, fs.ErrNotExist) || err == nil && state.TopicID != r.state.TopicID {
		return state, errGone
	}
	return state, err
}

// confirm returns finding, which is damage or a hole in a piece, if a new listing shows the same
// files. Otherwise the broker was changing them, and the error says so.
func (r *replica) confirm(ctx context.Context, p piece, finding error) error {
	state, err := r.currentState(ctx)
	if err != nil {
		return err
	}
	if r.remote != nil {
		return r.confirmRemote(state, finding)
	}
	same := slices.ContainsFunc(pieces(state, p.from, p.to), func(q piece) bool {
		return q.BaseOffset == p.BaseOffset && q.next == p.next && (q.Size == p.Size || p.next == noNext && q.Size > p.Size)
	})
	if !same || state.CleanedTo != r.state.CleanedTo || !sameEpochs(r.state, state, p.to) {
		return fmt.Errorf("%w: segment %d", logdir.ErrChanged, p.BaseOffset)
	}
	if _, hole := errors.AsType[*holeError](finding); hole && (state.Cleaning || r.state.Cleaning) {
		if !state.Live {
			return fmt.Errorf("%w, and the broker stopped meanwhile: start it once, so that it finishes", errCleaning)
		}
		return errCleaning
	}
	return finding
}

// checkEpochsUnchanged makes sure that the replica's history below offset is still the one
// that was read.
func (r *replica) checkEpochsUnchanged(ctx context.Context, offset int64) error {
	// Listing the segments at each commit would make a backlog take quadratic time.
	if partition, ok := r.source.(*logdir.Partition); ok {
		if same, err := partition.SameHistory(ctx, r.state); same && err == nil {
			return nil
		}
	}
	state, err := r.currentState(ctx)
	if err == nil && !sameEpochs(r.state, state, offset) {
		err = fmt.Errorf("%w: its leader epochs changed", logdir.ErrChanged)
	}
	return err
}

// sameEpochs says whether a later state of a replica still has the history that
// the earlier had below offset.
func sameEpochs(earlier, later logdir.State, offset int64) bool {
	c := manifest.Compare(EpochsOf(earlier), EpochsOf(later))
	return c.Fork >= offset && (c.DisputedFrom == c.DisputedTo || c.DisputedFrom >= offset)
}

// open opens a segment of the replica, which may be one that is being rescued.
func (r *replica) open(ctx context.Context, base int64) (logdir.Segment, error) {
	if segment := r.rescued[base]; segment != nil {
		return borrowed{segment}, nil
	}
	segment, err := r.source.OpenSegment(ctx, base)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%w: %s", logdir.ErrChanged, err.Error())
	}
	return segment, err
}

// borrowed is a rescued segment, which its user must not close.
type borrowed struct{ logdir.Segment }

func (borrowed) Close() error { return nil }

// hasBatchOf says whether the replica still has a batch of an open transaction,
// below offset. The cleaner keeps a marker for as long as it does.
func (r *replica) hasBatchOf(ctx context.Context, txn manifest.OpenTxn, offset int64) (bool, error) {
	held, err := r.anyBatch(ctx, txn.First, offset, func(b record.Batch) bool {
		return b.Transactional() && !b.Control() && b.ProducerID() == txn.ProducerID
	})
	if errors.Is(err, record.ErrCorrupt) {
		return false, nil // what cannot be read proves nothing
	}
	return held, err
}

// anyBatch says whether the replica has a batch in [from, to) that match accepts.
func (r *replica) anyBatch(ctx context.Context, from, to int64, match func(record.Batch) bool) (bool, error) {
	if r.remote != nil {
		for batch, err := range r.remote.Batches(ctx, from, to) {
			if err != nil || match(batch) {
				return err == nil, err
			}
		}
		return false, nil
	}
	for at, err := range r.state.Walk(ctx, r.open, from, to) {
		if err != nil || match(at.Batch) {
			return err == nil, err
		}
	}
	return false, nil
}
