package restore

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/tierlog/tierlog/cmd/internal/cluster"
	"github.com/tierlog/tierlog/tier"
)

// settleTimeout is how long a cluster gets to act on a change.
const settleTimeout = 2 * time.Minute

// TopicOptions say how MakeTopics places replicas.
type TopicOptions struct {
	// Replicas is the replication factor, or 0 for the saved one.
	Replicas int
	// OnBroker, if set, gets the only replica of every partition for now.
	OnBroker *int32
	DryRun   bool
}

// TopicAction is what MakeTopics does about a topic.
type TopicAction string

// A topic is created, or exists empty and is reused, or has a plan and is kept.
const (
	TopicCreated TopicAction = "created"
	TopicReused  TopicAction = "reused"
	TopicKept    TopicAction = "kept"
)

// TopicReport is one topic's outcome.
type TopicReport struct {
	Action TopicAction `json:"action"`
	// NewTopicID is empty in a dry run, for a topic that does not exist.
	NewTopicID string `json:"newTopicId"`
	Replicas   int    `json:"replicas"`
	// Reassignment, with OnBroker, has each partition's replicas for afterwards.
	Reassignment [][]int32 `json:"reassignment,omitempty"`
	Warnings     []string  `json:"warnings"`
	Plan         *Plan     `json:"plan"`

	configs map[string]*string
	// partitions is how many the topic had before.
	partitions int
}

// target is the cluster that is restored to.
type target struct {
	client   *cluster.Client
	admin    *kadm.Client
	plans    Plans
	brokers  []int32
	defaults map[string]string
}

