package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/tierlog/tierlog/cmd/internal/cluster"
	"github.com/tierlog/tierlog/cmd/internal/verdict"
	"github.com/tierlog/tierlog/engine/logdir"
	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/internal/config"
	"github.com/tierlog/tierlog/tier"
)

type statusCommand struct {
	*app
	archive        archiveFlags
	logDirs        logDirFlags
	cluster        clusterFlags
	filter         topicFilter
	topic, topicID string
	retention      time.Duration
	json           bool

	client *cluster.Client
	// live is the cluster, or empty without --bootstrap-server.
	live       cluster.State
	partitions map[tier.PartitionID]*partitionStatus
	topicsSeen map[string]bool
	// unreadable are the log directories and topics that could not be listed.
	unreadable []error
}

func newStatusCommand(a *app) *cobra.Command {
	c := &statusCommand{app: a, partitions: map[tier.PartitionID]*partitionStatus{}, topicsSeen: map[string]bool{}}
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show what is archived, what is not yet, and whether retention can be cut",
		Long: `Show each partition's archived offsets and gaps. Given a broker's log directories
or a cluster, also show the lag: what is not archived yet, and the age of its
first record. Only log directories give the lag in bytes. Nothing is written.

--check-retention answers whether it is safe to cut Kafka's retention to that
time, and lists the evidence. It is not if a partition was never archived, has a
gap, differs from its archive, or lags by more than half the time, or if a consumer
or share group's next record is older than the time. What could not be checked,
for want of a right or a leader for example, is not safe either.

The exit status is 3 if there is a gap, a partition cannot be checked, or the
answer is no.`,
		Example: `  tierlog status --archive s3://backups/kafka --log-dir /var/lib/kafka
  tierlog status --archive s3://backups/kafka --bootstrap-server kafka:9092 \
      --check-retention 1d`,
		Args: noArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if cmd.Flags().Changed("check-retention") && c.retention <= 0 {
				return usagef("--check-retention must be more than zero, such as 1d")
			}
			return c.run(cmd.Context())
		},
	}
	flags := cmd.Flags()
	c.archive.register(flags)
	c.logDirs.register(cmd)
	c.cluster.register(flags)
	c.filter.register(flags)
	flags.StringVarP(&c.topic, "topic", "t", "", "show only the topic of this `name`")
	flags.StringVar(&c.topicID, "topic-id", "", "show only the history with this topic `id`")
	flags.Var(config.Duration(&c.retention), "check-retention", "say whether it is safe to cut retention to this; needs --bootstrap-server")
	flags.BoolVar(&c.json, "json", false, "print the report as JSON")
	return cmd
}

// partitionStatus is an entry of status --json.
type partitionStatus struct {
	tier.PartitionID
	// Archived is null for a partition that was never archived.
	Archived *tier.PartitionInfo `json:"archived"`
	// Lag is null if neither the log directories nor the cluster show the partition.
	Lag *partitionLag `json:"lag"`
	// PendingGap is what the log has lost since the last offload pass.
	PendingGap *tier.Gap `json:"pendingGap,omitempty"`
	// BeforeArchive is what the cluster has below the archive's start, and was not pruned.
	BeforeArchive *tier.Gap `json:"beforeArchive,omitempty"`
	// DivergedAt is the offset from which the cluster does not have the archive's records.
	DivergedAt *int64 `json:"divergedAt,omitempty"`
	// Missing says that the archive has other partitions of the topic, and not this one.
	Missing bool   `json:"missing,omitempty"`
	Error   string `json:"error,omitempty"`

	listed bool // in the archive
	// pruned is what the cluster still has of the offsets that were pruned.
	pruned  *tier.Gap
	replica logdir.Source
	state   logdir.State
	live    *cluster.Topic
	// groups are those that read the topic. Only --check-retention looks.
	groups []verdict.Group
	err    error
}

