package record

import (
	"context"
	"errors"
)

// ScanToTime reads c up to the first record in [from, to) whose timestamp is at
// least the given one, and reports false if there is none. It is the last step of
// a Reader's SeekTime. As in Kafka, a marker counts. It skips gaps, decodes only
// batches that may hold the answer, and leaves c open.
func ScanToTime(ctx context.Context, c Cursor, timestamp, from, to int64) (TimeOffset, bool, error) {
	var decoder Decoder
	for next := from; next < to; {
		batch, err := c.Next(ctx)
		if gap, ok := errors.AsType[*GapError](err); ok {
			from = max(from, gap.To)
			next = max(next, gap.To)
			continue
		}
		if isEnd(err) {
			break
		}
		if err != nil {
			return TimeOffset{}, false, err
		}
		next = batch.NextOffset()
		if batch.MaxTimestamp() < timestamp || next <= from || batch.BaseOffset() >= to {
			continue
		}
		for r, err := range decoder.Records(batch) {
			if err != nil {
				return TimeOffset{}, false, err
			}
			if r.Timestamp >= timestamp && from <= r.Offset && r.Offset < to {
				return TimeOffset{Offset: r.Offset, Timestamp: r.Timestamp}, true, nil
			}
		}
	}
	return TimeOffset{}, false, nil
}
