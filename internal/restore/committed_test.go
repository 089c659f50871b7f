package restore

import (
	"fmt"
	"strings"
	"testing"

	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/tier"
)

func (l lost) recordsPlan(choice Choice) *Plan {
	l.Helper()
	plan, err := makePlan(l.Context(), l.archive, "t", choice, &Producer{})
	l.ok(err)
	return plan
}

func (l lost) end(producer int64, outcome record.Marker) lost {
	_, err := l.log.AppendBatches(l.Context(), record.AppendMarker(nil, outcome, 1000, record.BatchOptions{Producer: &record.Producer{ID: producer}}))
	l.ok(err)
	return l
}

func (l lost) committed(plan *Plan, from int64) (offsets []int64, err error) {
	reader, err := plan.openCommitted(l.Context(), l.archive, plan.Partitions[0])
	l.ok(err)
	err = reader.each(l.Context(), from, func(r *record.Record, _ record.Codec) error {
		offsets = append(offsets, r.Offset)
		return nil
	})
	return offsets, err
}

// commits checks the offsets of the plan's records, and that a run can go on after any of them.
func (l lost) commits(plan *Plan, want string) {
	l.Helper()
	all, err := l.committed(plan, 0)
	l.ok(err)
	if got := fmt.Sprint(all); got != want {
		l.Errorf("%s, want %s", got, want)
	}
	for i, offset := range all {
		if rest, err := l.committed(plan, offset+1); err != nil || fmt.Sprint(rest) != fmt.Sprint(all[i+1:]) {
			l.Errorf("after offset %d: %v, %v", offset, rest, err)
		}
	}
}

func TestOnlyCommittedRecordsAreProduced(t *testing.T) {
	l := newLost(t).write(7, 8).end(7, record.Abort).end(8, record.Commit).write(7, 8, 0).end(7, record.Commit).offload()
	whole := l.recordsPlan(Choice{})
	const want = "[5 6 7 8 9 12 13 14 15 16 22 23 24 25 26]"
	l.commits(whole, want)
	l.commits(l.recordsPlan(Choice{FromOffset: new(int64(8)), UntilOffset: new(int64(14))}), "[8 9 12 13]")
	l.commits(l.recordsPlan(Choice{FromTime: new(int64(1016)), UntilTime: new(int64(1023))}), "[16 22]")

	l.end(8, record.Commit).offload()
	l.commits(whole, want)
	l.commits(l.recordsPlan(Choice{FromOffset: new(int64(20))}), "[20 21 22 23 24 25 26]")
}

func TestTheRecordsOfAPlanHoldWhileTheArchiveMovesOn(t *testing.T) {
	l := newLost(t).write(0, 7).offload().write(0, 7).end(7, record.Commit)
	l.ok(l.log.DeleteBefore(t.Context(), 15))
	l.offload()
	plan := l.recordsPlan(Choice{AllowGaps: true, UntilOffset: new(int64(17))})
	const want = "[0 1 2 3 4 15 16]" // without the records that the gap puts in doubt
	l.commits(plan, want)

	// Another replica fills the gap, and then wins an unclean election that takes the commit marker.
	other := l.replica().write(0, 7, 0, 7).end(7, record.Commit).offload()
	l.commits(plan, want)
	reader, err := plan.openCommitted(t.Context(), l.archive, plan.Partitions[0])
	l.ok(err)
	l.ok(other.log.Truncate(t.Context(), 20))
	l.ok(other.log.BeginEpoch(t.Context(), 1))
	other.end(7, record.Abort).offload()
	l.commits(plan, want)
	l.ok(reader.source.Refresh(t.Context()))
	if err := reader.checkHistory(t.Context()); err == nil {
		t.Error("a reader from before the election does not notice it")
	}

	_, err = l.archive.Prune(t.Context(), tier.PartitionID{Topic: "t", TopicID: lostID}, tier.PruneOptions{BeforeOffset: 10})
	l.ok(err)
	if _, err := l.committed(plan, 0); err == nil || !strings.Contains(err.Error(), "pruned") {
		t.Errorf("after a prune: %v", err)
	}
}

func TestSequenceNumbersWrapAsInKafka(t *testing.T) {
	var b batcher
	var c chunk
	b.add(&record.Record{}, record.None, maxBatchBytes)
	if err := b.flush(&c, &Producer{}, checkpoint{Records: 1<<31 + 6}); err != nil || c.batch.BaseSequence() != 5 {
		t.Errorf("the record at offset 2^31+5 has sequence number %d: %v", c.batch.BaseSequence(), err)
	}
}
