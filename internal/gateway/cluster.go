package gateway

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tierlog/tierlog/internal/catalog"
	"github.com/tierlog/tierlog/internal/cluster"
	"github.com/tierlog/tierlog/internal/gateway/topics"
	"github.com/tierlog/tierlog/internal/wire"
	"github.com/tierlog/tierlog/tier"
)

const (
	nodeID = 0
	// catalogTimeout is shorter than the time that clients wait for Metadata.
	catalogTimeout = 8 * time.Second
	// partitionBytes is the memory of one partition in a Metadata reply, built and encoded.
	partitionBytes = 192
)

// lookup finds a topic for this user, or gives an error code. The user's rights are
// checked first, so that a refusal does not reveal whether the topic exists.
func (c *conn) lookup(ctx context.Context, name string) (topics.Topic, int16) {
	if !c.mayUse(name) {
		return topics.Topic{Name: name}, kerr.TopicAuthorizationFailed.Code
	}
	topic, err := c.topics.Lookup(ctx, name)
	if err != nil {
		return topics.Topic{Name: name}, c.lookupCode(name, err)
	}
	return topic, 0
}

func (s *Server) lookupCode(topic string, err error) int16 {
	switch {
	case err == nil:
		return 0
	case errors.Is(err, tier.ErrNotArchived):
		return kerr.UnknownTopicOrPartition.Code
	case !errors.Is(err, context.Canceled):
		s.warnings.Warn("cannot look up a topic", "", slog.String("topic", shorten(topic)), slog.String("error", err.Error()))
	}
	return kerr.LeaderNotAvailable.Code
}

// foundTopic is the result of a lookup.
type foundTopic struct {
	topics.Topic
	code int16
}

func (c *conn) lookupAll(ctx context.Context, names []string) []foundTopic {
	found := make([]foundTopic, len(names))
	_ = catalog.ForEach(names, func(i int, name string) error {
		found[i].Topic, found[i].code = c.lookup(ctx, name)
		return nil
	})
	return found
}

func (c *conn) metadata(ctx context.Context, req *kmsg.MetadataRequest) (kmsg.Response, error) {
	found, err := c.askedTopics(ctx, req)
	if err != nil {
		return nil, err
	}
	var size int64
	for _, t := range found {
		size += wire.ElementBytes + int64(t.Partitions)*partitionBytes
	}
	if err := c.claim.Grow(ctx, size); err != nil {
		return nil, fmt.Errorf("a Metadata reply: %w", err)
	}
	resp := kmsg.NewPtrMetadataResponse()
	resp.Brokers = []kmsg.MetadataResponseBroker{{NodeID: nodeID, Host: c.opts.Host, Port: c.opts.Port}}
	resp.ClusterID, resp.ControllerID = new(cluster.GatewayID), nodeID
	resp.Topics = make([]kmsg.MetadataResponseTopic, len(found))
	for i, t := range found {
		resp.Topics[i] = t.metadata(req.Version)
	}
	return resp, nil
}

// askedTopics finds the topics that a request asks for: by name, by id, or all.
func (c *conn) askedTopics(ctx context.Context, req *kmsg.MetadataRequest) ([]foundTopic, error) {
	ctx, cancel := context.WithTimeout(ctx, catalogTimeout)
	defer cancel()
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
	found := c.lookupAll(ctx, names)
	all := req.Topics == nil || (req.Version == 0 && len(req.Topics) == 0)
	if !all && len(ids) == 0 {
		return found, nil
	}

	listed, err := c.topics.List(ctx)
	if err != nil {
		// The reply has no place for this error, and an empty list would say that the
		// topics are gone. Clients ask again after a closed connection.
		return nil, fmt.Errorf("cannot list topics: %w", err)
	}
	for _, topic := range listed {
		if (all || seenIDs[topic.WireID]) && c.user.allowed(topic.Name) {
			found = append(found, foundTopic{Topic: topic})
			delete(seenIDs, topic.WireID)
		}
	}
	for _, id := range ids {
		if seenIDs[id] {
			found = append(found, foundTopic{topics.Topic{WireID: id}, kerr.UnknownTopicID.Code})
		}
	}
	return found, nil
}

