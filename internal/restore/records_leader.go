package restore

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/internal/cluster"
)

// leaders remembers the leaders of one topic's partitions. It is safe for concurrent use.
type leaders struct {
	topic, topicID string

	mu    sync.Mutex
	id    [16]byte
	nodes map[int32]int32
}

// find fails for good if the name no longer means the same topic.
func (l *leaders) find(ctx context.Context, kafka *kgo.Client, partition int32) (*kgo.Broker, [16]byte, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if _, known := l.nodes[partition]; !known {
		if err := l.load(ctx, kafka); err != nil {
			return nil, l.id, err
		}
	}
	node, known := l.nodes[partition]
	if !known {
		return nil, l.id, kerr.LeaderNotAvailable
	}
	return kafka.Broker(int(node)), l.id, nil
}

func (l *leaders) load(ctx context.Context, kafka *kgo.Client) error {
	request := kmsg.NewPtrMetadataRequest()
	request.Topics = []kmsg.MetadataRequestTopic{{Topic: &l.topic}}
	reply, err := request.RequestWith(ctx, kafka)
	if err != nil {
		return err
	} else if len(reply.Topics) != 1 {
		return errEmptyReply
	}
	topic := reply.Topics[0]
	switch err := kerr.ErrorForCode(topic.ErrorCode); {
	case errors.Is(err, kerr.UnknownTopicOrPartition), err == nil && cluster.TopicIDText(topic.TopicID) != l.topicID:
		return l.errDeleted()
	case err != nil:
		return needsACL(err, "DESCRIBE", l.topic)
	}
	l.id, l.nodes = topic.TopicID, map[int32]int32{}
	for _, p := range topic.Partitions {
		if p.Leader >= 0 {
			l.nodes[p.Partition] = p.Leader
		}
	}
	return nil
}

func (l *leaders) errDeleted() error {
	return topicErrorf("topic %q was deleted during the restore: run this again to begin anew", l.topic)
}

func (l *leaders) forget(partition int32) {
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.nodes, partition)
}

// livePartition is a partition of the topic that is being restored.
type livePartition struct {
	kafka   *kgo.Client
	leaders *leaders
	number  int32
}

// onLeader calls ask once. After an error the leader is looked up again.
func (p livePartition) onLeader(ctx context.Context, ask func(leader *kgo.Broker, topicID [16]byte) error) error {
	leader, id, err := p.leaders.find(ctx, p.kafka, p.number)
	if err == nil {
		err = ask(leader, id)
	}
	if err != nil {
		p.leaders.forget(p.number)
	}
	return err
}

// end returns the partition's end, once all that its leader has appended is replicated. A batch
// whose reply was lost then either lies below that end, or has not been appended.
func (p livePartition) end(ctx context.Context) (end int64, err error) {
	err = retryFor(ctx, changeTimeout, func() error {
		return p.onLeader(ctx, func(leader *kgo.Broker, _ [16]byte) error {
			ask := func(which int32) (int64, error) {
				reply, err := endRequest(p.leaders.topic, p.number, which).RequestWith(ctx, leader)
				if err != nil {
					return 0, err
				}
				return endReply(reply)
			}
			appended, err := ask(logEndOffset)
			// A service that only speaks Kafka's protocol may refuse this form. Sequence numbers still apply there.
			if code, refused := errors.AsType[*kerr.Error](err); err != nil && (!refused || code.Retriable) {
				return err
			}
			end, err = ask(highWatermark)
			if err == nil && end < appended {
				return fmt.Errorf("its offsets from %d on are not on all in-sync replicas: %w", end, kerr.NotEnoughReplicasAfterAppend)
			}
			return err
		})
	})
	return end, needsACL(err, "DESCRIBE", p.leaders.topic)
}

// batchAt returns the first batch that ends past an offset, which is below the partition's end.
func (p livePartition) batchAt(ctx context.Context, offset int64) (batch record.Batch, err error) {
	err = retryFor(ctx, changeTimeout, func() error {
		return p.onLeader(ctx, func(leader *kgo.Broker, id [16]byte) error {
			reply, err := fetchRequest(p.leaders.topic, id, p.number, offset).RequestWith(ctx, leader)
			if err != nil {
				return err
			}
			data, err := fetchReply(reply)
			switch {
			case errors.Is(err, kerr.OffsetOutOfRange):
				return topicErrorf("Kafka has deleted its offset %d: delete the topic and run this again, and make sure that nothing sets its retention meanwhile", offset)
			case err != nil:
				return err
			case len(data) == 0: // a new leader's high watermark lags, and a throttled reply is empty
				return kerr.OffsetNotAvailable
			}
			batch, err = record.ParseBatch(data)
			if err != nil {
				// The cause is not wrapped, as that would report damage to the archive.
				return topicErrorf("the broker's batch at offset %d cannot be read: %s", offset, err.Error())
			}
			return nil
		})
	})
	return batch, needsACL(err, "READ", p.leaders.topic)
}

// produce sends a batch once.
func (p livePartition) produce(ctx context.Context, batch record.Batch) (ack kmsg.ProduceResponseTopicPartition, err error) {
	err = p.onLeader(ctx, func(leader *kgo.Broker, id [16]byte) error {
		reply, err := produceRequest(p.leaders.topic, id, p.number, batch).RequestWith(ctx, leader)
		if err == nil {
			ack, err = produceReply(reply)
		}
		return err
	})
	return ack, needsACL(err, "WRITE", p.leaders.topic)
}
