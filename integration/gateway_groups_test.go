package integration

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tierlog/tierlog/integration/testenv"
)

const (
	replayPatience = time.Minute
	replayGroup    = "backfill"
	replayTopic    = "orders"
)

func TestGatewayGroupSkipsNothingWhenAMemberAndTheGatewayDie(t *testing.T) {
	t.Parallel()
	const partitions, each = 4, 100
	a, dir := newS3Archive(t, testenv.StartMinIO(t), "aws"), t.TempDir()
	for p := range int32(partitions) {
		var lines strings.Builder
		for offset := range int64(each) {
			fmt.Fprintln(&lines, replayValue(p, offset))
		}
		produce := tierlog(nil, "produce", "--log-dir", dir, "--topic", replayTopic, "--partition", fmt.Sprint(p))
		produce.Stdin = strings.NewReader(lines.String())
		succeed(t, produce)
	}
	a.offload(t, "--log-dir", dir, "--max-lag", "0s")
	addr := testenv.FreeAddr(t)
	gateway := replayStart(t, replayCommand(a, addr), addr)

	done := replayLedger{}
	doomed, survivor := replayJoin(t, addr), replayJoin(t, addr)
	gateway.Await(func() error {
		one, other := doomed.partitions(), survivor.partitions()
		if all := slices.Sorted(slices.Values(slices.Concat(one, other))); len(one) != 2 || !slices.Equal(all, []int32{0, 1, 2, 3}) {
			return fmt.Errorf("the members own %v and %v, want half each", one, other)
		}
		return nil
	})
	doomed.work(done, 30)
	survivor.work(done, 30)

	// It takes these records to its grave, neither processed nor committed.
	testenv.Eventually(t, func() error {
		if len(doomed.poll(20)) == 0 {
			return errors.New("no records")
		}
		return nil
	})
	doomed.die()
	gateway.Await(func() error {
		if owned := survivor.partitions(); len(owned) != partitions {
			return fmt.Errorf("the survivor owns only %v", owned)
		}
		return nil
	})
	survivor.work(done, 130)
	done.requireOnce(t, done.ends())

	committed := done.ends()
	gateway.Kill()
	gateway = replayStart(t, replayCommand(a, addr), addr)
	if got := replayCommitted(t, addr); !maps.Equal(got, committed) {
		t.Fatalf("after the restart the group's offsets are %v, want %v", got, committed)
	}

	// What it polls before it has joined again cannot be committed, and may come twice.
	want := map[int32]int64{0: each, 1: each, 2: each, 3: each}
	var processed []*kgo.Record
	gateway.Await(func() error {
		records := survivor.poll(50)
		done.add(t, records)
		// A commit that falls into a rebalance is refused, so it is made again.
		processed = append(processed, records...)
		err := survivor.commit(processed)
		if got := replayCommitted(t, addr); !maps.Equal(got, want) {
			return errors.Join(fmt.Errorf("the group has committed %v, want %v", got, want), err)
		}
		return nil
	})
	for p := range int32(partitions) {
		for offset := range int64(each) {
			if n := done[p][offset]; n == 0 || (n > 1 && offset < committed[p]) {
				t.Fatalf("offset %d of partition %d was processed %d times; %d was committed before the restart", offset, p, n, committed[p])
			}
		}
	}
}

