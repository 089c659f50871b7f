package tier_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tierlog/tierlog/engine"
	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/integration/intercept"
	"github.com/tierlog/tierlog/tier"
	"github.com/tierlog/tierlog/tier/bucket"
	"github.com/tierlog/tierlog/tier/bucket/buckettest"
)

var errStoreDown = errors.New("the store is down")

// switchable is a bucket that fails every call while down is set.
func switchable(b bucket.Bucket, down *atomic.Bool) bucket.Bucket {
	return intercept.Bucket(b, func(_ context.Context, _ intercept.Call, do func() error) error {
		if down.Load() {
			return errStoreDown
		}
		return do()
	})
}

// eager keeps as little as it can on the local disk, and works only when flushed.
func eager() tier.LogOptions {
	return tier.LogOptions{
		Engine:         engine.Options{SegmentBytes: 1024, Sync: engine.SyncNever},
		LocalRetention: engine.Retention{Bytes: 1}, Interval: time.Hour,
	}
}

func tryLog(t *testing.T, b bucket.Bucket, dir string, opts tier.LogOptions) (*tier.Log, error) {
	l, err := openArchive(t, b).OpenLog(t.Context(), dir, "t", 0, opts)
	if err == nil {
		t.Cleanup(func() { _ = l.Close() })
	}
	return l, err
}

func openLog(t *testing.T, b bucket.Bucket, dir string, opts tier.LogOptions) *tier.Log {
	t.Helper()
	l, err := tryLog(t, b, dir, opts)
	must(t, err)
	return l
}

// appendRun appends n batches of one record, valued as runs expects, and in a
// transaction unless producer is 0.
func appendRun(t *testing.T, l *tier.Log, producer int64, label string, n int) {
	t.Helper()
	for range n {
		local, err := l.Local(t.Context())
		must(t, err)
		opts := record.BatchOptions{}
		if producer > 0 {
			opts.Producer, opts.Transactional = &record.Producer{ID: producer}, true
		}
		batch, err := record.AppendBatch(nil, []record.Record{{Timestamp: 1000 + local.End, Value: fmt.Appendf(nil, "%d@%s", local.End, label)}}, opts)
		must(t, err)
		_, err = l.AppendBatches(t.Context(), batch)
		must(t, err)
	}
}

func endTxn(t *testing.T, l *tier.Log, producer int64, m record.Marker) {
	t.Helper()
	_, err := l.AppendBatches(t.Context(), record.AppendMarker(nil, m, 1, record.BatchOptions{Producer: &record.Producer{ID: producer}, Transactional: true}))
	must(t, err)
}

func wantRead(t *testing.T, r record.Reader, want string) {
	t.Helper()
	if got := runs(t, r, record.ReadCommitted); got != want {
		t.Errorf("it reads as %q, want %q", got, want)
	}
}

func localStart(t *testing.T, l *tier.Log) int64 {
	t.Helper()
	local, err := l.Local(t.Context())
	must(t, err)
	return local.Start
}

func TestWithTheStoreDownLocalWorkGoesOnAndNothingIsDeleted(t *testing.T) {
	var down atomic.Bool
	b, dir := switchable(buckettest.NewMemory(), &down), t.TempDir()
	l := openLog(t, b, dir, eager())
	appendRun(t, l, 0, "a", 50)
	must(t, l.Flush(t.Context()))
	start := localStart(t, l)
	if start == 0 || l.Archived() != 50 {
		t.Fatalf("local start %d, archived %d", start, l.Archived())
	}
	down.Store(true)
	for range 2 { // the second time it was opened while the store was down
		appendRun(t, l, 0, "a", 50)
		if err := l.Flush(t.Context()); !errors.Is(err, errStoreDown) || localStart(t, l) != start {
			t.Errorf("Flush: %v; local start %d, was %d", err, localStart(t, l), start)
		}
		var n int
		for _, err := range record.Records(t.Context(), l, start, record.ReadOptions{}) {
			must(t, err)
			n++
		}
		var oldErr error
		for _, oldErr = range record.Records(t.Context(), l, 0, record.ReadOptions{}) {
			break
		}
		if offsets, err := l.Offsets(t.Context()); err != nil || offsets.Start != 0 || int64(n) != offsets.End-start || !errors.Is(oldErr, errStoreDown) {
			t.Errorf("offsets %+v, %v; %d local records; an archived one gave %v", offsets, err, n, oldErr)
		}
		must(t, l.Close())
		l = openLog(t, b, dir, eager())
	}
	down.Store(false)
	wantRead(t, l, "0-149@a")
	must(t, l.Flush(t.Context()))
	wantRuns(t, b, "0-149@a")
}

