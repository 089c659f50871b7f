package benchmarks

import (
	"context"
	"errors"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/tierlog/tierlog/integration/testenv"
	"github.com/tierlog/tierlog/internal/bench"
)

// proxy compares clients of tierlog proxy with the same clients on its broker.
func (r *rig) proxy(b *testing.B) {
	ctx, kafka, name := b.Context(), startBroker(b), r.minio.NewBucket(b)
	broker, admin := kafka.Brokers[0], kafka.Admin(b)
	// The topics are tiered, so the proxy does for them all that it ever does for live records.
	const read, written, pinged = "read", "written", "pinged"
	for _, topic := range []string{read, written, pinged} {
		kafka.CreateTopic(b, topic, 1)
	}
	succeed(b, r.tierlog(r.direct, name, "offload", "--log-dir", broker.LogDirs[0], "--max-lag", "0s"))
	succeed(b, r.tierlog(r.direct, name, "tier", "--bootstrap-server", broker.Addr, "--topics", ".*", "--local-retention", "1d"))
	addr := testenv.FreeAddr(b)
	_, brokerPort, _ := strings.Cut(testenv.FreeAddr(b), ":")
	proxy := listening(b, r.tierlog(r.direct, name, "proxy", "--bootstrap-server", broker.Addr, "--listen", addr,
		"--broker-port", "0="+brokerPort, "--metrics-listen", "off"), addr)

	race := func(b *testing.B, work, unit string, run func(m bench.Meter, addr string) (bench.Side, error)) bench.Row {
		via := func(addr string, watched processes) bench.Contender {
			return bench.Contender{Run: func(context.Context) (bench.Side, error) { return run(r.meter(b, watched), addr) }}
		}
		direct := via(broker.Addr, processes{"broker": broker.Process()})
		_, err := direct.Run(ctx) // for the broker's compiler
		must(b, err)
		results, err := r.meter(b, nil).Race(ctx, via(addr, processes{"broker": broker.Process(), "tierlog": proxy}), direct)
		must(b, err)
		return bench.NewRow(work, unit, results[0], results[1])
	}
	produce := func(addr, topic string) (int64, error) {
		client := kafka.Client(b, kgo.SeedBrokers(addr), kgo.ProducerLinger(5*time.Millisecond))
		defer client.Close()
		return r.produce(ctx, client, topic, unlimited(), func(sent int64) bool { return sent < r.size })
	}
	b.Run("produce", func(b *testing.B) {
		r.report.add(race(b, "tierlog proxy, produce", "MB/s", func(m bench.Meter, addr string) (bench.Side, error) {
			var all kadm.Offsets
			all.AddOffset(written, 0, -1, -1)
			_, err := admin.DeleteRecords(ctx, all)
			must(b, err)
			return m.Time(func() (int64, error) { return produce(addr, written) })
		}), "Kafka", atLeast(0.85))
	})
	b.Run("read", func(b *testing.B) {
		total, err := produce(broker.Addr, read)
		must(b, err)
		r.report.add(race(b, "tierlog proxy, live reads", "MB/s", func(m bench.Meter, addr string) (bench.Side, error) {
			return m.Time(func() (int64, error) { return total, consumeAll(ctx, addr, read, mib, total) })
		}), "Kafka", atLeast(0.85))
	})
	b.Run("latency", func(b *testing.B) {
		row := race(b, "tierlog proxy, produce to consume, p50", "ms", func(_ bench.Meter, addr string) (bench.Side, error) {
			return medianDelivery(ctx, kafka.Client(b, kgo.SeedBrokers(addr), kgo.ConsumeTopics(pinged), kgo.ConsumeStartOffset(kgo.NewOffset().AtEnd().Relative(-1))), pinged)
		})
		// The target is 1 ms more than Kafka's.
		r.report.add(row, "Kafka", atMost(math.Floor(10*(1+1/row.Baseline.Value))/10))
	})
}

// medianDelivery sends one record at a time, and measures how long each takes to come back. It closes client.
func medianDelivery(ctx context.Context, client *kgo.Client, topic string) (bench.Side, error) {
	defer client.Close()
	if err := errors.Join(client.ProduceSync(ctx, &kgo.Record{Topic: topic}).FirstErr(), client.PollFetches(ctx).Err()); err != nil {
		return bench.Side{}, err
	}
	times := make([]time.Duration, 2000)
	for i := range times {
		sent, began := &kgo.Record{Topic: topic, Value: make([]byte, 500)}, time.Now()
		err := client.ProduceSync(ctx, sent).FirstErr()
		for next := int64(0); err == nil && next <= sent.Offset; {
			fetches := client.PollFetches(ctx)
			err = fetches.Err()
			fetches.EachRecord(func(r *kgo.Record) { next = r.Offset + 1 })
		}
		if err != nil {
			return bench.Side{}, err
		}
		times[i] = time.Since(began)
	}
	slices.Sort(times)
	return bench.Side{Value: times[len(times)/2].Seconds() * 1000}, nil
}
