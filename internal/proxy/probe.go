package proxy

import (
	"context"
	"maps"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tierlog/tierlog/internal/cluster"
	"github.com/tierlog/tierlog/internal/replay"
	"github.com/tierlog/tierlog/tier"
)

// logBounds is what a broker has just told a client's connection of a partition.
type logBounds struct {
	// id has the live topic id.
	id tier.PartitionID
	// code is why the broker gave no offsets, if it did not.
	code                             int16
	start, highWatermark, lastStable int64
}

// liveTopic is a topic's name and id, or the error code for asking.
type liveTopic struct {
	name, id string
	code     int16
}

// liveTopics asks the broker for the ids of names, and for the names of ids. It leaves out the topics
// that are not served from the archive.
func (c *conn) liveTopics(ctx context.Context, asked *call, keys []topicKey) (map[topicKey]liveTopic, error) {
	found := map[topicKey]liveTopic{}
	req := &kmsg.MetadataRequest{Version: 10}
	for _, key := range keys {
		if _, twice := found[key]; twice {
			continue
		}
		// An id never changes its name, but a name may have a new id at any time.
		if name, known := c.history.names[key.id]; known {
			found[key] = liveTopic{name: name, id: cluster.TopicIDText(key.id)}
			continue
		}
		found[key] = liveTopic{code: kerr.NotLeaderForPartition.Code} // which clients retry
		topic := kmsg.MetadataRequestTopic{Topic: &key.name}
		if key.name == "" {
			req.Version, topic = 12, kmsg.MetadataRequestTopic{TopicID: key.id}
		}
		req.Topics = append(req.Topics, topic)
	}
	var resp kmsg.MetadataResponse
	if len(req.Topics) > 0 {
		if err := c.askFor(ctx, req, asked, &resp); err != nil {
			return nil, err
		}
	}
	for _, t := range resp.Topics {
		if t.Topic == nil || t.ErrorCode != 0 {
			continue
		}
		key := topicKey{name: *t.Topic}
		if req.Version == 12 {
			key = topicKey{id: t.TopicID}
			if c.history.names == nil {
				c.history.names = map[[16]byte]string{}
			}
			c.history.names[t.TopicID] = *t.Topic
		}
		found[key] = liveTopic{name: *t.Topic, id: cluster.TopicIDText(t.TopicID)}
	}
	maps.DeleteFunc(found, func(_ topicKey, t liveTopic) bool { return t.code == 0 && !c.archive.mayServeID(t.name, t.id) })
	return found, nil
}

// logBoundsOf asks the broker, as the client, about those of the partitions that may be served from the archive.
func (c *conn) logBoundsOf(ctx context.Context, asked *call, keys []partitionKey) (map[partitionKey]logBounds, error) {
	var topics []topicKey
	for _, key := range keys {
		topics = append(topics, key.topic)
	}
	live, err := c.liveTopics(ctx, asked, topics)
	if err != nil {
		return nil, err
	}
	bounds, byName := map[partitionKey]logBounds{}, map[string][]int32{}
	for _, key := range keys {
		if t, served := live[key.topic]; served {
			bounds[key] = logBounds{id: tier.PartitionID{Topic: t.name, TopicID: t.id, Partition: key.number}, code: t.code}
			if t.code == 0 {
				byName[t.name] = append(byName[t.name], key.number)
			}
		}
	}
	// In this order none is below the one before.
	for _, question := range []struct {
		timestamp int64
		isolation int8
		field     func(*logBounds) *int64
	}{
		{replay.Earliest, 0, func(b *logBounds) *int64 { return &b.start }},
		{replay.Latest, 1, func(b *logBounds) *int64 { return &b.lastStable }},
		{replay.Latest, 0, func(b *logBounds) *int64 { return &b.highWatermark }},
	} {
		answers, err := c.listOffsets(ctx, asked, byName, question.timestamp, question.isolation)
		if err != nil {
			return nil, err
		}
		for key, b := range bounds {
			answer, answered := answers[partitionKey{topicKey{name: b.id.Topic}, key.number}]
			*question.field(&b) = answer.Offset
			if !answered || answer.ErrorCode != 0 {
				b.code = kerr.NotLeaderForPartition.Code // a follower refuses too, and the client then turns to the leader
			}
			bounds[key] = b
		}
	}
	return bounds, nil
}

func (c *conn) listOffsets(ctx context.Context, asked *call, byName map[string][]int32, timestamp int64, isolation int8) (map[partitionKey]kmsg.ListOffsetsResponseTopicPartition, error) {
	if len(byName) == 0 {
		return nil, nil
	}
	req := &kmsg.ListOffsetsRequest{Version: 5, ReplicaID: -1, IsolationLevel: isolation}
	for name, numbers := range byName {
		topic := kmsg.ListOffsetsRequestTopic{Topic: name}
		for _, n := range numbers {
			topic.Partitions = append(topic.Partitions, kmsg.ListOffsetsRequestTopicPartition{Partition: n, CurrentLeaderEpoch: -1, Timestamp: timestamp})
		}
		req.Topics = append(req.Topics, topic)
	}
	var resp kmsg.ListOffsetsResponse
	err := c.askFor(ctx, req, asked, &resp)
	answers := map[partitionKey]kmsg.ListOffsetsResponseTopicPartition{}
	for _, t := range resp.Topics {
		for _, p := range t.Partitions {
			answers[partitionKey{topicKey{name: t.Topic}, p.Partition}] = p
		}
	}
	return answers, err
}
