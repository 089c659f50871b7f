package restore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/tierlog/tierlog/internal/cluster"
)

// GroupAction is what Finish does about a group in one topic.
type GroupAction string

// Only a group that is idle and has no offsets in the topic gets the saved ones.
const (
	GroupCommitted GroupAction = "committed"
	GroupActive    GroupAction = "active"
	GroupHasOffset GroupAction = "already committed"
)

// GroupReport is one group's outcome in one topic.
type GroupReport struct {
	Group   string      `json:"group"`
	Action  GroupAction `json:"action"`
	Offsets []Commit    `json:"offsets"`
	// Existing has, with GroupHasOffset, the offsets that the group keeps, by partition.
	Existing map[int32]int64 `json:"existing,omitempty"`
}

// Commit is a saved offset, and the offset to commit: the nearest one in the restored range.
// After restore records it is the new offset of the first restored record at or after the saved one.
type Commit struct {
	Partition int32 `json:"partition"`
	Saved     int64 `json:"saved"`
	Offset    int64 `json:"offset"`

	metadata string
}

// commits returns the saved offsets, clamped or translated to what is restored, in order.
func (p *Plan) commits() []GroupReport {
	var groups []GroupReport
	for _, name := range slices.Sorted(maps.Keys(p.saved().Groups)) {
		group := GroupReport{Group: name, Action: GroupCommitted}
		for n, part := range p.Partitions {
			saved, ok := p.saved().Groups[name][part.Partition]
			if !ok {
				continue
			}
			offset := min(max(saved.Offset, part.From), part.Until)
			if p.produced() {
				offset = p.progress.Partitions[n].translate(saved.Offset)
			}
			group.Offsets = append(group.Offsets, Commit{part.Partition, saved.Offset, offset, saved.Metadata})
		}
		if len(group.Offsets) > 0 {
			groups = append(groups, group)
		}
	}
	return groups
}

// commitGroups goes on to the other groups if one fails.
func (t *target) commitGroups(ctx context.Context, r *FinishReport, live *cluster.Topic, dryRun bool) error {
	var errs []error
	for _, group := range r.Plan.commits() {
		var err error
		if existing := live.Groups[group.Group]; len(existing) > 0 {
			group.Action, group.Existing = GroupHasOffset, map[int32]int64{}
			for partition, committed := range existing {
				group.Existing[partition] = committed.Offset
			}
		} else {
			err = retryFor(ctx, changeTimeout, func() error { return t.commit(ctx, r.Topic, &group, dryRun) })
		}
		switch {
		case errors.Is(err, kerr.GroupAuthorizationFailed):
			err = fmt.Errorf("this user lacks the ACL READ on the group: %w", err)
		case err != nil:
			err = needsACL(err, "READ", r.Topic)
		}
		if err != nil {
			errs = append(errs, fmt.Errorf("committing the offsets of group %q: %w", group.Group, err))
			continue
		}
		r.Groups = append(r.Groups, group)
		if group.Action == GroupActive {
			r.Warnings.add("%s: group %q is active and was left alone: to give it the saved offsets, stop its consumers and run this again", r.Topic, group.Group)
		}
	}
	return errors.Join(errs...)
}

// commit commits a group's offsets, or sets its action to GroupActive.
func (t *target) commit(ctx context.Context, topic string, group *GroupReport, dryRun bool) error {
	described, err := t.admin.DescribeGroups(ctx, group.Group)
	if err := errors.Join(err, described[group.Group].Err); err != nil && !errors.Is(err, kerr.GroupIDNotFound) {
		return err
	}
	if len(described[group.Group].Members) > 0 {
		group.Action = GroupActive
		return nil
	}
	var offsets kadm.Offsets
	if dryRun {
		offsets.Add(kadm.Offset{Topic: topic, Partition: absentPartition, LeaderEpoch: -1})
		replies, err := t.admin.CommitOffsets(ctx, group.Group, offsets)
		return errors.Join(err, ignoreAbsent(replies.Error()))
	}
	for _, c := range group.Offsets {
		// An epoch of the old cluster would make a consumer think the log was truncated.
		offsets.Add(kadm.Offset{Topic: topic, Partition: c.Partition, At: c.Offset, LeaderEpoch: -1, Metadata: c.metadata})
	}
	replies, err := t.admin.CommitOffsets(ctx, group.Group, offsets)
	err = cmp.Or(err, replies.Error())
	// The coordinator refuses a commit from a non-member while the group has members.
	if errors.Is(err, kerr.UnknownMemberID) {
		group.Action, err = GroupActive, nil
	}
	return err
}
