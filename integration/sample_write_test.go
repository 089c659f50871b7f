//go:build testdata

package integration

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/tierlog/tierlog/integration/testenv"
)

// TestWriteSampleBroker is "make testdata": it has a real broker write a
// morning of a small shop, and replaces testdata/broker with the result.
func TestWriteSampleBroker(t *testing.T) {
	kafka := testenv.StartKafka(t, testenv.KafkaOptions{Properties: map[string]string{
		"metadata.log.dir": t.TempDir(),
		// The records bear a fixed date, which must neither expire nor roll them.
		"log.retention.ms": "-1",
		"log.roll.hours":   "1000000",
	}})
	kafka.CreateTopic(t, "orders", 3, "internal.segment.bytes=8192")
	kafka.CreateTopic(t, "page-views", 1, "internal.segment.bytes=8192")
	kafka.CreateTopic(t, "payments", 1, "internal.segment.bytes=8192")

	random := rand.New(rand.NewPCG(1, 1))
	items := []string{"kettle", "teapot", "mug", "grinder", "filter", "scale"}
	item := func() string { return items[random.IntN(len(items))] }
	opening := time.Date(2026, time.January, 15, 9, 0, 0, 0, time.UTC)

	// send produces the records numbered from..from+count-1, one every step.
	send := func(client *kgo.Client, topic string, partitions, from, count int, step time.Duration, value func(n int) string) {
		var records []*kgo.Record
		for n := from; n < from+count; n++ {
			customer := random.IntN(60)
			records = append(records, &kgo.Record{
				Topic:     topic,
				Partition: int32(customer % partitions),
				Timestamp: opening.Add(time.Duration(n) * step),
				Key:       fmt.Appendf(nil, "customer-%d", customer),
				Value:     []byte(value(n)),
			})
		}
		must(t, client.ProduceSync(t.Context(), records...).FirstErr())
	}
	linger := kgo.ProducerLinger(5 * time.Millisecond)

	plain := kafka.Client(t, linger)
	for from := 0; from < 1080; from += 20 {
		send(plain, "orders", 3, from, 20, 10*time.Second, func(n int) string {
			return fmt.Sprintf(`{"order":%d,"item":%q,"quantity":%d,"cents":%d}`,
				1000+n, item(), 1+random.IntN(3), 500+50*random.IntN(90))
		})
	}

	compressed := kafka.Client(t, linger, kgo.ProducerBatchCompression(kgo.ZstdCompression()))
	for from := 0; from < 1800; from += 50 {
		send(compressed, "page-views", 1, from, 50, 6*time.Second, func(int) string {
			return fmt.Sprintf(`{"path":"/products/%s","status":200,"millis":%d}`, item(), 5+random.IntN(200))
		})
	}

	transactional := kafka.Client(t, linger, kgo.TransactionalID("payments"))
	for from := 0; from < 360; from += 6 {
		outcome, status := kgo.TryCommit, "paid"
		if from%30 == 6 {
			outcome, status = kgo.TryAbort, "aborted"
		}
		must(t, transactional.BeginTransaction())
		send(transactional, "payments", 1, from, 6, 30*time.Second, func(n int) string {
			return fmt.Sprintf(`{"payment":%d,"status":%q}`, 5000+n, status)
		})
		must(t, transactional.EndTransaction(t.Context(), outcome))
	}

	// A clean stop trims the preallocated indexes and writes the checkpoints.
	broker := kafka.Brokers[0]
	broker.Stop()
	must(t, os.RemoveAll(filepath.Join(broker.LogDirs[0], "__transaction_state-0")))
	must(t, os.RemoveAll(sampleBroker))
	must(t, os.CopyFS(sampleBroker, os.DirFS(broker.LogDirs[0])))

}
