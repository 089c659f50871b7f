package tier_test

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/tier"
	"github.com/tierlog/tierlog/tier/bucket/buckettest"
)

func within(from, to int64) func(record.Batch) bool {
	return func(b record.Batch) bool { return from <= b.BaseOffset() && b.BaseOffset() < to }
}

func TestAGapIsReportedOnceAndFilledInParts(t *testing.T) {
	b, full := buckettest.NewMemory(), newReplica().fill(6)
	offload(t, b, newReplica().fill(1))
	want := []tier.Gap{{From: 10, To: 40}}
	if report := offload(t, b, full.clone().expire(40)); !slices.Equal(report.NewGaps, want) {
		t.Errorf("NewGaps = %v", report.NewGaps)
	}
	if report := offload(t, b, full.clone().expire(40)); len(report.NewGaps) != 0 || !slices.Equal(report.Gaps, want) {
		t.Errorf("again: %+v", report)
	}
	wantRuns(t, b, "0-9@0 gap 40-59@0")
	offload(t, b, newReplica().fill(3).expire(20))
	wantRuns(t, b, "0-9@0 gap 20-29@0 gap 40-59@0")
	offload(t, b, full)
	wantRuns(t, b, "0-59@0")
}

func TestAGapThatEndsInsideABatchIsFilledWithoutARepeat(t *testing.T) {
	b, trimmed := buckettest.NewMemory(), newReplica().fill(3).expire(10)
	trimmed.state.LogStart = 17
	offload(t, b, newReplica().fill(1))
	offload(t, b, trimmed)
	wantRuns(t, b, "0-9@0 gap 17-29@0")
	offload(t, b, newReplica().fill(3))
	wantRuns(t, b, "0-29@0")
}

func TestAHoleIsAGapUnlessTheCleanerExplainsIt(t *testing.T) {
	for name, c := range map[string]struct {
		prepare func(*replica)
		want    string
	}{
		"unexplained":        {func(*replica) {}, "0-14@0 gap 20-29@0"},
		"in the checkpoint":  {func(r *replica) { r.state.CleanedTo = 20 }, "0-14@0 20-29@0"},
		"cleaner is at work": {func(r *replica) { r.state.Cleaning, r.state.Live = true, true }, "0-9@0"},
	} {
		t.Run(name, func(t *testing.T) {
			b, r := buckettest.NewMemory(), newReplica().fill(3).drop(within(15, 20))
			c.prepare(r)
			offload(t, b, r)
			offload(t, b, r)
			wantRuns(t, b, c.want)
		})
	}
}

func TestATransactionCutByAGapIsInDoubtUntilItIsFilled(t *testing.T) {
	begin := func() *replica { return newReplica().write(1, 5).write(2, 5).write(3, 5).write(4, 5).roll() }
	full := begin().mark(1, record.Commit).write(5, 4).roll() // the gap: 20 to 24
	full.mark(2, record.Abort).mark(3, record.Commit).mark(5, record.Abort).write(0, 2).roll()
	b := buckettest.NewMemory()
	offload(t, b, begin())
	wantRuns(t, b, "")
	if report := offload(t, b, full.clone().expire(25)); report.InDoubt != 4 {
		t.Errorf("%d in doubt", report.InDoubt)
	}
	wantRuns(t, b, "gap 28-29@0")
	offload(t, b, full)
	wantRuns(t, b, "0-4@0 10-14@0") // producer 4 is open again, and pins the rest
	offload(t, b, full.mark(4, record.Abort).roll())
	wantRuns(t, b, "0-4@0 10-14@0 28-29@0")
	if info := infoOf(t, b); info.InDoubt != 0 || info.LastStable != 31 {
		t.Errorf("%+v", info)
	}
}

func TestATransactionWhoseMarkerTheCleanerMayHaveTakenIsInDoubt(t *testing.T) {
	begin := func() *replica { return newReplica().write(1, 5).write(2, 5).roll() }
	r := begin().mark(1, record.Abort).write(1, 4).mark(1, record.Commit).mark(2, record.Commit).roll()
	r.drop(within(0, 5)).drop(within(10, 11)).state.CleanedTo = 17
	b := buckettest.NewMemory()
	offload(t, b, begin())
	offload(t, b, r)
	// Producer 1's later commit must not revive what it aborted. Producer 2's
	// records are still on the broker, so its marker is the right one.
	wantRuns(t, b, "5-9@0 11-14@0")
	if info := infoOf(t, b); info.InDoubt != 1 || info.CleanedExtents != 1 || info.LastStable != 17 {
		t.Errorf("%+v", info)
	}
}

