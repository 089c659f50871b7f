package record

import (
	"encoding/binary"
	"fmt"
)

// Builder encodes a batch one record at a time, so that the caller need not keep the records.
// The zero value is ready to use, by one goroutine at a time.
type Builder struct {
	deflater deflater
	// plain is room for the header, and then the records.
	plain                       []byte
	count, headers              int
	baseTimestamp, maxTimestamp int64
}

// Count is the number of records so far.
func (b *Builder) Count() int { return b.count }

// Size is the size of the batch so far, without compression.
func (b *Builder) Size() int { return len(b.plain) }

// Add appends r and ignores its offset. It reports false, and adds nothing, if Size would then
// pass limit or the batch have too many headers. The first record is always added.
func (b *Builder) Add(r *Record, limit int) bool {
	if b.count == 0 {
		b.plain = append(b.plain[:0], make([]byte, HeaderSize)...)
		b.headers, b.baseTimestamp, b.maxTimestamp = 0, r.Timestamp, r.Timestamp
	}
	plain := appendRecord(b.plain, r, r.Timestamp-b.baseTimestamp, int64(b.count))
	if b.count > 0 && (len(plain) > limit || b.headers+len(r.Headers) > maxHeaders) {
		b.plain = plain[:len(b.plain)]
		return false
	}
	b.plain, b.count, b.headers, b.maxTimestamp = plain, b.count+1, b.headers+len(r.Headers), max(b.maxTimestamp, r.Timestamp)
	return true
}

// Reset drops the records so far.
func (b *Builder) Reset() { b.plain, b.count = b.plain[:0], 0 }

// Finish returns the batch that [AppendBatch] would make of the records, and resets the Builder.
// To save a copy it takes over spare, which may be nil or an earlier batch that is no longer used.
func (b *Builder) Finish(spare []byte, opts BatchOptions) (Batch, error) {
	defer b.Reset()
	// These two give the header its timestamps.
	bounds := []Record{{Timestamp: b.baseTimestamp}, {Timestamp: b.maxTimestamp}}[:min(b.count, 2)]
	if err := checkBatch(bounds, opts); err != nil {
		return nil, err
	}
	if size := len(b.plain) - HeaderSize; size > MaxInflatedSize || b.headers > maxHeaders {
		return nil, fmt.Errorf("%w: its records take %d bytes and have %d headers", ErrTooLarge, size, b.headers)
	}
	attributes := uint16(opts.Codec)
	if opts.Transactional {
		attributes |= attrTransactional
	}
	batch := Batch(b.plain)
	appendHeader(batch[:0], bounds, attributes, opts)
	binary.BigEndian.PutUint32(batch[posLastDelta:], uint32(b.count-1))
	binary.BigEndian.PutUint32(batch[posCount:], uint32(b.count))
	if opts.Codec == None {
		b.plain = spare
	} else {
		packed, err := b.deflater.deflate(opts.Codec, batch[HeaderSize:])
		if err != nil {
			return nil, fmt.Errorf("compress with %v: %w", opts.Codec, err)
		}
		batch = append(append(spare[:0], batch[:HeaderSize]...), packed...)
	}
	if len(batch) > MaxBatchSize {
		return nil, fmt.Errorf("%w: it takes %d bytes and the limit is %d MiB", ErrTooLarge, len(batch), MaxBatchSize>>20)
	}
	if err := batch.checkHeader(); err != nil {
		return nil, err
	}
	batch.seal()
	return batch, nil
}
