package bench

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/tierlog/tierlog/engine"
	"github.com/tierlog/tierlog/engine/record"
)

const (
	// BatchBytes is the default batch.size of Kafka's producer.
	BatchBytes = 16 << 10
	// poolBatches is enough to exceed a core's own CPU caches.
	poolBatches = 512
	topic       = "events"
)

// Workload is a reusable set of generated shop events: JSON of 250 to 900
// bytes, with a key and a trace header, uncompressed as by Kafka's default.
type Workload struct {
	Records []record.Record
	// Batches hold the same records, as many as fit in BatchBytes.
	Batches [][]byte
}

// NewWorkload returns the same records each time, apart from their timestamps.
func NewWorkload() (*Workload, error) {
	w, random, now := &Workload{}, rand.New(rand.NewPCG(1, 2)), time.Now().UnixMilli()
	const framing = 16 // more than a record's lengths and deltas take
	for first, size := 0, record.HeaderSize; len(w.Batches) < poolBatches; {
		r := newEvent(random, now)
		cost := len(r.Key) + len(r.Value) + len(r.Headers[0].Key) + len(r.Headers[0].Value) + framing
		size += cost
		if size > BatchBytes {
			batch, err := record.AppendBatch(nil, w.Records[first:], record.BatchOptions{})
			if err != nil {
				return nil, err
			}
			w.Batches, first, size = append(w.Batches, batch), len(w.Records), record.HeaderSize+cost
		}
		w.Records = append(w.Records, r)
	}
	w.Records = w.Records[:len(w.Records)-1]
	return w, nil
}

func newEvent(random *rand.Rand, timestamp int64) record.Record {
	oneOf := func(words ...string) string { return words[random.IntN(len(words))] }
	key := fmt.Appendf(nil, "customer-%07d", random.IntN(5_000_000))
	value := fmt.Appendf(nil, `{"id":"%016x%016x","type":"order.%s","customer":"%s","channel":"%s","country":"%s","currency":"EUR","session":"%016x","items":[`,
		random.Uint64(), random.Uint64(), oneOf("placed", "paid", "packed", "shipped", "returned"), key,
		oneOf("web", "ios", "android", "store"), oneOf("DE", "FR", "ES", "IT", "NL", "PL"), random.Uint64())
	for range 1 + random.IntN(6) {
		value = fmt.Appendf(value, `{"sku":"SKU-%08d","category":"%s","quantity":%d,"unitPriceCents":%d,"warehouse":"wh-%02d","gift":%t},`,
			random.IntN(90_000), oneOf("kitchen", "garden", "books", "clothing", "electronics"), 1+random.IntN(4),
			99+random.IntN(20_000), random.IntN(40), random.IntN(10) == 0)
	}
	trace := fmt.Appendf(nil, "00-%016x%016x-%016x-01", random.Uint64(), random.Uint64(), random.Uint64())
	return record.Record{
		Timestamp: timestamp, Key: key, Value: append(value[:len(value)-1], "]}"...),
		Headers: []record.Header{{Key: "traceparent", Value: trace}},
	}
}

// Batch returns the i-th batch of an endless stream.
func (w *Workload) Batch(i int) []byte { return w.Batches[i%len(w.Batches)] }

// WriteLog fills a partition of the topic "events" with at least size bytes, all
// in rolled segments.
func (w *Workload) WriteLog(ctx context.Context, dir string, partition int32, size, segmentBytes int64) (err error) {
	log, err := engine.Open(ctx, dir, topic, partition, engine.Options{Sync: engine.SyncNever, SegmentBytes: segmentBytes + BatchBytes})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, log.Close()) }()
	for i, rolled := 0, int64(0); rolled < size; i++ {
		if _, err := log.AppendBatches(ctx, w.Batch(i)); err != nil {
			return err
		}
		if written := log.Size(); written >= size || written-rolled >= segmentBytes {
			if err := log.Roll(ctx); err != nil {
				return err
			}
			rolled = written
		}
	}
	return nil
}
