package gateway

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tierlog/tierlog/engine/logdir"
	"github.com/tierlog/tierlog/integration/testenv"
	"github.com/tierlog/tierlog/internal/metrics"
	"github.com/tierlog/tierlog/tier"
	"github.com/tierlog/tierlog/tier/bucket"
	"github.com/tierlog/tierlog/tier/bucket/filesystem"
)

const patience = 15 * time.Second

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// failingStore fails each read of an object while it is down.
type failingStore struct {
	bucket.Bucket
	down atomic.Bool
}

func (s *failingStore) Get(ctx context.Context, key string, opts bucket.GetOptions) (*bucket.Object, error) {
	if s.down.Load() {
		return nil, errors.New("the store is down")
	}
	return s.Bucket.Get(ctx, key, opts)
}

// site is a gateway on an archive of a real broker's orders and codec-gzip.
type site struct {
	*Server
	t                testing.TB
	address, fixture string
	store            *failingStore
	log              *faultLog
}

func newSite(t testing.TB, opts Options) site {
	s := site{t: t, log: &faultLog{t: t}, fixture: testenv.Fixture(t, "4.1.1")}
	dir, err := filesystem.New(t.TempDir())
	must(t, err)
	dirs, err := logdir.Open(filepath.Join(s.fixture, "broker"))
	must(t, err)
	partitions, err := dirs.Partitions(t.Context())
	must(t, err)
	var sources []logdir.Source
	for _, p := range partitions {
		if topic, _ := p.Name(); topic == "orders" || topic == "codec-gzip" {
			sources = append(sources, p)
		}
	}
	writer, err := tier.Open(t.Context(), dir, tier.Options{CacheBytes: 1 << 20})
	must(t, err)
	defer writer.Close()
	_, err = writer.Offload(t.Context(), sources, tier.OffloadOptions{Active: true})
	must(t, err)

	s.store = &failingStore{Bucket: dir}
	archive, err := tier.Open(t.Context(), s.store, tier.Options{CacheBytes: 4 << 20})
	must(t, err)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	s.address = listener.Addr().String()
	opts.Host, opts.Port = "127.0.0.1", int32(listener.Addr().(*net.TCPAddr).Port)
	opts.MemoryBytes, opts.MaxRequestBytes = 32<<20, 64<<10
	if opts.MaxConnections == 0 {
		opts.MaxConnections = 1000
	}
	if opts.IdleTimeout == 0 {
		opts.IdleTimeout = time.Hour
	}
	opts.Registry, opts.Logger = metrics.New(), slog.New(slog.NewTextHandler(s.log, nil))
	s.Server = New(archive, opts)
	ctx, done := t.Context(), make(chan struct{})
	go func() {
		defer close(done)
		s.Serve(ctx, listener)
	}()
	t.Cleanup(func() {
		<-done
		s.Close()
		archive.Close()
	})
	return s
}

// faultLog has the latest lines of the log. It keeps a recovered panic from passing for a refusal.
type faultLog struct {
	t     testing.TB
	mu    sync.Mutex
	lines []string
}

// count returns how many lines match the pattern.
func (l *faultLog) count(pattern string) (n int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, line := range l.lines {
		if regexp.MustCompile(pattern).MatchString(line) {
			n++
		}
	}
	return n
}

func (l *faultLog) Write(line []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.lines = append(l.lines[max(len(l.lines)-100, 0):], string(line))
	if strings.Contains(string(line), "stack=") {
		l.t.Errorf("%s", line)
	}
	return len(line), nil
}

func (s site) awaitMetric(line string) {
	s.t.Helper()
	testenv.Eventually(s.t, func() error {
		page := httptest.NewRecorder()
		s.opts.Registry.Handler().ServeHTTP(page, httptest.NewRequest("GET", "/metrics", nil))
		if !strings.Contains(page.Body.String(), "\ntierlog_gateway_"+line+"\n") {
			return errors.New("the metrics lack " + line)
		}
		return nil
	})
}

func (s site) client(opts ...kgo.Opt) *kgo.Client {
	client, err := kgo.NewClient(append(opts, kgo.SeedBrokers(s.address))...)
	must(s.t, err)
	s.t.Cleanup(client.Close)
	return client
}

// readsOrders checks that a consumer gets what Kafka's got from the broker.
func (s site) readsOrders(opts ...kgo.Opt) {
	s.t.Helper()
	text, err := os.ReadFile(filepath.Join(s.fixture, "expected", "orders-0.read_uncommitted.jsonl"))
	must(s.t, err)
	want := testenv.ParseRecords(s.t, string(text))
	client := s.client(append(opts, kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{"orders": {0: kgo.NewOffset().AtStart()}}))...)
	defer client.Close()
	ctx, cancel := context.WithTimeout(s.t.Context(), patience)
	defer cancel()
	var got []testenv.Record
	for len(got) < len(want) {
		fetches := client.PollFetches(ctx)
		must(s.t, fetches.Err())
		fetches.EachRecord(func(r *kgo.Record) { got = append(got, testenv.RecordOf(r)) })
	}
	testenv.SameRecords(s.t, "orders-0", got, want)
}

// rawClient is a client that retries nothing and hides nothing.
type rawClient struct {
	net.Conn
	t testing.TB
}

func (s site) dial() rawClient {
	conn, err := net.Dial("tcp", s.address)
	must(s.t, err)
	s.t.Cleanup(func() { conn.Close() })
	must(s.t, conn.SetDeadline(time.Now().Add(patience)))
	return rawClient{conn, s.t}
}

func encode(req kmsg.Request) []byte { return kmsg.NewRequestFormatter().AppendRequest(nil, req, 7) }

