package verify

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"slices"

	"github.com/tierlog/tierlog/internal/topicpattern"
	"github.com/tierlog/tierlog/tier"
)

// BrokerPartition is a partition that the broker has and the archive lacks.
type BrokerPartition struct {
	tier.PartitionID
	// WholeTopic says that no partition was found under its topic id.
	WholeTopic bool `json:"wholeTopic"`
}

// brokerPartitions names the broker's replicas that opts chooses, without those
// of internal topics. The topic id is empty if a replica cannot be read.
func brokerPartitions(ctx context.Context, opts tier.VerifyOptions) []tier.PartitionID {
	var ids []tier.PartitionID
	for _, source := range opts.Sources {
		topic, number := source.Name()
		if !(topicpattern.Filter{}).Matches(topic) || opts.Topic != "" && topic != opts.Topic {
			continue
		}
		state, err := source.State(ctx)
		if !errors.Is(err, fs.ErrNotExist) && (opts.TopicID == "" || state.TopicID == opts.TopicID) {
			ids = append(ids, tier.PartitionID{Topic: topic, TopicID: state.TopicID, Partition: number})
		}
	}
	return ids
}

// notInArchive returns, in order, the broker's partitions that the report lacks.
// One without a topic id is looked for by name.
func notInArchive(broker []tier.PartitionID, report tier.VerifyReport) []BrokerPartition {
	type history struct{ topic, topicID string }
	archived := map[history][]int32{}
	for _, p := range report.Partitions {
		for _, h := range []history{{p.Topic, p.TopicID}, {p.Topic, ""}} {
			archived[h] = append(archived[h], p.Partition)
		}
	}
	var absent []BrokerPartition
	for _, id := range broker {
		if numbers := archived[history{id.Topic, id.TopicID}]; !slices.Contains(numbers, id.Partition) {
			absent = append(absent, BrokerPartition{PartitionID: id, WholeTopic: len(numbers) == 0})
		}
	}
	slices.SortFunc(absent, func(a, b BrokerPartition) int {
		return cmp.Or(cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Partition, b.Partition))
	})
	return slices.Compact(absent)
}
