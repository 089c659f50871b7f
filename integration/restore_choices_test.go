package integration

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/tierlog/tierlog/engine"
	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/integration/testenv"
	"github.com/tierlog/tierlog/tier"
	"github.com/tierlog/tierlog/tier/bucket/filesystem"
)

// wideHole takes more than two segments' worth of offsets.
const wideHole = 5_000_000_000

// mishaps is one broker and one archive, in which each topic has had another accident.
type mishaps struct {
	*testing.T
	kafka   *testenv.Kafka
	client  *kgo.Client
	admin   *kadm.Client
	archive archive
	// cut lies after the backdated records, and before the broker's clock.
	cut time.Time
}

// The subtests follow the steps of one restore, and so depend on those before them.
func TestARestoreSaysWhatItLeavesOut(t *testing.T) {
	t.Parallel()
	kafka := testenv.StartKafka(t, testenv.KafkaOptions{Properties: map[string]string{
		"replica.high.watermark.checkpoint.interval.ms": "200",
		"authorizer.class.name":                         "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
		"allow.everyone.if.no.acl.found":                "true",
		"log.cleaner.backoff.ms":                        "200",
		// So the broker soon forgets a producer of old records.
		"producer.id.expiration.check.interval.ms": "200",
	}})
	client := kafka.Client(t)
	m := mishaps{T: t, kafka: kafka, client: client, admin: kadm.NewClient(client), archive: newDirArchive(t), cut: time.Now().Add(-time.Hour)}
	step := func(name string, do func(m mishaps)) {
		t.Run(name, func(t *testing.T) {
			m := m
			m.T = t
			do(m)
		})
	}
	b, err := filesystem.New(m.archive.location)
	must(t, err)
	stored, err := tier.Open(t.Context(), b, tier.Options{})
	must(t, err)
	defer stored.Close()
	large, want := m.loseTopics(stored)
	early, grow := m.loseLateRecords(stored)
	maps.Copy(want, early)
	until := "--until-time " + fmt.Sprint(m.cut.UnixMilli())

	step("a dry run finds what the real run hits", func(m mishaps) {
		for _, dryRun := range []string{"--dry-run", ""} {
			got := m.restore(3, "topics --topics remade|partial|old-config|sound|overrun "+dryRun)
			m.requireWords(got.stderr, "skipped remade", large+" (5,000 records", "skipped partial", "partial-2 was never archived",
				"segment.bytes=65536 is left out", "message.format.version=2.8 is left out")
		}
		topics, err := m.admin.ListTopics(m.Context())
		must(m, err)
		if names := topics.Names(); !slices.Equal(names, []string{"old-config", "overrun", "sound"}) {
			m.Errorf("the cluster has %v", names)
		}
	})
	step("a lost object is found before a broker is stopped", func(m mishaps) {
		putBack := m.hideLog("sound", 0)
		defer putBack()
		for _, args := range []string{"--as damaged --dry-run", "--as damaged", "--dry-run"} {
			m.requireWords(m.restore(4, "topics --topics sound "+args).stderr, "offsets 0 to 2 cannot be read", ".log", "it is missing")
		}
	})
	step("a larger history waits for a choice", func(m mishaps) {
		m.restore(3, "topics --topics remade")
		m.requireWords(m.restore(0, "topics --topics remade --topic-id="+large).stderr, "(3 records")
		m.restore(0, "topics --topics remade")
	})
	step("older records past the cut are counted", func(m mishaps) {
		m.requireWords(m.restore(3, "topics --topics ahead "+until).stderr, "restores 5 records", "leaves out 94 records")
		m.restore(0, "topics --topics backdated "+until)
	})
	step("the only copy of some offsets is named", func(m mishaps) {
		m.requireWords(m.restore(3, "topics --topics rolled-back").stderr, "offsets 3 to 6", "00000000000000000003.", "tierlog repair")
	})
	step("a kept plan counts what was archived since", func(m mishaps) {
		putBack := m.hideLog("grown", 3) // its older manifest does not name this one
		m.restore(0, "topics --topics grown")
		m.restore(0, "topics --topics grown --as bounded --until-offset 3")
		putBack()
		grow()
		m.requireWords(m.restore(3, "topics --topics grown").stderr, "leaves out 4 records", "delete the restored topic")
		m.requireWords(m.restore(0, "topics --topics grown --as bounded --until-offset 3").stderr, "leaves out 4 records")
	})
	step("a reused topic does not compact what was kept", func(m mishaps) {
		m.kafka.CreateTopic(m, "reused", 1, "cleanup.policy=compact", "retention.ms=31536000000")
		m.requireWords(m.restore(1, "topics --topics rolled-back --as reused").stderr, "no saved settings show that it was compacted")
		m.requireWords(m.restore(0, "topics --topics grown --as reused").stderr, `cleanup.policy is set to "delete"`)
		m.requireConfig("reused", "cleanup.policy", "delete")
	})
	step("a gap at the end needs --allow-gaps", func(m mishaps) {
		m.requireWords(m.restore(1, "topics --topics cut-off").stderr, "offsets 3 to 6 are not in the archive", "--allow-gaps")
		m.requireWords(m.restore(0, "topics --topics cut-off --allow-gaps").stdout, "NEW RECORDS FROM", " 7\n")
	})
	m.kafka.CreateTopic(m, "sized", 1, "retention.ms=-1", "retention.bytes=5000")
	m.restore(0, "topics --topics rolled-back --as sized --until-offset 3")
	m.restore(0, "topics --topics compacted")
	m.requireWords(m.restore(0, "topics --topics keyed").stderr, "cleanup.policy=compact would delete restored records")
	m.restore(0, fmt.Sprint("topics --topics sound --as resumed --resume-beyond ", wideHole))
	m.client = kafka.Client(t) // the old one knows the deleted topics' ids
	m.produce("overrun", 10, func(int) time.Time { return time.Now() })

	broker := kafka.Brokers[0]
	broker.Stop()
	step("restore data goes on, and remembers what was skipped", func(m mishaps) {
		for _, dryRun := range []string{"--dry-run", ""} {
			got := m.restore(3, "data --log-dir "+broker.LogDirs[0]+" "+dryRun)
			m.requireWords(got.stdout, "Skipped: overrun, damaged, partial.", "--until-time: ahead.", "may hold more of: grown, rolled-back.")
		}
	})
	broker.Start()
	java := testenv.StartJavaConsumer(t, kafka.Bootstrap())

	step("complete means every chosen topic", func(m mishaps) {
		for args, status := range map[string]int{
			"sound|partial": 3, "sound|overrun": 3, "ahead": 3, "rolled-back": 3, "grown": 3, "sound|old-config|remade|backdated|bounded|reused": 0,
		} {
			if got := m.restore(status, "groups --topics "+args); strings.Contains(got.stdout, "is complete") != (status == 0) {
				m.Error(got)
			}
		}
		if got := m.restore(0, "groups --topics keyed"); strings.Contains(got.stdout, "is complete") || !strings.Contains(got.stdout, "Replicas of keyed") {
			m.Error(got)
		}
		m.requireWords(m.restore(0, "groups --topics sound").stdout, "already committed", "partition 0: has offset 2; the saved offset is 2")
		m.requireConfig("old-config", "max.message.bytes", "77777")
		m.requireConfig("reused", "retention.ms", "31536000000")
	})

	step("retention is put back only once", func(m mishaps) {
		m.kafka.SetTopicConfig(m, "reused", "retention.ms", "-1")
		m.requireConfig("reused", "retention.ms", "-1")
		m.requireWords(m.restore(0, "groups --topics reused").stdout, "retention.ms=-1,")
		m.requireConfig("reused", "retention.ms", "-1")
		m.restore(0, "groups --topics reused --apply-retention")
		m.requireConfig("reused", "retention.ms", "31536000000")
	})
	step("retention.bytes counts new records too", func(m mishaps) {
		m.requireWords(m.restore(0, "groups --topics sized --dry-run").stdout, "retention.bytes=5000")
		large := &kgo.Record{Topic: "sized", Value: make([]byte, 6000)}
		must(m, m.kafka.Client(m, kgo.ProducerBatchCompression(kgo.NoCompression())).ProduceSync(m.Context(), large).FirstErr())
		m.requireWords(m.restore(0, "groups --topics sized").stderr, "retention.bytes=5000 would delete restored records")
		m.requireConfig("sized", "retention.bytes", "-1")
	})

	resumed, compacted := testenv.Partition{Topic: "resumed"}, testenv.Partition{Topic: "compacted"}
	want["resumed"] = slices.Concat(renamed(want["sound"], "resumed"), m.produce("resumed", 1, func(int) time.Time { return time.Now() }))
	if got := want["resumed"][3].Offset; got != 3+wideHole {
		t.Errorf("a new record got offset %d", got)
	}
	m.requireWords(m.restore(0, "groups --topics cut-off").stdout, "except for the offsets of cut-off that the archive lacks")
	want["cut-off"] = append(want["cut-off"], m.produce("cut-off", 1, func(int) time.Time { return time.Now() })...)
	if got := want["cut-off"][3].Offset; got != 7 {
		t.Errorf("a new record after the gap got offset %d", got)
	}
	for topic, records := range want {
		testenv.SameRecords(t, topic, java.Read(testenv.Partition{Topic: topic}, testenv.ReadCommitted), records)
	}
	if got := java.OffsetForTime(compacted, 0); got < 0 || got > wideHole {
		t.Errorf("a seek to the earliest time finds offset %d, and the first record is at %d", got, wideHole)
	}

	step("a wide hole is no gap", func(m mishaps) {
		again := newDirArchive(m)
		m.awaitWatermark(resumed, 4+wideHole)
		again.offload(m, "--log-dir", broker.LogDirs[0], "--max-lag", "0s", "--topics", "resumed|compacted")
		for _, p := range []testenv.Partition{resumed, compacted} {
			testenv.SameRecords(m, "archived again", again.consume(m, p, testenv.ReadCommitted), want[p.Topic])
			testenv.SameRecords(m, "on disk", testenv.ParseRecords(m, succeed(m, consumeLogDir(broker.LogDirs[0], p, "--format", "json"))), want[p.Topic])
		}
	})
	step("records that Kafka has deleted again are not complete", func(m mishaps) {
		m.restore(0, "groups --topics compacted")
		var before kadm.Offsets
		before.AddOffset("bounded", 0, 2, -1)
		replies, err := m.admin.DeleteRecords(m.Context(), before)
		must(m, errors.Join(err, replies.Error()))
		m.requireWords(m.restore(3, "groups --topics bounded").stderr, "already deleted the restored offsets 0 to 1")
	})
	step("a dry run finds missing rights", func(m mishaps) {
		m.kafka.CreateTopic(m, "locked", 1)
		m.deny(kadm.NewACLs().Topics("locked"), kadm.OpAlterConfigs)
		m.deny(kadm.NewACLs().Groups("billing"), kadm.OpRead)
		for args, words := range map[string]string{
			"topics --topics sound --as locked": "TOPIC_AUTHORIZATION_FAILED",
			"groups --topics resumed":           "GROUP_AUTHORIZATION_FAILED",
		} {
			m.requireWords(m.restore(1, args+" --dry-run").stderr, words)
			m.requireWords(m.restore(1, args).stderr, words)
		}
	})
	step("restore records", func(m mishaps) { m.restoreRecords(want["compacted"]) })
}

