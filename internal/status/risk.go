package status

import (
	"context"
	"slices"
	"time"

	"github.com/tierlog/tierlog/internal/cluster"
	"github.com/tierlog/tierlog/tier"
)

// lossIsSoon is the time left below which a partition may be AtRisk.
const lossIsSoon = time.Hour

// archivedTopic is what the archive says of a partition's history.
type archivedTopic struct {
	firstSeen, snapshotAt time.Time
	// retention is the newest snapshot's, or nil if that is not known.
	retention *tier.Retention
}

func (t *archivedTopic) noteSnapshot(s tier.Snapshot) {
	t.snapshotAt = s.Time
	if retention, known := (&cluster.Topic{Snapshot: s}).LocalRetention(); known {
		t.retention = &retention
	}
}

// applyTiering takes the time limit out of a tiered topic's retention, since its snapshot
// has the retention.ms from before. If the policies cannot be read, no snapshot is trusted.
func (c *checker) applyTiering(ctx context.Context, partitions []*Partition) {
	if !slices.ContainsFunc(partitions, func(p *Partition) bool { return p.isWaiting() && p.topic.retention != nil }) {
		return
	}
	policies, err := c.Archive.TieringPolicies(ctx)
	for _, p := range partitions {
		switch policy, tiered := policies[p.Topic]; {
		case err != nil:
			p.topic.retention = nil
		case tiered && policy.TopicID == p.TopicID && p.topic.retention != nil:
			p.topic.retention = &tier.Retention{Time: -1, Bytes: p.topic.retention.Bytes}
		}
	}
}

func (p *Partition) isWaiting() bool { return p.Lag != nil && p.Lag.Offsets > 0 }

// retention prefers the cluster's word to the snapshot's. It is nil if neither is known.
func (p *Partition) retention() *tier.Retention {
	if p.Live != nil {
		if retention, known := p.Live.LocalRetention(); known {
			return &retention
		}
	}
	return p.topic.retention
}

// waited estimates how long the first unarchived record has waited. An old timestamp may be a
// backfill, and an old upload a quiet topic, so it takes both. An old file is proof by itself.
func (p *Partition) waited(now time.Time) time.Duration {
	since := p.topic.firstSeen
	if p.Archived != nil && !p.Archived.LastUpload.IsZero() {
		since = p.Archived.LastUpload
	}
	waited := now.Sub(since)
	if p.Lag.Seconds != nil {
		waited = min(waited, Duration(*p.Lag.Seconds))
	}
	if !p.Lag.writtenBy.IsZero() {
		waited = max(waited, now.Sub(p.Lag.writtenBy))
	}
	return waited
}

// risk is what retention may do to a partition's unarchived records.
type risk struct {
	// left means nothing unless limited is set.
	left                   time.Duration
	limited, soon, unknown bool
}

// risk needs a partition that isWaiting.
func (p *Partition) risk(now time.Time) risk {
	limits := p.retention()
	if limits == nil || limits.Time >= 0 && p.Lag.Seconds == nil {
		return risk{unknown: true}
	}
	var age time.Duration
	if p.Lag.Seconds != nil {
		age = Duration(*p.Lag.Seconds)
	}
	bytes := p.estimateLagBytes()
	if bytes == 0 && p.Archived != nil && p.Archived.Records > 0 { // the cluster gave no sizes
		bytes = p.Archived.Bytes / p.Archived.Records * p.Lag.Offsets
	}
	// A burst of a few seconds is no rate to project.
	left, limited := limits.TimeLeft(age, bytes, max(p.waited(now), time.Minute))
	// Without this, any lag at all would be a problem in a topic with a short retention.
	halfUsed := limits.Time >= 0 && age > limits.Time/2 || limits.Bytes >= 0 && bytes > limits.Bytes/2
	return risk{left: left, limited: limited, soon: halfUsed && left < lossIsSoon}
}
