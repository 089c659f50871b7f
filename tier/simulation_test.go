package tier_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"math/rand/v2"
	"path"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tierlog/tierlog/engine/logdir"
	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/integration/intercept"
	"github.com/tierlog/tierlog/integration/testenv"
	"github.com/tierlog/tierlog/tier"
	"github.com/tierlog/tierlog/tier/bucket"
	"github.com/tierlog/tierlog/tier/bucket/buckettest"
	"github.com/tierlog/tierlog/tier/internal/archive"
	"github.com/tierlog/tierlog/tier/internal/manifest"
)

// The simulation runs a leader, three replicas with a writer each, a pruner and
// a reader, in virtual time. Every step is a seeded pause away from the last, so
// a seed is a schedule. The store fails, loses replies, repeats requests and lets
// writes land late, and the writers' clocks are wrong. In every third schedule an
// operator also puts other versions of the manifest back.
func TestSimulationHoldsEveryInvariant(t *testing.T) {
	runSchedules(t, testenv.Size[uint64](200, 2000), simulate, "rollback", "rollback across an election", "duplicate", "kept copy",
		"gap", "fill", "superseded", "pruned", "collected", "leased", "page", "late write", "read", "joined read")
}

// runSchedules runs a simulation with each seed, and requires every one of the events in some. A seed
// does not fix the order of goroutines that wake together, so it takes further seeds for a rare event.
func runSchedules(t *testing.T, schedules uint64, simulate func(*world, *tier.Archive), events ...string) {
	seen := []map[string]int{{}, {}} // by shard
	run := func(t *testing.T, seed uint64) {
		synctest.Test(t, func(t *testing.T) { simulate(newWorld(t, seed, seen[seed%2])) })
	}
	t.Run("shard", func(t *testing.T) {
		for shard := range uint64(2) {
			t.Run(fmt.Sprint(shard), func(t *testing.T) {
				t.Parallel()
				for seed := shard; seed < schedules && !t.Failed(); seed += 2 {
					run(t, seed)
				}
			})
		}
	})
	seed := schedules
	for _, event := range events {
		for ; seen[0][event]+seen[1][event] == 0 && !t.Failed(); seed++ {
			if seed == 10*schedules {
				t.Fatalf("no schedule had a %s", event)
			}
			run(t, seed)
		}
	}
	t.Log(seen)
}

// batchID tells apart batches that different leaders gave the same offset.
type batchID struct {
	offset int64
	epoch  int32
}

func idOf(b record.Batch) batchID { return batchID{b.BaseOffset(), b.LeaderEpoch()} }

type world struct {
	t       *testing.T
	seed    uint64
	store   *buckettest.Memory
	objects archive.Partition
	id      tier.PartitionID
	unclean bool
	// options compress and encrypt in some schedules, with the keyring at keyringPath.
	options     tier.Options
	keyringPath string
	late        sync.WaitGroup

	mu     sync.Mutex
	rng    *rand.Rand
	calm   bool
	seen   map[string]int
	leader *replica
	// committed were below some replica's high watermark; read were served from the archive.
	committed, read map[batchID]bool
	last            *manifest.Manifest
	past
	rewrites
	// landedLate has the keys of the writes that landed after their call had failed, or for a second time.
	landedLate map[string]bool
}

func (w *world) locked(f func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	f()
}

func (w *world) intN(n int) (v int) {
	w.locked(func() { v = w.rng.IntN(n) })
	return v
}

func (w *world) note(event string, happened bool) {
	if happened {
		w.locked(func() { w.seen[event]++ })
	}
}

func (w *world) failf(format string, args ...any) {
	w.t.Errorf("seed %d: %s", w.seed, fmt.Sprintf(format, args...))
}

// pause sleeps up to d, and now and then much longer.
func (w *world) pause(d time.Duration) {
	if w.intN(40) == 0 {
		d *= 100
	}
	time.Sleep(time.Duration(1 + w.intN(int(d))))
}

