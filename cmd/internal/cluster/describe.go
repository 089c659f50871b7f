package cluster

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tierlog/tierlog/tier"
)

// State is a cluster at one moment.
type State struct {
	ID     string
	Topics map[string]*Topic
}

// Topic is a topic as the cluster has it.
type Topic struct {
	tier.Snapshot
	// StartOffsets, like EndOffsets, lack a partition that has no leader.
	StartOffsets map[int32]int64
	// Err says why the topic's configs or groups are not known in full.
	Err error

	id      [16]byte
	leaders map[int32]int32
}

// Describe returns the topics that keep accepts, or all of them if it is nil.
// A topic that is deleted meanwhile is left out.
func (c *Client) Describe(ctx context.Context, keep func(topic string) bool) (State, error) {
	// The request is raw because the admin client's answer may come from a cache.
	metadata, err := within(ctx, contactTimeout, func(ctx context.Context) (*kmsg.MetadataResponse, error) {
		return kmsg.NewPtrMetadataRequest().RequestWith(ctx, c.kafka)
	})
	if err != nil {
		return State{}, fmt.Errorf("cannot reach Kafka at %s: %w; check --bootstrap-server, and the security settings in --command-config", c.bootstrap, err)
	}
	state, err := within(ctx, taskTimeout, func(ctx context.Context) (State, error) {
		state := newState(metadata, keep)
		if len(state.Topics) == 0 { // to name no topic would ask for all
			return state, nil
		}
		// Groups come before end offsets, so that none seems to be past the end.
		for _, add := range []func(context.Context, State) error{c.addConfigs, c.addGroups, c.addOffsets} {
			if err := add(ctx, state); err != nil {
				return State{}, err
			}
		}
		return state, c.dropDeleted(ctx, state, metadata.Brokers)
	})
	if err != nil {
		return State{}, fmt.Errorf("asking Kafka at %s: %w", c.bootstrap, err)
	}
	return state, nil
}

func newState(metadata *kmsg.MetadataResponse, keep func(string) bool) State {
	state, now := State{Topics: map[string]*Topic{}}, time.Now().UTC().Truncate(time.Millisecond)
	if metadata.ClusterID != nil {
		state.ID = *metadata.ClusterID
	}
	for _, m := range metadata.Topics {
		if m.Topic == nil || (keep != nil && !keep(*m.Topic)) {
			continue
		}
		t := &Topic{
			Snapshot: tier.Snapshot{
				Time: now, Topic: *m.Topic, TopicID: base64.RawURLEncoding.EncodeToString(m.TopicID[:]), Partitions: int32(len(m.Partitions)),
				Configs: map[string]string{}, Effective: map[string]string{},
				Groups: map[string]map[int32]tier.GroupOffset{}, EndOffsets: map[int32]int64{},
			},
			StartOffsets: map[int32]int64{}, Err: kerr.ErrorForCode(m.ErrorCode), id: m.TopicID, leaders: map[int32]int32{},
		}
		for i, p := range m.Partitions {
			// A partition that is being moved lists its old replicas and its new ones.
			if n := int16(len(p.Replicas)); i == 0 || n < t.ReplicationFactor {
				t.ReplicationFactor = n
			}
			t.leaders[p.Partition] = p.Leader
		}
		state.Topics[t.Topic] = t
	}
	return state
}

func (s State) names() []string { return slices.Sorted(maps.Keys(s.Topics)) }

func (c *Client) addConfigs(ctx context.Context, state State) error {
	described, err := c.admin.DescribeTopicConfigs(ctx, state.names()...)
	if err != nil {
		return fmt.Errorf("describing topic configs: %w", err)
	}
	for _, resource := range described {
		t := state.Topics[resource.Name]
		if t == nil {
			continue
		}
		if resource.Err != nil {
			t.Err = fmt.Errorf("describing its configs: %w", resource.Err)
		}
		for _, config := range resource.Configs {
			if config.Value == nil || config.Sensitive {
				continue
			}
			if config.Source == kmsg.ConfigSourceDynamicTopicConfig {
				t.Configs[config.Key] = *config.Value
			}
			switch config.Key {
			case "cleanup.policy", "retention.ms", "retention.bytes":
				t.Effective[config.Key] = *config.Value
			}
		}
	}
	return nil
}

// addGroups fails if any group cannot be read: to leave it out would say that
// it has no offsets.
func (c *Client) addGroups(ctx context.Context, state State) error {
	groups, err := c.admin.ListGroups(ctx)
	if err != nil {
		return fmt.Errorf("listing consumer groups: %w", err)
	}
	for group, reply := range c.admin.FetchManyOffsets(ctx, groups.Groups()...) {
		// Such a group has just been deleted, or is of a kind that commits no offsets.
		if reply.Err != nil && !errors.Is(reply.Err, kerr.GroupIDNotFound) {
			return fmt.Errorf("reading the offsets of group %q: %w", group, reply.Err)
		}
		for _, o := range reply.Fetched.Sorted() {
			switch t := state.Topics[o.Topic]; {
			case t == nil:
			case o.Err != nil:
				t.Err = fmt.Errorf("reading the offsets of group %q: %w", group, o.Err)
			case o.At >= 0:
				if t.Groups[group] == nil {
					t.Groups[group] = map[int32]tier.GroupOffset{}
				}
				t.Groups[group][o.Partition] = tier.GroupOffset{Offset: o.At, Metadata: o.Metadata}
			}
		}
	}
	return nil
}

// addOffsets leaves out the partitions that do not answer, so that one without
// a leader does not cost the others their snapshot.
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

// dropDeleted takes out the topics that no longer have the id they began with.
// Deleting a topic wipes its groups' offsets, so what was read of it is void.
// Every broker is asked, since a group's coordinator may have heard first.
func (c *Client) dropDeleted(ctx context.Context, state State, brokers []kmsg.MetadataResponseBroker) error {
	for _, broker := range brokers {
		metadata, err := kmsg.NewPtrMetadataRequest().RequestWith(ctx, c.kafka.Broker(int(broker.NodeID)))
		if err != nil {
			return fmt.Errorf("broker %d at %s:%d: %w", broker.NodeID, broker.Host, broker.Port, err)
		}
		now := newState(metadata, nil).Topics
		maps.DeleteFunc(state.Topics, func(name string, t *Topic) bool { return now[name] == nil || now[name].id != t.id })
	}
	return nil
}