func (c *statusCommand) run(ctx context.Context) (err error) {
	if c.retention > 0 && !c.cluster.given() {
		return usagef("--check-retention needs --bootstrap-server: only the cluster knows every partition and consumer group")
	}
	if c.topic != "" {
		if err := logdir.CheckTopicName(c.topic); err != nil {
			return usagef("--topic: %w", err)
		}
	}
	if c.cluster.given() {
		if c.client, err = c.cluster.connect(); err != nil {
			return err
		}
		defer c.client.Close()
	}
	open := c.archive.openExisting
	if c.retention > 0 { // for which "nothing was ever archived" is an answer
		open = c.archive.open
	}
	archive, err := open(ctx, c.app, markStoreErrors)
	if err != nil {
		return err
	}
	defer archive.Close()
	// The archive is read last. Otherwise what was archived and then deleted in
	// between would look like a gap.
	for _, find := range []func(context.Context, *tier.Archive) error{c.findInCluster, c.findInLogDirs, c.findInArchive} {
		if err := find(ctx, archive); err != nil {
			return err
		}
	}
	if c.topic == "" {
		for _, warning := range c.filter.warnings(slices.Collect(maps.Keys(c.topicsSeen))) {
			c.say("%s", warning)
		}
	}
	partitions := slices.AppendSeq([]*partitionStatus{}, maps.Values(c.partitions))
	slices.SortFunc(partitions, func(a, b *partitionStatus) int {
		return cmp.Or(cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.TopicID, b.TopicID), cmp.Compare(a.Partition, b.Partition))
	})
	switch {
	case c.retention > 0 && len(c.blindSpots()) > 0: // the topic may exist, so the answer is "unchecked"
	case c.retention > 0 && !slices.ContainsFunc(partitions, func(p *partitionStatus) bool { return p.live != nil }):
		return errors.New("the cluster shows no such topic to check: see --topic, --topic-id, --topics and --exclude")
	case len(partitions) == 0 && len(c.unreadable) == 0 && c.topic+c.topicID != "":
		return fmt.Errorf("topic %s is %w; tierlog ls lists what is", strings.TrimSpace(c.topic+" "+c.topicID), tier.ErrNotArchived)
	}

	var work errgroup.Group
	work.SetLimit(manifestLoads)
	for _, p := range partitions {
		work.Go(func() error {
			p.err = cmp.Or(p.err, c.examine(ctx, archive, p))
			if p.err != nil {
				p.Error = p.err.Error()
			}
			return ctx.Err()
		})
	}
	if err := work.Wait(); err != nil {
		return err
	}
	answered := func(p *partitionStatus) bool { return !errors.As(p.err, new(storeError)) }
	if len(partitions) > 0 && !slices.ContainsFunc(partitions, answered) {
		return partitions[0].err
	}
	return c.report(partitions)
}

// wants also notes the name, so that a pattern that matches none can be reported.
func (c *statusCommand) wants(topic string) bool {
	c.topicsSeen[topic] = true
	return topic == c.topic || c.topic == "" && c.filter.matches(topic)
}

// entry returns a partition's entry, which is left out of the report if --topic-id names another.
func (c *statusCommand) entry(topic, topicID string, partition int32) *partitionStatus {
	id := tier.PartitionID{Topic: topic, TopicID: topicID, Partition: partition}
	p := cmp.Or(c.partitions[id], &partitionStatus{PartitionID: id})
	if c.topicID == "" || c.topicID == topicID || topicID == "" {
		c.partitions[id] = p
	}
	return p
}

func (c *statusCommand) findInCluster(ctx context.Context, archive *tier.Archive) error {
	if c.client == nil {
		return nil
	}
	state, err := c.client.Audit(ctx, c.wants)
	if err != nil {
		return err
	}
	if c.retention > 0 {
		c.client.AddShareGroups(ctx, &state)
	}
	c.live = state
	if state.HiddenErr != nil {
		c.unreadable = append(c.unreadable, state.HiddenErr)
	}
	for _, t := range state.Topics {
		if t.Partitions == 0 && t.Err != nil {
			c.unreadable = append(c.unreadable, fmt.Errorf("topic %q: %w", t.Topic, t.Err))
		}
		for number := range t.Partitions {
			c.entry(t.Topic, t.TopicID, number).live = t
		}
	}
	return checkSameCluster(ctx, archive, state.ID, "--bootstrap-server")
}

