package integration

import (
	"errors"
	"fmt"
	"path/filepath"
	"testing"

	"github.com/tierlog/tierlog/integration/testenv"
)

// All cases share one broker and one stop of it, so each has a prefix for its topics.
func TestAPackedArchiveIsRestoredAndProxiedAsKafkaReadIt(t *testing.T) {
	t.Parallel()
	unrepaired := treatments()[:4]
	cases := testenv.Size([]packingCase{{"4.1.1", compressedAndEncrypted, unrepaired[3]}}, everyPackingCase(unrepaired))
	kafka := testenv.StartKafka(t, testenv.KafkaOptions{})
	broker := kafka.Brokers[0]

	var restored []*packedFixture
	for i, c := range cases {
		f := c.load(t, fmt.Sprint("data", i, "-")).undergo(t, c.treatment)
		succeed(t, f.archive.command("restore", "topics", "--bootstrap-server", kafka.Bootstrap()))
		restored = append(restored, f)
	}
	testenv.Eventually(t, func() error {
		for _, f := range restored {
			for _, p := range f.partitions {
				if broker.PartitionDir(p.Partition) == "" {
					return fmt.Errorf("the broker has no %s yet", p.Partition)
				}
			}
		}
		return nil
	})
	broker.Stop()
	for _, f := range restored {
		succeed(t, f.archive.restoreData(broker.LogDirs[0]))
	}
	consumer := testenv.StartJavaConsumer(t, kafka.Bootstrap())
	broker.Start()
	for i, f := range restored {
		for _, p := range f.partitions {
			for _, isolation := range isolations() {
				testenv.SameRecords(t, fmt.Sprint(cases[i], ": restore data: ", p.Partition, " ", isolation), consumer.Read(p.Partition, isolation), p.records[isolation])
			}
		}
	}
	consumer.Close()

	for i, c := range cases {
		t.Run(c.String()+"/proxy", func(t *testing.T) {
			f := c.load(t, restored[i].prefix)
			f.moveOffBroker(t, kafka)
			f.undergo(t, c.treatment)
			proxy := newKafkaProxy(t, f.archive, kafka.Bootstrap(), 1, "--also-topics", f.prefix+".*").start()
			f.requireFrom(t, franzConsumer(), proxy.address)
		})
		t.Run(c.String()+"/restore records", func(t *testing.T) {
			f := c.load(t, fmt.Sprint("records", i, "-")).undergo(t, c.treatment)
			succeed(t, f.archive.command("restore", "records", "--bootstrap-server", kafka.Bootstrap()))
			for _, p := range f.partitions {
				got, _ := readWhole(t, kafka, p.Partition)
				testenv.SameRecords(t, p.String(), got, renumbered(p.records[testenv.ReadCommitted], p.Topic))
			}
		})
	}
}

// moveOffBroker gives the fixture the ids of a cluster that its topics were restored to, and deletes
// that cluster's records. A proxy then has only an archive of the fixture to serve them from.
func (f fixture) moveOffBroker(t *testing.T, kafka *testenv.Kafka) {
	t.Helper()
	f.edit(t, "meta.properties", `cluster\.id=.*`, func(string) string { return "cluster.id=" + kafka.ClusterID })
	for _, p := range f.partitions {
		f.edit(t, filepath.Join(p.String(), "partition.metadata"), `topic_id: .*`, func(string) string { return "topic_id: " + kafka.TopicID(t, p.Topic) })
	}
	admin := kafka.Admin(t)
	ends, err := admin.ListEndOffsets(t.Context(), f.topics()...)
	must(t, errors.Join(err, ends.Error()))
	deleted, err := admin.DeleteRecords(t.Context(), ends.Offsets())
	must(t, errors.Join(err, deleted.Error()))
}
