package cluster

import (
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tierlog/tierlog/tier"
)

// State is a cluster at one moment.
type State struct {
	ID     string
	Topics map[string]*Topic
	// Brokers is how many brokers are up.
	Brokers int
	// LeftOut are the topics that were not asked for, without Kafka's internal ones.
	LeftOut []string
	// Changed are the topics that were deleted or re-created while they were
	// described, or that not every broker knows yet. They are not in Topics.
	Changed []string
	// GroupErrs say why groups may be missing from the topics.
	GroupErrs []error
	// HiddenErr names the topics that this user may not describe. Only Audit sets it.
	HiddenErr error

	// groups are the listed groups, and groupsRead those whose committed offsets are known.
	groups     kadm.ListedGroups
	groupsRead map[string]bool
	// offsetsTopic is __consumer_offsets, or nil if the cluster does not show it.
	offsetsTopic *Topic
}

// Topic is a topic as the cluster has it.
type Topic struct {
	tier.Snapshot
	// StartOffsets, like EndOffsets, lack a partition that has no leader.
	StartOffsets map[int32]int64
	// Sizes are the bytes on disk of each partition's largest replica. Only Audit sets it.
	Sizes map[int32]int64
	// ShareGroups are the start offsets, by share group and partition. A group that
	// has none yet has an empty map. Only AddShareGroups sets it.
	ShareGroups map[string]map[int32]int64
	// Err says why the topic's configs are not known.
	Err error

	id      [16]byte
	leaders map[int32]int32
}

// TopicIDText writes a topic id as Kafka's tools and files do.
func TopicIDText(id [16]byte) string { return base64.RawURLEncoding.EncodeToString(id[:]) }

// Describe returns the topics that keep accepts, or all of them if it is nil.
// A topic that is deleted meanwhile is left out. It fails if a listed group cannot
// be read, but cannot tell what Kafka hides from this user: Audit can.
func (c *Client) Describe(ctx context.Context, keep func(topic string) bool) (State, error) {
	state, err := c.describe(ctx, keep)
	if err == nil && len(state.GroupErrs) > 0 {
		return State{}, fmt.Errorf("asking Kafka at %s: %w", c.bootstrap, state.GroupErrs[0])
	}
	return state, err
}

// DescribeOffsets is Describe without configs and groups, so it needs only DESCRIBE on the topics.
func (c *Client) DescribeOffsets(ctx context.Context, keep func(topic string) bool) (State, error) {
	return c.describeWith(ctx, keep, func(ctx context.Context, state *State, _ *kmsg.MetadataResponse) error {
		return c.addOffsets(ctx, *state)
	})
}

func (c *Client) describe(ctx context.Context, keep func(topic string) bool) (State, error) {
	return c.describeWith(ctx, keep, func(ctx context.Context, state *State, metadata *kmsg.MetadataResponse) error {
		if err := c.addConfigs(ctx, *state); err != nil {
			return err
		}
		// Groups come before end offsets, so that none seems to be past the end.
		c.addGroups(ctx, state)
		if err := c.addOffsets(ctx, *state); err != nil {
			return err
		}
		return c.dropDeleted(ctx, state, metadata.Brokers)
	})
}

// describeWith lists the topics that keep accepts, and calls add if there are any.
func (c *Client) describeWith(ctx context.Context, keep func(string) bool, add func(context.Context, *State, *kmsg.MetadataResponse) error) (State, error) {
	metadata, err := c.contactForAll(ctx)
	if err != nil {
		return State{}, err
	}
	state, err := within(ctx, taskTimeout, func(ctx context.Context) (State, error) {
		state := newState(metadata, keep)
		if len(state.Topics) == 0 { // a request that names no topic would ask for all
			return state, nil
		}
		err := add(ctx, &state, metadata)
		return state, err
	})
	if err != nil {
		return State{}, fmt.Errorf("asking Kafka at %s: %w", c.bootstrap, err)
	}
	return state, nil
}

// contactForAll is contact for every topic. The request is raw because the admin client's answer may come from a cache.
func (c *Client) contactForAll(ctx context.Context) (*kmsg.MetadataResponse, error) {
	metadata, err := within(ctx, contactTimeout, func(ctx context.Context) (*kmsg.MetadataResponse, error) {
		return kmsg.NewPtrMetadataRequest().RequestWith(ctx, c.kafka)
	})
	if err != nil {
		return nil, c.unreachable(err)
	}
	return metadata, nil
}

