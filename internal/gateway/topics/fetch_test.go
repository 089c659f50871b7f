package topics

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tierlog/tierlog/engine"
	"github.com/tierlog/tierlog/engine/logdir"
	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/integration/intercept"
	"github.com/tierlog/tierlog/tier"
	"github.com/tierlog/tierlog/tier/bucket/buckettest"
)

// rig is a session on an archive of topic "t", in virtual time.
type rig struct {
	*testing.T
	*Session
	writer *tier.Archive
	logs   []*engine.Log
	down   atomic.Bool
	delay  atomic.Int64
	gaps   atomic.Int64
}

func withRig(t *testing.T, partitions int32, opts Options, test func(*rig)) {
	synctest.Test(t, func(t *testing.T) {
		r, store, dir := &rig{T: t}, buckettest.NewMemory(), t.TempDir()
		var err error
		r.writer, err = tier.Open(t.Context(), store, tier.Options{CacheBytes: 1 << 20})
		r.ok(err)
		defer r.writer.Close()
		for n := range partitions {
			log, err := engine.Open(t.Context(), dir, "t", n, engine.Options{Sync: engine.SyncNever})
			r.ok(err)
			defer log.Close()
			r.logs = append(r.logs, log)
		}
		archive, err := tier.Open(t.Context(), intercept.Bucket(store, func(_ context.Context, _ intercept.Call, do func() error) error {
			time.Sleep(time.Duration(r.delay.Load()))
			if r.down.Load() {
				return errors.New("503")
			}
			return do()
		}), tier.Options{CacheBytes: 1 << 20})
		r.ok(err)
		defer archive.Close()
		opts.Logger = cmp.Or(opts.Logger, slog.New(slog.DiscardHandler))
		opts.OnGap = func() { r.gaps.Add(1) }
		service := New(archive, opts)
		r.Session = service.NewSession()
		defer func() {
			r.Close()
			service.Close()
			if service.MemoryInUse() != 0 {
				t.Errorf("%d bytes were not given back", service.MemoryInUse())
			}
		}()
		test(r)
	})
}

func (r *rig) ok(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

// write appends n batches of one 1,000-byte record, in a transaction unless producer is 0.
func (r *rig) write(partition int, producer int64, n int) {
	opts := record.BatchOptions{}
	if producer > 0 {
		opts.Producer, opts.Transactional = &record.Producer{ID: producer}, true
	}
	batch, err := record.AppendBatch(nil, []record.Record{{Timestamp: 1000, Value: make([]byte, 1000)}}, opts)
	r.ok(err)
	_, err = r.logs[partition].AppendBatches(r.Context(), slices.Repeat(batch, n))
	r.ok(err)
}

func (r *rig) offload() {
	var sources []logdir.Source
	for _, log := range r.logs {
		r.ok(log.Sync(r.Context()))
		sources = append(sources, log)
	}
	report, err := r.writer.Offload(r.Context(), sources, tier.OffloadOptions{Active: true})
	r.ok(errors.Join(err, report.Partitions[0].Err))
}

// got is what a real client makes of one partition's answer.
type got struct {
	offsets []int64
	next    int64
	err     error
}

// fetch reads committed records, from an offset for each partition.
func (r *rig) fetch(maxBytes int32, from ...int64) []got {
	req := &kmsg.FetchRequest{Version: 12, MaxBytes: maxBytes, MinBytes: 1, MaxWaitMillis: 500, IsolationLevel: readCommitted, Topics: []kmsg.FetchRequestTopic{{Topic: "t"}}}
	for n, offset := range from {
		req.Topics[0].Partitions = append(req.Topics[0].Partitions, kmsg.FetchRequestTopicPartition{Partition: int32(n), FetchOffset: offset, PartitionMaxBytes: 1 << 20})
	}
	resp, release := r.Fetch(r.Context(), req, func(string) bool { return true })
	defer release()
	if used := r.service.MemoryInUse(); used > max(r.service.opts.MemoryBytes, 4*cursorCost) {
		r.Errorf("%d bytes are in use", used)
	}
	all := make([]got, len(from))
	for n, answer := range resp.Topics[0].Partitions {
		opts := kgo.ProcessFetchPartitionOpts{Offset: from[n], IsolationLevel: kgo.ReadCommitted()}
		p, next := kgo.ProcessFetchPartition(opts, &answer, kgo.DefaultDecompressor(), nil)
		all[n] = got{next: next, err: p.Err}
		for _, rec := range p.Records {
			all[n].offsets = append(all[n].offsets, rec.Offset)
		}
	}
	return all
}

// drain fetches from offset until an error or an empty reply.
func (r *rig) drain(offset int64) (offsets []int64, err error) {
	for {
		g := r.fetch(1<<20, offset)[0]
		offsets = append(offsets, g.offsets...)
		if g.err != nil || g.next == offset {
			return offsets, g.err
		}
		offset = g.next
	}
}

func TestAGapFailsTheFetchOrIsSkippedButIsAlwaysCounted(t *testing.T) {
	for skip, want := range map[bool]string{false: "[0]", true: "[0 5]"} {
		withRig(t, 1, Options{SkipGaps: skip}, func(r *rig) {
			r.write(0, 0, 1)
			r.write(0, 7, 1) // in doubt, which must not hide the same producer's later commit
			r.offload()
			r.write(0, 0, 3)
			r.ok(r.logs[0].DeleteBefore(r.Context(), 5))
			r.write(0, 7, 1)
			_, err := r.logs[0].AppendBatches(r.Context(), record.AppendMarker(nil, record.Commit, 1, record.BatchOptions{Producer: &record.Producer{ID: 7}, Transactional: true}))
			r.ok(err)
			r.offload()
			offsets, err := r.drain(0)
			if fmt.Sprint(offsets) != want || errors.Is(err, kerr.CorruptMessage) == skip || r.gaps.Load() != 1 {
				r.Errorf("skip %v: %v, %v, %d gaps counted", skip, offsets, err, r.gaps.Load())
			}
		})
	}
}

func TestAReplyEndsWithATransactionInDoubt(t *testing.T) {
	var c chunk
	for offset := range int64(3) {
		c.data = record.AppendMarker(c.data, record.Commit, 1, record.BatchOptions{BaseOffset: offset, Producer: &record.Producer{ID: 1}, Transactional: true})
	}
	c.aborted = []record.AbortedTxn{{ProducerID: 1, LastOffset: 1, InDoubt: true}}
	size := len(c.data) / 3
	c.cutAfterInDoubt()
	if len(c.data) != 2*size {
		t.Errorf("%d batches are left", len(c.data)/size)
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
			if g := r.fetch(1<<20, 1)[0]; !errors.Is(g.err, kerr.OffsetOutOfRange) {
				r.Errorf("below the start: %+v", g)
			}
			time.Sleep(time.Minute)
			r.down.Store(true)
		}
		r.down.Store(false)
		began := time.Now()
		if g := r.fetch(1<<20, 6)[0]; g.err != nil || len(g.offsets) > 0 || time.Since(began) != 500*time.Millisecond {
			r.Errorf("ahead of the archive, after %v: %+v", time.Since(began), g)
		}
		r.write(0, 0, 2)
		r.offload()
		time.Sleep(2 * time.Second)
		if g := r.fetch(1<<20, 6)[0]; !slices.Equal(g.offsets, []int64{6}) {
			r.Errorf("once the archive has caught up: %+v", g)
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
		before := r.service.MemoryInUse()
		time.Sleep(idleStream + 2*time.Second)
		if before == 0 || r.service.MemoryInUse() != 0 {
			r.Errorf("%d bytes in use, then %d", before, r.service.MemoryInUse())
		}
	})
}

