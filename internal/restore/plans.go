package restore

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/tierlog/tierlog/internal/cluster"
	"github.com/tierlog/tierlog/tier"
	"github.com/tierlog/tierlog/tier/bucket/filesystem"
)

// Plans stores each plan under the id of the new topic, so that restore data can
// find it from the topic id in a partition's directory.
type Plans struct {
	Archive *tier.Archive
}

// OpenPlanDir returns Plans in a local directory. The caller closes its Archive.
func OpenPlanDir(ctx context.Context, path string) (Plans, error) {
	dir, err := filesystem.New(path)
	if err != nil {
		return Plans{}, err
	}
	archive, err := tier.Open(ctx, dir, tier.Options{})
	return Plans{archive}, err
}

// Store stores plan, unless the topic has one already, and returns the stored one.
func (s Plans) Store(ctx context.Context, plan *Plan, newTopicID string) (*Plan, error) {
	data, err := json.Marshal(plan)
	if err != nil {
		return nil, err
	}
	if plan.produced() {
		return decodePlan(s.Archive.FixRecordsPlan(ctx, newTopicID, data))
	}
	return decodePlan(s.Archive.FixRestorePlan(ctx, newTopicID, data))
}

// Load returns the topic's plan, of either kind. The error matches tier.ErrNotArchived if it has none.
func (s Plans) Load(ctx context.Context, newTopicID string) (*Plan, error) {
	plan, err := decodePlan(s.Archive.RestorePlan(ctx, newTopicID))
	if !errors.Is(err, tier.ErrNotArchived) {
		return plan, err
	}
	plan, err = decodePlan(s.Archive.RecordsPlan(ctx, newTopicID))
	if err != nil {
		return nil, err
	}
	stored, err := s.Archive.RestoreProgress(ctx, newTopicID)
	if err != nil {
		return nil, err
	}
	plan.progress, err = decodeProgress(stored, plan)
	return plan, err
}

// loadPlan returns a topic's plan, compared with the archive as it is now, or nil if it has none.
func (job Job) loadPlan(ctx context.Context, newTopicID string) (*Plan, error) {
	plan, err := job.Plans.Load(ctx, newTopicID)
	if errors.Is(err, tier.ErrNotArchived) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	return plan, plan.measureGrowth(ctx, job.Archive)
}

// loadPlans returns the plans of a cluster's topics by topic id, and the matching
// topics that were skipped earlier or whose plan cannot be read.
func (job Job) loadPlans(ctx context.Context, state cluster.State, matches func(topic string) bool) (map[string]*Plan, []Skipped, error) {
	plans := map[string]*Plan{}
	var unreadable []Skipped
	for _, name := range slices.Sorted(maps.Keys(state.Topics)) {
		id := state.Topics[name].TopicID
		switch plan, err := job.loadPlan(ctx, id); {
		case concernsOneTopic(err):
			unreadable = append(unreadable, skip(name, err))
		case err != nil:
			return nil, nil, err
		case plan != nil:
			plans[id] = plan
		}
	}
	skipped, err := job.Plans.skippedEarlier(ctx, state.ID, matches, slices.Collect(maps.Values(plans)))
	return plans, append(skipped, unreadable...), err
}

func decodePlan(data json.RawMessage, err error) (*Plan, error) {
	if err != nil {
		return nil, err
	}
	plan := new(Plan)
	if err := json.Unmarshal(data, plan); err != nil {
		return nil, topicErrorf("the stored restore plan cannot be read: %w", err)
	}
	return plan, nil
}

const (
	// skippedByRecords begins the stored reasons of restore records.
	skippedByRecords = "restore records skipped it: "
	// interruptedCreation is the reason for a topic that may have been created, and has no plan yet.
	interruptedCreation = "it did not finish creating the topic; run it again"
)

// skippedEarlier returns the topics that an earlier step skipped on a cluster, if
// they match and none of the plans is for them.
func (s Plans) skippedEarlier(ctx context.Context, clusterID string, matches func(topic string) bool, plans []*Plan) ([]Skipped, error) {
	reasons, err := s.Archive.SkippedRestores(ctx, clusterID)
	if err != nil {
		return nil, fmt.Errorf("reading which topics restore topics skipped: %w", err)
	}
	for _, plan := range plans {
		delete(reasons, plan.Name)
	}
	var skipped []Skipped
	for _, name := range slices.Sorted(maps.Keys(reasons)) {
		reason := reasons[name]
		if !strings.HasPrefix(reason, skippedByRecords) {
			reason = "restore topics skipped it: " + reason
		}
		if matches(name) {
			skipped = append(skipped, Skipped{Topic: name, Reason: reason})
		}
	}
	return skipped, nil
}

// saveSkipped stores, for the later steps, which chosen topics have no plan. One
// that is about to get its plan is listed too, in case this step is interrupted.
func (s Plans) saveSkipped(ctx context.Context, clusterID string, topics *Topics) error {
	prefix := ""
	if topics.records {
		prefix = skippedByRecords
	}
	return s.Archive.UpdateSkippedRestores(ctx, clusterID, func(reasons map[string]string) {
		for _, r := range topics.Reports {
			switch {
			case r.planStored:
				delete(reasons, r.Plan.Topic) // it may have been skipped before --as gave it another name
				delete(reasons, r.Plan.Name)
			case topics.records && (r.Action == TopicCreated || r.createdEarlier):
				reasons[r.Plan.Name] = prefix + interruptedCreation
			default:
				reasons[r.Plan.Name] = prefix + "it did not finish; run it again"
			}
		}
		for _, skipped := range topics.Skipped {
			reasons[skipped.Topic] = prefix + skipped.Reason
		}
	})
}
