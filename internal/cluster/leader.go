package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/tierlog/tierlog/engine/record"
)

// fetchAttempts bounds the empty replies for one offset.
const fetchAttempts = 4

// FirstRecord finds the first record at or after an offset, below the end that
// Describe saw, and returns its timestamp, which may be record.NoTimestamp.
// Transaction markers count only with markers set. It joins no group, but needs
// the right to read the topic.
//
// An empty reply below the end is never taken for "no records": a broker gives
// one when its read from remote storage is slow or throttled.
func (c *Client) FirstRecord(ctx context.Context, t *Topic, partition int32, offset int64, markers bool) (timestamp int64, found bool, err error) {
	lead, emptyReplies := Lead{Topic: t.Topic, TopicID: t.id, Partition: partition, Broker: t.leaders[partition], Epoch: -1}, 0
	for next := offset; next < t.EndOffsets[partition]; {
		fetched, err := c.Fetch(ctx, FetchRequest{Lead: lead, From: lead.Broker, Offset: next, MaxBytes: 16 << 10})
		if errors.Is(err, ErrMayNotRead) {
			return 0, false, err
		} else if err != nil {
			return 0, false, fmt.Errorf("reading offset %d from the cluster: %w", next, err)
		}
		asked, data := next, fetched.Batches
		for len(data) > 0 {
			batch, err := record.ParseBatch(data)
			if errors.Is(err, io.ErrUnexpectedEOF) { // a reply may end inside a batch
				break
			} else if err != nil {
				return 0, false, err
			}
			if markers || !batch.Control() {
				timestamp, found, err = FirstInBatch(batch, offset)
				if found || err != nil {
					return timestamp, found, err
				}
			}
			next, data = batch.NextOffset(), data[len(batch):]
		}
		if next > asked {
			emptyReplies = 0
			continue
		}
		emptyReplies++
		if emptyReplies == fetchAttempts {
			return 0, false, fmt.Errorf("the broker sent no records for offset %d, though the log ends at %d; its remote storage may be slow, so run this again", asked, t.EndOffsets[partition])
		}
	}
	return 0, false, nil
}

// FirstInBatch returns the timestamp of a batch's first record at or after offset.
func FirstInBatch(batch record.Batch, offset int64) (timestamp int64, found bool, err error) {
	if batch.NextOffset() <= offset {
		return 0, false, nil
	}
	for r, err := range batch.Records() {
		if err != nil || r.Offset >= offset {
			return r.Timestamp, err == nil, err
		}
	}
	return 0, false, nil
}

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
		reply.Err = errPartitionNotInReply
	}
	if err := cmp.Or(err, reply.Err); err != nil {
		return 0, false, fmt.Errorf("asking where leader epoch %d ends: %w", lastEpoch, err)
	}
	if reply.LeaderEpoch != lastEpoch { // the leader never had that epoch, so nothing is known to agree
		return t.StartOffsets[partition], true, nil
	}
	return reply.EndOffset, reply.EndOffset < end, nil
}
