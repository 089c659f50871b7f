package status

import (
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/tierlog/tierlog/engine/logdir"
	"github.com/tierlog/tierlog/internal/catalog"
	"github.com/tierlog/tierlog/internal/cluster"
	"github.com/tierlog/tierlog/tier"
)

func TestSummaryJudgesAPartition(t *testing.T) {
	const day, noLoss = 24 * time.Hour, time.Duration(-1)
	now := time.Unix(1_800_000_000, 0)
	lag := func(p *Partition, age, sinceUpload time.Duration) {
		p.Lag.Offsets, p.Lag.Seconds, p.Archived.LastUpload = 10, new(age.Seconds()), now.Add(-sinceUpload)
	}
	live := func(policy, millis string) *cluster.Topic {
		return &cluster.Topic{Snapshot: tier.Snapshot{Effective: map[string]string{"cleanup.policy": policy, "retention.ms": millis, "retention.bytes": "-1"}}}
	}
	for _, c := range []struct {
		name   string
		change func(*Partition, *scope)
		health Health
		kinds  []ProblemKind
		left   time.Duration
	}{
		{"idle for a month", func(*Partition, *scope) {}, Healthy, nil, noLoss},
		{"first record after a quiet month", func(p *Partition, _ *scope) { lag(p, time.Minute, 30*day) }, Healthy, nil, 7*day - time.Minute},
		{"backfill", func(p *Partition, _ *scope) { lag(p, 6*day, 24*time.Second) }, Healthy, nil, day},
		{"backfill about to expire", func(p *Partition, _ *scope) { lag(p, 7*day-time.Minute, time.Second) }, Unhealthy, []ProblemKind{AtRisk}, time.Minute},
		{"stall", func(p *Partition, _ *scope) { lag(p, 2*day, 2*day) }, Unhealthy, []ProblemKind{Lagging}, 5 * day},
		{"stall past retention", func(p *Partition, _ *scope) { lag(p, 8*day, 8*day) }, Unhealthy, []ProblemKind{AtRisk, Lagging}, 0},
		{"uploads that do not keep up", func(p *Partition, _ *scope) {
			lag(p, day, time.Second)
			p.Lag.writtenBy = now.Add(-day)
		}, Unhealthy, []ProblemKind{Lagging}, 6 * day},
		{"short retention from the cluster", func(p *Partition, in *scope) {
			lag(p, time.Minute, time.Minute)
			p.Live, in.cluster = live("delete", "600000"), true
		}, Healthy, nil, 9 * time.Minute},
		{"compacted topic", func(p *Partition, in *scope) {
			lag(p, 8*day, time.Minute)
			p.Live, in.cluster = live("compact", "600000"), true
		}, Healthy, nil, noLoss},
		{"three quarters of retention.bytes in 30 minutes", func(p *Partition, _ *scope) {
			lag(p, 30*time.Minute, 30*time.Minute)
			p.Lag.Bytes, p.topic.retention = new(int64(750)), &tier.Retention{Time: -1, Bytes: 1000}
		}, Unhealthy, []ProblemKind{AtRisk}, 10 * time.Minute},
		{"unknown retention", func(p *Partition, _ *scope) {
			lag(p, time.Minute, time.Minute)
			p.topic.retention = nil
		}, Incomplete, nil, noLoss},
		{"archive alone", func(p *Partition, in *scope) { p.Lag, p.replica, in.logDirs = nil, nil, false }, Incomplete, nil, noLoss},
		{"on another broker", func(p *Partition, _ *scope) { p.Lag, p.replica = nil, nil }, Incomplete, nil, noLoss},
		{"stopped broker", func(p *Partition, _ *scope) { p.replica.State.Live = false }, Incomplete, nil, noLoss},
		{"cluster without the topic", func(p *Partition, in *scope) { p.Lag, in.cluster = nil, true }, Incomplete, nil, noLoss},
		{"pending gap", func(p *Partition, _ *scope) { p.PendingGap = &tier.Gap{To: 5} }, Unhealthy, []ProblemKind{HasGap}, noLoss},
		{"diverged", func(p *Partition, _ *scope) { p.DivergedAt = new(int64(5)) }, Unhealthy, []ProblemKind{Diverged}, noLoss},
		{"begins late", func(p *Partition, _ *scope) { p.BeforeArchive = &tier.Gap{To: 5} }, Unhealthy, []ProblemKind{BeginsLate}, noLoss},
		{"never archived", func(p *Partition, _ *scope) { p.Archived = nil }, Unhealthy, []ProblemKind{NeverArchived}, noLoss},
		{"unreadable", func(p *Partition, _ *scope) { p.Archived, p.Lag, p.err = nil, nil, errors.New("403") }, Unhealthy, []ProblemKind{Unreadable}, noLoss},
		{"unreadable log directory", func(_ *Partition, in *scope) { in.listingErrs = []error{errors.New("EIO")} }, Unhealthy, nil, noLoss},
	} {
		t.Run(c.name, func(t *testing.T) {
			p := &Partition{
				Archived: &tier.PartitionInfo{LastUpload: now.Add(-30 * day)}, Lag: &Lag{},
				replica: &catalog.Replica{State: logdir.State{Live: true}},
				topic:   archivedTopic{snapshotAt: now.Add(-30 * day), retention: &tier.Retention{Time: 7 * day, Bytes: -1}},
			}
			in := scope{logDirs: true, lagLimit: time.Hour, now: now}
			c.change(p, &in)
			s, left := summarize([]*Partition{p}, in), noLoss
			if s.FirstLoss != nil {
				left = Duration(s.FirstLoss.Seconds).Round(time.Second)
			}
			if s.Health != c.health || !slices.Equal(p.Problems, c.kinds) || left != c.left {
				t.Errorf("%s with %v and %s left, want %s with %v and %s", s.Health, p.Problems, left, c.health, c.kinds, c.left)
			}
		})
	}
}

func TestProblemsAreGroupedWorstFirst(t *testing.T) {
	var partitions []*Partition
	for number := range int32(20) {
		p := &Partition{PartitionID: tier.PartitionID{Topic: "a", Partition: number}}
		if number >= 10 {
			p.Archived = &tier.PartitionInfo{Gaps: []tier.Gap{{To: int64(number)}}}
		}
		partitions = append(partitions, p)
	}
	s := summarize(partitions, scope{})
	if len(s.Problems) != 2 || s.Problems[0].Kind != HasGap || s.Problems[0].Count != 10 || s.Problems[0].Worst[0].Partition != "a-19" || s.GapOffsets != 145 {
		t.Errorf("want ten gaps first, led by the largest, and 145 offsets in all: %+v", s)
	}
	if first := WorstFirst(partitions)[0]; first.Partition != 10 {
		t.Errorf("%s comes first, want a-10", first)
	}
}
