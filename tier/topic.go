package tier

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/tierlog/tierlog/tier/internal/archive"
)

// Topic is what the archive has under one name. A topic that was deleted and created again has
// several histories.
type Topic struct {
	Name string `json:"name"`
	// Current is the id of the history that a bare name means: the only one, or
	// the one that the cluster or the operator named. Otherwise it is empty.
	Current   string    `json:"current"`
	Histories []History `json:"histories"`
}

// History is a topic under one id.
type History struct {
	TopicID    string    `json:"topicId"`
	FirstSeen  time.Time `json:"firstSeen"`
	Partitions []int32   `json:"partitions"`
}

// AmbiguousTopicError says that a name has several histories and none is current.
type AmbiguousTopicError struct {
	Topic Topic
}

func (e *AmbiguousTopicError) Error() string {
	return fmt.Sprintf("topic %q has several histories, so it needs a topic id: %s", e.Topic.Name, e.Topic.ids())
}

func (t Topic) ids() string {
	ids := make([]string, len(t.Histories))
	for i, h := range t.Histories {
		ids[i] = fmt.Sprintf("%s (first seen %s)", h.TopicID, h.FirstSeen.Format(time.RFC3339))
	}
	return strings.Join(ids, ", ")
}

// History returns the history with the given id, or the current one if the id is empty.
func (t Topic) History(topicID string) (History, error) {
	topicID = cmp.Or(topicID, t.Current)
	if topicID == "" {
		return History{}, &AmbiguousTopicError{Topic: t}
	}
	for _, h := range t.Histories {
		if h.TopicID == topicID {
			return h, nil
		}
	}
	return History{}, fmt.Errorf("topic %q with id %q is %w, which has %s", t.Name, topicID, ErrNotArchived, t.ids())
}

func newTopic(name string, doc *archive.Topic) Topic {
	if doc == nil {
		return Topic{Name: name}
	}
	t := Topic{Name: name, Current: doc.Current}
	for _, h := range doc.Histories {
		if !h.Removed {
			t.Histories = append(t.Histories, History{TopicID: h.ID, FirstSeen: time.UnixMilli(h.FirstSeen).UTC(), Partitions: h.Partitions})
		}
	}
	if len(t.Histories) == 1 {
		t.Current = t.Histories[0].TopicID
	}
	return t
}

// Topic looks up one topic. The error matches record.ErrCorrupt if its topic.json is lost, or
// lacks a partition that was archived. To find that out, it lists the topic's directories once for
// each version of topic.json.
func (a *Archive) Topic(ctx context.Context, name string) (Topic, error) {
	doc, err := a.store.CheckedTopic(ctx, name)
	if err != nil {
		return Topic{}, err
	}
	t := newTopic(name, doc)
	if len(t.Histories) == 0 {
		if err := a.Check(ctx); err != nil {
			return Topic{}, err
		}
		return Topic{}, fmt.Errorf("topic %q is %w", name, ErrNotArchived)
	}
	return t, nil
}

// Topics lists every topic, in order of name. If some cannot be read because they
// are damaged, it returns the others together with an error.
func (a *Archive) Topics(ctx context.Context) ([]Topic, error) {
	if err := a.Check(ctx); err != nil {
		return nil, err
	}
	names, err := a.store.TopicNames(ctx)
	if err != nil {
		return nil, err
	}
	topics, damage, err := archive.LoadEach(ctx, names, func(ctx context.Context, name string) (Topic, error) {
		doc, err := a.store.CheckedTopic(ctx, name)
		return newTopic(name, doc), err
	})
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(topics, func(t Topic) bool { return len(t.Histories) == 0 }), damage
}

// TopicNames lists, in order, the names that may have a topic, in one listing. Topic says
// which of them do.
func (a *Archive) TopicNames(ctx context.Context) ([]string, error) { return a.store.TopicNames(ctx) }

// currentTopicID returns the id that a bare name means, or "" if doc has no history.
func currentTopicID(name string, doc *archive.Topic) (string, error) {
	topic := newTopic(name, doc)
	if len(topic.Histories) == 0 {
		return "", nil
	}
	history, err := topic.History("")
	return history.TopicID, err
}

// SetCurrent names the history that a bare topic name means, until another history
// of that name is archived.
func (a *Archive) SetCurrent(ctx context.Context, topic, topicID string) error {
	return a.store.SetCurrent(ctx, topic, topicID, historyNotArchived(topic, topicID))
}

func historyNotArchived(topic, topicID string) error {
	return fmt.Errorf("topic %q with id %q is %w", topic, topicID, ErrNotArchived)
}
