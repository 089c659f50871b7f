package restore

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/tierlog/tierlog/cmd/internal/cluster"
	"github.com/tierlog/tierlog/tier"
)

// leaderTimeout is how long brokers that have just started get to elect leaders.
const leaderTimeout = 30 * time.Second

// GroupOptions say what Finish does about retention. With neither set, it puts
// retention back unless that would delete restored records.
type GroupOptions struct {
	KeepRetention, ApplyRetention bool
	DryRun                        bool
}

// GroupAction is what Finish does about a group in one topic.
type GroupAction string

// Only a group that is idle and has no offsets in the topic gets the saved ones.
const (
	GroupCommitted GroupAction = "committed"
	GroupActive    GroupAction = "active"
	GroupHasOffset GroupAction = "already committed"
)

// FinishReport is one topic's outcome.
type FinishReport struct {
	Topic  string        `json:"topic"`
	Groups []GroupReport `json:"groups"`
	// Retention has retention.ms and retention.bytes as they apply afterwards.
	Retention map[string]string `json:"retention,omitempty"`
	// RetentionHeld says that retention stays off, as it would delete restored records.
	RetentionHeld bool `json:"retentionHeld"`
	// CutShort says that the plan leaves out too many records older than its UntilTime.
	CutShort bool `json:"cutShort"`
	// LeavesOut says that the bucket may hold chosen records that the plan does not restore.
	LeavesOut bool `json:"leavesOut"`
	// Deleted says that Kafka has deleted restored records already, or may have.
	Deleted bool `json:"deleted"`
	// HasGaps says that some offsets or partitions were never archived.
	HasGaps bool `json:"hasGaps"`
	// UnderReplicated says that replicas are still to be added, or to catch up.
	UnderReplicated bool     `json:"underReplicated"`
	Warnings        []string `json:"warnings"`
	Err             error    `json:"-"`
	Error           string   `json:"error,omitempty"`
}

// GroupReport is one group's outcome in one topic.
type GroupReport struct {
	Group   string      `json:"group"`
	Action  GroupAction `json:"action"`
	Offsets []Commit    `json:"offsets"`
	// Existing has, with GroupHasOffset, the offsets that the group keeps, by partition.
	Existing map[int32]int64 `json:"existing,omitempty"`
}

// Commit is a saved offset, and the nearest that was restored.
type Commit struct {
	Partition int32 `json:"partition"`
	Saved     int64 `json:"saved"`
	Offset    int64 `json:"offset"`

	metadata string
}

// Finish commits the saved offsets and puts the saved retention back, for each
// topic that keep accepts and that has a plan. One that fails does not stop the
// others. It also returns the topics that keep accepts and that have no usable
// plan though they were chosen.
func Finish(ctx context.Context, client *cluster.Client, archive *tier.Archive, store Plans, keep func(topic string) bool, opts GroupOptions) ([]*FinishReport, []Skipped, error) {
	state, err := client.Describe(ctx, keep)
	if err != nil {
		return nil, nil, err
	}
	plans := map[string]*Plan{}
	var unreadable []Skipped
	for _, name := range slices.Sorted(maps.Keys(state.Topics)) {
		id := state.Topics[name].TopicID
		switch plan, err := store.Load(ctx, id); {
		case err == nil:
			if err := plan.measureGrowth(ctx, archive); err != nil {
				return nil, nil, err
			}
			plans[id] = plan
		case errors.Is(err, tier.ErrNotArchived):
		case concernsOneTopic(err):
			unreadable = append(unreadable, Skip(name, err))
		default:
			return nil, nil, err
		}
	}
	skipped, err := store.skippedEarlier(ctx, state.ID, keep, slices.Collect(maps.Values(plans)))
	if err != nil {
		return nil, nil, err
	}
	skipped = append(skipped, unreadable...)
	if len(plans) == 0 && len(skipped) == 0 {
		return nil, nil, errors.New("no matching topic of this cluster has a restore plan: run tierlog restore topics first, give the same --archive and --plan-dir here, and let --topics match the new name")
	}
	// Whatever still lacks a leader after this is refused below, by name.
	_ = settle(ctx, leaderTimeout, func() error {
		for _, live := range state.Topics {
			if plans[live.TopicID] != nil && len(live.EndOffsets) < int(live.Partitions) {
				if later, err := client.Describe(ctx, keep); err == nil {
					state = later
				}
				return kerr.LeaderNotAvailable
			}
		}
		return nil
	})
	t, err := newTarget(ctx, client, store)
	if err != nil {
		return nil, nil, err
	}
	reports := []*FinishReport{}
	for _, name := range slices.Sorted(maps.Keys(state.Topics)) {
		live := state.Topics[name]
		plan := plans[live.TopicID]
		if plan == nil {
			continue
		}
		r := &FinishReport{
			Topic: name, Groups: []GroupReport{}, Warnings: []string{},
			CutShort: plan.CutShort(), LeavesOut: plan.LeavesOut(), HasGaps: len(plan.gapWarnings()) > 0,
		}
		deletions := plan.policyWarnings(live.Effective)
		if !opts.ApplyRetention {
			deletions = append(deletions, plan.deletedSince(live)...)
		}
		r.Deleted = len(deletions) > 0
		r.Warnings = append(r.Warnings, slices.Concat(plan.omissions(), deletions)...)
		r.Err = t.finish(ctx, plan, live, opts, r)
		if r.Err != nil {
			r.Error = r.Err.Error()
		}
		reports = append(reports, r)
	}
	return reports, skipped, ctx.Err()
}

