package engine

import (
	"context"
	"fmt"
	"slices"

	"github.com/tierlog/tierlog/engine/internal/checkpoint"
)

// Epoch is the latest leader epoch, which appends carry. A new log's is 0.
func (l *Log) Epoch() int32 {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return l.epochs[len(l.epochs)-1].Epoch
}

// BeginEpoch durably begins a leader epoch at the log's end. Passing the
// current epoch does nothing, and an earlier one is refused.
func (l *Log) BeginEpoch(ctx context.Context, epoch int32) error {
	if err := l.lockWriting(ctx); err != nil {
		return err
	}
	defer l.writing.Unlock()
	switch latest := l.Epoch(); {
	case epoch < latest:
		return fmt.Errorf("%s is in leader epoch %d, and cannot go back to %d", l.path, latest, epoch)
	case epoch == latest:
		return nil
	}
	// Recovery drops an epoch that begins past the end.
	if err := l.syncTo(l.writes); err != nil {
		return err
	}
	return l.saveEpochs(withEpoch(l.epochs, epoch, l.index.End))
}

// EndOffsetForEpoch answers as Kafka's OffsetsForLeaderEpoch does: with the
// latest epoch that is not past the given one, and the offset where it ends. A
// follower truncates to that. An epoch from before the log's first comes back
// as it is, with the offset where the first begins; a negative one, or one past
// the latest, gives -1, -1.
func (l *Log) EndOffsetForEpoch(epoch int32) (int32, int64) {
	l.mu.RLock()
	defer l.mu.RUnlock()
	next := slices.IndexFunc(l.epochs, func(e checkpoint.Epoch) bool { return e.Epoch > epoch })
	switch {
	case epoch == l.epochs[len(l.epochs)-1].Epoch:
		return epoch, l.index.End
	case epoch < 0 || next < 0:
		return -1, -1
	case next == 0:
		return epoch, l.epochs[0].StartOffset
	}
	return l.epochs[next-1].Epoch, l.epochs[next].StartOffset
}

// saveLeaderEpochs checks the order of a leader's batches, and records their epochs before the
// batches are written.
func (l *Log) saveLeaderEpochs(data []byte) error {
	epochs, next := l.epochs, l.index.End
	for b := range eachBatch(data) {
		if b.BaseOffset() < next {
			return fmt.Errorf("nothing was appended to %s: a batch begins at offset %d, below %d; truncate the log first", l.path, b.BaseOffset(), next)
		}
		if epoch := b.LeaderEpoch(); epoch >= 0 && epoch != epochs[len(epochs)-1].Epoch {
			// An epoch in which nothing was written is replaced.
			written := epochsBelow(epochs, next)
			if len(written) > 0 && epoch < written[len(written)-1].Epoch {
				return fmt.Errorf("nothing was appended to %s: the batch at offset %d has leader epoch %d, and follows epoch %d",
					l.path, b.BaseOffset(), epoch, written[len(written)-1].Epoch)
			}
			epochs = withEpoch(written, epoch, b.BaseOffset())
		}
		next = b.NextOffset()
	}
	return l.saveEpochs(epochs)
}

// epochsBelow returns the epochs that begin below offset.
func epochsBelow(epochs []checkpoint.Epoch, offset int64) []checkpoint.Epoch {
	for len(epochs) > 0 && epochs[len(epochs)-1].StartOffset >= offset {
		epochs = epochs[:len(epochs)-1]
	}
	return slices.Clip(epochs)
}

// withEpoch returns the history in which the records from offset on have that epoch.
func withEpoch(epochs []checkpoint.Epoch, epoch int32, offset int64) []checkpoint.Epoch {
	epochs = epochsBelow(epochs, offset)
	if len(epochs) > 0 && epochs[len(epochs)-1].Epoch >= epoch {
		return epochs
	}
	return append(epochs, checkpoint.Epoch{Epoch: epoch, StartOffset: offset})
}

// epochsUpTo drops the epochs that begin at or past end. If that would drop them all, the first is
// kept and begins at end.
func epochsUpTo(epochs []checkpoint.Epoch, end int64) []checkpoint.Epoch {
	if kept := epochsBelow(epochs, end); len(kept) > 0 {
		return kept
	}
	return withEpoch(nil, epochs[0].Epoch, end)
}

// epochsFrom trims a history to the log start, as Kafka does.
func epochsFrom(epochs []checkpoint.Epoch, start int64) []checkpoint.Epoch {
	for len(epochs) > 1 && epochs[1].StartOffset <= start {
		epochs = epochs[1:]
	}
	epochs = slices.Clone(epochs)
	epochs[0].StartOffset = max(epochs[0].StartOffset, start)
	return epochs
}

// saveEpochs needs l.writing.
func (l *Log) saveEpochs(epochs []checkpoint.Epoch) error {
	if slices.Equal(epochs, l.epochs) {
		return nil
	}
	if err := l.replaceFile(checkpoint.EpochFile, checkpoint.FormatEpochs(epochs)); err != nil {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.epochs = epochs
	return nil
}
