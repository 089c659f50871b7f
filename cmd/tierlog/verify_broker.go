package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"github.com/tierlog/tierlog/internal/topicpattern"
	"github.com/tierlog/tierlog/tier"
)

// absentPartition is one that the broker has and that verify did not find in the archive.
type absentPartition struct {
	tier.PartitionID
	// WholeTopic says that no partition was found under its topic id.
	WholeTopic bool `json:"wholeTopic"`
}

// brokerPartitions names the broker's replicas that the flags choose, without those
// of internal topics. The topic id is empty if a replica cannot be read.
func (c *verifyCommand) brokerPartitions(ctx context.Context) []tier.PartitionID {
	var ids []tier.PartitionID
	for _, source := range c.options.Sources {
		topic, number := source.Name()
		if !(topicpattern.Filter{}).Matches(topic) || c.options.Topic != "" && topic != c.options.Topic {
			continue
		}
		state, err := source.State(ctx)
		if !errors.Is(err, fs.ErrNotExist) && (c.options.TopicID == "" || state.TopicID == c.options.TopicID) {
			ids = append(ids, tier.PartitionID{Topic: topic, TopicID: state.TopicID, Partition: number})
		}
	}
	return ids
}

// absentPartitions returns, in order, the broker's partitions that the report lacks.
// One without a topic id is looked for by name.
func absentPartitions(broker []tier.PartitionID, report tier.VerifyReport) []absentPartition {
	type history struct{ topic, topicID string }
	archived := map[history][]int32{}
	for _, p := range report.Partitions {
		for _, h := range []history{{p.Topic, p.TopicID}, {p.Topic, ""}} {
			archived[h] = append(archived[h], p.Partition)
		}
	}
	var absent []absentPartition
	for _, id := range broker {
		if numbers := archived[history{id.Topic, id.TopicID}]; !slices.Contains(numbers, id.Partition) {
			absent = append(absent, absentPartition{PartitionID: id, WholeTopic: len(numbers) == 0})
		}
	}
	slices.SortFunc(absent, func(a, b absentPartition) int {
		return cmp.Or(cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Partition, b.Partition))
	})
	return slices.Compact(absent)
}

// describeAbsent has a line for each whole topic, and for each other partition
// that is not among those already named as never archived.
func describeAbsent(absent []absentPartition, neverArchived []tier.PartitionID) []string {
	var lines []string
	for _, p := range absent {
		switch id := cmp.Or(p.TopicID, "unknown"); {
		case p.WholeTopic:
			lines = append(lines, fmt.Sprintf("topic %q (topic id %s) is on the broker but not in the archive: offload it, unless it is excluded on purpose", p.Topic, id))
		case !slices.Contains(neverArchived, p.PartitionID):
			lines = append(lines, fmt.Sprintf("%s (topic id %s) is on the broker but not in the archive: offload this broker", p.PartitionID, id))
		}
	}
	return slices.Compact(lines)
}
