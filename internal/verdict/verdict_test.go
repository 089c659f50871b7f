package verdict

import (
	"errors"
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/tierlog/tierlog/engine/logdir"
	"github.com/tierlog/tierlog/tier"
)

const day = 24 * time.Hour

func now() time.Time { return time.Date(2025, 6, 1, 0, 0, 0, 0, time.UTC) }

// atTheLimits is safe for a retention of one day, with nothing to spare.
func atTheLimits() Partition {
	return Partition{
		ID: tier.PartitionID{Topic: "orders", TopicID: "BBBBBBBBBBBBBBBBBBBBBA"}, Archived: true,
		LagOffsets: 5, LagBytes: 500, LagAge: new(day / 2), Retention: 7 * day, RetentionBytes: 1000,
		Groups: []Group{{Name: "billing", HasOffset: true, Timestamp: now().Add(-day).UnixMilli()}},
	}
}

func TestEachFaultChangesTheAnswer(t *testing.T) {
	some := tier.Gap{From: 0, To: 90}
	for _, c := range []struct {
		name   string
		change func(*Partition)
		answer Answer
		causes []Cause
	}{
		{"none", func(*Partition) {}, Safe, nil},
		{"pruned on purpose", func(p *Partition) { p.Pruned = &some }, Safe, nil},
		{"no limits", func(p *Partition) { p.Retention, p.RetentionBytes = -1, -1 }, Safe, nil},
		{"a group that has read all", func(p *Partition) { p.Groups[0] = Group{CaughtUp: true} }, Safe, nil},
		{"no offset, and only young records", func(p *Partition) { p.Groups[0].HasOffset = false }, Safe, nil},
		{"never archived", func(p *Partition) { p.Archived = false }, Unsafe, []Cause{NeverArchived}},
		{"a gap", func(p *Partition) { p.Gaps = []tier.Gap{some} }, Unsafe, []Cause{Gap}},
		{"diverged", func(p *Partition) { p.DivergedAt = new(int64(0)) }, Unsafe, []Cause{Diverged}},
		{"an old lag", func(p *Partition) { *p.LagAge++ }, Unsafe, []Cause{LagTooOld}},
		{"a retention that is shorter already", func(p *Partition) { p.Retention = time.Hour }, Unsafe, []Cause{LagTooOld}},
		{"retention.ms=0", func(p *Partition) { p.Retention = 0 }, Unsafe, []Cause{LagTooOld}},
		{"retention.bytes=0", func(p *Partition) { p.RetentionBytes = 0 }, Unsafe, []Cause{LagTooLarge}},
		{"a large lag", func(p *Partition) { p.LagBytes++ }, Unsafe, []Cause{LagTooLarge}},
		{"a group behind", func(p *Partition) { p.Groups[0].Timestamp-- }, Unsafe, []Cause{GroupBehind}},
		{"no leader", func(p *Partition) { p.Err = errors.New("no leader") }, Unchecked, []Cause{Unreadable}},
		{"no topic id", func(p *Partition) { p.ID.TopicID = logdir.NoTopicID }, Unchecked, []Cause{NoTopicID}},
		{"older offsets", func(p *Partition) { p.BeforeArchive = &some }, Unchecked, []Cause{BeforeArchive}},
		{"a lag without a timestamp", func(p *Partition) { p.LagAge = nil }, Unchecked, []Cause{LagAgeUnknown}},
		{"a group without a timestamp", func(p *Partition) { p.Groups[0].Timestamp = -1 }, Unchecked, []Cause{GroupAgeUnknown}},
		{"no offset, and old records", func(p *Partition) { p.Groups[0] = Group{Timestamp: 1} }, Unchecked, []Cause{GroupWithoutOffset}},
		{"unsafe and unchecked", func(p *Partition) { p.Gaps, p.LagAge = []tier.Gap{some}, nil }, Unsafe, []Cause{Gap, LagAgeUnknown}},
	} {
		changed := atTheLimits()
		c.change(&changed)
		v := Decide([]Partition{atTheLimits(), changed}, nil, day, now())
		var causes []Cause
		for _, reason := range v.Reasons {
			causes = append(causes, reason.Cause)
		}
		if v.Answer != c.answer || !slices.Equal(causes, c.causes) {
			t.Errorf("%s: %s for causes %v, want %s for %v", c.name, v.Answer, causes, c.answer, c.causes)
		}
	}
}

func TestAFailedListingOrNoPartitionIsUnchecked(t *testing.T) {
	for name, v := range map[string]Verdict{
		"a failed listing": Decide([]Partition{atTheLimits()}, []error{errors.New("denied")}, day, now()),
		"no partition":     Decide(nil, nil, day, now()),
	} {
		if v.Answer != Unchecked {
			t.Errorf("%s: %s", name, v.Answer)
		}
	}
}

func TestEvidenceCountsOnlyWhatWasShown(t *testing.T) {
	unreadable := Partition{ID: tier.PartitionID{Topic: "payments"}, Archived: true, Err: errors.New("no leader")}
	got := Decide([]Partition{atTheLimits(), atTheLimits(), unreadable}, nil, day, now()).Evidence
	want := Evidence{Topics: 2, Partitions: 3, Covered: 2, LagSeconds: 43200, Groups: 1, GroupSeconds: 86400}
	if got != want {
		t.Errorf("the evidence is %+v, want %+v", got, want)
	}
}

func TestOnlyAPruneExplainsOffsetsBelowTheArchive(t *testing.T) {
	for _, c := range []struct {
		logStart, prunedBelow int64
		pruned, unexplained   *tier.Gap
	}{
		{90, 0, nil, nil},
		{95, 90, nil, nil},
		{0, 0, nil, &tier.Gap{From: 0, To: 90}},
		{10, 90, &tier.Gap{From: 10, To: 90}, nil},
		{10, 50, &tier.Gap{From: 10, To: 50}, &tier.Gap{From: 50, To: 90}},
	} {
		pruned, unexplained := BelowArchive(c.logStart, c.prunedBelow, 90)
		if !reflect.DeepEqual(pruned, c.pruned) || !reflect.DeepEqual(unexplained, c.unexplained) {
			t.Errorf("log start %d, pruned below %d: pruned %v and unexplained %v", c.logStart, c.prunedBelow, pruned, unexplained)
		}
	}
}
