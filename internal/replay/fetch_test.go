package replay_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/tierlog/tierlog/engine"
	"github.com/tierlog/tierlog/engine/logdir"
	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/internal/gateway/topics"
	"github.com/tierlog/tierlog/internal/replay"
	"github.com/tierlog/tierlog/tier"
	"github.com/tierlog/tierlog/tier/bucket"
)

func TestAGapFailsTheFetchOrIsSkippedButIsAlwaysCounted(t *testing.T) {
	for skip, want := range map[bool]string{false: "[0]", true: "[0 5]"} {
		withRig(t, 1, Options{SkipGaps: skip}, func(r *rig) {
			r.write(0, 0, 1)
			r.write(0, 7, 1) // in doubt, which must not hide the same producer's later commit
			r.offload()
			r.write(0, 0, 3)
			r.ok(r.logs[0].DeleteBefore(r.Context(), 5))
			r.write(0, 7, 1)
			r.end(7, record.Commit)
			r.offload()
			offsets, err := r.drain(0)
			if fmt.Sprint(offsets) != want || errors.Is(err, kerr.CorruptMessage) == skip || r.gaps.Load() != 1 {
				r.Errorf("skip %v: %v, %v, %d gaps counted", skip, offsets, err, r.gaps.Load())
			}
		})
	}
}

func TestOnlyAnOffsetBelowTheStartIsOutOfRange(t *testing.T) {
	withRig(t, 1, Options{}, func(r *rig) {
		r.write(0, 0, 5)
		r.ok(r.logs[0].DeleteBefore(r.Context(), 2))
		r.offload()
		r.down.Store(true)
		for range 2 { // before and after the partition has been opened
			if g := r.fetch(1<<20, 1)[0]; !errors.Is(g.err, kerr.ReplicaNotAvailable) {
				r.Errorf("with the store down: %+v", g)
			}
			r.down.Store(false)
			time.Sleep(time.Second)
			if g := r.fetch(1<<20, 1)[0]; !errors.Is(g.err, kerr.OffsetOutOfRange) {
				r.Errorf("below the start: %+v", g)
			}
			time.Sleep(time.Minute)
			r.down.Store(true)
		}
		r.down.Store(false)
		r.seek(0, -1)
		began := time.Now()
		if g := r.fetch(1<<20, 6)[0]; g.err != nil || len(g.offsets) > 0 || time.Since(began) != 500*time.Millisecond {
			r.Errorf("ahead of the archive, after %v: %+v", time.Since(began), g)
		}
		r.write(0, 0, 2)
		r.offload()
		time.Sleep(time.Minute)
		if g := r.fetch(1<<20, 6)[0]; !slices.Equal(g.offsets, []int64{6}) {
			r.Errorf("once the archive has caught up: %+v", g)
		}
	})
}

func TestANewConsumersFirstReadRunsBesideTheRefreshOfItsOffsets(t *testing.T) {
	withRig(t, 1, Options{}, func(r *rig) {
		const roundTrip = 100 * time.Millisecond
		r.write(0, 0, 100)
		r.offload()
		r.fetch(1<<20, 100) // which reads no record
		time.Sleep(time.Minute)
		r.delay.Store(int64(roundTrip))
		session, began := r.service.NewSession("new"), time.Now()
		defer session.Close()
		// The topic takes two round trips, the manifest one, and the index and the block two.
		if g := r.fetchIn(session, 1<<20, 0)[0]; len(g.offsets) != 100 || time.Since(began) > 2*roundTrip {
			r.Errorf("got %d records and %v after %s", len(g.offsets), g.err, time.Since(began))
		}
	})
}

