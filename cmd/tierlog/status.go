package main

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/tierlog/tierlog/engine/logdir"
	"github.com/tierlog/tierlog/internal/cluster"
	"github.com/tierlog/tierlog/internal/setting"
	"github.com/tierlog/tierlog/internal/topicpattern"
	"github.com/tierlog/tierlog/internal/verdict"
	"github.com/tierlog/tierlog/tier"
)

type statusCommand struct {
	*app
	archive        archiveFlags
	logDirs        logDirFlags
	cluster        clusterFlags
	filter         topicpattern.Filter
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
as when a right or a leader is missing, is not safe either.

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
	registerTopicFilter(flags, &c.filter)
	flags.StringVarP(&c.topic, "topic", "t", "", "show only the topic of this `name`")
	flags.StringVar(&c.topicID, "topic-id", "", "show only the history with this topic `id`")
	flags.Var(setting.Duration(&c.retention), "check-retention", "say whether it is safe to cut retention to this; needs --bootstrap-server")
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
	if err := checkTopicFlags(c.topic, ""); err != nil {
		return err
	}
	if c.cluster.given() {
		c.client, err = c.cluster.connect()
		if err != nil {
			return err
		}
		defer c.client.Close()
	}
	open := c.archive.openExisting
	if c.retention > 0 { // for which "nothing was ever archived" is an answer
		open = c.archive.open
	}
	archive, err := open(ctx, c.app)
	if err != nil {
		return err
	}
	defer archive.Close()
	partitions, err := c.findPartitions(ctx, archive)
	if err != nil {
		return err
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
	answered := func(p *partitionStatus) bool { return !tier.RequestFailed(p.err) }
	if len(partitions) > 0 && !slices.ContainsFunc(partitions, answered) {
		return partitions[0].err
	}
	return c.report(partitions)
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
