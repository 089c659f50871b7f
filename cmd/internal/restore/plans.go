package restore

import (
	"context"
	"encoding/json"

	"github.com/tierlog/tierlog/tier"
)

// Plans keeps each plan under the id of the topic that it fills, which is how a
// broker's partition directory leads to it.
type Plans struct {
	Archive *tier.Archive
}

// Fix stores plan, unless the topic has one already, and returns the one that holds.
func (s Plans) Fix(ctx context.Context, plan *Plan, newTopicID string) (*Plan, error) {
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
