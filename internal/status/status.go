// Package status reports what an archive has, how far it is behind a cluster or a
// broker, and whether Kafka's retention can be cut without losing a record.
// It writes nothing, and never calls something safe that it could not check.
package status

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/tierlog/tierlog/engine/logdir"
	"github.com/tierlog/tierlog/internal/catalog"
	"github.com/tierlog/tierlog/internal/cluster"
	"github.com/tierlog/tierlog/internal/topicpattern"
	"github.com/tierlog/tierlog/tier"
)

// Options are the flags of tierlog status.
type Options struct {
	Archive *tier.Archive
	// Location names the archive in messages.
	Location string
	// Dirs and Client may be nil.
	Dirs   *logdir.Dirs
	Client *cluster.Client
	// OffsetsOnly asks the cluster for no configs and groups, and for no proof that it hides no topic.
	OffsetsOnly bool
	// Filter applies only if Topic is empty.
	Topic, TopicID string
	Filter         topicpattern.Filter
	// Retention, if set, is the retention.ms to give a Verdict on. It needs Client.
	Retention time.Duration
	// LagLimit, if set, asks for a Summary, in which records that have waited longer are a problem.
	LagLimit time.Duration
	// Warn is told of a mistyped Filter, and of an archive that does not exist.
	Warn func(format string, args ...any)
}

// Report is the output of status --json.
type Report struct {
	Partitions []*Partition `json:"partitions"`
	Retention  *Verdict     `json:"retention,omitempty"`
	Summary    *Summary     `json:"summary,omitempty"`
	// Errs are the failures of log directories, of topics and then of partitions.
	Errs []error `json:"-"`
	// TopicsHidden says that the cluster hides topics from this user.
	TopicsHidden bool `json:"-"`
}

// Partition is a partition under one topic id.
type Partition struct {
	tier.PartitionID
	// Archived is null for a partition that was never archived.
	Archived *tier.PartitionInfo `json:"archived"`
	// Lag is null if neither the log directories nor the cluster show the partition.
	Lag *Lag `json:"lag"`
	// PendingGap is what retention has deleted, unarchived, since the last offload pass.
	PendingGap *tier.Gap `json:"pendingGap,omitempty"`
	// BeforeArchive are the cluster's offsets below the archive's start, except those that were pruned.
	BeforeArchive *tier.Gap `json:"beforeArchive,omitempty"`
	// DivergedAt is the first offset at which the cluster's records differ from the archive's.
	DivergedAt *int64 `json:"divergedAt,omitempty"`
	// Missing says that the archive has other partitions of the topic, and not this one.
	Missing bool   `json:"missing,omitempty"`
	Error   string `json:"error,omitempty"`
	// Problems, worst first, and SecondsToLoss are set only with a Summary. SecondsToLoss is the
	// least time until retention could delete an unarchived record, if there is a known limit.
	Problems      []ProblemKind `json:"problems,omitempty"`
	SecondsToLoss *float64      `json:"secondsToLoss,omitempty"`
	// Live is nil unless the cluster has the partition.
	Live *cluster.Topic `json:"-"`

	inArchive bool
	topic     archivedTopic
	replica   *catalog.Replica
	// pruned are the offsets that were pruned from the archive and that the cluster still has.
	pruned *tier.Gap
	groups []group
	err    error
}

// Gaps returns the gaps that the archive has recorded, and the pending one.
func (p *Partition) Gaps() []tier.Gap {
	switch {
	case p.Archived == nil:
		return nil
	case p.PendingGap == nil:
		return p.Archived.Gaps
	}
	return append(slices.Clone(p.Archived.Gaps), *p.PendingGap)
}

// Check examines the chosen partitions of the cluster, the log directories and the archive.
// A partition's failure goes in the report, unless the store failed for every partition.
func Check(ctx context.Context, opts Options) (Report, error) {
	c := &checker{Options: opts, found: map[tier.PartitionID]*Partition{}}
	partitions, err := c.findPartitions(ctx)
	if err != nil {
		return Report{}, err
	}
	errs, err := loadEach(ctx, partitions, func(p *Partition) error {
		p.err = cmp.Or(p.err, c.examine(ctx, p))
		if p.err != nil {
			p.Error = p.err.Error()
		}
		return p.err
	})
	report := Report{Partitions: partitions, Errs: slices.Concat(c.unreadable, errs), TopicsHidden: c.cluster.HiddenErr != nil}
	if c.Retention > 0 {
		report.Retention = c.checkRetention(partitions)
	}
	if c.LagLimit > 0 && err == nil {
		c.applyTiering(ctx, partitions)
		report.Summary = summarize(partitions, scope{
			cluster: c.Client != nil, logDirs: c.Dirs != nil, listingErrs: c.unreadable, lagLimit: c.LagLimit, now: time.Now(),
		})
	}
	return report, err
}

// loadEach loads partitions in parallel, and returns each failure with its partition's name.
// If the store failed for all of them, that is the one error.
func loadEach[P fmt.Stringer](ctx context.Context, partitions []P, load func(P) error) (failures []error, err error) {
	errs := make([]error, len(partitions))
	err = catalog.ForEach(partitions, func(i int, p P) error {
		errs[i] = load(p)
		return ctx.Err()
	})
	if len(errs) > 0 && !slices.ContainsFunc(errs, func(err error) bool { return !tier.RequestFailed(err) }) {
		return nil, cmp.Or(err, errs[0])
	}
	for i, err := range errs {
		if err != nil {
			failures = append(failures, fmt.Errorf("%s: %w", partitions[i], err))
		}
	}
	return failures, err
}

func (c *checker) examine(ctx context.Context, p *Partition) error {
	var archived *tier.Partition
	if p.inArchive {
		opened, info, err := catalog.OpenWithInfo(ctx, c.Archive, p.PartitionID)
		if err != nil {
			return err
		}
		archived, p.Archived = opened, &info
	}
	if p.Live == nil {
		return p.measureLag(ctx, c.Client)
	}
	if _, hasLeader := p.Live.StartOffsets[p.Partition]; !hasLeader {
		return errors.New("the cluster gave no offsets for it: it may have no leader")
	}
	if archived != nil {
		if err := p.compareWithCluster(ctx, c.Client, archived); err != nil {
			return err
		}
	}
	if err := p.measureLag(ctx, c.Client); err != nil || c.Retention == 0 {
		return err
	}
	return p.findGroups(ctx, c.Client)
}
