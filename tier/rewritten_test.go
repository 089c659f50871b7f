package tier_test

import (
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/integration/intercept"
	"github.com/tierlog/tierlog/tier"
	"github.com/tierlog/tierlog/tier/bucket/buckettest"
)

// restoredFromSnapshot returns a replica with offsets 0 to 39, and one that went
// back to offset 20 and then took that many other batches, of two records each.
func restoredFromSnapshot(batches int) (before, after *replica) {
	before = newReplica().fill(2)
	after = before.clone()
	for range batches {
		after.write(0, 2)
	}
	after.roll().state.Live = true
	return before.fill(2), after
}

func TestRecordsWrittenAgainUnderTheSameEpochSupersedeTheArchivedOnes(t *testing.T) {
	for _, batches := range []int{5, 10, 15} { // short of the archive's end, up to it, and past it
		for _, restarted := range []bool{false, true} {
			b := buckettest.NewMemory()
			before, after := restoredFromSnapshot(batches)
			o := openArchive(t, b).NewOffloader(tier.OffloadOptions{})
			runOnce(t, o, before)
			if restarted {
				o = openArchive(t, b).NewOffloader(tier.OffloadOptions{})
			}
			source := lastWritten{after, time.Now().Add(time.Minute)}
			if report := runOnce(t, o, source); !report.Superseded || report.Records != int64(2*batches) {
				t.Errorf("%d batches: got %+v", batches, report)
			}
			if report := runOnce(t, o, source); report.Superseded || report.Extents > 0 {
				t.Errorf("%d batches: the next pass gives %+v", batches, report)
			}
			wantRuns(t, b, fmt.Sprintf("0-%d@0", 19+2*batches))
			if s := infoOf(t, b).Superseded; len(s) != 1 || s[0].Fork != 20 || s[0].End != 40 {
				t.Errorf("%d batches: the superseded histories are %+v", batches, s)
			}
		}
	}
}

func TestAStoppedCopyWithOtherRecordsIsRefused(t *testing.T) {
	b := buckettest.NewMemory()
	before, after := restoredFromSnapshot(15)
	offload(t, b, before)
	after.state.Live = false
	if _, err := attempt(t, b, tier.OffloadOptions{}, after); err == nil || !strings.Contains(err.Error(), "from offset 20 on") {
		t.Errorf("got %v", err)
	}
	wantRuns(t, b, "0-39@0")
}

func TestABatchThatTheCleanerThinnedIsNoRewrite(t *testing.T) {
	b, r := buckettest.NewMemory(), newReplica().fill(1)
	offload(t, b, r)
	kept := []record.Record{{Offset: 9, Timestamp: 1009, Value: []byte("9@0")}}
	thinned, err := new(record.Encoder).AppendSubset(nil, r.segments[0][1], kept, record.NoTimestamp)
	must(t, err)
	r.segments[0][1], r.state.Live = thinned, true
	if report := offload(t, b, r.fill(1)); report.Superseded {
		t.Errorf("got %+v", report)
	}
	wantRuns(t, b, "0-19@0")
}

func TestAWriterThatGoesOnFromItsOwnUploadReadsNoRecordsBack(t *testing.T) {
	var reads atomic.Int64
	b := counting(buckettest.NewMemory(), &reads, func(call intercept.Call) bool {
		return call.Op == intercept.Get && strings.HasSuffix(call.Key, ".log")
	})
	o, r := openArchive(t, b).NewOffloader(tier.OffloadOptions{}), newReplica()
	for range 3 {
		runOnce(t, o, r.fill(2))
	}
	if reads.Load() > 0 {
		t.Errorf("%d reads", reads.Load())
	}
}

func TestAReplicaWithRecordsOfAnOlderLeaderIsReported(t *testing.T) {
	b, r := buckettest.NewMemory(), newReplica().fill(2)
	stale := r.clone()
	offload(t, b, r.elect(4, 20).fill(2))
	if offload(t, b, stale).Diverged {
		t.Error("a replica that only lags has diverged")
	}
	if !offload(t, b, stale.fill(1)).Diverged {
		t.Error("its own offsets 20 to 29 go unreported")
	}
}

func TestNewRecordsBelowTheFloorAreReportedAndNotCalledPruned(t *testing.T) {
	b, old := buckettest.NewMemory(), newReplica().fill(2)
	offload(t, b, old)
	_, err := openArchive(t, b).Prune(t.Context(), tier.PartitionID{Topic: "t"}, tier.PruneOptions{BeforeOffset: 20})
	must(t, err)
	if offload(t, b, old).Diverged {
		t.Error("the pruned records themselves are reported")
	}

	onNewDisk := newReplica().elect(1, 0)
	for _, segments := range []int{1, 2} { // below the floor, and past it
		if !offload(t, b, onNewDisk.fill(segments)).Diverged {
			t.Errorf("with a log that ends at %d, its offsets below 20 go unreported", onNewDisk.end)
		}
	}
	wantRuns(t, b, "20-29@1")
	lineage, err := openPartition(t, b, "t").Lineage(t.Context())
	must(t, err)
	if lineage.PrunedBelow != 0 {
		t.Errorf("offsets below %d count as pruned", lineage.PrunedBelow)
	}
	if offload(t, b, onNewDisk.expire(20)).Diverged {
		t.Error("they are still reported once the broker has deleted them")
	}
}
