package integration

import (
	"context"
	"encoding/binary"
	"errors"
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

const (
	drillPatience = 2 * time.Minute

	// The group has read the topic "plain" up to drillGroupOffset, which is inside a batch.
	drillGroup       = "readers"
	drillGroupOffset = 95

	// The records of "plain" are older than a broker keeps by default, so they
	// survive only under the topic's own retention.
	drillAge       = 10 * 24 * time.Hour
	drillRetention = "2592000000"
)

// drillCluster is three brokers, and the clients of a restore drill.
type drillCluster struct {
	*testenv.Kafka
	t      *testing.T
	java   *testenv.JavaConsumer
	client *kgo.Client
	admin  *kadm.Client
}

// readings are the records of each partition, by isolation level.
type readings map[testenv.Partition]map[string][]testenv.Record

// lostCluster is what the original brokers answered before they were destroyed.
type lostCluster struct {
	clusterID string
	records   readings
	ends      map[testenv.Partition]int64
	// A seek to seekTime in plain-0 found seekOffset, in the batch that begins at seekBatch.
	seekTime, seekOffset, seekBatch int64
}

func startDrillCluster(t *testing.T) *drillCluster {
	kafka := testenv.StartKafka(t, testenv.KafkaOptions{Brokers: 3, Properties: map[string]string{
		"replica.high.watermark.checkpoint.interval.ms": "300",
		"replica.fetch.backoff.ms":                      "100",
		"log.initial.task.delay.ms":                     "100",
		"log.retention.check.interval.ms":               "300",
		"log.cleaner.backoff.ms":                        "200",
		"log.cleaner.min.cleanable.ratio":               "0.01",
	}})
	client := kafka.Client(t, kgo.ProducerLinger(5*time.Millisecond))
	return &drillCluster{Kafka: kafka, t: t, java: testenv.StartJavaConsumer(t, kafka.Bootstrap()), client: client, admin: kadm.NewClient(client)}
}

// ctx bounds one request.
func (c *drillCluster) ctx() context.Context {
	ctx, cancel := context.WithTimeout(c.t.Context(), drillPatience)
	c.t.Cleanup(cancel)
	return ctx
}

// loseCluster loads a cluster, archives it to a, and destroys it.
func loseCluster(t *testing.T, a archive) lostCluster {
	c := startDrillCluster(t)
	small := fmt.Sprint("internal.segment.bytes=", liveSegmentBytes)
	c.CreateTopic(t, "plain", 2, small, "retention.ms="+drillRetention, "min.insync.replicas=2")
	c.CreateTopic(t, "compressed", 1, small)
	c.CreateTopic(t, "compacted", 1, small, "cleanup.policy=compact")
	c.CreateTopic(t, "transactions", 1, small)
	plain, transactions := testenv.Partition{Topic: "plain"}, testenv.Partition{Topic: "transactions"}
	c.loadPlain()
	c.loadCompressed()
	c.loadCompacted()
	open := c.loadTransactions()
	c.commitGroup()

	lost := lostCluster{clusterID: c.ClusterID, records: readings{}, ends: c.ends("plain", "compressed", "compacted", "transactions")}
	c.offload(a, lost.ends)

	// A restore aborts the open transaction, so the original shows what is right
	// once it has done the same. The archive does not get this marker.
	held := c.java.Read(transactions, testenv.ReadCommitted)
	must(t, open.EndTransaction(c.ctx(), kgo.TryAbort))
	lost.ends[transactions]++
	c.awaitEnd(transactions, lost.ends[transactions])
	for p := range lost.ends {
		lost.records[p] = map[string][]testenv.Record{}
		for _, isolation := range isolations() {
			lost.records[p][isolation] = c.java.Read(p, isolation)
		}
	}
	got := lost.records[transactions]
	if committed := len(got[testenv.ReadCommitted]); len(held) >= committed || committed >= len(got[testenv.ReadUncommitted]) {
		t.Fatalf("%d records precede the open transaction, %d are committed, of %d", len(held), committed, len(got[testenv.ReadUncommitted]))
	}

	bases := c.batchBases(plain)
	later := from(lost.records[plain][testenv.ReadCommitted], 155)
	lost.seekTime = later[slices.IndexFunc(later, func(r testenv.Record) bool { return !slices.Contains(bases, r.Offset) })].Timestamp - 1
	lost.seekOffset = c.java.OffsetForTime(plain, lost.seekTime)
	next, _ := slices.BinarySearch(bases, lost.seekOffset+1)
	lost.seekBatch = bases[next-1]

	c.java.Close()
	c.client.Close()
	open.Close()
	c.Destroy()
	return lost
}

// send produces records with acks=all, and returns them with their offsets.
func (c *drillCluster) send(client *kgo.Client, records ...*kgo.Record) (sent []testenv.Record) {
	c.t.Helper()
	must(c.t, client.ProduceSync(c.ctx(), records...).FirstErr())
	for _, r := range records {
		sent = append(sent, testenv.RecordOf(r))
	}
	return sent
}

// loadPlain changes the leaders half-way, so that the batches carry epochs
// which a new cluster has not reached.
func (c *drillCluster) loadPlain() {
	start := time.Now().Add(-drillAge)
	for number := range int32(2) {
		p := testenv.Partition{Topic: "plain", Number: number}
		next := batches(p, func(n int, r *kgo.Record) { r.Timestamp = start.Add(time.Duration(n) * time.Second) })
		for i := range 30 {
			if i == 5 {
				for range 2 {
					c.changeLeader(p)
				}
			}
			c.send(c.client, next()...)
		}
	}
}

func (c *drillCluster) loadCompressed() {
	next := batches(testenv.Partition{Topic: "compressed"}, nil)
	for _, codec := range []kgo.CompressionCodec{kgo.GzipCompression(), kgo.SnappyCompression(), kgo.Lz4Compression(), kgo.ZstdCompression()} {
		client := c.Client(c.t, kgo.ProducerBatchCompression(codec), kgo.ProducerLinger(5*time.Millisecond))
		for range 5 {
			c.send(client, next()...)
		}
		client.Close()
	}
}

// loadCompacted leaves nothing more to clean, so that every later read must agree.
func (c *drillCluster) loadCompacted() {
	p := testenv.Partition{Topic: "compacted"}
	next := batches(p, func(n int, r *kgo.Record) {
		if n%11 == 0 {
			r.Value = nil
		}
	})
	for range 20 {
		c.send(c.client, next()...)
	}
	var active int64
	for i := range 2 { // Two of these do not fit in one segment.
		filler := &kgo.Record{Topic: p.Topic, Key: fmt.Append(nil, "filler-", i), Value: make([]byte, liveSegmentBytes/2)}
		active = c.send(c.client, filler)[0].Offset
	}
	c.awaitCheckpoints("cleaner-offset-checkpoint", p, active)
}

// loadTransactions returns a producer whose transaction is open, with committed ones after it.
func (c *drillCluster) loadTransactions() *kgo.Client {
	p := testenv.Partition{Topic: "transactions"}
	next := batches(p, nil)
	begin := func(client *kgo.Client) (end int64) {
		must(c.t, client.BeginTransaction())
		c.send(client, next()...)
		return endOf(c.send(client, next()...))
	}
	producer := func(id string) *kgo.Client {
		return c.Client(c.t, kgo.TransactionalID(id), kgo.TransactionTimeout(10*time.Minute), kgo.ProducerLinger(5*time.Millisecond))
	}
	open, busy := producer("open"), producer("busy")
	defer busy.Close()
	for i, outcome := range []kgo.TransactionEndTry{kgo.TryCommit, kgo.TryAbort, kgo.TryCommit, kgo.TryAbort, kgo.TryCommit} {
		if i == 3 {
			begin(open)
		}
		end := begin(busy)
		must(c.t, busy.EndTransaction(c.ctx(), outcome))
		c.awaitEnd(p, end+1)
	}
	return open
}

// readAsGroup joins the group, and reads each partition of "plain" as far as
// offset. It returns the first and the last record of each.
func (c *drillCluster) readAsGroup(offset int64) (member *kgo.Client, firsts, lasts [2]*kgo.Record) {
	c.t.Helper()
	member = c.Client(c.t, kgo.ConsumerGroup(drillGroup), kgo.ConsumeTopics("plain"), kgo.DisableAutoCommit(), kgo.FetchMaxWait(100*time.Millisecond))
	for ctx := c.ctx(); lasts[0] == nil || lasts[1] == nil; {
		fetches := member.PollFetches(ctx)
		must(c.t, fetches.Err())
		for r := range fetches.RecordsAll() {
			if firsts[r.Partition] == nil {
				firsts[r.Partition] = r
			}
			if lasts[r.Partition] == nil && r.Offset >= offset {
				lasts[r.Partition] = r
			}
		}
	}
	return member, firsts, lasts
}

func (c *drillCluster) commitGroup() {
	member, _, lasts := c.readAsGroup(drillGroupOffset - 1)
	defer member.Close()
	must(c.t, member.CommitRecords(c.ctx(), lasts[:]...))
}

// offload archives all that is below ends, from every broker.
func (c *drillCluster) offload(a archive, ends map[testenv.Partition]int64) {
	c.t.Helper()
	for p, end := range ends {
		c.awaitCheckpoints("replication-offset-checkpoint", p, end)
	}
	for _, broker := range c.Brokers {
		a.offload(c.t, "--broker-config", broker.Config, "--max-lag", "0s", "--bootstrap-server", c.Bootstrap())
	}
}

// awaitCheckpoints waits until every broker's checkpoint file has offset for p.
func (c *drillCluster) awaitCheckpoints(file string, p testenv.Partition, offset int64) {
	c.t.Helper()
	for _, broker := range c.Brokers {
		testenv.Eventually(c.t, func() error {
			content, err := os.ReadFile(filepath.Join(broker.LogDirs[0], file))
			if err == nil && !strings.Contains(string(content), fmt.Sprintf("\n%s %d %d\n", p.Topic, p.Number, offset)) {
				return fmt.Errorf("broker %d's %s does not have %s at %d:\n%s", broker.ID, file, p, offset, content)
			}
			return err
		})
	}
}

// ends returns the high watermarks.
func (c *drillCluster) ends(topics ...string) map[testenv.Partition]int64 {
	c.t.Helper()
	ends := map[testenv.Partition]int64{}
	testenv.Eventually(c.t, func() error {
		listed, err := c.admin.ListEndOffsets(c.ctx(), topics...)
		listed.Each(func(o kadm.ListedOffset) { ends[testenv.Partition{Topic: o.Topic, Number: o.Partition}] = o.Offset })
		return errors.Join(err, listed.Error())
	})
	return ends
}

func (c *drillCluster) awaitEnd(p testenv.Partition, want int64) {
	c.t.Helper()
	testenv.Eventually(c.t, func() error {
		if got := c.ends(p.Topic)[p]; got != want {
			return fmt.Errorf("%s ends at %d, want %d", p, got, want)
		}
		return nil
	})
}

// awaitInSync waits until p has a leader and three replicas in sync, and returns the leader.
func (c *drillCluster) awaitInSync(p testenv.Partition) (leader int32) {
	c.t.Helper()
	testenv.Eventually(c.t, func() error {
		topics, err := c.admin.ListTopics(c.ctx(), p.Topic)
		d := topics[p.Topic].Partitions[p.Number]
		leader = d.Leader
		if err == nil && (leader < 0 || len(d.ISR) != 3) {
			return fmt.Errorf("%s is led by %d, with %v in sync", p, leader, d.ISR)
		}
		return err
	})
	return leader
}

// changeLeader hands p to the next broker.
func (c *drillCluster) changeLeader(p testenv.Partition) {
	c.t.Helper()
	old := c.awaitInSync(p)
	c.Reassign(c.t, p, (old+1)%3, (old+2)%3, old)
}

// batchBases returns the base offset of each batch of p on the first broker's disk.
func (c *drillCluster) batchBases(p testenv.Partition) (bases []int64) {
	for _, file := range segmentFiles(c.t, c.Brokers[0].PartitionDir(p)) {
		log, err := os.ReadFile(file)
		must(c.t, err)
		for ; len(log) > 0; log = log[12+binary.BigEndian.Uint32(log[8:]):] {
			bases = append(bases, int64(binary.BigEndian.Uint64(log)))
		}
	}
	return bases
}
