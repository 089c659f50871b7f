package integration

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"

	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/integration/testenv"
)

// gatewayAllowance is what docs/serve.md allows the process beyond --memory-bytes.
const gatewayAllowance = 64 * mib

// replayLoad is a log dir of equal partitions, each with one rolled segment of one-record batches.
type replayLoad struct {
	topics, partitionsEach, batches, valueSize int

	size  int64 // of all segments
	noise []byte
}

func (l *replayLoad) partitions() int { return l.topics * l.partitionsEach }

// partition returns the nth partition of the load.
func (l *replayLoad) partition(n int) testenv.Partition {
	return testenv.Partition{Topic: manyTopicsName(n / l.partitionsEach), Number: int32(n % l.partitionsEach)}
}

// value differs for each record of the load.
func (l *replayLoad) value(n int, offset int64) []byte {
	return l.noise[n*l.batches+int(offset):][:l.valueSize]
}

// archive writes the load, and offloads it to a new archive.
func (l *replayLoad) archive(t testing.TB, store *testenv.MinIO) archive {
	dir := t.TempDir()
	l.noise = make([]byte, l.partitions()*l.batches+l.valueSize)
	_, err := rand.NewChaCha8([32]byte{}).Read(l.noise)
	must(t, err)
	write := func(name string, content []byte) { must(t, os.WriteFile(filepath.Join(dir, name), content, 0o644)) }
	var watermarks strings.Builder
	var segment []byte
	for n := range l.partitions() {
		p := l.partition(n)
		must(t, os.Mkdir(filepath.Join(dir, p.String()), 0o755))
		segment = segment[:0]
		for offset := range int64(l.batches) {
			records := []record.Record{{Timestamp: 1_700_000_000_000 + offset, Value: l.value(n, offset)}}
			segment, err = record.AppendBatch(segment, records, record.BatchOptions{BaseOffset: offset})
			must(t, err)
		}
		l.size += int64(len(segment))
		write(fmt.Sprintf("%s/%020d.log", p, 0), segment)
		write(fmt.Sprintf("%s/%020d.log", p, l.batches), nil)
		write(p.String()+"/partition.metadata", fmt.Appendf(nil, "version: 0\ntopic_id: topic%016dA", n/l.partitionsEach))
		write(p.String()+"/leader-epoch-checkpoint", []byte("0\n1\n0 0\n"))
		fmt.Fprintf(&watermarks, "%s %d %d\n", p.Topic, p.Number, l.batches)
	}
	write("meta.properties", []byte("version=1\nnode.id=0\ncluster.id=c3ludGhldGljLWNsdXN0ZQ\n"))
	write("replication-offset-checkpoint", fmt.Appendf(nil, "0\n%d\n%s", l.partitions(), &watermarks))
	a := newS3Archive(t, store, "aws")
	a.offload(t, "--log-dir", dir)
	must(t, os.RemoveAll(dir))
	return a
}

// consumer returns a client at the start of the partitions [from, to).
func (l *replayLoad) consumer(addr string, from, to int) (*kgo.Client, error) {
	starts := map[string]map[int32]kgo.Offset{}
	for n := from; n < to; n++ {
		p := l.partition(n)
		if starts[p.Topic] == nil {
			starts[p.Topic] = map[int32]kgo.Offset{}
		}
		starts[p.Topic][p.Number] = kgo.NewOffset().AtStart()
	}
	return kgo.NewClient(kgo.SeedBrokers(addr), kgo.ConsumePartitions(starts), kgo.BrokerMaxReadBytes(256*mib))
}

// consume has each of n consumers read and check the partitions that share gives it.
func (l *replayLoad) consume(t testing.TB, addr string, n int, share func(consumer int) (from, to int)) {
	// Consumers take turns, so only a time in which none gets anything is a stall.
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	stall := time.AfterFunc(replayPatience, cancel)
	defer stall.Stop()
	consumers, ctx := errgroup.WithContext(ctx)
	for consumer := range n {
		consumers.Go(func() error {
			from, to := share(consumer)
			return l.read(ctx, addr, from, to, stall)
		})
	}
	must(t, consumers.Wait())
}

func (l *replayLoad) read(ctx context.Context, addr string, from, to int, stall *time.Timer) error {
	client, err := l.consumer(addr, from, to)
	if err != nil {
		return err
	}
	defer client.Close()
	numbers, next := map[testenv.Partition]int{}, map[testenv.Partition]int64{}
	for n := from; n < to; n++ {
		numbers[l.partition(n)] = n
	}
	for left := (to - from) * l.batches; left > 0; {
		fetches := client.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			return fmt.Errorf("a consumer stalled or failed, with %d records to go: %w", left, err)
		}
		stall.Reset(replayPatience)
		for r := range fetches.RecordsAll() {
			p := testenv.Partition{Topic: r.Topic, Number: r.Partition}
			if r.Offset != next[p] || r.Offset >= int64(l.batches) || !bytes.Equal(r.Value, l.value(numbers[p], r.Offset)) {
				return fmt.Errorf("%s gave offset %d, which is not the record written at %d", p, r.Offset, next[p])
			}
			next[p]++
			left--
		}
	}
	return nil
}

// fetchAll returns a request for every partition of the load from offset, which waits 500 ms.
func (l *replayLoad) fetchAll(offset int64) *kmsg.FetchRequest {
	req := kmsg.NewPtrFetchRequest()
	req.Version, req.MaxWaitMillis, req.MinBytes, req.MaxBytes = 11, 500, 1, 50*mib
	for n := range l.topics {
		topic := kmsg.FetchRequestTopic{Topic: manyTopicsName(n)}
		for p := range int32(l.partitionsEach) {
			topic.Partitions = append(topic.Partitions, kmsg.FetchRequestTopicPartition{Partition: p, FetchOffset: offset, PartitionMaxBytes: mib})
		}
		req.Topics = append(req.Topics, topic)
	}
	return req
}

// withinBudget calls use with the address of a new gateway, and then checks its peak resident size.
func withinBudget(t *testing.T, a archive, budget int, use func(addr string)) {
	addr := testenv.FreeAddr(t)
	underLimit(t, budget+gatewayAllowance, "the gateway", replayCommand(a, addr, "--memory-bytes", fmt.Sprint(budget)), func(cmd *exec.Cmd) {
		gateway := replayStart(t, cmd, addr)
		use(addr)
		if status := gateway.Stop(); status != 0 {
			t.Fatalf("the gateway stopped with exit status %d", status)
		}
	})
}

// dialRaw returns a connection for requests that no client library would send.
func dialRaw(t testing.TB, addr string) net.Conn {
	conn, err := net.Dial("tcp", addr)
	must(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

func sendRaw(conn net.Conn, req kmsg.Request) error {
	_ = conn.SetDeadline(time.Now().Add(replayPatience))
	_, err := conn.Write(kmsg.NewRequestFormatter().AppendRequest(nil, req, 1))
	return err
}

// askRaw sends a request of a version without tagged fields, and reads its reply.
func askRaw[R kmsg.Response](conn net.Conn, req kmsg.Request) (R, error) {
	resp := req.ResponseKind().(R)
	var size uint32
	if err := cmp.Or(sendRaw(conn, req), binary.Read(conn, binary.BigEndian, &size)); err != nil {
		return resp, err
	}
	frame := make([]byte, size)
	if _, err := io.ReadFull(conn, frame); err != nil {
		return resp, err
	}
	return resp, resp.ReadFrom(frame[4:])
}