func (topic foundTopic) metadata(version int16) kmsg.MetadataResponseTopic {
	t := kmsg.NewMetadataResponseTopic()
	t.Topic, t.TopicID, t.ErrorCode = &topic.Name, topic.WireID, topic.code
	if topic.code == kerr.UnknownTopicID.Code && version >= 12 {
		t.Topic = nil
	}
	t.IsInternal = topic.Name == "__consumer_offsets" || topic.Name == "__transaction_state"
	replicas := []int32{nodeID}
	t.Partitions = make([]kmsg.MetadataResponseTopicPartition, topic.Partitions)
	for p := range topic.Partitions {
		t.Partitions[p] = kmsg.MetadataResponseTopicPartition{Partition: p, Leader: nodeID, LeaderEpoch: -1, Replicas: replicas, ISR: replicas}
	}
	return t
}

func (c *conn) findCoordinator(h wire.Header, req *kmsg.FindCoordinatorRequest) kmsg.Response {
	found := kmsg.FindCoordinatorResponseCoordinator{NodeID: nodeID, Host: c.opts.Host, Port: c.opts.Port}
	if req.CoordinatorType != 0 { // a transaction coordinator
		c.explain(refusingWrites, h)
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
	resp.ClusterID, resp.ControllerID = cluster.GatewayID, nodeID
	resp.Brokers = []kmsg.DescribeClusterResponseBroker{{NodeID: nodeID, Host: s.opts.Host, Port: s.opts.Port}}
	return resp
}

// describeConfigs gives each topic's saved configs. No broker's settings apply to an archive.
func (c *conn) describeConfigs(ctx context.Context, req *kmsg.DescribeConfigsRequest) (kmsg.Response, error) {
	lookups, cancel := context.WithTimeout(ctx, seekTimeout)
	defer cancel()
	resp := kmsg.NewPtrDescribeConfigsResponse()
	resp.Resources = make([]kmsg.DescribeConfigsResponseResource, len(req.Resources))
	configs := make([][]topics.Config, len(req.Resources))
	_ = catalog.ForEach(req.Resources, func(i int, asked kmsg.DescribeConfigsRequestResource) error {
		resource := &resp.Resources[i]
		resource.ResourceType, resource.ResourceName = asked.ResourceType, asked.ResourceName
		switch {
		case asked.ResourceType != kmsg.ConfigResourceTypeTopic:
		case !c.mayUse(asked.ResourceName):
			resource.ErrorCode = kerr.TopicAuthorizationFailed.Code
		default:
			var err error
			configs[i], err = c.topics.Configs(lookups, asked.ResourceName)
			resource.ErrorCode = c.lookupCode(asked.ResourceName, err)
		}
		return nil
	})
	var size int64
	for _, ofTopic := range configs {
		for _, config := range ofTopic {
			size += wire.ElementBytes + 2*int64(len(config.Value))
		}
	}
	if err := c.claim.Grow(ctx, size); err != nil {
		return nil, fmt.Errorf("a DescribeConfigs reply: %w", err)
	}
	for i, asked := range req.Resources {
		for _, config := range configs[i] {
			if len(asked.ConfigNames) == 0 || slices.Contains(asked.ConfigNames, config.Name) {
				resp.Resources[i].Configs = append(resp.Resources[i].Configs, describeConfig(config))
			}
		}
	}
	return resp, nil
}

func describeConfig(config topics.Config) kmsg.DescribeConfigsResponseResourceConfig {
	described := kmsg.DescribeConfigsResponseResourceConfig{
		Name: config.Name, Value: &config.Value, IsDefault: config.Default, Source: kmsg.ConfigSourceDynamicTopicConfig,
	}
	if config.Default {
		described.Source = kmsg.ConfigSourceDefaultConfig
	}
	return described
}
