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

// fillHole returns batches that fill the unused offsets (the hole) from next up to
// batch, if the two are too far apart for one segment. Without them the hole would be
// between two segments, where it looks like a deleted file. Marking it as compacted in
// the cleaner's checkpoint would not work: followers do not copy that file, and it
// would make a broker drop tombstones but keep the values that they delete.
//
// Each segment gets an empty batch that spans its offsets, so that a follower which rolls
// at other offsets has no hole either. A marker ends the segment, because Kafka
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
