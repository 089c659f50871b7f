package tiering

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tierlog/tierlog/engine"
	"github.com/tierlog/tierlog/engine/logdir"
	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/integration/intercept"
	"github.com/tierlog/tierlog/integration/testenv"
	"github.com/tierlog/tierlog/internal/cluster"
	"github.com/tierlog/tierlog/internal/metrics"
	"github.com/tierlog/tierlog/tier"
	"github.com/tierlog/tierlog/tier/bucket"
	"github.com/tierlog/tierlog/tier/bucket/buckettest"
)

// world is one partition on a leader, whose log is an engine.Log, and its archive. Elections, new
// topics and people's deletions come between any two requests of the trimmers.
type world struct {
	*testing.T
	random *rand.Rand
	store  *buckettest.Memory
	// archive has no faults.
	archive *tier.Archive
	log     *engine.Log
	id      tier.PartitionID
	topics  int
	// deleted is the log start that a person's deletion last gave the partition, if no trim could have.
	deleted int64
	trims   int
}

func (w *world) ok(err error) {
	w.Helper()
	if err != nil {
		w.Fatal(err)
	}
}

func (w *world) offsets() record.Offsets {
	offsets, err := w.log.Offsets(w.Context())
	w.ok(err)
	return offsets
}

func (w *world) create() {
	if w.log != nil {
		w.ok(w.log.Close())
	}
	w.topics++
	w.id, w.deleted = tier.PartitionID{Topic: "t", TopicID: fmt.Sprintf("topic%016dA", w.topics)}, 0
	var err error
	w.log, err = engine.Open(w.Context(), w.TempDir(), "t", 0, engine.Options{Sync: engine.SyncNever, TopicID: w.id.TopicID})
	w.ok(err)
	w.write(20)
}

// write appends records, of which some are stamped in the future.
func (w *world) write(n int) {
	for range n {
		at := time.Now().Add(time.Duration(w.random.IntN(20)/19) * 1000 * time.Hour)
		_, err := w.log.Append(w.Context(), record.Record{Timestamp: at.UnixMilli(), Value: fmt.Append(nil, w.random.Uint64())})
		w.ok(err)
	}
	w.ok(w.log.Sync(w.Context()))
}

func (w *world) offload() {
	_, err := w.archive.Offload(w.Context(), []logdir.Source{w.log}, tier.OffloadOptions{Active: true})
	w.ok(err)
}

func (w *world) tier() {
	w.ok(w.archive.UpdateTieringPolicies(w.Context(), func(policies map[string]tier.TieringPolicy) {
		if policies["t"].TopicID != w.id.TopicID {
			policies["t"] = tier.TieringPolicy{TopicID: w.id.TopicID, LocalRetentionMs: 60_000, LogStarts: []int64{w.offsets().Start}}
		}
	}))
}

// disturb may change the leader's log.
func (w *world) disturb() {
	switch offsets := w.offsets(); w.random.IntN(25) {
	case 0, 1:
		next := w.log.Epoch() + 1 // Kafka never uses an epoch twice, and the truncation may remove this one.
		w.ok(w.log.Truncate(w.Context(), offsets.Start+w.random.Int64N(offsets.End-offsets.Start+1)))
		w.ok(w.log.BeginEpoch(w.Context(), next))
		w.write(30)
	case 2:
		w.create()
		w.write(100) // so that its end does not give it away
	}
}

func (w *world) DescribeTopics(context.Context, []string) (cluster.State, error) {
	defer w.disturb()
	return cluster.State{Topics: map[string]*cluster.Topic{"t": {
		Snapshot:     tier.Snapshot{Topic: "t", TopicID: w.id.TopicID, Effective: map[string]string{retentionMs: unlimited}},
		StartOffsets: map[int32]int64{0: w.offsets().Start},
	}}}, nil
}

func (w *world) RetentionMayDelete(context.Context, string, int32) (bool, error) { return false, nil }

func (w *world) AskLeader(_ context.Context, _ *cluster.Topic, _, epoch int32) (cluster.Leader, error) {
	w.disturb()
	state, err := w.log.State(w.Context())
	leader := cluster.Leader{TopicID: w.id.TopicID, Epoch: epoch, EpochEnd: w.offsets().End}
	for _, e := range state.Epochs {
		if e.Epoch > epoch {
			leader.EpochEnd = e.StartOffset
			break
		}
		leader.Epoch = e.Epoch
	}
	return leader, err
}

