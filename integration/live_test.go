package integration

import (
	"fmt"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/tierlog/tierlog/integration/testenv"
)

const (
	liveSegmentBytes = 8192

	// The records of the topic "expiring" lie this far apart, which is longer
	// than a test runs, so retention.ms can pick the exact record to cut at.
	expiryStep = time.Hour
)

// busyBroker is a broker with two log dirs that is producing, rolling,
// compacting and deleting.
type busyBroker struct {
	*testenv.Broker
	t       *testing.T
	kafka   *testenv.Kafka
	admin   *kadm.Client
	traffic *traffic

	partitions                                        []testenv.Partition
	plain, transactions, compacted, expiring, trimmed testenv.Partition
}

func TestOffloadBesideABusyBrokerLosesNothing(t *testing.T) {
	t.Parallel()
	store := testenv.StartMinIO(t)
	archives := []archive{newS3Archive(t, store, "aws"), newS3Archive(t, store, "minio"), newDirArchive(t)}
	b := startBusyBroker(t)
	java := testenv.StartJavaConsumer(t, b.Addr)

	// Retention that outran offload would be a true gap. So after each round the
	// broker is allowed to delete what is archived, and does so during the next.
	// The rounds go on until each kind of change has been seen several times.
	var (
		rounds   int
		cuts     = map[testenv.Partition]int64{}
		changes  = map[testenv.Partition]map[string]bool{b.compacted: {}, b.expiring: {}, b.trimmed: {}}
		glimpses [][]testenv.Record
	)
	offloadRound := func() {
		for _, a := range archives {
			b.traffic.allow(3)
			a.offload(t, "--broker-config", b.Config)
		}
		glimpses = append(glimpses, archives[rounds%len(archives)].consume(t, b.transactions, testenv.ReadCommitted))
		rounds++
		for _, p := range []testenv.Partition{b.expiring, b.trimmed} {
			if last, ok := lastInAll(t, archives, p); ok && last.Offset >= cuts[p] {
				cuts[p] = last.Offset + 1
				b.deleteThrough(p, last)
			}
			changes[p][segmentFiles(t, b.PartitionDir(p))[0]] = true
		}
		changes[b.compacted][b.cleanerCheckpoint()] = true
	}
	// Each further change has a wait of its own, so that only a standstill fails.
	for want := 1; want <= 4; want++ {
		testenv.Eventually(t, func() error {
			offloadRound()
			for p, states := range changes {
				if seen := len(states) - 1; seen < want {
					return fmt.Errorf("the broker has cleaned %s only %d times", p, seen)
				}
			}
			return nil
		})
	}
	ends := b.finishAndRoll()
	t.Logf("%d rounds of offload; the partitions end at %v", rounds, ends)

	// The broker writes its high watermarks down a moment later.
	testenv.Eventually(t, func() error {
		for _, a := range archives {
			a.offload(t, "--broker-config", b.Config)
		}
		for _, p := range b.partitions {
			if last, _ := lastInAll(t, archives, p); last.Offset+1 != ends[p] {
				return fmt.Errorf("%s is archived through %d, and has rolled at %d", p, last.Offset, ends[p])
			}
		}
		return nil
	})

	// Retention deletes whole segments, and an archive may have ended inside one, at a checkpointed high watermark.
	cuts[b.expiring] = b.segmentBase(b.expiring, cuts[b.expiring])
	b.awaitLogStarts(cuts)
	onBroker := map[testenv.Partition]map[string][]testenv.Record{}
	for _, p := range b.partitions {
		onBroker[p] = map[string][]testenv.Record{}
		for _, isolation := range isolations() {
			onBroker[p][isolation] = below(java.Read(p, isolation), ends[p])
		}
	}
	var seeks []seek
	for _, r := range sample(onBroker[b.plain][testenv.ReadCommitted], 8) {
		seeks = append(seeks, seek{r.Timestamp, new(java.OffsetForTime(b.plain, r.Timestamp))})
	}

	b.Stop()
	for _, dir := range b.LogDirs {
		must(t, os.RemoveAll(dir))
	}

	for _, a := range archives {
		for _, p := range b.partitions {
			for _, isolation := range isolations() {
				what := fmt.Sprintf("%s %s in %s", p, isolation, a.location)
				archived, kept := a.consume(t, p, isolation), onBroker[p][isolation]
				acked := below(b.traffic.records(p, isolation), ends[p])
				if p == b.compacted {
					requireAmong(t, what+": the broker's records among the archive's", kept, archived)
					requireAmong(t, what+": the archive's records among those produced", archived, acked)
					if len(kept) == 0 || len(kept) >= len(acked) {
						t.Errorf("compaction left %d of %d records", len(kept), len(acked))
					}
					continue
				}
				testenv.SameRecords(t, what+" against what was acknowledged", archived, acked)
				testenv.SameRecords(t, what+" against the Java consumer", from(archived, cuts[p]), kept)
			}
		}
		for _, s := range seeks {
			got := a.consume(t, b.plain, testenv.ReadCommitted, "--time", fmt.Sprint(s.Timestamp), "--count", "1")
			want := first(from(onBroker[b.plain][testenv.ReadCommitted], *s.Offset), 1)
			testenv.SameRecords(t, fmt.Sprint("a seek to ", s.Timestamp), got, want)
		}
	}

	committed := b.traffic.records(b.transactions, testenv.ReadCommitted)
	if len(committed) == len(b.traffic.records(b.transactions, testenv.ReadUncommitted)) {
		t.Error("no transaction was aborted")
	}
	for round, glimpse := range glimpses {
		testenv.SameRecords(t, fmt.Sprint("read_committed after round ", round), glimpse, first(committed, len(glimpse)))
	}

	zstd := testenv.Partition{Topic: "zstd"}
	checkKafkaDumps(t, store, archives[0], zstd, onBroker[zstd][testenv.ReadUncommitted])
}