func TestAConsumerIsToldWhenItsTopicIsMadeAgain(t *testing.T) {
	withRig(t, 1, Options{}, func(r *rig) {
		r.write(0, 0, 5)
		r.offload()
		r.fetch(1<<20, 0)
		successor, err := engine.Open(r.Context(), r.TempDir(), "t", 0, engine.Options{Sync: engine.SyncNever, TopicID: "bmV3LXRvcGljLWlkLTAwMQ"})
		r.ok(err)
		defer successor.Close()
		r.logs[0] = successor
		r.write(0, 0, 9)
		r.offload()
		r.ok(r.writer.SetCurrent(r.Context(), "t", "bmV3LXRvcGljLWlkLTAwMQ"))
		time.Sleep(2 * lookupAge)
		// The news is made ready and swept away before the consumer asks.
		r.stream(streamKey{"t", 0}).want(fetchAt{5, true}, 1<<20)
		time.Sleep(2 * idleStream)
		if g := r.fetch(1<<20, 5)[0]; !errors.Is(g.err, kerr.OffsetOutOfRange) {
			r.Errorf("at the old offset: %+v", g)
		}
		if offsets, err := r.drain(0); len(offsets) != 9 || err != nil {
			r.Errorf("after the reset: %v, %v", offsets, err)
		}
	})
}

func TestTheNextChunkIsMadeWhileTheConsumerWorksAndASeekDropsIt(t *testing.T) {
	withRig(t, 1, Options{MemoryBytes: 64 << 20}, func(r *rig) {
		r.write(0, 0, 4000)
		r.offload()
		first := r.fetch(1<<20, 0)[0]
		synctest.Wait()
		if used := r.service.MemoryInUse(); used != cursorCost+1<<20 {
			r.Errorf("%d bytes are in use, which is not a cursor and a chunk", used)
		}
		for _, offset := range []int64{first.next, 7, 3000} {
			if g := r.fetch(1<<20, offset)[0]; g.err != nil || len(g.offsets) != len(first.offsets) || g.offsets[0] != offset {
				r.Errorf("from %d: %d records up to %d, %v", offset, len(g.offsets), g.next, g.err)
			}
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
