package tier_test

import (
	"context"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tierlog/tierlog/engine"
	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/integration/intercept"
	"github.com/tierlog/tierlog/tier"
	"github.com/tierlog/tierlog/tier/bucket"
	"github.com/tierlog/tierlog/tier/bucket/buckettest"
)

// litter stores an index without a .log, which only a raised fence lets go.
func litter(t *testing.T, b bucket.Bucket) string {
	key := strings.Replace(slices.Max(keysEnding(t, b, ".idx")), ".idx", "0.idx", 1)
	writeObject(t, b, key, nil)
	return key
}

func TestPruningSparesAnUploadInFlight(t *testing.T) {
	for name, c := range map[string]struct {
		lease, takes time.Duration
	}{
		"under a lease, however long it takes": {time.Minute, 5 * time.Hour},
		"without a lease, for an hour":         {0, 50 * time.Minute},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				b, r := buckettest.NewMemory(), newReplica().fill(2)
				offload(t, b, r)
				garbage := litter(t, b)
				var uploads atomic.Int64
				slow := onFirst(counting(b, &uploads, isDataPut), ".idx", func() { time.Sleep(c.takes) })
				var writer sync.WaitGroup
				writer.Go(func() {
					if _, err := attempt(t, slow, tier.OffloadOptions{Lease: c.lease}, r.fill(1)); err != nil {
						t.Error(err)
					}
				})
				time.Sleep(c.takes - 61*time.Second)
				if report := pruneT(t, b, tier.PruneOptions{BeforeOffset: 10}); report.DeletedObjects != 2 || c.lease > 0 && report.KeptObjects != 0 {
					t.Errorf("want only the pruned extent deleted, got %+v", report)
				}
				verifyT(t, b, tier.VerifyOptions{})
				writer.Wait()
				pruneT(t, b, tier.PruneOptions{})
				if uploads.Load() != 1 || slices.Contains(keysOf(t, b), garbage) {
					t.Errorf("the extent was uploaded %d times, and the bucket holds %q", uploads.Load(), keysOf(t, b))
				}
				wantRuns(t, b, "10-29@0")
			})
		})
	}
}

func TestADeadWritersLeaseLapses(t *testing.T) {
	for name, pass := range map[string]func(*testing.T, bucket.Bucket){
		"in time": func(*testing.T, bucket.Bucket) { time.Sleep(2 * time.Hour) },
		"while others keep the manifest new": func(t *testing.T, b bucket.Bucket) {
			for offset := range int64(6) {
				time.Sleep(20 * time.Minute)
				pruneT(t, b, tier.PruneOptions{BeforeOffset: offset + 1})
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				b, r := buckettest.NewMemory(), newReplica().fill(2)
				offload(t, b, r)
				garbage := litter(t, b)
				var dead atomic.Bool
				dying := onFirst(switchable(b, &dead), ".idx", func() { dead.Store(true) })
				if _, err := attempt(t, dying, tier.OffloadOptions{Lease: time.Minute}, r.fill(1)); err == nil {
					t.Fatal("the writer survived")
				}
				pass(t, b)
				if report := pruneT(t, b, tier.PruneOptions{}); report.KeptObjects != 1 || slices.Contains(keysOf(t, b), garbage) {
					t.Fatalf("%+v left %q", report, keysOf(t, b))
				}
				verifyT(t, b, tier.VerifyOptions{}, keysEnding(t, b, ".log")[2])
			})
		})
	}
}

func TestALogTriesAFailedCollectionAgain(t *testing.T) {
	for _, restart := range []bool{false, true} {
		b, dir, opts := buckettest.NewMemory(), t.TempDir(), eager()
		opts.Retention = engine.Retention{Bytes: 2048}
		var refuse atomic.Bool
		refusing := intercept.Bucket(b, func(_ context.Context, call intercept.Call, do func() error) error {
			if call.Op == intercept.Delete && refuse.Load() {
				return errStoreDown
			}
			return do()
		})
		l := openLog(t, refusing, dir, opts)
		appendRun(t, l, 0, "a", 100)
		refuse.Store(true)
		if err := l.Flush(t.Context()); err == nil {
			t.Fatal("Flush hid the failure")
		}
		refuse.Store(false)
		if restart {
			must(t, l.Close())
			l = openLog(t, refusing, dir, opts)
		}
		must(t, l.Flush(t.Context()))
		if keys := keysOf(t, b); int64(len(keys)) != 4+2*infoOf(t, b).Extents { // three documents and a note
			t.Errorf("with restart %v, the bucket holds %q", restart, keys)
		}
	}
}

