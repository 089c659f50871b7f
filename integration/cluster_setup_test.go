package integration

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/tierlog/tierlog/integration/testenv"
	"github.com/tierlog/tierlog/tier"
)

// deployment is three brokers, a sidecar for each, and producers. The sidecars
// reach the archive through the proxy, and the test goes around it.
type deployment struct {
	t        *testing.T
	kafka    *testenv.Kafka
	java     *testenv.JavaConsumer
	traffic  *traffic
	archive  archive
	proxy    *testenv.Proxy
	sidecars []*sidecar // by broker id
	// network says that there are two instances with --source cluster in their place.
	network bool

	// orders are under load throughout. The others serve one fault each.
	orders                            []testenv.Partition
	reborn, outrun, forked, truncated testenv.Partition
	// tiered is nil until startTiering.
	tiered *tieredTopics
}

func startDeployment(t *testing.T, network bool) *deployment {
	store := testenv.StartMinIO(t)
	kafka := testenv.StartKafka(t, testenv.KafkaOptions{Brokers: 3, Properties: map[string]string{
		"replica.high.watermark.checkpoint.interval.ms": "300",
		"replica.fetch.backoff.ms":                      "100",
		"log.initial.task.delay.ms":                     "100",
		"log.retention.check.interval.ms":               "200",
		"log.segment.delete.delay.ms":                   "50",
		"replica.selector.class":                        "org.apache.kafka.common.replica.RackAwareReplicaSelector",
	}})
	d := &deployment{
		t: t, kafka: kafka, java: testenv.StartJavaConsumer(t, kafka.Bootstrap()), traffic: newTraffic(t, kafka),
		archive: newS3Archive(t, store, "aws"), proxy: testenv.StartProxy(t, store.Endpoint),
		network: network, sidecars: make([]*sidecar, 3),
	}
	if network {
		d.sidecars = d.sidecars[:2]
	}
	kafka.CreateTopic(t, "orders", 3, fmt.Sprint("segment.bytes=", mib))
	for n := range int32(3) {
		d.orders = append(d.orders, testenv.Partition{Topic: "orders", Number: n})
	}
	d.reborn, d.outrun, d.forked = d.createSmall("reborn"), d.createSmall("outrun"), d.createSmall("forked")
	d.truncated = d.createSmall("truncated", "min.insync.replicas=2")
	kafka.Reassign(t, d.outrun, 2, 1)
	kafka.Reassign(t, d.forked, 0, 1)
	kafka.Reassign(t, d.truncated, 0, 1)
	for id := range d.sidecars {
		d.startSidecars("2s", id)
	}
	return d
}

// createSmall makes a topic of one partition that rolls every few batches.
func (d *deployment) createSmall(topic string, configs ...string) testenv.Partition {
	d.kafka.CreateTopic(d.t, topic, 1, append(configs, fmt.Sprint("internal.segment.bytes=", liveSegmentBytes))...)
	return testenv.Partition{Topic: topic}
}

func (d *deployment) startSidecars(maxLag string, brokers ...int) {
	d.t.Helper()
	for _, id := range brokers {
		addr, source := testenv.FreeAddr(d.t), "--broker-config="+d.kafka.Brokers[id].Config
		if d.network {
			source = "--source=cluster"
		}
		d.sidecars[id] = startSidecar(d.t, d.archive.through(d.proxy).command("sidecar",
			source, "--bootstrap-server", d.kafka.Bootstrap(),
			"--rack", fmt.Sprint("rack-", id), "--interval", "250ms", "--lease", "5s", "--max-lag", maxLag, "--metrics-listen", addr), addr)
	}
}

// write sends batches whose values begin with label, and returns their records.
func (d *deployment) write(p testenv.Partition, label string, count int, options ...kgo.Opt) (written []testenv.Record) {
	d.t.Helper()
	client := d.kafka.Client(d.t, options...)
	defer client.Close()
	next := batches(p, func(_ int, r *kgo.Record) { r.Value = append([]byte(label), r.Value...) })
	for range count {
		batch := next()
		must(d.t, client.ProduceSync(d.t.Context(), batch...).FirstErr())
		for _, r := range batch {
			written = append(written, testenv.RecordOf(r))
		}
	}
	return written
}

func endOf(records []testenv.Record) int64 {
	if len(records) == 0 {
		return 0
	}
	return records[len(records)-1].Offset + 1
}

// acked returns what the producers under load have been promised of p.
func (d *deployment) acked(p testenv.Partition) []testenv.Record {
	return d.traffic.records(p, testenv.ReadUncommitted)
}

// archivedPartition is an entry of ls --json.
type archivedPartition struct {
	tier.PartitionID
	tier.PartitionInfo
}

// archived describes p in one history of its topic.
func (d *deployment) archived(p testenv.Partition, topicID string) (tier.PartitionInfo, error) {
	result := run(d.t, d.archive.command("ls", "--json", "--topic", p.Topic, "--topic-id", topicID))
	if result.status != 0 {
		return tier.PartitionInfo{}, errors.New(result.String())
	}
	var listed struct{ Partitions []archivedPartition }
	must(d.t, json.Unmarshal([]byte(result.stdout), &listed))
	i := slices.IndexFunc(listed.Partitions, func(l archivedPartition) bool { return l.Partition == p.Number })
	if i < 0 {
		return tier.PartitionInfo{}, fmt.Errorf("%s is not listed", p)
	}
	return listed.Partitions[i].PartitionInfo, nil
}

// awaitArchived waits until the archive of the cluster's present p reaches end.
func (d *deployment) awaitArchived(p testenv.Partition, end int64) (info tier.PartitionInfo) {
	d.t.Helper()
	topicID := d.kafka.TopicID(d.t, p.Topic)
	testenv.Eventually(d.t, func() (err error) {
		info, err = d.archived(p, topicID)
		if err == nil && info.End < end {
			return fmt.Errorf("%s is archived up to %d, want %d", p, info.End, end)
		}
		return err
	})
	return info
}

// awaitOrders waits until the archive has all that is acknowledged by now.
func (d *deployment) awaitOrders() {
	d.t.Helper()
	ends := map[testenv.Partition]int64{}
	for _, p := range d.orders {
		ends[p] = endOf(d.acked(p))
	}
	for p, end := range ends {
		d.awaitArchived(p, end)
	}
}

// awaitWatermark waits until a broker has written down end as p's high watermark.
func (d *deployment) awaitWatermark(broker int, p testenv.Partition, end int64) {
	d.t.Helper()
	testenv.Eventually(d.t, func() error {
		content, err := os.ReadFile(filepath.Join(d.kafka.Brokers[broker].LogDirs[0], "replication-offset-checkpoint"))
		if err == nil && !strings.Contains(string(content), fmt.Sprintf("\n%s %d %d\n", p.Topic, p.Number, end)) {
			return fmt.Errorf("broker %d has not committed %s up to %d:\n%s", broker, p, end, content)
		}
		return err
	})
}

// requireHistory holds the archive of p against want and against Kafka's consumer.
func (d *deployment) requireHistory(p testenv.Partition, want []testenv.Record) {
	d.t.Helper()
	archived := d.archive.consume(d.t, p, testenv.ReadCommitted, "--topic-id", d.kafka.TopicID(d.t, p.Topic))
	testenv.SameRecords(d.t, p.String()+" against what was acknowledged", archived, want)
	testenv.SameRecords(d.t, p.String()+" against the Java consumer", archived, d.java.Read(p, testenv.ReadCommitted))
}
