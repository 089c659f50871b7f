package archive

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/tierlog/tierlog/engine/logdir"
	"github.com/tierlog/tierlog/tier/internal/manifest"
)

const topicsDir = "topics/"

// Topic is topic.json. It lets a reader find every manifest without a listing.
type Topic struct {
	manifest.Format
	Sequence int64 `json:"sequence"`
	// Current is the id that the cluster or the operator named, if any.
	Current   string         `json:"current,omitempty"`
	Histories []TopicHistory `json:"histories"`
}

// TopicHistory is the topic under one id. A topic that is deleted and created again gets another.
type TopicHistory struct {
	ID string `json:"id"`
	// FirstSeen is in Unix milliseconds.
	FirstSeen int64 `json:"firstSeen"`
	// Partitions is sorted. Each has a manifest.
	Partitions []int32 `json:"partitions"`
	Removed    bool    `json:"removed,omitempty"`
}

// History returns the history with the given id, or nil.
func (t *Topic) History(id string) *TopicHistory {
	if t == nil {
		return nil
	}
	if i := slices.IndexFunc(t.Histories, func(h TopicHistory) bool { return h.ID == id }); i >= 0 {
		return &t.Histories[i]
	}
	return nil
}

// Lists says whether the partition is registered.
func (t *Topic) Lists(id ID) bool {
	h := t.History(id.TopicID)
	return h != nil && slices.Contains(h.Partitions, id.Partition)
}

// Add lists a partition that was first seen at now, and returns false if it is listed already.
func (t *Topic) Add(id ID, now int64) bool {
	if t.Lists(id) {
		return false
	}
	if t.History(id.TopicID) == nil {
		// The current id was chosen before this id was known, so it may be wrong now.
		t.Current = ""
		t.Histories = append(t.Histories, TopicHistory{ID: id.TopicID, FirstSeen: now})
	}
	h := t.History(id.TopicID)
	h.Partitions = append(slices.Clone(h.Partitions), id.Partition)
	slices.Sort(h.Partitions)
	return true
}

// Removed reports whether RemoveHistory has removed the history with the given id.
func (t *Topic) Removed(topicID string) bool {
	h := t.History(topicID)
	return h != nil && h.Removed
}

func topicKey(name string) string { return topicsDir + name + "/topic.json" }

func (s *Store) topic(name string) document[Topic] {
	return document[Topic]{store: s, key: topicKey(name), decode: manifest.Unseal[Topic]}
}

// Topic returns nil if there is no topic.json. Only an Inventory tells whether the
// topic is new or the document is lost.
func (s *Store) Topic(ctx context.Context, name string) (*Topic, error) {
	if err := logdir.CheckTopicName(name); err != nil {
		return nil, err
	}
	v, err := s.topic(name).load(ctx, Version[Topic]{})
	return v.Doc, err
}

// TopicNames lists the topics' directories, in order. A crash may have left one
// without its topic.json.
func (s *Store) TopicNames(ctx context.Context) ([]string, error) {
	names, err := s.subdirs(ctx, topicsDir)
	names = slices.DeleteFunc(names, func(name string) bool { return logdir.CheckTopicName(name) != nil })
	slices.Sort(names)
	return names, err
}

// UpdateTopic changes topic.json. change gets a copy, and may run several times.
func (s *Store) UpdateTopic(ctx context.Context, name string, change func(*Topic) error) error {
	if err := logdir.CheckTopicName(name); err != nil {
		return err
	}
	_, err := s.topic(name).update(ctx, func(t Topic) (Topic, error) {
		t.Sequence++
		t.Histories = slices.Clone(t.Histories)
		err := change(&t)
		t.Upgraded = t.Upgraded || s.upgraded.Load()
		return t, err
	})
	return err
}

// Register lists partitions of one topic, whose manifests exist, in topic.json.
func (s *Store) Register(ctx context.Context, ids []ID, now int64) error {
	return s.UpdateTopic(ctx, ids[0].Topic, func(t *Topic) error {
		result := ErrUnchanged
		for _, id := range ids {
			if t.Add(id, now) {
				result = nil
			}
		}
		return result
	})
}

// SetCurrent records which history a bare topic name means. It returns notFound if
// there is no such history.
func (s *Store) SetCurrent(ctx context.Context, name, topicID string, notFound error) error {
	return s.UpdateTopic(ctx, name, func(t *Topic) error {
		if h := t.History(topicID); h == nil || h.Removed {
			_, damage := s.CheckedTopic(ctx, name)
			return cmp.Or(damage, notFound)
		}
		if t.Current == topicID {
			return ErrUnchanged
		}
		t.Current = topicID
		return nil
	})
}

// ErrMorePartitions is MarkRemoved's refusal of a history that has grown.
var ErrMorePartitions = errors.New("the history has another partition")

// MarkRemoved marks a history as removed, once that many partitions have been emptied.
func (s *Store) MarkRemoved(ctx context.Context, name, topicID string, partitions int) error {
	return s.UpdateTopic(ctx, name, func(t *Topic) error {
		h := t.History(topicID)
		switch {
		case h == nil || len(h.Partitions) > partitions:
			return ErrMorePartitions
		case h.Removed:
			return ErrUnchanged
		case t.Current == topicID:
			t.Current = ""
		}
		h.Removed = true
		return nil
	})
}

// ID names one partition of one history.
type ID struct {
	Topic     string
	TopicID   string
	Partition int32
}

// String is Kafka's name for the partition, such as "orders-0".
func (id ID) String() string { return fmt.Sprintf("%s-%d", id.Topic, id.Partition) }

// Compare orders partitions by topic, topic id and number.
func (id ID) Compare(other ID) int {
	return cmp.Or(cmp.Compare(id.Topic, other.Topic), cmp.Compare(id.TopicID, other.TopicID), cmp.Compare(id.Partition, other.Partition))
}

// Check refuses an id that could not be part of a key.
func (id ID) Check() error {
	const alphabet = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_"
	if len(id.TopicID) != len(logdir.NoTopicID) || strings.Trim(id.TopicID, alphabet) != "" {
		return fmt.Errorf("%q is not a topic id, which is 22 characters of URL-safe base64", id.TopicID)
	}
	if id.Partition < 0 {
		return fmt.Errorf("partition %d is negative", id.Partition)
	}
	return logdir.CheckTopicName(id.Topic)
}
