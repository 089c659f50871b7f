package restore

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/tierlog/tierlog/internal/cluster"
	"github.com/tierlog/tierlog/internal/human"
)

// leaderTimeout is how long brokers that have just started get to elect leaders.
const leaderTimeout = 30 * time.Second

// GroupOptions say what Finish does about retention. With neither set, it puts
// retention back unless that would delete restored records, or was done before.
type GroupOptions struct {
	KeepRetention, ApplyRetention bool
	DryRun                        bool
}

// FinishReport is one topic's outcome.
type FinishReport struct {
	Topic  string        `json:"topic"`
	Plan   *Plan         `json:"-"`
	Groups []GroupReport `json:"groups"`
	// Retention has retention.ms and retention.bytes as they apply afterwards.
	Retention map[string]string `json:"retention,omitempty"`
	// RetentionHeld says that retention stays unlimited, as it would delete restored records.
	RetentionHeld bool `json:"retentionHeld"`
	// CutShort says that the plan leaves out too many records older than its UntilTime.
	CutShort bool `json:"cutShort"`
	// LeavesOut says that the bucket may hold chosen records that the plan does not restore.
	LeavesOut bool `json:"leavesOut"`
	// Deleted says that Kafka has deleted restored records already, or may have.
	Deleted bool `json:"deleted"`
	// HasGaps says that some offsets or partitions were never archived.
	HasGaps bool `json:"hasGaps"`
	// UnderReplicated says that replicas are still to be added, or to catch up.
	UnderReplicated bool     `json:"underReplicated"`
	Warnings        warnings `json:"warnings"`
	Error           string   `json:"error,omitempty"`
}

// Finish commits the saved offsets and puts the saved retention back, for each
// topic that matches and has a plan. One that fails does not stop the others.
func (job Job) Finish(ctx context.Context, client *cluster.Client, opts GroupOptions) ([]*FinishReport, Outcome, error) {
	matches, warnOfFilter := job.watchFilter()
	defer warnOfFilter()
	state, err := client.Describe(ctx, matches)
	if err != nil {
		return nil, Outcome{}, err
	}
	plans, skipped, err := job.loadPlans(ctx, state, matches)
	if err != nil {
		return nil, Outcome{}, err
	}
	if len(plans) == 0 && len(skipped) == 0 {
		return nil, Outcome{}, errors.New("no matching topic of this cluster has a restore plan: run tierlog restore topics or restore records first, give the same --archive and --plan-dir here, and check that --topics matches the restored name")
	}
	// A topic that still lacks a leader after this is refused by checkInPlace.
	_ = retryFor(ctx, leaderTimeout, func() error {
		for _, live := range state.Topics {
			if plans[live.TopicID] != nil && len(live.EndOffsets) < int(live.Partitions) {
				if later, err := client.Describe(ctx, matches); err == nil {
					state = later
				}
				return kerr.LeaderNotAvailable
			}
		}
		return nil
	})
	allProduced := !slices.ContainsFunc(slices.Collect(maps.Values(plans)), func(p *Plan) bool { return !p.produced() })
	t, err := newTarget(ctx, job, client, allProduced)
	if err != nil {
		return nil, Outcome{}, err
	}
	job.WarnOfSkipped(skipped)
	reports, outcome := []*FinishReport{}, newOutcome(nil, skipped)
	for _, name := range slices.Sorted(maps.Keys(state.Topics)) {
		live := state.Topics[name]
		if plans[live.TopicID] == nil {
			continue
		}
		r := newFinishReport(plans[live.TopicID], live, opts)
		if err := t.finish(ctx, r, live, opts); err != nil {
			r.Error, outcome.Skipped = err.Error(), append(outcome.Skipped, skip(name, err))
		} else {
			outcome.done = append(outcome.done, r.Plan)
			if r.Deleted {
				outcome.deleted = append(outcome.deleted, name)
			}
		}
		reports = append(reports, r)
	}
	return reports, outcome, ctx.Err()
}

func newFinishReport(plan *Plan, live *cluster.Topic, opts GroupOptions) *FinishReport {
	deletions := plan.policyWarnings(live.Effective)
	if !opts.ApplyRetention {
		deletions = append(deletions, plan.deletionWarnings(live)...)
	}
	return &FinishReport{
		Topic: live.Topic, Plan: plan, Groups: []GroupReport{}, Warnings: append(warnings{}, slices.Concat(plan.missingDataWarnings(), deletions)...),
		CutShort: plan.CutShort(), LeavesOut: plan.LeavesOut(), HasGaps: plan.hasGaps(), Deleted: len(deletions) > 0,
	}
}

func (t *target) finish(ctx context.Context, r *FinishReport, live *cluster.Topic, opts GroupOptions) error {
	if err := r.Plan.checkInPlace(live); err != nil {
		return err
	}
	if err := retryFor(ctx, leaderTimeout, func() error { return t.checkFirstRecords(ctx, r.Plan) }); err != nil {
		return err
	}
	metadata, err := t.admin.Metadata(ctx, r.Topic)
	if err := errors.Join(err, metadata.Topics.Error()); err != nil {
		return fmt.Errorf("looking up its replicas: %w", err)
	}
	lacking := r.Plan.replicaWarnings(metadata.Topics[r.Topic].Partitions)
	r.UnderReplicated, r.Warnings = len(lacking) > 0, append(r.Warnings, lacking...)
	if err := t.commitGroups(ctx, r, live, opts.DryRun); err != nil {
		return err
	}
	return t.putConfigsBack(ctx, r, live, opts)
}

