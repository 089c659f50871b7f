package integration

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"
	"golang.org/x/sync/errgroup"

	"github.com/tierlog/tierlog/integration/testenv"
)

func TestTieringOnARealBroker(t *testing.T) {
	t.Parallel()
	s := startProxySite(t)
	histories := s.tierHistories(t, "clients", "streamed", "guarded", "waiting", "deleted", "changed")
	s.proxy = s.newProxy(t, s.kafka.Bootstrap()).start()
	// The steps with a group come last, since tier does not know what a group that is being made reads.
	t.Run("tier refuses, notices and undoes", s.checkTierCommand)
	t.Run("deleted records are not served again", s.checkDeletions)
	t.Run("a dead store delays only archived partitions", s.checkDeadStore)
	t.Run("the broker's ACLs hold", s.checkACLs)
	t.Run("a refused trim is reported each time", s.checkRefusedTrim)
	t.Run("TLS on each side", s.checkProxyTLS)
	t.Run("the network source needs only READ", s.checkNetworkRights)
	t.Run("the network source trims, and finds a gap", s.checkNetworkTrimsAndGaps)
	t.Run("the network source reaches Kafka's tiered storage", s.checkNetworkFromRemoteStorage)
	t.Run("a bad frame closes only its connection", s.checkBadFrames)
	t.Run("no reply names the broker's own address", s.checkAddresses)
	t.Run("every client", func(t *testing.T) { s.checkClients(t, histories["clients"]) })
	if testenv.Size(false, true) { // These keep the machine busy for long.
		t.Run("1,000 connections stay within the budget", s.checkManyConnections)
		t.Run("answers are those of Kafka's tiered storage", s.checkAgainstKafka)
		t.Run("the network source keeps to a quota", s.checkNetworkQuota)
		t.Run("Kafka Streams", func(t *testing.T) { s.checkStreams(t, histories["streamed"]) })
	}
	t.Run("another cluster's archive is refused", func(t *testing.T) {
		other := newDirArchive(t)
		other.offload(t, "--topics", "empty", "--log-dir", filepath.Join(testenv.Fixture(t, "4.1.1"), "broker"))
		requireOneLine(t, newKafkaProxy(t, other, s.kafka.Bootstrap(), 1).command(), "another cluster")
	})
	t.Run("a location without an archive is named", func(t *testing.T) {
		requireOneLine(t, newKafkaProxy(t, newDirArchive(t), s.kafka.Bootstrap(), 1).command(), "there is no tierlog.json in /")
	})
	t.Run("SIGTERM lets a request finish", s.checkDrain)
	t.Run("a connection that has had no answer ends with a reset", s.checkResets)
}

// checkResets leaves the broker dead.
func (s *proxySite) checkResets(t *testing.T) {
	requireReset := func(conn net.Conn, when string) {
		t.Helper()
		if _, err := io.ReadAll(conn); !errors.Is(err, syscall.ECONNRESET) {
			t.Errorf("%s, the connection ended with %v", when, err)
		}
	}
	for when, stop := range map[string]func(*kafkaProxy){"after a kill": func(p *kafkaProxy) { p.Kill() }, "after a drain": func(p *kafkaProxy) { p.drain() }} {
		p := s.newProxy(t, s.kafka.Bootstrap()).start()
		conn := dialRaw(t, p.address)
		_, err := askRaw[*kmsg.ApiVersionsResponse](conn, &kmsg.ApiVersionsRequest{})
		must(t, err)
		stop(p)
		requireReset(conn, when)
	}
	p := s.newProxy(t, s.kafka.Bootstrap()).start()
	s.kafka.Brokers[0].Kill()
	conn, err := net.Dial("tcp", p.brokerAddresses[0])
	if !errors.Is(err, syscall.ECONNRESET) {
		must(t, err)
		defer conn.Close()
		requireReset(conn, "with its broker down")
	}
}

