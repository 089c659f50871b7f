package integration

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/tierlog/tierlog/integration/testenv"
)

const (
	// clientPatience is how long a client may go without a record.
	clientPatience = time.Minute
	// clientFetchWait is every client's fetch.max.wait.ms.
	clientFetchWait = 100 * time.Millisecond
)

// replay is a read of whole topics from their start.
type replay struct {
	address   string
	isolation string
	group     string             // empty to assign the partitions
	topics    map[string][]int32 // with their partitions
}

func (r replay) topicNames() []string { return slices.Sorted(maps.Keys(r.topics)) }

// resetPolicy is auto.offset.reset. Only a new group needs one, to find its start.
func (r replay) resetPolicy(never string) string {
	if r.group != "" {
		return "earliest"
	}
	return never
}

// kafkaClient is a consumer that follows a replay until the test ends.
type kafkaClient struct {
	name  string
	start func(*testing.T, replay, *inbox)
	// shows, if set, turns a record into what this client can tell of it.
	shows func(testenv.Record) testenv.Record
}

func kafkaClients() []kafkaClient {
	return []kafkaClient{
		{name: "java", start: followWithJava},
		{name: "kcat", start: followWithKcat, shows: asKcatShows},
		{name: "franz-go", start: followWithFranz},
		{name: "sarama", start: followWithSarama},
	}
}

// inbox collects what a client delivers, and why it gave up.
type inbox struct {
	mu      sync.Mutex
	records map[testenv.Partition][]testenv.Record
	count   int
	err     error
	shows   func(testenv.Record) testenv.Record
}

func (c kafkaClient) follow(t *testing.T, r replay) *inbox {
	in := &inbox{records: map[testenv.Partition][]testenv.Record{}, shows: c.shows}
	c.start(t, r, in)
	return in
}

func (in *inbox) add(r testenv.Record) {
	in.mu.Lock()
	defer in.mu.Unlock()
	p := testenv.Partition{Topic: r.Topic, Number: r.Partition}
	in.records[p] = append(in.records[p], r)
	in.count++
}

func (in *inbox) fail(err error) {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.err = errors.Join(in.err, err)
}

func (in *inbox) progress() (int, error) {
	in.mu.Lock()
	defer in.mu.Unlock()
	return in.count, in.err
}

// await returns once there are n records, and says how many there are.
func (in *inbox) await(t *testing.T, n int) int {
	t.Helper()
	for last, moved := 0, time.Now(); ; time.Sleep(20 * time.Millisecond) {
		count, err := in.progress()
		switch {
		case err != nil:
			t.Fatalf("the client gave up after %d of %d records: %v", count, n, err)
		case count >= n:
			return count
		case count > last:
			last, moved = count, time.Now()
		case time.Since(moved) > clientPatience:
			t.Fatalf("the client is stuck at %d of %d records", count, n)
		}
	}
}

// require fails unless the client delivers these records, each once, and no others.
func (in *inbox) require(t *testing.T, want map[testenv.Partition][]testenv.Record) {
	t.Helper()
	var total int
	for _, records := range want {
		total += len(records)
	}
	in.await(t, total)
	// Not every client tells when it is at the end, so records past it get time to show.
	time.Sleep(3 * clientFetchWait)
	in.mu.Lock()
	defer in.mu.Unlock()
	for p, records := range want {
		if in.shows != nil {
			records = slices.Clone(records)
			for i := range records {
				records[i] = in.shows(records[i])
			}
		}
		testenv.SameRecords(t, p.String(), in.records[p], records)
	}
	must(t, in.err)
}

// inBackground runs work until the test ends.
func (in *inbox) inBackground(t *testing.T, work func(context.Context) error) {
	var running sync.WaitGroup
	t.Cleanup(running.Wait)
	running.Go(func() {
		if err := work(t.Context()); t.Context().Err() == nil {
			in.fail(fmt.Errorf("it stopped: %w", err))
		}
	})
}

