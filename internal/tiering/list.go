package tiering

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"github.com/tierlog/tierlog/internal/catalog"
	"github.com/tierlog/tierlog/internal/cluster"
	"github.com/tierlog/tierlog/internal/exit"
	"github.com/tierlog/tierlog/internal/human"
	"github.com/tierlog/tierlog/internal/status"
	"github.com/tierlog/tierlog/internal/topicpattern"
	"github.com/tierlog/tierlog/tier"
)

// overdueAfter is how late a trim may be before a listing warns of it.
const overdueAfter = time.Hour

// Command is the flags of tierlog tier.
type Command struct {
	Archive *tier.Archive
	Client  *cluster.Client
	Filter  topicpattern.Filter
	// LocalRetention is for Tier.
	LocalRetention time.Duration
	// AllowLaggingGroups goes ahead although a group's next records would leave the brokers.
	AllowLaggingGroups bool
	DryRun             bool
	// Warn is told of a mistyped Filter, and of late trims.
	Warn func(format string, args ...any)
}

// What the command did with a topic, or in a dry run would do.
const (
	Listed    = "listed"
	Tiered    = "tiered"
	Changed   = "changed"
	Unchanged = "unchanged"
	Undone    = "undone"
	Refused   = "refused"
	Failed    = "failed"
)

// Report is the output of tier --json.
type Report struct {
	DryRun bool           `json:"dryRun,omitempty"`
	Topics []*TopicReport `json:"topics"`
}

// TopicReport is one topic of a Report.
type TopicReport struct {
	Topic                 string  `json:"topic"`
	TopicID               string  `json:"topicId"`
	Action                string  `json:"action"`
	LocalRetentionSeconds float64 `json:"localRetentionSeconds,omitempty"`
	// Problems make the exit status 3, and Notes do not.
	Problems []string `json:"problems,omitempty"`
	Notes    []string `json:"notes,omitempty"`
	// Partitions are there if the topic was listed.
	Partitions []PartitionReport `json:"partitions,omitempty"`
}

// PartitionReport has a partition's offsets on the brokers and in the archive. Each is null if it is not known.
type PartitionReport struct {
	Partition int32             `json:"partition"`
	Local     *tier.OffsetRange `json:"local"`
	Archived  *tier.OffsetRange `json:"archived"`
	Gaps      []tier.Gap        `json:"gaps,omitempty"`
	// DeletedBelow is the offset below which a person deleted the records, which the proxy does not serve.
	DeletedBelow int64 `json:"deletedBelow,omitempty"`
}

func (r *TopicReport) fail(action string, err error) {
	r.Action, r.Problems = action, append(r.Problems, err.Error())
}

// chosen returns the policies whose topics the filter matches, and those topics on the cluster.
func (c Command) chosen(ctx context.Context) (map[string]tier.TieringPolicy, cluster.State, error) {
	policies, err := Policies(ctx, c.Archive)
	if err != nil {
		return nil, cluster.State{}, err
	}
	for _, warning := range c.Filter.Warnings(slices.Collect(maps.Keys(policies))) {
		c.Warn("among the tiered topics, %s", warning)
	}
	maps.DeleteFunc(policies, func(topic string, _ tier.TieringPolicy) bool { return !c.Filter.Matches(topic) })
	state, err := c.Client.DescribeTopics(ctx, slices.Sorted(maps.Keys(policies)))
	if err != nil {
		return nil, state, err
	}
	return policies, state, exit.OtherCluster(c.Archive.CheckCluster(ctx, state.ID), "--bootstrap-server")
}

// List reports on the tiered topics.
func (c Command) List(ctx context.Context) (Report, error) {
	report := Report{Topics: []*TopicReport{}}
	policies, state, err := c.chosen(ctx)
	if err != nil {
		return report, err
	}
	for _, name := range slices.Sorted(maps.Keys(policies)) {
		policy, live := policies[name], state.Topics[name]
		r := &TopicReport{Topic: name, TopicID: policy.TopicID, Action: Listed, LocalRetentionSeconds: localRetention(policy).Seconds()}
		report.Topics = append(report.Topics, r)
		if _, err := fault(policy, live); err != nil {
			r.fail(Listed, err)
		}
		if live != nil && live.TopicID == policy.TopicID {
			c.describePartitions(ctx, r, live)
		}
	}
	return report, ctx.Err()
}

func (c Command) describePartitions(ctx context.Context, r *TopicReport, live *cluster.Topic) {
	r.Partitions = make([]PartitionReport, live.Partitions)
	var overdue atomic.Bool
	err := catalog.ForEach(r.Partitions, func(i int, _ PartitionReport) error {
		p, id := &r.Partitions[i], tier.PartitionID{Topic: r.Topic, TopicID: r.TopicID, Partition: int32(i)}
		p.Partition = id.Partition
		if start, answered := live.StartOffsets[p.Partition]; answered {
			p.Local = &tier.OffsetRange{From: start, To: live.EndOffsets[p.Partition]}
		}
		archived, info, err := catalog.OpenWithInfo(ctx, c.Archive, id)
		if err != nil {
			return err
		}
		p.Archived, p.Gaps = &tier.OffsetRange{From: info.Start, To: info.End}, info.Gaps
		if p.Local != nil && p.Local.From > info.End {
			p.Gaps = append(p.Gaps, tier.Gap{From: info.End, To: p.Local.From})
		}
		if p.Local != nil && len(p.Gaps) == 0 && r.LocalRetentionSeconds > 0 {
			trim, err := archived.Trimmable(ctx, p.Local.From, time.Now().Add(-status.Duration(r.LocalRetentionSeconds)-overdueAfter))
			if err != nil {
				return err
			}
			overdue.CompareAndSwap(false, trim.To > p.Local.From)
		}
		state, err := c.Archive.TrimState(ctx, id)
		p.DeletedBelow = state.DeletedBelow
		return err
	})
	if err != nil {
		r.fail(Listed, err)
	}
	if overdue.Load() {
		c.Warn("%s: records are on the brokers over an hour past their time: check that a sidecar or offload runs with --bootstrap-server", r.Topic)
	}
	for _, p := range r.Partitions {
		if len(p.Gaps) > 0 {
			r.fail(Listed, fmt.Errorf("partition %d has a gap: offsets %s", p.Partition, human.Ranges(p.Gaps)))
		}
	}
}

// ServeDeleted forgets the deletions that people made in the chosen topics, so that the proxy
// serves those records again.
func (c Command) ServeDeleted(ctx context.Context) (Report, error) {
	report, err := c.List(ctx)
	report.DryRun = c.DryRun
	for _, r := range report.Topics {
		r.Action = Unchanged
		for _, p := range r.Partitions {
			if p.DeletedBelow == 0 {
				continue
			}
			r.Action, r.Notes = Changed, append(r.Notes, fmt.Sprintf("partition %d is served below offset %d again", p.Partition, p.DeletedBelow))
			if c.DryRun {
				continue
			}
			id := tier.PartitionID{Topic: r.Topic, TopicID: r.TopicID, Partition: p.Partition}
			if _, err := c.Archive.UpdateTrimState(ctx, id, func(s *tier.TrimState) { s.DeletedBelow = 0 }); err != nil {
				return report, err
			}
		}
		r.Partitions = nil
	}
	return report, err
}
