package restore

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/tierlog/tierlog/internal/cluster"
)

// apply creates the topics and stores their plans. A dry run only checks that it could store them.
func (t *target) apply(ctx context.Context, clusterID string, topics *Topics, opts TopicOptions) error {
	allStored := !slices.ContainsFunc(topics.Reports, func(r *TopicReport) bool { return !r.planStored })
	switch {
	case opts.DryRun && allStored:
		return nil
	case opts.DryRun:
		return cannotStore(t.job.Plans.Archive.CheckWrites(ctx))
	}
	if err := t.job.Plans.saveSkipped(ctx, clusterID, topics); err != nil || allStored {
		return cannotStore(err)
	}
	if err := topics.eachUnplanned(func(r *TopicReport) error { return t.createOrReuse(ctx, r) }); err != nil {
		return err
	}
	if err := t.placeAll(ctx, topics, opts.OnBroker); err != nil {
		return err
	}
	if err := t.storePlans(ctx, topics); err != nil {
		return err
	}
	return cannotStore(t.job.Plans.saveSkipped(ctx, clusterID, topics))
}

func cannotStore(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("the plans cannot be stored: %w; with read-only credentials, run this again with --plan-dir", err)
}

func (t *target) createOrReuse(ctx context.Context, r *TopicReport) error {
	if r.Action == TopicReused {
		return t.reuse(ctx, r, false)
	}
	if err := t.create(ctx, r, alterations(r.settings), false); errors.Is(err, kerr.TopicAlreadyExists) {
		return fmt.Errorf("topic %q was just created by another restore or a producer, so stop that and run this again: %w", r.Plan.Name, err)
	} else if err != nil {
		return fmt.Errorf("creating topic %q: %w", r.Plan.Name, err)
	}
	return nil
}

func (t *target) create(ctx context.Context, r *TopicReport, settings []kadm.AlterConfig, validateOnly bool) error {
	configs := map[string]*string{}
	for _, setting := range settings {
		configs[setting.Name] = setting.Value
	}
	create := t.admin.CreateTopics
	if validateOnly {
		create = t.admin.ValidateCreateTopics
	}
	replies, err := create(ctx, int32(len(r.Plan.Partitions)), int16(r.Replicas), configs, r.Plan.Name)
	return needsACL(errors.Join(err, refusal(replies[r.Plan.Name].Err, replies[r.Plan.Name].ErrMessage)), "CREATE", r.Plan.Name)
}

// reuse changes the configs of an empty topic, and adds the partitions that it lacks.
func (t *target) reuse(ctx context.Context, r *TopicReport, validateOnly bool) error {
	name := r.Plan.Name
	if err := t.alter(ctx, name, alterations(r.settings), validateOnly); err != nil || r.existingPartitions == len(r.Plan.Partitions) {
		return err
	}
	update := t.admin.UpdatePartitions
	if validateOnly {
		update = t.admin.ValidateUpdatePartitions
	}
	replies, err := update(ctx, len(r.Plan.Partitions), name)
	if err := errors.Join(err, refusal(replies[name].Err, replies[name].ErrMessage)); err != nil {
		return fmt.Errorf("adding partitions to topic %q: %w", name, needsACL(err, "ALTER", name))
	}
	return nil
}

// placeAll waits until the replicas are in place. The time-out starts again only after
// a success, so that a cluster that is stuck costs one wait, not one for each topic.
func (t *target) placeAll(ctx context.Context, topics *Topics, onBroker *int32) error {
	deadline := time.Now().Add(changeTimeout)
	return topics.eachUnplanned(func(r *TopicReport) error {
		err := retryFor(ctx, time.Until(deadline), func() error { return t.place(ctx, r.Plan, onBroker) })
		switch {
		case ctx.Err() != nil:
			return ctx.Err()
		case err != nil:
			return topicErrorf("topic %q is not ready: %w; run this again once it is", r.Plan.Name, err)
		}
		deadline = time.Now().Add(changeTimeout)
		return nil
	})
}

// place returns nil once every replica of an empty topic is where it belongs, in
// sync, and has the directory that restore data looks for. Until then it asks for
// the moves that are missing, whether the topic is new or reused.
func (t *target) place(ctx context.Context, plan *Plan, onBroker *int32) error {
	metadata, err := t.admin.Metadata(ctx, plan.Name)
	if err != nil {
		return err
	}
	partitions := metadata.Topics[plan.Name].Partitions.Sorted()
	if len(partitions) < len(plan.Partitions) {
		return fmt.Errorf("it has %d of %d partitions", len(partitions), len(plan.Partitions))
	}
	var moves kadm.AlterPartitionAssignmentsReq
	for _, p := range partitions {
		if onBroker != nil && !slices.Equal(p.Replicas, []int32{*onBroker}) {
			moves.Assign(plan.Name, p.Partition, []int32{*onBroker})
		}
	}
	if len(moves) > 0 {
		replies, err := t.admin.AlterPartitionAssignments(ctx, moves)
		return errors.Join(fmt.Errorf("some partitions have not moved to broker %d", *onBroker), err, replies.Error())
	}
	if t.records {
		return nil // it needs no directories, and waits for each leader itself
	}
	dirs, dirsErr := t.admin.DescribeAllLogDirs(ctx, metadata.Topics.TopicsSet())
	for _, p := range partitions {
		if p.Leader < 0 || len(p.ISR) < len(p.Replicas) {
			return fmt.Errorf("partition %d has leader %d, and of its replicas %v, %v are in sync", p.Partition, p.Leader, p.Replicas, p.ISR)
		}
		for _, broker := range p.Replicas {
			if _, ok := dirs[broker].LookupPartition(plan.Name, p.Partition); !ok {
				return errors.Join(fmt.Errorf("broker %d shows no directory for partition %d", broker, p.Partition), dirsErr)
			}
		}
	}
	return nil
}

// storePlans stores the plan of each topic that is still empty.
func (t *target) storePlans(ctx context.Context, topics *Topics) error {
	var state cluster.State
	lacksOffsets := func(r *TopicReport) bool {
		live := state.Topics[r.Plan.Name]
		return !r.planStored && (live == nil || live.Err != nil || len(live.EndOffsets) < len(r.Plan.Partitions))
	}
	errNoOffsets := errors.New("does not answer for all its partitions: run this again once it does")
	err := retryFor(ctx, changeTimeout, func() (err error) {
		state, err = topics.describe(ctx, t.client)
		if err == nil && slices.ContainsFunc(topics.Reports, lacksOffsets) {
			return errNoOffsets
		}
		return err
	})
	if err != nil && !errors.Is(err, errNoOffsets) {
		return err
	}
	return topics.eachUnplanned(func(r *TopicReport) error {
		if lacksOffsets(r) {
			return topicErrorf("topic %q %w", r.Plan.Name, errNoOffsets)
		}
		live := state.Topics[r.Plan.Name]
		if err := checkEmpty(r.Plan, live); err != nil {
			return err
		}
		if t.records && live.TopicID == cluster.TopicIDText([16]byte{}) {
			return topicErrorf("topic %q has no id, as before Kafka 2.8, so a later run could not tell it from another topic of that name", r.Plan.Name)
		}
		stored, err := t.job.Plans.Store(ctx, r.Plan, live.TopicID)
		if err != nil {
			return cannotStore(err)
		}
		r.NewTopicID, r.planStored = live.TopicID, true
		if !stored.Made.Equal(r.Plan.Made) {
			if err := r.checkStored(stored, t.records); err != nil {
				return err
			}
			r.keep(stored)
		}
		return nil
	})
}
