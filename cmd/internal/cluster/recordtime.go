package cluster

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tierlog/tierlog/engine/record"
)

// FirstRecord finds the first record at or after an offset, below the end that
// Describe saw, and returns its timestamp, which may be record.NoTimestamp.
// Transaction markers count only with markers set. It joins no group, but needs
// the right to read the topic.
func (c *Client) FirstRecord(ctx context.Context, t *Topic, partition int32, offset int64, markers bool) (timestamp int64, found bool, err error) {
	for next := offset; next < t.EndOffsets[partition]; {
		data, err := within(ctx, contactTimeout, func(ctx context.Context) ([]byte, error) { return c.fetch(ctx, t, partition, next) })
		if err != nil {
			return 0, false, fmt.Errorf("reading offset %d from the cluster: %w", next, err)
		}
		asked := next
		for len(data) > 0 {
			batch, err := record.ParseBatch(data)
			if errors.Is(err, io.ErrUnexpectedEOF) { // a reply may end inside a batch
				break
			} else if err != nil {
				return 0, false, err
			}
			if markers || !batch.Control() {
				if timestamp, found, err = FirstInBatch(batch, offset); found || err != nil {
					return timestamp, found, err
				}
			}
			next, data = batch.NextOffset(), data[len(batch):]
		}
		if next <= asked { // the cleaner has left nothing
			break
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

// fetch returns at least one whole batch, if the partition has any from offset on.
func (c *Client) fetch(ctx context.Context, t *Topic, partition int32, offset int64) ([]byte, error) {
	p := kmsg.NewFetchRequestTopicPartition()
	p.Partition, p.FetchOffset, p.PartitionMaxBytes = partition, offset, 16<<10
	request := kmsg.NewPtrFetchRequest()
	request.ReplicaID = -1
	request.Topics = []kmsg.FetchRequestTopic{{Topic: t.Topic, TopicID: t.id, Partitions: []kmsg.FetchRequestTopicPartition{p}}}
	reply, err := request.RequestWith(ctx, c.kafka.Broker(int(t.leaders[partition])))
	if err == nil {
		err = kerr.ErrorForCode(reply.ErrorCode)
	}
	if err != nil {
		return nil, err
	}
	if len(reply.Topics) != 1 || len(reply.Topics[0].Partitions) != 1 {
		return nil, errors.New("the broker's reply lacks the partition")
	}
	answer := reply.Topics[0].Partitions[0]
	return answer.RecordBatches, kerr.ErrorForCode(answer.ErrorCode)
}
