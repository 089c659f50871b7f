package offload

import (
	"time"

	"github.com/tierlog/tierlog/tier/internal/manifest"
)

// memory is what an Offloader keeps of a partition from one pass to the next.
type memory struct {
	known *outline
	// complete is the last time at which no record is known to have been waiting.
	complete time.Time
}

func (m *memory) remember(doc *manifest.Manifest) {
	if m.known == nil || m.known.advancedAt != doc.AdvancedAt {
		// Another writer's clock may be ahead, and must not hold records back.
		if m.complete = time.UnixMilli(doc.AdvancedAt); m.complete.After(time.Now()) {
			m.complete = time.Now()
		}
	}
	m.known = outlineOf(doc)
}

// target is the offset below which records are due.
func (j *job) target() int64 {
	rolled := rolledEnd(j.state)
	segments := j.state.Segments
	if !j.opts.Active || len(segments) == 0 || segments[len(segments)-1].Size == 0 || time.Since(j.waitingSince()) < j.opts.MaxLag {
		return rolled
	}
	if j.state.HighWatermark < 0 {
		return rolled + 1 // something is due, and the plan will say what holds it back
	}
	return max(rolled, j.state.HighWatermark)
}

// waitingSince is the earliest that the active segment's oldest unarchived record
// may have come. To err early costs only a smaller extent.
func (j *job) waitingSince() time.Time {
	since, segments := j.complete, j.state.Segments
	evidence := segments[len(segments)-1:]
	if j.known.end <= rolledEnd(j.state) {
		// None of it is archived, and it began after the segment before it ended.
		evidence = segments[max(len(segments)-2, 0):]
	}
	for _, s := range evidence {
		if !s.ModTime.IsZero() && s.ModTime.Before(since) {
			since = s.ModTime
		}
	}
	return since
}
