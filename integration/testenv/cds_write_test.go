//go:build cds

package testenv

import (
	"context"
	"os"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// TestWriteClassArchive is a step of "make tools". It has a broker load the
// classes that most tests need, and write them to the archive as it stops.
func TestWriteClassArchive(t *testing.T) {
	const topic = "orders"
	kafka := StartKafka(t, KafkaOptions{JVM: append(shortLifeFlags(), "-XX:ArchiveClassesAtExit="+classArchive(t))})
	kafka.CreateTopic(t, topic, 1)
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()

	producer := kafka.Client(t, kgo.TransactionalID("writer"))
	must(t, producer.BeginTransaction())
	must(t, producer.ProduceSync(ctx, &kgo.Record{Topic: topic}).FirstErr())
	must(t, producer.EndTransaction(ctx, kgo.TryCommit))

	consumer := kafka.Client(t, kgo.ConsumerGroup("readers"), kgo.ConsumeTopics(topic))
	fetches := consumer.PollFetches(ctx)
	must(t, fetches.Err())
	must(t, consumer.CommitRecords(ctx, fetches.Records()...))
	consumer.Close()

	kafka.StopBrokers()
	_, err := os.Stat(classArchive(t))
	must(t, err)
}
