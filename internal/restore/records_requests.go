package restore

import (
	"cmp"
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// These requests are for one partition or topic. They are raw because franz-go's
// producer chooses its own id and sequence numbers, and its consumer hides them.

var errEmptyReply = errors.New("the broker's reply lacks what was asked for")

// produceRequest gets its time-out, and acks=all, from the client.
func produceRequest(topic string, id [16]byte, partition int32, batch []byte) *kmsg.ProduceRequest {
	request := kmsg.NewPtrProduceRequest()
	request.Topics = []kmsg.ProduceRequestTopic{{Topic: topic, TopicID: id, Partitions: []kmsg.ProduceRequestTopicPartition{{Partition: partition, Records: batch}}}}
	return request
}

func produceReply(reply *kmsg.ProduceResponse) (p kmsg.ProduceResponseTopicPartition, err error) {
	if len(reply.Topics) != 1 || len(reply.Topics[0].Partitions) != 1 {
		return p, errEmptyReply
	}
	p = reply.Topics[0].Partitions[0]
	return p, refusal(kerr.ErrorForCode(p.ErrorCode), *cmp.Or(p.ErrorMessage, new("")))
}

// fetchRequest asks for the batch at an offset. A broker sends that whole, whatever the limit.
func fetchRequest(topic string, id [16]byte, partition int32, offset int64) *kmsg.FetchRequest {
	p := kmsg.NewFetchRequestTopicPartition()
	p.Partition, p.FetchOffset, p.PartitionMaxBytes = partition, offset, 1
	request := kmsg.NewPtrFetchRequest()
	request.Topics = []kmsg.FetchRequestTopic{{Topic: topic, TopicID: id, Partitions: []kmsg.FetchRequestTopicPartition{p}}}
	return request
}

func fetchReply(reply *kmsg.FetchResponse) ([]byte, error) {
	if len(reply.Topics) != 1 || len(reply.Topics[0].Partitions) != 1 {
		return nil, cmp.Or(kerr.ErrorForCode(reply.ErrorCode), errEmptyReply)
	}
	p := reply.Topics[0].Partitions[0]
	return p.RecordBatches, kerr.ErrorForCode(p.ErrorCode)
}

// The replica id of a ListOffsets request decides which end a broker gives.
const (
	highWatermark = -1
	logEndOffset  = -2
)

func endRequest(topic string, partition, which int32) *kmsg.ListOffsetsRequest {
	const latest = -1
	p := kmsg.NewListOffsetsRequestTopicPartition()
	p.Partition, p.Timestamp = partition, latest
	request := kmsg.NewPtrListOffsetsRequest()
	request.ReplicaID, request.Topics = which, []kmsg.ListOffsetsRequestTopic{{Topic: topic, Partitions: []kmsg.ListOffsetsRequestTopicPartition{p}}}
	return request
}

func endReply(reply *kmsg.ListOffsetsResponse) (int64, error) {
	if len(reply.Topics) != 1 || len(reply.Topics[0].Partitions) != 1 {
		return 0, errEmptyReply
	}
	p := reply.Topics[0].Partitions[0]
	if p.ErrorCode == 0 && p.Offset < 0 {
		return 0, kerr.OffsetNotAvailable
	}
	return p.Offset, kerr.ErrorForCode(p.ErrorCode)
}

func configsRequest(topic string) *kmsg.DescribeConfigsRequest {
	request := kmsg.NewPtrDescribeConfigsRequest()
	request.Resources = []kmsg.DescribeConfigsRequestResource{{ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: topic}}
	return request
}

// topicConfigs are all of a topic's settings as they apply, and those that it overrides.
type topicConfigs struct{ effective, overrides map[string]string }

func configsReply(reply *kmsg.DescribeConfigsResponse) (topicConfigs, error) {
	configs := topicConfigs{map[string]string{}, map[string]string{}}
	if len(reply.Resources) != 1 {
		return configs, errEmptyReply
	}
	for _, config := range reply.Resources[0].Configs {
		if config.Value == nil {
			continue
		}
		configs.effective[config.Name] = *config.Value
		if config.Source == kmsg.ConfigSourceDynamicTopicConfig {
			configs.overrides[config.Name] = *config.Value
		}
	}
	return configs, kerr.ErrorForCode(reply.Resources[0].ErrorCode)
}
