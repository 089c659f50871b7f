package benchmarks

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/time/rate"

	"github.com/tierlog/tierlog/integration/testenv"
	"github.com/tierlog/tierlog/internal/bench"
)

// startBroker starts Kafka as it is run in earnest, not as the tests shrink it.
func startBroker(b *testing.B) *testenv.Kafka {
	return testenv.StartKafka(b, testenv.KafkaOptions{
		JVM: []string{"-Xms1g", "-Xmx1g", "-XX:+UseG1GC", "-XX:MaxGCPauseMillis=20", "-XX:InitiatingHeapOccupancyPercent=35"},
		Properties: map[string]string{
			"num.io.threads": "8", "num.network.threads": "3", "log.index.size.max.bytes": "10485760",
			"socket.send.buffer.bytes": "-1", "socket.receive.buffer.bytes": "-1", // the kernel's tuning
			"log.retention.check.interval.ms": "1000", "log.initial.task.delay.ms": "0",
		},
	})
}

// archiveFromKafka writes size bytes of payload or a little more to the topic "events", archives it, and returns how many.
func (r *rig) archiveFromKafka(b *testing.B, kafka *testenv.Kafka, name string, size int64) int64 {
	kafka.CreateTopic(b, "events", 1)
	producer := kafka.Client(b, kgo.ProducerBatchMaxBytes(bench.BatchBytes))
	total, err := r.produce(b.Context(), producer, "events", unlimited(), func(sent int64) bool { return sent < size })
	must(b, err)
	time.Sleep(6 * time.Second) // until the broker has checkpointed its last high watermark
	succeed(b, r.tierlog(r.direct, name, "offload", "--log-dir", kafka.Brokers[0].LogDirs[0], "--max-lag", "0s"))
	return total
}

// produce sends records to partition 0 for as long as more says so, at the pace
// of limit, and returns the bytes of keys, values and headers that were acknowledged.
func (r *rig) produce(ctx context.Context, client *kgo.Client, topic string, limit *rate.Limiter, more func(sent int64) bool) (sent int64, err error) {
	const stride = 256 // records between looks at the clock
	var failure atomic.Pointer[error]
	done := func(_ *kgo.Record, err error) {
		if err != nil {
			failure.Store(new(err))
		}
	}
	headers := make([][]kgo.RecordHeader, len(r.workload.Records))
	for i, source := range r.workload.Records {
		headers[i] = []kgo.RecordHeader{kgo.RecordHeader(source.Headers[0])}
	}
	for i := 0; more(sent) && err == nil && failure.Load() == nil; {
		before := sent
		for range stride {
			source := r.workload.Records[i]
			record := &kgo.Record{Topic: topic, Key: source.Key, Value: source.Value, Headers: headers[i]}
			sent, i = sent+payload(record), (i+1)%len(headers)
			client.Produce(ctx, record, done)
		}
		err = limit.WaitN(ctx, int(sent-before))
	}
	err = errors.Join(err, client.Flush(ctx))
	if err == nil && failure.Load() != nil {
		err = *failure.Load()
	}
	return sent, err
}

func payload(r *kgo.Record) int64 {
	return int64(len(r.Key) + len(r.Value) + len(r.Headers[0].Key) + len(r.Headers[0].Value))
}

func unlimited() *rate.Limiter { return rate.NewLimiter(rate.Inf, 0) }
