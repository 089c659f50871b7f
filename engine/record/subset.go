package record

import (
	"encoding/binary"
	"fmt"
)

// AppendSubset appends b to dst with only the given records, which must be
// some of b's own, in order. As with Kafka's cleaner, the records keep their
// offsets and timestamps, and the batch its offset range, epoch, producer and
// codec; with no record it is a bare header. The batch gets the delete horizon
// given, or none for NoTimestamp. On error dst is returned as it was.
func (e *Encoder) AppendSubset(dst []byte, b Batch, records []Record, horizon int64) ([]byte, error) {
	attributes := b.attributes() &^ attrDeleteHorizon
	base, greatest := NoTimestamp, b.MaxTimestamp()
	switch {
	case len(records) == 0:
		attributes &^= attrCodec
	case horizon == NoTimestamp:
		base, greatest = records[0].Timestamp, records[0].Timestamp
	default:
		base, greatest = horizon, records[0].Timestamp
		attributes |= attrDeleteHorizon
	}

	e.plain = e.plain[:0]
	next := b.BaseOffset()
	for i := range records {
		r := &records[i]
		if r.Offset < next || r.Offset > b.LastOffset() {
			return dst, fmt.Errorf("offset %d is out of place in the batch at offset %d", r.Offset, b.BaseOffset())
		}
		next, greatest = r.Offset+1, max(greatest, r.Timestamp)
		e.plain = appendRecord(e.plain, r, r.Timestamp-base, r.Offset-b.BaseOffset())
	}
	codec := Codec(attributes & attrCodec)
	body, err := e.deflater.deflate(codec, e.plain)
	if err != nil {
		return dst, fmt.Errorf("compress with %v: %w", codec, err)
	}
	// Deltas from a horizon are longer, so a batch can grow.
	if len(e.plain) > MaxInflatedSize || len(body) > MaxBatchSize-HeaderSize {
		return dst, fmt.Errorf("%w: the one at offset %d would grow past the limit", ErrTooLarge, b.BaseOffset())
	}

	out := append(append(dst, b[:HeaderSize]...), body...)
	subset := Batch(out[len(dst):])
	binary.BigEndian.PutUint16(subset[posAttributes:], attributes)
	binary.BigEndian.PutUint64(subset[posBaseTimestamp:], uint64(base))
	binary.BigEndian.PutUint64(subset[posMaxTimestamp:], uint64(greatest))
	binary.BigEndian.PutUint32(subset[posCount:], uint32(len(records)))
	subset.seal()
	return out, nil
}
