package integration

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/tierlog/tierlog/integration/testenv"
)

// fixtureBroker is a running broker with the partitions of every fixture, each topic's name beginning with its Kafka version.
type fixtureBroker struct {
	kafka *testenv.Kafka
	// expected is the beginning of the names of the files with what Kafka's consumer read.
	expected map[testenv.Partition]string
}

func TestTheNetworkGivesTheSameArchiveAsTheDisk(t *testing.T) {
	t.Parallel()
	b := startFixtureBroker(t)
	t.Run("every kind of topic", b.checkSameBatches)
	t.Run("the two take turns", b.checkTurns)
	if testenv.Size(false, true) {
		t.Run("4,000 partitions", b.checkManyPartitions)
	}
}

func startFixtureBroker(t *testing.T) *fixtureBroker {
	kafka := testenv.StartKafka(t, testenv.KafkaOptions{JVM: testenv.Size(nil, []string{"-Xmx2g"}), Properties: map[string]string{
		"log.retention.ms": "-1", "log.roll.hours": "1000000", "replica.high.watermark.checkpoint.interval.ms": "200",
	}})
	b, broker := &fixtureBroker{kafka, map[testenv.Partition]string{}}, kafka.Brokers[0]
	dirs, checkpoints := map[testenv.Partition]string{}, map[string][]string{"log-start-offset-checkpoint": nil, "cleaner-offset-checkpoint": nil}
	for _, version := range testenv.FixtureVersions() {
		fixture, counts := testenv.Fixture(t, version), map[string]int32{}
		found, err := filepath.Glob(filepath.Join(fixture, "expected", "*.read_committed.jsonl"))
		must(t, err)
		for _, file := range found {
			name := strings.TrimSuffix(filepath.Base(file), ".read_committed.jsonl")
			topic := version + "-" + name[:strings.LastIndex(name, "-")]
			p := testenv.Partition{Topic: topic, Number: counts[topic]}
			counts[topic]++
			dirs[p], b.expected[p] = filepath.Join(fixture, "broker", name), filepath.Join(fixture, "expected", name)
		}
		for topic, count := range counts {
			kafka.CreateTopic(t, topic, count)
		}
		for name := range checkpoints {
			content, err := os.ReadFile(filepath.Join(fixture, "broker", name))
			must(t, err)
			for _, line := range slices.Collect(strings.Lines(string(content)))[2:] {
				checkpoints[name] = append(checkpoints[name], version+"-"+line)
			}
		}
	}
	broker.Stop()
	for p, dir := range dirs {
		indexes, err := filepath.Glob(filepath.Join(broker.PartitionDir(p), "*index"))
		must(t, err)
		for _, file := range indexes {
			must(t, os.Remove(file))
		}
		for _, file := range segmentFiles(t, dir) {
			must(t, os.Rename(file, filepath.Join(broker.PartitionDir(p), filepath.Base(file))))
		}
	}
	for name, lines := range checkpoints {
		must(t, os.WriteFile(filepath.Join(broker.LogDirs[0], name), fmt.Appendf(nil, "0\n%d\n%s", len(lines), strings.Join(lines, "")), 0o644))
	}
	broker.Start()
	return b
}

func (b *fixtureBroker) fromDisk(topics string) []string {
	return []string{"--topics", topics, "--broker-config", b.kafka.Brokers[0].Config, "--max-lag", "0s"}
}

func (b *fixtureBroker) fromNetwork(topics string) []string {
	return []string{"--topics", topics, "--source", "cluster", "--bootstrap-server", b.kafka.Bootstrap(), "--buffer-bytes", "16MiB"}
}

// concatenated returns the bytes of all the .log files in a directory, in the order of their offsets.
func concatenated(t *testing.T, dir string) (all []byte) {
	files, err := filepath.Glob(filepath.Join(dir, "*.log"))
	must(t, err)
	for _, file := range files {
		content, err := os.ReadFile(file)
		must(t, err)
		all = append(all, content...)
	}
	return all
}

func (a archive) batchesOf(t *testing.T, p testenv.Partition) []byte {
	return concatenated(t, filepath.Join(a.location, "topics", p.Topic, "*", fmt.Sprint(p.Number)))
}

func (b *fixtureBroker) checkSameBatches(t *testing.T) {
	disk, network := newDirArchive(t), newDirArchive(t)
	sent := network.offload(t, b.fromNetwork(".*")...)
	testenv.Eventually(t, func() error {
		disk = newDirArchive(t)
		if read := disk.offload(t, b.fromDisk(".*")...); read.Bytes != sent.Bytes {
			return fmt.Errorf("the disk has %d bytes below its checkpoint, and the network gave %d", read.Bytes, sent.Bytes)
		}
		return nil
	})
	var compared int64
	for p, expected := range b.expected {
		fetched := network.batchesOf(t, p)
		if compared += int64(len(fetched)); !bytes.Equal(fetched, disk.batchesOf(t, p)) {
			t.Errorf("%s has other batches from the network than from the disk", p)
		}
		for _, isolation := range isolations() {
			want, err := os.ReadFile(expected + "." + isolation + ".jsonl")
			must(t, err)
			records := testenv.ParseRecords(t, string(want))
			for i := range records {
				records[i].Topic = p.Topic
			}
			testenv.SameRecords(t, p.String()+" "+isolation, network.consume(t, p, isolation), records)
		}
	}
	if compared == 0 || compared != sent.Bytes {
		t.Errorf("compared %d of %d bytes", compared, sent.Bytes)
	}
	if again := network.offload(t, b.fromNetwork(".*")...); again.Extents > 0 {
		t.Errorf("a second run archived %+v", again)
	}
	succeed(t, network.command("verify", "--deep", "--broker-config", b.kafka.Brokers[0].Config))
	succeed(t, network.command("status", "--source", "cluster", "--bootstrap-server", b.kafka.Bootstrap()))
}