func (t *target) finish(ctx context.Context, plan *Plan, live *cluster.Topic, opts GroupOptions, r *FinishReport) error {
	if err := plan.checkInPlace(live); err != nil {
		return err
	}
	if err := settle(ctx, leaderTimeout, func() error { return t.checkFirstRecords(ctx, plan) }); err != nil {
		return err
	}
	metadata, err := t.admin.Metadata(ctx, plan.Name)
	if err = errors.Join(err, metadata.Topics.Error()); err != nil {
		return fmt.Errorf("looking up its replicas: %w", err)
	}
	lacking := plan.replicaWarnings(metadata.Topics[plan.Name].Partitions)
	r.UnderReplicated, r.Warnings = len(lacking) > 0, append(r.Warnings, lacking...)
	var errs []error
	for _, group := range plan.commits() {
		if len(live.Groups[group.Group]) > 0 {
			group.Action, group.Existing = GroupHasOffset, map[int32]int64{}
			for partition, committed := range live.Groups[group.Group] {
				group.Existing[partition] = committed.Offset
			}
		} else if err := settle(ctx, settleTimeout, func() error { return t.commit(ctx, plan.Name, &group, opts.DryRun) }); err != nil {
			errs = append(errs, fmt.Errorf("committing the offsets of group %q: %w", group.Group, err))
			continue
		}
		r.Groups = append(r.Groups, group)
		if group.Action == GroupActive {
			r.warn("%s: group %q is active and was left alone: to give it the saved offsets, stop its consumers and run this again", plan.Name, group.Group)
		}
	}
	if err := errors.Join(errs...); err != nil {
		return err
	}
	changes := r.putBack(plan, live, t.defaults, opts, time.Now())
	changes, refused, err := acceptedSettings(nil, changes, func(changes []kadm.AlterConfig) error { return t.alter(ctx, plan.Name, changes, true) })
	if err == nil && !opts.DryRun {
		err = t.alter(ctx, plan.Name, changes, false)
	}
	if err != nil {
		r.Retention = nil
		return err
	}
	for _, key := range slices.Sorted(maps.Keys(refused)) {
		r.warn("%s: %s stays %s, as the cluster refuses to put it back: %v", plan.Name, key, live.Configs[key], refused[key])
		if _, isRetention := r.Retention[key]; isRetention {
			r.Retention[key] = live.Configs[key]
		}
	}
	return nil
}

func (r *FinishReport) warn(format string, args ...any) {
	r.Warnings = append(r.Warnings, fmt.Sprintf(format, args...))
}

func (p *Plan) checkInPlace(live *cluster.Topic) error {
	for _, part := range p.Partitions {
		if end, known := live.EndOffsets[part.Partition]; !known {
			return fmt.Errorf("partition %d has no leader: start its brokers, and run this again", part.Partition)
		} else if end < part.End {
			return fmt.Errorf("its data is not in place, as partition %d ends at offset %d and the plan at %d: run tierlog restore data on every broker that has a replica, with all of them stopped", part.Partition, end, part.End)
		}
	}
	return live.Err
}

// deletedSince names the restored offsets that lie below the cluster's log start.
func (p *Plan) deletedSince(live *cluster.Topic) (warnings []string) {
	for _, part := range p.Partitions {
		if start := min(live.StartOffsets[part.Partition], part.Until); start > part.From {
			warnings = append(warnings, fmt.Sprintf("%s-%d: Kafka has already deleted the restored offsets %d to %d: to get them back, delete the topic and restore it again, and let nothing set its retention meanwhile",
				p.Name, part.Partition, part.From, start-1))
		}
	}
	return warnings
}

