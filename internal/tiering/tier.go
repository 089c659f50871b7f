package tiering

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/internal/cluster"
	"github.com/tierlog/tierlog/internal/human"
	"github.com/tierlog/tierlog/internal/pause"
	"github.com/tierlog/tierlog/internal/status"
	"github.com/tierlog/tierlog/internal/topicpattern"
	"github.com/tierlog/tierlog/tier"
)

// settleTime lets every broker apply a new retention.ms, and every proxy read a new policy, before the first trim.
const settleTime = 2 * time.Second

// check is status --check-retention for the chosen topics.
type check struct {
	live map[string]*cluster.Topic
	// reasons are by topic. Those under "" are about all.
	reasons    map[string][]status.Reason
	partitions []*status.Partition
}

func (c Command) check(ctx context.Context, filter topicpattern.Filter, topic string, retention time.Duration) (check, error) {
	report, err := status.Check(ctx, status.Options{Archive: c.Archive, Client: c.Client, Filter: filter, Topic: topic, Retention: retention, Warn: c.Warn})
	if err != nil {
		return check{}, err
	}
	found := check{live: map[string]*cluster.Topic{}, reasons: map[string][]status.Reason{}}
	topicOf := map[string]string{}
	for _, p := range report.Partitions {
		if p.Live != nil {
			found.live[p.Topic], found.partitions, topicOf[p.String()] = p.Live, append(found.partitions, p), p.Topic
		}
	}
	for _, reason := range report.Retention.Reasons {
		topic := topicOf[reason.Partition]
		found.reasons[topic] = append(found.reasons[topic], reason)
	}
	if len(found.live) == 0 {
		return found, errors.New("no topic on the cluster matches --topics, or this user lacks DESCRIBE on it")
	}
	return found, nil
}

// groupReasons say why a group of the topic may lose records, unless that is allowed.
func (c Command) groupReasons(found check, topic string) (reasons []string) {
	for _, reason := range slices.Concat(found.reasons[""], found.reasons[topic]) {
		if !c.AllowLaggingGroups && (reason.Group != "" || reason.Partition == "") {
			reasons = append(reasons, reason.Message+"; or have it read through a proxy, and use --allow-lagging-groups")
		}
	}
	return reasons
}

// Tier makes the chosen topics tiered, or gives them another local retention.
func (c Command) Tier(ctx context.Context) (Report, error) {
	report := Report{DryRun: c.DryRun, Topics: []*TopicReport{}}
	// Policies that are lost are made again here. Damaged ones fail the write.
	old, err := Policies(ctx, c.Archive)
	policies := map[string]tier.TieringPolicy{}
	if errors.Is(err, record.ErrCorrupt) {
		old, err = c.recoverPolicies(ctx)
		maps.Copy(policies, old)
	}
	if err != nil {
		return report, err
	}
	found, err := c.check(ctx, c.Filter, "", c.LocalRetention)
	if err != nil {
		return report, err
	}
	for _, name := range slices.Sorted(maps.Keys(policies)) {
		if found.live[name] == nil {
			report.Topics = append(report.Topics, &TopicReport{Topic: name, TopicID: old[name].TopicID, Action: Listed,
				Problems: []string{"its policy was lost, so it is served but not trimmed: run tierlog tier for it again, or --undo"}})
		}
	}
	for _, name := range slices.Sorted(maps.Keys(found.live)) {
		r, policy := c.decide(found, name, old[name])
		report.Topics = append(report.Topics, r)
		if r.Action == Tiered && c.DryRun {
			if err := c.Client.CheckSetRetention(ctx, name, new(unlimited)); err != nil {
				r.fail(Failed, fmt.Errorf("setting retention.ms: %w", err))
			}
		}
		if r.Action == Tiered || r.Action == Changed {
			policies[name] = policy
		}
	}
	if c.DryRun || len(policies) == 0 {
		return report, nil
	}
	// The policy comes first: it has the setting that is about to be replaced.
	if err := c.Archive.UpdateTieringPolicies(ctx, func(stored map[string]tier.TieringPolicy) { maps.Copy(stored, policies) }); err != nil {
		return Report{}, err
	}
	return report, c.turnRetentionOff(ctx, report, old)
}