// DeleteRecords checks that the archive can give back each record that goes, that it is old
// enough, and that no person's deletion is hidden.
func (w *world) DeleteRecords(ctx context.Context, _ cluster.Leader, _ string, _ int32, offset int64) error {
	start := w.offsets().Start
	fresh, err := tier.Open(ctx, w.store, tier.Options{CacheBytes: 1 << 20})
	w.ok(err)
	defer fresh.Close()
	archived, err := fresh.Partition(ctx, w.id)
	w.ok(err)
	values := func(r record.Reader) (all []string) {
		for rec, err := range record.Records(ctx, r, start, record.ReadOptions{}) {
			w.ok(err)
			if age := time.Since(time.UnixMilli(rec.Timestamp)); 0 <= age && age < time.Minute {
				w.Errorf("offset %d is trimmed at the age of %v", rec.Offset, age)
			}
			all = append(all, string(rec.Value))
			if rec.Offset == offset-1 {
				break
			}
		}
		return all
	}
	if got, want := values(archived), values(w.log); !slices.Equal(got, want) || int64(len(want)) != offset-start {
		w.Errorf("offsets %d to %d are trimmed, and the archive has other records", start, offset-1)
	}
	state, err := w.archive.TrimState(ctx, w.id)
	if w.ok(err); state.AccountedTo < offset || state.DeletedBelow != w.deleted {
		w.Errorf("a trim to %d comes with %+v, after a deletion below %d", offset, state, w.deleted)
	}
	w.trims++
	w.ok(w.log.DeleteBefore(ctx, offset))
	if w.random.IntN(5) == 0 {
		return errors.New("the reply was lost")
	}
	return nil
}

// deleteByHand is a person's DeleteRecords, past all that a trim has announced.
func (w *world) deleteByHand() {
	state, err := w.archive.TrimState(w.Context(), w.id)
	w.ok(err)
	if offsets := w.offsets(); max(state.AccountedTo, offsets.Start) < offsets.End {
		w.tier()
		w.deleted = max(state.AccountedTo, offsets.Start) + 1
		w.ok(w.log.DeleteBefore(w.Context(), w.deleted))
	}
}

// loseObject deletes the newest .log of the archive.
func (w *world) loseObject() {
	var newest bucket.Entry
	for entry, err := range w.store.List(w.Context(), "topics/", bucket.ListOptions{}) {
		if w.ok(err); strings.HasSuffix(entry.Key, ".log") && entry.Key > newest.Key {
			newest = entry
		}
	}
	if newest.Key != "" {
		w.ok(w.store.Delete(w.Context(), newest.Key))
	}
}

func TestKafkaDeletesOnlyWhatTheArchiveHas(t *testing.T) {
	seeds, trims := testenv.Size[uint64](25, 1000), 0
	for seed := range seeds {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) { trims += simulate(t, seed) })
		})
	}
	if trims < 2*int(seeds) {
		t.Errorf("only %d trims were made", trims)
	}
}

func simulate(t *testing.T, seed uint64) (trims int) {
	w := &world{T: t, random: rand.New(rand.NewPCG(seed, 0)), store: buckettest.NewMemory()}
	var err error
	w.archive, err = tier.Open(t.Context(), w.store, tier.Options{CacheBytes: 1 << 20})
	w.ok(err)
	defer w.archive.Close()
	faults := rand.New(rand.NewPCG(seed, 1))
	faulty, err := tier.Open(t.Context(), intercept.Bucket(w.store, func(_ context.Context, call intercept.Call, do func() error) error {
		switch {
		case strings.HasPrefix(call.Key, "probe/"), faults.IntN(20) > 0:
			return do()
		case faults.IntN(2) == 0:
			_ = do()
		}
		return bucket.ErrUnavailable
	}), tier.Options{CacheBytes: 1 << 20})
	w.ok(err)
	defer faulty.Close()
	w.create()
	defer func() { w.ok(w.log.Close()) }()
	var trimmers [2]*Trimmer
	for i := range trimmers {
		trimmers[i] = &Trimmer{Archive: faulty, Connect: func() (Cluster, error) { return w, nil }, Metrics: metrics.New().NewOffload().Tiering}
	}
	for range 50 {
		switch n := w.random.IntN(40); {
		case n < 8:
			w.write(5)
		case n < 18:
			w.offload()
			w.tier()
		case n == 18:
			w.deleteByHand()
		case n == 19:
			w.loseObject()
		default:
			trimmers[n%2].Run(t.Context(), []logdir.Source{w.log})
		}
		time.Sleep(time.Duration(w.random.IntN(40)) * time.Second)
	}
	return w.trims
}