func TestAnEmptyDiskContinuesTheArchiveAndFencesTheOldWriter(t *testing.T) {
	var down atomic.Bool
	b, dir := switchable(buckettest.NewMemory(), &down), t.TempDir()
	old := openLog(t, b, dir, eager())
	appendRun(t, old, 0, "old", 20)
	appendRun(t, old, 7, "old", 2)
	must(t, old.Flush(t.Context()))
	appendRun(t, old, 0, "old", 30)

	down.Store(true)
	if _, err := tryLog(t, b, t.TempDir(), eager()); !errors.Is(err, errStoreDown) {
		t.Errorf("an empty disk without the archive: %v", err)
	}
	down.Store(false)
	successor := openLog(t, b, t.TempDir(), eager())
	appendRun(t, successor, 0, "new", 3)
	const want = "0-19@old 23-25@new" // offset 22 aborts the open transaction
	wantRead(t, successor, want)

	start := localStart(t, old)
	if err := old.Flush(t.Context()); !errors.Is(err, tier.ErrFenced) || localStart(t, old) != start {
		t.Errorf("the old writer's Flush: %v", err)
	}
	if _, err := old.Append(t.Context(), record.Record{}); !errors.Is(err, tier.ErrFenced) {
		t.Errorf("the old writer's Append: %v", err)
	}
	must(t, old.Close())
	if _, err := tryLog(t, b, dir, eager()); !errors.Is(err, tier.ErrFenced) {
		t.Errorf("opening the old directory: %v", err)
	}
	must(t, successor.Flush(t.Context()))
	wantRuns(t, b, want)
}

func TestAWriterFencedDuringItsUploadCommitsNothing(t *testing.T) {
	b := buckettest.NewMemory()
	old := openLog(t, onFirst(b, ".idx", func() { openLog(t, b, t.TempDir(), eager()) }), t.TempDir(), eager())
	appendRun(t, old, 0, "old", 3)
	if err := old.Flush(t.Context()); !errors.Is(err, tier.ErrFenced) {
		t.Errorf("Flush: %v", err)
	}
	wantRuns(t, b, "")
}

func TestAnOlderCopyOfTheDirectoryNeverReusesOffsets(t *testing.T) {
	b, dir, backup := buckettest.NewMemory(), t.TempDir(), t.TempDir()
	l := openLog(t, b, dir, eager())
	appendRun(t, l, 0, "a", 5)
	must(t, l.Close())
	must(t, os.CopyFS(backup, os.DirFS(dir)))
	l = openLog(t, b, dir, eager())
	appendRun(t, l, 0, "a", 5)
	must(t, l.Flush(t.Context()))
	must(t, l.Close())

	l = openLog(t, b, backup, eager())
	appendRun(t, l, 0, "b", 2)
	must(t, l.Flush(t.Context()))
	wantRuns(t, b, "0-9@a 10-11@b")
}

func TestABrokersPartitionIsTakenOverOnlyWhenAsked(t *testing.T) {
	b, dir, opts := buckettest.NewMemory(), t.TempDir(), eager()
	offload(t, b, newReplica().fill(1))
	if _, err := tryLog(t, b, dir, opts); !errors.Is(err, tier.ErrBrokersPartition) {
		t.Errorf("without Adopt: %v", err)
	}
	opts.Adopt = true
	l := openLog(t, b, dir, opts)
	appendRun(t, l, 0, "a", 1)
	wantRead(t, l, "0-9@0 10-10@a")
	if _, err := attempt(t, b, tier.OffloadOptions{}, newReplica().fill(2)); !errors.Is(err, tier.ErrFenced) {
		t.Errorf("the broker's offload: %v", err)
	}
}

