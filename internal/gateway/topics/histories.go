package topics

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/tierlog/tierlog/engine/logdir"
	"github.com/tierlog/tierlog/internal/catalog"
	"github.com/tierlog/tierlog/tier"
)

// History is a topic under one of its ids.
type History struct {
	Topic, TopicID string
}

// ParseHistories reads settings of the form NAME=TOPIC:ID, for Options.Histories.
func ParseHistories(settings []string) (map[string]History, error) {
	histories := map[string]History{}
	for _, setting := range settings {
		name, history, _ := strings.Cut(setting, "=")
		topic, id, _ := strings.Cut(history, ":")
		name, topic, id = strings.TrimSpace(name), strings.TrimSpace(topic), strings.TrimSpace(id)
		if id == "" {
			return nil, fmt.Errorf("%q is not NAME=TOPIC:ID: take the topic's id from tierlog ls", setting)
		}
		if err := cmp.Or(logdir.CheckTopicName(name), logdir.CheckTopicName(topic)); err != nil {
			return nil, err
		}
		if _, twice := histories[name]; twice {
			return nil, fmt.Errorf("the name %q is given twice", name)
		}
		histories[name] = History{topic, id}
	}
	return histories, nil
}

// CheckHistories returns an error if the archive lacks one of the histories, or if the name of one
// would hide another topic. It passes what it cannot check, since a gateway starts without its store.
func CheckHistories(ctx context.Context, archive *tier.Archive, histories map[string]History) error {
	for _, name := range slices.Sorted(maps.Keys(histories)) {
		history := histories[name]
		topic, err := archive.Topic(ctx, history.Topic)
		if err == nil {
			_, err = topic.History(history.TopicID)
		}
		if catalog.NotArchived(err) {
			return err
		}
		if _, err := archive.Topic(ctx, name); err == nil && name != history.Topic {
			return fmt.Errorf("the name %q would hide the archived topic of that name: choose another", name)
		}
	}
	return nil
}
