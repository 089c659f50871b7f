package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kadm"
)

// Divergence asks a partition's leader, as a follower does, whether its log
// continues a copy that ends at offset end under lastEpoch. If not, the two differ
// from the returned offset on, or earlier.
func (c *Client) Divergence(ctx context.Context, t *Topic, partition, lastEpoch int32, end int64) (offset int64, diverged bool, err error) {
	var request kadm.OffsetForLeaderEpochRequest
	request.Add(t.Topic, partition, lastEpoch)
	replies, err := within(ctx, contactTimeout, func(ctx context.Context) (kadm.OffsetsForLeaderEpochs, error) {
		return c.admin.OffsetForLeaderEpoch(ctx, request)
	})
	reply, answered := replies[t.Topic][partition]
	if !answered {
		reply.Err = errors.New("the broker's reply lacks the partition")
	}
	if err := cmp.Or(err, reply.Err); err != nil {
		return 0, false, fmt.Errorf("asking where leader epoch %d ends: %w", lastEpoch, err)
	}
	if reply.LeaderEpoch != lastEpoch { // the leader never had that epoch, so nothing is known to agree
		return t.StartOffsets[partition], true, nil
	}
	return reply.EndOffset, reply.EndOffset < end, nil
}