func TestGatewayBesideABroker(t *testing.T) {
	t.Parallel()
	const partitions = 3
	kafka := testenv.StartKafka(t, testenv.KafkaOptions{})
	broker, producer, a := kafka.Brokers[0], kafka.Client(t), newDirArchive(t)
	kafka.CreateTopic(t, replayTopic, partitions)
	ends := map[int32]int64{}
	write := func(t *testing.T, count int) {
		var records []*kgo.Record
		for p := range int32(partitions) {
			for range count {
				records = append(records, &kgo.Record{Topic: replayTopic, Partition: p, Value: []byte(replayValue(p, ends[p]))})
				ends[p]++
			}
		}
		must(t, producer.ProduceSync(replayContext(t), records...).FirstErr())
	}
	write(t, 40)
	testenv.Eventually(t, func() error {
		a.offload(t, "--broker-config", broker.Config, "--max-lag", "0s")
		for p := range int32(partitions) {
			if n := len(a.consume(t, testenv.Partition{Topic: replayTopic, Number: p}, testenv.ReadCommitted)); n != 40 {
				return fmt.Errorf("partition %d has %d records in the archive", p, n)
			}
		}
		return nil
	})
	write(t, 10) // From here on, nothing is archived.

	t.Run("a group that is handed over sees each record once", func(t *testing.T) {
		addr := testenv.FreeAddr(t)
		gateway := replayStart(t, replayCommand(a, addr), addr)
		done := replayLedger{}
		member := replayJoin(t, addr)
		member.work(done, 100) // more than two partitions hold, and less than all three
		member.client.Close()
		if status := gateway.Stop(); status != 0 {
			t.Fatalf("the gateway stopped with exit status %d", status)
		}

		file := filepath.Join(t.TempDir(), "offsets.csv")
		must(t, os.WriteFile(file, []byte(succeed(t, a.command("export-offsets", "--group", replayGroup, "--bootstrap-server", broker.Addr))), 0o644))
		succeed(t, testenv.JavaCommand(t, "org.apache.kafka.tools.consumer.group.ConsumerGroupCommand",
			"--bootstrap-server", broker.Addr, "--group", replayGroup, "--reset-offsets", "--from-file", file, "--execute"))
		if got := replayCommitted(t, broker.Addr); !maps.Equal(got, done.ends()) {
			t.Fatalf("the broker has the offsets %v, want %v", got, done.ends())
		}
		replayJoin(t, broker.Addr).work(done, partitions*50-100)
		done.requireOnce(t, ends)
	})

	t.Run("the local tail and a new topic appear without a restart", func(t *testing.T) {
		addr := testenv.FreeAddr(t)
		replayStart(t, replayCommand(a, addr, "--log-dir", broker.LogDirs[0]), addr)
		done := replayLedger{}
		member := replayJoin(t, addr, kgo.ConsumerGroup("tail"))
		member.work(done, partitions*50)
		write(t, 5)
		member.work(done, partitions*5)
		done.requireOnce(t, ends)

		// This consumer has been told that there is no such topic before there is one.
		late := replayJoin(t, addr, kgo.ConsumerGroup("late"), kgo.ConsumeTopics("refunds"))
		if known, err := kadm.NewClient(late.client).ListTopics(replayContext(t), "refunds"); err != nil || known.Has("refunds") {
			t.Fatalf("before the topic is made: %v, %v", known, err)
		}
		kafka.CreateTopic(t, "refunds", 1)
		must(t, producer.ProduceSync(replayContext(t), &kgo.Record{Topic: "refunds", Value: []byte(replayValue(0, 0))}).FirstErr())
		refunds := replayLedger{}
		late.work(refunds, 1)
		refunds.requireOnce(t, map[int32]int64{0: 1})
	})

	t.Run("offsets that the broker would move are reported", func(t *testing.T) {
		addr := testenv.FreeAddr(t)
		replayStart(t, replayCommand(a, addr), addr)
		admin, err := kadm.NewOptClient(kgo.SeedBrokers(addr))
		must(t, err)
		defer admin.Close()
		var offsets, trim kadm.Offsets
		offsets.AddOffset(replayTopic, 0, 3, -1)
		offsets.AddOffset(replayTopic, 1, 1000, -1)
		must(t, admin.CommitAllOffsets(replayContext(t), "behind", offsets))
		trim.AddOffset(replayTopic, 0, 10, -1)
		_, err = kafka.Admin(t).DeleteRecords(replayContext(t), trim)
		must(t, err)
		result := run(t, a.command("export-offsets", "--group", "behind", "--bootstrap-server", broker.Addr))
		for _, want := range []string{"skip offsets 3-9", "orders-1 is at offset 1000", "orders-2 has no committed offset"} {
			if result.status != 3 || !strings.Contains(result.stderr, want) {
				t.Errorf("want %q in %s", want, result)
			}
		}
		if result := run(t, a.command("export-offsets", "--group", "behind", "--bootstrap-server", addr)); result.status != 2 {
			t.Errorf("the gateway is taken for the cluster: %s", result)
		}
		deleted, err := admin.DeleteGroup(replayContext(t), "behind")
		must(t, errors.Join(err, deleted.Err))
		if result := run(t, a.command("export-offsets", "--group", "behind")); result.status != 1 {
			t.Errorf("a deleted group is exported: %s", result)
		}
	})

	t.Run("a topic that is made again is served without waiting for the next snapshot", func(t *testing.T) {
		const topic = "again"
		a, addr := newDirArchive(t), testenv.FreeAddr(t)
		kafka.CreateTopic(t, topic, 1)
		sidecar := testenv.StartProcess(t, a.command("sidecar", "--broker-config", broker.Config, "--bootstrap-server", broker.Addr,
			"--topics", topic, "--interval", "200ms", "--metrics-listen", "off"))
		replayStart(t, replayCommand(a, addr), addr)
		hasPartitions := func(want int) func() error {
			return func() error {
				resp, err := askRaw[*kmsg.MetadataResponse](dialRaw(t, addr), &kmsg.MetadataRequest{Version: 1})
				if err == nil && (len(resp.Topics) != 1 || len(resp.Topics[0].Partitions) != want) {
					err = fmt.Errorf("the gateway has %+v", resp.Topics)
				}
				return err
			}
		}
		sidecar.Await(hasPartitions(1))
		_, err := kafka.Admin(t).DeleteTopic(t.Context(), topic)
		must(t, err)
		kafka.CreateTopic(t, topic, 2)
		sidecar.Await(hasPartitions(2))
	})

	if testenv.Size(false, true) { // It keeps the machine busy for long.
		t.Run("MirrorMaker copies a compacted topic as one", func(t *testing.T) { checkMirrorMaker(t, kafka) })
	}
}

