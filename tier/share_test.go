package tier_test

import (
	"context"
	"fmt"
	"path"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tierlog/tierlog/engine/logdir"
	"github.com/tierlog/tierlog/integration/intercept"
	"github.com/tierlog/tierlog/tier"
	"github.com/tierlog/tierlog/tier/bucket"
	"github.com/tierlog/tierlog/tier/bucket/buckettest"
)

func isDataPut(call intercept.Call) bool {
	return call.Op == intercept.Put && strings.HasSuffix(call.Key, ".log")
}

// slowUploads makes each upload of records take d.
func slowUploads(b bucket.Bucket, d time.Duration) bucket.Bucket {
	return intercept.Bucket(b, func(_ context.Context, call intercept.Call, do func() error) error {
		if isDataPut(call) {
			time.Sleep(d)
		}
		return do()
	})
}

func TestReplicasUploadEachExtentOnceHoweverLongItTakes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var uploads atomic.Int64
		b := buckettest.NewMemory()
		a := openArchive(t, slowUploads(counting(b, &uploads, isDataPut), 5*time.Minute))
		var wg sync.WaitGroup
		for range 3 {
			o, r := a.NewOffloader(tier.OffloadOptions{Lease: time.Minute}), newReplica().fill(4)
			wg.Go(func() {
				for runOnce(t, o, r).End < 40 {
					time.Sleep(10 * time.Second)
				}
			})
		}
		wg.Wait()
		stored := readObject(t, b, "topics/t/"+testTopicID+"/0/manifest.json")
		wantRuns(t, b, "0-39@0")
		if uploads.Load() != 4 || strings.Contains(string(stored), "lease") {
			t.Errorf("%d uploads left %s", uploads.Load(), stored)
		}
	})
}

func TestADeadWritersLeaseLapsesAndOnlyAWatcherHonoursIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, r, opts := buckettest.NewMemory(), newReplica().fill(2), tier.OffloadOptions{Lease: time.Minute}
		var dead atomic.Bool
		if _, err := attempt(t, onFirst(switchable(b, &dead), ".log", func() { dead.Store(true) }), opts, r); err == nil {
			t.Fatal("the pass survived")
		}
		for name, finish := range map[string]func(*tier.Offloader, bucket.Bucket){
			"lapse": func(o *tier.Offloader, _ bucket.Bucket) { time.Sleep(time.Second); runOnce(t, o, r) },
			"drain": func(o *tier.Offloader, _ bucket.Bucket) { _, _ = o.Drain(t.Context(), []logdir.Source{r}) },
			"job":   func(_ *tier.Offloader, b bucket.Bucket) { offload(t, b, r) },
		} {
			trial := copyOf(t, b)
			o := openArchive(t, trial).NewOffloader(opts)
			runOnce(t, o, r)
			time.Sleep(59 * time.Second)
			if report := runOnce(t, o, r); !report.Leased || report.Extents != 0 || report.LagOffsets != 20 {
				t.Errorf("%s: before the lease lapsed: %+v", name, report)
			}
			finish(o, trial)
			wantRuns(t, trial, "0-19@0")
		}
	})
}

func TestAGapThatCannotBeFilledCostsNoWriteAndItsFillIsNoticed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var writes atomic.Int64
		b, holed := buckettest.NewMemory(), newReplica().fill(3).drop(within(15, 20))
		o := openArchive(t, counting(b, &writes, isWrite)).NewOffloader(tier.OffloadOptions{Lease: time.Minute})
		runOnce(t, o, holed)
		writes.Store(0)
		time.Sleep(time.Minute)
		if report := runOnce(t, o, holed); len(report.Gaps) != 1 || writes.Load() != 0 {
			t.Errorf("%d writes: %+v", writes.Load(), report)
		}
		offload(t, b, newReplica().fill(3))
		time.Sleep(time.Minute)
		if report := runOnce(t, o, holed); len(report.Gaps) != 0 {
			t.Errorf("after the fill: %+v", report)
		}
	})
}

// aged is a partition whose segments were written a step apart.
type aged struct {
	*replica
	partition int32
	step      time.Duration
}

func (a aged) Name() (string, int32) { return "t", a.partition }

func (a aged) State(ctx context.Context) (logdir.State, error) {
	state, err := a.replica.State(ctx)
	for i := range state.Segments {
		state.Segments[i].ModTime = time.Unix(0, 0).Add(time.Duration(i) * a.step)
	}
	return state, err
}

func TestWhatRetentionThreatensFirstGoesFirstAndNoBacklogHoldsUpThePass(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := buckettest.NewMemory()
		sources := []logdir.Source{aged{newReplica().fill(2), 0, time.Hour}, aged{newReplica().fill(2), 1, time.Minute}, aged{newReplica(), 2, time.Hour}}
		offload(t, b, sources...)
		for _, s := range sources {
			s.(aged).fill(20)
		}
		var order []string
		o := openArchive(t, intercept.Bucket(slowUploads(b, time.Minute), func(_ context.Context, call intercept.Call, do func() error) error {
			if isDataPut(call) {
				order = append(order, path.Base(path.Dir(call.Key)))
			}
			return do()
		})).NewOffloader(tier.OffloadOptions{Parallel: 1, Slice: 90 * time.Second})
		report, err := o.Run(t.Context(), sources)
		must(t, err)
		if got := fmt.Sprint(slices.Compact(order)); got != "[2 1 0]" || !report.More || report.Extents > 6 {
			t.Errorf("partitions went in the order %s: %+v", got, report)
		}
	})
}

func TestHurryCommitsWhatWasBegun(t *testing.T) {
	var o *tier.Offloader
	var uploads atomic.Int64
	b := onFirst(counting(buckettest.NewMemory(), &uploads, isDataPut), ".log", func() { o.Hurry() })
	o = openArchive(t, b).NewOffloader(tier.OffloadOptions{Parallel: 1})
	if report := runOnce(t, o, newReplica().fill(20)); report.Extents > 2 || int64(report.Extents) != uploads.Load() || report.Extents == 0 {
		t.Errorf("%d uploads: %+v", uploads.Load(), report)
	}
}

func TestARemovedHistoryTakesNoNewPartition(t *testing.T) {
	b := buckettest.NewMemory()
	offload(t, b, newReplica().fill(1))
	_, err := openArchive(t, b).RemoveHistory(t.Context(), "t", testTopicID, false)
	must(t, err)
	before := keysOf(t, b)
	if report := offload(t, b, aged{newReplica().fill(1), 1, 0}); !strings.Contains(report.Waiting, "removed") || !slices.Equal(keysOf(t, b), before) {
		t.Errorf("%+v left %v", report, keysOf(t, b))
	}
}
