package gateway

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tierlog/tierlog/internal/catalog"
	"github.com/tierlog/tierlog/internal/gateway/topics"
	"github.com/tierlog/tierlog/tier"
)

const (
	nodeID = 0
	// clusterID differs from the archived cluster's, so that no tool confuses the two.
	clusterID = "tierlog"
	// catalogTimeout is shorter than the time that clients wait for Metadata.
	catalogTimeout = 8 * time.Second
)

// lookup finds a topic for this user, or gives an error code. The user's rights are
// checked first, so that a refusal does not reveal whether the topic exists.
func (c *conn) lookup(ctx context.Context, name string) (topics.Topic, int16) {
	if !c.user.allowed(name) {
		return topics.Topic{Name: name}, kerr.TopicAuthorizationFailed.Code
	}
	switch topic, err := c.topics.Lookup(ctx, name); {
	case err == nil:
		return topic, 0
	case errors.Is(err, tier.ErrNotArchived):
		return topics.Topic{Name: name}, kerr.UnknownTopicOrPartition.Code
	default:
		c.opts.Logger.Debug("cannot look up a topic", "topic", name, "error", err)
		return topics.Topic{Name: name}, kerr.LeaderNotAvailable.Code
	}
}

func (c *conn) metadata(ctx context.Context, req *kmsg.MetadataRequest) (kmsg.Response, error) {
	ctx, cancel := context.WithTimeout(ctx, catalogTimeout)
	defer cancel()
	resp := kmsg.NewPtrMetadataResponse()
	resp.Brokers = []kmsg.MetadataResponseBroker{{NodeID: nodeID, Host: c.opts.Host, Port: c.opts.Port}}
	resp.ClusterID, resp.ControllerID = new(clusterID), nodeID

	var names []string
	var ids [][16]byte
	// Asking for a large topic many times must not multiply the reply.
	seenNames, seenIDs := map[string]bool{}, map[[16]byte]bool{}
	for _, t := range req.Topics {
		switch byID := t.Topic == nil || (*t.Topic == "" && t.TopicID != [16]byte{}); {
		case byID && !seenIDs[t.TopicID]:
			ids, seenIDs[t.TopicID] = append(ids, t.TopicID), true
		case !byID && !seenNames[*t.Topic]:
			names, seenNames[*t.Topic] = append(names, *t.Topic), true
		}
	}
	resp.Topics = make([]kmsg.MetadataResponseTopic, len(names))
	err := catalog.ForEach(names, func(i int, name string) error {
		resp.Topics[i] = topicMetadata(c.lookup(ctx, name))
		return nil
	})
	all := req.Topics == nil || (req.Version == 0 && len(req.Topics) == 0)
	if err != nil || (!all && len(ids) == 0) {
		return resp, err
	}

	listed, err := c.topics.List(ctx)
	if err != nil {
		// The reply has no place for this error, and an empty list would say that the
		// topics are gone. Clients ask again after a closed connection.
		return nil, fmt.Errorf("cannot list topics: %w", err)
	}
	for _, topic := range listed {
		if id := wireID(topic.ID); c.user.allowed(topic.Name) && (all || seenIDs[id]) {
			resp.Topics = append(resp.Topics, topicMetadata(topic, 0))
			delete(seenIDs, id)
		}
	}
	for _, id := range slices.DeleteFunc(ids, func(id [16]byte) bool { return !seenIDs[id] }) {
		unknown := topicMetadata(topics.Topic{}, kerr.UnknownTopicID.Code)
		unknown.TopicID = id
		if req.Version >= 12 {
			unknown.Topic = nil
		}
		resp.Topics = append(resp.Topics, unknown)
	}
	return resp, nil
}

func topicMetadata(topic topics.Topic, code int16) kmsg.MetadataResponseTopic {
	t := kmsg.NewMetadataResponseTopic()
	t.Topic, t.TopicID, t.ErrorCode = &topic.Name, wireID(topic.ID), code
	t.IsInternal = topic.Name == "__consumer_offsets" || topic.Name == "__transaction_state"
	replicas := []int32{nodeID}
	for p := range topic.Partitions {
		t.Partitions = append(t.Partitions, kmsg.MetadataResponseTopicPartition{
			Partition: p, Leader: nodeID, LeaderEpoch: -1, Replicas: replicas, ISR: replicas,
		})
	}
	return t
}

// wireID is zero for a topic that Kafka gave no id.
func wireID(id string) [16]byte {
	if raw, err := base64.RawURLEncoding.DecodeString(id); err == nil && len(raw) == 16 {
		return [16]byte(raw)
	}
	return [16]byte{}
}

func (s *Server) findCoordinator(req *kmsg.FindCoordinatorRequest) kmsg.Response {
	found := kmsg.FindCoordinatorResponseCoordinator{NodeID: nodeID, Host: s.opts.Host, Port: s.opts.Port}
	if req.CoordinatorType != 0 { // a transaction coordinator
		found = kmsg.FindCoordinatorResponseCoordinator{
			NodeID: -1, Port: -1, ErrorCode: kerr.TransactionalIDAuthorizationFailed.Code, ErrorMessage: new(readOnly),
		}
	}
	resp := &kmsg.FindCoordinatorResponse{
		ErrorCode: found.ErrorCode, ErrorMessage: found.ErrorMessage, NodeID: found.NodeID, Host: found.Host, Port: found.Port,
	}
	for _, found.Key = range req.CoordinatorKeys {
		resp.Coordinators = append(resp.Coordinators, found)
	}
	return resp
}

func (s *Server) describeCluster() kmsg.Response {
	resp := kmsg.NewPtrDescribeClusterResponse()
	resp.ClusterID, resp.ControllerID = clusterID, nodeID
	resp.Brokers = []kmsg.DescribeClusterResponseBroker{{NodeID: nodeID, Host: s.opts.Host, Port: s.opts.Port}}
	return resp
}

// describeConfigs gives no settings, since none of a broker's apply to an archive.
func (c *conn) describeConfigs(ctx context.Context, req *kmsg.DescribeConfigsRequest) kmsg.Response {
	ctx, cancel := context.WithTimeout(ctx, catalogTimeout)
	defer cancel()
	resp := kmsg.NewPtrDescribeConfigsResponse()
	for _, asked := range req.Resources {
		resource := kmsg.DescribeConfigsResponseResource{ResourceType: asked.ResourceType, ResourceName: asked.ResourceName}
		if asked.ResourceType == kmsg.ConfigResourceTypeTopic {
			_, resource.ErrorCode = c.lookup(ctx, asked.ResourceName)
		}
		resp.Resources = append(resp.Resources, resource)
	}
	return resp
}
