package benchmarks

import (
	"context"
	"fmt"
	"maps"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/tierlog/tierlog/integration/testenv"
	"github.com/tierlog/tierlog/internal/bench"
)

// gateway has one consumer read the same partition from Kafka and from its archive.
func (r *rig) gateway(b *testing.B) {
	ctx, kafka, name := b.Context(), startBroker(b), r.minio.NewBucket(b)
	broker := kafka.Brokers[0]
	total := r.archiveFromKafka(b, kafka, name, r.size)

	read := func(b *testing.B, addr string, fetchBytes int32, watched processes) (bench.Side, error) {
		return r.meter(b, watched).Time(func() (int64, error) { return total, consumeAll(ctx, addr, "events", fetchBytes, total) })
	}
	// The consumer gets the fetch size that suits Kafka, on the gateway too.
	var choices []bench.Contender
	fetchSizes := map[string]int32{}
	for _, fetchBytes := range []int32{mib, 4 * mib, 16 * mib} {
		setting := fmt.Sprintf("%d MiB fetches", fetchBytes/mib)
		fetchSizes[setting] = fetchBytes
		choices = append(choices, bench.Contender{Setting: setting, Run: func(context.Context) (bench.Side, error) {
			return read(b, broker.Addr, fetchBytes, processes{"broker": broker.Process()})
		}})
	}
	_, err := bench.Fastest(ctx, choices) // for the broker's compiler, and the page cache
	must(b, err)
	fromKafka, err := bench.Fastest(ctx, choices)
	must(b, err)
	fetchBytes := fetchSizes[fromKafka.Setting]

	serve := func(b *testing.B, via route, flags ...string) (addr string, watched processes) {
		addr, watched = testenv.FreeAddr(b), maps.Clone(via.processes)
		watched["gateway"] = listening(b, r.tierlog(via, name, "serve", append(flags, "--listen", addr, "--metrics-listen", "off")...), addr)
		return addr, watched
	}
	compare := func(b *testing.B, work string, goal target, fromGateway func(context.Context) (bench.Side, error)) {
		results, err := r.meter(b, nil).Race(ctx, bench.Contender{Run: fromGateway}, fromKafka)
		must(b, err)
		r.report.add(bench.NewRow(work, "MB/s", results[0], results[1]), "Kafka", goal)
	}
	b.Run("warm", func(b *testing.B) {
		addr, watched := serve(b, r.direct, "--memory-bytes", "4352MiB", "--cache-bytes", "4GiB")
		must(b, consumeAll(ctx, addr, "events", fetchBytes, total))
		compare(b, "gateway, warm", atLeast(1), func(context.Context) (bench.Side, error) { return read(b, addr, fetchBytes, watched) })
	})
	goals := map[string]target{r.direct.name: atLeast(0.8), r.distant.name: atLeast(0.65)}
	for _, via := range []route{r.direct, r.distant} {
		b.Run("cold-"+via.name, func(b *testing.B) {
			compare(b, "gateway, cold, "+via.name, goals[via.name], func(context.Context) (bench.Side, error) {
				addr, watched := serve(b, via)
				defer watched["gateway"].Stop()
				return read(b, addr, fetchBytes, watched)
			})
		})
	}
}

// consumeAll reads a topic from its start, until it has had total bytes of payload.
func consumeAll(ctx context.Context, addr, topic string, fetchBytes int32, total int64) error {
	client, err := kgo.NewClient(kgo.SeedBrokers(addr), kgo.ConsumeTopics(topic), kgo.FetchMaxPartitionBytes(fetchBytes), kgo.DisableClientMetrics())
	if err != nil {
		return err
	}
	defer client.Close()
	for next := int64(0); total != 0; {
		fetches := client.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			return err
		}
		for r := range fetches.RecordsAll() {
			total -= payload(r)
			if r.Offset != next || total < 0 {
				return fmt.Errorf("offset %d came in place of %d, with %d bytes to go", r.Offset, next, total)
			}
			next++
		}
	}
	return nil
}
