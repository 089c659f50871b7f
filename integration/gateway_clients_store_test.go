package integration

import (
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/tierlog/tierlog/integration/testenv"
)

func checkTroubledStore(t *testing.T, store *testenv.MinIO) {
	const size, outage = 8 << 20, 30 * time.Second
	log, a := writeSyntheticLog(t, size), newS3Archive(t, store, "aws")
	a.offload(t, "--log-dir", log.dir)
	p := log.partition
	want := map[testenv.Partition][]testenv.Record{}
	for offset := range log.records {
		want[p] = append(want[p], testenv.Record{
			Topic: p.Topic, Offset: offset, Timestamp: 1_700_000_000_000 + offset, Value: log.value(offset), Headers: []testenv.Header{},
		})
	}
	// Each client has a gateway of its own, so that none fills the cache for another.
	serve := func(t *testing.T) (*testenv.Proxy, replay) {
		proxy := testenv.StartProxy(t, store.Endpoint)
		return proxy, replay{
			address: serveToClients(t, a.through(proxy)).address, isolation: testenv.ReadCommitted, topics: map[string][]int32{p.Topic: {p.Number}},
		}
	}

	var running sync.WaitGroup
	defer running.Wait()
	for _, client := range kafkaClients() {
		// These mostly wait, so they do not take turns as parallel tests would.
		running.Go(func() {
			t.Run(client.name+"/outage", func(t *testing.T) {
				proxy, r := serve(t)
				// The later records are held back, so that the outage comes in mid-read.
				cut := make(chan struct{})
				proxy.SetHooks(testenv.Hooks{Before: func(request testenv.Request) testenv.Verdict {
					var start, end int
					if _, err := fmt.Sscanf(request.Range, "bytes=%d-%d", &start, &end); err != nil || start < size/4 || start > size*3/4 {
						return testenv.Pass
					}
					select {
					case <-cut:
					case <-t.Context().Done():
					}
					return testenv.Cut
				}})
				in := client.follow(t, r)
				in.await(t, 1)
				proxy.CutOff()
				close(cut)
				time.Sleep(outage)
				if in.await(t, 1) >= len(want[p]) {
					t.Fatal("the client did not need the store to finish")
				}
				proxy.SetHooks(testenv.Hooks{})
				in.require(t, want)
			})
			t.Run(client.name+"/slow", func(t *testing.T) {
				proxy, r := serve(t)
				proxy.Delay(3 * clientFetchWait)
				client.follow(t, r).require(t, want)
			})
		})
	}
}