// addGrowth raises the sizes in the report's plan to those on the brokers, since
// retention.bytes also counts what was produced after the restore.
func (t *target) addGrowth(ctx context.Context, r *FinishReport) {
	partitions := kadm.TopicsSet{}
	for _, part := range r.Plan.Partitions {
		partitions.Add(r.Topic, part.Partition)
	}
	dirs, err := t.admin.DescribeAllLogDirs(ctx, partitions)
	if err != nil {
		r.Warnings.add("%s: %s is compared only with the restored size, as the present size is not known: %v", r.Topic, retentionBytes, err)
	}
	for i := range r.Plan.Partitions {
		part := &r.Plan.Partitions[i]
		for _, broker := range dirs {
			replica, _ := broker.LookupPartition(r.Topic, part.Partition)
			part.Bytes = max(part.Bytes, replica.Size)
		}
	}
}

// putConfigsBack leaves a setting as it is, with a warning, if the cluster refuses the saved value.
// It puts retention back only once, since the operator may make it unlimited again afterwards.
func (t *target) putConfigsBack(ctx context.Context, r *FinishReport, live *cluster.Topic, opts GroupOptions) error {
	done, err := t.job.Plans.Archive.RetentionRestored(ctx, live.TopicID)
	if err != nil {
		return fmt.Errorf("reading whether its retention was put back already: %w", err)
	}
	opts.KeepRetention = opts.KeepRetention || done && !opts.ApplyRetention
	if !opts.KeepRetention && retentionLimit(r.Plan.finalRetention(live.Configs, t.defaults)[retentionBytes]) < math.MaxInt64 {
		t.addGrowth(ctx, r)
	}
	changes := r.putBack(r.Plan, live, t.defaults, opts, time.Now())
	changes, refused, err := acceptedSettings(nil, changes, func(changes []kadm.AlterConfig) error { return t.alter(ctx, r.Topic, changes, true) })
	if err == nil && !opts.DryRun {
		err = t.alter(ctx, r.Topic, changes, false)
	}
	if err != nil {
		r.Retention = nil
		return err
	}
	mark := !opts.DryRun && !opts.KeepRetention && !r.RetentionHeld
	for _, key := range slices.Sorted(maps.Keys(refused)) {
		r.Warnings.add("%s: %s stays %s, as the cluster refuses to put it back: %v", r.Topic, key, live.Configs[key], refused[key])
		if _, isRetention := r.Retention[key]; isRetention {
			r.Retention[key], mark = live.Configs[key], false
		}
	}
	if !mark {
		return nil
	}
	if err := t.job.Plans.Archive.MarkRetentionRestored(ctx, live.TopicID); err != nil {
		r.Warnings.add("%s: retention is put back, but that cannot be recorded with the plans, so give --keep-retention if you run this again: %v", r.Topic, err)
	}
	return nil
}

func (p *Plan) checkInPlace(live *cluster.Topic) error {
	if p.produced() && !p.progress.Done {
		return errors.New("its records are not all written: run tierlog restore records again, which writes the rest or says why it cannot")
	}
	for n, part := range p.Partitions {
		switch end, known := live.EndOffsets[part.Partition]; {
		case !known:
			return fmt.Errorf("partition %d has no leader: start its brokers, and run this again", part.Partition)
		case p.produced() && end < p.progress.Partitions[n].Records:
			return fmt.Errorf("partition %d ends at offset %d, and had %s when the restore finished: delete the topic and restore it again", part.Partition, end, human.Count(p.progress.Partitions[n].Records, "record"))
		case !p.produced() && end < part.End:
			return fmt.Errorf("its data is not in place: partition %d ends at offset %d and the plan at %d; run tierlog restore data on every broker that has a replica, with all of them stopped", part.Partition, end, part.End)
		}
	}
	return live.Err
}

// deletionWarnings name the restored offsets that are below the cluster's log start.
func (p *Plan) deletionWarnings(live *cluster.Topic) (w warnings) {
	for n, part := range p.Partitions {
		if p.produced() {
			part.From, part.Until = 0, p.progress.Partitions[n].Records
		}
		if start := min(live.StartOffsets[part.Partition], part.Until); start > part.From {
			w.add("%s-%d: Kafka has already deleted the restored offsets %d to %d: to get them back, delete the topic and restore it again, and make sure that nothing sets its retention meanwhile",
				p.Name, part.Partition, part.From, start-1)
		}
	}
	return w
}

// checkFirstRecords detects a partition that restore data skipped, and that a producer
// has since filled past the plan's end: its first record is later than any in the plan.
func (t *target) checkFirstRecords(ctx context.Context, plan *Plan) error {
	if plan.produced() {
		return nil // restore records has checked the offset of each batch
	}
	firsts, err := t.admin.ListOffsetsAfterMilli(ctx, 0, plan.Name)
	if err := errors.Join(err, firsts.Error()); err != nil {
		return fmt.Errorf("looking up its first records: %w", err)
	}
	for _, part := range plan.Partitions {
		first, _ := firsts.Lookup(plan.Name, part.Partition)
		closingMarker := first.Timestamp == plan.Made.UnixMilli() // of a partition that got no record
		if part.MaxTimestamp >= 0 && first.Offset < part.Until && first.Timestamp > part.MaxTimestamp && !closingMarker {
			return topicErrorf("its data is not in place, as offset %d of partition %d has the timestamp %s, later than any in the plan: stop its producers, delete the topic and begin again with restore topics",
				first.Offset, part.Partition, human.Timestamp(first.Timestamp))
		}
	}
	return nil
}
