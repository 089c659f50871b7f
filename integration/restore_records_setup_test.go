package integration

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/tierlog/tierlog/integration/testenv"
	"github.com/tierlog/tierlog/tier"
	"github.com/tierlog/tierlog/tier/bucket/filesystem"
)

const ledgerPartitions = 3

// producing is a broker, and an archive of its topics for restore records.
type producing struct {
	mishaps
	// committed has the records that Kafka acknowledged and committed, by topic and partition.
	committed map[string][][]testenv.Record
	// saved has the offsets of the groups in "ledger".
	saved map[string]kadm.Offsets
}

// newProducing archives these topics, of which it then deletes "ledger":
//
//   - ledger: old records in every codec, between transactions that are committed, aborted and open
//   - recent: plain records, whose producer the broker does not forget
//   - strict: saved settings that would change or refuse its records
//   - table: few keys, and saved settings that compact it at once
//
// Small values of max.message.bytes make a restore take many requests.
func newProducing(m mishaps) producing {
	m.archive = newDirArchive(m)
	p := producing{mishaps: m, committed: map[string][][]testenv.Record{}, saved: map[string]kadm.Offsets{}}
	for topic, partitions := range map[string]int32{"ledger": ledgerPartitions + 1, "recent": 1, "strict": 1, "table": 1} {
		m.kafka.CreateTopic(m, topic, partitions, "retention.ms=3153600000000")
		p.committed[topic] = make([][]testenv.Record, partitions)
	}
	p.loadLedger()
	plain := m.kafka.Client(m, kgo.ProducerLinger(time.Second))
	old := time.Now().AddDate(-1, 0, 0)
	var records []*kgo.Record
	for i := range 1500 {
		for _, topic := range []string{"recent", "table"} {
			records = append(records, &kgo.Record{Topic: topic, Key: fmt.Append(nil, i%7), Value: fmt.Appendf(nil, "%0100d", i), Timestamp: m.cut.Add(time.Duration(i) * time.Millisecond)})
		}
	}
	p.keep(p.send(plain, append(records,
		&kgo.Record{Topic: "strict", Key: []byte("old"), Timestamp: old},
		&kgo.Record{Topic: "strict", Key: []byte("large"), Value: bytes.Repeat([]byte("x"), 20_000), Timestamp: old},
		&kgo.Record{Topic: "strict", Value: []byte("no key"), Timestamp: old})...))
	m.awaitWatermark(testenv.Partition{Topic: "strict"}, 3)
	m.awaitWatermark(testenv.Partition{Topic: "recent"}, 1500)
	m.awaitWatermark(testenv.Partition{Topic: "table"}, 1500)
	p.commit("auditors", "recent", 1234)
	p.commit("auditors", "table", 700)
	m.archive.offload(m, "--log-dir", m.kafka.Brokers[0].LogDirs[0], "--max-lag", "0s", "--bootstrap-server", m.kafka.Bootstrap(), "--topics", "ledger|recent|strict|table")
	p.saveConfigs("ledger", "max.message.bytes=1024")
	p.saveConfigs("recent", "max.message.bytes=512")
	p.saveConfigs("table", "max.message.bytes=1024", "cleanup.policy=compact", "internal.segment.bytes=16384", "min.cleanable.dirty.ratio=0")
	p.saveConfigs("strict", strictConfigs()...)
	p.delete("ledger")
	return p
}

func strictConfigs() []string {
	return []string{"message.timestamp.type=LogAppendTime", "message.timestamp.before.max.ms=60000", "max.message.bytes=2048", "cleanup.policy=compact"}
}