func TestAFetchIsOneWaveOfRequestsAndAReplayKeepsItsShareInFlight(t *testing.T) {
	withRig(t, 1, Options{MemoryBytes: 64 << 20}, func(r *rig) {
		const roundTrip, batches = 100 * time.Millisecond, 640 // of 100 kB
		r.writeSized(0, 0, batches, 100_000)
		r.offload()
		r.delay.Store(int64(roundTrip))
		for len(r.fetch(1<<20, 0)[0].offsets) == 0 {
			time.Sleep(roundTrip) // until the index is cached
		}
		began, next := time.Now(), int64(20)
		for fetches := 0; next < batches; fetches++ {
			req := replay.Request{MaxBytes: 4 << 20, MinBytes: 1, Deadline: time.Now().Add(time.Minute)}
			req.Partitions = []replay.Wanted{{PartitionID: tier.PartitionID{Topic: r.topic}, Offset: next, MaxBytes: 4 << 20}}
			r.Fetch(r.Context(), req).Release()
			for header := range req.Partitions[0].Batches.Headers() {
				next = header.NextOffset()
			}
			if fetches == 0 && (next < 60 || time.Since(began) != roundTrip) {
				r.Errorf("the first fetch got to offset %d in %s", next, time.Since(began))
			}
		}
		// The share of 16 MiB has room for three reads at a time, of the 16 in all.
		if took := time.Since(began); took > 9*roundTrip {
			r.Errorf("the replay took %s", took)
		}
	})
}

func TestAStoreSlowerThanTheClientsPatienceMakesProgress(t *testing.T) {
	withRig(t, 1, Options{MemoryBytes: 8 << 20}, func(r *rig) {
		r.write(0, 0, 1500)
		r.offload()
		r.delay.Store(int64(3 * time.Second))
		var next int64
		for fetches := 0; next < 1500; fetches++ {
			g := r.fetch(1<<20, next)[0]
			if g.err != nil || fetches > 200 || int64(len(g.offsets)) != g.next-next {
				r.Fatalf("fetch %d from %d: %d records, %v", fetches, next, len(g.offsets), g.err)
			}
			next = g.next
		}
	})
}

func TestASmallReplyGoesToEachPartitionInTurn(t *testing.T) {
	for maxBytes, perFetch := range map[int32]int64{1: 1, 5000: 4} {
		withRig(t, 6, Options{}, func(r *rig) {
			for n := range r.logs {
				r.write(n, 0, 100)
			}
			r.offload()
			next := make([]int64, 6)
			for range 12 {
				for n, g := range r.fetch(maxBytes, next...) {
					r.ok(g.err)
					next[n] = g.next
				}
			}
			if want := slices.Repeat([]int64{2 * perFetch}, 6); !slices.Equal(next, want) {
				r.Errorf("at most %d bytes a fetch got to %v, want %v", maxBytes, next, want)
			}
		})
	}
}

func TestAPausedConsumerGivesItsMemoryBack(t *testing.T) {
	withRig(t, 2, Options{MemoryBytes: 8 << 20}, func(r *rig) {
		r.write(0, 0, 200)
		r.write(1, 0, 200)
		r.offload()
		r.fetch(1, 0, 0)
		before := r.budget.InUse()
		time.Sleep(idleLimit + time.Second)
		if before < 400_000 || r.budget.InUse() > 1000 {
			r.Errorf("%d bytes in use, then %d", before, r.budget.InUse())
		}
		if offsets, err := r.drain(1); len(offsets) != 199 || err != nil {
			r.Errorf("after the pause: %v, %v", offsets, err)
		}
	})
}

func TestAConsumerIsToldOnceWhenItsTopicIsMadeAgain(t *testing.T) {
	withRig(t, 1, Options{}, func(r *rig) {
		r.write(0, 0, 5)
		r.offload()
		r.fetch(1<<20, 0)
		r.recreate(9)
		time.Sleep(2 * lookupAge)
		if g := r.fetch(1<<20, 5)[0]; !errors.Is(g.err, kerr.OffsetOutOfRange) {
			r.Errorf("at the old offset: %+v", g)
		}
		if offsets, err := r.drain(0); len(offsets) != 9 || err != nil {
			r.Errorf("after the reset: %v, %v", offsets, err)
		}
	})
}

