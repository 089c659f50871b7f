package cluster

import (
	"context"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// fetchWait is how long the broker may take to find a first byte.
const fetchWait = 500 * time.Millisecond

// ErrMayNotRead is a broker's refusal of a Fetch.
var ErrMayNotRead = errors.New("this user lacks READ on the topic")

// FetchRequest asks for one partition's batches.
type FetchRequest struct {
	Lead
	// From is the broker to ask, which may be a follower.
	From   int32
	Offset int64
	// MaxBytes does not limit the first batch.
	MaxBytes int32
	// Rack, if set, lets a leader name a follower there.
	Rack string
}

// Fetched is a broker's answer to a FetchRequest.
type Fetched struct {
	// Batches are the log's own bytes. The first may begin before the offset, and the last may be cut off.
	// They are empty if the broker's remote storage is slow, if it is Throttled, or if it names a Follower.
	Batches []byte
	// Throttled says that a quota was exceeded. The next request to that broker waits as long as it asks.
	Throttled bool
	// Follower is the broker to ask instead, or -1.
	Follower int32
	// ByName says that the broker is from before Kafka 3.1, and has not checked the topic id.
	ByName bool
}

// Fetch reads as a consumer does, without a group or a session. Aborted records and markers are included.
func (c *Client) Fetch(ctx context.Context, asked FetchRequest) (Fetched, error) {
	p := kmsg.NewFetchRequestTopicPartition()
	p.Partition, p.CurrentLeaderEpoch, p.FetchOffset, p.PartitionMaxBytes = asked.Partition, asked.Epoch, asked.Offset, asked.MaxBytes
	request := kmsg.NewPtrFetchRequest()
	request.ReplicaID, request.MinBytes, request.MaxWaitMillis, request.Rack = -1, 1, int32(fetchWait.Milliseconds()), asked.Rack
	request.Topics = []kmsg.FetchRequestTopic{{Topic: asked.Topic, TopicID: asked.TopicID, Partitions: []kmsg.FetchRequestTopicPartition{p}}}
	reply, err := askBroker[*kmsg.FetchResponse](ctx, c, asked.From, taskTimeout, request)
	if err == nil {
		err = kerr.ErrorForCode(reply.ErrorCode)
	}
	if err != nil {
		return Fetched{}, err
	}
	fetched := Fetched{Throttled: reply.ThrottleMillis > 0, Follower: -1, ByName: reply.Version < 13}
	if len(reply.Topics) != 1 || len(reply.Topics[0].Partitions) != 1 {
		if fetched.Throttled {
			return fetched, nil
		}
		return Fetched{}, errPartitionNotInReply
	}
	answer := reply.Topics[0].Partitions[0]
	if answer.ErrorCode == kerr.TopicAuthorizationFailed.Code {
		return Fetched{}, ErrMayNotRead
	}
	fetched.Batches, fetched.Follower = answer.RecordBatches, answer.PreferredReadReplica
	return fetched, kerr.ErrorForCode(answer.ErrorCode)
}
