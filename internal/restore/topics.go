package restore

import (
	"cmp"
	"context"
	"fmt"
	"reflect"
	"slices"
	"time"

	"github.com/tierlog/tierlog/internal/cluster"
)

// TopicOptions say how MakeTopics places replicas.
type TopicOptions struct {
	// Replicas is the replication factor, or 0 for the saved one.
	Replicas int
	// OnBroker, if set, gets the only replica of every partition for now.
	OnBroker *int32
	DryRun   bool

	// probe is set if the topics are for restore records.
	probe *probe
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
	Warnings     warnings  `json:"warnings"`
	Plan         *Plan     `json:"plan"`

	// settings are the overrides that a topic is created with, or that change in a reused one.
	settings           map[string]string
	existingPartitions int
	planStored         bool
	// createdEarlier says that a reused topic is the work of a run that ended before it stored the plan.
	createdEarlier bool
}

// Topics is the outcome of MakeTopics.
type Topics struct {
	Reports []*TopicReport
	Skipped []Skipped

	// records says that the topics are for restore records.
	records bool
}

// eachUnplanned runs step for every topic whose plan is not stored yet, and skips those that fail it.
func (t *Topics) eachUnplanned(step func(*TopicReport) error) error {
	remaining := []*TopicReport{}
	for _, r := range t.Reports {
		var err error
		if !r.planStored {
			err = step(r)
		}
		switch {
		case err == nil:
			remaining = append(remaining, r)
		case concernsOneTopic(err):
			t.Skipped = append(t.Skipped, skip(r.Plan.Name, err))
		default:
			return err
		}
	}
	t.Reports = remaining
	return nil
}

// describe returns the state of those of the topics that exist.
func (t *Topics) describe(ctx context.Context, client *cluster.Client) (cluster.State, error) {
	names := map[string]bool{}
	for _, r := range t.Reports {
		names[r.Plan.Name] = true
	}
	return client.Describe(ctx, func(name string) bool { return names[name] })
}

// plans returns the plans of the topics that were not skipped.
func (t *Topics) plans() []*Plan {
	plans := make([]*Plan, len(t.Reports))
	for i, r := range t.Reports {
		plans[i] = r.Plan
	}
	return plans
}

// Outcome says how the step went.
func (t *Topics) Outcome() Outcome { return newOutcome(t.plans(), t.Skipped) }

// MakeTopics creates each chosen topic, empty and with unlimited retention, and stores
// its plan under the new topic id. A topic that cannot be restored is skipped, which
// is recorded for the later steps. It is safe to run again.
func (job Job) MakeTopics(ctx context.Context, client *cluster.Client, choice Choice, opts TopicOptions) (*Topics, error) {
	names, damaged, err := job.selectTopics(ctx, choice)
	if err != nil {
		return nil, err
	}
	topics := &Topics{Reports: []*TopicReport{}, Skipped: damaged, records: opts.probe != nil}
	defer func() { job.WarnOfSkipped(topics.Skipped) }()
	for _, name := range names {
		topics.Reports = append(topics.Reports, &TopicReport{Action: TopicCreated, Plan: &Plan{Topic: name, Name: choice.name(name), Choice: choice}, Warnings: []string{}})
	}
	state, err := topics.describe(ctx, client)
	if err != nil {
		return topics, err
	}
	t, err := newTarget(ctx, job, client, topics.records)
	switch {
	case err != nil:
		return topics, err
	case opts.Replicas > len(t.brokers):
		return topics, fmt.Errorf("--replication-factor is %d, and the brokers that are up are %v", opts.Replicas, t.brokers)
	case opts.OnBroker != nil && !slices.Contains(t.brokers, *opts.OnBroker):
		return topics, fmt.Errorf("--on-broker is %d, and the brokers that are up are %v", *opts.OnBroker, t.brokers)
	}
	if err := topics.findCreatedEarlier(ctx, job.Plans, state); err != nil {
		return topics, err
	}
	if err := topics.eachUnplanned(func(r *TopicReport) error { return t.prepare(ctx, r, state.Topics[r.Plan.Name], opts) }); err != nil {
		return topics, err
	}
	err = t.apply(ctx, state.ID, topics, opts)
	topics.warnOfMissingSnapshots()
	return topics, err
}

// findCreatedEarlier marks the topics whose unlimited retention an interrupted restore records has set.
// It would otherwise count as the operator's, and never be put back.
func (t *Topics) findCreatedEarlier(ctx context.Context, plans Plans, state cluster.State) error {
	if !t.records || len(state.Topics) == 0 {
		return nil
	}
	reasons, err := plans.Archive.SkippedRestores(ctx, state.ID)
	for _, r := range t.Reports {
		live := state.Topics[r.Plan.Name]
		r.createdEarlier = reasons[r.Plan.Name] == skippedByRecords+interruptedCreation &&
			live != nil && live.Configs[retentionMs] == unlimited && live.Configs[retentionBytes] == unlimited
	}
	return err
}