// loseTopics archives the topics and deletes them. It returns the id of the large
// history of "remade", and the committed records that each topic must get back.
func (m mishaps) loseTopics(stored *tier.Archive) (large string, want map[string][]testenv.Record) {
	old := func(int) time.Time { return m.cut.Add(-time.Hour) }
	want = map[string][]testenv.Record{}
	topics := []string{"remade", "ahead", "backdated", "sound", "overrun", "old-config", "keyed", "partial"}
	for _, topic := range topics {
		m.kafka.CreateTopic(m, topic, 1)
	}
	want["remade"] = m.produce("remade", 5000, old)
	for i := range 100 { // a batch for each
		sent := m.produce("ahead", 1, func(int) time.Time {
			if i == 5 {
				return time.Now()
			}
			return old(i)
		})
		want["ahead"] = first(append(want["ahead"], sent...), 5)
	}
	transactional := m
	transactional.client = m.kafka.Client(m, kgo.TransactionalID("backfill"), kgo.ProducerLinger(time.Second))
	for range 11 {
		must(m, transactional.client.BeginTransaction())
		want["backdated"] = append(want["backdated"], transactional.produce("backdated", 100, old)...)
		must(m, transactional.client.EndTransaction(m.Context(), kgo.TryCommit))
	}
	want["sound"], want["old-config"] = m.produce("sound", 3, old), m.produce("old-config", 3, old)
	m.produce("overrun", 3, old)
	m.produce("keyed", 3, old)
	m.produce("partial", 3, old)
	m.awaitWatermark(testenv.Partition{Topic: "backdated"}, 1111)
	m.offloadAndDelete("partial", topics...)

	currentID := func(name string) string {
		topic, err := stored.Topic(m.Context(), name)
		must(m, err)
		return topic.Current
	}
	large = currentID("remade")
	m.kafka.CreateTopic(m, "remade", 1)
	m.client = m.kafka.Client(m)
	m.produce("remade", 3, old)
	m.offloadAndDelete("remade", "remade")

	// These are what a broker of 3.9, or one whose sidecar never ran, would have left.
	for _, s := range []tier.Snapshot{
		{Topic: "old-config", Partitions: 1, Configs: map[string]string{"segment.bytes": "65536", "message.format.version": "2.8", "max.message.bytes": "77777"}},
		{Topic: "keyed", Partitions: 1, ReplicationFactor: 3, Configs: map[string]string{"cleanup.policy": "compact"}},
		{Topic: "partial", Partitions: 3, EndOffsets: map[int32]int64{0: 3, 1: 0, 2: 7}},
		{Topic: "sound", Partitions: 1, Groups: map[string]map[int32]tier.GroupOffset{"billing": {0: {Offset: 2}}}},
	} {
		s.Time, s.TopicID = time.Now(), currentID(s.Topic)
		must(m, stored.SaveSnapshot(m.Context(), s))
	}
	want["compacted"] = m.archiveWideHoles()
	return large, want
}

