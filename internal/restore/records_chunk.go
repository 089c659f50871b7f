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
	// plainBytes is the batch's size without compression.
	plainBytes int
	keyless    bool
}

// first is the offset that the batch must get.
func (c *chunk) first() int64 { return c.after.Records - int64(c.batch.Count()) }

// batcher gathers records of many archived batches into one.
type batcher struct {
	builder record.Builder
	codec   record.Codec
	keyless bool
}

// add reports false if r does not fit. Any record fits an empty batch, which is then compressed as that record was.
func (b *batcher) add(r *record.Record, codec record.Codec, limit int) bool {
	if b.builder.Count() == 0 {
		b.codec, b.keyless = codec, false
	}
	added := b.builder.Add(r, limit)
	b.keyless = b.keyless || added && r.Key == nil
	return added
}

// flush moves the records into c. after is the checkpoint that follows them.
func (b *batcher) flush(c *chunk, producer *Producer, after checkpoint) (err error) {
	sequence := sequenceAt(after.Records - int64(b.builder.Count()))
	c.after, c.plainBytes, c.keyless = after, b.builder.Size(), b.keyless
	c.batch, err = b.builder.Finish(c.batch, record.BatchOptions{
		LeaderEpoch: -1, Codec: b.codec, Producer: &record.Producer{ID: producer.ID, Epoch: producer.Epoch, Sequence: sequence},
	})
	return err
}
