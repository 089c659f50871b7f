package record

import (
	"encoding/binary"
	"fmt"
)

// AppendEmptyBatch appends a batch that takes span offsets from baseOffset and
// holds no record, like one that Kafka's cleaner has emptied. It has no producer,
// and leader epoch 0. On error dst is returned as it was.
func AppendEmptyBatch(dst []byte, baseOffset int64, span int32, maxTimestamp int64) ([]byte, error) {
	out := appendHeader(dst, []Record{{Timestamp: maxTimestamp}}, 0, BatchOptions{BaseOffset: baseOffset})
	batch := Batch(out[len(dst):])
	binary.BigEndian.PutUint32(batch[posLastDelta:], uint32(max(span, 0)-1))
	binary.BigEndian.PutUint32(batch[posCount:], 0)
	if batch.checkHeader() != nil {
		return dst, fmt.Errorf("a batch cannot take %d offsets from offset %d", span, baseOffset)
	}
	batch.seal()
	return out, nil
}
