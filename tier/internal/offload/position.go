package offload

import (
	"cmp"
	"time"

	"github.com/tierlog/tierlog/engine/logdir"
	"github.com/tierlog/tierlog/tier/internal/manifest"
)

// position is how a replica stands to its archive. It is plain data, and its
// methods do no I/O.
type position struct {
	archived *outline
	state    logdir.State
	// caughtUpAt is the last time at which no record is known to have been waiting.
	caughtUpAt time.Time
}

// target is the offset below which records are due. Those of the active segment are,
// with opts.Active, if they are urgent or have waited for opts.MaxLag.
func (p position) target(opts Options, urgent bool, now time.Time) int64 {
	rolled, segments := rolledEnd(p.state), p.state.Segments
	switch {
	case p.state.Deleted:
		return p.state.HighWatermark
	case !opts.Active || len(segments) == 0 || segments[len(segments)-1].Size == 0:
		return rolled
	case !urgent && now.Sub(p.waitingSince()) < opts.MaxLag:
		return rolled
	case p.state.HighWatermark < 0:
		return rolled + 1 // something is due, and the plan will say what holds it back
	}
	return max(rolled, p.state.HighWatermark)
}

// bytesDue estimates what is to be uploaded below target, and into gaps.
func (p position) bytesDue(target int64) int64 {
	bytes := p.state.Lag(p.archived.end, min(target, p.state.HighWatermark)).Bytes
	for _, gap := range p.archived.gaps {
		bytes += p.state.Lag(gap.From, gap.To).Bytes
	}
	return bytes
}

// waitingSince is the earliest that the active segment's oldest unarchived record
// may have come. To err early costs only a smaller extent.
func (p position) waitingSince() time.Time {
	since, segments := p.caughtUpAt, p.state.Segments
	evidence := segments[len(segments)-1:]
	if p.archived.end <= rolledEnd(p.state) {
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
func (p position) oldestWaiting() (int, time.Time) {
	from, segments := p.archived.end, p.state.Segments
	for _, gap := range p.archived.gaps {
		if gap.To > p.state.LogStart {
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

// brokerDeletedFirst says whether the broker has deleted records that the archive is not
// known to have.
func (p position) brokerDeletedFirst() bool {
	return p.state.Deleted || !p.archived.removed && p.archived.end < p.state.LogStart
}

// priority orders partitions by how soon their unarchived records may be lost.
// In each field, less comes first.
type priority struct {
	// class is 0 if the broker has already deleted them, 1 if they are urgent, or else 2.
	class int
	// margin is how much newer the first unarchived segment is than the oldest, which
	// retention takes first whatever its settings.
	margin time.Duration
	// neverTrimmed is 1 if retention has not taken anything of the log yet.
	neverTrimmed int
	written      time.Time
}

func (p position) priority(urgent bool) priority {
	i, written := p.oldestWaiting()
	out := priority{class: 2, written: written}
	if p.brokerDeletedFirst() {
		out.class = 0
	} else if urgent {
		out.class = 1
	}
	if i > 0 {
		out.margin = written.Sub(p.state.Segments[0].ModTime)
	}
	if p.state.LogStart == 0 {
		out.neverTrimmed = 1
	}
	return out
}

func (a priority) compare(b priority) int {
	return cmp.Or(cmp.Compare(a.class, b.class), cmp.Compare(a.margin, b.margin), cmp.Compare(a.neverTrimmed, b.neverTrimmed), a.written.Compare(b.written))
}

// waiting lists the committed records past the archive's end, by segment.
func (p position) waiting() []piece {
	if p.archived == nil || p.archived.removed || p.state.Deleted {
		return nil
	}
	return pieces(p.state, max(p.archived.end, p.state.LogStart), p.state.HighWatermark)
}

// lag says how much the replica has committed past the archive's end, and since when.
func (p position) lag(includeActive bool) (offsets, bytes int64, since time.Time) {
	from, to := max(p.archived.end, p.state.LogStart), p.state.HighWatermark
	if to < 0 {
		to = rolledEnd(p.state)
		// Without a watermark nothing is archived, which must not look like no lag.
		if includeActive && p.activeUnarchived() {
			to = max(to, from) + 1
		}
	}
	lag := p.state.Lag(from, to)
	if lag.Offsets == 0 || p.archived.removed {
		return 0, 0, time.Time{}
	}
	since = p.caughtUpAt
	if !lag.WrittenBy.IsZero() && lag.WrittenBy.Before(since) {
		since = lag.WrittenBy
	}
	return lag.Offsets, lag.Bytes, since
}

// activeUnarchived says whether the active segment has records that the archive
// lacks, going by its size and time alone.
func (p position) activeUnarchived() bool {
	if len(p.state.Segments) == 0 {
		return false
	}
	active := p.state.Segments[len(p.state.Segments)-1]
	return active.Size > 0 && (p.archived.end <= active.BaseOffset || active.ModTime.After(p.caughtUpAt))
}

// sharedRange is the offsets that both sides should have. It is empty for a Log,
// whose owner token tells its histories apart.
func (p position) sharedRange() (from, to int64) {
	if p.archived.removed || p.state.Owner != "" {
		return 0, 0
	}
	return max(p.archived.start, p.state.LogStart), min(p.archived.end, p.state.HighWatermark)
}

// diverged says whether the replica has committed records that cannot be archived,
// because other records had their offsets: those of a later leader epoch, or ones
// that were pruned before this history replaced them.
func (p position) diverged() bool {
	holds := func(from, to int64) bool { return max(from, p.state.LogStart) < min(to, p.state.HighWatermark) }
	c := manifest.Compare(p.archived.epochs, EpochsOf(p.state))
	behind := c.Behind && len(p.state.Epochs) > 0 && holds(c.Fork, manifest.NoFork)
	return behind || !p.archived.removed && holds(p.archived.prunedBelow, p.archived.floor)
}
