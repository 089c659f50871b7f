package restore

import (
	"math"

	"github.com/tierlog/tierlog/engine/record"
)

// sequenceAt is the sequence number of the restored record at an offset. As in Kafka, it wraps after 31 bits.
func sequenceAt(offset int64) int32 { return int32(offset & math.MaxInt32) }

// chunk is a batch to produce.
type chunk struct {
	batch record.Batch
	// after is the checkpoint once the batch is written.
	after checkpoint
	// plainBytes is at least the batch's size without compression.
	plainBytes int
	keyless    bool
}

// first is the offset that the batch must get.
func (c *chunk) first() int64 { return c.after.Records - int64(c.batch.Count()) }

// batcher gathers records of many archived batches into one. It keeps its buffers between batches.
type batcher struct {
	encoder record.Encoder
	records []record.Record
	headers []record.Header
	arena   []byte
	codec   record.Codec
	// bytes is at least the size of the records as an uncompressed batch.
	bytes   int
	keyless bool
}

// sizeBound is at least the size of a record in a batch.
func sizeBound(r *record.Record) int {
	const recordOverhead, headerOverhead = 36, 10 // with each varint at its longest
	size := recordOverhead + len(r.Key) + len(r.Value)
	for _, h := range r.Headers {
		size += headerOverhead + len(h.Key) + len(h.Value)
	}
	return size
}

// fits reports whether the batch stays within limit with r. Any record fits an empty batch.
func (b *batcher) fits(r *record.Record, limit int) bool {
	return len(b.records) == 0 || b.bytes+sizeBound(r) <= limit
}

// add copies r. The batch is compressed as its first record was.
func (b *batcher) add(r *record.Record, codec record.Codec) {
	if len(b.records) == 0 {
		b.codec, b.bytes, b.keyless = codec, record.HeaderSize, false
	}
	firstHeader := len(b.headers)
	for _, h := range r.Headers {
		b.headers = append(b.headers, record.Header{Key: h.Key, Value: b.keep(h.Value)})
	}
	b.records = append(b.records, record.Record{Offset: r.Offset, Timestamp: r.Timestamp, Key: b.keep(r.Key), Value: b.keep(r.Value), Headers: b.headers[firstHeader:]})
	b.bytes += sizeBound(r)
	b.keyless = b.keyless || r.Key == nil
}

// keep returns a copy of data, which is null only if data is.
func (b *batcher) keep(data []byte) []byte {
	switch {
	case data == nil:
		return nil
	case len(data) == 0:
		return []byte{}
	}
	b.arena = append(b.arena, data...)
	return b.arena[len(b.arena)-len(data):]
}

// flush encodes the records into c, as those that end at the new offset end, and empties the batcher.
func (b *batcher) flush(c *chunk, producer *Producer, end int64) (err error) {
	first := end - int64(len(b.records))
	c.batch, err = b.encoder.AppendBatch(c.batch[:0], b.records, record.BatchOptions{
		LeaderEpoch: -1, Codec: b.codec, Producer: &record.Producer{ID: producer.ID, Epoch: producer.Epoch, Sequence: sequenceAt(first)},
	})
	c.after, c.plainBytes, c.keyless = checkpoint{Next: b.records[len(b.records)-1].Offset + 1, Records: end}, b.bytes, b.keyless
	b.reset()
	return err
}

func (b *batcher) reset() {
	b.records, b.headers, b.arena = b.records[:0], b.headers[:0], b.arena[:0]
}
