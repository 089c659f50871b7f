package gateway

import (
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	readOnly       = "this is a tierlog gateway, which is read-only: write to the Kafka cluster"
	refusingWrites = "refusing a client's writes, since the gateway is read-only"
	classicOnly    = "a tierlog gateway supports only the classic group protocol: set group.protocol=classic"
)

// refusedAPIs are advertised so that a client gets a clear error. librdkafka also infers the
// record format from the versions of Produce, and waits for ever for ConsumerGroupHeartbeat.
func refusedAPIs() []kmsg.ApiVersionsResponseApiKey {
	return []kmsg.ApiVersionsResponseApiKey{
		versions(kmsg.Produce, 0, 9),
		versions(kmsg.InitProducerID, 0, 4),
		versions(kmsg.CreateTopics, 0, 7),
		versions(kmsg.DeleteTopics, 0, 5),
		versions(kmsg.DeleteRecords, 0, 2),
		versions(kmsg.CreatePartitions, 0, 3),
		versions(kmsg.AlterConfigs, 0, 2),
		versions(kmsg.IncrementalAlterConfigs, 0, 1),
		versions(kmsg.AlterPartitionAssignments, 0, 0),
		versions(kmsg.CreateACLs, 0, 3),
		versions(kmsg.DeleteACLs, 0, 3),
		versions(kmsg.ConsumerGroupHeartbeat, 0, 1),
	}
}

// refusal returns an error code that no client retries, without asking the archive.
func (c *conn) refusal(topic string) (code int16, message *string) {
	if !c.mayUse(topic) {
		return kerr.TopicAuthorizationFailed.Code, nil
	}
	return kerr.PolicyViolation.Code, new(readOnly)
}

func (c *conn) configRefusal(kind kmsg.ConfigResourceType, name string) (code int16, message *string) {
	if kind == kmsg.ConfigResourceTypeTopic {
		return c.refusal(name)
	}
	return kerr.PolicyViolation.Code, new(readOnly)
}

// refuse answers a write. For any other request it returns nil, nil.
func (c *conn) refuse(req kmsg.Request) (kmsg.Response, error) {
	switch req := req.(type) {
	case *kmsg.ProduceRequest:
		if req.Acks == 0 {
			return nil, errors.New("the gateway is read-only, and a producer with acks=0 reads no reply")
		}
		resp := kmsg.NewPtrProduceResponse()
		for _, t := range req.Topics {
			topic := kmsg.ProduceResponseTopic{Topic: t.Topic}
			code, message := c.refusal(t.Topic)
			for _, asked := range t.Partitions {
				p := kmsg.NewProduceResponseTopicPartition()
				p.Partition, p.BaseOffset, p.ErrorCode, p.ErrorMessage = asked.Partition, -1, code, message
				topic.Partitions = append(topic.Partitions, p)
			}
			resp.Topics = append(resp.Topics, topic)
		}
		return resp, nil
	case *kmsg.InitProducerIDRequest:
		if req.TransactionalID != nil {
			return &kmsg.InitProducerIDResponse{ErrorCode: kerr.TransactionalIDAuthorizationFailed.Code, ProducerID: -1, ProducerEpoch: -1}, nil
		}
		// No error stops all clients: Java asks again at once after an authorization failure, and
		// librdkafka retries every other. With an id a producer is quiet, until Produce is refused.
		return &kmsg.InitProducerIDResponse{}, nil
	case *kmsg.CreateTopicsRequest:
		resp := kmsg.NewPtrCreateTopicsResponse()
		for _, t := range req.Topics {
			topic := kmsg.NewCreateTopicsResponseTopic()
			topic.Topic = t.Topic
			topic.ErrorCode, topic.ErrorMessage = c.refusal(t.Topic)
			resp.Topics = append(resp.Topics, topic)
		}
		return resp, nil
	case *kmsg.DeleteTopicsRequest:
		resp := kmsg.NewPtrDeleteTopicsResponse()
		for _, name := range req.TopicNames {
			code, message := c.refusal(name)
			resp.Topics = append(resp.Topics, kmsg.DeleteTopicsResponseTopic{Topic: &name, ErrorCode: code, ErrorMessage: message})
		}
		return resp, nil
	case *kmsg.DeleteRecordsRequest:
		resp := kmsg.NewPtrDeleteRecordsResponse()
		for _, t := range req.Topics {
			topic := kmsg.DeleteRecordsResponseTopic{Topic: t.Topic}
			code, _ := c.refusal(t.Topic)
			for _, p := range t.Partitions {
				topic.Partitions = append(topic.Partitions, kmsg.DeleteRecordsResponseTopicPartition{Partition: p.Partition, LowWatermark: -1, ErrorCode: code})
			}
			resp.Topics = append(resp.Topics, topic)
		}
		return resp, nil
	case *kmsg.CreatePartitionsRequest:
		resp := kmsg.NewPtrCreatePartitionsResponse()
		for _, t := range req.Topics {
			code, message := c.refusal(t.Topic)
			resp.Topics = append(resp.Topics, kmsg.CreatePartitionsResponseTopic{Topic: t.Topic, ErrorCode: code, ErrorMessage: message})
		}
		return resp, nil
	case *kmsg.AlterConfigsRequest:
		resp := kmsg.NewPtrAlterConfigsResponse()
		for _, r := range req.Resources {
			code, message := c.configRefusal(r.ResourceType, r.ResourceName)
			resp.Resources = append(resp.Resources, kmsg.AlterConfigsResponseResource{
				ResourceType: r.ResourceType, ResourceName: r.ResourceName, ErrorCode: code, ErrorMessage: message,
			})
		}
		return resp, nil
	case *kmsg.IncrementalAlterConfigsRequest:
		resp := kmsg.NewPtrIncrementalAlterConfigsResponse()
		for _, r := range req.Resources {
			code, message := c.configRefusal(r.ResourceType, r.ResourceName)
			resp.Resources = append(resp.Resources, kmsg.IncrementalAlterConfigsResponseResource{
				ResourceType: r.ResourceType, ResourceName: r.ResourceName, ErrorCode: code, ErrorMessage: message,
			})
		}
		return resp, nil
	case *kmsg.AlterPartitionAssignmentsRequest:
		return &kmsg.AlterPartitionAssignmentsResponse{ErrorCode: kerr.PolicyViolation.Code, ErrorMessage: new(readOnly)}, nil
	case *kmsg.CreateACLsRequest:
		resp := kmsg.NewPtrCreateACLsResponse()
		for range req.Creations {
			resp.Results = append(resp.Results, kmsg.CreateACLsResponseResult{ErrorCode: kerr.PolicyViolation.Code, ErrorMessage: new(readOnly)})
		}
		return resp, nil
	case *kmsg.DeleteACLsRequest:
		resp := kmsg.NewPtrDeleteACLsResponse()
		for range req.Filters {
			resp.Results = append(resp.Results, kmsg.DeleteACLsResponseResult{ErrorCode: kerr.PolicyViolation.Code, ErrorMessage: new(readOnly)})
		}
		return resp, nil
	}
	return nil, nil
}