func replayValue(partition int32, offset int64) string {
	return fmt.Sprintf("record %d of partition %d", offset, partition)
}

func replayContext(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), replayPatience)
	t.Cleanup(cancel)
	return ctx
}

func replayCommand(a archive, addr string, args ...string) *exec.Cmd {
	return a.command(append([]string{"serve", "--listen", addr, "--metrics-listen", "off"}, args...)...)
}

// replayStart starts cmd, and waits until it listens on addr.
func replayStart(t testing.TB, cmd *exec.Cmd, addr string) *testenv.Process {
	t.Helper()
	gateway := testenv.StartProcess(t, cmd)
	gateway.Await(func() error {
		conn, err := net.DialTimeout("tcp", addr, time.Second)
		if err != nil {
			return err
		}
		return conn.Close()
	})
	return gateway
}

// replayCommitted asks the server at addr for the offsets of replayGroup.
func replayCommitted(t *testing.T, addr string) map[int32]int64 {
	t.Helper()
	admin, err := kadm.NewOptClient(kgo.SeedBrokers(addr))
	must(t, err)
	defer admin.Close()
	answers, err := admin.FetchOffsets(replayContext(t), replayGroup)
	must(t, errors.Join(err, answers.Error()))
	offsets := map[int32]int64{}
	for p, answer := range answers[replayTopic] {
		offsets[p] = answer.At
	}
	return offsets
}

// replayLedger counts how often each offset of each partition was processed.
type replayLedger map[int32]map[int64]int

func (l replayLedger) add(t *testing.T, records []*kgo.Record) {
	t.Helper()
	for _, r := range records {
		if string(r.Value) != replayValue(r.Partition, r.Offset) {
			t.Fatalf("offset %d of partition %d holds %q", r.Offset, r.Partition, r.Value)
		}
		if l[r.Partition] == nil {
			l[r.Partition] = map[int64]int{}
		}
		l[r.Partition][r.Offset]++
	}
}

// ends returns the offset after the last one processed, for each partition.
func (l replayLedger) ends() map[int32]int64 {
	ends := map[int32]int64{}
	for p, counts := range l {
		ends[p] = slices.Max(slices.Collect(maps.Keys(counts))) + 1
	}
	return ends
}

