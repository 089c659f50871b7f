package tier

import (
	"context"
	"encoding/json"
	"fmt"
)

// FixRestorePlan stores the plan for restoring into the topic with the given id,
// unless one is stored already, and returns the stored one. The first plan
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

// MarkRetentionRestored records that a restore has put back the retention of the topic with the
// given id. From then on that setting is the operator's.
func (a *Archive) MarkRetentionRestored(ctx context.Context, topicID string) error {
	return a.store.MarkRetentionRestored(ctx, topicID)
}

// RetentionRestored reports whether MarkRetentionRestored was called for that topic id.
func (a *Archive) RetentionRestored(ctx context.Context, topicID string) (bool, error) {
	return a.store.RetentionRestored(ctx, topicID)
}

// SkippedRestores returns the topics that a restore to the given cluster selected but could not
// plan, each with the reason. Most clusters have none.
func (a *Archive) SkippedRestores(ctx context.Context, clusterID string) (map[string]string, error) {
	return a.store.SkippedRestores(ctx, clusterID)
}

// UpdateSkippedRestores lets change edit what SkippedRestores returns. It calls change again after
// a conflict with another writer.
func (a *Archive) UpdateSkippedRestores(ctx context.Context, clusterID string, change func(reasons map[string]string)) error {
	return a.store.UpdateSkippedRestores(ctx, clusterID, change)
}

// CheckWrites tests that the store honours conditional writes, as an Archive does before its first
// write. It writes objects under probe/ and deletes them. With Options.SingleWriter it does
// nothing.
func (a *Archive) CheckWrites(ctx context.Context) error { return a.store.Prove(ctx) }