// loadLedger leaves the last partition empty.
func (p producing) loadLedger() {
	random := rand.New(rand.NewPCG(1, 2))
	some := func() []byte {
		return [][]byte{nil, {}, fmt.Append(nil, random.Int64()), bytes.Repeat([]byte("v"), 200)}[random.IntN(4)]
	}
	batch := func() (records []*kgo.Record) {
		for range testenv.Size(120, 400) {
			r := &kgo.Record{Topic: "ledger", Partition: random.Int32N(ledgerPartitions), Key: some(), Value: some(), Timestamp: time.UnixMilli(1e12 + random.Int64N(1e9))}
			for range random.IntN(3) {
				r.Headers = append(r.Headers, kgo.RecordHeader{Key: []string{"", "trace"}[random.IntN(2)], Value: some()})
			}
			if random.IntN(20) == 0 {
				r.Timestamp = time.UnixMilli(-1)
			}
			records = append(records, r)
		}
		return records
	}
	client := func(codec kgo.CompressionCodec, options ...kgo.Opt) *kgo.Client {
		return p.kafka.Client(p, append(options, kgo.ProducerBatchCompression(codec), kgo.ProducerLinger(time.Second))...)
	}
	// Without idempotence, since this broker soon forgets a producer of old records.
	var plain []*kgo.Client
	for _, codec := range []kgo.CompressionCodec{kgo.NoCompression(), kgo.GzipCompression(), kgo.SnappyCompression(), kgo.Lz4Compression()} {
		plain = append(plain, client(codec, kgo.DisableIdempotentWrite()))
	}
	transactional := client(kgo.ZstdCompression(), kgo.TransactionalID("ledger"), kgo.TransactionTimeout(10*time.Minute))
	const rounds = 8
	for round := range rounds {
		must(p, transactional.BeginTransaction())
		pending := p.send(transactional, batch()...)
		p.keep(p.send(plain[round%len(plain)], batch()...))
		if round == rounds-1 {
			break // it stays open, with committed records after its own
		}
		commit := round%3 != 1
		must(p, transactional.EndTransaction(p.Context(), kgo.TransactionEndTry(commit)))
		if commit {
			p.keep(pending)
		} else if round == 1 {
			p.saveGroup("in-aborted", func(n int32) int64 {
				return pending[slices.IndexFunc(pending, func(r testenv.Record) bool { return r.Partition == n })].Offset + 1
			})
		}
	}
	ledger := p.committed["ledger"]
	last := func(n int32) int64 { return ledger[n][len(ledger[n])-1].Offset }
	p.saveGroup("at-start", func(int32) int64 { return 0 })
	p.saveGroup("midway", func(n int32) int64 { return ledger[n][len(ledger[n])/2+int(n)].Offset })
	p.saveGroup("at-end", func(n int32) int64 { return last(n) + 1 })
	for n := range int32(ledgerPartitions) {
		p.awaitWatermark(testenv.Partition{Topic: "ledger", Number: n}, last(n)+1)
	}
}

func (p producing) send(client *kgo.Client, records ...*kgo.Record) (sent []testenv.Record) {
	p.Helper()
	must(p, client.ProduceSync(p.Context(), records...).FirstErr())
	for _, r := range records {
		sent = append(sent, testenv.RecordOf(r))
	}
	return sent
}

func (p producing) keep(records []testenv.Record) {
	for _, r := range records {
		p.committed[r.Topic][r.Partition] = append(p.committed[r.Topic][r.Partition], r)
	}
	for _, partition := range p.committed[records[0].Topic] {
		slices.SortFunc(partition, func(a, b testenv.Record) int { return int(a.Offset - b.Offset) })
	}
}

func (p producing) saveGroup(group string, offset func(partition int32) int64) {
	var offsets kadm.Offsets
	for n := range int32(ledgerPartitions) {
		offsets.AddOffset("ledger", n, offset(n), -1)
	}
	must(p, p.admin.CommitAllOffsets(p.Context(), group, offsets))
	p.saved[group] = offsets
}

func (p producing) commit(group, topic string, offset int64) {
	var offsets kadm.Offsets
	offsets.AddOffset(topic, 0, offset, -1)
	must(p, p.admin.CommitAllOffsets(p.Context(), group, offsets))
}

// groupOffset returns -1 if the group has none.
func (p producing) groupOffset(group, topic string, partition int32) int64 {
	offsets, err := p.admin.FetchOffsets(p.Context(), group)
	must(p, errors.Join(err, offsets.Error()))
	if offset, ok := offsets.Lookup(topic, partition); ok {
		return offset.At
	}
	return -1
}

