package tier

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/tierlog/tierlog/tier/internal/archive"
	"github.com/tierlog/tierlog/tier/internal/probe"
	"github.com/tierlog/tierlog/tier/internal/prune"
)

// PruneOptions select the oldest part of a partition. Whatever any of them
// selects is removed; the zero value selects no record.
type PruneOptions struct {
	// OlderThan selects extents whose records are all older, as retention.ms
	// does: the first younger extent protects all that follow it.
	OlderThan time.Duration
	// Distrust1970 makes OlderThan count an extent's age from when it was archived, if its newest
	// timestamp is in 1970. That happens when a producer sends seconds instead of milliseconds. By
	// default the timestamps are trusted.
	Distrust1970 bool
	// MaxBytes selects the oldest extents until the rest fit.
	MaxBytes int64
	// BeforeOffset selects the archived offsets below it. If it falls inside an extent, that
	// extent stays in the store, but its first part can no longer be read.
	BeforeOffset int64
	// DryRun reports, and changes nothing.
	DryRun bool
}

// PruneReport says what was removed from one partition.
type PruneReport struct {
	PartitionID
	// The offsets [From, To) were pruned, and [To, End) are left.
	From int64 `json:"from"`
	To   int64 `json:"to"`
	End  int64 `json:"end"`
	// Extents and Bytes count the whole extents that left the current history.
	Extents int64 `json:"extents"`
	Bytes   int64 `json:"bytes"`
	// DeletedObjects and DeletedBytes count what left the store: the objects of
	// those extents, and orphans. A dry run counts only the orphans.
	DeletedObjects int64 `json:"deletedObjects"`
	DeletedBytes   int64 `json:"deletedBytes"`
	AbortedUploads int64 `json:"abortedUploads"`
	// HeldBack is set if a timestamp that looks wrong stops pruning by age.
	HeldBack *HeldBack `json:"heldBack,omitempty"`
	// StampedIn1970 says that Distrust1970 applied to an extent, pruned or kept.
	StampedIn1970 bool `json:"stampedIn1970,omitempty"`
	// HiddenOffsets counts the offsets, pruned now or earlier, that stay in the store because
	// their extent also has offsets that are kept.
	HiddenOffsets int64 `json:"hiddenOffsets,omitempty"`
	// SupersededOffsets counts the offsets that were pruned from superseded histories too.
	SupersededOffsets int64 `json:"supersededOffsets,omitempty"`
	// KeptObjects and KeptBytes count the record objects that no manifest names
	// and that were not deleted, because they may be the only copy of their
	// records. Verify names them.
	KeptObjects int64 `json:"keptObjects,omitempty"`
	KeptBytes   int64 `json:"keptBytes,omitempty"`
}

// HeldBack names the record that stops pruning by age: it is stamped in the
// future, or far ahead of both its upload and the records that follow it.
type HeldBack struct {
	// Offset is that of the record, or of its extent if the record could not be read.
	Offset    int64     `json:"offset"`
	Timestamp time.Time `json:"timestamp"`
}

// Prune removes the oldest part of a partition for good: no writer archives
// those offsets again. It then deletes the objects that no manifest names, except
// those that may be the only copy of their records, and aborts abandoned uploads.
// An upload counts as in flight while its writer renews a lease, or else for an hour.
//
// After an error the report says what was pruned, and another call finishes the work.
func (a *Archive) Prune(ctx context.Context, id PartitionID, opts PruneOptions) (PruneReport, error) {
	if opts.OlderThan < 0 || opts.MaxBytes < 0 || opts.BeforeOffset < 0 {
		return PruneReport{PartitionID: id}, errors.New("OlderThan, MaxBytes and BeforeOffset cannot be negative")
	}
	rule := prune.Rule{MaxBytes: opts.MaxBytes, Offset: opts.BeforeOffset, ReadRecords: true, Distrust1970: opts.Distrust1970}
	if opts.OlderThan > 0 {
		rule.Before = time.Now().Add(-opts.OlderThan)
	}
	return a.prune(ctx, id, rule, opts.DryRun)
}