// fromProcess starts cmd, and takes records from its output.
func (in *inbox) fromProcess(t *testing.T, cmd *exec.Cmd, next func(*bufio.Reader) (testenv.Record, error)) {
	output, input, err := os.Pipe()
	must(t, err)
	defer input.Close()
	cmd.Stdout = input
	in.inBackground(t, func(context.Context) error {
		defer output.Close()
		for buffered := bufio.NewReader(output); ; {
			r, err := next(buffered)
			if err != nil {
				return err
			}
			in.add(r)
		}
	})
	testenv.StartProcess(t, cmd)
}

func nextJSONRecord(output *bufio.Reader) (r testenv.Record, err error) {
	line, err := output.ReadBytes('\n')
	if err == nil {
		err = json.Unmarshal(line, &r)
	}
	return r, err
}

func followWithJava(t *testing.T, r replay, in *inbox) {
	args := []string{
		strings.Join(r.topicNames(), ","), "bootstrap.servers=" + r.address, "isolation.level=" + r.isolation,
		"auto.offset.reset=" + r.resetPolicy("none"), fmt.Sprint("fetch.max.wait.ms=", clientFetchWait.Milliseconds()),
	}
	if r.group != "" {
		args = append(args, "group.id="+r.group)
	}
	in.fromProcess(t, testenv.JavaCommand(t, "FollowingConsumer", args...), nextJSONRecord)
}

// followWithConsole takes a JVM for each partition, unless it is in a group.
func followWithConsole(t *testing.T, r replay, in *inbox) {
	start := func(args ...string) {
		args = append(args, "--bootstrap-server", r.address, "--isolation-level", r.isolation, "--formatter", "JsonFormatter")
		in.fromProcess(t, testenv.JavaCommand(t, "org.apache.kafka.tools.consumer.ConsoleConsumer", args...), nextJSONRecord)
	}
	if r.group != "" {
		start("--group", r.group, "--from-beginning", "--include", strings.Join(r.topicNames(), "|"))
		return
	}
	for topic, partitions := range r.topics {
		for _, n := range partitions {
			start("--topic", topic, "--partition", fmt.Sprint(n), "--offset", "earliest")
		}
	}
}

func kcatCommand(t *testing.T, address string, args ...string) *exec.Cmd {
	cmd := exec.Command(testenv.Tool(t, "bin/kcat"), append([]string{"-b", address}, args...)...)
	cmd.Env = []string{"HOME=" + programs, "PATH=" + os.Getenv("PATH")}
	return cmd
}

// kcatEnd follows a record's headers, for which kcat prints no length.
const kcatEnd = "<end of record>\n"

func followWithKcat(t *testing.T, r replay, in *inbox) {
	start := func(args ...string) {
		in.fromProcess(t, kcatCommand(t, r.address, append([]string{
			"-q", "-u", "-f", "%t %p %o %T %K %S\n%k%s%h" + kcatEnd, "-X", "isolation.level=" + r.isolation,
			"-X", "auto.offset.reset=" + r.resetPolicy("error"), "-X", fmt.Sprint("fetch.wait.max.ms=", clientFetchWait.Milliseconds()),
		}, args...)...), nextKcatRecord)
	}
	if r.group != "" {
		start(append([]string{"-G", r.group}, r.topicNames()...)...)
		return
	}
	for topic := range r.topics {
		start("-C", "-t", topic, "-o", "beginning")
	}
}

func nextKcatRecord(output *bufio.Reader) (r testenv.Record, err error) {
	var keySize, valueSize int
	_, err = fmt.Fscanln(output, &r.Topic, &r.Partition, &r.Offset, &r.Timestamp, &keySize, &valueSize)
	if err != nil {
		return r, err
	}
	field := func(size int) (content []byte) {
		if size >= 0 && err == nil {
			content = make([]byte, size)
			_, err = io.ReadFull(output, content)
		}
		return content
	}
	r.Key, r.Value = field(keySize), field(valueSize)
	var headers string
	for err == nil && !strings.HasSuffix(headers, kcatEnd) {
		var line string
		line, err = output.ReadString('\n')
		headers += line
	}
	r.Headers = []testenv.Header{{Key: strings.TrimSuffix(headers, kcatEnd)}}
	return r, err
}

