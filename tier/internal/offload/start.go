package offload

import (
	"context"
	"time"

	"github.com/tierlog/tierlog/tier/internal/archive"
	"github.com/tierlog/tierlog/tier/internal/manifest"
)

// A partition may be first seen with its log start above 0. If it is older than the
// archive, that is expected. If it was created later, as between two scheduled
// offloads, the broker has deleted records that should have been archived.

// initialManifest returns the first manifest of a partition. history is nil if no
// other partition of its topic id is archived.
func (j *job) initialManifest(ctx context.Context, history *archive.TopicHistory) (*manifest.Manifest, error) {
	if j.previous != nil {
		// What an emptied archive has lost, and the broker too, becomes a gap.
		return j.objects.Initial(min(j.previous.start, j.state.LogStart)), nil
	}
	start := min(j.firstOffset(ctx), j.firstSeenStart)
	if start > 0 && !j.state.Created.IsZero() {
		if history != nil && j.state.Created.After(time.UnixMilli(history.FirstSeen)) {
			return j.objects.Initial(0), nil // the pass then records the gap
		}
		// The topic may only now have been chosen for archiving, so this is no gap.
		began, err := j.archiveBegan()
		if err != nil {
			return nil, err
		}
		j.BeganLate = !began.IsZero() && j.state.Created.After(began)
	}
	j.BeganAt = start
	return j.objects.Initial(start), nil
}

// firstOffset is the log start, or what a rescue can reach if retention was quicker
// than the first pass. A log start inside a segment is more likely the work of
// DeleteRecords, and is left alone. The files stay open for that rescue: the broker
// may remove them before the job runs.
func (j *job) firstOffset(ctx context.Context) int64 {
	start := j.state.LogStart
	if j.state.Live && len(j.state.Segments) > 0 && j.state.Segments[0].BaseOffset == start && start > 0 && j.openRescued(ctx) == nil {
		if deleted := j.rescuedSegments(); len(deleted) > 0 {
			return deleted[0].BaseOffset
		}
	}
	j.releaseRescued()
	return start
}