func (s *proxySite) checkDeletions(t *testing.T) {
	p, conn := testenv.Partition{Topic: "deleted"}, dialRaw(t, s.proxy.address)
	through := kadm.NewClient(s.kafka.Client(t, kgo.SeedBrokers(s.proxy.address)))
	deleteBelow := func(admin *kadm.Client, offset int64) {
		var cut kadm.Offsets
		cut.AddOffset(p.Topic, 0, offset, -1)
		deleted, err := admin.DeleteRecords(t.Context(), cut)
		must(t, errors.Join(err, deleted.Error()))
	}
	requireStart := func(want int64) {
		t.Helper()
		if start := logStartOf(t, through, p); start != want {
			t.Errorf("the log starts at %d, want %d", start, want)
		}
		if below := fetchOne(t, conn, p.Topic, want-1); below.ErrorCode != kerr.OffsetOutOfRange.Code || len(below.RecordBatches) > 0 {
			t.Errorf("offset %d gives error code %d and %d bytes", want-1, below.ErrorCode, len(below.RecordBatches))
		}
		must(t, kerr.ErrorForCode(fetchOne(t, conn, p.Topic, want).ErrorCode))
	}
	requireStart(0)
	deleteBelow(through, 55) // which only the archive has
	requireStart(55)
	s.write(t, p, 3, 0)
	s.awaitArchived(t, p, historyEnd+30)
	deleteBelow(s.admin, historyEnd+15) // behind the proxy's back
	requireStart(historyEnd + 15)
	if listed := succeed(t, s.tierCommand(p.Topic)); !strings.Contains(listed, fmt.Sprint("0-", historyEnd+14)) {
		t.Errorf("tier does not list the deletion:\n%s", listed)
	}
	succeed(t, s.tierCommand(p.Topic, "--serve-deleted"))
	testenv.Eventually(t, func() error { return kerr.ErrorForCode(fetchOne(t, conn, p.Topic, 0).ErrorCode) })
}

func (s *proxySite) checkDeadStore(t *testing.T) {
	live := testenv.Partition{Topic: "live"}
	s.kafka.CreateTopic(t, live.Topic, 1)
	s.link.SetHooks(testenv.Hooks{Before: func(testenv.Request) testenv.Verdict {
		<-t.Context().Done()
		return testenv.Cut
	}})
	defer s.link.SetHooks(testenv.Hooks{})
	conn := dialRaw(t, s.proxy.address)
	fetch := func(wait time.Duration, liveOffset int64) (liveBytes int) {
		resp, err := askRaw[*kmsg.FetchResponse](conn, fetchOf(wait, map[string]int64{live.Topic: liveOffset, "waiting": 0}))
		must(t, err)
		fromBroker, archived := resp.Topics[0].Partitions[0], resp.Topics[1].Partitions[0]
		if fromBroker.ErrorCode != 0 || archived.ErrorCode != 0 || len(archived.RecordBatches) > 0 {
			t.Fatalf("the live partition has error code %d, and the archived one %+v", fromBroker.ErrorCode, archived)
		}
		return len(fromBroker.RecordBatches)
	}
	const wait = 300 * time.Millisecond
	if began := time.Now(); fetch(wait, 0) > 0 || time.Since(began) < wait {
		t.Error("an empty answer came before its time, which makes a busy loop")
	}
	// The wait is longer than the test's patience, so the reply must not wait for the store.
	s.write(t, live, 1, 0, kgo.SeedBrokers(s.proxy.address))
	if fetch(time.Hour, 0) == 0 {
		t.Error("the live partition has no records")
	}
	late := s.kafka.Client(t, kgo.SeedBrokers(s.proxy.address))
	defer time.AfterFunc(wait, func() { late.Produce(t.Context(), &kgo.Record{Topic: live.Topic}, nil) }).Stop()
	if fetch(time.Hour, 10) == 0 {
		t.Error("a record that came during the wait was not sent")
	}
	must(t, s.proxy.probe())

	s.link.CutOff()
	s.newProxy(t, s.kafka.Bootstrap()).start().drain() // A new one starts too.
}

func (s *proxySite) checkAddresses(t *testing.T) {
	own, proxied := portOf(s.kafka.Bootstrap()), portOf(s.proxy.brokerAddresses[0])
	for key, most := range map[kmsg.Key]int16{kmsg.Metadata: 13, kmsg.FindCoordinator: 6, kmsg.DescribeCluster: 2} {
		for version := range most + 1 {
			versions := kversion.Stable()
			versions.SetMaxKeyVersion(key.Int16(), version)
			req := kmsg.RequestForKey(key.Int16())
			if find, ok := req.(*kmsg.FindCoordinatorRequest); ok {
				find.CoordinatorKey, find.CoordinatorKeys = "group", []string{"group"}
			}
			resp, err := s.kafka.Client(t, kgo.SeedBrokers(s.proxy.address), kgo.MaxVersions(versions)).SeedBrokers()[0].Request(t.Context(), req)
			must(t, err)
			text := fmt.Sprintf("%+v", resp)
			if resp.GetVersion() != version || strings.Contains(text, fmt.Sprint("Port:", own)) || !strings.Contains(text, fmt.Sprint("Port:", proxied)) {
				t.Errorf("%s version %d must name port %d and not %d: %.500s", key.Name(), version, proxied, own, text)
			}
		}
	}
}