func (l replayLedger) requireOnce(t *testing.T, ends map[int32]int64) {
	t.Helper()
	if got := l.ends(); !maps.Equal(got, ends) {
		t.Fatalf("the group has read up to %v, want %v", got, ends)
	}
	for p, end := range ends {
		for offset := range end {
			if n := l[p][offset]; n != 1 {
				t.Fatalf("offset %d of partition %d was processed %d times", offset, p, n)
			}
		}
	}
}

// replayMember is a member of a group that commits only what it has processed.
type replayMember struct {
	t      *testing.T
	client *kgo.Client

	mu    sync.Mutex
	owned map[int32]bool
	conns []net.Conn
	dead  bool
}

func replayJoin(t *testing.T, addr string, options ...kgo.Opt) *replayMember {
	t.Helper()
	m := &replayMember{t: t, owned: map[int32]bool{}}
	var err error
	m.client, err = kgo.NewClient(append([]kgo.Opt{
		kgo.SeedBrokers(addr), kgo.Dialer(m.dial), kgo.ConsumerGroup(replayGroup), kgo.ConsumeTopics(replayTopic),
		kgo.DisableAutoCommit(), kgo.SessionTimeout(6 * time.Second), kgo.HeartbeatInterval(200 * time.Millisecond),
		kgo.RebalanceTimeout(10 * time.Second), kgo.FetchMaxWait(200 * time.Millisecond), kgo.MetadataMinAge(100 * time.Millisecond),
		kgo.MetadataMaxAge(time.Second), kgo.RetryTimeout(5 * time.Second),
		kgo.OnPartitionsAssigned(func(_ context.Context, _ *kgo.Client, given map[string][]int32) { m.own(given, true) }),
		kgo.OnPartitionsRevoked(func(_ context.Context, _ *kgo.Client, taken map[string][]int32) { m.own(taken, false) }),
		kgo.OnPartitionsLost(func(_ context.Context, _ *kgo.Client, taken map[string][]int32) { m.own(taken, false) }),
		kgo.WithContext(t.Context()),
	}, options...)...)
	must(t, err)
	t.Cleanup(m.client.Close)
	return m
}

func (m *replayMember) dial(ctx context.Context, network, addr string) (net.Conn, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.dead {
		return nil, errors.New("this member is dead")
	}
	conn, err := new(net.Dialer).DialContext(ctx, network, addr)
	if err == nil {
		m.conns = append(m.conns, conn)
	}
	return conn, err
}

// die cuts the member off for good, so that it cannot leave the group.
func (m *replayMember) die() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.dead = true
	for _, conn := range m.conns {
		_ = conn.Close()
	}
}

func (m *replayMember) own(partitions map[string][]int32, owns bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, p := range partitions[replayTopic] {
		m.owned[p] = owns
		if !owns {
			delete(m.owned, p)
		}
	}
}

func (m *replayMember) partitions() []int32 {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Sorted(maps.Keys(m.owned))
}

// poll returns up to limit records, or none after a short wait.
func (m *replayMember) poll(limit int) []*kgo.Record {
	ctx, cancel := context.WithTimeout(m.t.Context(), 200*time.Millisecond)
	defer cancel()
	fetches := m.client.PollRecords(ctx, limit)
	fetches.EachError(func(_ string, p int32, err error) {
		if !errors.Is(err, context.DeadlineExceeded) {
			m.t.Logf("polling partition %d: %v", p, err)
		}
	})
	return fetches.Records()
}

func (m *replayMember) commit(records []*kgo.Record) error {
	if len(records) == 0 {
		return nil
	}
	return m.client.CommitRecords(replayContext(m.t), records...)
}

// work processes and commits exactly count records.
func (m *replayMember) work(done replayLedger, count int) {
	m.t.Helper()
	testenv.Eventually(m.t, func() error {
		records := m.poll(count)
		done.add(m.t, records)
		must(m.t, m.commit(records))
		count -= len(records)
		if count > 0 {
			return fmt.Errorf("%d records have not come; the group has read up to %v", count, done.ends())
		}
		return nil
	})
}
