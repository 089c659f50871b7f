package status

import (
	"errors"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tierlog/tierlog/engine/logdir"
	"github.com/tierlog/tierlog/tier"
)

const day = 24 * time.Hour

func now() time.Time { return time.Date(2025, 6, 1, 0, 0, 0, 0, time.UTC) }

// atTheLimits is safe for a retention of one day, with nothing to spare.
func atTheLimits() livePartition {
	return livePartition{
		Partition: Partition{
			PartitionID: tier.PartitionID{Topic: "orders", TopicID: "BBBBBBBBBBBBBBBBBBBBBA"}, Archived: &tier.PartitionInfo{Extents: 1}, Lag: &Lag{Offsets: 5},
			groups: []group{{name: "billing", hasOffset: true, timestamp: now().Add(-day).UnixMilli()}},
		},
		lagBytes: 500, lagAge: new(day / 2), limits: tier.Retention{Time: 7 * day, Bytes: 1000},
	}
}

func TestEachFaultChangesTheAnswer(t *testing.T) {
	some := tier.Gap{From: 0, To: 90}
	for _, c := range []struct {
		name   string
		change func(*livePartition)
		answer string
		causes []string // of each reason, its kind and words from its message
	}{
		{"none", func(*livePartition) {}, Safe, nil},
		{"pruned on purpose", func(p *livePartition) { p.pruned = &some }, Safe, nil},
		{"no limits", func(p *livePartition) { p.limits.Time, p.limits.Bytes = -1, -1 }, Safe, nil},
		{"a group that has read all", func(p *livePartition) { p.groups[0] = group{caughtUp: true} }, Safe, nil},
		{"no offset, and only young records", func(p *livePartition) { p.groups[0].hasOffset = false }, Safe, nil},
		{"never archived", func(p *livePartition) { p.Archived = nil }, Unsafe, []string{"never-archived:never archived"}},
		{"seen, but nothing uploaded", func(p *livePartition) { p.Archived.Extents = 0 }, Unsafe, []string{"never-archived:none is archived"}},
		{"no records at all", func(p *livePartition) { p.Archived.Extents, p.Lag.Offsets = 0, 0 }, Safe, nil},
		{"a gap", func(p *livePartition) { p.Archived.Gaps = []tier.Gap{some} }, Unsafe, []string{"gap:offsets 0-89"}},
		{"diverged", func(p *livePartition) { p.DivergedAt = new(int64(0)) }, Unsafe, []string{"diverged:from offset 0"}},
		{"an old lag", func(p *livePartition) { *p.lagAge++ }, Unsafe, []string{"lag:oldest unarchived record"}},
		{"a retention that is shorter already", func(p *livePartition) { p.limits.Time = time.Hour }, Unsafe, []string{"lag:oldest unarchived record"}},
		{"retention.ms=0", func(p *livePartition) { p.limits.Time = 0 }, Unsafe, []string{"lag:oldest unarchived record"}},
		{"retention.bytes=0", func(p *livePartition) { p.limits.Bytes = 0 }, Unsafe, []string{"lag:retention.bytes"}},
		{"a large lag", func(p *livePartition) { p.lagBytes++ }, Unsafe, []string{"lag:retention.bytes"}},
		{"a group behind", func(p *livePartition) { p.groups[0].timestamp-- }, Unsafe, []string{"group:is 1d old"}},
		{"no leader", func(p *livePartition) { p.err = errors.New("no leader") }, Unchecked, []string{"unchecked:no leader"}},
		{"no topic id", func(p *livePartition) { p.TopicID = logdir.NoTopicID }, Unchecked, []string{"unchecked:no topic id"}},
		{"older offsets", func(p *livePartition) { p.BeforeArchive = &some }, Unchecked, []string{"unchecked:offsets 0-89"}},
		{"a lag without a timestamp", func(p *livePartition) { p.lagAge = nil }, Unchecked, []string{"lag:unknown age"}},
		{"a group without a timestamp", func(p *livePartition) { p.groups[0].timestamp = -1 }, Unchecked, []string{"group:no timestamp"}},
		{"no offset, and old records", func(p *livePartition) { p.groups[0] = group{timestamp: 1} }, Unchecked, []string{"unchecked:no offset here"}},
		{"unsafe and unchecked", func(p *livePartition) { p.Archived.Gaps, p.lagAge = []tier.Gap{some}, nil }, Unsafe, []string{"gap:offsets 0-89", "lag:unknown age"}},
	} {
		changed := atTheLimits()
		c.change(&changed)
		v := decide([]livePartition{atTheLimits(), changed}, nil, day, now())
		matches := func(r Reason, cause string) bool {
			kind, words, _ := strings.Cut(cause, ":")
			return r.Kind == kind && strings.Contains(r.Message, words)
		}
		if v.Answer != c.answer || v.Safe != (c.answer == Safe) || !slices.EqualFunc(v.Reasons, c.causes, matches) {
			t.Errorf("%s: %s for reasons %v, want %s for %q", c.name, v.Answer, v.Reasons, c.answer, c.causes)
		}
	}
}

func TestAFailedListingOrNoPartitionIsUnchecked(t *testing.T) {
	for name, v := range map[string]*Verdict{
		"a failed listing": decide([]livePartition{atTheLimits()}, []error{errors.New("denied")}, day, now()),
		"no partition":     decide(nil, nil, day, now()),
	} {
		if v.Answer != Unchecked {
			t.Errorf("%s: %s", name, v.Answer)
		}
	}
}

func TestEvidenceCountsOnlyWhatWasShown(t *testing.T) {
	unreadable := livePartition{Partition: Partition{PartitionID: tier.PartitionID{Topic: "payments"}, Archived: &tier.PartitionInfo{}, err: errors.New("no leader")}}
	got := decide([]livePartition{atTheLimits(), atTheLimits(), unreadable}, nil, day, now()).Evidence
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
		pruned, unexplained := belowArchive(c.logStart, c.prunedBelow, 90)
		if !reflect.DeepEqual(pruned, c.pruned) || !reflect.DeepEqual(unexplained, c.unexplained) {
			t.Errorf("log start %d, pruned below %d: pruned %v and unexplained %v", c.logStart, c.prunedBelow, pruned, unexplained)
		}
	}
}