func (w *world) fault(_ context.Context, call intercept.Call, do func() error) error {
	act := func() (err error) {
		w.locked(func() {
			err = do()
			if err == nil && isWrite(call) {
				w.track(call)
				w.audit(call)
			}
		})
		return err
	}
	w.pause(time.Millisecond)
	defer w.pause(time.Millisecond)
	var calm bool
	w.locked(func() { calm = w.calm || strings.HasPrefix(call.Key, "probe/") })
	switch n := w.intN(60); {
	case calm || n > 3:
		return act()
	case n == 1:
		_ = act()
	case n == 2 && isWrite(call):
		_ = act()
		w.pause(time.Millisecond)
		w.locked(func() { w.landedLate[call.Key] = true })
		return act()
	case n == 3 && isWrite(call):
		w.note("late write", true)
		w.locked(func() { w.landedLate[call.Key] = true })
		w.late.Go(func() { w.pause(50 * time.Millisecond); _ = act() })
	}
	return errStoreDown
}

// audit checks the store after a write, while no other can happen.
func (w *world) audit(call intercept.Call) {
	if call.Op == intercept.Put && call.Key != w.objects.ManifestKey() || strings.HasPrefix(call.Key, "probe/") {
		return
	}
	ctx, old := context.Background(), w.last
	if call.Op == intercept.Put {
		head, err := w.objects.Require(ctx, archive.Head{})
		if err != nil {
			w.failf("%v", err)
			return
		}
		w.last, w.highestFloor = head.Doc, max(w.highestFloor, head.Doc.Floor)
	}
	if w.wrecked {
		return
	}
	m, names := w.last, map[string]bool{}
	repaired := w.rewriting && old != nil && m.Sequence > old.Sequence && m.Fence > old.Fence
	if old != nil && call.Op == intercept.Put && (m.Sequence != old.Sequence+1 && !repaired || m.Floor < old.Floor || m.Fence < old.Fence) {
		w.failf("manifest %+v follows %+v", m, old)
	}
	for _, h := range m.Histories() {
		if err := h.Objects(ctx, w.objects, names); err != nil {
			w.missing(call, err.Error())
		}
		w.seen["page"] += len(h.Pages)
	}
	stored := map[string]int{}
	for entry := range w.store.List(ctx, w.objects.Dir(), bucket.ListOptions{}) {
		ext := path.Ext(entry.Key)
		stored[strings.TrimSuffix(path.Base(entry.Key), ext)] += map[string]int{".log": 1, ".idx": 1, ".json": 2}[ext]
	}
	for name := range names {
		if name != "" && stored[name] != 2 {
			w.missing(call, name)
		}
	}
	if old != nil && len(m.Gaps) < len(old.Gaps) && m.Floor == old.Floor && len(m.Superseded) == len(old.Superseded) {
		w.seen["fill"]++
	}
	if w.rewriting && call.Op == intercept.Put && !w.t.Failed() {
		w.compareAnswers()
	}
}

// lead takes one step of the leader's log.
func (w *world) lead() {
	l := w.leader
	switch n := w.rng.IntN(20); {
	case n < 8:
		l.write(0, 1+w.rng.IntN(3))
	case n < 13:
		l.write(1+w.rng.Int64N(2), 1+w.rng.IntN(3))
	case n < 18:
		l.mark(1+w.rng.Int64N(2), []record.Marker{record.Abort, record.Commit}[w.rng.IntN(2)])
	default:
		offset, batches := l.end, l.segments[0]
		if w.unclean && len(batches) > 1 {
			offset = batches[len(batches)-1-w.rng.IntN(min(6, len(batches)-1))].BaseOffset()
		}
		l.elect(l.state.Epochs[len(l.state.Epochs)-1].Epoch+1, offset)
	}
}

