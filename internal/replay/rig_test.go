package replay_test

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"log/slog"
	"slices"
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
	"github.com/tierlog/tierlog/internal/gateway/topics"
	"github.com/tierlog/tierlog/internal/memory"
	"github.com/tierlog/tierlog/internal/replay"
	"github.com/tierlog/tierlog/internal/throttle"
	"github.com/tierlog/tierlog/tier"
	"github.com/tierlog/tierlog/tier/bucket"
	"github.com/tierlog/tierlog/tier/bucket/buckettest"
)

const (
	// lookupAge is how long a change to a busy topic may go unnoticed.
	lookupAge = 2 * time.Second
	// idleLimit is how long memory waits for a consumer.
	idleLimit = time.Minute
)

// Options are those of a rig.
type Options struct {
	MemoryBytes int64
	SkipGaps    bool
	Dirs        *logdir.Dirs
	Histories   map[string]topics.History
	Logger      *slog.Logger
}

// rig is a session on an archive of topic "t", in virtual time.
type rig struct {
	*testing.T
	*replay.Session
	service *replay.Service
	topics  *topics.Service
	budget  *memory.Budget
	// topic and below are what fetches ask for.
	topic    string
	below    int64
	store    bucket.Bucket
	writer   *tier.Archive
	logs     []*engine.Log
	down     atomic.Bool
	delay    atomic.Int64
	gaps     atomic.Int64
	requests atomic.Int64
}

func withRig(t *testing.T, partitions int32, opts Options, test func(*rig)) {
	synctest.Test(t, func(t *testing.T) {
		r, store, dir := &rig{T: t, topic: "t"}, buckettest.NewMemory(), t.TempDir()
		r.store = store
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
			r.requests.Add(1)
			time.Sleep(time.Duration(r.delay.Load()))
			if r.down.Load() {
				return errors.New("503")
			}
			return do()
		}), tier.Options{CacheBytes: 1 << 20})
		r.ok(err)
		defer archive.Close()
		log := throttle.New(cmp.Or(opts.Logger, slog.New(slog.DiscardHandler)), 10*time.Second)
		r.budget = memory.New(cmp.Or(opts.MemoryBytes, 64<<20), idleLimit)
		r.topics = topics.New(archive, topics.Options{Dirs: opts.Dirs, Histories: opts.Histories, Log: log})
		r.service = replay.New(archive, replay.Options{
			Catalog: r.topics, Budget: r.budget, MaxRefreshInterval: time.Minute, SkipGaps: opts.SkipGaps, OnGap: func() { r.gaps.Add(1) }, Log: log,
		})
		r.Session = r.service.NewSession("test")
		defer func() {
			r.Close()
			r.service.Close()
			r.topics.Close()
			r.budget.Close()
			if used := r.budget.InUse(); used != 0 {
				t.Errorf("%d bytes were not given back", used)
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
func (r *rig) write(partition int, producer int64, n int) { r.writeSized(partition, producer, n, 1000) }

func (r *rig) writeSized(partition int, producer int64, n, size int) {
	opts := record.BatchOptions{}
	if producer > 0 {
		opts.Producer, opts.Transactional = &record.Producer{ID: producer}, true
	}
	batch, err := record.AppendBatch(nil, []record.Record{{Timestamp: 1000, Value: make([]byte, size)}}, opts)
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
	offsets          []int64
	exhausted        bool
	next, lastStable int64
	err              error
}

// fetch reads committed records, from an offset for each partition.
func (r *rig) fetch(maxBytes int32, from ...int64) []got {
	return r.fetchIn(r.Session, maxBytes, from...)
}

func (r *rig) fetchIn(session *replay.Session, maxBytes int32, from ...int64) []got {
	req := replay.Request{MaxBytes: int(maxBytes), MinBytes: 1, Deadline: time.Now().Add(500 * time.Millisecond), Committed: true}
	for n, offset := range from {
		req.Partitions = append(req.Partitions, replay.Wanted{PartitionID: tier.PartitionID{Topic: r.topic, Partition: int32(n)}, Below: r.below, Offset: offset, MaxBytes: 1 << 20})
	}
	defer session.Fetch(r.Context(), req).Release()
	all := make([]got, len(from))
	for n, w := range req.Partitions {
		answer := kmsg.FetchResponseTopicPartition{ErrorCode: w.ErrorCode, HighWatermark: w.HighWatermark, RecordBatches: bytes.Join(w.Batches, nil)}
		for _, txn := range w.Aborted {
			answer.AbortedTransactions = append(answer.AbortedTransactions,
				kmsg.FetchResponseTopicPartitionAbortedTransaction{ProducerID: txn.ProducerID, FirstOffset: txn.FirstOffset})
		}
		opts := kgo.ProcessFetchPartitionOpts{Offset: from[n], IsolationLevel: kgo.ReadCommitted()}
		p, next := kgo.ProcessFetchPartition(opts, &answer, kgo.DefaultDecompressor(), nil)
		all[n] = got{exhausted: w.Exhausted, next: next, lastStable: w.LastStable, err: p.Err}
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

func (r *rig) end(producer int64, marker record.Marker) {
	batch := record.AppendMarker(nil, marker, 1, record.BatchOptions{Producer: &record.Producer{ID: producer}, Transactional: true})
	_, err := r.logs[0].AppendBatches(r.Context(), batch)
	r.ok(err)
}

// seek returns the offset that a read_committed consumer is given for a timestamp.
func (r *rig) seek(partition int32, timestamp int64) int64 {
	r.Helper()
	hit, code := r.Seek(r.Context(), tier.PartitionID{Topic: r.topic, Partition: partition}, timestamp, true)
	r.ok(kerr.ErrorForCode(code))
	return hit.Offset
}

// recreate archives another topic "t", with n records, and returns the id of the first.
func (r *rig) recreate(n int) (oldID string) {
	state, err := r.logs[0].State(r.Context())
	r.ok(err)
	r.logs[0], err = engine.Open(r.Context(), r.TempDir(), "t", 0, engine.Options{Sync: engine.SyncNever, TopicID: newID})
	r.ok(err)
	defer r.logs[0].Close()
	r.write(0, 0, n)
	r.offload()
	r.ok(r.writer.SetCurrent(r.Context(), "t", newID))
	return state.TopicID
}

const newID = "bmV3LXRvcGljLWlkLTAwMQ"
