package cluster

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tierlog/tierlog/tier"
)

const (
	// adviceTimeout is short, since an offload pass waits for the answer.
	adviceTimeout = 3 * time.Second
	// retentionMaxAge is how long an answer about a topic's retention is used.
	retentionMaxAge = 30 * time.Second
)

// Advisor answers an offload pass's questions about topics.
type Advisor struct {
	// Connect returns the client. It is called for each request.
	Connect func() (*Client, error)
	// Archive has the id of the cluster that the answers must come from.
	Archive *tier.Archive
	// OnRetention is called with the outcome of each request for topics' retention.
	OnRetention func(error)

	retention map[string]tier.Retention
	asked     map[string]time.Time
}

// Retention is for tier.OffloadOptions. While the cluster does not answer, the
// last answers are returned. Calls must not overlap.
func (a *Advisor) Retention(ctx context.Context, topics []string) map[string]tier.Retention {
	if a.asked == nil {
		a.retention, a.asked = map[string]tier.Retention{}, map[string]time.Time{}
	}
	if !slices.ContainsFunc(topics, func(topic string) bool { return time.Since(a.asked[topic]) >= retentionMaxAge }) {
		return a.retention
	}
	maps.DeleteFunc(a.retention, func(topic string, _ tier.Retention) bool { return !slices.Contains(topics, topic) })
	_, err := within(ctx, adviceTimeout, func(ctx context.Context) (struct{}, error) { return struct{}{}, a.askRetention(ctx, topics) })
	clear(a.asked)
	for _, topic := range topics {
		a.asked[topic] = time.Now()
	}
	a.OnRetention(err)
	return a.retention
}

func (a *Advisor) askRetention(ctx context.Context, topics []string) error {
	client, err := a.Connect()
	if err != nil {
		return err
	}
	reply, err := client.describeConfigs(ctx, topics, "cleanup.policy", "retention.ms", "retention.bytes", "remote.storage.enable", "local.retention.ms", "local.retention.bytes")
	if err != nil {
		return fmt.Errorf("asking Kafka at %s: %w", client.bootstrap, err)
	}
	var refused error
	for _, resource := range reply.Resources {
		configs := map[string]string{}
		for _, config := range resource.Configs {
			if config.Value != nil {
				configs[config.Name] = *config.Value
			}
		}
		delete(a.retention, resource.ResourceName)
		if retention, ok := localRetention(configs); ok {
			a.retention[resource.ResourceName] = retention
		} else if err := kerr.ErrorForCode(resource.ErrorCode); err != nil && !errors.Is(err, kerr.UnknownTopicOrPartition) {
			refused = fmt.Errorf("describing the configs of topic %q: %w", resource.ResourceName, err)
		}
	}
	return refused
}

// LocalRetention returns the limits on the topic's log on a broker's disk, or false
// if they are not known. It sees the local limits of Kafka's own tiered storage only
// where the topic sets them itself.
func (t *Topic) LocalRetention() (tier.Retention, bool) {
	configs := map[string]string{}
	maps.Copy(configs, t.Configs)
	maps.Copy(configs, t.Effective)
	return localRetention(configs)
}

// DeletesByRetention says whether the topic's cleanup.policy lets retention delete records.
func (t *Topic) DeletesByRetention() bool { return deletesByRetention(t.Effective) }

func deletesByRetention(configs map[string]string) bool {
	return strings.Contains(configs["cleanup.policy"], "delete")
}

// localRetention returns the limits that a topic's configs put on a broker's disk.
func localRetention(configs map[string]string) (tier.Retention, bool) {
	limit := func(name string) (int64, error) {
		// With Kafka's own tiered storage the local limit applies, unless it is -2.
		if local, ok := configs["local."+name]; ok && local != "-2" && configs["remote.storage.enable"] == "true" {
			name = "local." + name
		}
		return strconv.ParseInt(configs[name], 10, 64)
	}
	millis, millisErr := limit("retention.ms")
	bytes, bytesErr := limit("retention.bytes")
	_, described := configs["cleanup.policy"]
	switch {
	case millisErr != nil || bytesErr != nil || !described:
		return tier.Retention{}, false
	case !deletesByRetention(configs) && configs["remote.storage.enable"] != "true":
		return tier.Retention{Time: -1, Bytes: -1}, true
	case millis > math.MaxInt64/int64(time.Millisecond):
		millis = -1
	}
	return tier.Retention{Time: time.Duration(millis) * time.Millisecond, Bytes: bytes}, true
}

// TopicExists is for tier.OffloadOptions.
func (a *Advisor) TopicExists(ctx context.Context, topic, topicID string) (bool, error) {
	client, err := a.Connect()
	if err != nil {
		return false, err
	}
	reply, err := within(ctx, adviceTimeout, func(ctx context.Context) (*kmsg.MetadataResponse, error) { return client.metadata(ctx, topic) })
	if err != nil {
		return false, err
	}
	if len(reply.Topics) != 1 || reply.ClusterID == nil {
		return false, fmt.Errorf("no answer about topic %q", topic)
	}
	found := reply.Topics[0]
	if err := kerr.ErrorForCode(found.ErrorCode); err != nil && !errors.Is(err, kerr.UnknownTopicOrPartition) {
		return false, err
	}
	if found.ErrorCode == 0 && TopicIDText(found.TopicID) == topicID {
		return true, nil
	}
	// The topic would also be missing if this were the wrong cluster.
	return false, a.Archive.CheckCluster(ctx, *reply.ClusterID)
}
