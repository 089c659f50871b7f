package tier_test

import (
	"context"
	"fmt"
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
	"github.com/tierlog/tierlog/tier/internal/archive"
	"github.com/tierlog/tierlog/tier/internal/manifest"
)

// saveManifest returns a function that puts the manifest of t-0 back as it is now.
func saveManifest(t *testing.T, b bucket.Bucket) (putBack func()) {
	key := keysEnding(t, b, "manifest.json")[0]
	data := readObject(t, b, key)
	return func() { writeObject(t, b, key, data) }
}

// thin leaves only the last record in the batch at offset, as the cleaner may.
func thin(t *testing.T, r *replica, offset int64) *replica {
	for _, segment := range r.segments {
		for i, batch := range segment {
			if batch.BaseOffset() != offset {
				continue
			}
			last := batch.LastOffset()
			thinned, err := record.AppendBatch(nil, []record.Record{{Timestamp: 1000 + last, Value: fmt.Appendf(nil, "%d@0", last)}}, record.BatchOptions{BaseOffset: last})
			must(t, err)
			segment[i] = thinned
		}
	}
	r.state.CleanedTo = r.end
	return r
}

func TestAnUnnamedLogGoesOnlyIfItsRecordsAreElsewhereOrPruned(t *testing.T) {
	// The manifest that is put back ends at 10, and has lost 10-19, 20-29 and 30-39.
	// then acts with a replica that holds all of them.
	for name, c := range map[string]struct {
		then func(*testing.T, bucket.Bucket, *replica)
		kept string
	}{
		"nothing else happens": {func(*testing.T, bucket.Bucket, *replica) {}, "10-19 20-29 30-39"},
		"they are archived again": {func(t *testing.T, b bucket.Bucket, r *replica) {
			offload(t, b, r)
		}, ""},
		"a replica that rolled elsewhere archives them": {func(t *testing.T, b bucket.Bucket, _ *replica) {
			offload(t, b, newReplica().write(0, 5).fill(3))
		}, "30-39"},
		"some become a gap": {func(t *testing.T, b bucket.Bucket, r *replica) {
			offload(t, b, r.expire(20))
		}, "10-19"},
		"an election replaces some": {func(t *testing.T, b bucket.Bucket, r *replica) {
			offload(t, b, r.elect(1, 25).write(0, 5).roll().fill(2))
		}, "20-29 30-39"},
		"a superseded history holds them": {func(t *testing.T, b bucket.Bucket, r *replica) {
			offload(t, b, r)
			offload(t, b, r.elect(1, 25).fill(1))
		}, ""},
		"the cleaner took a batch": {func(t *testing.T, b bucket.Bucket, r *replica) {
			r.state.CleanedTo = 40
			offload(t, b, r.drop(func(b record.Batch) bool { return b.BaseOffset() == 25 }))
		}, "20-29"},
		"the cleaner thinned a batch": {func(t *testing.T, b bucket.Bucket, r *replica) {
			offload(t, b, thin(t, r, 25))
		}, "20-29"},
		"the new copy is missing": {func(t *testing.T, b bucket.Bucket, r *replica) {
			before := keysEnding(t, b, ".log")
			offload(t, b, r)
			added := slices.DeleteFunc(keysEnding(t, b, ".log"), func(key string) bool { return slices.Contains(before, key) })
			must(t, b.Delete(t.Context(), added[1]))
		}, "20-29"},
		"the new copy is damaged": {func(t *testing.T, b bucket.Bucket, r *replica) {
			before := keysEnding(t, b, ".log")
			offload(t, b, r)
			added := slices.DeleteFunc(keysEnding(t, b, ".log"), func(key string) bool { return slices.Contains(before, key) })
			flipStored(t, b, added[2], 70)
		}, "30-39"},
		"a prune ends inside one": {func(t *testing.T, b bucket.Bucket, r *replica) {
			offload(t, b, r.expire(30))
			pruneT(t, b, tier.PruneOptions{BeforeOffset: 29})
		}, "20-29"},
		"their indexes are lost too": {func(t *testing.T, b bucket.Bucket, r *replica) {
			for _, key := range keysEnding(t, b, ".idx")[1:] {
				must(t, b.Delete(t.Context(), key))
			}
			offload(t, b, r.expire(30))
			pruneT(t, b, tier.PruneOptions{BeforeOffset: 20})
		}, "20-29"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				b, r := buckettest.NewMemory(), newReplica().fill(1)
				offload(t, b, r)
				putBack := saveManifest(t, b)
				// Garbage makes a collection raise the fence, so the lost objects have a later one.
				litter(t, b)
				pruneT(t, b, tier.PruneOptions{})
				offload(t, b, r.fill(3))
				lost := keysEnding(t, b, ".log")[1:]
				putBack()
				c.then(t, b, r)
				time.Sleep(2 * time.Hour)

				report, left := pruneT(t, b, tier.PruneOptions{}), keysOf(t, b)
				var kept, named []string
				for i, key := range lost {
					if slices.Contains(left, key) {
						kept = append(kept, fmt.Sprintf("%d-%d", 10*i+10, 10*i+19))
					}
				}
				verified, err := openArchive(t, b).Verify(t.Context(), tier.VerifyOptions{})
				must(t, err)
				for _, p := range verified.Partitions[0].Problems {
					if slices.Contains(lost, p.Key) {
						named = append(named, fmt.Sprintf("%d-%d", p.From, p.To-1))
					}
				}
				if strings.Join(kept, " ") != c.kept || !slices.Equal(named, kept) || report.KeptObjects != int64(len(kept)) {
					t.Errorf("prune kept %q and reported %d, verify named %q, want %q", kept, report.KeptObjects, named, c.kept)
				}
			})
		})
	}
}

