package integration

import (
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tierlog/tierlog/integration/testenv"
)

// BenchmarkGatewayBesideStalledReaders compares the time to a new consumer's first record on two
// gateways, of which one has 100 clients that fetch everything and read nothing. Each consumer
// reads a partition that neither gateway has cached.
func BenchmarkGatewayBesideStalledReaders(b *testing.B) {
	const rounds, stalledPartitions = 41, 120
	load := replayLoad{topics: 1, partitionsEach: stalledPartitions + rounds, batches: 256, valueSize: 16 << 10}
	a := load.archive(b, testenv.StartMinIO(b))
	alone, crowded := testenv.FreeAddr(b), testenv.FreeAddr(b)
	replayStart(b, replayCommand(a, alone), alone)
	replayStart(b, replayCommand(a, crowded), crowded)
	greedy := load.fetchAll(0)
	greedy.Topics[0].Partitions, greedy.MinBytes = greedy.Topics[0].Partitions[:stalledPartitions], 50*mib
	for range 100 {
		conn := dialRaw(b, crowded)
		for range 20 { // more replies than the kernel's buffers take
			must(b, sendRaw(conn, greedy))
		}
	}
	firstRecord := func(addr string, partition int) time.Duration {
		began := time.Now()
		client, err := load.consumer(addr, partition, partition+1)
		must(b, err)
		defer client.Close()
		must(b, client.PollRecords(b.Context(), 1).Err())
		return time.Since(began)
	}
	b.ReportMetric(firstRecord(crowded, 0).Seconds()*1000, "ms-while-they-arrive")
	time.Sleep(20 * time.Second) // until they have all stalled
	times := map[string][]time.Duration{}
	for round := range rounds {
		for _, addr := range []string{alone, crowded, alone}[round%2:][:2] {
			times[addr] = append(times[addr], firstRecord(addr, stalledPartitions+round))
		}
	}
	slices.Sort(times[alone])
	slices.Sort(times[crowded])
	b.ReportMetric(times[alone][rounds/2].Seconds()*1000, "ms-alone")
	b.ReportMetric(times[crowded][rounds-1].Seconds()*1000, "ms-at-most")
	b.ReportMetric(times[crowded][rounds/2].Seconds()/times[alone][rounds/2].Seconds(), "times-as-long")
}

// BenchmarkGatewayIdleRequests counts the store's requests for an idle consumer of 1,200 topics, and
// then for a client that repeats Metadata and ListGroups, at 2,000 topics and 5,000 groups.
func BenchmarkGatewayIdleRequests(b *testing.B) {
	const partitions, groups, window = 1200, 5000, 2 * time.Minute
	store := testenv.StartMinIO(b)
	load := replayLoad{topics: 2000, partitionsEach: 1, batches: 1, valueSize: 10}
	a, proxy, addr := load.archive(b, store), testenv.StartProxy(b, store.Endpoint), testenv.FreeAddr(b)
	replayStart(b, replayCommand(a.through(proxy), addr), addr)

	consumer, err := load.consumer(addr, 0, partitions)
	must(b, err)
	for read := 0; read < partitions; {
		fetches := consumer.PollFetches(b.Context())
		must(b, fetches.Err())
		read += fetches.NumRecords()
	}
	time.Sleep(time.Minute)
	proxy.Take()
	time.Sleep(window)
	b.ReportMetric(float64(len(proxy.Take()))/partitions/(window.Seconds()/30), "requests/partition/30s")
	consumer.Close()

	conn := dialRaw(b, addr)
	for n := range groups {
		resp, err := askRaw[*kmsg.OffsetCommitResponse](conn, &kmsg.OffsetCommitRequest{Group: fmt.Sprint("group-", n), Topics: []kmsg.OffsetCommitRequestTopic{
			{Topic: manyTopicsName(0), Partitions: []kmsg.OffsetCommitRequestTopicPartition{{Offset: 1}}},
		}})
		must(b, err)
		must(b, kerr.ErrorForCode(resp.Topics[0].Partitions[0].ErrorCode))
	}
	list := func() error {
		conn := dialRaw(b, addr)
		defer conn.Close()
		topics, err := askRaw[*kmsg.MetadataResponse](conn, &kmsg.MetadataRequest{Version: 1})
		listed, listErr := askRaw[*kmsg.ListGroupsResponse](conn, &kmsg.ListGroupsRequest{})
		if len(topics.Topics) != load.topics || len(listed.Groups) != groups {
			return errors.Join(fmt.Errorf("%d topics and %d groups are listed", len(topics.Topics), len(listed.Groups)), err, listErr)
		}
		return nil
	}
	testenv.Eventually(b, list)
	proxy.Take()
	for began := time.Now(); time.Since(began) < window; time.Sleep(100 * time.Millisecond) {
		must(b, list())
	}
	b.ReportMetric(float64(len(proxy.Take()))/window.Seconds(), "listing-requests/s")
}
