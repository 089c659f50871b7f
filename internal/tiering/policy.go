// Package tiering makes Kafka delete a topic's records only once they are archived. It turns
// Kafka's retention by time off, keeps a policy in the archive in its place, and trims the brokers'
// logs with DeleteRecords. It also tells those trims from the deletions that people make.
package tiering

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/internal/cluster"
	"github.com/tierlog/tierlog/tier"
)

const (
	retentionMs = "retention.ms"
	unlimited   = "-1"
)

// Cluster is what trimming asks of Kafka. cluster.Client describes each method.
type Cluster interface {
	DescribeTopics(ctx context.Context, names []string) (cluster.State, error)
	RetentionMayDelete(ctx context.Context, topic string, partition int32) (bool, error)
	AskLeader(ctx context.Context, t *cluster.Topic, partition, epoch int32) (cluster.Leader, error)
	DeleteRecords(ctx context.Context, leader cluster.Leader, topic string, partition int32, offset int64) error
}

// Policies returns the archive's policies, with advice if they are damaged.
func Policies(ctx context.Context, archive *tier.Archive) (map[string]tier.TieringPolicy, error) {
	policies, err := archive.TieringPolicies(ctx)
	if errors.Is(err, record.ErrCorrupt) {
		err = fmt.Errorf("%w: put its last version back, or else remove what is left of it and run tierlog tier again for each tiered topic", err)
	}
	return policies, err
}

func localRetention(policy tier.TieringPolicy) time.Duration {
	return time.Duration(policy.LocalRetentionMs) * time.Millisecond
}

// fault says how a topic on the cluster has departed from its policy, or is nil. live may be nil.
// With a fault the topic may still be safe to trim.
func fault(policy tier.TieringPolicy, live *cluster.Topic) (trimmable bool, _ error) {
	switch {
	case live == nil, errors.Is(live.Err, kerr.UnknownTopicOrPartition):
		return false, errors.New("it is no longer on the cluster: remove its policy with tierlog tier --undo")
	case live.Err != nil:
		return false, live.Err
	case live.TopicID != policy.TopicID:
		return false, errors.New("it was deleted and created again, and the new topic is not tiered: run tierlog tier for it again, or --undo")
	case len(policy.LogStarts) == 0:
		return false, errors.New("tierlog tier has not finished for it, so nothing is trimmed: unless that is still running, run it again")
	case whyNotTierable(live) != "":
		return false, errors.New("it is no longer trimmed: " + whyNotTierable(live))
	case live.Effective[retentionMs] != unlimited:
		return true, fmt.Errorf("its retention.ms was set to %s, so Kafka can delete records before they are archived: run tierlog tier for it again, or --undo", live.Effective[retentionMs])
	}
	return true, nil
}

// whyNotTierable names a setting that rules trimming out, or is empty.
func whyNotTierable(live *cluster.Topic) string {
	if policy := live.Effective["cleanup.policy"]; strings.Contains(policy, "compact") {
		return "its cleanup.policy is " + policy + ", and a trim would delete the latest records of keys, which readers of a compacted topic expect on the brokers"
	}
	if live.Configs["remote.storage.enable"] == "true" {
		return "it uses Kafka's own tiered storage"
	}
	return ""
}

// Account returns a partition's state once it explains logStart, which the caller must have read
// from the leader before the call. A trim is stored before it is sent, so a later log start is a person's
// deletion, unless Kafka's retention can have caused it. noticed says that this call found one.
func Account(ctx context.Context, archive *tier.Archive, kafka Cluster, policy tier.TieringPolicy, id tier.PartitionID, logStart int64) (_ tier.TrimState, noticed bool, _ error) {
	state, err := archive.TrimState(ctx, id)
	var tieredAt int64 // a partition that was added later began at 0
	if int(id.Partition) < len(policy.LogStarts) {
		tieredAt = policy.LogStarts[id.Partition]
	}
	if err != nil || len(policy.LogStarts) == 0 || logStart <= max(state.AccountedTo, tieredAt) {
		return state, false, err
	}
	byRetention, err := kafka.RetentionMayDelete(ctx, id.Topic, id.Partition)
	if err != nil {
		return state, false, fmt.Errorf("cannot tell why its log now starts at %d: %w", logStart, err)
	}
	state, err = archive.UpdateTrimState(ctx, id, func(s *tier.TrimState) {
		if logStart > s.AccountedTo {
			s.AccountedTo = logStart
			if !byRetention {
				s.DeletedBelow, noticed = logStart, true
			}
		}
	})
	return state, noticed && err == nil, err
}

// NoteDeletion stores that a person has deleted a partition's records below offset.
func NoteDeletion(ctx context.Context, archive *tier.Archive, id tier.PartitionID, offset int64) (tier.TrimState, error) {
	return archive.UpdateTrimState(ctx, id, func(s *tier.TrimState) {
		s.AccountedTo, s.DeletedBelow = max(s.AccountedTo, offset), max(s.DeletedBelow, offset)
	})
}

// ShowOriginalRetention gives the tiered topics in state the retention.ms that tiering replaced, so
// that a snapshot, and a restore from it, has that and not the unlimited one.
func ShowOriginalRetention(state cluster.State, policies map[string]tier.TieringPolicy) {
	for name, t := range state.Topics {
		policy, tiered := policies[name]
		if !tiered || policy.TopicID != t.TopicID || t.Configs[retentionMs] != unlimited {
			continue
		}
		t.Effective[retentionMs], t.Configs[retentionMs] = policy.RetentionMs, policy.RetentionMs
		if !policy.Overridden {
			delete(t.Configs, retentionMs)
		}
	}
}
