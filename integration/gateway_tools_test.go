package integration

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/tierlog/tierlog/engine"
	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/integration/testenv"
)

// requests returns how many requests of one kind the gateway has had.
func (g runningGateway) requests(t *testing.T, api string) int {
	t.Helper()
	page, err := http.Get("http://" + g.metrics + "/metrics")
	must(t, err)
	defer page.Body.Close()
	text, err := io.ReadAll(page.Body)
	must(t, err)
	n, err := strconv.Atoi(string(regexp.MustCompile(`requests_total\{api="` + api + `"\} (\d+)`).FindSubmatch(text)[1]))
	must(t, err)
	return n
}

// checkStreamsIsQuiet runs a program that reads, and whose Java producer stays idle.
func (f servedFixture) checkStreamsIsQuiet(t *testing.T) {
	want, before := 0, f.requests(t, "InitProducerID")
	for _, p := range f.partitions {
		if p.Topic == "orders" {
			want += len(p.records[testenv.ReadUncommitted])
		}
	}
	streams := testenv.StartProcess(t, testenv.JavaCommand(t, "PrintingStreams", "orders",
		"bootstrap.servers="+f.address, "application.id=quiet", "state.dir="+t.TempDir()))
	streams.Await(func() error {
		if got := strings.Count(streams.Output(), "streamed a record"); got != want {
			return fmt.Errorf("%d of %d records were streamed", got, want)
		}
		return nil
	})
	if asked := f.requests(t, "InitProducerID") - before; asked != 1 {
		t.Errorf("an idle producer asked for its id %d times", asked)
	}
	if logged := regexp.MustCompile(`read-only.*"clientId":"quiet-`).FindAllString(f.Output(), -1); len(logged) != 1 {
		t.Errorf("the reason was logged %d times", len(logged))
	}
}

// checkConsumerProtocol requires each client to say that the protocol is not supported, or to do without it.
func (f servedFixture) checkConsumerProtocol(t *testing.T) {
	for _, cmd := range []*exec.Cmd{
		kcatCommand(t, f.address, "-X", "group.protocol=consumer", "-G", "modern", "orders"),
		testenv.JavaCommand(t, "FollowingConsumer", "orders", "bootstrap.servers="+f.address, "group.id=modern", "group.protocol=consumer"),
	} {
		client := testenv.StartProcess(t, cmd)
		stuck := time.AfterFunc(clientPatience, client.Kill)
		if status := client.Wait(); !stuck.Stop() || status == 0 || !regexp.MustCompile("(?i)not support|unsupported").MatchString(client.Output()) {
			t.Errorf("%s: exit status %d\n%s", cmd, status, client.Output())
		}
	}
	client, err := kgo.NewClient(kgo.SeedBrokers(f.address), kgo.ConsumerGroup("modern"), kgo.ConsumeTopics("orders"), kgo.ServerSideBalancer())
	must(t, err)
	defer client.Close()
	must(t, client.PollRecords(replayContext(t), 1).Err())
}

func TestEveryClientTellsItsApplicationOfAGap(t *testing.T) {
	t.Parallel()
	a, p := newDirArchive(t), testenv.Partition{Topic: "orders"}
	dir := t.TempDir()
	for _, lostBelow := range []int64{0, 4} { // Offsets 2 and 3 are deleted before they are archived.
		log, err := engine.Open(t.Context(), dir, p.Topic, 0, engine.Options{SegmentBytes: 100})
		must(t, err)
		for range 2 + lostBelow {
			_, err := log.Append(t.Context(), record.Record{Timestamp: 1, Value: []byte("value")})
			must(t, err)
		}
		must(t, errors.Join(log.DeleteBefore(t.Context(), lostBelow), log.Close()))
		run(t, a.command("offload", "--log-dir", dir, "--max-lag", "0s"))
	}
	r := replay{address: serveToClients(t, a).address, isolation: testenv.ReadCommitted, topics: map[string][]int32{p.Topic: {0}}}
	// Sarama's is a channel of errors, and the others stop at their first.
	consumer, err := sarama.NewConsumerFromClient(newSaramaClient(t, r.address, r.isolation, func(c *sarama.Config) { c.Consumer.Return.Errors = true }))
	must(t, err)
	partition, err := consumer.ConsumePartition(p.Topic, 0, 2)
	must(t, err)
	defer partition.AsyncClose()
	select {
	case err := <-partition.Errors():
		if !errors.Is(err, sarama.ErrInvalidMessage) {
			t.Errorf("Sarama reports %v", err)
		}
	case <-time.After(clientPatience):
		t.Error("Sarama reports nothing")
	}
	for _, client := range kafkaClients()[:3] {
		in := client.follow(t, r)
		testenv.Eventually(t, func() error {
			if count, err := in.progress(); count != 2 || err == nil {
				return errors.Join(fmt.Errorf("%s has %d records, and must then report an error", client.name, count), err)
			}
			return nil
		})
	}
}