// follow makes r a copy of the leader that rolls every so many batches, keeps only
// the last keep of them, and has committed all but the last behind.
func (w *world) follow(r *replica, every, keep, behind int) {
	batches, start := w.leader.segments[0], r.state.LogStart
	c := newReplica()
	c.state.Epochs, c.watermark = slices.Clone(w.leader.state.Epochs), 0
	for i, b := range batches {
		c.put(b)
		if (i+1)%every == 0 {
			c.roll()
		}
		if i < len(batches)-behind {
			c.watermark, w.committed[idOf(b)] = b.NextOffset(), true
		}
		if i == len(batches)-behind-keep {
			start = max(start, b.BaseOffset())
		}
	}
	c.expire(min(start, c.watermark))
	r.change(func() {
		r.state, r.bases, r.segments, r.end, r.watermark = c.state, c.bases, c.segments, c.end, c.watermark
	})
}

// allowed fails the test for an error that the faults do not explain.
func (w *world) allowed(who string, err error) {
	if w.explainedByRollback(err) {
		return
	}
	if err != nil && !errors.Is(err, errStoreDown) && !errors.Is(err, bucket.ErrConflict) && !errors.Is(err, logdir.ErrChanged) &&
		!strings.Contains(err.Error(), "keeps changing") || errors.Is(err, record.ErrCorrupt) {
		w.failf("%s: %v", who, err)
	}
}

func (w *world) write(a *tier.Archive, rounds int) {
	r, every, keep := newReplica(), 1+w.intN(4), 2+w.intN(12)
	skew, speed, born := time.Duration(w.intN(2000)-1000)*time.Hour, time.Duration(w.intN(4)*w.intN(20)), time.Now()
	var o *tier.Offloader
	for round := range rounds {
		if round == 0 || w.intN(6) == 0 { // a restart
			o = a.NewOffloader(tier.OffloadOptions{Active: w.intN(2) == 0, MaxLag: 20 * time.Millisecond, Lease: time.Duration(w.intN(3)) * 30 * time.Millisecond})
			o.SetClock(func() time.Time { return born.Add(skew + time.Since(born)*speed) })
		}
		var follower sync.WaitGroup
		follower.Go(func() {
			w.pause(10 * time.Millisecond)
			w.locked(func() { w.follow(r, every, keep, w.rng.IntN(3)) })
		})
		report, err := o.Run(w.t.Context(), []logdir.Source{r})
		w.allowed("a pass", err)
		for _, p := range report.Partitions {
			w.allowed("a partition", p.Err)
			w.note("gap", len(p.NewGaps) > 0)
			w.note("superseded", p.Superseded)
			w.note("leased", p.Leased)
			if p.Superseded && !w.unclean {
				w.failf("superseded without an unclean election")
			}
		}
		follower.Wait()
		w.pause(30 * time.Millisecond)
	}
}

// slowClock is a store whose clock is two hours behind. A collector then takes
// every lease for dead and every upload for abandoned, which must lose nothing.
type slowClock struct{ bucket.Bucket }

func (s slowClock) List(ctx context.Context, prefix string, opts bucket.ListOptions) iter.Seq2[bucket.Entry, error] {
	return func(yield func(bucket.Entry, error) bool) {
		for entry, err := range s.Bucket.List(ctx, prefix, opts) {
			entry.ModTime = entry.ModTime.Add(-2 * time.Hour)
			if !yield(entry, err) {
				return
			}
		}
	}
}

func (w *world) prune(a *tier.Archive) {
	for range 2 {
		w.pause(120 * time.Millisecond)
		report, err := a.Prune(w.t.Context(), w.id, tier.PruneOptions{BeforeOffset: int64(w.intN(3) * w.intN(12))})
		w.allowed("prune", err)
		if err == nil && report.To > report.From {
			w.locked(func() { w.prunedTo = max(w.prunedTo, report.To) })
		}
	}
}