func TestOnlyOldProbesAreCollected(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := buckettest.NewMemory()
		mayNotDelete := intercept.Bucket(b, func(_ context.Context, call intercept.Call, do func() error) error {
			if call.Op == intercept.Delete {
				return bucket.ErrDenied
			}
			return do()
		})
		r := newReplica()
		offload(t, mayNotDelete, r.fill(1))
		old := keysOf(t, b)[:2]
		writeObject(t, b, "probe/notes.txt", nil)
		time.Sleep(2 * time.Hour)
		offload(t, mayNotDelete, r.fill(1))
		want := slices.DeleteFunc(keysOf(t, b), func(key string) bool { return slices.Contains(old, key) })
		for _, dryRun := range []bool{true, false} {
			if n, err := openArchive(t, b).CollectProbes(t.Context(), dryRun); err != nil || n != 2 {
				t.Errorf("with dryRun %v: %d, %v", dryRun, n, err)
			}
		}
		if got := keysOf(t, b); !slices.Equal(got, want) {
			t.Errorf("the bucket holds %q, want %q", got, want)
		}
	})
}

// stampedSegments appends a rolled segment of one batch for each list of timestamps.
func stampedSegments(t *testing.T, r *replica, segments ...[]time.Time) *replica {
	for _, times := range segments {
		var records []record.Record
		for _, at := range times {
			records = append(records, record.Record{Timestamp: at.UnixMilli()})
		}
		batch, err := record.AppendBatch(nil, records, r.options(0))
		must(t, err)
		r.put(batch)
		r.roll()
	}
	return r
}

func TestPruneNamesTheRecordThatHoldsItBack(t *testing.T) {
	const day = 24 * time.Hour
	// The prune comes 30 days after the upload, and keeps 7 days. Offset 3 is the suspect.
	for name, c := range map[string]struct {
		suspect, later time.Duration
		heldBack       bool
	}{
		"in the future":                        {36500 * day, 0, true},
		"ahead of its upload and what follows": {29 * day, 0, true},
		"no newer than what follows":           {29 * day, 29 * day, false},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				b, now := buckettest.NewMemory(), time.Now()
				offload(t, b, stampedSegments(t, newReplica(), []time.Time{now, now}, []time.Time{now, now.Add(c.suspect), now}, []time.Time{now.Add(c.later)}))
				time.Sleep(30 * day)
				byAge := tier.PruneOptions{OlderThan: 7 * day}
				report := pruneT(t, b, byAge)
				if report.To != 2 || (report.HeldBack != nil) != c.heldBack {
					t.Fatalf("got %+v", report)
				}
				if !c.heldBack {
					return
				}
				if got := *report.HeldBack; got.Offset != 3 || !got.Timestamp.Equal(now.Add(c.suspect)) {
					t.Errorf("got %+v", got)
				}
				// The extent keeps its timestamp, but the record no longer counts.
				pruneT(t, b, tier.PruneOptions{BeforeOffset: 4})
				if report := pruneT(t, b, byAge); report.To != 6 || report.HeldBack != nil {
					t.Errorf("with that record pruned: %+v", report)
				}
			})
		})
	}
}

func TestALogSaysOnceWhatHoldsItsRetentionBack(t *testing.T) {
	opts := eager()
	var told []error
	opts.Retention, opts.OnError = engine.Retention{Age: time.Hour}, func(err error) { told = append(told, err) }
	l := openLog(t, buckettest.NewMemory(), t.TempDir(), opts)
	_, err := l.Append(t.Context(), record.Record{Timestamp: 1000}, record.Record{Timestamp: time.Now().AddDate(100, 0, 0).UnixMilli()})
	must(t, err)
	must(t, l.Flush(t.Context()))
	must(t, l.Flush(t.Context()))
	if len(told) != 1 || !strings.Contains(told[0].Error(), "offset 1,") {
		t.Errorf("got %v", told)
	}
}

func TestPruneCountsTheOffsetsThatStayInsideAKeptExtent(t *testing.T) {
	b := buckettest.NewMemory()
	offload(t, b, newReplica().fill(4))
	for _, step := range []struct {
		opts tier.PruneOptions
		want int64
	}{
		{tier.PruneOptions{BeforeOffset: 14, DryRun: true}, 4},
		{tier.PruneOptions{}, 0},
		{tier.PruneOptions{BeforeOffset: 13}, 3},
		{tier.PruneOptions{}, 3},
		{tier.PruneOptions{BeforeOffset: 17}, 7},
		{tier.PruneOptions{BeforeOffset: 20}, 0},
	} {
		if got := pruneT(t, b, step.opts).HiddenOffsets; got != step.want {
			t.Errorf("%+v: %d offsets, want %d", step.opts, got, step.want)
		}
	}
}