func TestAnArchivedTransactionWhoseMarkerWasEmptiedIsInDoubt(t *testing.T) {
	begin := func() *replica { return newReplica().write(1, 5).roll() }
	r := begin().mark(1, record.Abort).write(1, 4).mark(1, record.Commit).roll()
	emptied, err := new(record.Encoder).AppendSubset(nil, r.segments[1][0], nil, record.NoTimestamp)
	if err != nil {
		t.Fatal(err)
	}
	r.segments[1][0] = emptied
	r.drop(within(0, 5)).state.CleanedTo = 11
	b := buckettest.NewMemory()
	offload(t, b, begin())
	offload(t, b, r)
	wantRuns(t, b, "6-9@0") // the later commit must not reveal offsets 0 to 4
	if info := infoOf(t, b); info.InDoubt != 1 || info.LastStable != 11 {
		t.Errorf("%+v", info)
	}
}

func TestAnUncleanElectionKeepsBothHistories(t *testing.T) {
	common := newReplica().write(1, 5).roll().write(2, 5).write(0, 5)
	loser := common.clone().mark(1, record.Abort).mark(2, record.Abort).write(0, 3).roll().fill(1)
	winner := common.clone().elect(1, 15)
	b := buckettest.NewMemory()
	offload(t, b, loser)
	if report := offload(t, b, winner); !report.Superseded {
		t.Error("the election was not reported")
	}
	wantRuns(t, b, "") // both transactions are open again
	if report := offload(t, b, loser.fill(1)); report.Extents != 0 || !strings.Contains(report.Waiting, "epoch") {
		t.Errorf("the loser went on: %+v", report)
	}
	offload(t, b, winner.mark(1, record.Commit).mark(2, record.Commit).write(0, 1).roll())
	wantRuns(t, b, "0-14@0 17-17@1")

	if s := infoOf(t, b).Superseded; len(s) != 1 || s[0].Fork != 15 || s[0].End != 30 {
		t.Fatalf("superseded: %+v", s)
	}
	old, err := openPartition(t, b, "t").Superseded(t.Context(), 1)
	must(t, err)
	if got := runs(t, old, record.ReadCommitted); got != "10-14@0 17-29@0" {
		t.Errorf("the superseded history reads as %q", got)
	}
}

func TestAPartitionStopsWhenNeitherHistoryWins(t *testing.T) {
	early, late := newReplica().fill(1).elect(1, 10).fill(2), newReplica().fill(2).elect(1, 20).fill(1)
	for _, pair := range [][2]*replica{{early, late}, {late, early}} {
		b := buckettest.NewMemory()
		offload(t, b, pair[0])
		report, err := attempt(t, b, tier.OffloadOptions{}, pair[1].clone().fill(1))
		if err == nil || !strings.Contains(err.Error(), "neither history") || report.Extents != 0 {
			t.Errorf("%d extents, %v", report.Extents, err)
		}
	}
}

func TestAReplicaThatCopiedACompactedLogIsNoRival(t *testing.T) {
	b, copied := buckettest.NewMemory(), newReplica().fill(1).elect(1, 10).fill(3).drop(within(10, 15))
	copied.state.Epochs[1].StartOffset = 15
	offload(t, b, newReplica().fill(1).elect(1, 10).fill(2))
	offload(t, b, copied)
	wantRuns(t, b, "0-9@0 10-39@1")
}

// Retention moves the start of a replica's first epoch, so the archive first
// learns too late a start.
func TestAReplicaThatFilledAGapCarriesOn(t *testing.T) {
	b, full := buckettest.NewMemory(), newReplica().fill(2).elect(1, 20).fill(3)
	offload(t, b, newReplica().fill(1))
	trimmed := full.clone().expire(40)
	offload(t, b, trimmed)
	offload(t, b, full)
	offload(t, b, full.fill(1))
	offload(t, b, trimmed.fill(2))
	wantRuns(t, b, "0-19@0 20-69@1")
}