func TestTruncationStopsAtTheArchivedEnd(t *testing.T) {
	b := buckettest.NewMemory()
	l := openLog(t, b, t.TempDir(), eager())
	appendRun(t, l, 0, "a", 5)
	must(t, l.Flush(t.Context()))
	appendRun(t, l, 0, "a", 5)
	if err := l.Truncate(t.Context(), 4); !errors.Is(err, tier.ErrArchived) {
		t.Errorf("Truncate: %v", err)
	}
	must(t, l.Truncate(t.Context(), 7))
	appendRun(t, l, 0, "b", 2)
	must(t, l.Flush(t.Context()))
	wantRuns(t, b, "0-6@a 7-8@b")
}

func TestACommitThatLandsAfterATruncationIsSuperseded(t *testing.T) {
	b := buckettest.NewMemory()
	var hold bool
	var late func() error
	l := openLog(t, intercept.Bucket(b, func(_ context.Context, call intercept.Call, do func() error) error {
		if call.Op == intercept.Put && strings.HasSuffix(call.Key, "manifest.json") && hold {
			late = do
			return errStoreDown
		}
		return do()
	}), t.TempDir(), eager())
	appendRun(t, l, 0, "a", 5)
	hold = true
	if err := l.Flush(t.Context()); err == nil {
		t.Fatal("Flush succeeded")
	}
	hold = false
	must(t, l.Truncate(t.Context(), 2))
	must(t, late())
	appendRun(t, l, 0, "b", 3)
	must(t, l.Flush(t.Context()))
	wantRuns(t, b, "0-1@a 2-4@b")
}

func TestTheLocalCapRefusesAppendsUntilTheArchiveCatchesUp(t *testing.T) {
	var down atomic.Bool
	l := openLog(t, switchable(buckettest.NewMemory(), &down), t.TempDir(),
		tier.LogOptions{Engine: engine.Options{Sync: engine.SyncNever}, MaxLocalBytes: 8 << 10, Interval: time.Hour})
	down.Store(true)
	var n int
	for ; ; n++ {
		_, err := l.Append(t.Context(), record.Record{Value: fmt.Appendf(nil, "%d@a", n)})
		if full, ok := errors.AsType[*tier.LocalFullError](err); ok {
			if full.Size > full.Limit || full.Size < 7<<10 {
				t.Errorf("%+v", full)
			}
			break
		}
		must(t, err)
	}
	down.Store(false)
	must(t, l.Flush(t.Context()))
	appendRun(t, l, 0, "a", 1)
	wantRead(t, l, fmt.Sprintf("0-%d@a", n))
}

func TestTotalRetentionFreesBothTiers(t *testing.T) {
	b, opts := buckettest.NewMemory(), eager()
	opts.LocalRetention, opts.Retention = engine.Retention{}, engine.Retention{Bytes: 2048}
	l := openLog(t, b, t.TempDir(), opts)
	appendRun(t, l, 0, "a", 100)
	must(t, l.Flush(t.Context()))
	info := infoOf(t, b)
	if info.Bytes > 2048 || info.Bytes <= 1024 || localStart(t, l) != info.Start || int64(len(keysOf(t, b))) != 4+2*info.Extents {
		t.Errorf("%+v, local start %d, keys %v", info, localStart(t, l), keysOf(t, b))
	}
	wantRead(t, l, fmt.Sprintf("%d-99@a", info.Start))
}

func TestOnlyArchivedRecordsAreCompacted(t *testing.T) {
	var refuse atomic.Bool
	b, opts := buckettest.NewMemory(), eager()
	opts.LocalRetention, opts.Compact = engine.Retention{}, true
	l := openLog(t, intercept.Bucket(b, func(_ context.Context, call intercept.Call, do func() error) error {
		if refuse.Load() && call.Op == intercept.Put {
			return errStoreDown
		}
		return do()
	}), t.TempDir(), opts)
	write := func(from int) {
		for i := range 10 {
			_, err := l.Append(t.Context(), record.Record{Key: []byte("k"), Value: fmt.Appendf(nil, "%d@a", from+i)})
			must(t, err)
		}
		must(t, l.Roll(t.Context()))
	}
	write(0)
	must(t, l.Flush(t.Context()))
	write(10)
	refuse.Store(true)
	if err := l.Flush(t.Context()); err == nil {
		t.Fatal("Flush succeeded")
	}
	wantRead(t, l, "9-19@a")
	refuse.Store(false)
	must(t, l.Flush(t.Context()))
	wantRead(t, l, "19-19@a")
	wantRuns(t, b, "0-19@a")
}

