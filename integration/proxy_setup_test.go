package integration

import (
	"errors"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tierlog/tierlog/integration/testenv"
)

// kafkaProxy is a running "tierlog proxy", which has the same probes as a sidecar.
type kafkaProxy struct {
	*sidecar
	address string
	// brokerAddresses are by broker id.
	brokerAddresses []string
	command         func() *exec.Cmd
}

// newKafkaProxy prepares a proxy for the brokers with the ids below brokers.
func newKafkaProxy(t testing.TB, a archive, bootstrap string, brokers int, args ...string) *kafkaProxy {
	p := &kafkaProxy{sidecar: &sidecar{t: t, addr: testenv.FreeAddr(t)}, address: testenv.FreeAddr(t)}
	args = append([]string{"proxy", "--bootstrap-server", bootstrap, "--listen", p.address, "--metrics-listen", p.addr}, args...)
	for id := range brokers {
		p.brokerAddresses = append(p.brokerAddresses, testenv.FreeAddr(t))
		args = append(args, "--broker-port", fmt.Sprint(id, "=", portOf(p.brokerAddresses[id])))
	}
	p.command = func() *exec.Cmd { return a.command(args...) }
	return p
}

func (p *kafkaProxy) start() *kafkaProxy {
	p.sidecar = startSidecar(p.t, p.command(), p.addr)
	return p
}

func portOf(address string) int32 { return int32(netip.MustParseAddrPort(address).Port()) }

func logStartOf(t testing.TB, admin *kadm.Client, p testenv.Partition) (start int64) {
	t.Helper()
	testenv.Eventually(t, func() error {
		starts, err := admin.ListStartOffsets(t.Context(), p.Topic)
		found, ok := starts.Lookup(p.Topic, p.Number)
		if start = found.Offset; !ok || found.Err != nil {
			return errors.Join(fmt.Errorf("%s has no log start", p), err, found.Err)
		}
		return nil
	})
	return start
}

// proxySite is a broker with every kind of listener, its archive in MinIO, and a proxy. Only the
// proxy reaches the store through link.
type proxySite struct {
	*statusSite
	store *testenv.MinIO
	link  *testenv.Proxy
	proxy *kafkaProxy
}

func startProxySite(t *testing.T) *proxySite {
	store := testenv.StartMinIO(t)
	s := &proxySite{statusSite: startStatusSite(t, ""), store: store, link: testenv.StartProxy(t, store.Endpoint)}
	s.archive = newS3Archive(t, store, "aws")
	return s
}

func (s *proxySite) newProxy(t *testing.T, bootstrap string, args ...string) *kafkaProxy {
	return newKafkaProxy(t, s.archive.through(s.link), bootstrap, 1, args...)
}

func (s *proxySite) tierCommand(topics string, args ...string) *exec.Cmd {
	return s.archive.command(append([]string{"tier", "--bootstrap-server", s.kafka.Bootstrap(), "--topics", topics}, args...)...)
}

func (s *proxySite) offloadCommand(topics string) *exec.Cmd {
	return s.archive.command("offload", "--broker-config", s.kafka.Brokers[0].Config, "--bootstrap-server", s.kafka.Bootstrap(), "--max-lag", "0s", "--topics", topics)
}

// offloadUntil runs offload until the broker's log of p starts at offset or later.
func (s *proxySite) offloadUntil(t *testing.T, p testenv.Partition, offset int64) {
	t.Helper()
	testenv.Eventually(t, func() error {
		if start := logStartOf(t, s.admin, p); start < offset {
			return fmt.Errorf("%s starts at %d, want %d\n%s", p, start, offset, run(t, s.offloadCommand(p.Topic)))
		}
		return nil
	})
}

func (s *proxySite) awaitArchived(t *testing.T, p testenv.Partition, records int) {
	t.Helper()
	testenv.Eventually(t, func() error {
		succeed(t, s.offloadCommand(p.Topic))
		if n := len(s.archive.consume(t, p, testenv.ReadUncommitted)); n != records {
			return fmt.Errorf("%d records of %s are archived, want %d", n, p, records)
		}
		return nil
	})
}

// write sends batches of ten records with a time that is age ago, and returns the records.
func (s *proxySite) write(t *testing.T, p testenv.Partition, count int, age time.Duration, options ...kgo.Opt) (written []testenv.Record) {
	t.Helper()
	client := s.kafka.Client(t, append(options, kgo.ProducerLinger(time.Second))...)
	defer client.Close()
	next := batches(p, func(_ int, r *kgo.Record) { r.Timestamp = r.Timestamp.Add(-age) })
	for range count {
		batch := next()
		must(t, client.ProduceSync(t.Context(), batch...).FirstErr())
		for _, r := range batch {
			written = append(written, testenv.RecordOf(r))
		}
	}
	return written
}

// historyEnd is where the records of tierHistories end.
const historyEnd = 200

// tierHistories makes topics of one partition whose records are all in the archive and none on the broker.
func (s *proxySite) tierHistories(t *testing.T, topics ...string) map[string][]testenv.Record {
	histories, pattern := map[string][]testenv.Record{}, strings.Join(topics, "|")
	for _, topic := range topics {
		s.kafka.CreateTopic(t, topic, 1, "retention.ms=864000000")
		histories[topic] = s.write(t, testenv.Partition{Topic: topic}, historyEnd/10, 2*time.Hour)
	}
	s.tierWhenArchived(t, pattern, "1h")
	succeed(t, s.offloadCommand(pattern))
	for _, topic := range topics {
		s.offloadUntil(t, testenv.Partition{Topic: topic}, historyEnd)
	}
	return histories
}

func (s *proxySite) tierWhenArchived(t *testing.T, topics, retention string) {
	t.Helper()
	testenv.Eventually(t, func() error {
		succeed(t, s.offloadCommand(topics))
		if result := run(t, s.tierCommand(topics, "--local-retention", retention)); result.status != 0 {
			return errors.New(result.String())
		}
		return nil
	})
}

// fetchOf returns a request for one batch of each topic's partition 0, from the given offset.
func fetchOf(wait time.Duration, offsets map[string]int64) *kmsg.FetchRequest {
	req := kmsg.NewPtrFetchRequest()
	req.Version, req.MaxWaitMillis, req.MinBytes, req.MaxBytes = 11, int32(wait.Milliseconds()), 1, mib
	for _, topic := range slices.Sorted(maps.Keys(offsets)) {
		req.Topics = append(req.Topics, kmsg.FetchRequestTopic{Topic: topic, Partitions: []kmsg.FetchRequestTopicPartition{
			{FetchOffset: offsets[topic], CurrentLeaderEpoch: -1, PartitionMaxBytes: 4096},
		}})
	}
	return req
}

// fetchOne asks until a fetch gives records or an error code.
func fetchOne(t *testing.T, conn net.Conn, topic string, offset int64) (answer kmsg.FetchResponseTopicPartition) {
	t.Helper()
	testenv.Eventually(t, func() error {
		resp, err := askRaw[*kmsg.FetchResponse](conn, fetchOf(time.Second, map[string]int64{topic: offset}))
		must(t, err)
		if answer = resp.Topics[0].Partitions[0]; answer.ErrorCode == 0 && len(answer.RecordBatches) == 0 {
			return fmt.Errorf("%s has nothing at offset %d", topic, offset)
		}
		return nil
	})
	return answer
}