func (a *Archive) prune(ctx context.Context, id PartitionID, rule prune.Rule, dryRun bool) (PruneReport, error) {
	report := PruneReport{PartitionID: id}
	p, err := a.Partition(ctx, id)
	if err != nil {
		return report, err
	}
	report.PartitionID = p.ID()
	head, pruned, err := prune.Apply(ctx, p.objects, p.reader.Known(), rule, dryRun)
	if err != nil {
		return report, err
	}
	report.From, report.To, report.End = pruned.From, pruned.To, head.Doc.End
	report.Extents, report.Bytes, report.StampedIn1970 = pruned.Extents, pruned.Bytes, pruned.StampedIn1970
	report.SupersededOffsets = pruned.SupersededOffsets
	if pruned.StampedAhead != nil {
		offset, timestamp := prune.NewestRecord(ctx, p.objects, *pruned.StampedAhead)
		report.HeldBack = &HeldBack{Offset: offset, Timestamp: timestamp}
	}
	floor := head.Doc.Floor
	if pruned.To > pruned.From {
		floor = pruned.To // a dry run has not raised it
	}
	if !rule.All {
		report.HiddenOffsets, err = prune.HiddenOffsets(ctx, p.objects, head, floor)
		if err != nil {
			return report, err
		}
	}
	freed, err := prune.Collect(ctx, p.objects, head, pruned.Ends, dryRun)
	report.DeletedObjects, report.DeletedBytes, report.AbortedUploads = freed.Objects, freed.Bytes, freed.Uploads
	report.KeptObjects, report.KeptBytes = freed.KeptObjects, freed.KeptBytes
	return report, err
}

// CollectProbes deletes the objects under probe/ that are over an hour old, and
// returns their number. A writer leaves them there if it is killed while it
// tests the store, or may not delete. A dry run only counts them.
func (a *Archive) CollectProbes(ctx context.Context, dryRun bool) (int, error) {
	return probe.Collect(ctx, a.store.Bucket(), dryRun)
}

// RemoveHistory permanently deletes all records of one topic id. The manifests stay, and stop a
// replica from archiving it again. The history is listed until all its objects are gone, and a
// call that failed can be repeated.
func (a *Archive) RemoveHistory(ctx context.Context, topic, topicID string, dryRun bool) ([]PruneReport, error) {
	var reports []PruneReport
	var done []int32
	for {
		doc, err := a.store.CheckedTopic(ctx, topic)
		if err != nil {
			return reports, err
		}
		history := doc.History(topicID)
		if history == nil {
			return reports, historyNotArchived(topic, topicID)
		}
		for _, number := range history.Partitions {
			if slices.Contains(done, number) {
				continue
			}
			report, err := a.prune(ctx, PartitionID{Topic: topic, TopicID: topicID, Partition: number}, prune.Rule{All: true}, dryRun)
			reports, done = append(reports, report), append(done, number)
			if err != nil {
				return reports, fmt.Errorf("%s: %w", report.PartitionID, err)
			}
		}
		if dryRun {
			return reports, nil
		}
		if err := a.store.DeleteReplaced(ctx, topic, topicID); err != nil {
			return reports, err
		}
		if err := a.store.MarkRemoved(ctx, topic, topicID, len(done)); !errors.Is(err, archive.ErrMorePartitions) {
			return reports, err
		}
	}
}

// Versioned reports whether the bucket keeps a partition's deleted objects as noncurrent versions,
// so that pruning alone frees no space and erases nothing. The id needs its TopicID. Versioned
// looks at objects, not at the bucket's settings, so it needs only read access. It notices
// versioning once the partition has been written to with versioning on.
func (a *Archive) Versioned(ctx context.Context, id PartitionID) (bool, error) {
	if err := archive.ID(id).Check(); err != nil {
		return false, err
	}
	return a.store.Partition(archive.ID(id)).Versioned(ctx)
}
