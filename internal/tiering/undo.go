package tiering

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/tierlog/tierlog/internal/cluster"
	"github.com/tierlog/tierlog/internal/status"
	"github.com/tierlog/tierlog/internal/topicpattern"
	"github.com/tierlog/tierlog/tier"
)

// Undo gives the chosen topics their retention back, and removes their policies.
func (c Command) Undo(ctx context.Context) (Report, error) {
	report := Report{DryRun: c.DryRun, Topics: []*TopicReport{}}
	policies, state, err := c.chosen(ctx)
	if err != nil {
		return report, err
	}
	var undone []string
	for _, name := range slices.Sorted(maps.Keys(policies)) {
		r := &TopicReport{Topic: name, TopicID: policies[name].TopicID, Action: Undone}
		report.Topics = append(report.Topics, r)
		if err := c.putRetentionBack(ctx, r, policies[name], state.Topics[name]); err != nil {
			r.fail(Failed, err)
		}
		if r.Action == Undone {
			undone = append(undone, name)
		}
	}
	if c.DryRun || len(undone) == 0 {
		return report, nil
	}
	return report, c.Archive.UpdateTieringPolicies(ctx, func(stored map[string]tier.TieringPolicy) {
		for _, name := range undone {
			delete(stored, name)
		}
	})
}

func (c Command) putRetentionBack(ctx context.Context, r *TopicReport, policy tier.TieringPolicy, live *cluster.Topic) error {
	switch {
	case live == nil, errors.Is(live.Err, kerr.UnknownTopicOrPartition), live.Err == nil && live.TopicID != policy.TopicID:
		r.Notes = append(r.Notes, "the topic that was tiered is gone, so only its policy is removed")
		return nil
	case live.Err != nil:
		return live.Err
	}
	millis := policy.RetentionMs
	changed := live.Effective[retentionMs] != unlimited
	if changed {
		millis = live.Effective[retentionMs]
	}
	var err error
	r.Problems, err = c.lossesFromUndo(ctx, live.Topic, millis)
	if len(r.Problems) > 0 || err != nil {
		r.Action = Refused
		return err
	}
	r.Notes = append(r.Notes, "retention.ms is "+millis+". What was trimmed is only in the archive, and a proxy serves it only with --also-topics")
	switch {
	case changed:
		return nil
	case c.DryRun:
		return c.Client.CheckSetRetention(ctx, live.Topic, &millis)
	case policy.Overridden:
		return c.Client.SetRetention(ctx, live.Topic, &millis)
	}
	return c.Client.SetRetention(ctx, live.Topic, nil)
}

// lossesFromUndo says which records would be lost to the archive or to a group, were a topic no
// longer tiered and had the given retention.ms.
func (c Command) lossesFromUndo(ctx context.Context, topic, millis string) (losses []string, _ error) {
	retention := time.Duration(math.MaxInt64)
	if n, err := strconv.ParseInt(millis, 10, 64); err == nil && 0 <= n && n < retention.Milliseconds() {
		retention = max(time.Duration(n)*time.Millisecond, 1)
	}
	found, err := c.check(ctx, topicpattern.Filter{}, topic, retention)
	if err != nil {
		return nil, err
	}
	losses = c.groupReasons(found, topic)
	for _, p := range found.partitions {
		switch {
		case p.Error != "":
			losses = append(losses, fmt.Sprintf("%s could not be checked: %s", p, p.Error))
		case p.Lag.Seconds != nil && status.Duration(*p.Lag.Seconds) > retention:
			losses = append(losses, fmt.Sprintf("%s has records that are not archived and are older than retention.ms=%s: let its sidecar catch up", p, millis))
		}
		for _, group := range slices.Sorted(maps.Keys(p.Live.Groups)) {
			committed, reads := p.Live.Groups[group][p.Partition]
			if reads && committed.Offset < p.Live.StartOffsets[p.Partition] && !c.AllowLaggingGroups {
				losses = append(losses, fmt.Sprintf("group %q is at offset %d of %s, which only the archive has: let it catch up, or use --allow-lagging-groups", group, committed.Offset, p))
			}
		}
	}
	return losses, nil
}
