package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/tierlog/tierlog/internal/cluster"
	"github.com/tierlog/tierlog/internal/verdict"
)

// findGroups looks up the next record of each group that reads the topic.
func (p *partitionStatus) findGroups(ctx context.Context, client *cluster.Client) error {
	if p.live.Err != nil {
		return p.live.Err
	}
	if !p.live.DeletesByRetention() {
		return nil
	}
	groups := map[string]verdict.Group{}
	for name, offsets := range p.live.Groups {
		committed, ok := offsets[p.Partition]
		groups[name] = verdict.Group{Name: name, Offset: committed.Offset, HasOffset: ok}
	}
	for name, offsets := range p.live.ShareGroups {
		offset, ok := offsets[p.Partition]
		groups[name] = verdict.Group{Name: name, Offset: offset, HasOffset: ok}
	}
	for _, name := range slices.Sorted(maps.Keys(groups)) {
		group := groups[name]
		group.Offset = max(group.Offset, p.live.StartOffsets[p.Partition])
		// A group that has read every record may still stand before a transaction's marker.
		timestamp, found, err := client.FirstRecord(ctx, p.live, p.Partition, group.Offset, false)
		if err != nil {
			return fmt.Errorf("group %q: %w", name, err)
		}
		group.Timestamp, group.CaughtUp = timestamp, !found
		p.groups = append(p.groups, group)
	}
	return nil
}

// verdictInput is what the verdict needs of a partition that the cluster has.
func (p *partitionStatus) verdictInput() verdict.Partition {
	in := verdict.Partition{
		ID: p.PartitionID, Err: p.err, Archived: p.Archived != nil, Gaps: p.gaps(),
		BeforeArchive: p.BeforeArchive, Pruned: p.pruned, DivergedAt: p.DivergedAt, Groups: p.groups,
	}
	if p.err != nil {
		return in
	}
	in.LagOffsets = p.Lag.Offsets
	if p.Lag.Seconds != nil {
		in.LagAge = new(p.Lag.age())
	}
	// A replica may be behind its leader, so the leader's average size of an offset counts too.
	if held := p.live.EndOffsets[p.Partition] - p.live.StartOffsets[p.Partition]; held > 0 {
		in.LagBytes = int64(float64(p.live.Sizes[p.Partition]) * float64(p.Lag.Offsets) / float64(held))
	}
	if p.Lag.Bytes != nil {
		in.LagBytes = max(in.LagBytes, *p.Lag.Bytes)
	}
	limits, known := p.live.LocalRetention()
	if !known {
		in.Err = errors.New("the cluster gave no cleanup.policy, retention.ms or retention.bytes for it")
	}
	in.Retention, in.RetentionBytes = limits.Time, limits.Bytes
	return in
}

// listingErrs say why the check may have missed a topic or a group.
func (c *statusCommand) listingErrs() []error {
	errs := slices.Concat(c.unreadable, c.live.GroupErrs)
	for _, topic := range c.live.Changed {
		errs = append(errs, fmt.Errorf("topic %q was made or deleted meanwhile, so run this again", topic))
	}
	return errs
}

func (c *statusCommand) checkRetention(partitions []*partitionStatus, now time.Time) *retentionReport {
	var inputs []verdict.Partition
	listingErrs := c.listingErrs()
	for _, p := range partitions {
		if p.live != nil {
			inputs = append(inputs, p.verdictInput())
		} else if p.err != nil && !p.listed { // a replica that could not say which topic id it has
			listingErrs = append(listingErrs, fmt.Errorf("%s: %w", p.PartitionID, p.err))
		}
	}
	v := verdict.Decide(inputs, listingErrs, c.retention, now)
	report := &retentionReport{
		Seconds: c.retention.Seconds(), Safe: v.Answer == verdict.Safe, Answer: v.Answer,
		Reasons: []retentionReason{}, Evidence: v.Evidence, Notes: retentionNotes(inputs, c.live.LeftOut),
	}
	for _, reason := range v.Reasons {
		report.Reasons = append(report.Reasons, newRetentionReason(reason))
	}
	return report
}