// A follower learns its epochs from the batches that it copies.
func TestAnEpochThatTheCleanerEmptiedIsNoUncleanElection(t *testing.T) {
	b, leader := buckettest.NewMemory(), newReplica().fill(1).elect(1, 10).fill(1)
	offload(t, b, leader)
	follower := leader.elect(2, 20).fill(1).drop(func(b record.Batch) bool { return b.LeaderEpoch() == 1 })
	follower.state.Epochs = slices.Delete(follower.state.Epochs, 1, 2)
	if offload(t, b, follower).Superseded {
		t.Error("records were set aside")
	}
	wantRuns(t, b, "0-9@0 10-19@1 20-29@2")
}

func TestAReplicaThatMissedAnEpochStillSupersedes(t *testing.T) {
	b, rival := buckettest.NewMemory(), newReplica().fill(2).elect(2, 20).fill(1)
	offload(t, b, newReplica().fill(1).elect(1, 10).fill(1))

	// Batches that cannot be read are not batches that the cleaner took.
	damaged := rival.clone()
	damaged.segments[1][0] = slices.Clone(damaged.segments[1][0])
	damaged.segments[1][0][70]++
	if _, err := attempt(t, b, tier.OffloadOptions{}, damaged); !errors.Is(err, record.ErrCorrupt) {
		t.Errorf("a damaged rival: %v", err)
	}
	offload(t, b, rival)
	wantRuns(t, b, "0-19@0 20-29@2")
}

func TestAGapThatCannotBeFilledDoesNotHoldLaterRecordsBack(t *testing.T) {
	b, r := buckettest.NewMemory(), newReplica().fill(4)
	offload(t, b, newReplica().fill(1))
	offload(t, b, r.clone().expire(30))
	r.fill(1).segments[1][1][70]++
	if _, err := attempt(t, b, tier.OffloadOptions{}, r); !errors.Is(err, record.ErrCorrupt) {
		t.Errorf("the damage was reported as %v", err)
	}
	wantRuns(t, b, "0-14@0 gap 30-49@0")
}

// The first replica of the new history had already forgotten the election.
func TestAnUncleanElectionBelowAGapIsFoundWhenItIsFilled(t *testing.T) {
	b, old := buckettest.NewMemory(), newReplica().fill(2)
	offload(t, b, old)
	full := old.clone().elect(1, 10).fill(2).elect(2, 30).fill(2)
	offload(t, b, full.clone().expire(30))
	if !offload(t, b, full).Superseded || offload(t, b, full.fill(1)).Superseded {
		t.Error("want the election reported once")
	}
	wantRuns(t, b, "0-9@0 10-29@1 30-59@2")
	replaced, err := openPartition(t, b, "t").Superseded(t.Context(), 1)
	must(t, err)
	if got, want := runs(t, replaced, record.ReadCommitted), "0-19@0 gap 30-49@2"; got != want {
		t.Errorf("the replaced history reads as %q, want %q", got, want)
	}
}

func TestATransactionLeftByAPrunedForkDoesNotPinTheStableOffset(t *testing.T) {
	common := newReplica().write(0, 5)
	winner := common.clone().elect(1, 5).write(0, 5).roll().fill(1)
	b := buckettest.NewMemory()
	offload(t, b, common.write(1, 5).roll())
	offload(t, b, winner.clone().expire(10)) // it has forgotten the election
	_, err := openArchive(t, b).Prune(t.Context(), tier.PartitionID{Topic: "t", TopicID: testTopicID}, tier.PruneOptions{BeforeOffset: 10})
	must(t, err)
	wantRuns(t, b, "")
	offload(t, b, winner.fill(1))
	wantRuns(t, b, "10-29@1")
}

func TestAnElectionThatSeemsToSplitABatchSupersedesAllOfIt(t *testing.T) {
	b, loser := buckettest.NewMemory(), newReplica().fill(1)
	offload(t, b, loser)
	// The winner's retention has deleted the start of its epoch, which now seems to be at 7.
	winner := loser.clone().elect(1, 5).write(0, 2).roll().write(0, 1).write(0, 4).roll()
	offload(t, b, winner.clone().expire(7))
	wantRuns(t, b, "0-4@0 gap 7-11@1")
	offload(t, b, loser)
	wantRuns(t, b, "0-4@0 gap 7-11@1")

	repaired := copyBucket(t, b)
	deleteKeys(t, repaired, metadataKeys(t, repaired)...)
	repairT(t, repaired, tier.RepairOptions{})
	wantRuns(t, repaired, "0-4@0 gap 7-11@1")

	offload(t, b, winner)
	wantRuns(t, b, "0-4@0 5-11@1")
}