// prepare plans a topic and checks that it can be restored, without changing anything.
// live is nil if the topic does not exist.
func (t *target) prepare(ctx context.Context, r *TopicReport, live *cluster.Topic, opts TopicOptions) error {
	if live != nil {
		r.Action, r.NewTopicID, r.existingPartitions = TopicReused, live.TopicID, int(live.Partitions)
		stored, err := t.job.loadPlan(ctx, live.TopicID)
		if err != nil {
			return err
		}
		if stored != nil {
			return t.prepareAgain(ctx, r, stored, live, opts)
		}
	}
	var producer *Producer
	if t.records {
		var err error
		producer, err = opts.probe.newProducer(ctx, r.Plan.Name)
		if err != nil {
			return err
		}
	}
	plan, err := makePlan(ctx, t.job.Archive, r.Plan.Topic, r.Plan.Choice, producer)
	if err != nil {
		return err
	}
	if live != nil {
		if err := cmp.Or(checkEmpty(plan, live), plan.checkCompaction(live.Configs)); err != nil {
			return err
		}
	}
	if err := plan.checkObjects(ctx, t.job.Archive); err != nil {
		return err
	}
	r.Plan = plan
	t.configure(r, live, opts)
	return t.validate(ctx, r, opts.OnBroker)
}

// prepareAgain is prepare for a topic that has a plan.
func (t *target) prepareAgain(ctx context.Context, r *TopicReport, stored *Plan, live *cluster.Topic, opts TopicOptions) error {
	if err := r.checkStored(stored, t.records); err != nil {
		return err
	}
	r.keep(stored)
	t.configure(r, live, opts)
	if inPlace := stored.checkInPlace(live) == nil; inPlace || stored.progress.Done {
		return nil // the topic no longer depends on the archive
	}
	if t.records {
		if err := opts.probe.checkRights(ctx, stored.Name); err != nil {
			return err
		}
	}
	return stored.checkObjects(ctx, t.job.Archive)
}

// checkStored refuses a plan of the other kind. restore records also refuses one with
// other records, as it would seem to have written those that were asked for.
func (r *TopicReport) checkStored(stored *Plan, records bool) error {
	switch {
	case stored.produced() && !records:
		return stored.errProduced()
	case records && !stored.produced():
		return topicErrorf("topic %q was set up by restore topics: go on with restore data, or delete the topic and run this again", stored.Name)
	case records && stored.flags() != r.Plan.flags():
		return topicErrorf("topic %q is already being restored, or has been, with other flags (%s): give those, choose another name with --as, or delete the topic", stored.Name, stored.flags())
	}
	return nil
}

// keep uses the plan that is already stored instead of the one that was asked for.
func (r *TopicReport) keep(stored *Plan) {
	if !stored.produced() && (stored.Topic != r.Plan.Topic || !reflect.DeepEqual(stored.Choice, r.Plan.Choice)) {
		r.Warnings.add("%s was already set up by restore topics at %s with other flags, so these flags are ignored: to use them, delete the topic and run this again", stored.Name, stored.Made.Format(time.RFC3339))
	}
	r.Action, r.Plan, r.planStored = TopicKept, stored, true
}

func (p *Plan) errProduced() error {
	return topicErrorf("topic %q was set up by restore records: go on with that, or delete the topic and begin again", p.Name)
}

// flags returns the flags that chose the plan's records.
func (p *Plan) flags() string {
	c, words := p.Choice, "--topics "+p.Topic
	for _, bound := range []struct {
		flag  string
		value *int64
	}{{"from-time", c.FromTime}, {"until-time", c.UntilTime}, {"from-offset", c.FromOffset}, {"until-offset", c.UntilOffset}} {
		if bound.value != nil {
			words += fmt.Sprintf(" --%s %d", bound.flag, *bound.value)
		}
	}
	if c.TopicID != "" {
		words += " --topic-id=" + c.TopicID
	}
	if c.Superseded > 0 {
		words += fmt.Sprint(" --superseded ", c.Superseded)
	}
	return words
}

// warnOfMissingSnapshots gives one warning for all topics without a snapshot, in the report of the first.
func (t *Topics) warnOfMissingSnapshots() {
	if i := slices.IndexFunc(t.Reports, func(r *TopicReport) bool { return r.Plan.Snapshot == nil }); i >= 0 {
		t.Reports[i].Warnings = append(noSnapshotWarning(t.plans()), t.Reports[i].Warnings...)
	}
}

func checkEmpty(plan *Plan, live *cluster.Topic) error {
	const advice = "restore it under another name with --as, leave it out with --exclude, or stop its producers and delete it"
	if live.Err != nil {
		return topicErrorf("topic %q: %w", plan.Name, live.Err)
	}
	for p := range live.Partitions {
		if end, known := live.EndOffsets[p]; !known {
			return topicErrorf("topic %q exists, and partition %d has no leader to say whether it is empty: start its brokers", plan.Name, p)
		} else if end > live.StartOffsets[p] {
			return topicErrorf("topic %q exists and holds records: %s", plan.Name, advice)
		}
	}
	for p := range live.Partitions {
		if end := live.EndOffsets[p]; end > 0 {
			return topicErrorf("topic %q exists and is empty, but its partition %d has used the offsets below %d, and only a topic that never had records is reused: %s", plan.Name, p, end, advice)
		}
	}
	if int(live.Partitions) > len(plan.Partitions) {
		return topicErrorf("topic %q exists with %d partitions and had %d, so keys would go to other partitions: delete it, or use --as", plan.Name, live.Partitions, len(plan.Partitions))
	}
	return nil
}