// saveConfigs adds settings to a topic's snapshot, as if they had been set after its records were written.
func (p producing) saveConfigs(topic string, configs ...string) {
	b, err := filesystem.New(p.archive.location)
	must(p, err)
	stored, err := tier.Open(p.Context(), b, tier.Options{})
	must(p, err)
	defer stored.Close()
	s, err := stored.LatestSnapshot(p.Context(), topic, p.kafka.TopicID(p, topic), time.Time{})
	must(p, err)
	for _, config := range configs {
		key, value, _ := strings.Cut(config, "=")
		s.Configs[key] = value
		if _, ok := s.Effective[key]; ok {
			s.Effective[key] = value
		}
	}
	s.Time = s.Time.Add(time.Millisecond)
	must(p, stored.SaveSnapshot(p.Context(), s))
}

func (p producing) delete(topic string) {
	_, err := p.admin.DeleteTopic(p.Context(), topic)
	must(p, err)
	testenv.Eventually(p, func() error {
		if p.kafka.Brokers[0].PartitionDir(testenv.Partition{Topic: topic}) != "" {
			return fmt.Errorf("the broker still has %s", topic)
		}
		return nil
	})
}

func (p producing) command(args string) *exec.Cmd {
	return p.archive.command(append([]string{"restore", "records", "--bootstrap-server", p.kafka.Bootstrap()}, strings.Fields(args)...)...)
}

// storedBytes is the size of a topic's segments on a broker.
func storedBytes(broker *testenv.Broker, topic string) (size int64) {
	paths, _ := filepath.Glob(filepath.Join(broker.LogDirs[0], topic+"-?", "*.log"))
	for _, path := range paths {
		if info, err := os.Stat(path); err == nil {
			size += info.Size()
		}
	}
	return size
}

// suspendAt starts cmd, and suspends it once the broker has that many bytes of the topic.
func suspendAt(t testing.TB, cmd *exec.Cmd, broker *testenv.Broker, topic string, size int64) (_ *testenv.Process, resume func()) {
	t.Helper()
	process := testenv.StartProcess(t, cmd)
	for storedBytes(broker, topic) < size {
		if !process.Running() {
			t.Fatalf("%s ended early: %s", cmd, process.Output())
		}
		time.Sleep(time.Millisecond)
	}
	must(t, syscall.Kill(process.ID(), syscall.SIGSTOP))
	return process, func() { must(t, syscall.Kill(process.ID(), syscall.SIGCONT)) }
}

// readWhole returns all that Kafka has of a partition, aborted or not, and its end.
func readWhole(t testing.TB, kafka *testenv.Kafka, p testenv.Partition) (records []testenv.Record, end int64) {
	t.Helper()
	client := kafka.Client(t, kgo.FetchMaxWait(50*time.Millisecond), kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{p.Topic: {p.Number: kgo.NewOffset().AtStart()}}))
	defer client.Close()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	ends, err := kadm.NewClient(client).ListEndOffsets(ctx, p.Topic)
	must(t, errors.Join(err, ends.Error()))
	end = ends[p.Topic][p.Number].Offset
	for next := int64(0); next < end; {
		fetches := client.PollFetches(ctx)
		must(t, fetches.Err())
		for _, r := range fetches.Records() {
			records, next = append(records, testenv.RecordOf(r)), r.Offset+1
		}
	}
	return records, end
}

// renumbered is what records become when they are produced into an empty topic.
func renumbered(records []testenv.Record, topic string) []testenv.Record {
	records = renamed(records, topic)
	for i := range records {
		records[i].Offset = int64(i)
	}
	return records
}

// requireTopic checks that a topic holds exactly those records of each partition.
func (p producing) requireTopic(topic string, want ...[]testenv.Record) {
	p.Helper()
	for n, records := range want {
		partition := testenv.Partition{Topic: topic, Number: int32(n)}
		got, _ := readWhole(p, p.kafka, partition)
		testenv.SameRecords(p, partition.String(), got, renumbered(records, topic))
	}
}
