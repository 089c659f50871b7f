package tier

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/tierlog/tierlog/tier/internal/archive"
)

// FixRestorePlan stores the plan for restoring into the topic with the given id,
// unless one is stored already, and returns the stored one. The first plan
// wins, so every replica of that topic can be given the same records.
func (a *Archive) FixRestorePlan(ctx context.Context, topicID string, plan json.RawMessage) (json.RawMessage, error) {
	return a.store.FixRestorePlan(ctx, archive.DataPlan, topicID, plan)
}

// RestorePlan returns what FixRestorePlan stored. The error matches
// ErrNotArchived if there is nothing.
func (a *Archive) RestorePlan(ctx context.Context, topicID string) (json.RawMessage, error) {
	return a.restorePlan(ctx, archive.DataPlan, topicID)
}

// FixRecordsPlan is FixRestorePlan for a restore that produces the records, and so may change their
// offsets. RestorePlan does not return such a plan.
func (a *Archive) FixRecordsPlan(ctx context.Context, topicID string, plan json.RawMessage) (json.RawMessage, error) {
	return a.store.FixRestorePlan(ctx, archive.RecordsPlan, topicID, plan)
}

// RecordsPlan returns what FixRecordsPlan stored. The error matches ErrNotArchived if there is nothing.
func (a *Archive) RecordsPlan(ctx context.Context, topicID string) (json.RawMessage, error) {
	return a.restorePlan(ctx, archive.RecordsPlan, topicID)
}

func (a *Archive) restorePlan(ctx context.Context, kind archive.PlanKind, topicID string) (json.RawMessage, error) {
	plan, err := a.store.RestorePlan(ctx, kind, topicID)
	if err == nil && plan == nil {
		err = fmt.Errorf("a restore plan for topic id %s is %w", topicID, ErrNotArchived)
	}
	return plan, err
}

// RestoreProgress returns what UpdateRestoreProgress last stored for that topic id, or nil.
func (a *Archive) RestoreProgress(ctx context.Context, topicID string) (json.RawMessage, error) {
	return a.store.RestoreProgress(ctx, topicID)
}

// UpdateRestoreProgress replaces the progress of a restore into the topic with the given id by what
// change returns. change is given the stored progress, or nil, and is called again after a conflict
// with another writer or a write whose outcome is unknown.
func (a *Archive) UpdateRestoreProgress(ctx context.Context, topicID string, change func(stored json.RawMessage) (json.RawMessage, error)) error {
	return a.store.UpdateRestoreProgress(ctx, topicID, change)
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