func TestAnEarlierHistoryIsServedUnderItsOwnName(t *testing.T) {
	histories := map[string]topics.History{}
	withRig(t, 1, Options{Histories: histories}, func(r *rig) {
		r.write(0, 0, 5)
		r.offload()
		histories["t-old"] = topics.History{Topic: "t", TopicID: r.recreate(9)}
		histories["t-too"] = topics.History{Topic: "t", TopicID: newID}
		for topic, want := range map[string]int{"t": 9, "t-old": 5, "t-too": 9} {
			r.topic = topic
			if offsets, err := r.drain(0); len(offsets) != want || err != nil {
				r.Errorf("%s has %v, %v", topic, offsets, err)
			}
		}
		listed, err := r.topics.List(r.Context())
		if r.ok(err); len(listed) != 3 || listed[0].WireID == listed[2].WireID {
			r.Errorf("listed %+v", listed)
		}
	})
}

func TestADistantStoreIsReadAheadAndASeekDropsThat(t *testing.T) {
	withRig(t, 1, Options{}, func(r *rig) {
		const records, latency = 300, 50 * time.Millisecond
		r.writeSized(0, 0, records, 100_000)
		r.offload()
		r.delay.Store(int64(latency))
		began := time.Now()
		// Without read-ahead each of the 30 replies would wait for the store, as do the first 8 requests.
		if offsets, err := r.drain(0); len(offsets) != records || err != nil || time.Since(began) > 24*latency+500*time.Millisecond {
			r.Errorf("%d records in %v, %v", len(offsets), time.Since(began), err)
		}
		for _, offset := range []int64{0, 10, 20, 30, 7, 200} {
			if g := r.fetch(1<<20, offset)[0]; g.err != nil || len(g.offsets) != 10 || g.offsets[0] != offset {
				r.Errorf("from %d: %v, %v", offset, g.offsets, g.err)
			}
		}
	})
}

func TestConsumersGetEveryRecordWithinTheBudgetWhateverTheBatchSize(t *testing.T) {
	const budget, partitions = 8 << 20, 3
	for _, size := range []int{300_000, 1_500_000, budget + 1} {
		withRig(t, partitions, Options{MemoryBytes: budget}, func(r *rig) {
			records := max(3_000_000/size, 1)
			for n := range r.logs {
				r.writeSized(n, 0, records, size)
			}
			r.offload()
			r.delay.Store(int64(10 * time.Millisecond))
			var consumers sync.WaitGroup
			for range 4 {
				consumers.Go(func() {
					session, next := r.service.NewSession("test"), make([]int64, partitions)
					defer session.Close()
					for fetches := 0; slices.Min(next) < int64(records) && fetches < 500; fetches++ {
						for n, g := range r.fetchIn(session, 50<<20, next...) {
							if g.err != nil || int64(len(g.offsets)) != g.next-next[n] {
								r.Errorf("batches of %d bytes, from %d: %+v", size, next[n], g)
							}
							next[n] = g.next
						}
						if used := r.budget.InUse(); used > int64(max(budget, size+budget/2)) {
							r.Errorf("batches of %d bytes take %d", size, used)
						}
					}
					if slices.Min(next) < int64(records) {
						r.Errorf("batches of %d bytes were read up to %v", size, next)
					}
				})
			}
			consumers.Wait()
		})
	}
}

func TestAConsumerGetsTheBatchesBeforeDamage(t *testing.T) {
	withRig(t, 1, Options{}, func(r *rig) {
		r.writeSized(0, 0, 4, 200_000)
		r.offload()
		for entry, err := range r.store.List(r.Context(), "topics/", bucket.ListOptions{}) {
			if r.ok(err); strings.HasSuffix(entry.Key, ".log") {
				object, err := r.store.Get(r.Context(), entry.Key, bucket.GetOptions{})
				r.ok(err)
				data, err := io.ReadAll(object.Body)
				r.ok(err)
				data[600_000]++ // in the third block, which the third batch reaches
				_, err = r.store.Put(r.Context(), entry.Key, bytes.NewReader(data), int64(len(data)), bucket.PutOptions{})
				r.ok(err)
			}
		}
		if offsets, err := r.drain(0); len(offsets) != 2 || !errors.Is(err, kerr.CorruptMessage) {
			r.Errorf("got %v, %v", offsets, err)
		}
	})
}

