package replay

import (
	"context"
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/tier"
)

var (
	errBelowStart    = errors.New("the offset is below the partition's start")
	errRecreated     = errors.New("the topic was deleted and re-created, so the offset belongs to the old topic")
	errNeverArchived = errors.New("the partition was never archived")
	errReplaced      = errors.New("an unclean election replaced records that the consumer has read")
)

// isGap reports whether err says that a consumer cannot continue without missing records.
func isGap(err error) bool {
	_, lost := errors.AsType[*record.GapError](err)
	return lost || errors.Is(err, errNeverArchived) || errors.Is(err, errReplaced)
}

// isOutOfRange reports whether the consumer will move to another offset when it learns of err.
func isOutOfRange(err error) bool {
	return errors.Is(err, errBelowStart) || errors.Is(err, errRecreated)
}

// code returns Kafka's error code for err, and logs the errors that an operator should see.
func (p *partition) code(err error) int16 {
	code := kerr.ReplicaNotAvailable.Code
	switch {
	case err == nil:
		return 0
	case errors.Is(err, tier.ErrNotArchived):
		return kerr.UnknownTopicOrPartition.Code
	case errors.Is(err, errBelowStart):
		return kerr.OffsetOutOfRange.Code
	case errors.Is(err, errRecreated):
		code = kerr.OffsetOutOfRange.Code
	case errors.Is(err, context.Canceled):
		return code
	case isGap(err), errors.Is(err, record.ErrCorrupt):
		// Most clients pass this code to the application, and all keep their position.
		code = kerr.CorruptMessage.Code
	}
	p.warn("a read failed", err)
	return code
}

func (p *partition) warn(message string, err error) {
	p.service.opts.Log.Partition(message, p.topic, p.number, err)
}

// reportGap counts a gap, and returns it as the error unless gaps are skipped.
func (p *partition) reportGap(gap error) error {
	p.service.opts.OnGap()
	if !p.service.opts.SkipGaps {
		return gap
	}
	p.warn("a consumer skipped a gap", gap)
	return nil
}
