package tier_test

import (
	"bytes"
	"context"
	"slices"
	"testing"

	"github.com/tierlog/tierlog/engine/logdir"
	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/tier"
	"github.com/tierlog/tierlog/tier/bucket/buckettest"
)

// withDeletedFiles is a replica with .log.deleted files, by base offset.
type withDeletedFiles struct {
	*replica
	files map[int64][]record.Batch
}

func (w withDeletedFiles) OpenDeletedSegments(context.Context) (map[int64]logdir.Segment, error) {
	segments := map[int64]logdir.Segment{}
	for base, batches := range w.files {
		segments[base] = memorySegment{bytes.NewReader(slices.Concat(batches...))}
	}
	return segments, nil
}

func (r *replica) files() map[int64][]record.Batch {
	files := map[int64][]record.Batch{}
	for i, base := range r.bases {
		files[base] = r.segments[i]
	}
	return files
}

func TestOnlyAnUnbrokenChainOfDeletedSegmentsIsRescued(t *testing.T) {
	// The archive has offsets 0 to 14. Retention takes 0 to 39, in segments of 10.
	inEpoch := func(epoch int32) *replica { return newReplica().elect(epoch, 0).fill(5) }
	const whole, gap = "0-49@1", "0-14@1 gap 40-49@1"
	for name, c := range map[string]struct {
		change func(files map[int64][]record.Batch)
		want   string
	}{
		"as retention leaves them":      {func(map[int64][]record.Batch) {}, whole},
		"the archived one is gone":      {func(f map[int64][]record.Batch) { delete(f, 0) }, whole},
		"the first needed is gone":      {func(f map[int64][]record.Batch) { delete(f, 0); delete(f, 10) }, gap},
		"one in the middle is gone":     {func(f map[int64][]record.Batch) { delete(f, 20) }, gap},
		"the last is gone":              {func(f map[int64][]record.Batch) { delete(f, 30) }, gap},
		"the last was truncated":        {func(f map[int64][]record.Batch) { f[30] = f[30][:1] }, gap},
		"the last goes past the start":  {func(f map[int64][]record.Batch) { f[30] = slices.Concat(f[30], f[40][:1]) }, gap},
		"a batch is missing":            {func(f map[int64][]record.Batch) { f[20] = f[20][1:] }, gap},
		"two overlap":                   {func(f map[int64][]record.Batch) { f[25] = f[20][1:] }, gap},
		"its predecessor was truncated": {func(f map[int64][]record.Batch) { f[0] = f[0][:1] }, gap},
		"one is damaged":                {func(f map[int64][]record.Batch) { f[20] = []record.Batch{f[20][0], f[20][1][:70]} }, gap},
		"an epoch falls":                {func(f map[int64][]record.Batch) { f[20] = inEpoch(0).files()[20] }, gap},
		"all are of an older epoch": {func(f map[int64][]record.Batch) {
			for base := range f {
				f[base] = inEpoch(0).files()[base]
			}
		}, gap},
		"the last is of an epoch that the replica lacks": {func(f map[int64][]record.Batch) { f[30] = inEpoch(2).files()[30] }, gap},
	} {
		t.Run(name, func(t *testing.T) {
			b, r := buckettest.NewMemory(), inEpoch(1)
			r.watermark = 15
			offload(t, b, r)
			r.watermark = -1
			files := r.files()
			c.change(files)
			report := offload(t, b, withDeletedFiles{r.expire(40), files})
			wantRuns(t, b, c.want)
			if report.Rescued != (c.want == whole) {
				t.Errorf("Rescued is %t", report.Rescued)
			}
		})
	}
}

func TestARescueFindsTheElectionsThatRetentionHasForgotten(t *testing.T) {
	for fork, want := range map[int64]string{25: "0-24@0 25-54@3", 15: "0-14@0 15-44@3"} {
		b, r := buckettest.NewMemory(), newReplica().fill(2)
		offload(t, b, r)
		r.fill(1).elect(3, fork).fill(3)
		files := r.files()
		report := offload(t, b, withDeletedFiles{r.expire(r.end), files})
		wantRuns(t, b, want)
		if report.Superseded != (fork < 20) {
			t.Errorf("a fork at %d: Superseded is %t", fork, report.Superseded)
		}
	}
}

func TestARescueKeepsTransactions(t *testing.T) {
	b, r := buckettest.NewMemory(), newReplica().write(7, 5).roll()
	offload(t, b, r)
	r.write(8, 5).mark(7, record.Commit).roll().mark(8, record.Abort).write(0, 3).roll()
	files := r.files()
	offload(t, b, withDeletedFiles{r.expire(r.end), files})
	wantRuns(t, b, "0-4@0 12-14@0")
}

func TestAFirstPassRescuesFilesThatAreRemovedOnceItHasSeenThem(t *testing.T) {
	r := newReplica().fill(3)
	files := r.files()
	r.expire(20).state.Live = true
	b := onFirst(buckettest.NewMemory(), "topic.json", func() { clear(files) })
	offload(t, b, withDeletedFiles{r, files})
	wantRuns(t, b, "0-29@0")
}

func TestADryRunReportsARescueAndWritesNothing(t *testing.T) {
	b, r := buckettest.NewMemory(), newReplica().fill(1)
	offload(t, b, r)
	files := r.fill(2).files()
	report, err := attempt(t, b, tier.OffloadOptions{DryRun: true}, withDeletedFiles{r.expire(30), files})
	must(t, err)
	if p := report.Partitions[0]; p.Records != 20 || len(p.NewGaps) > 0 {
		t.Errorf("got %+v", p)
	}
	wantRuns(t, b, "0-9@0")
}