// decide returns what to do with a topic, and its new policy. old is zero if it has none.
func (c Command) decide(found check, name string, old tier.TieringPolicy) (*TopicReport, tier.TieringPolicy) {
	live := found.live[name]
	r := &TopicReport{Topic: name, TopicID: live.TopicID, Action: Tiered, LocalRetentionSeconds: c.LocalRetention.Seconds()}
	policy, known := old, old.TopicID == live.TopicID
	if !known || live.Effective[retentionMs] != unlimited {
		_, overridden := live.Configs[retentionMs]
		policy = tier.TieringPolicy{TopicID: live.TopicID, RetentionMs: live.Effective[retentionMs], Overridden: overridden}
	}
	policy.LocalRetentionMs = c.LocalRetention.Milliseconds()
	if len(policy.LogStarts) > 0 {
		r.Action = Changed
		if policy.LocalRetentionMs == old.LocalRetentionMs {
			r.Action = Unchanged
		}
	}

	if why := whyNotTierable(live); why != "" {
		r.fail(Refused, errors.New(why))
		return r, policy
	}
	for _, reason := range found.reasons[name] {
		// Trimming waits for lag, and a topic that was tiered needs its retention off whatever its archive lacks.
		if reason.Group == "" && reason.Kind != "lag" && (!known || live.Err != nil) {
			r.Problems = append(r.Problems, reason.Message)
		}
	}
	if !known || old.LocalRetentionMs == 0 || policy.LocalRetentionMs < old.LocalRetentionMs {
		r.Problems = append(r.Problems, c.groupReasons(found, name)...)
	}
	if len(r.Problems) > 0 {
		r.Action = Refused
	} else if limits, _ := live.LocalRetention(); limits.Bytes >= 0 {
		r.Notes = append(r.Notes, fmt.Sprintf("retention.bytes stays at %s for each partition. It keeps the disks from filling while nothing is archived, "+
			"and what it then deletes is a gap", human.Size(limits.Bytes)))
	}
	return r, policy
}

// turnRetentionOff finishes the topics that the report has as Tiered, whose policies are stored.
func (c Command) turnRetentionOff(ctx context.Context, report Report, old map[string]tier.TieringPolicy) error {
	var names, refused []string
	for _, r := range report.Topics {
		if r.Action != Tiered {
			continue
		}
		if err := c.Client.SetRetention(ctx, r.Topic, new(unlimited)); err == nil {
			names = append(names, r.Topic)
		} else {
			r.fail(Failed, fmt.Errorf("setting retention.ms: %w", err))
			if refusal, answered := errors.AsType[*kerr.Error](err); answered && !refusal.Retriable {
				refused = append(refused, r.Topic)
			}
		}
	}
	if len(names)+len(refused) == 0 {
		return nil
	}
	pause.For(ctx, settleTime)
	state, err := c.Client.DescribeTopics(ctx, names)
	starts := map[string][]int64{}
	for _, r := range report.Topics {
		live := state.Topics[r.Topic]
		if r.Action != Tiered {
			continue
		}
		if live == nil || live.TopicID != r.TopicID || live.Effective[retentionMs] != unlimited || len(live.StartOffsets) != int(live.Partitions) {
			r.fail(Failed, errors.Join(errors.New("the cluster has not confirmed its new retention and its log starts, so nothing is trimmed: run this again"), err))
			continue
		}
		for n := range live.Partitions {
			starts[r.Topic] = append(starts[r.Topic], live.StartOffsets[n])
		}
	}
	err = c.Archive.UpdateTieringPolicies(ctx, func(stored map[string]tier.TieringPolicy) {
		for name, offsets := range starts {
			if policy, ok := stored[name]; ok && len(policy.LogStarts) == 0 {
				policy.LogStarts = offsets
				stored[name] = policy
			}
		}
		for _, name := range refused {
			delete(stored, name)
			if policy, had := old[name]; had {
				stored[name] = policy
			}
		}
	})
	if err != nil {
		return fmt.Errorf("Kafka's retention is off, and nothing is trimmed until you run this again: %w", err) //nolint:staticcheck // Kafka is a name.
	}
	return nil
}