func (s *proxySite) checkBadFrames(t *testing.T) {
	good := dialRaw(t, s.proxy.address)
	whole := kmsg.NewRequestFormatter().AppendRequest(nil, fetchOf(0, map[string]int64{"clients": 0}), 1)
	cut := slices.Concat([]byte{0, 0, 0, 40}, whole[4:44])
	for _, frame := range []string{
		"\x7f\xff\xff\xff", "\xff\xff\xff\xff", "\x00\x00\x00\x00", "GET / HTTP/1.1\r\n\r\n", string(cut),
		"\x00\x00\x00\x0a\x7f\x00\x00\x00\x00\x00\x00\x01\xff\xff", // an unknown request
		"\x00\x00\x00\x0a\x00\x01\x00\x0b\x00\x00\x00\x01\xff\xff", // a Fetch without a body
	} {
		conn := dialRaw(t, s.proxy.address)
		must(t, conn.SetDeadline(time.Now().Add(replayPatience)))
		_, err := conn.Write([]byte(frame))
		must(t, err)
		if reply, err := io.ReadAll(conn); len(reply) > 0 || errors.Is(err, os.ErrDeadlineExceeded) {
			t.Errorf("%q was answered with %q, or left open: %v", frame, reply, err)
		}
		must(t, kerr.ErrorForCode(fetchOne(t, good, "clients", 0).ErrorCode))
	}
	if strings.Contains(s.proxy.Output(), "panic") {
		t.Error("the proxy has logged a panic")
	}
}

// checkManyConnections has each connection read from the archive and from the broker at the same time.
func (s *proxySite) checkManyConnections(t *testing.T) {
	const connections, budget = 1000, 256 * mib
	s.write(t, testenv.Partition{Topic: "guarded"}, 20, 0)
	p := s.newProxy(t, s.kafka.Bootstrap(), "--memory-bytes", fmt.Sprint(budget), "--max-connections", fmt.Sprint(connections), "--log-level", "warn")
	underLimit(t, budget+gatewayAllowance, "the proxy", p.command(), func(cmd *exec.Cmd) {
		p.sidecar = startSidecar(t, cmd, p.addr)
		var clients errgroup.Group
		connected := make(chan struct{})
		for range connections {
			conn, req := dialRaw(t, p.address), fetchOf(time.Second, map[string]int64{"clients": 0, "guarded": historyEnd})
			_, err := askRaw[*kmsg.ApiVersionsResponse](conn, &kmsg.ApiVersionsRequest{}) // A broker queues only 50 new connections.
			must(t, err)
			req.Topics[0].Partitions[0].PartitionMaxBytes, req.Topics[1].Partitions[0].PartitionMaxBytes = mib, mib
			clients.Go(func() error {
				<-connected
				for range 100 {
					resp, err := askRaw[*kmsg.FetchResponse](conn, req)
					if err != nil || len(resp.Topics[0].Partitions[0].RecordBatches) > 0 && len(resp.Topics[1].Partitions[0].RecordBatches) > 0 {
						return err
					}
				}
				return errors.New("no reply had records of both topics")
			})
		}
		close(connected)
		must(t, clients.Wait())
		p.awaitMetric("tierlog_proxy_connections", connections)
		p.drain()
	})
}

func (s *proxySite) checkDrain(t *testing.T) {
	const series = `tierlog_proxy_requests_total{api="Fetch"}`
	before := s.proxy.scrape()[series]
	var client errgroup.Group
	conn := dialRaw(t, s.proxy.address)
	client.Go(func() error {
		_, err := askRaw[*kmsg.FetchResponse](conn, fetchOf(time.Second, map[string]int64{"waiting": historyEnd}))
		return err
	})
	s.proxy.awaitMetric(series, before+1)
	s.proxy.drain()
	must(t, client.Wait())
}