// walk returns a history's batches. Offsets may be missing only in a gap.
func (w *world) walk(r record.Reader) (ids []batchID, err error) {
	ctx := w.t.Context()
	offsets, err := r.Offsets(ctx)
	if err != nil {
		return nil, err
	}
	cursor, err := r.Read(ctx, offsets.Start)
	if err != nil {
		return nil, err
	}
	defer cursor.Close()
	for next := offsets.Start; ; {
		batch, err := cursor.Next(ctx)
		gap, isGap := errors.AsType[*record.GapError](err)
		switch {
		case isGap && gap.From == next:
			next = gap.To
		case errors.Is(err, io.EOF):
			if next < offsets.End && !w.unclean {
				w.failf("the read ended at %d of %d", next, offsets.End)
			}
			return ids, nil
		case err != nil:
			return ids, err
		case batch.BaseOffset() > next || batch.NextOffset() <= next:
			return ids, fmt.Errorf("wanted offset %d, got a batch at %d", next, batch.BaseOffset())
		default:
			ids, next = append(ids, idOf(batch)), batch.NextOffset()
		}
	}
}

func (w *world) walkSuperseded(p *tier.Partition, info tier.PartitionInfo) (all []batchID) {
	for _, s := range info.Superseded {
		old, err := p.Superseded(w.t.Context(), s.ID)
		must(w.t, err)
		ids, err := w.walk(old)
		w.allowed("a superseded history", err)
		all = append(all, ids...)
	}
	return all
}

func (w *world) consume(a *tier.Archive) {
	for range 2 {
		w.pause(120 * time.Millisecond)
		p, err := a.Partition(w.t.Context(), w.id)
		var ids []batchID
		if err == nil {
			ids, err = w.walk(p)
		}
		w.locked(func() {
			for _, id := range ids {
				w.read[id] = true
			}
			if errors.Is(err, record.ErrOutOfRange) && (w.last.Floor > 0 || len(w.last.Superseded) > 0) {
				err = nil
			}
		})
		w.note("read", len(ids) > 0)
		w.allowed("read", err)
	}
}

// newWorld returns a world whose archive has one empty partition.
func newWorld(t *testing.T, seed uint64, seen map[string]int) (*world, *tier.Archive) {
	w := &world{
		t: t, seed: seed, rng: rand.New(rand.NewPCG(seed, 5)), seen: seen, store: buckettest.NewMemory(), leader: newReplica(), calm: true,
		id: tier.PartitionID{Topic: "t", TopicID: testTopicID}, unclean: seed%4 >= 2, committed: map[batchID]bool{}, read: map[batchID]bool{},
		past: past{logs: map[string]map[batchID]int64{}, everStored: map[batchID]int64{}}, landedLate: map[string]bool{},
		options: tier.Options{CacheBytes: 1 << 20, RefreshInterval: 5 * time.Millisecond},
	}
	if seed%7 >= 4 {
		w.options.Keyring, w.keyringPath = newKeyring(t)
	}
	if seed%7 == 4 {
		w.options.Compression = tier.Zstd
	}
	w.objects = archive.NewStore(w.store, archive.Options{SingleWriter: true}).Partition(archive.ID(w.id))
	var store bucket.Bucket = w.store
	if seed%5 < 3 {
		store = slowClock{store}
	}
	a, err := tier.Open(t.Context(), intercept.Bucket(store, w.fault), w.options)
	must(t, err)
	t.Cleanup(func() { _ = a.Close() })
	_, err = a.Offload(t.Context(), []logdir.Source{newReplica()}, tier.OffloadOptions{})
	must(t, err)
	w.locked(func() { w.calm = false })
	return w, a
}

func simulate(w *world, a *tier.Archive) {
	others := []func(){func() { w.readJoined(a) }}
	if w.seed%3 == 0 {
		others = append(others, w.rollBack, func() { w.prune(a) }) // a second pruner, which may hold another version
	}
	w.run(a, others...)
	w.judge(a, 0)
}

