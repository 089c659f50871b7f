package integration

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tierlog/tierlog/integration/testenv"
)

// stepConsumer fetches only when it is told to, on one connection, and so stays
// where a test leaves it.
type stepConsumer struct {
	client    *kgo.Client
	partition testenv.Partition
	next      int64
	// values are those of the records read so far.
	values []string
}

func newStepConsumer(t *testing.T, addr string, p testenv.Partition) *stepConsumer {
	client, err := kgo.NewClient(kgo.SeedBrokers(addr), kgo.ConnIdleTimeout(10*time.Minute))
	must(t, err)
	t.Cleanup(client.Close)
	return &stepConsumer{client: client, partition: p}
}

// fetch reads about a batch, and returns the partition's error.
func (c *stepConsumer) fetch(t *testing.T) error {
	request, partition := kmsg.NewPtrFetchRequest(), kmsg.NewFetchRequestTopicPartition()
	partition.Partition, partition.FetchOffset, partition.PartitionMaxBytes = c.partition.Number, c.next, 1
	request.MinBytes, request.MaxWaitMillis = 1, 500
	request.Topics = []kmsg.FetchRequestTopic{{Topic: c.partition.Topic, Partitions: []kmsg.FetchRequestTopicPartition{partition}}}
	reply, err := request.RequestWith(t.Context(), c.client.SeedBrokers()[0])
	must(t, err)
	fetched, next := kgo.ProcessFetchPartition(kgo.ProcessFetchPartitionOpts{Offset: c.next}, &reply.Topics[0].Partitions[0], kgo.DefaultDecompressor(), nil)
	for _, r := range fetched.Records {
		c.values = append(c.values, string(r.Value))
	}
	c.next = next
	return fetched.Err
}

// readTo retries what a client would, and stops at the first batch that reaches end.
func (c *stepConsumer) readTo(t *testing.T, end int64) {
	t.Helper()
	testenv.Eventually(t, func() error {
		for c.next < end {
			before := c.next
			if err := c.fetch(t); c.next == before {
				return errors.Join(err, fmt.Errorf("%s is read up to %d of %d", c.partition, c.next, end))
			}
		}
		return nil
	})
}

// awaitGap requires that the consumer gets no record, and the error for a gap.
func (c *stepConsumer) awaitGap(t *testing.T) {
	t.Helper()
	position := c.next
	testenv.Eventually(t, func() error {
		err := c.fetch(t)
		if c.next != position || errors.Is(err, kerr.UnknownTopicOrPartition) {
			t.Fatalf("at offset %d of %s the consumer went on to %d, with the error %v", position, c.partition, c.next, err)
		}
		if !errors.Is(err, kerr.CorruptMessage) {
			return errors.Join(err, errors.New("the fetch has not failed at a gap"))
		}
		return nil
	})
}

func labelled(label string, from, to int) (values []string) {
	for offset := from; offset < to; offset++ {
		values = append(values, fmt.Sprint(label, " ", offset))
	}
	return values
}

