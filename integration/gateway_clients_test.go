package integration

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/tierlog/tierlog/integration/testenv"
)

func TestRealClientsReadTheArchiveThroughTheGateway(t *testing.T) {
	t.Parallel()
	store := testenv.StartMinIO(t)
	t.Run("troubled store", func(t *testing.T) {
		t.Parallel()
		checkTroubledStore(t, store)
	})
	t.Run("fixture", func(t *testing.T) {
		t.Parallel()
		f := serveFixture(t, store)
		for _, client := range append(kafkaClients(), kafkaClient{name: "console", start: followWithConsole}) {
			for _, isolation := range isolations() {
				t.Run(client.name+"/assign/"+isolation, func(t *testing.T) { f.checkReplay(t, client, isolation, "") })
				t.Run(client.name+"/group/"+isolation, func(t *testing.T) { f.checkReplay(t, client, isolation, client.name+"-"+isolation) })
			}
		}
		t.Run("seeks", f.checkSeeks)
		t.Run("kafka-topics", f.checkTopicsTool)
		t.Run("kafka-get-offsets", f.checkOffsetsTool)
		t.Run("kafka-consumer-groups", f.checkGroupsTool)
		t.Run("producers", f.checkProducersFail)
		t.Run("streams", f.checkStreamsIsQuiet)
		t.Run("group.protocol=consumer", f.checkConsumerProtocol)
	})
}

// runningGateway is a gateway's process, and its addresses for clients and for metrics.
type runningGateway struct {
	*testenv.Process
	address, metrics string
}

// serveToClients starts a gateway with the default settings.
func serveToClients(t *testing.T, a archive) runningGateway {
	t.Helper()
	process := testenv.StartProcess(t, a.command("serve", "--listen", "127.0.0.1:0", "--metrics-listen", "127.0.0.1:0"))
	var entry struct{ Msg, Address, Metrics string }
	process.Await(func() error {
		for line := range strings.Lines(process.Output()) {
			if json.Unmarshal([]byte(line), &entry) == nil && entry.Msg == "serving" {
				return nil
			}
		}
		return errors.New("the gateway is not serving")
	})
	return runningGateway{process, entry.Address, entry.Metrics}
}

// servedFixture is a gateway to all of a fixture, active segments included.
type servedFixture struct {
	runningGateway
	partitions []fixturePartition
}

func serveFixture(t *testing.T, store *testenv.MinIO) servedFixture {
	f, a := loadWholeFixture(t, "4.1.1"), newS3Archive(t, store, "aws")
	a.offload(t, "--log-dir", f.logDir, "--max-lag", "0s")
	must(t, os.RemoveAll(f.logDir))
	return servedFixture{serveToClients(t, a), f.partitions}
}

func (f servedFixture) checkReplay(t *testing.T, client kafkaClient, isolation, group string) {
	r := replay{address: f.address, isolation: isolation, group: group, topics: map[string][]int32{}}
	want := map[testenv.Partition][]testenv.Record{}
	for _, p := range f.partitions {
		// By assign the console consumer costs a JVM for each partition, so it reads the hardest alone.
		if client.name != "console" || group != "" || p.Topic == "transactions" {
			r.topics[p.Topic], want[p.Partition] = append(r.topics[p.Topic], p.Number), p.records[isolation]
		}
	}
	client.follow(t, r).require(t, want)
}

func (f servedFixture) franzClient(t *testing.T) *kgo.Client {
	client, err := kgo.NewClient(kgo.SeedBrokers(f.address))
	must(t, err)
	t.Cleanup(client.Close)
	return client
}

func (f servedFixture) checkSeeks(t *testing.T) {
	java := testenv.StartJavaConsumer(t, f.address)
	sarama := newSaramaClient(t, f.address, testenv.ReadUncommitted)
	admin := kadm.NewClient(f.franzClient(t))
	ctx, cancel := context.WithTimeout(t.Context(), 2*clientPatience)
	defer cancel()
	for _, p := range f.partitions {
		check := func(client string, s seek, got int64) {
			t.Helper()
			if want := *cmp.Or(s.Offset, new(int64(-1))); got != want {
				t.Errorf("%s seeks %s at time %d to offset %d, want %d", client, p.Partition, s.Timestamp, got, want)
			}
		}
		for _, s := range p.seeks {
			check("Java", s, java.OffsetForTime(p.Partition, s.Timestamp))
			offset, err := sarama.GetOffset(p.Topic, p.Number, s.Timestamp)
			must(t, err)
			check("Sarama", s, offset)
			if s.Offset != nil { // kadm turns "none" into the end offset.
				listed, err := admin.ListOffsetsAfterMilli(ctx, s.Timestamp, p.Topic)
				must(t, errors.Join(err, listed.Error()))
				check("franz-go", s, listed[p.Topic][p.Number].Offset)
			}
		}
		for _, s := range sample(p.seeks, 2) {
			answer := succeed(t, kcatCommand(t, f.address, "-Q", "-X", "isolation.level=read_uncommitted",
				"-t", fmt.Sprintf("%s:%d:%d", p.Topic, p.Number, s.Timestamp)))
			var offset int64
			_, err := fmt.Sscanf(answer, fmt.Sprintf("%s [%d] offset %%d", p.Topic, p.Number), &offset)
			must(t, err)
			check("kcat", s, offset)
		}
	}
}

