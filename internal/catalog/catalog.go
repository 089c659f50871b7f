// Package catalog turns a topic's name into readers over an archive and a broker's
// replicas. Every command that reads by name uses it, so they all choose the same
// topic id, and no reader ever mixes the records of two ids.
package catalog

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/tierlog/tierlog/engine/logdir"
	"github.com/tierlog/tierlog/tier"
)

// Topic is a topic under one id, and where its partitions are stored.
type Topic struct {
	Name, ID string
	Archived []int32
	Replicas map[int32]*logdir.Partition
}

// History returns the topic's id with the partitions that are archived or have a replica, in order.
func (t Topic) History() tier.History {
	numbers := slices.AppendSeq(slices.Clone(t.Archived), maps.Keys(t.Replicas))
	slices.Sort(numbers)
	return tier.History{TopicID: t.ID, Partitions: slices.Compact(numbers)}
}

// Find looks a name up in archive, which may be nil, and calls Resolve. If the archive
// cannot be read, it returns the error and what the replicas alone show.
func Find(ctx context.Context, archive *tier.Archive, name, topicID string, replicas []Replica) (Topic, error) {
	var archived tier.Topic
	var archiveErr error
	if archive != nil {
		archived, archiveErr = archive.Topic(ctx, name)
	}
	archived.Name = name
	topic, err := Resolve(archived, topicID, replicas)
	if err == nil && NotArchived(archiveErr) {
		return topic, nil
	}
	return topic, cmp.Or(archiveErr, err)
}

// Resolve combines what the archive has under a name with the replicas of that name.
//
// An empty topicID means the live topic, as a name does in Kafka. That is the replicas'
// topic, even if none of it is archived yet. But if the archive has their id and names
// another as current, they are left over from a deleted topic and are ignored.
// Without replicas it is the archive's current history.
func Resolve(archived tier.Topic, topicID string, replicas []Replica) (Topic, error) {
	topic := Topic{Name: archived.Name, ID: topicID, Replicas: map[int32]*logdir.Partition{}}
	for _, r := range replicas {
		_, unknown := archived.History(r.ID.TopicID)
		if topic.ID == "" && (unknown != nil || archived.Current == "" || archived.Current == r.ID.TopicID) {
			topic.ID = r.ID.TopicID
		}
		if r.ID.TopicID == topic.ID {
			topic.Replicas[r.ID.Partition] = r.Files
		}
	}
	history, err := archived.History(topic.ID)
	topic.ID, topic.Archived = cmp.Or(topic.ID, history.TopicID), history.Partitions
	switch {
	case len(topic.Replicas) > 0:
		return topic, nil
	case len(archived.Histories) == 0:
		return topic, fmt.Errorf("topic %q is %w", topic.Name, tier.ErrNotArchived)
	}
	return topic, err
}

// NotArchived reports whether err says that a topic, a partition or the whole archive
// does not exist, rather than that the store failed.
func NotArchived(err error) bool {
	return errors.Is(err, tier.ErrNotArchived) || errors.Is(err, tier.ErrNoArchive)
}

// ForEach calls load for every item, a few at a time so as not to flood the store.
// It returns the error of the first item that failed, so the message does not depend on timing.
func ForEach[T any](items []T, load func(i int, item T) error) error {
	errs := make([]error, len(items))
	var loads errgroup.Group
	loads.SetLimit(16)
	for i, item := range items {
		loads.Go(func() error {
			errs[i] = load(i, item)
			return nil
		})
	}
	return cmp.Or(loads.Wait(), cmp.Or(errs...))
}