// archiveWideHoles archives a log that the cleaner has left two records of, each after a wide hole.
func (m mishaps) archiveWideHoles() (records []testenv.Record) {
	dir := m.TempDir()
	log, err := engine.Open(m.Context(), dir, "compacted", 0, engine.Options{})
	must(m, err)
	for _, offset := range []int64{wideHole, 2 * wideHole} {
		r := testenv.Record{Topic: "compacted", Offset: offset, Timestamp: m.cut.UnixMilli(), Value: []byte("kept"), Headers: []testenv.Header{}}
		batch, err := record.AppendBatch(nil, []record.Record{{Timestamp: r.Timestamp, Value: r.Value}}, record.BatchOptions{BaseOffset: offset})
		must(m, err)
		must(m, log.AppendAsFollower(m.Context(), batch))
		records = append(records, r)
	}
	must(m, log.Close())
	m.archive.offload(m, "--log-dir", dir, "--max-lag", "0s")
	return records
}

func (m mishaps) produce(topic string, n int, timestamp func(i int) time.Time) (sent []testenv.Record) {
	m.Helper()
	records := make([]*kgo.Record, n)
	for i := range records {
		records[i] = &kgo.Record{Topic: topic, Value: fmt.Append(nil, i), Timestamp: timestamp(i)}
	}
	must(m, m.client.ProduceSync(m.Context(), records...).FirstErr())
	for _, r := range records {
		sent = append(sent, testenv.RecordOf(r))
	}
	return sent
}

