package integration

import (
	"bytes"
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"

	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/integration/testenv"
)

const (
	replayPartitionsEach = 100 // in a topic
	replayShare          = 5   // partitions for a consumer
	replayBatches        = 24  // in each partition, of one record
	replayValueSize      = 16 << 10

	// replayAllowance is what docs/serve.md allows the process beyond --memory-bytes.
	replayAllowance = 64 * mib
)

func TestGatewayServesManyConsumersWithinItsMemoryAndDownloadsLittleMore(t *testing.T) {
	t.Parallel()
	store := testenv.StartMinIO(t)
	topics, budget := testenv.Size(4, 10), testenv.Size(80*mib, 256*mib)
	a, load := newS3Archive(t, store, "aws"), replayWriteLoad(t, topics)
	if load.size <= int64(budget+replayAllowance) {
		t.Fatalf("a gateway could hold all %d bytes", load.size)
	}
	for topic := range topics {
		a.offload(t, "--log-dir", load.dir, "--topics", manyTopicsName(topic))
	}

	// A MiB is the default of Kafka's clients.
	for _, fetchBytes := range []int32{mib} {
		t.Run(fmt.Sprintf("%d KiB of a partition at a time", fetchBytes>>10), func(t *testing.T) {
			proxy, addr, report := testenv.StartProxy(t, store.Endpoint), testenv.FreeAddr(t), filepath.Join(t.TempDir(), "peak")
			serve := replayCommand(a.through(proxy), addr, "--memory-bytes", fmt.Sprint(budget))
			measured := exec.Command(filepath.Join(programs, "peakrss"), append([]string{report}, serve.Args...)...)
			measured.Env = serve.Env
			gateway := replayStart(t, measured, addr)

			start := time.Now()
			// Consumers take turns, so only a time in which none gets anything is a stall.
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			stall := time.AfterFunc(replayPatience, cancel)
			defer stall.Stop()
			consumers, ctx := errgroup.WithContext(ctx)
			for n := range topics * replayPartitionsEach / replayShare {
				consumers.Go(func() error { return load.consume(ctx, addr, n, fetchBytes, stall) })
			}
			must(t, consumers.Wait())
			elapsed := time.Since(start)
			if status := gateway.Stop(); status != 0 {
				t.Fatalf("the gateway stopped with exit status %d", status)
			}

			figure, err := os.ReadFile(report)
			must(t, err)
			peak, err := strconv.Atoi(string(figure))
			must(t, err)
			requests, downloaded := proxy.Take(), int64(0)
			for _, r := range requests {
				downloaded += max(r.ReplyBytes, 0)
			}
			ratio := float64(downloaded) / float64(load.size)
			t.Logf("read %.1f MiB in %.1f s; downloaded %.3f times that in %d requests; peak resident size %.1f MiB",
				float64(load.size)/mib, elapsed.Seconds(), ratio, len(requests), float64(peak)/mib)
			if peak < mib || peak > budget+replayAllowance {
				t.Errorf("the gateway peaked at %d bytes; want at least 1 MiB and at most %d MiB", peak, (budget+replayAllowance)/mib)
			}
			if ratio < 1 || ratio > 1.2 {
				t.Errorf("the gateway downloaded %.3f times what was read, want 1 to 1.2", ratio)
			}
		})
	}
}

// replayLoad is a log dir of many partitions, with one rolled segment each.
type replayLoad struct {
	dir   string
	size  int64 // of all segments
	noise []byte
}

// partition returns the nth partition of the load.
func (*replayLoad) partition(n int) testenv.Partition {
	return testenv.Partition{Topic: manyTopicsName(n / replayPartitionsEach), Number: int32(n % replayPartitionsEach)}
}

// value differs for each record of the load.
func (l *replayLoad) value(n int, offset int64) []byte {
	return l.noise[n*replayBatches+int(offset):][:replayValueSize]
}

func replayWriteLoad(t *testing.T, topics int) *replayLoad {
	partitions := topics * replayPartitionsEach
	l := &replayLoad{dir: t.TempDir(), noise: make([]byte, partitions*replayBatches+replayValueSize)}
	_, err := rand.NewChaCha8([32]byte{}).Read(l.noise)
	must(t, err)
	write := func(name string, content []byte) { must(t, os.WriteFile(filepath.Join(l.dir, name), content, 0o644)) }
	var watermarks strings.Builder
	var segment []byte
	for n := range partitions {
		p := l.partition(n)
		must(t, os.Mkdir(filepath.Join(l.dir, p.String()), 0o755))
		segment = segment[:0]
		for offset := range int64(replayBatches) {
			records := []record.Record{{Timestamp: 1_700_000_000_000 + offset, Value: l.value(n, offset)}}
			segment, err = record.AppendBatch(segment, records, record.BatchOptions{BaseOffset: offset})
			must(t, err)
		}
		l.size += int64(len(segment))
		write(fmt.Sprintf("%s/%020d.log", p, 0), segment)
		write(fmt.Sprintf("%s/%020d.log", p, replayBatches), nil)
		write(p.String()+"/partition.metadata", fmt.Appendf(nil, "version: 0\ntopic_id: topic%016dA", n/replayPartitionsEach))
		write(p.String()+"/leader-epoch-checkpoint", []byte("0\n1\n0 0\n"))
		fmt.Fprintf(&watermarks, "%s %d %d\n", p.Topic, p.Number, replayBatches)
	}
	write("meta.properties", []byte("version=1\nnode.id=0\ncluster.id=c3ludGhldGljLWNsdXN0ZQ\n"))
	write("replication-offset-checkpoint", fmt.Appendf(nil, "0\n%d\n%s", partitions, &watermarks))
	return l
}

// consume reads and checks one consumer's partitions. No other reads them, so
// that sharing cannot flatter the count of bytes downloaded.
func (l *replayLoad) consume(ctx context.Context, addr string, consumer int, fetchBytes int32, stall *time.Timer) error {
	topic, starts := l.partition(consumer*replayShare).Topic, map[int32]kgo.Offset{}
	for n := range replayShare {
		starts[l.partition(consumer*replayShare+n).Number] = kgo.NewOffset().AtStart()
	}
	client, err := kgo.NewClient(kgo.SeedBrokers(addr), kgo.FetchMaxPartitionBytes(fetchBytes),
		kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{topic: starts}))
	if err != nil {
		return err
	}
	defer client.Close()
	next := map[int32]int64{}
	for left := replayShare * replayBatches; left > 0; {
		fetches := client.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			return fmt.Errorf("consumer %d stalled or failed, with %d records to go: %w", consumer, left, err)
		}
		stall.Reset(replayPatience)
		for r := range fetches.RecordsAll() {
			n := consumer*replayShare/replayPartitionsEach*replayPartitionsEach + int(r.Partition)
			if r.Offset != next[r.Partition] || r.Offset >= replayBatches || !bytes.Equal(r.Value, l.value(n, r.Offset)) {
				return fmt.Errorf("%s gave offset %d, which is not the record written at %d", l.partition(n), r.Offset, next[r.Partition])
			}
			next[r.Partition]++
			left--
		}
	}
	return nil
}
