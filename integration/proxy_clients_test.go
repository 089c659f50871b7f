package integration

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/tierlog/tierlog/integration/testenv"
)

// checkAgainstKafka writes the same log to a tiered topic and to one in Kafka's own tiered storage.
func (s *proxySite) checkAgainstKafka(t *testing.T) {
	const ours, theirs, oldRounds, rounds = "by-tierlog", "by-kafka", 8, 11
	s.kafka.CreateTopic(t, ours, 2)
	s.kafka.CreateTopic(t, theirs, 2, "remote.storage.enable=true", "local.retention.ms=1000", "internal.segment.bytes=1024")
	base := time.Now().Truncate(time.Second).Add(-time.Hour)
	var ends [2]int64
	// awaitEnd keeps a transaction's marker, which is written in the background, at the same offset in both.
	awaitEnd := func() {
		testenv.Eventually(t, func() error {
			listed, err := s.admin.ListEndOffsets(t.Context(), ours, theirs)
			if listed[ours][0].Offset != ends[0] || listed[theirs][0].Offset != ends[0] {
				return errors.Join(fmt.Errorf("the logs end at %v, want %d", listed, ends[0]), err)
			}
			return nil
		})
	}
	send := func(client *kgo.Client, partition int32, at time.Time) {
		for _, topic := range []string{ours, theirs} {
			must(t, client.ProduceSync(t.Context(), &kgo.Record{Topic: topic, Partition: partition, Timestamp: at, Value: fmt.Appendf(nil, "%0100d", ends[partition])}).FirstErr())
		}
		ends[partition]++
	}
	through := kgo.SeedBrokers(s.proxy.address)
	plain := s.kafka.Client(t, through)
	lasting := kgo.TransactionTimeout(15 * time.Minute) // The last ones stay open.
	transactors := []*kgo.Client{s.kafka.Client(t, through, lasting, kgo.TransactionalID("commits")), s.kafka.Client(t, through, lasting, kgo.TransactionalID("aborts"))}
	var liveStart int64
	for round := range rounds {
		// Only times that are to come keep records on the broker. The transactions of rounds 6 to 8 span the tiers.
		at := base.Add(time.Duration(round) * time.Minute)
		if round >= oldRounds {
			at, liveStart = at.Add(90*time.Minute), cmp.Or(liveStart, ends[0])
		}
		send(plain, 0, at)
		send(plain, 1, base.Add(time.Duration(round*7%rounds)*time.Minute))
		for i, client := range transactors {
			if round%3 == 0 {
				must(t, client.BeginTransaction())
			}
			send(client, 0, at)
			if round%3 == 2 {
				must(t, client.EndTransaction(t.Context(), i == 0))
				ends[0]++
				awaitEnd()
			}
		}
	}
	s.tierWhenArchived(t, ours, "1s")
	s.offloadUntil(t, testenv.Partition{Topic: ours}, liveStart)
	s.offloadUntil(t, testenv.Partition{Topic: ours, Number: 1}, ends[1])
	testenv.Eventually(t, func() error {
		local, err := s.admin.ListLocalLogStartOffsets(t.Context(), theirs)
		if local[theirs][0].Offset < liveStart/2 || local[theirs][1].Offset < ends[1]/2 {
			return errors.Join(fmt.Errorf("the broker keeps %v", local), err)
		}
		return nil
	})

	// Kafka looks for the greatest time only on its disk, so this answer has no equal there.
	greatest, err := kadm.NewClient(plain).ListMaxTimestampOffsets(t.Context(), ours)
	if found := greatest[ours][1]; err != nil || found.Offset != 3 || found.Timestamp != base.Add(10*time.Minute).UnixMilli() {
		t.Errorf("the greatest time is at offset 3, not %+v: %v", found, err)
	}
	ask := func(address, topic string) []string {
		args := []string{address, topic}
		for _, minutes := range []time.Duration{-5, 0, 1, 2, 5, 7, 10, 99, 500} {
			args = append(args, fmt.Sprint(base.Add(minutes*time.Minute).UnixMilli()))
		}
		return strings.Split(strings.ReplaceAll(testenv.KafkaTool(t, "HistoryQuestions", args...), topic, "topic"), "\n")
	}
	got, want := ask(s.proxy.address, ours), ask(s.kafka.Bootstrap(), theirs)
	t.Logf("%d answers", len(want))
	if len(got) != len(want) || len(want) < 100 {
		t.Fatalf("the proxy gave %q\nand Kafka %q", got, want)
	}
	for i := range want {
		if got[i] != want[i] {
			t.Errorf("answer %d: the proxy says %q, and Kafka %q", i, got[i], want[i])
		}
	}
}

