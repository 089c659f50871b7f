package tier

import (
	"context"
	"encoding/json"
	"fmt"
)

// FixRestorePlan stores the plan for restoring into the topic with the given id,
// unless one is stored already, and returns the one that holds. The first plan
// wins, so every replica of that topic can be given the same records.
func (a *Archive) FixRestorePlan(ctx context.Context, topicID string, plan json.RawMessage) (json.RawMessage, error) {
	return a.store.FixRestorePlan(ctx, topicID, plan)
}

// RestorePlan returns what FixRestorePlan stored. The error matches
// ErrNotArchived if there is nothing.
func (a *Archive) RestorePlan(ctx context.Context, topicID string) (json.RawMessage, error) {
	plan, err := a.store.RestorePlan(ctx, topicID)
	if err == nil && plan == nil {
		err = fmt.Errorf("a restore plan for topic id %s is %w", topicID, ErrNotArchived)
	}
	return plan, err
}