func renamed(records []testenv.Record, topic string) []testenv.Record {
	records = slices.Clone(records)
	for i := range records {
		records[i].Topic = topic
	}
	return records
}

func (m mishaps) awaitWatermark(p testenv.Partition, offset int64) {
	testenv.Eventually(m, func() error {
		content, err := os.ReadFile(filepath.Join(m.kafka.Brokers[0].LogDirs[0], "replication-offset-checkpoint"))
		if err == nil && !strings.Contains(string(content), fmt.Sprintf("\n%s %d %d\n", p.Topic, p.Number, offset)) {
			return fmt.Errorf("the high watermark of %s is not yet %d", p, offset)
		}
		return err
	})
}

// offloadAndDelete waits for the three records of the topic that was written last.
func (m mishaps) offloadAndDelete(last string, topics ...string) {
	broker := m.kafka.Brokers[0]
	m.awaitWatermark(testenv.Partition{Topic: last}, 3)
	m.archive.offload(m, "--log-dir", broker.LogDirs[0], "--max-lag", "0s", "--bootstrap-server", m.kafka.Bootstrap())
	_, err := m.admin.DeleteTopics(m.Context(), topics...)
	must(m, err)
	testenv.Eventually(m, func() error {
		if slices.ContainsFunc(topics, func(topic string) bool { return broker.PartitionDir(testenv.Partition{Topic: topic}) != "" }) {
			return fmt.Errorf("the broker still has some of %v", topics)
		}
		return nil
	})
}

// deny leaves everybody all rights to a resource but one.
func (m mishaps) deny(resource *kadm.ACLBuilder, operation kadm.ACLOperation) {
	allow, deny := *resource.ResourcePatternType(kadm.ACLPatternLiteral), *resource
	for _, acl := range []*kadm.ACLBuilder{allow.Allow("User:*").Operations(kadm.OpAll), deny.Deny("User:*").Operations(operation)} {
		created, err := m.admin.CreateACLs(m.Context(), acl)
		must(m, err)
		must(m, created[0].Err)
	}
	testenv.Eventually(m, func() error {
		found, err := m.admin.DescribeACLs(m.Context(), deny.DenyHosts())
		if err == nil && len(found[0].Described) == 0 {
			return fmt.Errorf("the broker does not deny %v yet", operation)
		}
		return err
	})
}

// restore runs a step, and requires its exit status.
func (m mishaps) restore(status int, step string) outcome {
	m.Helper()
	args := append([]string{"restore"}, strings.Fields(step)...)
	if args[1] != "data" {
		args = append(args, "--bootstrap-server", m.kafka.Bootstrap())
	}
	got := run(m, m.archive.command(args...))
	if got.status != status {
		m.Errorf("want exit status %d: %s", status, got)
	}
	return got
}

func (m mishaps) requireWords(output string, words ...string) {
	m.Helper()
	for _, word := range words {
		if !strings.Contains(output, word) {
			m.Errorf("%q is missing from:\n%s", word, output)
		}
	}
}
