package offload

import (
	"cmp"
	"time"

	"github.com/tierlog/tierlog/engine/logdir"
	"github.com/tierlog/tierlog/tier/internal/manifest"
)

// position compares a replica with its archive. It is plain data, and its methods do no I/O.
type position struct {
	archived *manifestSummary
	state    logdir.State
	// caughtUpAt is the last time at which the archive is known to have had every committed record.
	caughtUpAt time.Time
}

// target is the offset below which records are due for upload. Rolled segments always are. With
// opts.Active the active segment is too, if it is urgent or has waited for opts.MaxLag.
func (p position) target(opts Options, urgent bool, now time.Time) int64 {
	rolled, segments := RolledEnd(p.state), p.state.Segments
	switch {
	case p.state.Deleted:
		return p.state.HighWatermark
	case !opts.Active || len(segments) == 0 || segments[len(segments)-1].Size == 0:
		return rolled
	case !urgent && now.Sub(p.waitingSince()) < opts.MaxLag:
		return rolled
	case p.state.HighWatermark < 0:
		return rolled + 1 // something is due, and plan will report the missing watermark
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
// may have been written. An estimate that is too early only makes an extent smaller.
func (p position) waitingSince() time.Time {
	since, segments := p.caughtUpAt, p.state.Segments
	evidence := segments[len(segments)-1:]
	if p.archived.end <= RolledEnd(p.state) {
		// None of the active segment is archived, and it began after the segment before it ended.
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
// In each field, a lower value comes first.
type priority struct {
	// class is 0 if the broker has already deleted them, 1 if they are urgent, or else 2.
	class int
	// margin is how much newer the first unarchived segment is than the oldest, which
	// retention deletes first whatever its settings.
	margin time.Duration
	// neverTrimmed is 1 if retention has not deleted any of the log yet.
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
		to = RolledEnd(p.state)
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
// lacks, judging only by its size and modification time.
func (p position) activeUnarchived() bool {
	if len(p.state.Segments) == 0 {
		return false
	}
	active := p.state.Segments[len(p.state.Segments)-1]
	return active.Size > 0 && (p.archived.end <= active.BaseOffset || active.ModTime.After(p.caughtUpAt))
}

// sharedRange is the offsets that both sides should have. It is empty for a tier.Log,
// whose owner token already distinguishes its histories.
func (p position) sharedRange() (from, to int64) {
	if p.archived.removed || p.state.Owner != "" {
		return 0, 0
	}
	return max(p.archived.start, p.state.LogStart), min(p.archived.end, p.state.HighWatermark)
}

// diverged reports whether the replica has committed records that cannot be archived because other
// records have used their offsets. Those are either records of a later leader epoch, or records
// that were pruned before this history replaced them.
func (p position) diverged() bool {
	holds := func(from, to int64) bool { return max(from, p.state.LogStart) < min(to, p.state.HighWatermark) }
	c := manifest.Compare(p.archived.epochs, EpochsOf(p.state))
	behind := c.Behind && len(p.state.Epochs) > 0 && holds(c.Fork, manifest.NoFork)
	return behind || !p.archived.removed && holds(p.archived.prunedBelow, p.archived.floor)
}
