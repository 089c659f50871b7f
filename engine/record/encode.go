package record

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"math/bits"
)

// BatchOptions are the fields of a batch that its records do not give.
type BatchOptions struct {
	// BaseOffset is the first record's offset. The others follow it one by one.
	BaseOffset int64
	// LeaderEpoch is the epoch of the leader that appends the batch, or -1.
	LeaderEpoch int32
	// Codec compresses the records. The default is None.
	Codec Codec
	// Producer is nil unless the producer is idempotent or transactional.
	Producer *Producer
	// Transactional makes the batch part of Producer's open transaction.
	Transactional bool
}

// Producer identifies the writer of a batch.
type Producer struct {
	ID    int64
	Epoch int16
	// Sequence is the sequence number of the batch's first record.
	Sequence int32
}

// AppendBatch is [Encoder.AppendBatch] on a new Encoder.
func AppendBatch(dst []byte, records []Record, opts BatchOptions) ([]byte, error) {
	return new(Encoder).AppendBatch(dst, records, opts)
}

// Encoder encodes batches, and keeps its buffers and compressors between them.
// The zero value is ready to use, by one goroutine at a time.
type Encoder struct {
	deflater deflater
	plain    []byte
}

// AppendBatch appends one batch of the records to dst. It numbers them from
// opts.BaseOffset and ignores their own offsets. A batch that could not be read
// back is refused, with ErrTooLarge if it is too large; dst is then returned as it was.
func (e *Encoder) AppendBatch(dst []byte, records []Record, opts BatchOptions) ([]byte, error) {
	if err := checkBatch(records, opts); err != nil {
		return dst, err
	}
	attributes := uint16(opts.Codec)
	if opts.Transactional {
		attributes |= attrTransactional
	}
	out := appendHeader(dst, records, attributes, opts)
	if opts.Codec == None {
		out = appendRecords(out, records)
	} else {
		e.plain = appendRecords(e.plain[:0], records)
		packed, err := e.deflater.deflate(opts.Codec, e.plain)
		if err != nil {
			return dst, fmt.Errorf("compress with %v: %w", opts.Codec, err)
		}
		out = append(out, packed...)
	}
	batch := Batch(out[len(dst):])
	if len(batch) > MaxBatchSize {
		return dst, fmt.Errorf("%w: it takes %d bytes and the limit is %d MiB", ErrTooLarge, len(batch), MaxBatchSize>>20)
	}
	batch.seal()
	return out, nil
}

func checkBatch(records []Record, opts BatchOptions) error {
	switch {
	case len(records) == 0:
		return errors.New("a batch needs at least one record")
	case opts.BaseOffset < 0 || opts.BaseOffset > math.MaxInt64-int64(len(records)):
		return fmt.Errorf("a batch of %d records cannot begin at offset %d", len(records), opts.BaseOffset)
	case opts.LeaderEpoch < -1:
		return fmt.Errorf("leader epoch %d is below -1", opts.LeaderEpoch)
	case opts.Codec > Zstd:
		return fmt.Errorf("unknown %v", opts.Codec)
	case opts.Transactional && (opts.Producer == nil || opts.Producer.ID < 0):
		return errors.New("a transactional batch needs a producer id")
	}
	limit := MaxInflatedSize
	if opts.Codec == None {
		limit = MaxBatchSize - HeaderSize
	}
	size, headers := 0, 0
	for i := range records {
		n := recordSize(&records[i], records[i].Timestamp-records[0].Timestamp, int64(i))
		size += varintSize(int64(n)) + n
		headers += len(records[i].Headers)
	}
	switch {
	case size > limit:
		return fmt.Errorf("%w: its records take %d bytes and the limit is %d", ErrTooLarge, size, limit)
	case headers > maxHeaders:
		return fmt.Errorf("%w: it has more than %d headers", ErrTooLarge, maxHeaders)
	}
	return nil
}

// appendHeader leaves the length and the CRC unset; seal fills them in.
func appendHeader(dst []byte, records []Record, attributes uint16, opts BatchOptions) []byte {
	producer := Producer{ID: -1, Epoch: -1, Sequence: -1}
	if opts.Producer != nil {
		producer = *opts.Producer
	}
	maxTimestamp := records[0].Timestamp
	for i := range records {
		maxTimestamp = max(maxTimestamp, records[i].Timestamp)
	}
	var header [HeaderSize]byte
	Batch(header[:]).SetBaseOffset(opts.BaseOffset)
	Batch(header[:]).SetLeaderEpoch(opts.LeaderEpoch)
	header[posMagic] = magic
	binary.BigEndian.PutUint16(header[posAttributes:], attributes)
	binary.BigEndian.PutUint32(header[posLastDelta:], uint32(len(records)-1))
	binary.BigEndian.PutUint64(header[posBaseTimestamp:], uint64(records[0].Timestamp))
	binary.BigEndian.PutUint64(header[posMaxTimestamp:], uint64(maxTimestamp))
	binary.BigEndian.PutUint64(header[posProducerID:], uint64(producer.ID))
	binary.BigEndian.PutUint16(header[posProducerEpoch:], uint16(producer.Epoch))
	binary.BigEndian.PutUint32(header[posBaseSequence:], uint32(producer.Sequence))
	binary.BigEndian.PutUint32(header[posCount:], uint32(len(records)))
	return append(dst, header[:]...)
}

func (b Batch) seal() {
	binary.BigEndian.PutUint32(b[posLength:], uint32(len(b)-posLeaderEpoch))
	binary.BigEndian.PutUint32(b[posCRC:], b.checksum())
}

func appendRecords(dst []byte, records []Record) []byte {
	for i := range records {
		dst = appendRecord(dst, &records[i], records[i].Timestamp-records[0].Timestamp, int64(i))
	}
	return dst
}

func appendRecord(dst []byte, r *Record, timestampDelta, offsetDelta int64) []byte {
	dst = binary.AppendVarint(dst, int64(recordSize(r, timestampDelta, offsetDelta)))
	dst = append(dst, 0) // attributes
	dst = binary.AppendVarint(binary.AppendVarint(dst, timestampDelta), offsetDelta)
	dst = appendBytes(appendBytes(dst, r.Key), r.Value)
	dst = binary.AppendVarint(dst, int64(len(r.Headers)))
	for _, h := range r.Headers {
		dst = append(binary.AppendVarint(dst, int64(len(h.Key))), h.Key...)
		dst = appendBytes(dst, h.Value)
	}
	return dst
}

func appendBytes(dst, b []byte) []byte {
	if b == nil {
		return binary.AppendVarint(dst, -1)
	}
	return append(binary.AppendVarint(dst, int64(len(b))), b...)
}

// recordSize is the size of r without its own length field.
func recordSize(r *Record, timestampDelta, offsetDelta int64) int {
	size := 1 + varintSize(timestampDelta) + varintSize(offsetDelta) +
		fieldSize(len(r.Key)) + fieldSize(len(r.Value)) + varintSize(int64(len(r.Headers)))
	for _, h := range r.Headers {
		size += fieldSize(len(h.Key)) + fieldSize(len(h.Value))
	}
	return size
}

// fieldSize is right for null too: the lengths -1 and 0 both take one byte.
func fieldSize(n int) int { return varintSize(int64(n)) + n }

func varintSize(v int64) int {
	zigzag := uint64(v<<1) ^ uint64(v>>63)
	return (bits.Len64(zigzag|1) + 6) / 7
}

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