func TestAnArchivedTransactionAbortedInTheTailIsHidden(t *testing.T) {
	l := openLog(t, buckettest.NewMemory(), t.TempDir(), eager())
	appendRun(t, l, 0, "a", 20)
	appendRun(t, l, 1, "a", 20)
	appendRun(t, l, 2, "a", 20)
	must(t, l.Flush(t.Context()))
	wantRead(t, l, "0-19@a")
	endTxn(t, l, 1, record.Abort)
	endTxn(t, l, 2, record.Commit)
	wantRead(t, l, "0-19@a 40-59@a")
}

// The broker has deleted the transactions' records, so only the join can match
// them with their markers.
func TestJoinSettlesTransactionsThatOnlyTheArchiveHolds(t *testing.T) {
	b := buckettest.NewMemory()
	offload(t, b, newReplica().write(0, 5).write(1, 5).write(2, 5).roll())
	local, err := engine.Open(t.Context(), t.TempDir(), "t", 0, engine.Options{Sync: engine.SyncNever})
	must(t, err)
	defer local.Close()
	must(t, local.Reset(t.Context(), 15, nil))
	joined := tier.Join(openPartition(t, b, "t"), local)
	for _, step := range []struct {
		producer int64
		marker   record.Marker
		want     string
	}{{1, record.Abort, "0-4@0"}, {2, record.Commit, "0-4@0 10-14@0"}} {
		wantRead(t, joined, "0-4@0")
		_, err := local.AppendBatches(t.Context(), record.AppendMarker(nil, step.marker, 1, record.BatchOptions{Producer: &record.Producer{ID: step.producer}, Transactional: true}))
		must(t, err)
		wantRead(t, joined, step.want)
	}
	must(t, local.Reset(t.Context(), 30, nil))
	_, err = local.Append(t.Context(), record.Record{Value: []byte("30@0")})
	must(t, err)
	wantRead(t, joined, "0-4@0 gap 30-30@0")
}

func TestJoinReadsOnWhereTheReplicaIsBehindTheArchive(t *testing.T) {
	b, r := buckettest.NewMemory(), newReplica().fill(3)
	offload(t, b, r)
	local, err := engine.Open(t.Context(), t.TempDir(), "t", 0, engine.Options{Sync: engine.SyncNever})
	must(t, err)
	defer local.Close()
	must(t, local.AppendAsFollower(t.Context(), r.segments[0][0]))
	wantRead(t, tier.Join(openPartition(t, b, "t"), local), "0-29@0")
}

func TestReadersRacingLocalDeletionSeeEveryRecordOnce(t *testing.T) {
	const total = 1500
	opts := eager()
	opts.Interval, opts.OnError = time.Millisecond, func(err error) { t.Error(err) }
	l := openLog(t, buckettest.NewMemory(), t.TempDir(), opts)
	var wg sync.WaitGroup
	var done atomic.Bool
	for reader := range int64(3) {
		wg.Go(func() {
			for !done.Load() {
				// Begin just below or at the local start, which is about to move.
				local, _ := l.Local(t.Context())
				next := max(0, local.Start-20*reader)
				if hit, ok, err := l.SeekTime(t.Context(), 1000+next); err != nil || next < local.End && (!ok || hit.Offset != next) {
					t.Errorf("seek to %d: %+v, %v, %v", next, hit, ok, err)
				}
				for r, err := range record.Records(t.Context(), l, next, record.ReadOptions{}) {
					if err != nil || r.Offset != next {
						t.Errorf("want offset %d, got %d, %v", next, r.Offset, err)
						return
					}
					next++
				}
				if next < local.HighWatermark {
					t.Errorf("the read ended at %d of %d", next, local.HighWatermark)
				}
			}
		})
	}
	for range total / 50 {
		appendRun(t, l, 0, "a", 50)
		must(t, l.Flush(t.Context()))
	}
	done.Store(true)
	wg.Wait()
	if localStart(t, l) < total-50 {
		t.Errorf("local start %d", localStart(t, l))
	}
	wantRead(t, l, fmt.Sprintf("0-%d@a", total-1))
}