func newState(metadata *kmsg.MetadataResponse, keep func(string) bool) State {
	state, now := State{Brokers: len(metadata.Brokers), Topics: map[string]*Topic{}, groupsRead: map[string]bool{}}, time.Now().UTC().Truncate(time.Millisecond)
	if metadata.ClusterID != nil {
		state.ID = *metadata.ClusterID
	}
	for _, m := range metadata.Topics {
		if m.Topic == nil {
			continue
		}
		t := &Topic{
			Snapshot: tier.Snapshot{
				Time: now, Topic: *m.Topic, TopicID: TopicIDText(m.TopicID), Partitions: int32(len(m.Partitions)),
				Configs: map[string]string{}, Effective: map[string]string{},
				Groups: map[string]map[int32]tier.GroupOffset{}, EndOffsets: map[int32]int64{},
			},
			StartOffsets: map[int32]int64{}, Sizes: map[int32]int64{}, ShareGroups: map[string]map[int32]int64{},
			Err: kerr.ErrorForCode(m.ErrorCode), id: m.TopicID, leaders: map[int32]int32{},
		}
		for i, p := range m.Partitions {
			// A partition that is being moved lists its old replicas and its new ones.
			if n := int16(len(p.Replicas)); i == 0 || n < t.ReplicationFactor {
				t.ReplicationFactor = n
			}
			t.leaders[p.Partition] = p.Leader
		}
		if t.Topic == offsetsTopic {
			state.offsetsTopic = t
		}
		if keep == nil || keep(t.Topic) {
			state.Topics[t.Topic] = t
		} else if !m.IsInternal {
			state.LeftOut = append(state.LeftOut, t.Topic)
		}
	}
	slices.Sort(state.LeftOut)
	return state
}

func (s State) names() []string { return slices.Sorted(maps.Keys(s.Topics)) }

func (c *Client) addConfigs(ctx context.Context, state State) error {
	reply, err := c.describeConfigs(ctx, state.names())
	if err != nil {
		return fmt.Errorf("describing topic configs: %w", err)
	}
	described := map[string]kmsg.DescribeConfigsResponseResource{}
	for _, resource := range reply.Resources {
		described[resource.ResourceName] = resource
	}
	for name, t := range state.Topics {
		t.Err = cmp.Or(t.Err, t.setConfigs(described[name]))
	}
	return nil
}

func (t *Topic) setConfigs(resource kmsg.DescribeConfigsResponseResource) error {
	switch err := kerr.ErrorForCode(resource.ErrorCode); {
	case errors.Is(err, kerr.TopicAuthorizationFailed):
		return errors.New("this user lacks DESCRIBE_CONFIGS on the topic")
	case err != nil:
		return fmt.Errorf("describing its configs: %w", err)
	case len(resource.Configs) == 0:
		return errors.New("the broker's reply lacks its configs")
	}
	for _, config := range resource.Configs {
		if config.Value == nil || config.IsSensitive {
			continue
		}
		if config.Source == kmsg.ConfigSourceDynamicTopicConfig {
			t.Configs[config.Name] = *config.Value
		}
		switch config.Name {
		case "cleanup.policy", "retention.ms", "retention.bytes":
			t.Effective[config.Name] = *config.Value
		}
	}
	return nil
}

// addOffsets leaves out the partitions that do not answer, so that one without
// a leader does not prevent a snapshot of the others.
func (c *Client) addOffsets(ctx context.Context, state State) error {
	starts, startErr := c.admin.ListStartOffsets(ctx, state.names()...)
	ends, endErr := c.admin.ListEndOffsets(ctx, state.names()...)
	if err := errors.Join(startErr, endErr); err != nil && (starts == nil || ends == nil) {
		return fmt.Errorf("listing offsets: %w", err)
	}
	for name, t := range state.Topics {
		for p := range t.Partitions {
			start, hasStart := starts.Lookup(name, p)
			end, hasEnd := ends.Lookup(name, p)
			if hasStart && hasEnd && start.Err == nil && end.Err == nil {
				t.StartOffsets[p], t.EndOffsets[p] = start.Offset, end.Offset
			}
		}
	}
	return nil
}

// dropDeleted removes the topics whose id has changed since the first request.
// Deleting a topic wipes its groups' offsets, so the ones that were read may be wrong.
// Every broker is asked, since a group's coordinator may learn of the deletion first.
func (c *Client) dropDeleted(ctx context.Context, state *State, brokers []kmsg.MetadataResponseBroker) error {
	for _, broker := range brokers {
		metadata, err := kmsg.NewPtrMetadataRequest().RequestWith(ctx, c.kafka.Broker(int(broker.NodeID)))
		if err != nil {
			return fmt.Errorf("broker %d at %s:%d: %w", broker.NodeID, broker.Host, broker.Port, err)
		}
		now := newState(metadata, nil).Topics
		for _, name := range state.names() {
			if now[name] == nil || now[name].id != state.Topics[name].id {
				delete(state.Topics, name)
				state.Changed = append(state.Changed, name)
			}
		}
	}
	return nil
}