func newTarget(ctx context.Context, client *cluster.Client, plans Plans) (*target, error) {
	t := &target{client: client, admin: client.Admin(), plans: plans}
	brokers, err := t.admin.ListBrokers(ctx)
	if err != nil {
		return nil, fmt.Errorf("listing the brokers: %w", err)
	}
	if t.brokers = brokers.NodeIDs(); len(t.brokers) == 0 {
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
	if err != nil {
		return nil, fmt.Errorf("reading the default retention from the configs of broker %d: %w", t.brokers[0], err)
	}
	t.defaults = topicDefaults(configs)
	return t, nil
}

// MakeTopics gives each plan an empty topic with no retention, and fixes the plan
// under that topic's id. It changes nothing if it refuses any, and may be run again.
func MakeTopics(ctx context.Context, client *cluster.Client, store Plans, plans []*Plan, opts TopicOptions) ([]*TopicReport, error) {
	wanted := map[string]bool{}
	for _, plan := range plans {
		wanted[plan.Name] = true
	}
	state, err := client.Describe(ctx, func(name string) bool { return wanted[name] })
	if err != nil {
		return nil, err
	}
	t, err := newTarget(ctx, client, store)
	switch {
	case err != nil:
		return nil, err
	case opts.Replicas > len(t.brokers):
		return nil, fmt.Errorf("--replication-factor is %d, and the brokers that are up are %v", opts.Replicas, t.brokers)
	case opts.OnBroker != nil && !slices.Contains(t.brokers, *opts.OnBroker):
		return nil, fmt.Errorf("--on-broker is %d, and the brokers that are up are %v", *opts.OnBroker, t.brokers)
	}
	reports, errs := make([]*TopicReport, len(plans)), make([]error, len(plans))
	for i, plan := range plans {
		if reports[i], errs[i] = t.decide(ctx, plan, state.Topics[plan.Name], opts); errs[i] == nil && reports[i].Action == TopicCreated {
			errs[i] = t.create(ctx, t.admin.ValidateCreateTopics, reports[i])
		}
	}
	if err := errors.Join(errs...); err != nil {
		return nil, err
	}
	warnUnsaved(reports)
	fresh := slices.DeleteFunc(slices.Clone(reports), func(r *TopicReport) bool { return r.Action == TopicKept })
	if opts.DryRun || len(fresh) == 0 {
		return reports, nil
	}
	for _, r := range fresh {
		if r.Action == TopicCreated {
			err = t.create(ctx, t.admin.CreateTopics, r)
		} else {
			err = t.reuse(ctx, r)
		}
		if err != nil {
			return nil, err
		}
	}
	for _, r := range fresh {
		if err := settle(ctx, settleTimeout, func() error { return t.place(ctx, r.Plan, opts.OnBroker) }); err != nil {
			return nil, fmt.Errorf("topic %q is not ready: %w; run this again once it is", r.Plan.Name, err)
		}
	}
	return reports, t.fix(ctx, fresh, wanted)
}

// decide says what to do about a plan's topic, of which live is nil if it does not exist.
func (t *target) decide(ctx context.Context, plan *Plan, live *cluster.Topic, opts TopicOptions) (*TopicReport, error) {
	r := &TopicReport{Action: TopicCreated, Plan: plan, Warnings: []string{}}
	if live != nil {
		r.Action, r.NewTopicID, r.partitions = TopicReused, live.TopicID, int(live.Partitions)
		fixed, err := t.plans.Load(ctx, live.TopicID)
		if err == nil {
			r.keep(fixed)
		} else if errors.Is(err, tier.ErrNotArchived) {
			err = checkEmpty(plan, live)
		}
		if err != nil {
			return nil, err
		}
	}
	plan = r.Plan
	replicas, notes := plan.replicas(opts.Replicas, len(t.brokers))
	switch r.Replicas = replicas; {
	case opts.OnBroker != nil:
		r.Replicas, r.Reassignment = 1, spread(len(plan.Partitions), replicas, *opts.OnBroker, t.brokers)
		if r.Action == TopicKept && live.ReplicationFactor > 1 {
			notes = append(notes, fmt.Sprintf("%s has %d replicas, and --on-broker moves no topic that has a plan: unless its data is in place, delete it and begin again", plan.Name, live.ReplicationFactor))
			r.Replicas = int(live.ReplicationFactor)
		}
	case live != nil:
		if r.Replicas, notes = int(live.ReplicationFactor), nil; r.Replicas != replicas {
			notes = []string{fmt.Sprintf("%s exists with a replication factor of %d, not %d, and keeps it", plan.Name, r.Replicas, replicas)}
		}
	}
	configs, configNotes := plan.configs(r.Replicas, t.defaults)
	if live != nil {
		saved := configs
		configs, configNotes = maps.Clone(live.Configs), nil
		for _, key := range slices.Sorted(maps.Keys(saved)) {
			switch {
			case r.Action == TopicKept:
			case key == retentionMs, key == retentionBytes:
				configs[key] = unlimited
			case configs[key] != saved[key]:
				configNotes = append(configNotes, fmt.Sprintf("%s exists without the saved %s=%s: set it yourself, or delete the topic and begin again", plan.Name, key, saved[key]))
			}
		}
	}
	r.Warnings = append(r.Warnings, slices.Concat(plan.shortfalls(), notes, configNotes)...)
	if loss := plan.retentionLoss(plan.finalRetention(configs, t.defaults), time.Now()); loss != "" {
		r.Warnings = append(r.Warnings, loss+"; restore groups will leave retention unlimited unless given --apply-retention")
	}
	r.configs = map[string]*string{}
	for key, value := range configs {
		r.configs[key] = &value
	}
	return r, nil
}

// warnUnsaved has the first topic without a snapshot speak for all such.
func warnUnsaved(reports []*TopicReport) {
	plans := make([]*Plan, len(reports))
	for i, r := range reports {
		plans[i] = r.Plan
	}
	if i := slices.IndexFunc(plans, func(p *Plan) bool { return p.Snapshot == nil }); i >= 0 {
		reports[i].Warnings = append(unsavedWarning(plans), reports[i].Warnings...)
	}
}

// keep lets a plan that was fixed earlier displace the one just made.
func (r *TopicReport) keep(fixed *Plan) {
	if fixed.Topic != r.Plan.Topic || fixed.TopicID != r.Plan.TopicID || !reflect.DeepEqual(fixed.Choice, r.Plan.Choice) {
		r.Warnings = append(r.Warnings, fmt.Sprintf("%s keeps its plan of %s, whose choice differs from this one: to choose again, delete the topic first",
			fixed.Name, fixed.Made.Format(time.RFC3339)))
	}
	r.Action, r.Plan = TopicKept, fixed
}

func checkEmpty(plan *Plan, live *cluster.Topic) error {
	if live.Err != nil {
		return fmt.Errorf("topic %q: %w", plan.Name, live.Err)
	}
	for p := range live.Partitions {
		if end, known := live.EndOffsets[p]; !known {
			return fmt.Errorf("topic %q exists, and partition %d has no leader to say whether it is empty: start its brokers", plan.Name, p)
		} else if end > 0 {
			return fmt.Errorf("topic %q exists and holds records: restore it under another name with --as, leave it out with --exclude, or stop its producers and delete it", plan.Name)
		}
	}
	if int(live.Partitions) > len(plan.Partitions) {
		return fmt.Errorf("topic %q exists with %d partitions and had %d, so keys would move: delete it, or use --as", plan.Name, live.Partitions, len(plan.Partitions))
	}
	return nil
}

type createFunc func(context.Context, int32, int16, map[string]*string, ...string) (kadm.CreateTopicResponses, error)

func (t *target) create(ctx context.Context, create createFunc, r *TopicReport) error {
	replies, err := create(ctx, int32(len(r.Plan.Partitions)), int16(r.Replicas), r.configs, r.Plan.Name)
	if reply := replies[r.Plan.Name]; err == nil {
		err = refusal(reply.Err, reply.ErrMessage)
	}
	if errors.Is(err, kerr.InvalidConfig) {
		err = fmt.Errorf("%w; make the topic yourself, empty, and run this again", err)
	}
	if err != nil {
		return fmt.Errorf("creating topic %q: %w", r.Plan.Name, err)
	}
	return nil
}

func (t *target) reuse(ctx context.Context, r *TopicReport) error {
	name := r.Plan.Name
	err := t.alter(ctx, name, []kadm.AlterConfig{{Name: retentionMs, Value: new(unlimited)}, {Name: retentionBytes, Value: new(unlimited)}})
	if err != nil || r.partitions == len(r.Plan.Partitions) {
		return err
	}
	replies, err := t.admin.UpdatePartitions(ctx, len(r.Plan.Partitions), name)
	if err = errors.Join(err, refusal(replies[name].Err, replies[name].ErrMessage)); err != nil {
		return fmt.Errorf("adding partitions to topic %q: %w", name, err)
	}
	return nil
}

func (t *target) alter(ctx context.Context, topic string, changes []kadm.AlterConfig) error {
	replies, err := t.admin.AlterTopicConfigs(ctx, changes, topic)
	for _, reply := range replies {
		err = errors.Join(err, refusal(reply.Err, reply.ErrMessage))
	}
	if err != nil {
		return fmt.Errorf("changing the configs of topic %q: %w", topic, err)
	}
	return nil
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
func (t *target) fix(ctx context.Context, reports []*TopicReport, wanted map[string]bool) error {
	var state cluster.State
	err := settle(ctx, settleTimeout, func() (err error) {
		if state, err = t.client.Describe(ctx, func(name string) bool { return wanted[name] }); err != nil {
			return err
		}
		for _, r := range reports {
			if live := state.Topics[r.Plan.Name]; live == nil || live.Err != nil || len(live.EndOffsets) < len(r.Plan.Partitions) {
				return fmt.Errorf("topic %q does not answer for all its partitions: run this again once it does", r.Plan.Name)
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	for _, r := range reports {
		live := state.Topics[r.Plan.Name]
		if err := checkEmpty(r.Plan, live); err != nil {
			return err
		}
		fixed, err := t.plans.Fix(ctx, r.Plan, live.TopicID)
		if err != nil {
			return fmt.Errorf("storing the plan of topic %q: %w; with read-only credentials, run this again with --plan-dir", r.Plan.Name, err)
		}
		if r.NewTopicID = live.TopicID; !fixed.Made.Equal(r.Plan.Made) {
			r.keep(fixed)
		}
	}
	return nil
}

// refusal prefers the broker's own words to those that go with its error code.
func refusal(err error, message string) error {
	if err == nil || message == "" {
		return err
	}
	return fmt.Errorf("%s (%w)", message, err)
}

// settle tries until it succeeds, Kafka refuses for good, or the time is up.
func settle(ctx context.Context, timeout time.Duration, try func() error) error {
	for deadline := time.Now().Add(timeout); ; {
		err := try()
		if code, refused := errors.AsType[*kerr.Error](err); err == nil || refused && !code.Retriable || time.Now().After(deadline) {
			return err
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(250 * time.Millisecond):
		}
	}
}
