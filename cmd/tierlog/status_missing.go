package main

import (
	"context"
	"fmt"

	"golang.org/x/sync/errgroup"

	"github.com/tierlog/tierlog/tier"
)

const missingPartitionMessage = "gap: never archived, though other partitions of the topic are; offload from a broker that has a replica"

// missingPartitions returns the partitions that the topics had and that were never
// archived, under one topic id or under all if it is empty. There is an error for
// each history that could not be checked in full.
func missingPartitions(ctx context.Context, archive *tier.Archive, topics []tier.Topic, topicID string) (missing []tier.PartitionID, errs []error) {
	type lookup struct {
		topic   string
		history tier.History
		numbers []int32
		err     error
	}
	var lookups []*lookup
	var work errgroup.Group
	work.SetLimit(manifestLoads)
	for _, topic := range topics {
		for _, history := range topic.Histories {
			if topicID != "" && topicID != history.TopicID {
				continue
			}
			l := &lookup{topic: topic.Name, history: history}
			lookups = append(lookups, l)
			work.Go(func() error {
				l.numbers, l.err = archive.MissingPartitions(ctx, l.topic, l.history)
				return nil
			})
		}
	}
	_ = work.Wait() // each error is in its lookup
	for _, l := range lookups {
		for _, number := range l.numbers {
			missing = append(missing, tier.PartitionID{Topic: l.topic, TopicID: l.history.TopicID, Partition: number})
		}
		if l.err != nil {
			errs = append(errs, fmt.Errorf("cannot tell whether topic %q lacks a partition: %w", l.topic, l.err))
		}
	}
	return missing, errs
}
