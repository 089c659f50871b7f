package restore

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"slices"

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
	return decodePlan(s.Archive.FixRestorePlan(ctx, newTopicID, data))
}

// Load returns the topic's plan. The error matches tier.ErrNotArchived if it has none.
func (s Plans) Load(ctx context.Context, newTopicID string) (*Plan, error) {
	return decodePlan(s.Archive.RestorePlan(ctx, newTopicID))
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
