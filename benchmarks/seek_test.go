package benchmarks

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/tierlog/tierlog/integration/testenv"
	"github.com/tierlog/tierlog/internal/bench"
	"github.com/tierlog/tierlog/tier"
)

// seek compares a Fetch of 1 MiB at a new offset, on a server that has the index cached, with one GET of that size.
func (r *rig) seek(b *testing.B) {
	ctx, kafka, name := b.Context(), startBroker(b), r.minio.NewBucket(b)
	broker, s := kafka.Brokers[0], r.suite(b, r.distant, name)
	r.archiveFromKafka(b, kafka, name+"/bench", gib)
	defer func() { must(b, s.Clear(ctx)) }()
	extent := firstExtent(b, s)
	var all kadm.Offsets
	all.AddOffset("events", 0, extent.End, -1)
	_, err := kafka.Admin(b).DeleteRecords(ctx, all)
	must(b, err)

	get := func() error {
		body, err := s.Raw.Get(ctx, extent.Key, rand.Int64N(extent.Bytes-mib), mib)
		if err != nil {
			return err
		}
		_, err = io.Copy(io.Discard, body)
		return errors.Join(err, body.Close())
	}
	measure := func(b *testing.B, server, command string, flags ...string) {
		addr := testenv.FreeAddr(b)
		listening(b, r.tierlog(r.distant, name+"/bench", command, append(flags, "--listen", addr, "--metrics-listen", "off")...), addr)
		connect := func() *kgo.Client {
			client, err := kgo.NewClient(kgo.SeedBrokers(addr), kgo.MaxVersions(kversion.V2_8_0())) // which names topics in a Fetch
			must(b, err)
			return client
		}
		consumer := connect()
		defer consumer.Close()
		must(b, fetchAt(ctx, consumer, 0))
		// No place is read twice, so no block is cached.
		const places = 256
		order := rand.New(rand.NewPCG(1, 2)).Perm(places - 1)
		nextOffset := func() int64 {
			place := int64(order[0]) + 1
			order = order[1:]
			return extent.End * place / places
		}
		results, err := bench.Meter{Rounds: 3}.Race(ctx,
			medianTime(21, 0, get),
			medianTime(21, 0, func() error { return fetchAt(ctx, consumer, nextOffset()) }),
			// The pause lets the cached manifest grow old.
			medianTime(2*r.rounds+1, 1100*time.Millisecond, func() error {
				client := connect()
				defer client.Close()
				return fetchAt(ctx, client, nextOffset())
			}))
		must(b, err)
		r.report.add(bench.NewRow(server+", seek, distant", "ms", results[1], results[0]), "a 1 MiB GET", atMost(1.3))
		r.report.add(bench.NewRow(server+", a new connection's seek, distant", "ms", results[2], results[0]), "a 1 MiB GET", atMost(1.3))
	}
	b.Run("gateway", func(b *testing.B) { measure(b, "gateway", "serve") })
	b.Run("proxy", func(b *testing.B) {
		_, brokerPort, _ := strings.Cut(testenv.FreeAddr(b), ":")
		measure(b, "tierlog proxy", "proxy", "--bootstrap-server", broker.Addr, "--broker-port", "0="+brokerPort, "--also-topics", "events")
	})
}

// medianTime calls read so many times, each after a pause.
func medianTime(times int, pause time.Duration, read func() error) bench.Contender {
	return bench.Contender{Run: func(context.Context) (bench.Side, error) {
		var took []float64
		for range times {
			time.Sleep(pause)
			start := time.Now()
			if err := read(); err != nil {
				return bench.Side{}, err
			}
			took = append(took, time.Since(start).Seconds()*1000)
		}
		slices.Sort(took)
		return bench.Side{Value: took[times/2]}, nil
	}}
}

func firstExtent(b *testing.B, s bench.Suite) tier.Extent {
	archive, err := tier.Open(b.Context(), s.Bucket, tier.Options{})
	must(b, err)
	defer archive.Close()
	partition, err := archive.Partition(b.Context(), tier.PartitionID{Topic: "events"})
	must(b, err)
	for extent, err := range partition.Extents(b.Context(), 0) {
		must(b, err)
		return extent
	}
	b.Fatal("the archive has no extent")
	return tier.Extent{}
}

func fetchAt(ctx context.Context, client *kgo.Client, offset int64) error {
	partition := kmsg.NewFetchRequestTopicPartition()
	partition.FetchOffset, partition.PartitionMaxBytes = offset, mib
	request := kmsg.NewPtrFetchRequest()
	request.MinBytes, request.MaxWaitMillis = 1, 5000
	request.Topics = []kmsg.FetchRequestTopic{{Topic: "events", Partitions: []kmsg.FetchRequestTopicPartition{partition}}}
	reply, err := request.RequestWith(ctx, client.SeedBrokers()[0])
	if err != nil {
		return err
	}
	if got := reply.Topics[0].Partitions[0]; got.ErrorCode != 0 || len(got.RecordBatches) < mib*3/4 {
		return fmt.Errorf("a fetch at offset %d gave error %d and %d bytes", offset, got.ErrorCode, len(got.RecordBatches))
	}
	return nil
}
