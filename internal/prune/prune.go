// Package prune applies per-topic prune rules to an archive. It skips a topic
// whose rule may delete more than its author meant.
package prune

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/tierlog/tierlog/internal/topicpattern"
	"github.com/tierlog/tierlog/tier"
)

const parallelPartitions = 8

// Job says what to prune.
type Job struct {
	Rules Rules
	// Topics are the histories to prune and collect.
	Topics []tier.Topic
	// AllTopics names every topic of the archive, for the review of the rules.
	AllTopics []string
	// Include and Exclude are the patterns that chose Topics, if any. They are
	// reviewed as the rules are.
	Include, Exclude topicpattern.List
	// Overridden are the choices of topics that a stronger setting replaced. A topic
	// that one of them leaves out is skipped.
	Overridden []Overridden
	// Replaced are the rules whose place a limit given as a flag has taken, as the
	// only one of Rules. A topic that they shield is skipped.
	Replaced Rules
	// Partition, if set, is the only one to prune. Snapshots, which belong to the
	// whole topic, then stay.
	Partition *int32
	// Probes says to collect old probe objects too.
	Probes bool
	DryRun bool
	// Warn is given each warning before anything is deleted.
	Warn func(string)
}

// Report says what was removed.
type Report struct {
	Partitions []Partition `json:"partitions"`
	// Bytes sums the pruned extents.
	Bytes int64 `json:"bytes"`
	// Snapshots counts those removed by age.
	Snapshots int `json:"snapshots"`
	// Probes counts the deleted objects that writers left when they tested the store.
	Probes  int       `json:"probes,omitempty"`
	Skipped []Skipped `json:"skipped,omitempty"`
	// Versioned says that the bucket keeps what was deleted, as noncurrent versions.
	Versioned bool `json:"versioned,omitempty"`
}

// Partition is one partition's outcome.
type Partition struct {
	tier.PruneReport
	Error string `json:"error,omitempty"`
	Err   error  `json:"-"`
}

// Skipped is a topic that was left as it is, because its rule may delete more than was meant.
type Skipped struct {
	Topic  string `json:"topic"`
	Reason string `json:"reason"`
}

// Apply prunes and collects. A partition's failure is in the report alone, and
// does not stop the others. After an error the report holds what was done.
func Apply(ctx context.Context, archive *tier.Archive, job Job) (Report, error) {
	report := Report{Partitions: []Partition{}}
	skipReasons := job.skipReasons()
	var topics []tier.Topic
	for _, topic := range job.Topics {
		if reason := skipReasons[topic.Name]; reason != "" {
			report.Skipped = append(report.Skipped, Skipped{Topic: topic.Name, Reason: reason})
			continue
		}
		topics = append(topics, topic)
		report.Partitions = append(report.Partitions, job.partitionsOf(topic)...)
	}
	for _, warning := range slices.Concat(job.Rules.warnings(job.AllTopics, Names(topics)), compactionWarnings(ctx, archive, topics, job.Rules)) {
		job.Warn(warning)
	}

	err := job.prunePartitions(ctx, archive, report.Partitions)
	for _, p := range report.Partitions {
		report.Bytes += p.Bytes
	}
	if err != nil {
		return report, err
	}
	var snapshotErr, probeErr error
	if job.Partition == nil {
		report.Snapshots, snapshotErr = job.pruneSnapshots(ctx, archive, report.Partitions)
	}
	if job.Probes {
		report.Probes, probeErr = archive.CollectProbes(ctx, job.DryRun)
	}
	versioningErr := report.checkVersioning(ctx, archive)
	return report, errors.Join(snapshotErr, probeErr, versioningErr)
}

// RemoveHistory is Archive.RemoveHistory with the report of a prune.
func RemoveHistory(ctx context.Context, archive *tier.Archive, topic, topicID string, dryRun bool) (Report, error) {
	removed, err := archive.RemoveHistory(ctx, topic, topicID, dryRun)
	var report Report
	for _, p := range removed {
		report.Partitions = append(report.Partitions, Partition{PruneReport: p})
		report.Bytes += p.Bytes
	}
	versioningErr := report.checkVersioning(ctx, archive)
	return report, errors.Join(err, versioningErr)
}

func (job Job) partitionsOf(topic tier.Topic) []Partition {
	var partitions []Partition
	for _, history := range topic.Histories {
		for _, number := range history.Partitions {
			if job.Partition == nil || number == *job.Partition {
				id := tier.PartitionID{Topic: topic.Name, TopicID: history.TopicID, Partition: number}
				partitions = append(partitions, Partition{PruneReport: tier.PruneReport{PartitionID: id}})
			}
		}
	}
	return partitions
}

// prunePartitions fills in each partition's outcome.
func (job Job) prunePartitions(ctx context.Context, archive *tier.Archive, partitions []Partition) error {
	var g errgroup.Group
	g.SetLimit(parallelPartitions)
	for i := range partitions {
		g.Go(func() error {
			p := &partitions[i]
			rule := job.Rules.For(p.Topic)
			opts := tier.PruneOptions{OlderThan: rule.OlderThan, MaxBytes: rule.MaxBytes, BeforeOffset: rule.BeforeOffset, Distrust1970: true, DryRun: job.DryRun}
			p.PruneReport, p.Err = archive.Prune(ctx, p.PartitionID, opts)
			if p.Err != nil {
				p.Error = p.Err.Error()
			}
			return ctx.Err()
		})
	}
	return g.Wait()
}

// pruneSnapshots applies the age rules to the snapshots of each history that
// had a partition pruned without error, and counts those that go.
func (job Job) pruneSnapshots(ctx context.Context, archive *tier.Archive, pruned []Partition) (total int, failures error) {
	done := map[tier.PartitionID]bool{}
	for _, p := range pruned {
		history, age := tier.PartitionID{Topic: p.Topic, TopicID: p.TopicID}, job.Rules.For(p.Topic).OlderThan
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

// checkVersioning sets Versioned, by the first partition that had something to delete.
func (r *Report) checkVersioning(ctx context.Context, archive *tier.Archive) error {
	i := slices.IndexFunc(r.Partitions, func(p Partition) bool { return p.Err == nil && p.Bytes+p.DeletedBytes > 0 })
	if i < 0 {
		return nil
	}
	versioned, err := archive.Versioned(ctx, r.Partitions[i].PartitionID)
	if err != nil {
		return fmt.Errorf("cannot tell whether the bucket keeps what is deleted: %w", err)
	}
	r.Versioned = versioned
	return nil
}

// Names returns the names of the topics.
func Names(topics []tier.Topic) []string {
	names := make([]string, len(topics))
	for i, topic := range topics {
		names[i] = topic.Name
	}
	return names
}
