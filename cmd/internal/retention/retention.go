// Package retention applies per-topic prune rules to a whole archive.
package retention

import (
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/internal/topicpattern"
	"github.com/tierlog/tierlog/tier"
)

const parallelPartitions = 8

// Rule limits each partition of some topics. A zero limit is no limit, so a rule
// without any shields its topics from the rules after it.
type Rule struct {
	// Topics is empty for every topic.
	Topics       topicpattern.List
	OlderThan    time.Duration
	MaxBytes     int64
	BeforeOffset int64
}

// Limited says whether the rule has a limit.
func (rule Rule) Limited() bool {
	return rule.OlderThan > 0 || rule.MaxBytes > 0 || rule.BeforeOffset > 0
}

// Rules are in order of precedence.
type Rules []Rule

// Empty says that there is no rule.
func (rules Rules) Empty() bool { return len(rules) == 0 }

// For returns the first rule that matches, or one without limits.
func (rules Rules) For(topic string) Rule {
	for _, rule := range rules {
		if rule.Topics.Empty() || rule.Topics.Matches(topic) {
			return rule
		}
	}
	return Rule{}
}

// Report says what was removed.
type Report struct {
	Partitions []Partition `json:"partitions"`
	// Bytes sums the pruned extents.
	Bytes int64 `json:"bytes"`
	// Snapshots counts those removed by age.
	Snapshots int `json:"snapshots"`
}

// Partition is one partition's outcome.
type Partition struct {
	tier.PruneReport
	Error string `json:"error,omitempty"`
	Err   error  `json:"-"`
}

// Apply prunes and collects, in every history of every topic, the partitions
// that keep accepts; nil accepts all. A failure does not stop the others: the
// error joins them all, and the report holds what was done.
func Apply(ctx context.Context, archive *tier.Archive, rules Rules, keep func(topic string, partition int32) bool, dryRun bool) (Report, error) {
	topics, listErr := archive.Topics(ctx)
	if listErr != nil && !errors.Is(listErr, record.ErrCorrupt) {
		return Report{}, listErr
	}
	report, err := ApplyTo(ctx, archive, topics, rules, keep, dryRun)
	if err == nil {
		report.Snapshots, err = PruneSnapshots(ctx, archive, report.Partitions, rules, dryRun)
	}
	failures := []error{listErr, err}
	for _, p := range report.Partitions {
		if p.Err != nil {
			failures = append(failures, fmt.Errorf("%s: %w", p.PartitionID, p.Err))
		}
	}
	return report, errors.Join(failures...)
}

// ApplyTo is Apply for the given histories, less their snapshots. A partition's
// failure is in the report alone.
func ApplyTo(ctx context.Context, archive *tier.Archive, topics []tier.Topic, rules Rules, keep func(topic string, partition int32) bool, dryRun bool) (Report, error) {
	report := Report{Partitions: []Partition{}}
	for _, topic := range topics {
		for _, history := range topic.Histories {
			for _, number := range history.Partitions {
				if keep == nil || keep(topic.Name, number) {
					id := tier.PartitionID{Topic: topic.Name, TopicID: history.TopicID, Partition: number}
					report.Partitions = append(report.Partitions, Partition{PruneReport: tier.PruneReport{PartitionID: id}})
				}
			}
		}
	}
	var g errgroup.Group
	g.SetLimit(parallelPartitions)
	for i := range report.Partitions {
		g.Go(func() error {
			p := &report.Partitions[i]
			rule := rules.For(p.Topic)
			opts := tier.PruneOptions{OlderThan: rule.OlderThan, MaxBytes: rule.MaxBytes, BeforeOffset: rule.BeforeOffset, DryRun: dryRun}
			if p.PruneReport, p.Err = archive.Prune(ctx, p.PartitionID, opts); p.Err != nil {
				p.Error = p.Err.Error()
			}
			return ctx.Err()
		})
	}
	err := g.Wait()
	for _, p := range report.Partitions {
		report.Bytes += p.Bytes
	}
	return report, err
}

// PruneSnapshots applies the age rules to the snapshots of each history that
// had a partition pruned without error, and counts those that go.
func PruneSnapshots(ctx context.Context, archive *tier.Archive, pruned []Partition, rules Rules, dryRun bool) (total int, failures error) {
	done := map[tier.PartitionID]bool{}
	for _, p := range pruned {
		history, age := tier.PartitionID{Topic: p.Topic, TopicID: p.TopicID}, rules.For(p.Topic).OlderThan
		if age == 0 || p.Err != nil || done[history] {
			continue
		}
		done[history] = true
		n, err := archive.PruneSnapshots(ctx, p.Topic, p.TopicID, time.Now().Add(-age), dryRun)
		if total += n; err != nil {
			failures = errors.Join(failures, fmt.Errorf("the snapshots of topic %q: %w", p.Topic, err))
		}
	}
	return total, failures
}