func startBusyBroker(t *testing.T) *busyBroker {
	kafka := testenv.StartKafka(t, testenv.KafkaOptions{LogDirs: 2, Properties: map[string]string{
		"replica.high.watermark.checkpoint.interval.ms": "200",
		"log.initial.task.delay.ms":                     "100",
		"log.retention.check.interval.ms":               "100",
		"log.segment.delete.delay.ms":                   "50",
		"log.cleaner.backoff.ms":                        "100",
		"log.cleaner.min.cleanable.ratio":               "0.01",
		"log.retention.ms":                              "-1",
		"log.roll.hours":                                "1000000",
	}})
	b := &busyBroker{Broker: kafka.Brokers[0], t: t, kafka: kafka, admin: kafka.Admin(t), traffic: newTraffic(t, kafka)}
	create := func(topic string, partitions int32, configs ...string) testenv.Partition {
		kafka.CreateTopic(t, topic, partitions, append(configs, fmt.Sprint("internal.segment.bytes=", liveSegmentBytes))...)
		for n := range partitions {
			b.partitions = append(b.partitions, testenv.Partition{Topic: topic, Number: n})
		}
		return testenv.Partition{Topic: topic}
	}

	b.plain = create("plain", 2)
	b.traffic.produce(b.plain, nil)
	b.traffic.produce(testenv.Partition{Topic: "plain", Number: 1}, func(n int, r *kgo.Record) {
		switch n % 7 {
		case 0:
			r.Key = nil
		case 1:
			r.Key, r.Value = []byte{}, nil
		case 2:
			r.Value = []byte{}
		}
	})
	for name, codec := range map[string]kgo.CompressionCodec{
		"gzip": kgo.GzipCompression(), "snappy": kgo.SnappyCompression(),
		"lz4": kgo.Lz4Compression(), "zstd": kgo.ZstdCompression(),
	} {
		b.traffic.produce(create(name, 1), nil, kgo.ProducerBatchCompression(codec))
	}
	b.transactions = create("transactions", 1)
	b.traffic.transact(b.transactions, "one")
	b.traffic.transact(b.transactions, "two")
	b.compacted = create("compacted", 1, "cleanup.policy=compact", "delete.retention.ms=100")
	b.traffic.produce(b.compacted, func(n int, r *kgo.Record) {
		if n%11 == 0 {
			r.Value = nil
		}
	})
	b.expiring = create("expiring", 1)
	longAgo := time.Now().AddDate(-20, 0, 0)
	b.traffic.produce(b.expiring, func(n int, r *kgo.Record) { r.Timestamp = longAgo.Add(time.Duration(n) * expiryStep) })
	b.trimmed = create("trimmed", 1)
	b.traffic.produce(b.trimmed, nil)

	for _, dir := range b.LogDirs {
		if !slices.ContainsFunc(b.partitions, func(p testenv.Partition) bool { return filepath.Dir(b.PartitionDir(p)) == dir }) {
			t.Fatalf("the broker put no partition in %s", dir)
		}
	}
	return b
}

// deleteThrough has the broker delete p up to and including last: by retention
// in one topic, and by DeleteRecords in the other.
func (b *busyBroker) deleteThrough(p testenv.Partition, last testenv.Record) {
	if p == b.expiring {
		retention := time.Since(time.UnixMilli(last.Timestamp)) - expiryStep/2
		b.kafka.SetTopicConfig(b.t, p.Topic, "retention.ms", fmt.Sprint(retention.Milliseconds()))
		return
	}
	var before kadm.Offsets
	before.AddOffset(p.Topic, p.Number, last.Offset+1, -1)
	replies, err := b.admin.DeleteRecords(b.t.Context(), before)
	must(b.t, err)
	must(b.t, replies.Error())
}

// segmentBase returns where the segment that has the offset begins.
func (b *busyBroker) segmentBase(p testenv.Partition, offset int64) (found int64) {
	for _, file := range segmentFiles(b.t, b.PartitionDir(p)) {
		base, err := strconv.ParseInt(strings.TrimSuffix(filepath.Base(file), ".log"), 10, 64)
		must(b.t, err)
		if base <= offset {
			found = max(found, base)
		}
	}
	return found
}

