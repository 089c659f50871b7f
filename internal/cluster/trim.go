package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tierlog/tierlog/tier"
)

// DescribeTopics returns the named topics with their configs and offsets. One that does not exist,
// or that this user may not describe, has an Err.
func (c *Client) DescribeTopics(ctx context.Context, names []string) (State, error) {
	metadata, err := c.contact(ctx, names...)
	if err != nil {
		return State{}, err
	}
	state, err := within(ctx, taskTimeout, func(ctx context.Context) (State, error) {
		state := newState(metadata, nil)
		found := State{Topics: maps.Clone(state.Topics)}
		maps.DeleteFunc(found.Topics, func(_ string, t *Topic) bool { return t.Err != nil })
		if len(found.Topics) == 0 { // a request that names no topic would ask for all
			return state, nil
		}
		if err := c.addConfigs(ctx, found); err != nil {
			return State{}, err
		}
		return state, c.addOffsets(ctx, found)
	})
	if err != nil {
		return State{}, fmt.Errorf("asking Kafka at %s: %w", c.bootstrap, err)
	}
	return state, nil
}

// SetRetention sets a topic's retention.ms, or with nil leaves it to the broker. The error is a
// *kerr.Error if Kafka refused, and so changed nothing.
func (c *Client) SetRetention(ctx context.Context, topic string, millis *string) error {
	return alterRetention(ctx, c.admin.AlterTopicConfigs, topic, millis)
}

// CheckSetRetention returns the error that SetRetention would, and changes nothing.
func (c *Client) CheckSetRetention(ctx context.Context, topic string, millis *string) error {
	return alterRetention(ctx, c.admin.ValidateAlterTopicConfigs, topic, millis)
}

func alterRetention(ctx context.Context, alter func(context.Context, []kadm.AlterConfig, ...string) (kadm.AlterConfigsResponses, error), topic string, millis *string) error {
	change := kadm.AlterConfig{Op: kadm.SetConfig, Name: "retention.ms", Value: millis}
	if millis == nil {
		change.Op = kadm.DeleteConfig
	}
	replies, err := within(ctx, taskTimeout, func(ctx context.Context) (kadm.AlterConfigsResponses, error) {
		return alter(ctx, []kadm.AlterConfig{change}, topic)
	})
	for _, reply := range replies {
		err = cmp.Or(err, reply.Err)
	}
	if errors.Is(err, kerr.TopicAuthorizationFailed) {
		return fmt.Errorf("this user lacks ALTER_CONFIGS on the topic: %w", kerr.TopicAuthorizationFailed)
	}
	return err
}

// RetentionMayDelete reports whether Kafka's own retention can have moved a partition's log start:
// it has a limit in time, or one in bytes that the partition has reached. Such retention never
// takes a replica below that size.
func (c *Client) RetentionMayDelete(ctx context.Context, topic string, partition int32) (bool, error) {
	return within(ctx, contactTimeout, func(ctx context.Context) (bool, error) {
		t := &Topic{Snapshot: tier.Snapshot{Configs: map[string]string{}, Effective: map[string]string{}}}
		err := c.addConfigs(ctx, State{Topics: map[string]*Topic{topic: t}})
		if err := cmp.Or(err, t.Err); err != nil {
			return false, err
		}
		limits, known := t.LocalRetention()
		if !known || limits.Time >= 0 || limits.Bytes < 0 {
			return !known || limits.Time >= 0, nil
		}
		var asked kadm.TopicsSet
		asked.Add(topic, partition)
		dirs, err := c.admin.DescribeAllLogDirs(ctx, asked)
		size := int64(-1)
		dirs.Each(func(dir kadm.DescribedLogDir) {
			dir.Topics.Each(func(p kadm.DescribedLogDirPartition) { size = max(size, p.Size) })
		})
		if size < 0 {
			return false, fmt.Errorf("cannot compare its size with retention.bytes, which needs DESCRIBE on the cluster: %w", cmp.Or(err, errors.New("no broker gave it")))
		}
		return size >= limits.Bytes, nil
	})
}

// Leader is what a partition's leader has just said of its own log.
type Leader struct {
	ID      int32
	TopicID string
	// Epoch is the latest leader epoch that it has had up to the one asked for, and EpochEnd is where that ends.
	Epoch    int32
	EpochEnd int64
}

// AskLeader asks the broker that leads a partition for the topic's id and for where a leader epoch
// ends. It fails if the leader changes in between.
func (c *Client) AskLeader(ctx context.Context, t *Topic, partition, epoch int32) (Leader, error) {
	leader := Leader{ID: t.leaders[partition]}
	broker := c.kafka.Broker(int(leader.ID))
	request := kmsg.NewPtrMetadataRequest()
	request.Topics = []kmsg.MetadataRequestTopic{{Topic: &t.Topic}}
	metadata, err := request.RequestWith(ctx, broker)
	if err != nil {
		return leader, err
	}
	asked := kmsg.OffsetForLeaderEpochRequestTopicPartition{Partition: partition, LeaderEpoch: epoch, CurrentLeaderEpoch: -1}
	for _, topic := range metadata.Topics {
		leader.TopicID = TopicIDText(topic.TopicID)
		for _, p := range topic.Partitions {
			if p.Partition == partition && p.Leader == leader.ID {
				asked.CurrentLeaderEpoch = p.LeaderEpoch
			}
		}
	}
	if asked.CurrentLeaderEpoch < 0 {
		return leader, kerr.NotLeaderForPartition
	}
	ends, err := (&kmsg.OffsetForLeaderEpochRequest{ReplicaID: -1, Topics: []kmsg.OffsetForLeaderEpochRequestTopic{
		{Topic: t.Topic, Partitions: []kmsg.OffsetForLeaderEpochRequestTopicPartition{asked}},
	}}).RequestWith(ctx, broker)
	if err != nil {
		return leader, err
	}
	if len(ends.Topics) != 1 || len(ends.Topics[0].Partitions) != 1 {
		return leader, errPartitionNotInReply
	}
	end := ends.Topics[0].Partitions[0]
	leader.Epoch, leader.EpochEnd = end.LeaderEpoch, end.EndOffset
	return leader, kerr.ErrorForCode(end.ErrorCode)
}

// DeleteRecords moves a partition's log start up to offset. It sends the request once, to that leader
// alone, since it names no topic id and no epoch. It does not wait for the followers.
func (c *Client) DeleteRecords(ctx context.Context, leader Leader, topic string, partition int32, offset int64) error {
	reply, err := (&kmsg.DeleteRecordsRequest{Topics: []kmsg.DeleteRecordsRequestTopic{
		{Topic: topic, Partitions: []kmsg.DeleteRecordsRequestTopicPartition{{Partition: partition, Offset: offset}}},
	}}).RequestWith(ctx, c.kafka.Broker(int(leader.ID)))
	if err != nil {
		return err
	}
	if len(reply.Topics) != 1 || len(reply.Topics[0].Partitions) != 1 {
		return errPartitionNotInReply
	}
	switch err := kerr.ErrorForCode(reply.Topics[0].Partitions[0].ErrorCode); {
	case errors.Is(err, kerr.RequestTimedOut): // the leader has deleted, and its followers will
		return nil
	case errors.Is(err, kerr.TopicAuthorizationFailed):
		return errors.New("this user lacks DELETE on the topic")
	default:
		return err
	}
}