// checkMirrorMaker copies a compacted topic from its archive to the broker, under the name history.NAME,
// with the settings of docs/serve.md.
func checkMirrorMaker(t *testing.T, kafka *testenv.Kafka) {
	const topic, records = "prices", 5
	kafka.CreateTopic(t, topic, 1, "cleanup.policy=compact", "retention.ms=86400000")
	for n := range records {
		must(t, kafka.Client(t).ProduceSync(replayContext(t), &kgo.Record{Topic: topic, Key: fmt.Append(nil, n)}).FirstErr())
	}
	a := newDirArchive(t)
	testenv.Eventually(t, func() error {
		a.offload(t, "--broker-config", kafka.Brokers[0].Config, "--bootstrap-server", kafka.Bootstrap(), "--topics", topic, "--max-lag", "0s")
		if n := len(a.consume(t, testenv.Partition{Topic: topic}, testenv.ReadCommitted)); n != records {
			return fmt.Errorf("%d records are archived", n)
		}
		return nil
	})
	gateway := serveToClients(t, a)

	manual, err := os.ReadFile(filepath.Join(testenv.Root(t), "docs", "serve.md"))
	must(t, err)
	settings := regexp.MustCompile("(?s)```properties\n(clusters = .*?)```").FindSubmatch(manual)[1]
	file := filepath.Join(t.TempDir(), "mm2.properties")
	must(t, os.WriteFile(file, []byte(strings.NewReplacer("127.0.0.1:9192", gateway.address, "localhost:9092", kafka.Bootstrap()).Replace(string(settings))+`
history->live.topics = `+topic+`
replication.factor = 1
checkpoints.topic.replication.factor = 1
offset-syncs.topic.replication.factor = 1
config.storage.replication.factor = 1
offset.storage.replication.factor = 1
status.storage.replication.factor = 1
offset.storage.partitions = 1
status.storage.partitions = 1
plugin.discovery = service_load
`), 0o644))
	mirror := testenv.StartProcess(t, testenv.MirrorMakerCommand(t, file, "--clusters", "live"))
	defer mirror.Kill()
	admin, copied := kafka.Admin(t), "history."+topic
	mirror.Await(func() error {
		ends, err := admin.ListEndOffsets(replayContext(t), copied)
		if end, _ := ends.Lookup(copied, 0); end.Offset != records {
			return errors.Join(fmt.Errorf("the copy ends at offset %d", end.Offset), err)
		}
		return nil
	})
	described, err := admin.DescribeTopicConfigs(replayContext(t), copied)
	must(t, err)
	configs := map[string]string{}
	for _, config := range described[0].Configs {
		configs[config.Key] = config.MaybeValue()
	}
	if configs["cleanup.policy"] != "compact" || configs["retention.ms"] != "86400000" {
		t.Errorf("the copy has cleanup.policy=%s and retention.ms=%s", configs["cleanup.policy"], configs["retention.ms"])
	}
	if asked := gateway.requests(t, "InitProducerID"); asked > 2 {
		t.Errorf("MirrorMaker asked for a producer id %d times", asked)
	}
}