// run runs the leader, the writers, a pruner, a reader and the others to their end, and stops the faults.
func (w *world) run(a *tier.Archive, others ...func()) {
	var actors sync.WaitGroup
	actors.Go(func() {
		for range 24 {
			w.locked(w.lead)
			w.pause(12 * time.Millisecond)
		}
	})
	for range 3 {
		actors.Go(func() { w.write(a, 5) })
	}
	for _, other := range others {
		actors.Go(other)
	}
	actors.Go(func() { w.prune(a) })
	actors.Go(func() { w.consume(a) })
	actors.Wait()
	w.late.Wait()
	w.locked(func() { w.calm = true })
}

// judge lets a replica that kept everything have the last word, and compares the
// archive with the leader's log. It must begin at the floor, or no later than start.
func (w *world) judge(a *tier.Archive, start int64) {
	t, ctx, full := w.t, w.t.Context(), newReplica()
	if w.rolledBack {
		w.judgeOrphans(a) // before the last pass makes a copy of all that the leader has
	}
	for w.leader.write(0, 1); w.leader.end <= max(w.last.End, w.highestFloor); {
		w.leader.write(0, 3)
	}
	w.follow(full, 8, 1<<20, 0)
	report, err := a.Offload(ctx, []logdir.Source{full}, tier.OffloadOptions{Active: true})
	err = errors.Join(err, report.Partitions[0].Err)
	if err != nil && !w.explainedByRollback(err) {
		w.failf("the last pass: %v", err)
	}
	if w.rewriting {
		w.judgeErased(a)
	}
	before := len(keysOf(t, w.store))
	unnamed := w.judgeOrphans(a)
	if w.damaged {
		return // only the last copies are promised then, and track has watched those
	}
	w.note("collected", len(keysOf(t, w.store)) < before)
	p, err := a.Partition(ctx, w.id)
	must(t, err)
	info, err := p.Info(ctx)
	must(t, err)
	floor := max(w.last.Floor, min(start, info.Start))
	w.note("pruned", w.last.Floor > 0)

	var want []batchID
	var model []entry
	for _, b := range w.leader.segments[0] {
		if b.NextOffset() > floor {
			want = append(want, idOf(b))
		}
		marker, err := b.Marker()
		must(t, err)
		for range b.Count() {
			model = append(model, entry{producer: max(0, b.ProducerID()), marker: marker})
		}
	}
	kept, err := w.walk(p)
	if err != nil || !slices.Equal(kept, want) || info.Start != floor || len(info.Gaps) > 0 || info.InDoubt > 0 {
		w.failf("the archive holds %v, want %v: %+v, %v", kept, want, info, err)
	}
	kept = append(kept, w.walkSuperseded(p, info)...)
	for _, id := range kept {
		if !w.committed[id] {
			w.failf("batch %v was archived, but never below a high watermark", id)
		}
	}
	for id := range w.read {
		mayBeGone := id.offset < w.highestFloor || w.disposable(id, w.everStored[id])
		if !mayBeGone && !slices.Contains(kept, id) && (!w.rolledBack || !slices.Contains(unnamed, id)) {
			w.failf("batch %v was read, and is gone", id)
		}
	}

	// A transaction that began below the floor may be known or not, so the model
	// allows the stable offset of either.
	var got []int64
	for r, err := range record.Records(ctx, p, floor, record.ReadOptions{}) {
		must(t, err)
		got = append(got, r.Offset)
	}
	gone := func(o int64) bool { return o < floor || w.rewriting && keyAt(o) == erasedKey }
	whole := slices.DeleteFunc(visible(model, record.ReadCommitted), gone)
	clear(model[:floor])
	rest := slices.DeleteFunc(visible(model, record.ReadCommitted), gone)
	if len(got) < len(whole) || len(got) > len(rest) || !slices.Equal(got, rest[:len(got)]) {
		w.failf("read_committed gives %v, want %v", got, whole)
	}
}