func (w rawClient) send(data []byte) rawClient {
	w.t.Helper()
	_, err := w.Write(data)
	must(w.t, err)
	return w
}

func (w rawClient) receive(resp kmsg.Response) kmsg.Response {
	w.t.Helper()
	var size uint32
	must(w.t, binary.Read(w, binary.BigEndian, &size))
	frame := make([]byte, size)
	_, err := io.ReadFull(w, frame)
	must(w.t, err)
	r := kbin.Reader{Src: frame}
	if id := r.Int32(); id != 7 {
		w.t.Fatalf("correlation id %d", id)
	}
	if resp.IsFlexible() && resp.Key() != kmsg.ApiVersions.Int16() {
		kmsg.SkipTags(&r)
	}
	must(w.t, resp.ReadFrom(r.Src))
	return resp
}

func (w rawClient) ask(req kmsg.Request) kmsg.Response {
	w.t.Helper()
	return w.send(encode(req)).receive(req.ResponseKind())
}

func (w rawClient) isClosed(why string) {
	w.t.Helper()
	if data, err := io.ReadAll(w); len(data) > 0 || errors.Is(err, os.ErrDeadlineExceeded) {
		w.t.Fatalf("%s: got %q and %v, want a closed connection", why, data, err)
	}
}

func TestABadRequestClosesOnlyItsConnection(t *testing.T) {
	t.Parallel()
	s := newSite(t, Options{})
	bystander := s.dial()
	for why, data := range map[string]string{
		"oversized":         "\x00\x01\x00\x01",
		"negative length":   "\xff\xff\xff\xff",
		"empty":             "\x00\x00\x00\x00",
		"HTTP":              "GET / HTTP/1.1\r\n\r\n",
		"short header":      "\x00\x00\x00\x03\x00\x03\x00",
		"endless array":     "\x00\x00\x00\x0e\x00\x03\x00\x01\x00\x00\x00\x07\xff\xff\x7f\xff\xff\xff",
		"endless tags":      "\x00\x00\x00\x0f\x00\x03\x00\x0c\x00\x00\x00\x07\xff\xff\xff\xff\xff\xff\x0f",
		"too many elements": string(encode(&kmsg.FindCoordinatorRequest{Version: 4, CoordinatorKeys: make([]string, 60_000)})),
		"unknown key":       "\x00\x00\x00\x0a\x7f\x00\x00\x00\x00\x00\x00\x07\xff\xff",
		"old version":       string(encode(&kmsg.FetchRequest{Version: 3})),
	} {
		s.dial().send([]byte(data)).isClosed(why)
	}
	truncated := s.dial().send(encode(&kmsg.MetadataRequest{})[:9])
	must(t, truncated.Conn.(*net.TCPConn).CloseWrite())
	truncated.isClosed("truncated")
	bystander.ask(&kmsg.MetadataRequest{})
	s.readsOrders()
}

func TestConnectionsPastTheLimitAreRefusedUntilOneLeaves(t *testing.T) {
	t.Parallel()
	s := newSite(t, Options{MaxConnections: 1})
	first := s.dial()
	first.ask(&kmsg.ApiVersionsRequest{})
	s.dial().isClosed("past the limit")
	s.awaitMetric("connections 1")
	first.Close()
	s.awaitMetric("connections 0")
	s.dial().ask(&kmsg.ApiVersionsRequest{})
	s.awaitMetric(`requests_total{api="ApiVersions"} 2`)
}

func fetchOf(topic string, offset int64, waitMillis int32) *kmsg.FetchRequest {
	req := kmsg.NewPtrFetchRequest()
	req.Version, req.MaxWaitMillis, req.MinBytes = 11, waitMillis, 1
	req.Topics = []kmsg.FetchRequestTopic{{Topic: topic, Partitions: []kmsg.FetchRequestTopicPartition{
		{FetchOffset: offset, CurrentLeaderEpoch: -1, PartitionMaxBytes: 1 << 20},
	}}}
	return req
}

func TestSilenceIsIdleButALongPollIsNot(t *testing.T) {
	t.Parallel()
	s := newSite(t, Options{IdleTimeout: 500 * time.Millisecond})
	silent, halfway, polling := s.dial(), s.dial().send([]byte{0, 0, 0, 20, 0}), s.dial()
	polling.ask(fetchOf("orders", 1<<40, 1000))
	silent.isClosed("silent")
	halfway.isClosed("half a request")
	polling.isClosed("silent after a reply")
}

func TestHangingUpEndsALongPollWithRequestsBehindIt(t *testing.T) {
	t.Parallel()
	s := newSite(t, Options{})
	poll := encode(fetchOf("orders", 1<<40, 3_600_000))
	w := s.dial().send(poll).send(poll)
	s.awaitMetric(`requests_total{api="Fetch"} 1`)
	w.Close()
	s.awaitMetric("connections 0")
	s.awaitMetric("sent_bytes_total 0")
}

func TestAClientThatDoesNotReadIsClosedAndItsMemoryFreed(t *testing.T) {
	t.Parallel()
	s := newSite(t, Options{HoldTimeout: 200 * time.Millisecond})
	client, server := net.Pipe()
	defer client.Close()
	done := make(chan struct{})
	go func() {
		defer close(done)
		s.serveConn(t.Context(), server)
	}()
	rawClient{client, t}.send(encode(fetchOf("orders", 0, 1000)))
	select {
	case <-done:
	case <-time.After(patience):
		t.Fatal("the connection is still open")
	}
	s.awaitMetric("memory_bytes 0")
	s.awaitMetric("stalled_connections_total 1")
}
