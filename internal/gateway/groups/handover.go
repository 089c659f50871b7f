package groups

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/tierlog/tierlog/engine/logdir"
	"github.com/tierlog/tierlog/internal/cluster"
	"github.com/tierlog/tierlog/internal/exit"
	"github.com/tierlog/tierlog/internal/human"
	"github.com/tierlog/tierlog/tier"
)

// CheckHandover returns why a group that is given the exported offsets would skip or repeat
// records on the cluster. Kafka's tool moves an offset into the broker's range without a word.
func CheckHandover(ctx context.Context, client *cluster.Client, exported []tier.CommittedOffset) (faults []error, _ error) {
	byTopic := map[string]map[int32]tier.CommittedOffset{}
	for _, o := range exported {
		if byTopic[o.Topic] == nil {
			byTopic[o.Topic] = map[int32]tier.CommittedOffset{}
		}
		byTopic[o.Topic][o.Partition] = o
	}
	state, err := client.DescribeOffsets(ctx, func(topic string) bool { return byTopic[topic] != nil })
	if err != nil {
		return nil, err
	}
	if state.ID == cluster.GatewayID {
		return nil, exit.Usagef("--bootstrap-server is a tierlog gateway: give the cluster that the group is to move to")
	}
	for _, name := range slices.Sorted(maps.Keys(byTopic)) {
		faults = append(faults, checkTopic(name, byTopic[name], state.Topics[name])...)
	}
	return faults, nil
}

// checkTopic compares one topic's offsets with the topic on the cluster, which may be nil.
func checkTopic(name string, offsets map[int32]tier.CommittedOffset, live *cluster.Topic) (faults []error) {
	fault := func(format string, args ...any) { faults = append(faults, fmt.Errorf(format, args...)) }
	numbers := slices.Sorted(maps.Keys(offsets))
	switch id := offsets[numbers[0]].TopicID; {
	case live == nil:
		fault("topic %s is not on the cluster, or this user may not describe it", name)
		return faults
	case live.Err != nil:
		fault("topic %s was not checked: %w", name, live.Err)
		return faults
	case live.TopicID != id && id != logdir.NoTopicID:
		fault("topic %s has the id %s on the cluster, and the offsets are of %s: they apply only if it was restored from this archive", name, live.TopicID, id)
	}
	if last := numbers[len(numbers)-1]; last >= live.Partitions {
		fault("%s-%d is not on the cluster, where the topic has %s", name, last, human.Count(int(live.Partitions), "partition"))
	}
	for n := range live.Partitions {
		o, committed := offsets[n]
		start, answered := live.StartOffsets[n]
		switch end := live.EndOffsets[n]; {
		case !answered:
			fault("%s-%d was not checked: it has no leader", name, n)
		case !committed && end > 0:
			fault("%s-%d has no committed offset, so the group would follow auto.offset.reset: read it through the gateway first", name, n)
		case committed && o.Offset < start:
			fault("%s-%d is at offset %d and the cluster starts at %d, so the group would skip offsets %s: let it read further through the gateway",
				name, n, o.Offset, start, human.Offsets(o.Offset, start))
		case o.Offset > end:
			fault("%s-%d is at offset %d and the cluster ends at %d, so Kafka would move the group back: check that this is the archived cluster", name, n, o.Offset, end)
		}
	}
	return faults
}
