package cluster

import (
	"context"
	"errors"
	"fmt"
	"slices"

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
	// The broker is asked first, so that every replica that it names is on disk when the directories are listed.
	described, err := within(ctx, contactTimeout, func(ctx context.Context) ([]kadm.DescribedLogDir, error) {
		return c.describeLogDirs(ctx, dirs.Brokers(ctx))
	})
	if err != nil {
		return fmt.Errorf("comparing the log directories with those of the broker: asking Kafka at %s: %w", c.bootstrap, err)
	}
	replicas, err := dirs.Replicas(ctx)
	if err != nil {
		return nil //nolint:nilerr // the offload pass reports a directory that cannot be listed
	}
	onDisk := kadm.TopicsSet{}
	for _, replica := range replicas {
		onDisk.Add(replica.Name())
	}
	var errs []error
	for _, dir := range described {
		missing := slices.DeleteFunc(dir.Topics.Sorted(), func(p kadm.DescribedLogDirPartition) bool {
			return p.IsFuture || !keep(p.Topic) || onDisk.Lookup(p.Topic, p.Partition)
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