// checkTurns changes the source inside transactions, and has more in one turn than the buffer holds.
func (b *fixtureBroker) checkTurns(t *testing.T) {
	p, a, tr := testenv.Partition{Topic: "turns"}, newDirArchive(t), newTraffic(t, b.kafka)
	b.kafka.CreateTopic(t, p.Topic, 1, fmt.Sprint("segment.bytes=", 3*mib))
	tr.transact(p, "turns")
	large := b.kafka.Client(t)
	for turn := range 6 {
		tr.allow(5)
		for range map[int]int{1: 30, 2: 4}[turn] {
			must(t, tr.send(large, &kgo.Record{Topic: p.Topic, Value: make([]byte, 700<<10)}))
		}
		source := [][]string{b.fromDisk(p.Topic), b.fromNetwork(p.Topic)}[turn%2]
		testenv.Eventually(t, func() error {
			if a.offload(t, source...).Extents == 0 {
				tr.allow(1)
				return fmt.Errorf("turn %d has archived nothing", turn)
			}
			return nil
		})
	}
	tr.finish()
	testenv.Eventually(t, func() error { // The last marker is written in the background.
		a.offload(t, b.fromNetwork(p.Topic)...)
		archived, onDisk := a.batchesOf(t, p), concatenated(t, b.kafka.Brokers[0].PartitionDir(p))
		if !bytes.Equal(archived, onDisk) || len(a.consume(t, p, testenv.ReadCommitted)) != len(tr.records(p, testenv.ReadCommitted)) {
			return fmt.Errorf("the %d archived bytes are not the broker's %d, or a transaction is open", len(archived), len(onDisk))
		}
		return nil
	})
	testenv.SameRecords(t, "read_committed", a.consume(t, p, testenv.ReadCommitted), tr.records(p, testenv.ReadCommitted))
	succeed(t, a.command("verify", "--deep"))
}

// checkManyPartitions has a record in every partition, and in some a backlog that fills the buffer many times.
func (b *fixtureBroker) checkManyPartitions(t *testing.T) {
	const topics, backlogs, backlogRecords = 200, 20, 100
	store := testenv.StartMinIO(t)
	link := testenv.StartProxy(t, store.Endpoint)
	client, admin := b.kafka.Client(t, kgo.MaxBufferedBytes(32*mib)), b.kafka.Admin(t)
	var records []*kgo.Record
	value := make([]byte, 500<<10)
	for topic := range topics {
		b.kafka.CreateTopic(t, manyTopicsName(topic), partitionsEach)
		for n := range int32(partitionsEach) {
			records = append(records, &kgo.Record{Topic: manyTopicsName(topic), Partition: n, Value: value[:100]})
		}
		for i := 0; topic < backlogs && i < backlogRecords; i++ {
			records = append(records, &kgo.Record{Topic: manyTopicsName(topic), Value: value})
		}
	}
	must(t, client.ProduceSync(t.Context(), records...).FirstErr())
	dirs, err := admin.DescribeAllLogDirs(t.Context(), nil)
	must(t, err)
	var size int64
	for _, p := range dirs[0].SortedPartitions() {
		if strings.HasPrefix(p.Topic, "com.example") {
			size += p.Size
		}
	}

	addr := testenv.FreeAddr(t)
	cmd := newS3Archive(t, store, "aws").through(link).command("sidecar", "--source", "cluster", "--bootstrap-server", b.kafka.Bootstrap(),
		"--topics", `com\.example.*`, "--max-lag", "1s", "--interval", "1s", "--snapshot-interval", "1h", "--metrics-listen", addr)
	underLimit(t, 256*mib, "an instance", cmd, func(cmd *exec.Cmd) {
		s := startSidecar(t, cmd, addr)
		// This takes minutes, so only a standstill fails.
		for last := (scraped{}); last["tierlog_archived_bytes_total"] < float64(size); {
			s.Await(func() error {
				time.Sleep(time.Second)
				before := last
				if last = s.scrape(); last.sum("tierlog_store_requests_total") == before.sum("tierlog_store_requests_total") {
					return fmt.Errorf("%.0f of %d bytes are archived", last["tierlog_archived_bytes_total"], size)
				}
				return nil
			})
		}
		s.awaitMetric("tierlog_partitions", topics*partitionsEach)
		testenv.Eventually(t, func() error { // The first snapshots are saved beside the passes.
			link.Take()
			s.awaitPasses(3)
			// The tiering policies are read in each interval, as by any sidecar.
			if idle := slices.DeleteFunc(link.Take(), func(r testenv.Request) bool { return !strings.Contains(r.Path, "/topics/") }); len(idle) > 0 {
				return fmt.Errorf("idle passes made requests, first %+v", idle[0])
			}
			return nil
		})
		s.drain()
	})
}
