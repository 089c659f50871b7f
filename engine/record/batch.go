package record

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"math"
)

const (
	// HeaderSize is the size of a batch without its records.
	HeaderSize = 61
	// MaxBatchSize bounds a batch as stored. By default a broker accepts 1 MiB
	// (message.max.bytes), and no request above 100 MiB.
	MaxBatchSize = 128 << 20
	// MaxInflatedSize bounds a batch's records once they are decompressed.
	MaxInflatedSize = 256 << 20
)

// Byte positions of the header's fields.
const (
	posLength        = 8
	posLeaderEpoch   = 12 // the length counts from here
	posMagic         = 16
	posCRC           = 17
	posAttributes    = 21 // the CRC covers the batch from here
	posLastDelta     = 23
	posBaseTimestamp = 27
	posMaxTimestamp  = 35
	posProducerID    = 43
	posProducerEpoch = 51
	posBaseSequence  = 53
	posCount         = 57
)

const (
	attrCodec         = 0x07
	attrLogAppendTime = 0x08
	attrTransactional = 0x10
	attrControl       = 0x20
	attrDeleteHorizon = 0x40
)

const (
	magic = 2
	// prefixSize is the size of the fields that all of Kafka's message formats share.
	prefixSize = posMagic + 1
	// minOldLength is the length field of the shortest message of magic 0.
	minOldLength = 14
)

// ErrOldFormat matches an error for a message format from before Kafka 0.11.
var ErrOldFormat = errors.New("old message format")

// ErrTooLarge matches an error for a batch past MaxBatchSize or MaxInflatedSize.
var ErrTooLarge = errors.New("batch too large")

// damage matches ErrCorrupt without changing the message. A caller that knows the file wraps it in
// a CorruptError.
type damage struct{ error }

func (d damage) Unwrap() []error { return []error{d.error, ErrCorrupt} }

func damagef(format string, args ...any) error { return damage{fmt.Errorf(format, args...)} }

// Batch is one record batch, as it is on disk and on the wire. Methods that
// read the header need only its first HeaderSize bytes.
type Batch []byte

// BatchSize returns the whole size of the batch that header begins. It needs 17
// bytes; with fewer the error matches io.ErrUnexpectedEOF.
func BatchSize(header []byte) (int, error) {
	if len(header) < prefixSize {
		return 0, fmt.Errorf("a batch header is cut off after %d bytes: %w", len(header), io.ErrUnexpectedEOF)
	}
	length, version := int(Batch(header).int32At(posLength)), header[posMagic]
	switch {
	case version < magic && length >= minOldLength:
		return 0, fmt.Errorf("%w v%d, from before Kafka 0.11: copy these records to a new topic, or exclude this one", ErrOldFormat, version)
	case length < HeaderSize-posLeaderEpoch:
		return 0, damagef("batch length %d is less than a header", length)
	case version != magic:
		return 0, damagef("unknown magic byte %d", version)
	case length > MaxBatchSize-posLeaderEpoch:
		return 0, damagef("%w: its length is %d bytes and the limit %d MiB", ErrTooLarge, length, MaxBatchSize>>20)
	}
	return length + posLeaderEpoch, nil
}

// ParseBatch checks the first batch of b and returns it, without copying. If b
// ends inside the batch the error matches io.ErrUnexpectedEOF.
//
// The CRC covers neither the base offset nor the leader epoch, so a caller that
// reads several batches must check their order.
func ParseBatch(b []byte) (Batch, error) {
	size, err := BatchSize(b)
	if err != nil {
		return nil, err
	}
	if len(b) < size {
		return nil, cutOff(size, int64(len(b)))
	}
	batch := Batch(b[:size:size])
	if stored, computed := binary.BigEndian.Uint32(b[posCRC:]), batch.checksum(); stored != computed {
		return nil, damagef("the batch at offset %d has CRC %08x, but its bytes give %08x", batch.BaseOffset(), stored, computed)
	}
	if err := batch.checkHeader(); err != nil {
		return nil, err
	}
	return batch, nil
}

func cutOff(size int, have int64) error {
	return fmt.Errorf("a batch of %d bytes is cut off after %d: %w", size, have, io.ErrUnexpectedEOF)
}

func (b Batch) checksum() uint32 {
	// MakeTable returns the standard library's one table for this polynomial.
	return crc32.Checksum(b[posAttributes:], crc32.MakeTable(crc32.Castagnoli))
}

