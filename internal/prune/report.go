package prune

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/tierlog/tierlog/internal/exit"
	"github.com/tierlog/tierlog/internal/human"
	"github.com/tierlog/tierlog/tier"
)

// Report says what was deleted.
type Report struct {
	DryRun     bool        `json:"dryRun"`
	Partitions []Partition `json:"partitions"`
	// Bytes sums the pruned extents.
	Bytes int64 `json:"bytes"`
	// Snapshots counts those deleted for their age.
	Snapshots int `json:"snapshots"`
	// Probes counts the deleted objects that writers left when they tested the store.
	Probes  int       `json:"probes,omitempty"`
	Skipped []Skipped `json:"skipped,omitempty"`
	// Versioned says that the bucket keeps what was deleted, as noncurrent versions.
	Versioned bool `json:"versioned,omitempty"`

	beforeOffset int64
}

// Partition is one partition's outcome.
type Partition struct {
	tier.PruneReport
	Error string `json:"error,omitempty"`
	Err   error  `json:"-"`
}

// Skipped is a topic that was not pruned, because its rule may delete more than was meant.
type Skipped struct {
	Topic  string `json:"topic"`
	Reason string `json:"reason"`
}

// PrunedTopics names the topics that lost records.
func (r *Report) PrunedTopics() (topics []string) {
	for _, p := range r.Partitions {
		if p.To > p.From {
			topics = append(topics, p.Topic)
		}
	}
	return slices.Compact(topics)
}

// checkVersioning sets Versioned, from the first partition that had something to delete.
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

// Problems lists what was not pruned as asked, and returns the exit status for that.
func (r *Report) Problems() (problems []error, status exit.Status) {
	for _, p := range r.Partitions {
		if p.Err != nil {
			problems = append(problems, fmt.Errorf("%s: %w", p.PartitionID, p.Err))
			status = max(status, exit.Partial, exit.StatusOf(p.Err))
		}
	}
	if status == exit.Partial && len(problems) == len(r.Partitions) {
		status = exit.Failed
	}
	for _, skipped := range r.Skipped {
		problems = append(problems, fmt.Errorf("topic %q is skipped: %s", skipped.Topic, skipped.Reason))
	}
	for _, p := range r.Partitions {
		if held := p.HeldBack; held != nil {
			problems = append(problems, fmt.Errorf(
				"%s: offset %d is stamped %s, which blocks pruning by age; to delete it and all before it, run tierlog prune --topic %s --topic-id=%s --partition %d --before-offset %d",
				p.PartitionID, held.Offset, human.Timestamp(held.Timestamp.UnixMilli()), p.Topic, p.TopicID, p.Partition, held.Offset+1))
		}
	}
	if len(problems) > 0 {
		status = cmp.Or(status, exit.Partial)
	}
	return problems, status
}

// Notes says what stays in the store although a user may expect it to be gone.
func (r *Report) Notes() (notes []string) {
	for _, p := range r.Partitions {
		if p.Err == nil && r.beforeOffset > p.End {
			notes = append(notes, fmt.Sprintf("%s: --before-offset %d is past the archive's end, %d: what is archived later stays until you prune again", p.PartitionID, r.beforeOffset, p.End))
		}
		if p.StampedIn1970 {
			notes = append(notes, fmt.Sprintf("%s has records stamped in 1970, as when a producer gives seconds for milliseconds: their age is counted from when they were archived", p.PartitionID))
		}
		if p.HiddenOffsets > 0 {
			notes = append(notes, fmt.Sprintf("%s: the extent that contains offset %d is kept, and with it %s: unreadable, but not erased until the whole extent is pruned",
				p.PartitionID, p.To, human.Count(p.HiddenOffsets, "pruned offset")))
		}
		if p.SupersededOffsets > 0 {
			notes = append(notes, fmt.Sprintf("%s: pruning below offset %d also takes %s, which an unclean election or a lost disk replaced",
				p.PartitionID, p.To, human.Count(p.SupersededOffsets, "superseded offset")))
		}
		if p.KeptObjects > 0 {
			notes = append(notes, fmt.Sprintf("%s: kept %s (%s) that no manifest names, which may be the only copy of some records: run tierlog repair --topic %s",
				p.PartitionID, human.Count(p.KeptObjects, "object"), human.Size(p.KeptBytes), p.Topic))
		}
	}
	if r.Versioned {
		notes = append(notes, "the bucket is versioned, so deleting frees no space and erases nothing until a lifecycle rule expires the noncurrent versions: see deploy/lifecycle.json")
	}
	return notes
}
