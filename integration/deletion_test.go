package integration

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/tierlog/tierlog/integration/testenv"
)

const oneDayRetention = "retention.ms=86400000"

// deletingTopic is a topic of one partition on a broker that applies retention at
// once, with an archive of its own.
type deletingTopic struct {
	testenv.Partition
	archive
	t     *testing.T
	kafka *testenv.Kafka
	acked []testenv.Record
}

func TestKafkaDeletesBeforeTheUpload(t *testing.T) {
	t.Parallel()
	kafka := testenv.StartKafka(t, testenv.KafkaOptions{LogDirs: 2, Properties: map[string]string{
		"replica.high.watermark.checkpoint.interval.ms": "200",
		"log.flush.start.offset.checkpoint.interval.ms": "200",
		"log.initial.task.delay.ms":                     "100",
		"log.retention.check.interval.ms":               "100",
		"log.segment.delete.delay.ms":                   "600000",
	}})
	for name, test := range map[string]func(*testing.T, func(configs ...string) *deletingTopic){
		"backfill":             testABackfillIsArchivedWhole,
		"unknown-settings":     testOldRecordsGoAtOnceIfTheSettingsAreUnknown,
		"known-settings":       testWhatRetentionCouldTakeNextGoesAtOnce,
		"max-lag-off":          testWithMaxLagOffThereIsOnlyAWarning,
		"rescue":               testOffloadRescuesDeletedSegments,
		"rescue-at-first-pass": testAFirstOffloadRescuesDeletedSegments,
		"delete-records":       testRecordsBelowALogStartInsideASegmentAreRescued,
		"deleted-topic":        testADeletedTopicIsDrained,
		"deleted-topic-rest":   testTheRestOfADeletedTopicIsReported,
		"old-copy":             testAnOldCopyOfTheLogDirectoryIsNoSuccess,
		"forgotten-disk":       testALogDirectoryThatIsLeftOutIsNoSuccess,
		"added-partition":      testAPartitionThatWasAddedAndEmptiedBetweenOffloadsHasAGap,
		"new-topic":            testATopicThatWasCreatedAndEmptiedBetweenOffloadsIsNoSuccess,
		"moved-replica":        testAReplicaThatMovedToAnotherDiskIsNoLoss,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			topics := 0
			test(t, func(configs ...string) *deletingTopic {
				topics++
				d := &deletingTopic{Partition: testenv.Partition{Topic: fmt.Sprint(name, topics)}, archive: newDirArchive(t), t: t, kafka: kafka}
				kafka.CreateTopic(t, d.Topic, 1, configs...)
				return d
			})
		})
	}
}

// produce sends one batch of records of about 100 bytes, stamped age ago.
func (d *deletingTopic) produce(count int, age time.Duration) {
	d.t.Helper()
	client := d.kafka.Client(d.t, kgo.ManualFlushing())
	defer client.Close()
	for i := range count {
		r := &kgo.Record{Topic: d.Topic, Partition: d.Number, Value: fmt.Appendf(nil, "%0100d", i), Timestamp: time.Now().Add(-age).Truncate(time.Millisecond)}
		client.Produce(d.t.Context(), r, func(r *kgo.Record, err error) {
			if err != nil {
				d.t.Error(err)
			}
			d.acked = append(d.acked, testenv.RecordOf(r))
		})
	}
	must(d.t, client.Flush(d.t.Context()))
}

func (d *deletingTopic) flags(command string, more ...string) []string {
	return append([]string{command, "--broker-config", d.kafka.Brokers[0].Config, "--topics", d.Topic}, more...)
}

func (d *deletingTopic) runOffload(more ...string) outcome {
	return run(d.t, d.command(d.flags("offload", more...)...))
}

// watch starts a sidecar with the default --max-lag, which no test waits out.
func (d *deletingTopic) watch(more ...string) *sidecar {
	addr := testenv.FreeAddr(d.t)
	s := startSidecar(d.t, d.command(d.flags("sidecar", append(more, "--interval", "200ms", "--metrics-listen", addr)...)...), addr)
	s.awaitMetric(seriesOf("tierlog_lag_offsets", d.Partition), 0)
	return s
}

func (d *deletingTopic) awaitLogStart(want int64) {
	admin := d.kafka.Admin(d.t)
	testenv.Eventually(d.t, func() error {
		starts, err := admin.ListStartOffsets(d.t.Context(), d.Topic)
		if got := starts[d.Topic][d.Number].Offset; err == nil && got != want {
			err = fmt.Errorf("the log starts at %d, want %d", got, want)
		}
		return err
	})
}

