package tier_test

import (
	"bytes"
	"fmt"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/tierlog/tierlog/engine/logdir"
	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/tier"
	"github.com/tierlog/tierlog/tier/bucket"
	"github.com/tierlog/tierlog/tier/bucket/buckettest"
)

// withAndWithoutMetadata runs test on an archive of r. lose deletes all metadata in the second run.
func withAndWithoutMetadata(t *testing.T, r *replica, test func(t *testing.T, b bucket.Bucket, lose func())) {
	for _, lost := range []bool{false, true} {
		t.Run(fmt.Sprint("metadata lost=", lost), func(t *testing.T) {
			b := buckettest.NewMemory()
			offload(t, b, r)
			test(t, b, func() {
				if lost {
					deleteKeys(t, b, metadataKeys(t, b)...)
				}
			})
		})
	}
}

func TestAMissingLogIsAGapThatAReplicaFills(t *testing.T) {
	r := newReplica().write(1, 10).roll().mark(1, record.Commit).write(0, 9).roll().fill(1)
	withAndWithoutMetadata(t, r, func(t *testing.T, b bucket.Bucket, lose func()) {
		deleteKeys(t, b, keysEnding(t, b, ".log")[1])
		lose()
		atOnce := copyBucket(t, b)
		p := repairT(t, b, tier.RepairOptions{})
		wantRanges(t, "new gaps", p.NewGaps, 10, 20)
		if p.InDoubt != 1 {
			t.Errorf("%d transactions in doubt", p.InDoubt)
		}
		wantRuns(t, b, "gap 20-29@0")
		offload(t, b, r)
		wantRuns(t, b, "0-9@0 11-29@0")

		p = repairT(t, atOnce, tier.RepairOptions{Sources: []logdir.Source{r.clone().fill(1)}})
		wantRanges(t, "filled", p.Filled, 10, 20)
		wantRanges(t, "gaps", p.Gaps)
		wantRuns(t, atOnce, "0-9@0 11-29@0")
	})
}

func TestALogThatIsPutBackFillsItsGap(t *testing.T) {
	b := buckettest.NewMemory()
	offload(t, b, newReplica().write(1, 10).roll().mark(1, record.Commit).write(0, 9).roll().fill(1))
	key := keysEnding(t, b, ".log")[1]
	saved := readObject(t, b, key)
	deleteKeys(t, b, key)
	repairT(t, b, tier.RepairOptions{})
	writeObject(t, b, key, saved)
	wantRanges(t, "recovered", repairT(t, b, tier.RepairOptions{}).Recovered, 10, 20)
	wantRuns(t, b, "0-9@0 11-29@0")
}

func TestADamagedLogGivesItsSoundBatches(t *testing.T) {
	r := newReplica().fill(1).write(0, 3).write(0, 3).write(0, 4).roll().fill(1)
	size := len(r.segments[1][0])
	for name, c := range map[string]struct {
		damage func(data []byte) []byte
		want   string
	}{
		"a record":    {func(d []byte) []byte { d[2*size-3] ^= 1; return d }, "0-12@0 gap 16-29@0"},
		"cut short":   {func(d []byte) []byte { return d[:2*size+20] }, "0-15@0 gap 20-29@0"},
		"a length":    {func(d []byte) []byte { d[size+8] = 0x7f; return d }, "0-12@0 gap 20-29@0"},
		"an offset":   {func(d []byte) []byte { d[size+3] = 1; return d }, "0-12@0 gap 16-29@0"},
		"emptied":     {func([]byte) []byte { return nil }, "0-9@0 gap 20-29@0"},
		"overwritten": {func(d []byte) []byte { return bytes.Repeat([]byte("x"), len(d)) }, "0-9@0 gap 20-29@0"},
	} {
		t.Run(name, func(t *testing.T) {
			withAndWithoutMetadata(t, r, func(t *testing.T, b bucket.Bucket, lose func()) {
				key := keysEnding(t, b, ".log")[1]
				damaged := c.damage(readObject(t, b, key))
				writeObject(t, b, key, damaged)
				lose()
				p := repairT(t, b, tier.RepairOptions{Deep: true})
				wantRuns(t, b, c.want)
				i := slices.IndexFunc(p.Findings, func(f tier.RepairFinding) bool { return f.Key == key })
				if i < 0 || len(p.NewGaps) != 1 || !bytes.Equal(readObject(t, b, p.Findings[i].KeptAs), damaged) {
					t.Errorf("got %+v", p)
				}
				offload(t, b, r)
				wantRuns(t, b, "0-29@0")
			})
		})
	}
}

func TestOnlyAHoleAfterACompactedObjectIsAssumedToBeCompaction(t *testing.T) {
	b, r := buckettest.NewMemory(), newReplica().fill(5)
	r.drop(func(b record.Batch) bool { return slices.Contains([]int64{0, 10, 15}, b.BaseOffset()) }).state.CleanedTo = 20
	offload(t, b, r)
	deleteKeys(t, b, append(metadataKeys(t, b), keysEnding(t, b, ".log")[2])...)
	p := repairT(t, b, tier.RepairOptions{})
	wantRanges(t, "assumed", p.Assumed, 10, 20)
	wantRanges(t, "gaps", p.NewGaps, 30, 40)
	wantRuns(t, b, "5-9@0 20-29@0 gap 40-49@0")
}

