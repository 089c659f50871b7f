package integration

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/tierlog/tierlog/integration/testenv"
)

func TestABrokerRestoredFromADiskSnapshotLosesNeitherHistory(t *testing.T) {
	t.Parallel()
	kafka := testenv.StartKafka(t, testenv.KafkaOptions{Properties: map[string]string{
		"replica.high.watermark.checkpoint.interval.ms": "200",
	}})
	broker, snapshot := kafka.Brokers[0], filepath.Join(t.TempDir(), "snapshot")
	d := &deletingTopic{Partition: testenv.Partition{Topic: "orders"}, archive: newDirArchive(t), t: t, kafka: kafka}
	kafka.CreateTopic(t, d.Topic, 1)
	d.produce(100, 0)
	broker.Stop()
	must(t, os.CopyFS(snapshot, os.DirFS(broker.LogDirs[0])))

	broker.Start()
	d.produce(100, 0)
	d.awaitWatermark()
	requireOutcome(t, d.runOffload("--max-lag", "0s"), 0, "")
	broker.Stop()
	must(t, os.RemoveAll(broker.LogDirs[0]))
	must(t, os.Rename(snapshot, broker.LogDirs[0]))

	// The controller's log went back too, so it gives out the same leader epoch again.
	replaced := d.acked[100:]
	d.acked = d.acked[:100:100]
	broker.Start()
	d.produce(150, 0)
	d.awaitWatermark()
	requireOutcome(t, d.runOffload("--max-lag", "0s"), 0, "superseded")
	d.awaitAllArchived()
	testenv.SameRecords(t, "the replaced records", d.consume(t, d.Partition, testenv.ReadCommitted, "--superseded", "1"), replaced)
}
