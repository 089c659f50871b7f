// Package seek is the last step of every record.Reader's SeekTime.
package seek

import (
	"context"
	"errors"
	"io"

	"github.com/tierlog/tierlog/engine/record"
)

// Time scans c for the first record in [from, to) whose timestamp is at
// least the given one, and reports false if there is none. As in Kafka, a marker
// counts. It passes over gaps, decodes only batches that may hold the answer, and
// leaves c open.
func Time(ctx context.Context, c record.Cursor, timestamp, from, to int64) (record.TimeOffset, bool, error) {
	var decoder record.Decoder
	for next := from; next < to; {
		batch, err := c.Next(ctx)
		if gap, ok := errors.AsType[*record.GapError](err); ok {
			from = max(from, gap.To)
			next = max(next, gap.To)
			continue
		}
		if err == io.EOF { //nolint:errorlint // A dropped connection may wrap io.EOF, and is not the end.
			break
		}
		if err != nil {
			return record.TimeOffset{}, false, err
		}
		next = batch.NextOffset()
		if batch.MaxTimestamp() < timestamp || next <= from || batch.BaseOffset() >= to {
			continue
		}
		for r, err := range decoder.Records(batch) {
			if err != nil {
				return record.TimeOffset{}, false, err
			}
			if r.Timestamp >= timestamp && from <= r.Offset && r.Offset < to {
				return record.TimeOffset{Offset: r.Offset, Timestamp: r.Timestamp}, true, nil
			}
		}
	}
	return record.TimeOffset{}, false, nil
}
