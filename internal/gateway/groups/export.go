package groups

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/tierlog/tierlog/tier"
)

// Export returns the offsets that a group has committed in each topic's current
// history, or only in onlyTopic if that is not empty. After an error it returns none,
// so that a group is never partly moved to a broker.
func Export(ctx context.Context, archive *tier.Archive, group, onlyTopic string, warn func(string)) (exported []tier.CommittedOffset, err error) {
	offsets, err := archive.GroupOffsets(ctx, group)
	if err != nil {
		return nil, err
	}
	byTopic := map[string][]tier.CommittedOffset{}
	for _, o := range offsets {
		if o.Offset >= 0 && (onlyTopic == "" || o.Topic == onlyTopic) {
			byTopic[o.Topic] = append(byTopic[o.Topic], o)
		}
	}
	for _, topic := range slices.Sorted(maps.Keys(byTopic)) {
		current, err := ofCurrentHistory(ctx, archive, byTopic[topic])
		if err != nil {
			return nil, err
		}
		if len(current) == 0 {
			warn(topic + " is left out: the group's offsets belong to another topic of that name")
		}
		exported = append(exported, current...)
	}
	if len(byTopic) > 0 && len(exported) == 0 {
		return nil, fmt.Errorf("group %q has offsets only in topics that have since been re-created", group)
	}
	return exported, nil
}

// ofCurrentHistory keeps those of one topic's offsets that belong to its current history.
func ofCurrentHistory(ctx context.Context, archive *tier.Archive, offsets []tier.CommittedOffset) ([]tier.CommittedOffset, error) {
	first := offsets[0]
	topic, err := archive.Topic(ctx, first.Topic)
	if errors.Is(err, tier.ErrNotArchived) && first.TopicID == offsets[len(offsets)-1].TopicID {
		return offsets, nil // the gateway served it from a log directory
	} else if err != nil {
		return nil, err
	}
	if topic.Current == "" {
		return nil, fmt.Errorf("topic %q has several histories and none is current, so its offsets are ambiguous: export other topics with --topic", topic.Name)
	}
	return slices.DeleteFunc(offsets, func(o tier.CommittedOffset) bool { return o.TopicID != topic.Current }), nil
}
