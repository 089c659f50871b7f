package topics

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/tierlog/tierlog/engine/record"
)

var errReplaced = errors.New("an unclean election replaced records that the consumer has read")

// isGap reports whether err says that a consumer cannot continue without missing records.
func isGap(err error) bool {
	_, lost := errors.AsType[*record.GapError](err)
	return lost || errors.Is(err, errNeverArchived) || errors.Is(err, errReplaced)
}

// reportGap counts a gap, and returns it as the error unless gaps are skipped.
func (st *stream) reportGap(gap error) error {
	s := st.service
	s.opts.OnGap()
	if !s.opts.SkipGaps {
		return gap
	}
	s.warn("a consumer skipped a gap", st.topic, st.partition, gap)
	return nil
}

// reportMissingPartition is reportGap for a whole partition, which is skipped only once.
func (st *stream) reportMissingPartition() error {
	st.mu.Lock()
	skipped := st.skippedMissing
	st.skippedMissing = st.service.opts.SkipGaps
	st.mu.Unlock()
	if skipped {
		return nil
	}
	return st.reportGap(errNeverArchived)
}

// sentBatch is the last batch that a consumer was sent. Its end is 0 if there is none.
type sentBatch struct {
	end   int64
	epoch int32
}

// lastBatchOf describes the last of one or more whole batches.
func lastBatchOf(batches record.Batch) sentBatch {
	for batches.Size() < len(batches) {
		batches = batches[batches.Size():]
	}
	return sentBatch{end: batches.NextOffset(), epoch: batches.LeaderEpoch()}
}

// checkHistory reports a gap if an unclean election has replaced the last batch that the
// consumer was sent, because it would never see the new records below offset. next is
// the batch at offset, or nil if the partition now ends below it.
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
	if err := st.reportGap(fmt.Errorf("%w, up to offset %d: seek back to the first offset that tierlog ls shows as superseded", errReplaced, offset)); err != nil {
		return err
	}
	st.mu.Lock()
	defer st.mu.Unlock()
	st.sent = sentBatch{}
	return nil
}

// epochAt returns the leader epoch of the batch that contains offset, if there still is one.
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
