// Package prune deletes old records from an archive according to per-topic rules, for
// the prune command and for the sidecar. It refuses settings that could widen a deletion
// by accident, and skips a topic whose rule may delete more than its author meant.
package prune

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/internal/setting"
	"github.com/tierlog/tierlog/internal/topicpattern"
	"github.com/tierlog/tierlog/tier"
)

const parallelPartitions = 8

// Options are the values of the prune command's flags.
type Options struct {
	Filter         topicpattern.Filter
	Topic, TopicID string
	// Partition applies only if it was given.
	Partition int32
	// Limits, if there are any, replace those of the config file's rules.
	Limits                       Rule
	RemoveHistory, Force, DryRun bool
}

// Job is a prune whose settings have been checked. It can be run repeatedly.
type Job struct {
	Options
	settings  *setting.Settings
	inSidecar bool
	// rules are the ones to apply: fileRules, or else Limits alone.
	rules, fileRules Rules
	overridden       []setting.Overridden

	// Run sets these on its own copy of the job. topics are the ones to prune, and
	// allTopics names every topic in the archive.
	topics    []tier.Topic
	allTopics []string
	warn      func(string)
}

// Run prunes, and deletes what unfinished uploads left. It calls warn only before it
// deletes anything. A partition's failure is in the report, and does not stop the
// others. After an error the report has what was done, or is nil if nothing was tried.
func (job Job) Run(ctx context.Context, archive *tier.Archive, warn func(string)) (*Report, error) {
	if job.RemoveHistory {
		return job.removeHistory(ctx, archive)
	}
	// An edit may have been made to protect a topic.
	if err := job.settings.CheckFileUnchanged(); err != nil {
		return nil, fmt.Errorf("nothing is pruned until tierlog is restarted with the present rules: %w", err)
	}
	job.warn = warn
	listErr := job.chooseTopics(ctx, archive)
	// Damage to some topics does not stop the others, nor a sidecar's other cleanup.
	goOn := errors.Is(listErr, record.ErrCorrupt) && (len(job.topics) > 0 || job.inSidecar)
	if listErr != nil && !goOn {
		return nil, listErr
	}
	job.warnOfReplacedRules()
	report := job.plan(ctx, archive)
	if len(report.Partitions)+len(report.Skipped) == 0 && job.given("partition") {
		return nil, fmt.Errorf("partition %d of topic %q is %w", job.Partition, job.Topic, tier.ErrNotArchived)
	}
	if err := job.prunePartitions(ctx, archive, report); err != nil {
		return report, err
	}
	var snapshotErr, probeErr error
	if !job.given("partition") { // snapshots belong to the whole topic
		report.Snapshots, snapshotErr = job.pruneSnapshots(ctx, archive, report.Partitions)
	}
	if job.Topic == "" {
		report.Probes, probeErr = archive.CollectProbes(ctx, job.DryRun)
	}
	return report, errors.Join(listErr, snapshotErr, probeErr, report.checkVersioning(ctx, archive))
}

// plan returns a report that lists the skipped topics and the partitions to prune.
func (job Job) plan(ctx context.Context, archive *tier.Archive) *Report {
	report := &Report{DryRun: job.DryRun, Partitions: []Partition{}, beforeOffset: job.Limits.BeforeOffset}
	skipReasons := job.skipReasons()
	var topics []tier.Topic
	for _, topic := range job.topics {
		if reason := skipReasons[topic.Name]; reason != "" {
			report.Skipped = append(report.Skipped, Skipped{Topic: topic.Name, Reason: reason})
			continue
		}
		topics = append(topics, topic)
		for _, history := range topic.Histories {
			for _, number := range history.Partitions {
				if !job.given("partition") || number == job.Partition {
					id := tier.PartitionID{Topic: topic.Name, TopicID: history.TopicID, Partition: number}
					report.Partitions = append(report.Partitions, Partition{PruneReport: tier.PruneReport{PartitionID: id}})
				}
			}
		}
	}
	for _, warning := range slices.Concat(job.rules.warnings(job.allTopics, names(topics)), compactionWarnings(ctx, archive, topics, job.rules)) {
		job.warn(warning)
	}
	return report
}

// prunePartitions fills in each partition's outcome. It fails only if ctx ends.
func (job Job) prunePartitions(ctx context.Context, archive *tier.Archive, report *Report) error {
	var g errgroup.Group
	g.SetLimit(parallelPartitions)
	for i := range report.Partitions {
		g.Go(func() error {
			p := &report.Partitions[i]
			rule := job.rules.ruleFor(p.Topic)
			opts := tier.PruneOptions{OlderThan: rule.OlderThan, MaxBytes: rule.MaxBytes, BeforeOffset: rule.BeforeOffset, Distrust1970: true, DryRun: job.DryRun}
			p.PruneReport, p.Err = archive.Prune(ctx, p.PartitionID, opts)
			if p.Err != nil {
				p.Error = p.Err.Error()
			}
			return ctx.Err()
		})
	}
	err := g.Wait()
	for _, p := range report.Partitions {
		report.Bytes += p.Bytes
	}
	return err
}

// pruneSnapshots applies the age limits to the snapshots of each history that had
// a partition pruned without error, and returns how many it deleted.
func (job Job) pruneSnapshots(ctx context.Context, archive *tier.Archive, pruned []Partition) (total int, failures error) {
	done := map[tier.PartitionID]bool{}
	for _, p := range pruned {
		history, age := tier.PartitionID{Topic: p.Topic, TopicID: p.TopicID}, job.rules.ruleFor(p.Topic).OlderThan
		if age == 0 || p.Err != nil || done[history] {
			continue
		}
		done[history] = true
		n, err := archive.PruneSnapshots(ctx, p.Topic, p.TopicID, time.Now().Add(-age), job.DryRun)
		total += n
		if err != nil {
			failures = errors.Join(failures, fmt.Errorf("the snapshots of topic %q: %w", p.Topic, err))
		}
	}
	return total, failures
}

// removeHistory needs Force for a history that may be the live topic's.
func (job Job) removeHistory(ctx context.Context, archive *tier.Archive) (*Report, error) {
	topic, err := archive.Topic(ctx, job.Topic)
	if err != nil && !errors.Is(err, tier.ErrNotArchived) {
		return nil, err
	}
	const risk = "and a removed topic id can never be archived again: add --force if the topic is deleted"
	switch {
	case job.Force || len(topic.Histories) == 0:
	case topic.Current == job.TopicID:
		return nil, fmt.Errorf("%s is the current history of topic %q, %s", job.TopicID, job.Topic, risk)
	case topic.Current == "" && topic.Histories[len(topic.Histories)-1].TopicID == job.TopicID:
		return nil, fmt.Errorf("%s is the newest history of topic %q and may be the live one, %s", job.TopicID, job.Topic, risk)
	}
	removed, err := archive.RemoveHistory(ctx, job.Topic, job.TopicID, job.DryRun)
	if err != nil && len(removed) == 0 {
		return nil, err
	}
	report := &Report{DryRun: job.DryRun}
	for _, p := range removed {
		report.Partitions = append(report.Partitions, Partition{PruneReport: p})
		report.Bytes += p.Bytes
	}
	return report, errors.Join(err, report.checkVersioning(ctx, archive))
}