// asKcatShows joins the headers into one text, and ends each value at a zero byte.
func asKcatShows(r testenv.Record) testenv.Record {
	var pairs []string
	for _, h := range r.Headers {
		if h.Value == nil {
			h.Value = []byte("NULL")
		}
		value, _, _ := strings.Cut(string(h.Value), "\x00")
		pairs = append(pairs, h.Key+"="+value)
	}
	r.Headers = []testenv.Header{{Key: strings.Join(pairs, ",")}}
	return r
}

func followWithFranz(t *testing.T, r replay, in *inbox) {
	options := []kgo.Opt{kgo.SeedBrokers(r.address), kgo.FetchMaxWait(clientFetchWait), kgo.ConsumeTopics(r.topicNames()...)}
	if r.isolation == testenv.ReadCommitted {
		options = append(options, kgo.FetchIsolationLevel(kgo.ReadCommitted()))
	}
	if r.group != "" {
		options = append(options, kgo.ConsumerGroup(r.group))
	} else {
		options = append(options, kgo.ConsumeResetOffset(kgo.NoResetOffset().AtStart()))
	}
	client, err := kgo.NewClient(options...)
	must(t, err)
	t.Cleanup(client.Close)
	in.inBackground(t, func(ctx context.Context) error {
		for {
			fetches := client.PollFetches(ctx)
			if err := fetches.Err(); err != nil {
				return err
			}
			fetches.EachRecord(func(r *kgo.Record) { in.add(testenv.RecordOf(r)) })
		}
	})
}

func newSaramaClient(t *testing.T, address, isolation string, changes ...func(*sarama.Config)) sarama.Client {
	config := sarama.NewConfig()
	config.Consumer.MaxWaitTime = clientFetchWait
	config.Consumer.Offsets.Initial = sarama.OffsetOldest
	if isolation == testenv.ReadCommitted {
		config.Consumer.IsolationLevel = sarama.ReadCommitted
	}
	for _, change := range changes {
		change(config)
	}
	client, err := sarama.NewClient([]string{address}, config)
	must(t, err)
	t.Cleanup(func() { _ = client.Close() })
	return client
}

func followWithSarama(t *testing.T, r replay, in *inbox) {
	client := newSaramaClient(t, r.address, r.isolation)
	if r.group != "" {
		group, err := sarama.NewConsumerGroupFromClient(r.group, client)
		must(t, err)
		in.inBackground(t, func(ctx context.Context) error {
			defer group.Close()
			return group.Consume(ctx, r.topicNames(), saramaMember{in})
		})
		return
	}
	consumer, err := sarama.NewConsumerFromClient(client)
	must(t, err)
	for topic, partitions := range r.topics {
		for _, n := range partitions {
			// Such a consumer never resets its offset: it closes its channel.
			partition, err := consumer.ConsumePartition(topic, n, sarama.OffsetOldest)
			must(t, err)
			in.inBackground(t, func(ctx context.Context) error {
				defer context.AfterFunc(ctx, partition.AsyncClose)()
				for message := range partition.Messages() {
					in.add(recordOfSarama(message))
				}
				return io.EOF
			})
		}
	}
}

type saramaMember struct{ in *inbox }

func (saramaMember) Setup(sarama.ConsumerGroupSession) error   { return nil }
func (saramaMember) Cleanup(sarama.ConsumerGroupSession) error { return nil }

func (m saramaMember) ConsumeClaim(session sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	for message := range claim.Messages() {
		m.in.add(recordOfSarama(message))
		session.MarkMessage(message, "")
	}
	return nil
}

func recordOfSarama(m *sarama.ConsumerMessage) testenv.Record {
	headers := make([]testenv.Header, len(m.Headers))
	for i, h := range m.Headers {
		headers[i] = testenv.Header{Key: string(h.Key), Value: h.Value}
	}
	return testenv.Record{
		Topic: m.Topic, Partition: m.Partition, Offset: m.Offset, Timestamp: m.Timestamp.UnixMilli(),
		Key: m.Key, Value: m.Value, Headers: headers,
	}
}
