package restore

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/tierlog/tierlog/engine"
	"github.com/tierlog/tierlog/engine/logdir"
	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/tier"
	"github.com/tierlog/tierlog/tier/bucket"
	"github.com/tierlog/tierlog/tier/bucket/buckettest"
)

const lostID = "bG9zdC10b3BpYy1pZC0wMQ"

// lost is a topic "t" of one partition, and its archive.
type lost struct {
	*testing.T
	bucket  bucket.Bucket
	archive *tier.Archive
	log     *engine.Log
}

func newLost(t *testing.T) lost {
	b := buckettest.NewMemory()
	archive, err := tier.Open(t.Context(), b, tier.Options{CacheBytes: 1 << 20})
	l := lost{T: t, bucket: b, archive: archive}
	l.ok(err)
	t.Cleanup(func() { _ = archive.Close() })
	return l.replica()
}

// replica is another, empty copy of the partition.
func (l lost) replica() lost {
	log, err := engine.Open(l.Context(), l.TempDir(), "t", 0, engine.Options{TopicID: lostID, Sync: engine.SyncNever})
	l.ok(err)
	l.Cleanup(func() { _ = log.Close() })
	l.log = log
	return l
}

func (l lost) ok(err error) {
	l.Helper()
	if err != nil {
		l.Fatal(err)
	}
}

// write appends a batch of five records for each producer, 0 being none. A
// record's timestamp is 1000 more than its offset.
func (l lost) write(producers ...int64) lost {
	for _, producer := range producers {
		offsets, err := l.log.Offsets(l.Context())
		l.ok(err)
		records, opts := make([]record.Record, 5), record.BatchOptions{}
		for i := range records {
			records[i].Timestamp = 1000 + offsets.End + int64(i)
		}
		if producer > 0 {
			opts.Producer, opts.Transactional = &record.Producer{ID: producer}, true
		}
		batch, err := record.AppendBatch(nil, records, opts)
		l.ok(err)
		_, err = l.log.AppendBatches(l.Context(), batch)
		l.ok(err)
	}
	return l
}

func (l lost) offload() lost {
	l.ok(l.log.Sync(l.Context()))
	report, err := l.archive.Offload(l.Context(), []logdir.Source{l.log}, tier.OffloadOptions{Active: true})
	l.ok(err)
	l.ok(report.Partitions[0].Err)
	return l
}

func (l lost) plan(choice Choice) *Plan {
	l.Helper()
	plan, err := MakePlan(l.Context(), l.archive, "t", choice)
	l.ok(err)
	return plan
}

// gives checks the plan's start and batches: a batch as its base offset and any
// epoch but 0, an abort marker as "!offset".
func (l lost) gives(plan *Plan, want string) {
	l.Helper()
	got := fmt.Sprintf("from %d:", plan.Partitions[0].From)
	for batch, err := range plan.Batches(l.Context(), l.archive, plan.Partitions[0]) {
		l.ok(err)
		marker, err := batch.Marker()
		l.ok(err)
		got += fmt.Sprint(map[record.Marker]string{record.NoMarker: " ", record.Abort: " !"}[marker], batch.BaseOffset())
		if batch.LeaderEpoch() > 0 {
			got += fmt.Sprint("@", batch.LeaderEpoch())
		}
	}
	if got != want {
		l.Errorf("%q, want %q", got, want)
	}
}

func TestAChoiceBoundsTheBatches(t *testing.T) {
	l := newLost(t).write(0, 0, 7, 8, 0).offload()
	for want, choice := range map[string]Choice{
		"from 0: 0 5 10 15 20 !25 !26":      {},
		"from 7: 5 10 !15":                  {FromTime: new(int64(1007)), UntilTime: new(int64(1017))},
		"from 3: 0 5":                       {FromOffset: new(int64(3)), UntilOffset: new(int64(10))},
		"from 25:":                          {FromTime: new(int64(5000))},
		"from 0:":                           {UntilTime: new(int64(1))},
		"from 0: 0 !124":                    {UntilOffset: new(int64(5)), ResumeBeyond: new(int64(100))},
		"from 20: 20":                       {FromOffset: new(int64(20)), UntilOffset: new(int64(99))},
		"from 0: 0 5 10 15 20 !25 !26 !124": {ResumeBeyond: new(int64(100))},
	} {
		l.gives(l.plan(choice), want)
	}
}

func TestTheSnapshotShapesThePlan(t *testing.T) {
	l := newLost(t).write(0, 0).offload()
	snapshot := tier.Snapshot{
		Time: time.Now(), Topic: "t", TopicID: lostID, Partitions: 2,
		Effective: map[string]string{"cleanup.policy": "compact,delete"}, EndOffsets: map[int32]int64{0: 40, 1: 3},
	}
	l.ok(l.archive.SaveSnapshot(t.Context(), snapshot))
	if _, err := MakePlan(t.Context(), l.archive, "t", Choice{}); err == nil || !strings.Contains(err.Error(), "t-1 was never archived") {
		t.Errorf("a partition that is missing: %v", err)
	}
	l.gives(l.plan(Choice{FromTime: new(int64(1007)), ResumeBeyond: new(int64(10)), AllowGaps: true}), "from 0: 0 5 !49")
	if got := fmt.Sprint(l.plan(Choice{UntilTime: new(int64(1007)), AllowGaps: true}).warnings()); !strings.Contains(got, "no snapshot is as old") {
		t.Errorf("warnings: %s", got)
	}
}

func TestAPlanHoldsWhileTheArchiveMovesOn(t *testing.T) {
	l := newLost(t).write(0, 7).offload().write(0, 0)
	l.ok(l.log.DeleteBefore(t.Context(), 15))
	l.offload()
	if _, err := MakePlan(t.Context(), l.archive, "t", Choice{}); err == nil || !strings.Contains(err.Error(), "offsets 10 to 14") {
		t.Errorf("a gap: %v", err)
	}
	plans := Plans{l.archive}
	plan, err := plans.Store(t.Context(), l.plan(Choice{AllowGaps: true}), logdir.NoTopicID)
	l.ok(err)
	const want = "from 0: 0 15" // without the transaction that the gap puts in doubt
	l.gives(plan, want)

	// Another replica fills the gap and goes on, and then wins an unclean election.
	other := l.replica().write(0, 7, 0, 0, 0).offload()
	l.gives(plan, want)
	l.ok(other.log.Truncate(t.Context(), 15))
	l.ok(other.log.BeginEpoch(t.Context(), 1))
	other.write(0).offload()
	plan, err = plans.Store(t.Context(), l.plan(Choice{}), logdir.NoTopicID)
	l.ok(err)
	l.gives(plan, want)
	l.gives(l.plan(Choice{}), "from 0: 0 5 10 15@1 !20")
	l.gives(l.plan(Choice{Superseded: 1}), "from 0: 0 5 10 15 20 !25")

	_, err = l.archive.Prune(t.Context(), tier.PartitionID{Topic: "t", TopicID: lostID}, tier.PruneOptions{BeforeOffset: 5})
	l.ok(err)
	for _, err = range plan.Batches(t.Context(), l.archive, plan.Partitions[0]) {
		break
	}
	if err == nil || !strings.Contains(err.Error(), "pruned") {
		t.Errorf("after a prune: %v", err)
	}
	if err := plan.checkObjects(t.Context(), l.archive); !concernsOneTopic(err) || !strings.Contains(err.Error(), "pruned") {
		t.Errorf("the check after a prune: %v", err)
	}
}
