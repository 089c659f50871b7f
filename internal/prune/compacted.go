package prune

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/tierlog/tierlog/internal/catalog"
	"github.com/tierlog/tierlog/tier"
)

// compactionWarnings names the compacted topics that have a limit by age or size.
func compactionWarnings(ctx context.Context, archive *tier.Archive, topics []tier.Topic, rules Rules) []string {
	warnings := make([]string, len(topics))
	_ = catalog.ForEach(topics, func(i int, topic tier.Topic) error {
		if rule := rules.ruleFor(topic.Name); rule.OlderThan == 0 && rule.MaxBytes == 0 {
			return nil
		}
		const risk = "pruning it by age or size drops keys that are still live; a prune rule without a limit protects it"
		switch compacted, err := isCompacted(ctx, archive, topic); {
		case compacted:
			warnings[i] = fmt.Sprintf("topic %q is compacted: %s", topic.Name, risk)
		case err != nil && ctx.Err() == nil:
			warnings[i] = fmt.Sprintf("cannot tell whether topic %q is compacted (%v); if it is, %s", topic.Name, err, risk)
		}
		return nil // each failure has become a warning
	})
	return slices.DeleteFunc(warnings, func(warning string) bool { return warning == "" })
}

// isCompacted reads cleanup.policy from each history's newest snapshot. Without one, it
// looks for an extent that had been compacted before it was archived.
func isCompacted(ctx context.Context, archive *tier.Archive, topic tier.Topic) (bool, error) {
	var unread error
	for _, history := range topic.Histories {
		snapshot, err := archive.LatestSnapshot(ctx, topic.Name, history.TopicID, time.Time{})
		policy := cmp.Or(snapshot.Effective["cleanup.policy"], snapshot.Configs["cleanup.policy"])
		switch {
		case strings.Contains(policy, "compact"):
			return true, nil
		case policy != "":
			continue
		case !errors.Is(err, tier.ErrNotArchived):
			unread = cmp.Or(unread, err)
		}
		for _, number := range history.Partitions {
			// A manifest that cannot be read fails its partition's prune, which reports it.
			if _, info, err := catalog.OpenWithInfo(ctx, archive, tier.PartitionID{Topic: topic.Name, TopicID: history.TopicID, Partition: number}); err == nil && info.CleanedExtents > 0 {
				return true, nil
			}
		}
	}
	return false, unread
}
