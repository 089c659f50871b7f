package replay

import (
	"context"
	"errors"
	"log/slog"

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
// Most clients pass CORRUPT_MESSAGE to the application, and all keep their position.
func (p *partition) code(client string, err error) int16 {
	code, message := kerr.ReplicaNotAvailable.Code, "a read failed"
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
	case isGap(err):
		code, message = kerr.CorruptMessage.Code, "a consumer has stopped at a gap: fill the gap, seek past it, or use --on-gap skip"
	case errors.Is(err, tier.ErrMissingKey):
		message = "a consumer waits for a key: add it to the file that --keyring names"
	case errors.Is(err, record.ErrCorrupt):
		code = kerr.CorruptMessage.Code
	}
	p.warn(client, message, err)
	return code
}

func (p *partition) warn(client, message string, err error) {
	p.service.opts.Log.Topic(message, p.id.Topic, err, slog.Int("partition", int(p.id.Partition)), slog.String("client", client))
}

// reportGap counts a gap, and returns it as the error unless gaps are skipped.
func (p *partition) reportGap(client string, gap error) error {
	p.service.opts.OnGap()
	if !p.service.opts.SkipGaps {
		return gap
	}
	p.warn(client, "a consumer skipped a gap", gap)
	return nil
}
