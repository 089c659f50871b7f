package restore

import (
	"math"

	"github.com/tierlog/tierlog/engine/record"
)

const (
	// segmentOffsets is how many offsets one segment can hold: an index stores
	// them in 31 bits, relative to the segment's base.
	segmentOffsets = math.MaxInt32 + 1
	// maxFilledOffsets bounds the files that one hole costs each replica.
	maxFilledOffsets = 1024 * segmentOffsets
)

// fillHole returns the batches that lead from offset next up to batch, if one
// segment cannot hold both. Without them the hole would lie between two segments,
// where it looks like a deleted file. The cleaner's checkpoint cannot excuse it:
// followers do not copy it, and it would make a broker drop tombstones without
// the values that they delete.
//
// Each segment gets an empty batch that takes its offsets, so that a follower
// which rolls elsewhere has no hole either. A marker ends it, because Kafka
// answers a seek by time from the first segment that reaches the time, and gives
// up if that has no record.
func fillHole(next int64, batch record.Batch, timestamp int64) ([]record.Batch, error) {
	end := batch.BaseOffset()
	if batch.NextOffset()-next <= segmentOffsets || end-next > maxFilledOffsets {
		return nil, nil
	}
	var fillers []record.Batch
	for next < end {
		marker := next + min(segmentOffsets, end-next) - 1
		if marker > next {
			empty, err := record.AppendEmptyBatch(nil, next, int32(marker-next), timestamp)
			if err != nil {
				return nil, err
			}
			fillers = append(fillers, empty)
		}
		fillers = append(fillers, abortMarker(marker, record.Producer{ID: fillerProducer}, timestamp))
		next = marker + 1
	}
	return fillers, nil
}