// awaitCheckpoint waits until the broker's checkpoints have the line, or lack it.
func (d *deletingTopic) awaitCheckpoint(line string, want bool) {
	testenv.Eventually(d.t, func() error {
		var all []byte
		for _, dir := range d.kafka.Brokers[0].LogDirs {
			content, _ := os.ReadFile(filepath.Join(dir, "replication-offset-checkpoint"))
			all = append(all, content...)
		}
		if strings.Contains(string(all), "\n"+line) != want {
			return fmt.Errorf("the checkpoints are %q", all)
		}
		return nil
	})
}

func (d *deletingTopic) awaitWatermark() {
	d.awaitCheckpoint(fmt.Sprintf("%s 0 %d\n", d.Topic, len(d.acked)), true)
}

func (d *deletingTopic) moveToOtherDisk() {
	t, broker := d.t, d.kafka.Brokers[0]
	target := broker.LogDirs[0]
	if filepath.Dir(broker.PartitionDir(d.Partition)) == target {
		target = broker.LogDirs[1]
	}
	var move kadm.AlterReplicaLogDirsReq
	move.Add(target, kadm.TopicsSet{d.Topic: {0: {}}})
	_, err := d.kafka.Admin(t).AlterAllReplicaLogDirs(t.Context(), move)
	must(t, err)
	testenv.Eventually(t, func() error {
		old, _ := filepath.Glob(filepath.Join(filepath.Dir(target), "*", d.String()+".*-delete"))
		if len(old) == 0 || filepath.Dir(broker.PartitionDir(d.Partition)) != target {
			return fmt.Errorf("%s has not moved yet", d.Partition)
		}
		return nil
	})
}

func (d *deletingTopic) deleteRecords(before int64) {
	var offsets kadm.Offsets
	offsets.AddOffset(d.Topic, d.Number, before, -1)
	replies, err := d.kafka.Admin(d.t).DeleteRecords(d.t.Context(), offsets)
	must(d.t, err)
	must(d.t, replies.Error())
}

// expire has retention take records, and the broker remove their files.
func (d *deletingTopic) expire(count int) {
	d.produce(count, 48*time.Hour)
	d.awaitLogStart(int64(count))
	testenv.Eventually(d.t, func() error {
		left, _ := filepath.Glob(filepath.Join(d.kafka.Brokers[0].PartitionDir(d.Partition), "00000000000000000000.log*"))
		if len(left) > 0 {
			return fmt.Errorf("%s is still there", left)
		}
		return nil
	})
}

func (d *deletingTopic) delete() {
	_, err := d.kafka.Admin(d.t).DeleteTopic(d.t.Context(), d.Topic)
	must(d.t, err)
	d.awaitCheckpoint(d.Topic+" 0 ", false)
}

// awaitAllArchived waits until the archive has every acknowledged record, and no gap.
func (d *deletingTopic) awaitAllArchived() {
	d.t.Helper()
	testenv.Eventually(d.t, func() error {
		read := run(d.t, d.consumeCommand(d.Partition))
		if strings.Contains(read.stderr, "gap") {
			d.t.Fatal(read)
		}
		if got := strings.Count(read.stdout, "\n"); got < len(d.acked) {
			time.Sleep(200 * time.Millisecond)
			return fmt.Errorf("the archive has %d of %d records", got, len(d.acked))
		}
		return nil
	})
	testenv.SameRecords(d.t, d.Topic, d.consume(d.t, d.Partition, testenv.ReadCommitted), d.acked)
}

func requireOutcome(t *testing.T, got outcome, status int, stderr ...string) {
	t.Helper()
	if got.status != status || slices.ContainsFunc(stderr, func(words string) bool { return !strings.Contains(got.stderr, words) }) {
		t.Fatalf("want exit status %d and %q on stderr:\n%s", status, stderr, got)
	}
}

func testABackfillIsArchivedWhole(_ *testing.T, create func(...string) *deletingTopic) {
	d := create(oneDayRetention)
	s := d.watch()
	d.produce(100, 48*time.Hour)
	d.awaitLogStart(100)
	d.awaitAllArchived()
	s.drain()
}

func testOldRecordsGoAtOnceIfTheSettingsAreUnknown(_ *testing.T, create func(...string) *deletingTopic) {
	d := create()
	s := d.watch()
	d.produce(10, 2*time.Hour)
	d.awaitAllArchived()

	d.produce(10, 50*time.Minute)
	s.awaitMetric(seriesOf("tierlog_lag_offsets", d.Partition), 10)
}

