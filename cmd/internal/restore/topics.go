package restore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/tierlog/tierlog/cmd/internal/cluster"
	"github.com/tierlog/tierlog/tier"
)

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
	// cleanup is what a reused topic must change, besides retention, to keep the restored records.
	cleanup map[string]string
	// partitions is how many the topic had before.
	partitions int
	planStored bool
}

// Topics is the outcome of MakeTopics.
type Topics struct {
	Reports []*TopicReport
	Skipped []Skipped
}

// each does a step for every topic whose plan is not stored yet, and skips those that fail it.
func (t *Topics) each(step func(*TopicReport) error) error {
	var sound []*TopicReport
	for _, r := range t.Reports {
		var err error
		if !r.planStored {
			err = step(r)
		}
		switch {
		case err == nil:
			sound = append(sound, r)
		case concernsOneTopic(err):
			t.Skipped = append(t.Skipped, Skip(r.Plan.Name, err))
		default:
			return err
		}
	}
	t.Reports = sound
	return nil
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

// MakeTopics gives each chosen topic an empty one with no retention, and fixes its
// plan under that topic's id. A topic that cannot be restored is skipped, and the
// later steps are told. It may be run again. The outcome is never nil: beside an
// error it has the topics that were skipped until then.
func MakeTopics(ctx context.Context, client *cluster.Client, archive *tier.Archive, store Plans, chosen Selection, choice Choice, opts TopicOptions) (*Topics, error) {
	topics, wanted := &Topics{Skipped: slices.Clone(chosen.Damaged)}, map[string]bool{}
	if err := choice.check(); err != nil {
		return topics, err
	}
	for _, name := range chosen.Topics {
		wanted[choice.name(name)] = true
	}
	state, err := client.Describe(ctx, func(name string) bool { return wanted[name] })
	if err != nil {
		return topics, err
	}
	t, err := newTarget(ctx, client, store)
	switch {
	case err != nil:
		return topics, err
	case opts.Replicas > len(t.brokers):
		return topics, fmt.Errorf("--replication-factor is %d, and the brokers that are up are %v", opts.Replicas, t.brokers)
	case opts.OnBroker != nil && !slices.Contains(t.brokers, *opts.OnBroker):
		return topics, fmt.Errorf("--on-broker is %d, and the brokers that are up are %v", *opts.OnBroker, t.brokers)
	}
	for _, name := range chosen.Topics {
		r, err := t.prepare(ctx, archive, name, choice, state.Topics[choice.name(name)], opts)
		switch {
		case err == nil:
			topics.Reports = append(topics.Reports, r)
		case concernsOneTopic(err):
			topics.Skipped = append(topics.Skipped, Skip(choice.name(name), err))
		default:
			return topics, err
		}
	}
	if err := t.apply(ctx, state.ID, topics, wanted, opts); err != nil {
		return topics, err
	}
	warnUnsaved(topics.Reports)
	return topics, nil
}

// prepare plans a topic and checks that it can be made, without changing anything.
// live is nil if it does not exist.
func (t *target) prepare(ctx context.Context, archive *tier.Archive, topic string, choice Choice, live *cluster.Topic, opts TopicOptions) (*TopicReport, error) {
	r := &TopicReport{Action: TopicCreated, Plan: &Plan{Topic: topic, Choice: choice}, Warnings: []string{}}
	if live != nil {
		r.Action, r.NewTopicID, r.partitions = TopicReused, live.TopicID, int(live.Partitions)
		fixed, err := t.plans.Load(ctx, live.TopicID)
		if err == nil {
			if err := fixed.measureGrowth(ctx, archive); err != nil {
				return nil, err
			}
			// Once its data is in place, the topic no longer depends on the archive.
			if fixed.checkInPlace(live) != nil {
				if err := fixed.checkObjects(ctx, archive); err != nil {
					return nil, err
				}
			}
			r.keep(fixed)
			t.configure(r, live, opts)
			return r, nil
		}
		if !errors.Is(err, tier.ErrNotArchived) {
			return nil, err
		}
	}
	var err error
	if r.Plan, err = MakePlan(ctx, archive, topic, choice); err != nil {
		return nil, err
	}
	if live != nil {
		if err := cmp.Or(checkEmpty(r.Plan, live), r.Plan.checkCompaction(live.Configs)); err != nil {
			return nil, err
		}
	}
	if err := r.Plan.checkObjects(ctx, archive); err != nil {
		return nil, err
	}
	t.configure(r, live, opts)
	return r, t.validate(ctx, r, opts.OnBroker)
}

// apply makes the topics and stores their plans. A dry run only checks that it could store them.
func (t *target) apply(ctx context.Context, clusterID string, topics *Topics, wanted map[string]bool, opts TopicOptions) error {
	unstored := func(r *TopicReport) bool { return !r.planStored }
	if opts.DryRun {
		if !slices.ContainsFunc(topics.Reports, unstored) {
			return nil
		}
		return cannotStore(t.plans.Archive.CheckWrites(ctx))
	}
	if err := t.plans.saveSkipped(ctx, clusterID, topics); err != nil || !slices.ContainsFunc(topics.Reports, unstored) {
		return cannotStore(err)
	}
	if err := topics.each(func(r *TopicReport) error { return t.make(ctx, r) }); err != nil {
		return err
	}
	if err := t.placeAll(ctx, topics, opts.OnBroker); err != nil {
		return err
	}
	if err := t.fix(ctx, topics, wanted); err != nil {
		return err
	}
	return cannotStore(t.plans.saveSkipped(ctx, clusterID, topics))
}

func cannotStore(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("the plans cannot be stored: %w; with read-only credentials, run this again with --plan-dir", err)
}

// configure works out the replicas and configs of a report's topic, of which live
// is nil if it does not exist.
func (t *target) configure(r *TopicReport, live *cluster.Topic, opts TopicOptions) {
	plan := r.Plan
	replicas, notes := plan.replicas(opts.Replicas, len(t.brokers))
	r.Replicas = replicas
	if r.Action != TopicKept && (opts.Replicas > 0 || opts.OnBroker != nil && plan.replicationFactor() == 0) {
		plan.ReplicationFactor = replicas
	}
	switch {
	case opts.OnBroker != nil:
		r.Replicas, r.Reassignment = 1, spread(len(plan.Partitions), replicas, *opts.OnBroker, t.brokers)
		if r.Action == TopicKept && live.ReplicationFactor > 1 {
			notes = append(notes, fmt.Sprintf("%s has %d replicas, and --on-broker moves no topic that has a plan: unless its data is in place, delete it and begin again", plan.Name, live.ReplicationFactor))
			r.Replicas = int(live.ReplicationFactor)
		}
	case live != nil:
		r.Replicas, notes = int(live.ReplicationFactor), nil
		if r.Replicas != replicas {
			notes = []string{fmt.Sprintf("%s exists with a replication factor of %d, not %d, and keeps it", plan.Name, r.Replicas, replicas)}
		}
	}
	configs, configNotes := plan.configs(r.Replicas, t.defaults)
	switch r.Action {
	case TopicKept:
		configs, configNotes = live.Configs, plan.policyWarnings(live.Effective)
	case TopicReused:
		saved := configs
		configs = maps.Clone(live.Configs)
		r.cleanup, configNotes = plan.cleanupChanges(live.Configs, t.defaults)
		maps.Copy(configs, r.cleanup)
		configNotes = append(configNotes, plan.keepOwnRetention(live.Configs, t.defaults)...)
		for _, key := range slices.Sorted(maps.Keys(saved)) {
			switch {
			case key == retentionMs, key == retentionBytes:
				configs[key] = unlimited
			case configs[key] != saved[key]:
				configNotes = append(configNotes, fmt.Sprintf("%s exists without the saved %s=%s: set it yourself, or delete the topic and begin again", plan.Name, key, saved[key]))
			}
		}
	default:
		cleanup, cleanupNotes := plan.cleanupChanges(configs, t.defaults)
		maps.Copy(configs, cleanup)
		configNotes = append(configNotes, cleanupNotes...)
	}
	r.Warnings = append(r.Warnings, slices.Concat(plan.shortfalls(), notes, configNotes)...)
	final := plan.finalRetention(configs, t.defaults)
	r.Warnings = append(r.Warnings, plan.compactionWarnings(final[cleanupPolicy])...)
	if loss := plan.retentionLoss(final, time.Now()); loss != "" {
		r.Warnings = append(r.Warnings, loss+"; restore groups will leave retention unlimited unless given --apply-retention")
	}
	r.configs = map[string]*string{}
	for key, value := range configs {
		r.configs[key] = &value
	}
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

// keep lets a plan that was fixed earlier displace the one that was asked for.
func (r *TopicReport) keep(fixed *Plan) {
	if fixed.Topic != r.Plan.Topic || !reflect.DeepEqual(fixed.Choice, r.Plan.Choice) {
		r.Warnings = append(r.Warnings, fmt.Sprintf("%s keeps its plan of %s, whose choice differs from this one: to choose again, delete the topic first",
			fixed.Name, fixed.Made.Format(time.RFC3339)))
	}
	r.Action, r.Plan, r.planStored = TopicKept, fixed, true
}

func checkEmpty(plan *Plan, live *cluster.Topic) error {
	if live.Err != nil {
		return topicErrorf("topic %q: %w", plan.Name, live.Err)
	}
	for p := range live.Partitions {
		if end, known := live.EndOffsets[p]; !known {
			return topicErrorf("topic %q exists, and partition %d has no leader to say whether it is empty: start its brokers", plan.Name, p)
		} else if end > 0 {
			return topicErrorf("topic %q exists and holds records: restore it under another name with --as, leave it out with --exclude, or stop its producers and delete it", plan.Name)
		}
	}
	if int(live.Partitions) > len(plan.Partitions) {
		return topicErrorf("topic %q exists with %d partitions and had %d, so keys would move: delete it, or use --as", plan.Name, live.Partitions, len(plan.Partitions))
	}
	return nil
}
