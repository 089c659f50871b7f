package testenv

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

// Bootstrap returns the brokers' addresses, as --bootstrap-server takes them.
func (k *Kafka) Bootstrap() string {
	var addrs []string
	for _, broker := range k.Brokers {
		addrs = append(addrs, broker.Addr)
	}
	return strings.Join(addrs, ",")
}

// Client returns a client that is closed when the test ends. Unless options
// say otherwise it sends each record at once, uncompressed, with acks=all, to
// the partition that the record names.
func (k *Kafka) Client(t testing.TB, options ...kgo.Opt) *kgo.Client {
	t.Helper()
	client, err := kgo.NewClient(append([]kgo.Opt{
		kgo.SeedBrokers(strings.Split(k.Bootstrap(), ",")...),
		kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.ProducerBatchCompression(kgo.NoCompression()),
		kgo.ProducerLinger(0),
		kgo.MetadataMinAge(100 * time.Millisecond),
		kgo.RetryBackoffFn(func(int) time.Duration { return 100 * time.Millisecond }),
		kgo.RequestRetries(300),
		kgo.DisableClientMetrics(),
	}, options...)...)
	must(t, err)
	t.Cleanup(client.Close)
	return client
}

// Admin returns an admin client that is closed when the test ends.
func (k *Kafka) Admin(t testing.TB) *kadm.Client {
	t.Helper()
	return kadm.NewClient(k.Client(t))
}

// CreateTopic makes a topic with a replica on each broker, up to three, and
// waits for its leaders. Each config is "name=value"; segments below 1 MiB
// take internal.segment.bytes.
func (k *Kafka) CreateTopic(t testing.TB, topic string, partitions int32, configs ...string) {
	t.Helper()
	admin := k.Admin(t)
	defer admin.Close()
	values := map[string]*string{}
	for _, config := range configs {
		name, value, _ := strings.Cut(config, "=")
		values[name] = &value
	}
	if reply, err := admin.CreateTopic(t.Context(), partitions, -1, values, topic); err != nil {
		t.Fatalf("creating %s: %v: %s", topic, err, reply.ErrMessage)
	}
	k.AwaitLeaders(t, topic, partitions)
}

// AwaitLeaders waits until a topic has that many partitions, and their leaders answer.
func (k *Kafka) AwaitLeaders(t testing.TB, topic string, partitions int32) {
	t.Helper()
	Eventually(t, func() error {
		admin := k.Admin(t) // a new one, which has no old metadata
		defer admin.Close()
		ends, err := admin.ListEndOffsets(t.Context(), topic)
		if len(ends[topic]) != int(partitions) {
			return errors.Join(err, fmt.Errorf("%s has %d of %d partitions", topic, len(ends[topic]), partitions))
		}
		return errors.Join(err, ends.Error())
	})
}

// SetTopicConfig changes one config of a topic. Brokers apply it soon after.
func (k *Kafka) SetTopicConfig(t testing.TB, topic, name, value string) {
	t.Helper()
	admin := k.Admin(t)
	defer admin.Close()
	replies, err := admin.AlterTopicConfigs(t.Context(), []kadm.AlterConfig{{Name: name, Value: &value}}, topic)
	must(t, err)
	must(t, replies[0].Err)
}
