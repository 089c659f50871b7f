package sidecar

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/tierlog/tierlog/internal/cluster"
	"github.com/tierlog/tierlog/internal/human"
	"github.com/tierlog/tierlog/tier"
)

// task is work on a timer of its own. It first runs after a pass has shown that
// the archive belongs to this cluster. Its failures are only logged.
type task struct {
	name  string
	every time.Duration
	do    func(context.Context) error
	// early, if not nil, ends a pause.
	early <-chan struct{}
}

func (t task) repeat(ctx context.Context, log *slog.Logger) {
	note := logChanges(log, t.name)
	for ctx.Err() == nil {
		if err := t.do(ctx); ctx.Err() == nil {
			note(err)
		}
		select {
		case <-ctx.Done():
		case <-t.early:
		case <-time.After(t.every):
		}
	}
}

func (s *sidecar) snapshotTask(archive *tier.Archive) task {
	snapshotter, rollbacks := cluster.NewSnapshotter(archive), int64(0)
	return task{name: "snapshot", every: s.SnapshotInterval, early: s.recreated, do: func(ctx context.Context) error {
		// A Snapshotter remembers what it has saved, which a rollback may have undone.
		if now := s.rollbacks.Load(); now != rollbacks {
			snapshotter, rollbacks = cluster.NewSnapshotter(archive), now
		}
		_, saved, err := s.SaveSnapshots(ctx, archive, snapshotter)
		if saved > 0 {
			s.Log.Debug("saved topic configs and group offsets", "topics", saved)
		}
		return err
	}}
}

func (s *sidecar) trimTask(archive *tier.Archive, every time.Duration) task {
	trimmer := s.NewTrimmer(archive)
	return task{name: "trimming", every: every, do: func(ctx context.Context) error {
		result := trimmer.Run(ctx, *s.latest.Load())
		for _, trim := range result.Trims {
			s.Log.Info("trimmed", "topic", trim.Topic, "partition", trim.Partition, "from", trim.From, "logStart", trim.To)
		}
		for _, deletion := range result.Deletions {
			s.Log.Warn("someone deleted records of a tiered topic, so a proxy no longer serves them", "topic", deletion.Topic, "partition", deletion.Partition, "below", deletion.To)
		}
		return result.Err
	}}
}

// noteTopicIDs brings the next snapshot forward if a topic was re-created. Until a snapshot
// has told the archive which id is current, no reader can find the topic by its name.
func (s *sidecar) noteTopicIDs(report tier.OffloadReport) {
	for _, p := range report.Partitions {
		if p.Deleted || p.Err != nil || p.TopicID == "" {
			continue
		}
		if last, seen := s.topicIDs[p.Topic]; seen && last != p.TopicID {
			select {
			case s.recreated <- struct{}{}:
			default:
			}
		}
		s.topicIDs[p.Topic] = p.TopicID
	}
}

// pruneTask applies the prune rules to every archived topic that matches the filter,
// not only to this broker's, since no broker has a deleted topic. Of the sidecars with
// the same rules and filter, only one prunes.
func (s *sidecar) pruneTask(archive *tier.Archive) task {
	// The name stays the same after a restart. Two sidecars with one name both prune, which is safe.
	host, _ := os.Hostname()
	paths, _ := s.LogDirs()
	turn := archive.NewPruneTurn(s.Prune.Key(), host+":"+strings.Join(paths, ","), s.PruneInterval)
	var lastHolder string
	var warnings []string
	return task{name: "prune", every: s.PruneInterval, do: func(ctx context.Context) error {
		holder, err := turn.Run(ctx, func(ctx context.Context) (err error) {
			warnings, err = s.prune(ctx, archive, warnings)
			return err
		})
		if holder != "" && holder != lastHolder {
			s.Log.Info("one sidecar prunes for all that have the same rules and topics", "pruner", holder)
			lastHolder = holder
		}
		if err != nil {
			s.Metrics.PruneErrors.Inc()
		}
		return err
	}}
}

// prune returns its warnings, and logs those that are not among the previous run's.
func (s *sidecar) prune(ctx context.Context, archive *tier.Archive, previous []string) (warnings []string, err error) {
	warn := func(warning string) {
		warnings = append(warnings, warning)
		if !slices.Contains(previous, warning) {
			s.Log.Warn("prune warning", "warning", warning)
		}
	}
	report, err := s.Prune.Run(ctx, archive, warn)
	if report == nil {
		return previous, err
	}
	if report.DryRun {
		warn(fmt.Sprintf("%s is set, so nothing is deleted; the rules would prune %s", s.Prune.DryRunOrigin(), human.Size(report.Bytes)))
	} else if report.Bytes > 0 {
		s.Metrics.PrunedBytes.Add(float64(report.Bytes))
		s.Log.Info("pruned", "bytes", report.Bytes, "topics", report.PrunedTopics())
	}
	for _, note := range report.Notes() {
		warn(note)
	}
	problems, _ := report.Problems()
	return warnings, errors.Join(err, errors.Join(problems...))
}
