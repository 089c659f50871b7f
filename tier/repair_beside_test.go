package tier_test

import (
	"bytes"
	"context"
	"fmt"
	"path"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tierlog/tierlog/integration/intercept"
	"github.com/tierlog/tierlog/tier"
	"github.com/tierlog/tierlog/tier/bucket"
	"github.com/tierlog/tierlog/tier/bucket/buckettest"
)

// withoutDeletes is a store on which a prune stops before it deletes a record.
func withoutDeletes(b bucket.Bucket) bucket.Bucket {
	return intercept.Bucket(b, func(_ context.Context, call intercept.Call, do func() error) error {
		if call.Op == intercept.Delete && strings.HasPrefix(call.Key, "topics/") {
			return errStoreDown
		}
		return do()
	})
}

func TestWhatWasPrunedDoesNotComeBack(t *testing.T) {
	for _, mistake := range []string{"lost", "rolled back", "rolled back under a writer"} {
		for _, finished := range []bool{false, true} {
			t.Run(fmt.Sprint(mistake, " finished=", finished), func(t *testing.T) {
				b, r := buckettest.NewMemory(), newReplica().fill(1)
				offload(t, b, r)
				putBack := saveManifest(t, b)
				offload(t, b, r.fill(3))
				pruner := withoutDeletes(b)
				if finished {
					pruner = b
				}
				if _, err := openArchive(t, pruner).Prune(t.Context(), openPartition(t, b, "t").ID(), tier.PruneOptions{BeforeOffset: 23}); (err == nil) != finished {
					t.Fatalf("the prune ended with %v", err)
				}
				putBack()
				switch mistake {
				case "lost":
					deleteKeys(t, b, metadataKeys(t, b)...)
				case "rolled back under a writer":
					offload(t, b, r)
					wantRuns(t, b, "23-39@0")
				}
				if p := repairT(t, b, tier.RepairOptions{}); len(p.Unknown)+len(p.Gaps) > 0 {
					t.Errorf("got %+v", p)
				}
				wantRuns(t, b, "23-39@0")
				offload(t, b, r.fill(1))
				wantRuns(t, b, "23-49@0")
			})
		}
	}
}

func TestARemovedHistoryDoesNotComeBack(t *testing.T) {
	for _, finished := range []bool{false, true} {
		b, r := buckettest.NewMemory(), newReplica().fill(2)
		offload(t, b, r)
		pruner := withoutDeletes(b)
		if finished {
			pruner = b
		}
		if _, err := openArchive(t, pruner).RemoveHistory(t.Context(), "t", testTopicID, false); (err == nil) != finished {
			t.Fatalf("the removal ended with %v", err)
		}
		deleteKeys(t, b, metadataKeys(t, b)...)
		report, err := tryRepair(t, b, tier.RepairOptions{})
		must(t, err)
		if p := offload(t, b, r.fill(1)); !report.Partitions[0].Removed || p.Extents > 0 {
			t.Errorf("the repair reports %+v, and the next pass %+v", report, p)
		}
		_, err = openArchive(t, b).RemoveHistory(t.Context(), "t", testTopicID, false)
		if left := keysEnding(t, b, ".log"); len(left) > 0 {
			t.Errorf("another removal leaves %q: %v", left, err)
		}
	}
}

func TestRepairAdoptsPastTheEndOnlyWhenNoLeaseIsLive(t *testing.T) {
	// The writer has its lease and has uploaded a .log, and then stalls.
	for name, c := range map[string]struct {
		stall           time.Duration
		renews, adopted bool
		deferred        int
	}{
		"it commits soon":     {stall: 10 * time.Second, renews: true},
		"it renews its lease": {stall: time.Hour, renews: true, deferred: 1},
		"it seems dead":       {stall: time.Hour, adopted: true},
	} {
		synctest.Test(t, func(t *testing.T) {
			b, r := buckettest.NewMemory(), newReplica().fill(1)
			offload(t, b, r)
			resume := time.Now().Add(c.stall)
			var stalled atomic.Bool
			stalling := intercept.Bucket(b, func(_ context.Context, call intercept.Call, do func() error) error {
				if call.Op == intercept.Put && path.Ext(call.Key) == ".idx" || stalled.Load() && !c.renews {
					stalled.Store(true)
					time.Sleep(time.Until(resume))
				}
				return do()
			})
			var writer sync.WaitGroup
			writer.Go(func() {
				if _, err := attempt(t, stalling, tier.OffloadOptions{Lease: time.Minute}, r.fill(1)); err != nil {
					t.Errorf("%s: %v", name, err)
				}
			})
			synctest.Wait()
			report, err := tryRepair(t, b, tier.RepairOptions{Lease: time.Minute})
			must(t, err)
			if p := report.Partitions[0]; p.Changed != c.adopted || (len(p.Unconfirmed) > 0) != c.adopted || p.Deferred != c.deferred {
				t.Errorf("%s: got %#v", name, p)
			}
			writer.Wait()
			wantRuns(t, b, "0-19@0")
			verifyT(t, b, tier.VerifyOptions{Deep: true})
		})
	}
}

func TestAReadGoesOnAcrossARepair(t *testing.T) {
	b := eventful(t, 0)
	p := openPartition(t, b, "t")
	cursor, err := p.Read(t.Context(), 35)
	must(t, err)
	defer cursor.Close()
	_, err = cursor.Next(t.Context())
	must(t, err)
	deleteKeys(t, b, metadataKeys(t, b)...)
	repairT(t, b, tier.RepairOptions{})
	must(t, p.Refresh(t.Context()))
	if batch, err := cursor.Next(t.Context()); err != nil || batch.BaseOffset() != 37 {
		t.Errorf("got %v", err)
	}
}

func TestARunningLogOwnsItsArchiveAgainAfterARepair(t *testing.T) {
	b := buckettest.NewMemory()
	l := openLog(t, b, t.TempDir(), eager())
	appendRun(t, l, 0, "a", 40)
	must(t, l.Flush(t.Context()))
	deleteKeys(t, b, metadataKeys(t, b)...)
	repairT(t, b, tier.RepairOptions{})
	appendRun(t, l, 0, "a", 5)
	must(t, l.Flush(t.Context()))
	wantRuns(t, b, "0-44@a")
	if m := readObject(t, b, keysEnding(t, b, "manifest.json")[0]); !bytes.Contains(m, []byte(`"owner":"`)) {
		t.Errorf("the manifest is %s", m)
	}
}

func TestVerifyFindsAManifestFromBeforeAPrune(t *testing.T) {
	b := buckettest.NewMemory()
	offload(t, b, newReplica().fill(2))
	putBack := saveManifest(t, b)
	pruneT(t, b, tier.PruneOptions{BeforeOffset: 5})
	verifyT(t, b, tier.VerifyOptions{})
	putBack()
	verifyT(t, b, tier.VerifyOptions{}, keysEnding(t, b, "manifest.json")...)
	repairT(t, b, tier.RepairOptions{})
	wantRuns(t, b, "5-19@0")
}
