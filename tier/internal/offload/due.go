package offload

import (
	"cmp"
	"context"
	"time"

	"github.com/tierlog/tierlog/tier/internal/manifest"
)

// memory is what an Offloader keeps of a partition from one pass to the next.
type memory struct {
	known *outline
	// complete is the last time at which no record is known to have been waiting.
	complete time.Time
	// loaded is when known was last the stored manifest's.
	loaded time.Time
	seen   sighting
	// barren are the parts of gaps that this replica was found to lack too.
	barren       []barren
	stamps       stamps
	lastArchived archivedBatch
	// unchecked says that the last recheck of known failed.
	unchecked bool
}

type barren struct{ from, to, cleanedTo int64 }

func (j *job) remember(doc *manifest.Manifest) {
	m := &j.memory
	m.loaded = j.Clock()
	earlier := cmp.Or(m.known, j.previous)
	if earlier != nil && wentBack(earlier, doc) {
		j.RolledBack = true
		if j.previous == nil { // the other partitions may have been rolled back too
			j.suspect.Store(true)
		}
	}
	if earlier == nil || earlier.advancedAt != doc.AdvancedAt {
		// Another writer's clock may be ahead, and must not hold records back.
		if m.complete = time.UnixMilli(doc.AdvancedAt); m.complete.After(m.loaded) {
			m.complete = m.loaded
		}
	}
	m.known = outlineOf(doc)
}

// target is the offset below which records are due.
func (j *job) target() int64 {
	rolled := rolledEnd(j.state)
	segments := j.state.Segments
	if j.state.Deleted {
		return j.state.HighWatermark
	}
	if j.salvage {
		return 0 // a rescue raises it
	}
	if !j.opts.Active || len(segments) == 0 || segments[len(segments)-1].Size == 0 {
		return rolled
	}
	if !j.urgent && j.Clock().Sub(j.waitingSince()) < j.opts.MaxLag {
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

// oldestWaiting returns the first segment with offsets that the archive lacks,
// and when it was last written.
func (j *job) oldestWaiting() (int, time.Time) {
	from, segments := j.known.end, j.state.Segments
	for _, gap := range j.known.gaps {
		if gap.To > j.state.LogStart {
			from = min(from, gap.From)
		}
	}
	for i, s := range segments {
		if i+1 == len(segments) || segments[i+1].BaseOffset > from {
			return i, s.ModTime
		}
	}
	return 0, time.Time{}
}

// deletedFirst says whether the broker has deleted records that the archive is not
// known to have.
func (j *job) deletedFirst() bool {
	return j.state.Deleted || !j.known.removed && j.known.end < j.state.LogStart
}

// byThreat puts first what the broker has already deleted, and then what retention
// will take first. Whatever its settings, it eats a log from the oldest segment
// on, so the margin is how much newer than that the first unarchived one is.
func byThreat(a, b *job) int {
	threat := func(j *job) (margin time.Duration, untrimmed int, written time.Time) {
		i, written := j.oldestWaiting()
		if i > 0 {
			margin = written.Sub(j.state.Segments[0].ModTime)
		}
		if j.state.LogStart == 0 {
			untrimmed = 1
		}
		return margin, untrimmed, written
	}
	rank := func(j *job) int {
		switch {
		case j.deletedFirst():
			return 0
		case j.urgent:
			return 1
		}
		return 2
	}
	marginA, untrimmedA, writtenA := threat(a)
	marginB, untrimmedB, writtenB := threat(b)
	return cmp.Or(cmp.Compare(rank(a), rank(b)), cmp.Compare(marginA, marginB), cmp.Compare(untrimmedA, untrimmedB), writtenA.Compare(writtenB))
}

// lag says how much the replica has committed past the archive's end, and since when.
func (j *job) lag() (offsets, bytes int64, since time.Time) {
	from, to := max(j.known.end, j.state.LogStart), j.state.HighWatermark
	if to < 0 {
		to = rolledEnd(j.state)
		// Without a watermark nothing is archived, which must not look like no lag.
		if j.opts.Active && j.activeUnarchived() {
			to = max(to, from) + 1
		}
	}
	waiting := pieces(j.state, from, to)
	if len(waiting) == 0 || j.known.removed {
		return 0, 0, time.Time{}
	}
	if since = j.complete; !waiting[0].ModTime.IsZero() && waiting[0].ModTime.Before(since) {
		since = waiting[0].ModTime
	}
	return to - from, estimate(j.state, from, to), since
}

// activeUnarchived says whether the active segment has records that the archive
// lacks, going by its size and time alone.
func (j *job) activeUnarchived() bool {
	if len(j.state.Segments) == 0 {
		return false
	}
	active := j.state.Segments[len(j.state.Segments)-1]
	return active.Size > 0 && (j.known.end <= active.BaseOffset || active.ModTime.After(j.complete))
}

// stoppedReplica is a source that may hold records past its last checkpoint.
type stoppedReplica interface {
	PastWatermark(ctx context.Context) (from, to int64, err error)
}

// reportPastWatermark says what a pass that should take everything had to leave on
// a stopped broker's disk, because nothing shows that it was committed.
func (j *job) reportPastWatermark(ctx context.Context) {
	source, ok := j.source.(stoppedReplica)
	if !ok || !j.opts.takesEverything() || j.state.Live || j.state.Deleted || j.Err != nil || j.known == nil || j.known.removed {
		return
	}
	from, to, err := source.PastWatermark(ctx)
	from = max(from, j.known.end)
	if err != nil {
		j.Err = err
	} else if from < to {
		j.PastWatermark.From, j.PastWatermark.To = from, to
	}
}