func testWhatRetentionCouldTakeNextGoesAtOnce(t *testing.T, create func(...string) *deletingTopic) {
	byTime, bySize, safe := create("retention.ms=1200000"), create("retention.bytes=20000"), create(oneDayRetention)
	for _, d := range []*deletingTopic{byTime, bySize} {
		d.watch("--bootstrap-server", d.kafka.Bootstrap())
	}
	byTime.produce(10, 16*time.Minute)
	byTime.awaitAllArchived()
	bySize.produce(150, 0)
	bySize.awaitAllArchived()

	s := safe.watch("--bootstrap-server", safe.kafka.Bootstrap())
	cluster, err := safe.kafka.Admin(t).BrokerMetadata(t.Context())
	must(t, err)
	s.awaitMetric(fmt.Sprintf("tierlog_cluster_brokers{cluster_id=%q}", cluster.Cluster), 1)
	safe.produce(10, 4*time.Hour)
	s.awaitMetric(seriesOf("tierlog_lag_offsets", safe.Partition), 10)
	left := time.Duration(s.scrape()[seriesOf("tierlog_time_to_loss_seconds", safe.Partition)]) * time.Second
	if left > 20*time.Hour || left < 19*time.Hour {
		t.Errorf("%s are left before loss, want nearly 20 hours", left)
	}
}

func testWithMaxLagOffThereIsOnlyAWarning(t *testing.T, create func(...string) *deletingTopic) {
	d := create()
	s := d.watch("--max-lag", "off")
	d.produce(10, 2*time.Hour)
	s.awaitMetric(seriesOf("tierlog_time_to_loss_seconds", d.Partition), 0)
	s.drain()
	if got := strings.Count(s.Output(), "retention could soon delete"); got != 1 {
		t.Errorf("%d warnings:\n%s", got, s.Output())
	}
	requireOutcome(t, d.runOffload(), 0, d.String()+": retention could soon delete records in the active segment")
	if got := d.consume(t, d.Partition, testenv.ReadCommitted); len(got) > 0 {
		t.Errorf("%d records of the active segment were archived", len(got))
	}
}

func testOffloadRescuesDeletedSegments(t *testing.T, create func(...string) *deletingTopic) {
	d := create("internal.segment.bytes=2048", "retention.ms=-1")
	d.produce(5, 48*time.Hour)
	d.awaitWatermark()
	requireOutcome(t, d.runOffload("--max-lag", "0s"), 0, "")
	for range 6 {
		d.produce(10, 48*time.Hour)
	}
	d.kafka.SetTopicConfig(t, d.Topic, "retention.ms", "86400000")
	d.awaitLogStart(65)
	requireOutcome(t, d.runOffload(), 0, "rescued")
	d.awaitAllArchived()
}

func testAFirstOffloadRescuesDeletedSegments(t *testing.T, create func(...string) *deletingTopic) {
	d := create(oneDayRetention)
	d.produce(100, 48*time.Hour)
	d.awaitLogStart(100)
	requireOutcome(t, d.runOffload(), 0, "rescued")
	d.awaitAllArchived()
}

// A follower's log start is its leader's, and lies inside a segment in the same way.
func testRecordsBelowALogStartInsideASegmentAreRescued(t *testing.T, create func(...string) *deletingTopic) {
	d := create()
	s := d.watch()
	d.produce(10, 0)
	d.deleteRecords(4)
	d.awaitAllArchived()
	s.drain()
}

func testADeletedTopicIsDrained(_ *testing.T, create func(...string) *deletingTopic) {
	d := create()
	s := d.watch()
	d.produce(700, 0)
	s.awaitMetric(seriesOf("tierlog_lag_offsets", d.Partition), 700)
	d.delete()
	d.awaitAllArchived()
	s.drain()
}

func testTheRestOfADeletedTopicIsReported(t *testing.T, create func(...string) *deletingTopic) {
	d := create()
	d.produce(100, 0)
	d.awaitWatermark()
	requireOutcome(t, d.runOffload("--max-lag", "0s"), 0, "")
	d.produce(600, 0)
	d.delete()

	// A new process has seen no high watermark under that topic id.
	requireOutcome(t, d.runOffload(), 3, "(offsets 100-699 of", "they are lost, unless")
	requireOutcome(t, d.runOffload("--bootstrap-server", d.kafka.Bootstrap()), 3, "(offsets 100-699 of", "records are lost")
	read := run(t, d.consumeCommand(d.Partition))
	requireOutcome(t, read, 3, "100")
	if got := strings.Count(read.stdout, "\n"); got != 100 {
		t.Errorf("the archive has %d records, want 100", got)
	}
}