// checkFirstRecords tells restored partitions from those that restore data skipped
// and a producer has filled past the plan's end: their first record is later than
// any that the plan holds.
func (t *target) checkFirstRecords(ctx context.Context, plan *Plan) error {
	firsts, err := t.admin.ListOffsetsAfterMilli(ctx, 0, plan.Name)
	if err = errors.Join(err, firsts.Error()); err != nil {
		return fmt.Errorf("looking up its first records: %w", err)
	}
	for _, part := range plan.Partitions {
		first, _ := firsts.Lookup(plan.Name, part.Partition)
		closingMarker := first.Timestamp == plan.Made.UnixMilli() // of a partition that got no record
		if part.MaxTimestamp >= 0 && first.Offset < part.Until && first.Timestamp > part.MaxTimestamp && !closingMarker {
			return topicErrorf("its data is not in place, as offset %d of partition %d holds a record of %s, later than any in the plan: stop its producers, delete the topic and begin again with restore topics",
				first.Offset, part.Partition, formatMillis(first.Timestamp))
		}
	}
	return nil
}

// commits returns the saved offsets, clamped to what is restored, in order.
func (p *Plan) commits() []GroupReport {
	if p.Snapshot == nil {
		return nil
	}
	var groups []GroupReport
	for _, name := range slices.Sorted(maps.Keys(p.Snapshot.Groups)) {
		group := GroupReport{Group: name, Action: GroupCommitted}
		for _, part := range p.Partitions {
			if saved, ok := p.Snapshot.Groups[name][part.Partition]; ok {
				group.Offsets = append(group.Offsets, Commit{part.Partition, saved.Offset, min(max(saved.Offset, part.From), part.Until), saved.Metadata})
			}
		}
		if len(group.Offsets) > 0 {
			groups = append(groups, group)
		}
	}
	return groups
}

func (t *target) commit(ctx context.Context, topic string, group *GroupReport, dryRun bool) error {
	described, err := t.admin.DescribeGroups(ctx, group.Group)
	if err = errors.Join(err, described[group.Group].Err); err != nil && !errors.Is(err, kerr.GroupIDNotFound) {
		return err
	}
	if len(described[group.Group].Members) > 0 {
		group.Action = GroupActive
	}
	if group.Action == GroupActive {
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
	if err == nil {
		err = replies.Error()
	}
	// The coordinator refuses an outsider's commit while the group has members.
	if errors.Is(err, kerr.UnknownMemberID) {
		group.Action, err = GroupActive, nil
	}
	return err
}

// putBack returns the changes that undo what MakeTopics overrode. A retention that
// is no longer unlimited has been set since, and stays.
func (r *FinishReport) putBack(plan *Plan, live *cluster.Topic, defaults map[string]string, opts GroupOptions, now time.Time) (changes []kadm.AlterConfig) {
	saved := plan.savedConfigs()
	wanted, _ := strconv.Atoi(saved[minInSync])
	if has, err := strconv.Atoi(live.Configs[minInSync]); err == nil && has < wanted && wanted <= int(live.ReplicationFactor) {
		changes = append(changes, kadm.AlterConfig{Name: minInSync, Value: new(saved[minInSync])})
	}

	r.Retention = map[string]string{retentionMs: live.Effective[retentionMs], retentionBytes: live.Effective[retentionBytes]}
	final := plan.finalRetention(live.Configs, defaults)
	if opts.KeepRetention {
		return changes
	}
	if loss := plan.retentionLoss(final, now); loss != "" {
		changed := final[retentionMs] != r.Retention[retentionMs] || final[retentionBytes] != r.Retention[retentionBytes]
		r.RetentionHeld = changed && !opts.ApplyRetention
		if r.RetentionHeld {
			r.warn("%s, so retention stays unlimited until you give --apply-retention", loss)
			return changes
		}
		r.warn("%s", loss)
	}
	for _, key := range []string{retentionMs, retentionBytes} {
		if live.Configs[key] != unlimited {
			continue
		}
		r.Retention[key] = final[key]
		if value, ok := plan.retentionOverride(key); ok {
			changes = append(changes, kadm.AlterConfig{Name: key, Value: &value})
			continue
		}
		changes = append(changes, kadm.AlterConfig{Op: kadm.DeleteConfig, Name: key})
		if plan.Snapshot != nil && plan.Snapshot.Effective[key] != "" && plan.Snapshot.Effective[key] != final[key] {
			r.warn("%s follows the brokers' default for %s, which was %s and is %s here", plan.Name, key, plan.Snapshot.Effective[key], final[key])
		}
	}
	return changes
}