func TestAQuietPartitionIsAskedForRarelyAndABusyOneEachSecond(t *testing.T) {
	withRig(t, 1, Options{}, func(r *rig) {
		r.write(0, 0, 1)
		r.offload()
		// poll returns when a fetch from offset has records, or time is up.
		poll := func(offset int64, limit time.Duration) time.Duration {
			began := time.Now()
			for time.Since(began) < limit && len(r.fetch(1<<20, offset)[0].offsets) == 0 {
			}
			return time.Since(began)
		}
		poll(1, time.Minute)
		before := r.requests.Load()
		poll(1, 10*time.Minute)
		if requests := r.requests.Load() - before; requests < 10 || requests > 20 {
			r.Errorf("%d requests in 20 times 30 s", requests)
		}
		for offset, limit := int64(1), 61*time.Second; offset < 5; offset, limit = offset+1, 1200*time.Millisecond {
			r.write(0, 0, 1)
			r.offload()
			if took := poll(offset, time.Hour); took > limit {
				r.Errorf("offset %d came after %v", offset, took)
			}
			poll(offset+1, 15*time.Second)
		}
		poll(5, 5*time.Minute)
		r.write(0, 0, 1)
		r.offload()
		time.Sleep(time.Second)
		starting := r.service.NewSession("test")
		defer starting.Close()
		if g := r.fetchIn(starting, 1<<20, 5)[0]; len(g.offsets) != 1 {
			r.Errorf("a consumer that starts gets %+v", g)
		}
		time.Sleep(time.Second)
		before = r.requests.Load()
		time.Sleep(time.Hour)
		if requests := r.requests.Load() - before; requests > 0 {
			r.Errorf("%d requests without a fetch", requests)
		}
	})
}

func TestAReplicaIsNotScannedToServeArchivedOffsets(t *testing.T) {
	dir := t.TempDir()
	dirs, err := logdir.Open(dir)
	if err != nil {
		t.Fatal(err)
	}
	withRig(t, 1, Options{Dirs: dirs}, func(r *rig) {
		r.logs[0], err = engine.Open(r.Context(), dir, "t", 0, engine.Options{})
		r.ok(err)
		r.write(0, 7, 1)
		r.end(7, record.Abort)
		r.write(0, 0, 1)
		r.offload()
		r.writeSized(0, 0, 2, 1_500_000)
		r.write(0, 7, 1)
		r.ok(r.logs[0].Close())

		// Only a scan can tell the last stable offset, and makes it known from then on.
		starts := []int64{r.seek(0, -2), r.seek(0, 1000)}
		if g := r.fetch(1<<20, 0)[0]; !slices.Equal(g.offsets, []int64{2}) || g.lastStable != -1 || !slices.Equal(starts, []int64{0, 0}) {
			r.Errorf("from the archive: %+v, and seeks to %v", g, starts)
		}
		if offsets, err := r.drain(3); !slices.Equal(offsets, []int64{3, 4}) || err != nil {
			r.Errorf("from the replica: %v, %v", offsets, err)
		}
		if g := r.fetch(1<<20, 0)[0]; g.lastStable != 5 || r.seek(0, -1) != 5 {
			r.Errorf("after the scan: %+v", g)
		}
	})
}

func TestAConsumerThatWaitsAtAnOpenTransactionIsLoggedOnce(t *testing.T) {
	var log strings.Builder
	withRig(t, 1, Options{MemoryBytes: 64 << 20, Logger: slog.New(slog.NewTextHandler(&log, nil))}, func(r *rig) {
		r.write(0, 0, 2)
		r.write(0, 7, 1)
		r.write(0, 0, 5)
		r.offload()
		for range 3 {
			r.fetch(1<<20, 2)
			time.Sleep(11 * time.Second)
		}
	})
	if got := strings.Count(log.String(), "offsets 2 to 7 are held back"); got != 1 {
		t.Errorf("the log is:\n%s", &log)
	}
}
