// Package offload is what the offload command and the sidecar share: the choice of
// partitions, the requests to their cluster, the bandwidth limit, and the wording
// of what a pass found. RunOnce is the command's single pass; package sidecar has the loop.
package offload

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/tierlog/tierlog/engine/logdir"
	"github.com/tierlog/tierlog/internal/cluster"
	"github.com/tierlog/tierlog/internal/clusterlog"
	"github.com/tierlog/tierlog/internal/metrics"
	"github.com/tierlog/tierlog/internal/tiering"
	"github.com/tierlog/tierlog/internal/topicpattern"
	"github.com/tierlog/tierlog/tier"
)

// Job says what to archive, from one broker's disks or from a cluster.
type Job struct {
	Filter topicpattern.Filter
	// ExcludeOrigin says where the config file or the environment set Filter.Exclude, if it did.
	ExcludeOrigin string
	Offload       tier.OffloadOptions
	// Kafka is nil without --bootstrap-server.
	Kafka *cluster.Lazy
	// Cluster is nil unless the partitions are read over the network.
	Cluster *clusterlog.Cluster
	// RecordsOnly saves no snapshots, for a user who may not read topic configs and groups.
	RecordsOnly bool
	Metrics     *metrics.Offload
}

// Choose returns the replicas whose topic matches the filter, and the topics of all
// the replicas, sorted and without repeats.
func (j Job) Choose(replicas []*logdir.Partition) (sources []logdir.Source, topics []string) {
	for _, p := range replicas {
		topic, _ := p.Name()
		topics = append(topics, topic)
		if j.Filter.Matches(topic) {
			sources = append(sources, p)
		}
	}
	slices.Sort(topics)
	return sources, slices.Compact(topics)
}

// FilterWarnings says how the filter may be a mistake, given the broker's topics.
func (j Job) FilterWarnings(topics []string) []string {
	return append(j.Filter.Warnings(topics), j.Filter.SharedExcludeWarning(topics, j.ExcludeOrigin, "archived")...)
}

// PassOptions returns Offload, set up to ask the cluster for each topic's retention and
// whether a topic was deleted. onRetention gets the outcome of each request for retention.
func (j Job) PassOptions(archive *tier.Archive, onRetention func(error)) tier.OffloadOptions {
	opts := j.Offload
	if j.Kafka != nil {
		if j.RecordsOnly {
			onRetention = func(error) {}
		}
		advisor := &cluster.Advisor{Connect: j.Kafka.Connect, Archive: archive, OnRetention: onRetention}
		opts.Retention, opts.TopicExists = advisor.Retention, advisor.TopicExists
	}
	return opts
}

// SaveSnapshots saves topic configs and group offsets, and records the outcome in the
// metrics. It also returns what the cluster said, even if that could not be saved.
func (j Job) SaveSnapshots(ctx context.Context, archive *tier.Archive, snapshotter *cluster.Snapshotter) (state cluster.State, saved int, err error) {
	began := time.Now()
	if !j.RecordsOnly {
		j.Metrics.ExpectSnapshots()
	}
	client, err := j.Kafka.Connect()
	if err == nil && j.RecordsOnly {
		state, err = client.DescribeOffsets(ctx, j.Filter.Matches)
	} else if err == nil {
		state, err = j.audit(ctx, archive, client)
	}
	if err == nil && j.Cluster == nil { // an alert compares this with the number of sidecars
		j.Metrics.ObserveCluster(state.ID, state.Brokers)
	}
	if err == nil {
		saved, err = j.save(ctx, snapshotter, state)
	}
	if err != nil {
		j.Metrics.SnapshotErrors.Inc()
	} else if !j.RecordsOnly {
		j.Metrics.ObserveSnapshots(began)
	}
	return state, saved, err
}

func (j Job) save(ctx context.Context, snapshotter *cluster.Snapshotter, state cluster.State) (saved int, err error) {
	if j.RecordsOnly {
		return 0, snapshotter.NoteTopicIDs(ctx, state)
	}
	saved, err = snapshotter.Save(ctx, state)
	if j.Cluster != nil && len(state.GroupErrs) > 0 {
		err = errors.Join(err, errors.New("to archive without topic configs and group offsets, give --records-only"))
	}
	return saved, err
}

// audit describes the cluster, with the retention that tiered topics had before. A policy is stored
// before retention is turned off and removed after it is back, so the policies are read on both sides.
func (j Job) audit(ctx context.Context, archive *tier.Archive, client *cluster.Client) (cluster.State, error) {
	before, err := tiering.Policies(ctx, archive)
	if err != nil {
		return cluster.State{}, err
	}
	state, err := client.Audit(ctx, j.Filter.Matches)
	if err != nil {
		return state, err
	}
	after, err := tiering.Policies(ctx, archive)
	maps.Copy(before, after)
	tiering.ShowOriginalRetention(state, before)
	return state, err
}

// NewTrimmer returns the trimmer of the tiered topics. Without Kafka it fails if there are any.
func (j Job) NewTrimmer(archive *tier.Archive) *tiering.Trimmer {
	connect := func() (tiering.Cluster, error) {
		if j.Kafka == nil {
			return nil, errors.New("this broker has tiered topics, and without --bootstrap-server they are not trimmed and grow without limit")
		}
		return j.Kafka.Connect()
	}
	return &tiering.Trimmer{Archive: archive, Connect: connect, Metrics: j.Metrics.Tiering, DryRun: j.Offload.DryRun}
}

// CheckLogDirs asks the broker whether it has log directories other than dirs.
func (j Job) CheckLogDirs(ctx context.Context, dirs *logdir.Dirs) error {
	client, err := j.Kafka.Connect()
	if err != nil {
		return err
	}
	return client.CheckLogDirs(ctx, dirs, j.Filter.Matches)
}
