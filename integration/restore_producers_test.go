package integration

import (
	"testing"

	"github.com/tierlog/tierlog/integration/testenv"
)

// Each cluster gives its first producer the same id.
func TestANewClustersProducerIsNotTakenForARestoredOne(t *testing.T) {
	t.Parallel()
	options := testenv.KafkaOptions{LogDirs: 2, Properties: map[string]string{"replica.high.watermark.checkpoint.interval.ms": "200"}}
	d := &deletingTopic{Partition: testenv.Partition{Topic: "orders"}, archive: newDirArchive(t), t: t, kafka: testenv.StartKafka(t, options)}
	d.kafka.CreateTopic(t, d.Topic, 1)
	d.produce(1, 0)
	d.awaitWatermark()
	requireOutcome(t, d.runOffload("--max-lag", "0s"), 0, "")
	d.kafka.Destroy()

	d.kafka = testenv.StartKafka(t, options)
	broker := d.kafka.Brokers[0]
	succeed(t, d.command("restore", "topics", "--bootstrap-server", d.kafka.Bootstrap()))
	broker.Stop()
	succeed(t, d.command("restore", "data", "--broker-config", broker.Config))
	broker.Start()

	// The copy learns of the old producer from its batch.
	d.moveToOtherDisk()
	d.produce(1, 0)
	if got := d.acked[1].Offset; got != 1 {
		t.Errorf("the new record was acknowledged at offset %d, want 1", got)
	}
}
