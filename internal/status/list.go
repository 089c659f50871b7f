package status

import (
	"context"
	"fmt"
	"slices"

	"github.com/tierlog/tierlog/internal/catalog"
	"github.com/tierlog/tierlog/tier"
)

// Listing is the output of ls --json.
type Listing struct {
	Partitions []*Listed `json:"partitions"`
	// Missing are the partitions that the topics had and that were never archived.
	Missing []tier.PartitionID `json:"-"`
	// Errs are the failures of partitions, and then of the search for missing ones.
	Errs []error `json:"-"`
}

// Listed is an archived partition. With an Error it has only its name.
type Listed struct {
	tier.PartitionID
	*tier.PartitionInfo
	Objects []tier.Extent `json:"objects,omitempty"`
	Error   string        `json:"error,omitempty"`
	// IDLabel is the topic id to show, which is empty if the name has only one.
	IDLabel string `json:"-"`
}

// List describes the archived partitions, and their objects if extents is set.
// An empty name or topicID means all.
func List(ctx context.Context, archive *tier.Archive, name, topicID string, extents bool) (l Listing, err error) {
	topics, err := archivedTopics(ctx, archive, name)
	if err == nil && name != "" && topicID != "" {
		_, err = topics[0].History(topicID)
	}
	if err != nil {
		return l, err
	}
	l.Partitions = []*Listed{}
	chosen := histories(topics, topicID)
	for _, h := range chosen {
		var label string
		if len(h.topic.Histories) > 1 {
			label = h.TopicID
			if h.TopicID == h.topic.Current {
				label += " (current)"
			}
		}
		for _, id := range h.ids(h.Partitions) {
			l.Partitions = append(l.Partitions, &Listed{PartitionID: id, IDLabel: label})
		}
	}
	if len(l.Partitions) == 0 && topicID != "" {
		return l, fmt.Errorf("--topic-id %s is %w", topicID, tier.ErrNotArchived)
	}
	l.Errs, err = loadEach(ctx, l.Partitions, func(p *Listed) error {
		err := p.load(ctx, archive, extents)
		if err != nil {
			p.PartitionInfo, p.Objects, p.Error = nil, nil, err.Error()
		}
		return err
	})
	if err != nil {
		return l, err
	}
	missing, errs := missingPartitions(ctx, archive, chosen, func(int, tier.Snapshot) {})
	l.Missing, l.Errs = missing, append(l.Errs, errs...)
	return l, nil
}

func (p *Listed) load(ctx context.Context, archive *tier.Archive, extents bool) error {
	archived, info, err := catalog.OpenWithInfo(ctx, archive, p.PartitionID)
	p.PartitionInfo = &info
	if err != nil || !extents {
		return err
	}
	for extent, err := range archived.Extents(ctx, info.Start) {
		if err != nil {
			return err
		}
		p.Objects = append(p.Objects, extent)
	}
	return nil
}

// archivedTopics returns the topic of that name, or all topics if it is empty.
func archivedTopics(ctx context.Context, archive *tier.Archive, name string) ([]tier.Topic, error) {
	if name == "" {
		return archive.Topics(ctx)
	}
	topic, err := archive.Topic(ctx, name)
	return []tier.Topic{topic}, err
}

type history struct {
	tier.History
	topic tier.Topic
}

// histories returns the topics' histories with the given id, or all of them if it is empty.
func histories(topics []tier.Topic, topicID string) (all []history) {
	for _, topic := range topics {
		for _, h := range topic.Histories {
			if topicID == "" || topicID == h.TopicID {
				all = append(all, history{h, topic})
			}
		}
	}
	return all
}

func (h history) ids(numbers []int32) (ids []tier.PartitionID) {
	for _, number := range numbers {
		ids = append(ids, tier.PartitionID{Topic: h.topic.Name, TopicID: h.TopicID, Partition: number})
	}
	return ids
}

// missingPartitions returns the partitions that the histories had and that were never archived.
// There is an error for each history that could not be checked in full. onSnapshot gets each
// history's index and newest snapshot, in calls that may overlap.
func missingPartitions(ctx context.Context, archive *tier.Archive, all []history, onSnapshot func(int, tier.Snapshot)) ([]tier.PartitionID, []error) {
	missing, errs := make([][]tier.PartitionID, len(all)), make([]error, len(all))
	_ = catalog.ForEach(all, func(i int, h history) error {
		numbers, snapshot, err := archive.MissingPartitionsAndSnapshot(ctx, h.topic.Name, h.History)
		onSnapshot(i, snapshot)
		missing[i] = h.ids(numbers)
		if err != nil {
			errs[i] = fmt.Errorf("cannot tell whether topic %q lacks a partition: %w", h.topic.Name, err)
		}
		return nil
	})
	return slices.Concat(missing...), slices.DeleteFunc(errs, func(err error) bool { return err == nil })
}
