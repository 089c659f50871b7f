package integration

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"

	"github.com/tierlog/tierlog/integration/testenv"
)

func TestGatewayServesManyConsumersWithinItsMemory(t *testing.T) {
	t.Parallel()
	store, budget := testenv.StartMinIO(t), testenv.Size(48*mib, 256*mib)

	t.Run("small batches, with little downloaded twice", func(t *testing.T) {
		const share = 5 // No two consumers read the same partition, which would flatter the count.
		load := replayLoad{topics: testenv.Size(3, 10), partitionsEach: 100, batches: 24, valueSize: 16 << 10}
		a, proxy := load.archive(t, store), testenv.StartProxy(t, store.Endpoint)
		if load.size <= int64(budget+gatewayAllowance) {
			t.Fatalf("a gateway could hold all %d bytes", load.size)
		}
		withinBudget(t, a.through(proxy), budget, func(addr string) {
			load.consume(t, addr, load.partitions()/share, func(n int) (from, to int) { return n * share, (n + 1) * share })
		})
		var downloaded int64
		for _, r := range proxy.Take() {
			downloaded += max(r.ReplyBytes, 0)
		}
		ratio := float64(downloaded) / float64(load.size)
		t.Logf("downloaded %.3f times the %.1f MiB that were read", ratio, float64(load.size)/mib)
		if ratio < 1 || ratio > 1.2 {
			t.Error("want 1 to 1.2 times")
		}
	})

	for name, test := range map[string]struct {
		load      replayLoad
		consumers []int
	}{
		"batches of 4 MB": {replayLoad{topics: 1, partitionsEach: testenv.Size(20, 120), batches: testenv.Size(1, 3), valueSize: 4e6}, testenv.Size([]int{2}, []int{1, 2})},
		// At the usual size it is larger than all that the cache leaves of the budget.
		"one large batch": {replayLoad{topics: 1, partitionsEach: 1, batches: 1, valueSize: testenv.Size(40*mib, 100*mib)}, testenv.Size([]int{3}, []int{8})},
	} {
		t.Run(name, func(t *testing.T) {
			load := test.load
			a := load.archive(t, store)
			for _, consumers := range test.consumers {
				withinBudget(t, a, budget, func(addr string) {
					load.consume(t, addr, consumers, func(int) (from, to int) { return 0, load.partitions() })
				})
			}
		})
	}

	load := replayLoad{topics: testenv.Size(1, 40), partitionsEach: 100, batches: 1, valueSize: 10}
	a := load.archive(t, store)
	t.Run("caught up", func(t *testing.T) {
		const connections = 49 // at the full size, the most that the limit on partitions being fetched allows
		withinBudget(t, a, budget, func(addr string) { pollTogether(t, addr, connections, load.fetchAll(1), 0) })
	})
	t.Run("partitions that do not exist", func(t *testing.T) {
		oneTopic, manyTopics := replayLoad{topics: 1, partitionsEach: 10_000}, replayLoad{topics: 10_000, partitionsEach: 1}
		for _, req := range []*kmsg.FetchRequest{oneTopic.fetchAll(0), manyTopics.fetchAll(0)}[:testenv.Size(1, 2)] {
			for i := range req.Topics {
				req.Topics[i].Topic += "-missing"
			}
			withinBudget(t, a, budget, func(addr string) { pollTogether(t, addr, 20, req, kerr.UnknownTopicOrPartition.Code) })
		}
	})
	t.Run("large requests whose replies are not read", func(t *testing.T) {
		withinBudget(t, a, budget, func(addr string) {
			// The first is past the limit on elements, and the second just within it.
			for _, keys := range [][]string{make([]string, 1e6), slices.Repeat([]string{strings.Repeat("g", 60)}, budget/4096)} {
				for range 10 {
					_ = sendRaw(dialRaw(t, addr), &kmsg.FindCoordinatorRequest{Version: 4, CoordinatorKeys: keys[:min(len(keys), 1e6/(len(keys[0])+1))]})
				}
			}
			load.consume(t, addr, 1, func(int) (from, to int) { return 0, 100 })
		})
	})
}

// pollTogether repeats a fetch on many connections at once, each of which must get empty answers
// with the given code. It logs how long the fetches took.
func pollTogether(t *testing.T, addr string, connections int, req *kmsg.FetchRequest, code int16) {
	polls := testenv.Size(3, 40)
	took := make([]time.Duration, connections*polls)
	var polling errgroup.Group
	for n := range connections {
		conn := dialRaw(t, addr)
		polling.Go(func() error {
			if _, err := askRaw[*kmsg.MetadataResponse](conn, &kmsg.MetadataRequest{Version: 1}); err != nil {
				return err
			}
			for i := range polls {
				began := time.Now()
				resp, err := askRaw[*kmsg.FetchResponse](conn, req)
				for err == nil && mustRetry(resp) && time.Since(began) < replayPatience {
					resp, err = askRaw[*kmsg.FetchResponse](conn, req)
				}
				if err != nil {
					return err
				}
				took[n*polls+i] = time.Since(began)
				for _, topic := range resp.Topics {
					for _, p := range topic.Partitions {
						if p.ErrorCode != code || len(p.RecordBatches) > 0 {
							return fmt.Errorf("%s-%d has error %d and %d bytes", topic.Topic, p.Partition, p.ErrorCode, len(p.RecordBatches))
						}
					}
				}
			}
			return nil
		})
	}
	must(t, polling.Wait())
	slices.Sort(took)
	t.Logf("fetches that may wait 500 ms took %v at the median, %v at the 99th percentile, and %v at most", took[len(took)/2], took[len(took)*99/100], took[len(took)-1])
}

// mustRetry reports whether the store had not answered in time for some partition.
func mustRetry(resp *kmsg.FetchResponse) bool {
	return slices.ContainsFunc(resp.Topics, func(topic kmsg.FetchResponseTopic) bool {
		return slices.ContainsFunc(topic.Partitions, func(p kmsg.FetchResponseTopicPartition) bool { return p.ErrorCode == kerr.ReplicaNotAvailable.Code })
	})
}
