package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Lead is a partition under one leader. A broker refuses a request with a Lead whose epoch is no longer current.
type Lead struct {
	Topic     string
	TopicID   [16]byte
	Partition int32
	// Broker is -1 without a leader, and Epoch is -1 if the cluster has no leader epochs.
	Broker, Epoch int32
}

// Listing is the topics that a cluster shows to this user.
type Listing struct {
	ClusterID string
	// Leads are by topic name. Errs has the topics whose partitions the cluster could not give.
	Leads map[string][]Lead
	Errs  map[string]error
}

// List asks for every partition and its leader.
func (c *Client) List(ctx context.Context) (Listing, error) {
	metadata, err := c.contactForAll(ctx)
	if err != nil {
		return Listing{}, err
	}
	listing := Listing{ClusterID: *cmp.Or(metadata.ClusterID, new("")), Leads: map[string][]Lead{}, Errs: map[string]error{}}
	for _, t := range metadata.Topics {
		if t.Topic == nil {
			continue
		}
		if err := kerr.ErrorForCode(t.ErrorCode); err != nil && len(t.Partitions) == 0 {
			listing.Errs[*t.Topic] = err
		}
		for _, p := range t.Partitions {
			listing.Leads[*t.Topic] = append(listing.Leads[*t.Topic], Lead{Topic: *t.Topic, TopicID: t.TopicID, Partition: p.Partition, Broker: p.Leader, Epoch: p.LeaderEpoch})
		}
	}
	return listing, nil
}

// Denied returns those of the topics that this user may not describe, whether or not they exist.
func (c *Client) Denied(ctx context.Context, topics []string) ([]string, error) {
	return within(ctx, contactTimeout, func(ctx context.Context) ([]string, error) { return c.deniedTopics(ctx, topics) })
}

// HasTopicID asks the leader whether the topic still has the Lead's id.
func (c *Client) HasTopicID(ctx context.Context, lead Lead) (bool, error) {
	request := kmsg.NewPtrMetadataRequest()
	request.Topics = []kmsg.MetadataRequestTopic{{Topic: &lead.Topic}}
	reply, err := askBroker[*kmsg.MetadataResponse](ctx, c, lead.Broker, contactTimeout, request)
	return err == nil && len(reply.Topics) == 1 && reply.Topics[0].ErrorCode == 0 && reply.Topics[0].TopicID == lead.TopicID, err
}

// Answer is a leader's answer about one partition.
type Answer struct {
	Offset int64
	Epoch  int32
	Err    error
}

// LogStarts asks the one leader of all the leads for their log start offsets.
func (c *Client) LogStarts(ctx context.Context, leads []Lead) []Answer {
	return c.listOffsets(ctx, leads, -2)
}

// HighWatermarks is like LogStarts.
func (c *Client) HighWatermarks(ctx context.Context, leads []Lead) []Answer {
	return c.listOffsets(ctx, leads, -1)
}

func (c *Client) listOffsets(ctx context.Context, leads []Lead, timestamp int64) []Answer {
	request := kmsg.NewPtrListOffsetsRequest()
	for i, lead := range leads {
		if i == 0 || leads[i-1].Topic != lead.Topic {
			request.Topics = append(request.Topics, kmsg.ListOffsetsRequestTopic{Topic: lead.Topic})
		}
		topic := &request.Topics[len(request.Topics)-1]
		topic.Partitions = append(topic.Partitions, kmsg.ListOffsetsRequestTopicPartition{Partition: lead.Partition, CurrentLeaderEpoch: lead.Epoch, Timestamp: timestamp})
	}
	reply, err := askBroker[*kmsg.ListOffsetsResponse](ctx, c, leads[0].Broker, contactTimeout, request)
	answers := map[partitionName]Answer{}
	for i := 0; err == nil && i < len(reply.Topics); i++ {
		for _, p := range reply.Topics[i].Partitions {
			answers[partitionName{reply.Topics[i].Topic, p.Partition}] = Answer{p.Offset, p.LeaderEpoch, kerr.ErrorForCode(p.ErrorCode)}
		}
	}
	return inOrderOf(leads, answers, err)
}

// EpochEnds asks the one leader of all the leads where epochs[i] ends in leads[i]. An Answer has the
// latest epoch that the log has up to that one, or the same epoch if the log has forgotten all of those.
func (c *Client) EpochEnds(ctx context.Context, leads []Lead, epochs []int32) []Answer {
	request := &kmsg.OffsetForLeaderEpochRequest{ReplicaID: -1}
	for i, lead := range leads {
		if i == 0 || leads[i-1].Topic != lead.Topic {
			request.Topics = append(request.Topics, kmsg.OffsetForLeaderEpochRequestTopic{Topic: lead.Topic})
		}
		topic := &request.Topics[len(request.Topics)-1]
		topic.Partitions = append(topic.Partitions, kmsg.OffsetForLeaderEpochRequestTopicPartition{Partition: lead.Partition, CurrentLeaderEpoch: lead.Epoch, LeaderEpoch: epochs[i]})
	}
	reply, err := askBroker[*kmsg.OffsetForLeaderEpochResponse](ctx, c, leads[0].Broker, contactTimeout, request)
	answers := map[partitionName]Answer{}
	for i := 0; err == nil && i < len(reply.Topics); i++ {
		for _, p := range reply.Topics[i].Partitions {
			answers[partitionName{reply.Topics[i].Topic, p.Partition}] = Answer{p.EndOffset, p.LeaderEpoch, kerr.ErrorForCode(p.ErrorCode)}
		}
	}
	return inOrderOf(leads, answers, err)
}

type partitionName struct {
	topic  string
	number int32
}

var errPartitionNotInReply = errors.New("the broker's reply lacks the partition")

// inOrderOf returns an answer for each lead. err is the whole request's.
func inOrderOf(leads []Lead, answers map[partitionName]Answer, err error) []Answer {
	ordered := make([]Answer, len(leads))
	for i, lead := range leads {
		answer, answered := answers[partitionName{lead.Topic, lead.Partition}]
		if !answered {
			answer.Err = cmp.Or(err, errPartitionNotInReply)
		}
		ordered[i] = answer
	}
	return ordered
}

// askBroker sends a request once, to one broker.
func askBroker[R kmsg.Response](ctx context.Context, c *Client, broker int32, timeout time.Duration, request kmsg.Request) (reply R, _ error) {
	answer, err := within(ctx, timeout, func(ctx context.Context) (kmsg.Response, error) {
		return c.kafka.Broker(int(broker)).Request(ctx, request)
	})
	if err != nil {
		return reply, fmt.Errorf("broker %d: %w", broker, err)
	}
	return answer.(R), nil
}
