package topics

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/tierlog/tierlog/engine/record"
)

var errReplaced = errors.New("an unclean election replaced records that the consumer has read")

// isGap reports whether err says that a consumer cannot go on without missing records.
func isGap(err error) bool {
	_, lost := errors.AsType[*record.GapError](err)
	return lost || errors.Is(err, errNeverArchived) || errors.Is(err, errReplaced)
}

// meetGap counts a gap, and returns it unless gaps are skipped.
func (st *stream) meetGap(gap error) error {
	s := st.service
	s.opts.OnGap(st.topic, st.partition)
	if !s.opts.SkipGaps {
		return gap
	}
	s.warn("a consumer skipped a gap", st.topic, st.partition, gap)
	return nil
}

// meetMissingPartition is meetGap for a whole partition, which is skipped only once.
func (st *stream) meetMissingPartition() error {
	st.mu.Lock()
	skipped := st.skippedMissing
	st.skippedMissing = st.service.opts.SkipGaps
	st.mu.Unlock()
	if skipped {
		return nil
	}
	return st.meetGap(errNeverArchived)
}

// sentBatch is the last batch that a consumer was sent. Its end is 0 if there is none.
type sentBatch struct {
	end   int64
	epoch int32
}

// lastBatchOf takes one or more whole batches.
func lastBatchOf(batches record.Batch) sentBatch {
	for batches.Size() < len(batches) {
		batches = batches[batches.Size():]
	}
	return sentBatch{end: batches.NextOffset(), epoch: batches.LeaderEpoch()}
}

// checkHistory meets a gap if the consumer goes on at offset from a batch that has
// been replaced since: it would never see the records that took its place. next is
// the batch that it would get, or nil if the partition now ends below offset.
func (st *stream) checkHistory(ctx context.Context, reader record.Reader, offsets record.Offsets, offset int64, next record.Batch) error {
	st.mu.Lock()
	sent := st.sent
	st.mu.Unlock()
	probe := min(offset, offsets.HighWatermark) - 1
	if sent.end != offset || probe < offsets.Start || next != nil && next.LeaderEpoch() == sent.epoch {
		return nil
	}
	epoch, found, err := st.service.epochAt(ctx, reader, probe)
	// Below the batch that was sent, an earlier epoch is to be expected.
	if !found || epoch == sent.epoch || epoch < sent.epoch && probe < offset-1 {
		return err
	}
	if err := st.meetGap(fmt.Errorf("%w, up to offset %d: seek back to where tierlog ls shows the superseded history to begin", errReplaced, offset)); err != nil {
		return err
	}
	st.mu.Lock()
	defer st.mu.Unlock()
	st.sent = sentBatch{}
	return nil
}

// epochAt returns the leader epoch of the batch that holds offset, if one still does.
func (s *Service) epochAt(ctx context.Context, reader record.Reader, offset int64) (epoch int32, found bool, err error) {
	if err := s.seeks.Acquire(ctx, 1); err != nil {
		return 0, false, err
	}
	defer s.seeks.Release(1)
	cursor, err := reader.Read(ctx, offset)
	if err != nil {
		return 0, false, err
	}
	defer cursor.Close()
	batch, err := cursor.Next(ctx)
	switch {
	case err == io.EOF, isGap(err): //nolint:errorlint // A dropped connection may wrap io.EOF.
		return 0, false, nil
	case err != nil:
		return 0, false, err
	}
	return batch.LeaderEpoch(), batch.BaseOffset() <= offset, nil
}