func TestReadsAreNeverSilentlyShort(t *testing.T) {
	t.Parallel()
	kafka := testenv.StartKafka(t, testenv.KafkaOptions{Brokers: 2, Properties: map[string]string{
		"replica.high.watermark.checkpoint.interval.ms": "200", "log.flush.start.offset.checkpoint.interval.ms": "200",
	}})
	loser, winner, a := kafka.Brokers[0], kafka.Brokers[1], newDirArchive(t)
	admin := kafka.Admin(t)
	forked := testenv.Partition{Topic: "forked"}
	kafka.CreateTopic(t, forked.Topic, 1)
	kafka.Reassign(t, forked, loser.ID, winner.ID)
	kafka.CreateTopic(t, "partial", 3)
	for number, broker := range []int32{loser.ID, loser.ID, winner.ID} {
		kafka.Reassign(t, testenv.Partition{Topic: "partial", Number: int32(number)}, broker)
	}
	write := func(p testenv.Partition, values []string) {
		producer := kafka.Client(t)
		for batch := range slices.Chunk(values, 20) {
			var records []*kgo.Record
			for _, value := range batch {
				records = append(records, &kgo.Record{Topic: p.Topic, Partition: p.Number, Value: []byte(value)})
			}
			must(t, producer.ProduceSync(t.Context(), records...).FirstErr())
		}
	}
	// awaitReplica waits until the broker has written down that it holds so many records.
	awaitReplica := func(broker *testenv.Broker, records int) {
		testenv.Eventually(t, func() error {
			if result := run(t, consumeLogDir(broker.LogDirs[0], forked)); strings.Count(result.stdout, "\n") != records {
				return errors.New(result.String())
			}
			return nil
		})
	}
	shared, lost, won := labelled("shared", 0, 800), labelled("lost", 800, 1000), labelled("won", 800, 1100)
	for number := range int32(3) {
		write(testenv.Partition{Topic: "partial", Number: number}, []string{fmt.Sprint(number)})
	}
	write(forked, shared)
	awaitReplica(loser, 800)
	testenv.Eventually(t, func() error {
		if loser.PartitionDir(testenv.Partition{Topic: "partial", Number: 2}) != "" {
			return errors.New("broker 0 still has partial-2")
		}
		return nil
	})
	a.offload(t, "--log-dir", loser.LogDirs[0], "--max-lag", "0s", "--bootstrap-server", kafka.Bootstrap())

	t.Run("a partition that was never archived", func(t *testing.T) {
		if result := run(t, a.command("consume", "--topic", "partial")); result.status != 3 || result.stdout != "0\n1\n" || !strings.Contains(result.stderr, "partial-2: gap") {
			t.Error(result)
		}
		addr := testenv.FreeAddr(t)
		replayStart(t, replayCommand(a, addr), addr)
		consumer := newStepConsumer(t, addr, testenv.Partition{Topic: "partial", Number: 2})
		topics, err := kadm.NewClient(consumer.client).ListTopics(t.Context(), "partial")
		if err != nil || len(topics["partial"].Partitions) != 3 {
			t.Errorf("the gateway lists %v, %v", topics["partial"].Partitions.Numbers(), err)
		}
		consumer.awaitGap(t)
	})

	// Offsets below 500 are then in the archive alone, so a read begins there.
	deleted, err := admin.DeleteRecords(t.Context(), kadm.Offsets{forked.Topic: {0: {At: 500}}})
	must(t, errors.Join(err, deleted.Error()))
	awaitReplica(winner, 300)
	winner.Stop()
	write(forked, lost)
	awaitReplica(loser, 500)
	a.offload(t, "--log-dir", loser.LogDirs[0], "--max-lag", "0s")
	addr := testenv.FreeAddr(t)
	replayStart(t, replayCommand(a, addr, "--log-dir", winner.LogDirs[0]), addr)
	pastFork := newStepConsumer(t, addr, forked)
	pastFork.readTo(t, 1000)

	loser.Kill()
	winner.Start()
	kafka.ElectUnclean(t, forked, winner.ID)
	write(forked, won)
	awaitReplica(winner, 600)
	requireWinner := func(t *testing.T, got []string) {
		t.Helper()
		if want := slices.Concat(shared, won); !slices.Equal(got, want) {
			t.Errorf("read %d of %d records, and from offset 799 on %q", len(got), len(want), got[min(799, len(got)):min(802, len(got))])
		}
	}

	t.Run("before the election is archived", func(t *testing.T) {
		consumer := newStepConsumer(t, addr, forked)
		consumer.readTo(t, 1100)
		requireWinner(t, consumer.values)
		printed := succeed(t, a.consumeCommand(forked, "--log-dir", winner.LogDirs[0]))
		requireWinner(t, strings.Split(strings.TrimSpace(printed), "\n"))
	})
	t.Run("the election is archived under a consumer", func(t *testing.T) {
		consumer := newStepConsumer(t, addr, forked)
		consumer.readTo(t, 100)
		// This cuts the archive back to 800: the new records are all in the active segment.
		a.offload(t, "--log-dir", winner.LogDirs[0], "--topics", forked.Topic)
		time.Sleep(time.Second) // the age at which the gateway loads a manifest again
		consumer.readTo(t, 1100)
		requireWinner(t, consumer.values)
	})
	t.Run("a consumer that is past the fork is told", func(t *testing.T) { pastFork.awaitGap(t) })
}
