package restore

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/tierlog/tierlog/cmd/internal/cluster"
)

// settleTimeout is how long a cluster gets to act on a change.
const settleTimeout = 2 * time.Minute

// make creates a report's topic, or readies the empty one that exists.
func (t *target) make(ctx context.Context, r *TopicReport) error {
	if r.Action == TopicReused {
		return t.reuse(ctx, r, false)
	}
	if err := t.create(ctx, r, r.configs, false); err != nil {
		return fmt.Errorf("creating topic %q: %w", r.Plan.Name, err)
	}
	return nil
}

func (t *target) create(ctx context.Context, r *TopicReport, configs map[string]*string, validateOnly bool) error {
	create := t.admin.CreateTopics
	if validateOnly {
		create = t.admin.ValidateCreateTopics
	}
	replies, err := create(ctx, int32(len(r.Plan.Partitions)), int16(r.Replicas), configs, r.Plan.Name)
	return errors.Join(err, refusal(replies[r.Plan.Name].Err, replies[r.Plan.Name].ErrMessage))
}

func noRetention() []kadm.AlterConfig {
	return []kadm.AlterConfig{{Name: retentionMs, Value: new(unlimited)}, {Name: retentionBytes, Value: new(unlimited)}}
}

func (t *target) reuse(ctx context.Context, r *TopicReport, validateOnly bool) error {
	name := r.Plan.Name
	changes := noRetention()
	for key, value := range r.cleanup {
		changes = append(changes, kadm.AlterConfig{Name: key, Value: &value})
	}
	if err := t.alter(ctx, name, changes, validateOnly); err != nil || r.partitions == len(r.Plan.Partitions) {
		return err
	}
	update := t.admin.UpdatePartitions
	if validateOnly {
		update = t.admin.ValidateUpdatePartitions
	}
	replies, err := update(ctx, len(r.Plan.Partitions), name)
	if err = errors.Join(err, refusal(replies[name].Err, replies[name].ErrMessage)); err != nil {
		return fmt.Errorf("adding partitions to topic %q: %w", name, err)
	}
	return nil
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
		return fmt.Errorf("changing the configs of topic %q: %w", topic, err)
	}
	return nil
}

// placeAll waits until the replicas are in place. The topics share one wait for
// a cluster that is stuck, and each that is placed starts it anew.
func (t *target) placeAll(ctx context.Context, topics *Topics, onBroker *int32) error {
	deadline := time.Now().Add(settleTimeout)
	return topics.each(func(r *TopicReport) error {
		err := settle(ctx, time.Until(deadline), func() error { return t.place(ctx, r.Plan, onBroker) })
		switch {
		case ctx.Err() != nil:
			return ctx.Err()
		case err != nil:
			return topicErrorf("topic %q is not ready: %w; run this again once it is", r.Plan.Name, err)
		}
		deadline = time.Now().Add(settleTimeout)
		return nil
	})
}

// place returns nil once every replica of an empty topic is where it belongs, in
// sync, and has the directory that restore data looks for. Until then it asks for
// the moves that are missing, which serves a new topic and a reused one alike.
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

// fix stores the plans, once it has seen that no producer has come in between.
func (t *target) fix(ctx context.Context, topics *Topics, wanted map[string]bool) error {
	var state cluster.State
	silent := func(r *TopicReport) bool {
		live := state.Topics[r.Plan.Name]
		return !r.planStored && (live == nil || live.Err != nil || len(live.EndOffsets) < len(r.Plan.Partitions))
	}
	errSilent := errors.New("does not answer for all its partitions: run this again once it does")
	err := settle(ctx, settleTimeout, func() (err error) {
		state, err = t.client.Describe(ctx, func(name string) bool { return wanted[name] })
		if err == nil && slices.ContainsFunc(topics.Reports, silent) {
			return errSilent
		}
		return err
	})
	if err != nil && !errors.Is(err, errSilent) {
		return err
	}
	return topics.each(func(r *TopicReport) error {
		if silent(r) {
			return topicErrorf("topic %q %w", r.Plan.Name, errSilent)
		}
		live := state.Topics[r.Plan.Name]
		if err := checkEmpty(r.Plan, live); err != nil {
			return err
		}
		fixed, err := t.plans.Fix(ctx, r.Plan, live.TopicID)
		if err != nil {
			return cannotStore(err)
		}
		r.NewTopicID, r.planStored = live.TopicID, true
		if !fixed.Made.Equal(r.Plan.Made) {
			r.keep(fixed)
		}
		return nil
	})
}

// refusal prefers the broker's own words to those that go with its error code.
func refusal(err error, message string) error {
	if err == nil || message == "" {
		return err
	}
	return fmt.Errorf("%s (%w)", message, err)
}

// settle tries until it succeeds, is refused for good, or the time is up.
func settle(ctx context.Context, timeout time.Duration, try func() error) error {
	for deadline := time.Now().Add(timeout); ; {
		err := try()
		_, final := errors.AsType[topicError](err)
		if code, refused := errors.AsType[*kerr.Error](err); err == nil || final || refused && !code.Retriable || time.Now().After(deadline) {
			return err
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(250 * time.Millisecond):
		}
	}
}