func (b *busyBroker) cleanerCheckpoint() string {
	content, err := os.ReadFile(filepath.Join(b.PartitionDir(b.compacted), "..", "cleaner-offset-checkpoint"))
	must(b.t, err)
	return string(content)
}

// finishAndRoll stops the traffic, rolls it all out of the active segments, and
// returns where each active segment begins.
func (b *busyBroker) finishAndRoll() map[testenv.Partition]int64 {
	b.traffic.finish()
	b.awaitMarkers()
	ends := map[testenv.Partition]int64{}
	client := b.kafka.Client(b.t)
	for _, p := range b.partitions {
		// Two of these do not fit in one segment, so the second begins a new one.
		for i := range 2 {
			filler := &kgo.Record{
				Topic: p.Topic, Partition: p.Number, Key: fmt.Append(nil, "filler-", i),
				Value: []byte(strings.Repeat("x", liveSegmentBytes/2)),
			}
			must(b.t, b.traffic.send(client, filler))
			ends[p] = filler.Offset
		}
	}
	return ends
}

// awaitMarkers waits for the last transaction markers, which the broker writes after it has answered.
func (b *busyBroker) awaitMarkers() {
	topic := b.transactions.Topic
	testenv.Eventually(b.t, func() error {
		stable, err := b.admin.ListCommittedOffsets(b.t.Context(), topic)
		must(b.t, err)
		end, err := b.admin.ListEndOffsets(b.t.Context(), topic)
		must(b.t, err)
		if stable[topic][0].Offset != end[topic][0].Offset {
			return fmt.Errorf("a transaction is still open at offset %d", stable[topic][0].Offset)
		}
		return nil
	})
}

func (b *busyBroker) awaitLogStarts(want map[testenv.Partition]int64) {
	for p, start := range want {
		testenv.Eventually(b.t, func() error {
			starts, err := b.admin.ListStartOffsets(b.t.Context(), p.Topic)
			must(b.t, err)
			if got := starts[p.Topic][p.Number].Offset; got != start {
				return fmt.Errorf("%s starts at %d, want %d", p, got, start)
			}
			return nil
		})
	}
}

// lastInAll returns the last record of p that every archive holds.
func lastInAll(t *testing.T, archives []archive, p testenv.Partition) (testenv.Record, bool) {
	t.Helper()
	var lasts []testenv.Record
	for _, a := range archives {
		lines := strings.TrimSpace(succeed(t, a.consumeCommand(p, "--format", "json", "--isolation", testenv.ReadUncommitted)))
		if lines == "" {
			return testenv.Record{}, false
		}
		lasts = append(lasts, testenv.ParseRecords(t, lines[strings.LastIndex(lines, "\n")+1:])...)
	}
	return slices.MinFunc(lasts, func(a, b testenv.Record) int { return int(a.Offset - b.Offset) }), true
}

// requireAmong fails unless some is a subsequence of all.
func requireAmong(t *testing.T, what string, some, all []testenv.Record) {
	t.Helper()
	for _, r := range some {
		all = from(all, r.Offset)
		if len(all) == 0 || !all[0].Equal(r) {
			t.Fatalf("%s: missing, repeated or out of order: %s", what, r)
		}
		all = all[1:]
	}
}

// checkKafkaDumps downloads the .log objects of a topic of one partition, and
// requires that kafka-dump-log finds the wanted records in them.
func checkKafkaDumps(t *testing.T, store *testenv.MinIO, a archive, p testenv.Partition, want []testenv.Record) {
	t.Helper()
	dir := t.TempDir()
	listing := minio.ListObjectsOptions{Prefix: s3Prefix + "/topics/" + p.Topic + "/", Recursive: true}
	for object := range store.Client.ListObjectsIter(t.Context(), a.bucket, listing) {
		must(t, object.Err)
		if path.Ext(object.Key) == ".log" {
			file := filepath.Join(dir, path.Base(object.Key))
			must(t, store.Client.FGetObject(t.Context(), a.bucket, object.Key, file, minio.GetObjectOptions{}))
		}
	}
	dump := testenv.KafkaTool(t, "org.apache.kafka.tools.DumpLogSegments", "--print-data-log", "--files", strings.Join(segmentFiles(t, dir), ","))
	if strings.Contains(dump, "isvalid: false") || strings.Contains(dump, "invalid bytes") {
		t.Errorf("kafka-dump-log finds damage:\n%.2000s", dump)
	}
	dumped := regexp.MustCompile(`(?m)^\| offset: (\d+) .* payload: (.*)$`).FindAllStringSubmatch(dump, -1)
	if !slices.EqualFunc(dumped, want, func(line []string, r testenv.Record) bool {
		return line[1] == fmt.Sprint(r.Offset) && line[2] == string(r.Value)
	}) {
		t.Errorf("the %d records that kafka-dump-log finds are not the broker's %d:\n%.2000s", len(dumped), len(want), dump)
	}
}