func (f servedFixture) tool(t *testing.T, class string, args ...string) string {
	t.Helper()
	return testenv.KafkaTool(t, "org.apache.kafka.tools."+class, append(args, "--bootstrap-server", f.address)...)
}

// requireToolLine fails unless a line of output starts with these words.
func requireToolLine(t *testing.T, output, words string) {
	t.Helper()
	if !regexp.MustCompile(`(?m)^\s*` + strings.ReplaceAll(regexp.QuoteMeta(words), " ", `\s+`) + `\b`).MatchString(output) {
		t.Fatalf("no line starts with %q in:\n%s", words, output)
	}
}

func (f servedFixture) checkTopicsTool(t *testing.T) {
	described := f.tool(t, "TopicCommand", "--describe")
	var topics []string
	for _, p := range f.partitions {
		topics = append(topics, p.Topic)
		requireToolLine(t, described, fmt.Sprintf("Topic: %s Partition: %d Leader: 0", p.Topic, p.Number))
	}
	slices.Sort(topics)
	if got, want := strings.Fields(f.tool(t, "TopicCommand", "--list")), slices.Compact(topics); !slices.Equal(got, want) {
		t.Errorf("the topics are %q, want %q", got, want)
	}
}

func (f servedFixture) checkOffsetsTool(t *testing.T) {
	earliest := f.tool(t, "GetOffsetShell", "--time", "earliest")
	latest := f.tool(t, "GetOffsetShell", "--time", "latest")
	greatest := f.tool(t, "GetOffsetShell", "--time", "max-timestamp")
	for _, p := range f.partitions {
		expect := func(output string, offset int64) {
			t.Helper()
			requireToolLine(t, output, fmt.Sprintf("%s:%d:%d", p.Topic, p.Number, offset))
		}
		records := p.records[testenv.ReadUncommitted]
		if p.Topic == "trimmed" {
			expect(earliest, records[0].Offset)
		} else {
			expect(earliest, 0)
		}
		switch {
		case len(records) == 0:
			expect(latest, 0)
		case !strings.Contains(p.Topic, "transactions"): // Those end in markers, which the records do not show.
			expect(latest, records[len(records)-1].Offset+1)
			expect(greatest, slices.MaxFunc(records, func(a, b testenv.Record) int { return cmp.Compare(a.Timestamp, b.Timestamp) }).Offset)
		}
	}
}

func (f servedFixture) checkGroupsTool(t *testing.T) {
	const group, topic = "described", "orders"
	f.partitions = slices.DeleteFunc(slices.Clone(f.partitions), func(p fixturePartition) bool { return p.Topic != topic })
	f.checkReplay(t, kafkaClient{start: followWithJava}, testenv.ReadCommitted, group)
	described := f.tool(t, "consumer.group.ConsumerGroupCommand", "--describe", "--group", group)
	for _, p := range f.partitions {
		end := len(p.records[testenv.ReadCommitted])
		requireToolLine(t, described, fmt.Sprintf("%s %s %d %d %d 0 consumer-%[1]s", group, topic, p.Number, end, end))
	}
}

// A producer that retried would outlast clientPatience: Java's goes on for two
// minutes, kcat for five, and franz-go for ever.
func (f servedFixture) checkProducersFail(t *testing.T) {
	for _, cmd := range []*exec.Cmd{
		testenv.JavaCommand(t, "org.apache.kafka.tools.ConsoleProducer", "--bootstrap-server", f.address, "--topic", "orders", "--sync"),
		kcatCommand(t, f.address, "-P", "-t", "orders"),
	} {
		cmd.Stdin = strings.NewReader("refused\n")
		start := time.Now()
		if result := run(t, cmd); result.status == 0 || !regexp.MustCompile("(?i)authoriz|policy").MatchString(result.stderr) {
			t.Errorf("the producer is not refused: %s", result)
		}
		if took := time.Since(start); took > clientPatience {
			t.Errorf("%s retried for %s before it gave up", cmd, took)
		}
	}
	ctx, cancel := context.WithTimeout(t.Context(), clientPatience)
	defer cancel()
	err := f.franzClient(t).ProduceSync(ctx, &kgo.Record{Topic: "orders"}).FirstErr()
	if refusal, ok := errors.AsType[*kerr.Error](err); !ok || refusal.Retriable {
		t.Errorf("franz-go's producer gets %v, want a final refusal", err)
	}
}