func (c *statusCommand) findInLogDirs(ctx context.Context, archive *tier.Archive) error {
	if !c.logDirs.given() {
		return nil
	}
	paths, err := c.logDirs.paths()
	if err != nil {
		return err
	}
	dirs, err := logdir.Open(paths...)
	if err != nil {
		return err
	}
	replicas, err := dirs.Partitions(ctx)
	if err != nil {
		c.unreadable = append(c.unreadable, err)
	}
	var clusterID string
	for _, replica := range replicas {
		if topic, number := replica.Name(); c.wants(topic) {
			state, err := replica.State(ctx)
			p := c.entry(topic, state.TopicID, number)
			if p.err = err; err == nil {
				p.replica, p.state, clusterID = replica, state, cmp.Or(state.ClusterID, clusterID)
			}
		}
	}
	return checkSameCluster(ctx, archive, clusterID, "the log directories")
}

func checkSameCluster(ctx context.Context, archive *tier.Archive, clusterID, source string) error {
	err := archive.CheckCluster(ctx, clusterID)
	if errors.Is(err, tier.ErrOtherCluster) { // not wrapped, since status has no --adopt to suggest
		return fmt.Errorf("%s; check --archive and %s", err.Error(), source)
	}
	return err
}

func (c *statusCommand) findInArchive(ctx context.Context, archive *tier.Archive) (err error) {
	topics := make([]tier.Topic, 1)
	if c.topic == "" {
		topics, err = archive.Topics(ctx)
	} else {
		topics[0], err = archive.Topic(ctx, c.topic)
	}
	switch {
	case errors.Is(err, tier.ErrNoArchive):
		c.say("%s: %s", c.archive.location, err)
	case errors.Is(err, record.ErrCorrupt):
		c.unreadable = append(c.unreadable, err)
	case err != nil && !errors.Is(err, tier.ErrNotArchived):
		return err
	}
	for _, topic := range topics {
		if !c.wants(topic.Name) {
			continue
		}
		for _, history := range topic.Histories {
			for _, number := range history.Partitions {
				c.entry(topic.Name, history.TopicID, number).listed = true
			}
		}
	}
	c.findMissing(ctx, archive, topics)
	return ctx.Err()
}

// findMissing marks the partitions that an archived topic lacks, whether the
// archive, the cluster or a log directory shows that they exist.
func (c *statusCommand) findMissing(ctx context.Context, archive *tier.Archive, topics []tier.Topic) {
	topics = slices.DeleteFunc(topics, func(t tier.Topic) bool { return !c.wants(t.Name) })
	missing, errs := missingPartitions(ctx, archive, topics, c.topicID)
	c.unreadable = append(c.unreadable, errs...)
	for _, id := range missing {
		c.entry(id.Topic, id.TopicID, id.Partition)
	}
	archived := map[tier.PartitionID]bool{}
	for _, p := range c.partitions {
		if p.listed {
			archived[tier.PartitionID{Topic: p.Topic, TopicID: p.TopicID}] = true
		}
	}
	for _, p := range c.partitions {
		p.Missing = !p.listed && archived[tier.PartitionID{Topic: p.Topic, TopicID: p.TopicID}]
	}
}

func (c *statusCommand) examine(ctx context.Context, archive *tier.Archive, p *partitionStatus) error {
	if p.listed {
		partition, err := archive.Partition(ctx, p.PartitionID)
		if err != nil {
			return err
		}
		info, err := partition.Info(ctx)
		if err != nil {
			return err
		}
		p.Archived = &info
		if err := p.compareWithCluster(ctx, c.client, partition); err != nil {
			return err
		}
	}
	if err := p.measureLag(ctx, c.client); err != nil || c.retention == 0 || p.live == nil {
		return err
	}
	return p.findGroups(ctx, c.client)
}