func testAReplicaThatMovedToAnotherDiskIsNoLoss(t *testing.T, create func(...string) *deletingTopic) {
	d := create()
	d.produce(100, 0)
	d.moveToOtherDisk()
	requireOutcome(t, d.runOffload("--max-lag", "0s"), 0, "")
	d.awaitAllArchived()
}

func testAnOldCopyOfTheLogDirectoryIsNoSuccess(t *testing.T, create func(...string) *deletingTopic) {
	d := create()
	d.produce(10, 0)
	d.awaitWatermark()
	source, old := d.kafka.Brokers[0].PartitionDir(d.Partition), t.TempDir()
	must(t, os.CopyFS(filepath.Join(old, d.String()), os.DirFS(source)))
	must(t, os.WriteFile(filepath.Join(old, "replication-offset-checkpoint"), fmt.Appendf(nil, "0\n1\n%s 0 10\n", d.Topic), 0o644))
	offload := func() outcome {
		return run(t, d.command("offload", "--log-dir", old, "--max-lag", "0s", "--bootstrap-server", d.kafka.Bootstrap()))
	}
	requireOutcome(t, offload(), 0, "")
	d.produce(100, 0)
	requireOutcome(t, offload(), 3, "the cluster has newer records in "+d.String())
}

func testALogDirectoryThatIsLeftOutIsNoSuccess(t *testing.T, create func(...string) *deletingTopic) {
	seen, forgotten := create(), create()
	broker := seen.kafka.Brokers[0]
	disk := func(d *deletingTopic) string { return filepath.Dir(broker.PartitionDir(d.Partition)) }
	seen.produce(10, 0)
	forgotten.produce(10, 0)
	if disk(seen) != disk(forgotten) {
		seen.moveToOtherDisk()
	}
	forgotten.moveToOtherDisk() // which leaves a deleted replica on the disk that is archived
	flags := func(command, topics string) []string {
		return []string{command, "--log-dir", disk(seen), "--topics", topics, "--bootstrap-server", seen.kafka.Bootstrap()}
	}
	requireOutcome(t, run(t, seen.command(flags("offload", seen.Topic)...)), 0, "")
	both := seen.Topic + "|" + forgotten.Topic
	message := "has replicas in " + disk(forgotten) + " that are not being archived, such as " + forgotten.String()
	requireOutcome(t, run(t, seen.command(flags("offload", both)...)), 3, message)

	addr := testenv.FreeAddr(t)
	s := startSidecar(t, seen.command(append(flags("sidecar", both), "--interval", "200ms", "--metrics-listen", addr)...), addr)
	testenv.Eventually(t, func() error {
		if s.scrape()[`tierlog_passes_total{result="failure"}`] == 0 || !strings.Contains(s.Output(), message) {
			return fmt.Errorf("no pass has failed for it:\n%s", s.Output())
		}
		return nil
	})
}

func testAPartitionThatWasAddedAndEmptiedBetweenOffloadsHasAGap(t *testing.T, create func(...string) *deletingTopic) {
	d := create(oneDayRetention, "file.delete.delay.ms=0")
	d.produce(10, 0)
	requireOutcome(t, d.runOffload("--max-lag", "0s"), 0, "")
	_, err := d.kafka.Admin(t).UpdatePartitions(t.Context(), 2, d.Topic)
	must(t, err)
	d.kafka.AwaitLeaders(t, d.Topic, 2)
	d.Number = 1
	d.expire(100)
	requireOutcome(t, d.runOffload("--max-lag", "0s"), 3, d.String()+" (offsets 0-99): new gap")
	requireOutcome(t, run(t, d.consumeCommand(d.Partition)), 3, "0-99")
}

func testATopicThatWasCreatedAndEmptiedBetweenOffloadsIsNoSuccess(t *testing.T, create func(...string) *deletingTopic) {
	older := create(oneDayRetention, "file.delete.delay.ms=0")
	older.expire(100)
	requireOutcome(t, older.runOffload(), 0, "the archive begins above offset 0")

	time.Sleep(time.Second) // an archive's age is known only to a second
	newer := create(oneDayRetention, "file.delete.delay.ms=0")
	newer.archive = older.archive
	newer.expire(100)
	requireOutcome(t, newer.runOffload(), 3, newer.String()+" (offsets 0-99): records were never archived")
}