func TestRepairAdoptsWhatARolledBackManifestLacks(t *testing.T) {
	b, r := buckettest.NewMemory(), newReplica().fill(1).write(1, 5).roll()
	offload(t, b, r)
	putBack := saveManifest(t, b)
	offload(t, b, r.mark(1, record.Abort).write(0, 4).roll().fill(1))
	offload(t, b, r.elect(1, 25).fill(1))
	putBack()
	p := repairT(t, b, tier.RepairOptions{})
	wantRanges(t, "unconfirmed", p.Unconfirmed, 15, 35)
	wantRuns(t, b, "0-9@0 16-24@0 25-34@1")
	if want := []tier.SupersededHistory{{ID: 1, Fork: 25, End: 30}}; !slices.Equal(p.Superseded, want) || !slices.Equal(infoOf(t, b).Superseded, want) {
		t.Errorf("superseded are %+v and %+v", p.Superseded, infoOf(t, b).Superseded)
	}
	offload(t, b, r.fill(1))
	wantRuns(t, b, "0-9@0 16-24@0 25-44@1")
}

func TestRepairRaisesTheFenceAboveEveryObject(t *testing.T) {
	b := buckettest.NewMemory()
	offload(t, b, newReplica().fill(1))
	key := keysEnding(t, b, ".log")[0]
	writeObject(t, b, strings.Replace(key, "0.0.", "0.41.", 1), readObject(t, b, key))
	deleteKeys(t, b, metadataKeys(t, b)...)
	repairT(t, b, tier.RepairOptions{})
	if m := readObject(t, b, path.Dir(key)+"/manifest.json"); !bytes.Contains(m, []byte(`"fence":42,`)) {
		t.Errorf("the manifest is %s", m)
	}
}

func TestRecordsOfAnUnlistedEpochGoBackIntoTheirGap(t *testing.T) {
	b, r := buckettest.NewMemory(), newReplica().fill(1)
	offload(t, b, r)
	putBack := saveManifest(t, b)
	offload(t, b, r.elect(1, 10).fill(1))
	putBack()
	offload(t, b, r.elect(2, 20).fill(1).expire(20))
	wantRuns(t, b, "0-9@0 gap 20-29@2")
	repairT(t, b, tier.RepairOptions{})
	if p := offload(t, b, r.fill(1)); p.Superseded {
		t.Error("the next pass saw an election")
	}
	wantRuns(t, b, "0-9@0 10-19@1 20-39@2")
}

func TestWhatAReplicaHasBeyondALostHistorysEndsIsReported(t *testing.T) {
	b, r := buckettest.NewMemory(), newReplica().write(1, 10).roll().write(1, 4).mark(1, record.Abort).write(0, 5).roll().fill(1)
	offload(t, b, r)
	logs := keysEnding(t, b, ".log")
	deleteKeys(t, b, append(metadataKeys(t, b), logs[0], logs[2])...)
	opts := tier.RepairOptions{Sources: []logdir.Source{r}}
	p := repairT(t, b, opts)
	wantRanges(t, "before the start", p.BeforeStart, 0, 10)
	wantRanges(t, "after the end", p.AfterEnd, 20, 30)
	wantRuns(t, b, "15-19@0")
	opts.FillStart = true
	wantRanges(t, "filled", repairT(t, b, opts).Filled, 0, 10)
	offload(t, b, r)
	if got := runs(t, openPartition(t, b, "t"), record.ReadUncommitted); got != "0-13@0 15-29@0" {
		t.Errorf("uncommitted, the archive reads as %q", got)
	}
	wantRuns(t, b, "15-29@0")

	pruneT(t, b, tier.PruneOptions{BeforeOffset: 20})
	deleteKeys(t, b, metadataKeys(t, b)...)
	repairT(t, b, opts)
	wantRuns(t, b, "20-29@0")
}

func TestAnotherPartitionsLogDoesNotStandInForALostOne(t *testing.T) {
	b, other := buckettest.NewMemory(), buckettest.NewMemory()
	offload(t, b, newReplica().fill(3))
	offload(t, other, newReplica().fill(1).write(0, 10).roll())
	deleteKeys(t, b, keysEnding(t, b, ".log")[1])
	key := keysEnding(t, other, ".log")[1]
	writeObject(t, b, key, readObject(t, other, key))
	wantRanges(t, "gaps", repairT(t, b, tier.RepairOptions{}).NewGaps, 10, 20)
}

func TestRepairDoesNotHideAForkFromTheNextPass(t *testing.T) {
	b, loser := buckettest.NewMemory(), newReplica().fill(1)
	offload(t, b, loser)
	putBack := saveManifest(t, b)
	winner := loser.clone().elect(1, 5).write(0, 5).roll().fill(2)
	offload(t, b, winner)
	putBack()
	offload(t, b, winner.clone().expire(20)) // to it, epoch 1 begins at 20
	repairT(t, b, tier.RepairOptions{})
	offload(t, b, winner.fill(1))
	wantRuns(t, b, "0-4@0 5-39@1")
}

func TestRepairFillsAGapAfterRecordsOfAnUnlistedEpoch(t *testing.T) {
	b, r := buckettest.NewMemory(), newReplica().fill(1)
	offload(t, b, r)
	putBack := saveManifest(t, b)
	offload(t, b, r.elect(1, 10).fill(2))
	putBack()
	offload(t, b, r.elect(2, 30).fill(1).clone().expire(30))
	r.watermark = 20
	offload(t, b, r)
	wantRuns(t, b, "0-9@0 10-19@1 gap 30-39@2")
	repairT(t, b, tier.RepairOptions{})
	wantRuns(t, b, "0-9@0 10-29@1 30-39@2")
}
