package restore

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/tierlog/tierlog/internal/cluster"
)

// changeTimeout is how long a cluster gets to act on a change.
const changeTimeout = 2 * time.Minute

// target is the cluster that is restored to.
type target struct {
	job      Job
	client   *cluster.Client
	admin    *kadm.Client
	brokers  []int32
	defaults map[string]string
	// records says that the records are produced. That takes no right on the cluster
	// as a whole, which a managed service may not grant.
	records bool
}

func newTarget(ctx context.Context, job Job, client *cluster.Client, records bool) (*target, error) {
	t := &target{job: job, client: client, admin: client.Admin(), records: records}
	brokers, err := t.admin.ListBrokers(ctx)
	if err != nil {
		return nil, fmt.Errorf("listing the brokers: %w", err)
	}
	t.brokers = brokers.NodeIDs()
	if len(t.brokers) == 0 {
		return nil, errors.New("the cluster has no broker up")
	}
	described, err := t.admin.DescribeBrokerConfigs(ctx, t.brokers[0])
	configs := map[string]string{}
	for _, broker := range described {
		err = errors.Join(err, broker.Err)
		for _, config := range broker.Configs {
			configs[config.Key] = config.MaybeValue()
		}
	}
	if _, refused := errors.AsType[*kerr.Error](err); err != nil && (!records || !refused) {
		return nil, fmt.Errorf("reading the default retention from the configs of broker %d: %w", t.brokers[0], err)
	}
	t.defaults = topicDefaults(configs)
	for _, key := range []string{cleanupPolicy, retentionMs, retentionBytes} {
		if records && t.defaults[key] == "" {
			t.defaults[key] = unknownDefault
		}
	}
	return t, nil
}

// topicDefaults turns a broker's configs into the cleanup and retention settings
// of a topic that overrides none.
func topicDefaults(broker map[string]string) map[string]string {
	defaults := map[string]string{
		cleanupPolicy: broker["log.cleanup.policy"], retentionBytes: broker["log.retention.bytes"],
		minCompactionLag: broker["log.cleaner.min.compaction.lag.ms"], deleteRetention: broker["log.cleaner.delete.retention.ms"],
	}
	for _, unit := range []struct {
		key    string
		millis int64
	}{{"log.retention.ms", 1}, {"log.retention.minutes", 60_000}, {"log.retention.hours", 3_600_000}} {
		if n, err := strconv.ParseInt(broker[unit.key], 10, 64); err == nil {
			defaults[retentionMs] = strconv.FormatInt(max(n*unit.millis, -1), 10)
			break
		}
	}
	return defaults
}

// alterations returns the changes that set those configs, in order of name.
func alterations(configs map[string]string) (changes []kadm.AlterConfig) {
	for _, key := range slices.Sorted(maps.Keys(configs)) {
		changes = append(changes, kadm.AlterConfig{Name: key, Value: new(configs[key])})
	}
	return changes
}

func (t *target) alter(ctx context.Context, topic string, changes []kadm.AlterConfig, validateOnly bool) error {
	if len(changes) == 0 {
		return nil
	}
	alter := t.admin.AlterTopicConfigs
	if validateOnly {
		alter = t.admin.ValidateAlterTopicConfigs
	}
	replies, err := alter(ctx, changes, topic)
	for _, reply := range replies {
		err = errors.Join(err, refusal(reply.Err, reply.ErrMessage))
	}
	if err != nil {
		return fmt.Errorf("changing the configs of topic %q: %w", topic, needsACL(err, "ALTER_CONFIGS", topic))
	}
	return nil
}

// refusal puts the broker's error message before the generic text of its error code.
func refusal(err error, message string) error {
	if err == nil || message == "" {
		return err
	}
	return fmt.Errorf("%s (%w)", message, err)
}

// needsACL names the missing right, if err is a refusal to authorise an operation on the topic.
func needsACL(err error, operation, topic string) error {
	if !errors.Is(err, kerr.TopicAuthorizationFailed) {
		return err
	}
	return fmt.Errorf("this user lacks the ACL %s on topic %q: %w", operation, topic, err)
}

// retryFor calls try until it succeeds, fails in a way that a retry cannot fix, or the time is up.
func retryFor(ctx context.Context, timeout time.Duration, try func() error) error {
	deadline := time.Now().Add(timeout)
	for wait := 10 * time.Millisecond; ; wait = min(2*wait, 250*time.Millisecond) {
		err := try()
		_, skipsTopic := errors.AsType[topicError](err)
		code, fromKafka := errors.AsType[*kerr.Error](err)
		if err == nil || skipsTopic || fromKafka && !code.Retriable || time.Now().After(deadline) {
			return err
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(wait):
		}
	}
}
