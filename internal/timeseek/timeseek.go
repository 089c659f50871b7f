// Package timeseek finds the offset at which a consumer must start to read every record
// since a given time. It never skips a gap that may have had such records.
package timeseek

import (
	"context"
	"errors"
	"io"
	"slices"

	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/tier"
)

// Start returns the result of r.SeekTime, unless a gap ends at the record that it finds,
// or at the high watermark if it finds none. The timestamps of the lost records are unknown,
// so Start then returns the gap's first offset with the given timestamp, and a consumer
// that starts there is told of the gap. bounds are the result of r.Offsets.
func Start(ctx context.Context, r record.Reader, bounds record.Offsets, timestamp int64) (record.TimeOffset, bool, error) {
	hit, found, err := r.SeekTime(ctx, timestamp)
	if err != nil {
		return record.TimeOffset{}, false, err
	}
	offset := bounds.HighWatermark
	if found {
		offset = hit.Offset
	}
	from, err := gapStart(ctx, r, bounds.Start, offset)
	if err != nil {
		return record.TimeOffset{}, false, err
	}
	if from < offset {
		return record.TimeOffset{Offset: from, Timestamp: timestamp}, true, nil
	}
	return hit, found, nil
}

// gapStart returns the first of the lost offsets that directly precede end, or end if there are none.
func gapStart(ctx context.Context, r record.Reader, start, end int64) (int64, error) {
	if archived, ok := r.(*tier.Partition); ok { // its manifest lists the gaps, which saves a download
		info, err := archived.Info(ctx)
		for _, gap := range slices.Backward(info.Gaps) {
			if gap.From < end && end <= gap.To {
				end = max(gap.From, start)
			}
		}
		return end, err
	}
	for end > start {
		to, err := gapEnd(ctx, r, end-1)
		if err != nil || to < 0 {
			return end, err
		}
		// A cursor reports only where a gap ends, so find its start by binary search.
		end--
		for low := start; low < end; {
			middle := low + (end-low)/2
			switch other, err := gapEnd(ctx, r, middle); {
			case err != nil:
				return 0, err
			case other == to:
				end = middle
			default:
				low = middle + 1
			}
		}
	}
	return end, nil
}

// gapEnd returns the end of the gap that contains offset, or -1 if none does.
func gapEnd(ctx context.Context, r record.Reader, offset int64) (int64, error) {
	cursor, err := r.Read(ctx, offset)
	if err == nil {
		defer cursor.Close()
		_, err = cursor.Next(ctx)
	}
	if gap, ok := errors.AsType[*record.GapError](err); ok {
		return gap.To, nil
	}
	// The consumer starts after this offset, so damage or pruning here does not affect it.
	if err == io.EOF || errors.Is(err, record.ErrCorrupt) || errors.Is(err, record.ErrOutOfRange) { //nolint:errorlint // A dropped connection may wrap io.EOF.
		return -1, nil
	}
	return -1, err
}
