package cluster

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tierlog/tierlog/engine/logdir"
)

// ErrLogDirLeftOut matches the error for a broker's log directory that tierlog was not given.
var ErrLogDirLeftOut = errors.New("give every directory in the broker's log.dirs, or its server.properties as --broker-config")

// CheckLogDirs asks the broker that owns dirs whether it keeps replicas elsewhere,
// of topics that keep accepts. It compares replicas and not paths, which may be
// mounted under other names. It returns nil for a broker that is down.
func (c *Client) CheckLogDirs(ctx context.Context, dirs *logdir.Dirs, keep func(topic string) bool) error {
	return checkLogDirs(ctx, dirs, keep, func() ([]kadm.DescribedLogDir, error) {
		described, err := within(ctx, contactTimeout, func(ctx context.Context) ([]kadm.DescribedLogDir, error) {
			return c.describeLogDirs(ctx, dirs.Brokers(ctx))
		})
		if err != nil {
			return nil, fmt.Errorf("comparing the log directories with those of the broker: asking Kafka at %s: %w", c.bootstrap, err)
		}
		return described, nil
	})
}

// checkLogDirs reports the replicas that are not in dirs, and that the broker has in one directory
// both before and after they are listed. Any other may just have been created, moved or deleted.
func checkLogDirs(ctx context.Context, dirs *logdir.Dirs, keep func(topic string) bool, askBroker func() ([]kadm.DescribedLogDir, error)) error {
	before, err := askBroker()
	if err != nil {
		return err
	}
	// Deleted replicas do not count: one that moves to another disk leaves such a copy behind.
	replicas, err := dirs.Partitions(ctx)
	if err != nil {
		return nil //nolint:nilerr // the offload pass reports a directory that cannot be listed
	}
	onDisk := kadm.TopicsSet{}
	for _, replica := range replicas {
		onDisk.Add(replica.Name())
	}
	var errs []error
	askAgain := sync.OnceValues(askBroker)
	for _, dir := range before {
		missing := slices.DeleteFunc(dir.Topics.Sorted(), func(p kadm.DescribedLogDirPartition) bool {
			return p.IsFuture || !keep(p.Topic) || onDisk.Lookup(p.Topic, p.Partition)
		})
		if len(missing) == 0 {
			continue
		}
		after, err := askAgain()
		if err != nil {
			return err
		}
		missing = slices.DeleteFunc(missing, func(p kadm.DescribedLogDirPartition) bool {
			return !slices.ContainsFunc(after, func(now kadm.DescribedLogDir) bool {
				_, has := now.Topics.Lookup(p.Topic, p.Partition)
				return has && now.Broker == dir.Broker && now.Dir == dir.Dir
			})
		})
		if len(missing) > 0 {
			errs = append(errs, fmt.Errorf("broker %d has replicas in %s that are not being archived, such as %s-%d (%d in all): %w",
				dir.Broker, dir.Dir, missing[0].Topic, missing[0].Partition, len(missing), ErrLogDirLeftOut))
		}
	}
	return errors.Join(errs...)
}

// describeLogDirs returns the log directories of those of the brokers that are up.
func (c *Client) describeLogDirs(ctx context.Context, brokers []logdir.Broker) ([]kadm.DescribedLogDir, error) {
	metadata, err := c.metadata(ctx)
	if err != nil {
		return nil, err
	}
	var described []kadm.DescribedLogDir
	for _, broker := range brokers {
		if metadata.ClusterID != nil && broker.ClusterID != "" && broker.ClusterID != *metadata.ClusterID {
			return nil, fmt.Errorf("it is cluster %q, and the log directory is from %q: check --bootstrap-server", *metadata.ClusterID, broker.ClusterID)
		}
		if !slices.ContainsFunc(metadata.Brokers, func(b kmsg.MetadataResponseBroker) bool { return b.NodeID == broker.ID }) {
			continue
		}
		dirs, err := c.admin.DescribeBrokerLogDirs(ctx, broker.ID, nil)
		if err != nil {
			return nil, err
		}
		described = append(described, dirs.Sorted()...)
	}
	return described, nil
}
