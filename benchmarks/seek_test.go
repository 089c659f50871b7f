package benchmarks

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/tierlog/tierlog/integration/testenv"
	"github.com/tierlog/tierlog/internal/bench"
	"github.com/tierlog/tierlog/tier"
)

// seek compares a Fetch of 1 MiB at a new offset, on a gateway that has the index cached, with one GET of that size.
func (r *rig) seek(b *testing.B) {
	const seeks, spacing = 21, 4 * mib
	ctx, dir, name := b.Context(), b.TempDir(), r.minio.NewBucket(b)
	s := r.suite(b, r.distant, name)
	must(b, r.workload.WriteLog(ctx, dir, 0, gib, gib))
	must(b, r.suite(b, r.direct, name).Fill(ctx, dir))
	defer func() { must(b, s.Clear(ctx)) }()
	extent := firstExtent(b, s)

	addr := testenv.FreeAddr(b)
	listening(b, r.tierlog(r.distant, name+"/bench", "serve", "--listen", addr, "--metrics-listen", "off"), addr)
	connect := func() *kgo.Client {
		client, err := kgo.NewClient(kgo.SeedBrokers(addr), kgo.MaxVersions(kversion.V2_8_0())) // which names topics in a Fetch
		must(b, err)
		return client
	}
	consumer := connect()
	defer consumer.Close()
	must(b, fetchAt(ctx, consumer, 0))

	// No place is read twice, so no block is cached.
	places := rand.New(rand.NewPCG(1, 2)).Perm(gib/spacing - 1)
	nextOffset := func() int64 {
		place := int64(places[0]) + 1
		places = places[1:]
		return extent.End * place * spacing / gib
	}
	median := func(pause time.Duration, read func() error) bench.Contender {
		return bench.Contender{Run: func(context.Context) (bench.Side, error) {
			var took []float64
			for range seeks {
				time.Sleep(pause)
				start := time.Now()
				if err := read(); err != nil {
					return bench.Side{}, err
				}
				took = append(took, time.Since(start).Seconds()*1000)
			}
			slices.Sort(took)
			return bench.Side{Value: took[seeks/2]}, nil
		}}
	}
	results, err := bench.Meter{Rounds: 3}.Race(ctx,
		median(0, func() error {
			body, err := s.Raw.Get(ctx, extent.Key, rand.Int64N(gib-mib), mib)
			if err != nil {
				return err
			}
			_, err = io.Copy(io.Discard, body)
			return errors.Join(err, body.Close())
		}),
		median(0, func() error { return fetchAt(ctx, consumer, nextOffset()) }),
		// The pause lets the cached manifest grow old.
		median(1100*time.Millisecond, func() error {
			client := connect()
			defer client.Close()
			return fetchAt(ctx, client, nextOffset())
		}))
	must(b, err)
	r.report.add(bench.NewRow("gateway, seek, distant", "ms", results[1], results[0]), "a 1 MiB GET", atMost(1.3))
	r.report.add(bench.NewRow("gateway, a new connection's seek, distant", "ms", results[2], results[0]), "a 1 MiB GET", atMost(1.3))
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