// checkClients has each client read the history in a group, and then what every client produces.
func (s *proxySite) checkClients(t *testing.T, history []testenv.Record) {
	const topic = "clients"
	address, p := s.proxy.address, testenv.Partition{Topic: topic}
	clients := append(kafkaClients(), kafkaClient{name: "java-consumer-protocol", start: func(t *testing.T, r replay, in *inbox) {
		in.fromProcess(t, testenv.JavaCommand(t, "FollowingConsumer", topic, "bootstrap.servers="+address, "group.id="+r.group,
			"group.protocol=consumer", "auto.offset.reset=earliest"), nextJSONRecord)
	}})
	var inboxes []*inbox
	for _, client := range clients {
		inboxes = append(inboxes, client.follow(t, replay{address: address, isolation: testenv.ReadCommitted, group: client.name, topics: map[string][]int32{topic: {0}}}))
	}
	_, err := s.admin.AlterShareGroupOffsets(t.Context(), "sharers", kadm.Offsets{topic: {0: {Topic: topic, At: historyEnd}}})
	must(t, err)
	for _, in := range inboxes {
		in.await(t, len(history))
	}

	values := []string{"java", "kcat", "kcat without acks", "franz-go", "sarama", strings.Repeat("large", 100_000)}
	for i, cmd := range []*exec.Cmd{
		testenv.JavaCommand(t, "org.apache.kafka.tools.ConsoleProducer", "--bootstrap-server", address, "--topic", topic),
		kcatCommand(t, address, "-P", "-t", topic, "-X", "transactional.id=kcat"),
		kcatCommand(t, address, "-P", "-t", topic, "-X", "acks=0"),
	} {
		cmd.Stdin = strings.NewReader(values[i] + "\n")
		succeed(t, cmd)
	}
	franz := s.kafka.Client(t, kgo.SeedBrokers(address))
	must(t, franz.ProduceSync(t.Context(), &kgo.Record{Topic: topic, Value: []byte(values[3])}, &kgo.Record{Topic: topic, Value: []byte(values[5])}).FirstErr())
	producer, err := sarama.NewSyncProducerFromClient(newSaramaClient(t, address, "", func(c *sarama.Config) { c.Producer.Return.Successes = true }))
	must(t, err)
	_, _, err = producer.SendMessage(&sarama.ProducerMessage{Topic: topic, Value: sarama.StringEncoder(values[4])})
	must(t, errors.Join(err, producer.Close()))

	direct := (kafkaClient{start: followWithFranz}).follow(t, replay{address: s.kafka.Bootstrap(), topics: map[string][]int32{topic: {0}}})
	direct.await(t, len(values))
	live := direct.records[p]
	for _, value := range values {
		if !slices.ContainsFunc(live, func(r testenv.Record) bool { return string(r.Value) == value }) {
			t.Errorf("the broker lacks %.20q", value)
		}
	}
	for _, in := range inboxes {
		in.require(t, map[testenv.Partition][]testenv.Record{p: slices.Concat(history, live)})
	}
	sharer := s.kafka.Client(t, kgo.SeedBrokers(address), kgo.ShareGroup("sharers"), kgo.ConsumeTopics(topic))
	shared := sharer.PollRecords(replayContext(t), 1)
	must(t, shared.Err())
	testenv.SameRecords(t, "a share group", []testenv.Record{testenv.RecordOf(shared.Records()[0])}, live[:1])
}

func (s *proxySite) checkStreams(t *testing.T, history []testenv.Record) {
	input, output := testenv.Partition{Topic: "streamed"}, testenv.Partition{Topic: "counts"}
	s.kafka.CreateTopic(t, output.Topic, 1)
	streams := testenv.StartProcess(t, testenv.JavaCommand(t, "CountingStreams", input.Topic, output.Topic,
		"bootstrap.servers="+s.proxy.address, "application.id=counter", "state.dir="+t.TempDir()))
	results := (kafkaClient{start: followWithFranz}).follow(t, replay{address: s.kafka.Bootstrap(), isolation: testenv.ReadCommitted, topics: map[string][]int32{output.Topic: {0}}})
	want := map[string]int{}
	awaitCounts := func(more []testenv.Record) {
		for _, r := range more {
			want[string(r.Key)]++
		}
		streams.Await(func() (err error) {
			results.mu.Lock()
			defer results.mu.Unlock()
			got := map[string]int{}
			for _, r := range results.records[output] {
				got[string(r.Key)], err = strconv.Atoi(string(r.Value))
			}
			if !maps.Equal(got, want) {
				return fmt.Errorf("the counts are %v, want %v", got, want)
			}
			return err
		})
	}
	awaitCounts(history)
	awaitCounts(s.write(t, input, 5, 0))
}