func TestAThinnedCopyOfNamedRecordsIsCollected(t *testing.T) {
	b := buckettest.NewMemory()
	offload(t, b, newReplica())
	putBack := saveManifest(t, b)
	offload(t, b, thin(t, newReplica().fill(1), 5))
	putBack()
	offload(t, b, newReplica().fill(1))
	if report := pruneT(t, b, tier.PruneOptions{}); report.DeletedObjects != 2 || report.KeptObjects != 0 {
		t.Errorf("got %+v", report)
	}
	wantRuns(t, b, "0-9@0")
}

func TestAPrunedExtentThatEndsInsideABatchIsKeptForTheRestOfIt(t *testing.T) {
	b := buckettest.NewMemory()
	offload(t, b, newReplica().write(0, 6).roll())
	// A pass leaves this if an election moves the batches under the offset that it aims for.
	p := archive.NewStore(b, archive.Options{SingleWriter: true}).Partition(archive.ID{Topic: "t", TopicID: testTopicID})
	head, err := p.Require(t.Context(), archive.Head{})
	must(t, err)
	_, err = p.Commit(t.Context(), head, func(m *manifest.Manifest, _ manifest.PageStore) error {
		m.End, m.Extents[0].End = 4, 4
		return nil
	})
	must(t, err)
	if report := pruneT(t, b, tier.PruneOptions{BeforeOffset: 4}); report.Extents != 1 || len(keysEnding(t, b, ".log")) != 1 {
		t.Errorf("got %#v", report)
	}
}

func TestTheNewestManifestCanBePutBackAfterAPrune(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, r := buckettest.NewMemory(), newReplica().fill(1)
		offload(t, b, r)
		putBackOlder := saveManifest(t, b)
		offload(t, b, r.fill(99)) // enough for a page
		putBackNewest := saveManifest(t, b)
		putBackOlder()
		if p := verifyT(t, b, tier.VerifyOptions{}); len(p.OnlyCopies) != 99 || p.OnlyCopies[98].To != 1000 || p.OnlyCopies[0].Overdue {
			t.Errorf("objects that were just written are reported as %+v", p.OnlyCopies)
		}
		time.Sleep(2 * time.Hour)
		pruneT(t, b, tier.PruneOptions{})
		putBackNewest()
		verifyT(t, b, tier.VerifyOptions{Deep: true})
		wantRuns(t, b, "0-999@0")
	})
}

func TestTwoCollectorsNeverDeleteEachOthersCopy(t *testing.T) {
	b := buckettest.NewMemory()
	offload(t, b, newReplica())
	putBackEmpty := saveManifest(t, b)
	offload(t, b, newReplica().fill(1))
	putBackFirst := saveManifest(t, b)
	putBackEmpty()
	offload(t, b, newReplica().fill(1))
	var once sync.Once
	pruneT(t, intercept.Bucket(b, func(_ context.Context, call intercept.Call, do func() error) error {
		if call.Op == intercept.Delete && strings.HasPrefix(call.Key, "topics/") {
			once.Do(func() {
				putBackFirst()
				pruneT(t, b, tier.PruneOptions{})
			})
		}
		return do()
	}), tier.PruneOptions{})
	if logs := keysEnding(t, b, ".log"); len(logs) != 1 {
		t.Errorf("of two copies, %q are left", logs)
	}
}

func TestAnOrdinaryPruneReadsNoRecordsAndNoIndex(t *testing.T) {
	b := buckettest.NewMemory()
	offload(t, b, newReplica().fill(100))
	var reads atomic.Int64
	report := pruneT(t, counting(b, &reads, func(call intercept.Call) bool {
		return call.Op == intercept.Get && !strings.HasSuffix(call.Key, ".json")
	}), tier.PruneOptions{BeforeOffset: 905})
	if reads.Load() != 0 || len(keysEnding(t, b, ".log")) != 10 {
		t.Errorf("%d reads for %+v", reads.Load(), report)
	}
}

func TestALogArchivesAgainWhatAnOlderManifestLacks(t *testing.T) {
	b, opts := buckettest.NewMemory(), eager()
	var told []error
	opts.LocalRetention, opts.OnError = engine.Retention{}, func(err error) { told = append(told, err) }
	l := openLog(t, b, t.TempDir(), opts)
	appendRun(t, l, 0, "a", 5)
	must(t, l.Flush(t.Context()))
	putBack := saveManifest(t, b)
	for range 3 {
		appendRun(t, l, 0, "a", 5)
		must(t, l.Flush(t.Context()))
	}
	putBack()
	must(t, l.Truncate(t.Context(), 20)) // which only loads the manifest
	if l.Archived() != 5 || len(told) != 1 || !strings.Contains(told[0].Error(), "went back") {
		t.Errorf("the log takes %d offsets for archived, and said %v", l.Archived(), told)
	}
	must(t, l.Flush(t.Context()))
	wantRuns(t, b, "0-19@a")
}
