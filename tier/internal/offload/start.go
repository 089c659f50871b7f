package offload

import (
	"context"
	"time"

	"github.com/tierlog/tierlog/tier/internal/archive"
)

// A partition may be first seen with its log start above 0. If it is older than the
// archive, that is expected. If it was created later, as between two scheduled
// offloads, the broker has deleted records that should have been archived.

// createManifest stores the first manifest of a partition. history is nil if no
// other partition of its topic id is archived.
func (j *job) createManifest(ctx context.Context, history *archive.TopicHistory) (archive.Head, error) {
	start, err := j.firstOffset(ctx, history)
	if err != nil {
		return archive.Head{}, err
	}
	j.notesRead = true // a partition with a note is not new
	return j.writer.destination.Create(ctx, j.writer.objects.Initial(start))
}

// firstOffset is where a partition's archive begins. The pass records a gap from
// there to the replica's log start.
func (j *job) firstOffset(ctx context.Context, history *archive.TopicHistory) (int64, error) {
	if j.beforeRecheck != nil {
		// The archive was emptied. Offsets that the broker has also deleted become a gap.
		return min(j.beforeRecheck.start, j.replica.state.LogStart), nil
	}
	start, created := min(j.replica.earliestOffset(ctx), j.firstSeenStart), j.replica.state.Created
	if start > 0 && !created.IsZero() {
		if history != nil && created.After(time.UnixMilli(history.FirstSeen)) {
			return 0, nil
		}
		// The topic may only now have been chosen for archiving, so this is no gap.
		began, err := j.pass.archiveBegan()
		if err != nil {
			return 0, err
		}
		j.BeganLate = !began.IsZero() && created.After(began)
	}
	j.BeganAt = start
	return start, nil
}
