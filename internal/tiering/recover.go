package tiering

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/tierlog/tierlog/tier"
)

// recoverPolicies finds the topics that were tiered when the policies were lost, so that storing one
// policy does not drop the others. Their local retention is unknown, so the policies are unfinished: a
// proxy serves those topics, nothing trims them, and each is a fault until it is tiered again.
func (c Command) recoverPolicies(ctx context.Context) (map[string]tier.TieringPolicy, error) {
	all, err := c.Client.DescribeOffsets(ctx, nil)
	if err != nil {
		return nil, err
	}
	state, err := c.Client.DescribeTopics(ctx, slices.Collect(maps.Keys(all.Topics)))
	if err != nil {
		return nil, err
	}
	policies := map[string]tier.TieringPolicy{}
	for name, live := range state.Topics {
		if live.Err != nil {
			return nil, fmt.Errorf("%s: %w", name, live.Err)
		} else if live.Effective[retentionMs] != unlimited {
			continue
		}
		// No snapshot is saved without the policies, so the latest has the original retention.
		snapshot, err := c.Archive.LatestSnapshot(ctx, name, live.TopicID, time.Time{})
		if err != nil && !errors.Is(err, tier.ErrNotArchived) {
			return nil, err
		}
		policy := tier.TieringPolicy{TopicID: live.TopicID, RetentionMs: cmp.Or(snapshot.Effective[retentionMs], unlimited)}
		_, policy.Overridden = snapshot.Configs[retentionMs]
		tiered := policy.RetentionMs != unlimited
		for n := int32(0); n < live.Partitions && !tiered; n++ {
			trims, err := c.Archive.TrimState(ctx, tier.PartitionID{Topic: name, TopicID: live.TopicID, Partition: n})
			if err != nil {
				return nil, err
			}
			tiered = trims.AccountedTo > 0
		}
		if tiered {
			policies[name] = policy
		}
	}
	return policies, nil
}