func (b Batch) checkHeader() error {
	base, span := b.BaseOffset(), int64(b.int32At(posLastDelta))+1
	switch {
	case base < 0 || span < 1 || base > math.MaxInt64-span:
		return damagef("a batch cannot span %d offsets from offset %d", span, base)
	case b.LeaderEpoch() < -1:
		return damagef("the batch at offset %d has leader epoch %d", base, b.LeaderEpoch())
	case b.Count() < 0 || int64(b.Count()) > span:
		return damagef("the batch at offset %d claims %d records in %d offsets", base, b.Count(), span)
	case b.Codec() > Zstd:
		return damagef("the batch at offset %d has unknown %v", base, b.Codec())
	}
	return nil
}

func (b Batch) int32At(pos int) int32 { return int32(binary.BigEndian.Uint32(b[pos:])) }
func (b Batch) int64At(pos int) int64 { return int64(binary.BigEndian.Uint64(b[pos:])) }
func (b Batch) attributes() uint16    { return binary.BigEndian.Uint16(b[posAttributes:]) }

// Size is the whole batch's size in bytes, as its header gives it.
func (b Batch) Size() int { return int(b.int32At(posLength)) + posLeaderEpoch }

// BaseOffset is the batch's first offset. Compaction may have removed its record.
func (b Batch) BaseOffset() int64 { return b.int64At(0) }

// LastOffset is the batch's last offset. Compaction may have removed its record.
func (b Batch) LastOffset() int64 { return b.BaseOffset() + int64(b.int32At(posLastDelta)) }

// NextOffset is the first offset past the batch.
func (b Batch) NextOffset() int64 { return b.LastOffset() + 1 }

// BaseTimestamp is what the records' timestamp deltas add to: the first
// record's timestamp, or else the delete horizon.
func (b Batch) BaseTimestamp() int64 { return b.int64At(posBaseTimestamp) }

// MaxTimestamp is the greatest timestamp of the batch's records.
func (b Batch) MaxTimestamp() int64 { return b.int64At(posMaxTimestamp) }

// LeaderEpoch is the epoch of the leader that appended the batch, or -1.
func (b Batch) LeaderEpoch() int32 { return b.int32At(posLeaderEpoch) }

// ProducerID is -1 unless the producer was idempotent or transactional.
func (b Batch) ProducerID() int64 { return b.int64At(posProducerID) }

// ProducerEpoch is the epoch of ProducerID, or -1.
func (b Batch) ProducerEpoch() int16 { return int16(binary.BigEndian.Uint16(b[posProducerEpoch:])) }

// BaseSequence is the producer's sequence number for BaseOffset, or -1.
func (b Batch) BaseSequence() int32 { return b.int32At(posBaseSequence) }

// Count is the number of records. Compaction may leave none.
func (b Batch) Count() int32 { return b.int32At(posCount) }

// Codec is how the records are compressed.
func (b Batch) Codec() Codec { return Codec(b.attributes() & attrCodec) }

// LogAppendTime reports whether every record takes MaxTimestamp, which the broker set.
func (b Batch) LogAppendTime() bool { return b.attributes()&attrLogAppendTime != 0 }

// Transactional reports whether the batch is part of a transaction, or ends one.
func (b Batch) Transactional() bool { return b.attributes()&attrTransactional != 0 }

// Control reports whether the batch is Kafka's own, and hidden from consumers.
func (b Batch) Control() bool { return b.attributes()&attrControl != 0 }

// DeleteHorizon returns the time after which the cleaner may drop the batch's
// tombstones or marker, if it has set one.
func (b Batch) DeleteHorizon() (int64, bool) {
	if b.attributes()&attrDeleteHorizon == 0 {
		return NoTimestamp, false
	}
	return b.BaseTimestamp(), true
}

// SetBaseOffset renumbers the batch in place. The CRC stays valid.
func (b Batch) SetBaseOffset(offset int64) { binary.BigEndian.PutUint64(b, uint64(offset)) }

// SetLeaderEpoch changes the leader epoch in place. The CRC stays valid.
func (b Batch) SetLeaderEpoch(epoch int32) {
	binary.BigEndian.PutUint32(b[posLeaderEpoch:], uint32(epoch))
}

// SetProducerID changes the producer id in place, and computes the CRC again.
func (b Batch) SetProducerID(id int64) {
	binary.BigEndian.PutUint64(b[posProducerID:], uint64(id))
	binary.BigEndian.PutUint32(b[posCRC:], b.checksum())
}
