package offload

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/tierlog/tierlog/engine/record"
)

// Retention is what limits a topic's log on the brokers; see tier.Retention.
type Retention struct {
	Time  time.Duration
	Bytes int64
}

// assumedRetention is used for retention.ms where that is not known.
const assumedRetention = time.Hour

// The active segment is uploaded when half its retention time is left, but no
// sooner than maxMargin before that ends and no later than minMargin.
const (
	minMargin = time.Minute
	maxMargin = 5 * time.Minute
)

// backlog describes the unarchived records of one segment, as retention sees them.
type backlog struct {
	// first and last are the greatest timestamps of its first and last batch. Kafka
	// uses the greatest in the whole segment, which is no less than either.
	first, last time.Time
	// bytes is its size, and laterBytes that of the segments after its own.
	bytes, laterBytes int64
	// waited is how long it took to build up.
	waited time.Duration
}

// timeLeft is the least time until retention deletes a backlog, if records keep
// arriving at the same rate. limited is false if retention never deletes it.
// retention is nil if the topic's settings are not known.
func timeLeft(b backlog, retention *Retention, now time.Time) (left time.Duration, limited bool) {
	if retention == nil {
		return max(b.first.Add(assumedRetention).Sub(now), 0), true
	}
	var limits []time.Duration
	if retention.Time >= 0 {
		limits = append(limits, b.expiry(*retention).Sub(now))
	}
	if retention.Bytes >= 0 {
		// A segment is deleted once the segments after it fill retention.bytes by themselves.
		room := float64(retention.Bytes - b.laterBytes)
		seconds := room / float64(max(b.bytes+b.laterBytes, 1)) * b.waited.Seconds()
		limits = append(limits, time.Duration(min(seconds, 1e9)*float64(time.Second)))
	}
	if len(limits) == 0 {
		return 0, false
	}
	return max(slices.Min(limits), 0), true
}

// TimeLeft is timeLeft for a backlog whose segments are not known; see tier.Retention.TimeLeft.
func (r Retention) TimeLeft(age time.Duration, bytes int64, waited time.Duration) (time.Duration, bool) {
	now := time.Unix(0, 0)
	return timeLeft(backlog{first: now.Add(-age), last: now.Add(-age), laterBytes: bytes, waited: waited}, &r, now)
}

// urgent says whether retention could delete a backlog in the active segment before
// its normal upload. Kafka rolls and deletes it in one step.
func urgent(b backlog, retention *Retention, now time.Time) bool {
	if retention == nil {
		return now.Sub(b.first) > assumedRetention
	}
	margin := min(max(retention.Time/2, minMargin), maxMargin)
	byTime := retention.Time >= 0 && b.expiry(*retention).Sub(now) <= margin
	bySize := retention.Bytes >= 0 && b.bytes >= retention.Bytes/2
	return byTime || bySize
}

func (b backlog) expiry(retention Retention) time.Time {
	if b.first.After(b.last) {
		return b.first.Add(retention.Time)
	}
	return b.last.Add(retention.Time)
}

// cachedTimestamps are the timestamps last read for the offsets [from, to), so that a
// backlog that has not changed is not read again.
type cachedTimestamps struct {
	from, to    int64
	first, last time.Time
}

// askRetention looks up the retention of each topic that has unarchived records.
func (p *pass) askRetention(ctx context.Context, jobs []*job) {
	if p.opts.Retention == nil {
		return
	}
	topics := map[string]bool{}
	for _, j := range jobs {
		if len(j.position().waiting()) > 0 {
			topics[j.ID.Topic] = true
		}
	}
	if len(topics) == 0 {
		return
	}
	known := p.opts.Retention(ctx, slices.Sorted(maps.Keys(topics)))
	for _, j := range jobs {
		if retention, ok := known[j.ID.Topic]; ok {
			j.retention = &retention
		}
	}
}

// activeIsUrgent says whether retention could soon delete unarchived records of the
// active segment.
func (j *job) activeIsUrgent(ctx context.Context) bool {
	waiting := j.position().waiting()
	if j.pass.opts.Retention == nil || len(waiting) == 0 || waiting[len(waiting)-1].next != noNext {
		return false
	}
	return urgent(j.backlogOf(ctx, waiting[len(waiting)-1]), j.retention, j.pass.Clock())
}

// reportRisk reports, after the uploads, when retention may delete what is still unarchived.
func (j *job) reportRisk(ctx context.Context) {
	waiting := j.position().waiting()
	if j.pass.opts.Retention == nil || len(waiting) == 0 {
		return
	}
	oldest := j.backlogOf(ctx, waiting[0])
	j.LagTimestamp = oldest.first
	if left, limited := timeLeft(oldest, j.retention, j.pass.Clock()); limited {
		j.LossAt = j.pass.Clock().Add(left)
	}
	j.AtRisk = j.replica.state.Live && !j.pass.opts.Active && j.activeIsUrgent(ctx)
}

func (j *job) backlogOf(ctx context.Context, p piece) backlog {
	switch cached := j.cachedTimestamps; {
	case j.replica.remote != nil:
		// Its last batch would cost a fetch in every pass, and the first alone can only make the upload earlier.
		if cached.from != p.from || cached.first.IsZero() {
			p.ModTime = j.pass.Clock()
			j.cachedTimestamps = cachedTimestamps{from: p.from, first: j.replica.timestampAt(ctx, p, p.from)}
		}
	case cached.from != p.from || cached.to != p.to:
		j.cachedTimestamps = cachedTimestamps{from: p.from, to: p.to, first: j.replica.timestampAt(ctx, p, p.from), last: j.replica.timestampAt(ctx, p, p.to-1)}
	}
	_, _, since := j.position().lag(j.pass.opts.Active)
	return backlog{
		first: j.cachedTimestamps.first, last: j.cachedTimestamps.last, waited: max(j.pass.Clock().Sub(since), time.Second),
		bytes: j.replica.state.Lag(p.from, p.to).Bytes, laterBytes: j.replica.state.Lag(p.to, j.replica.state.HighWatermark).Bytes,
	}
}

// timestampAt returns the time by which retention judges the batch at offset. For
// one that cannot be read it is the zero time, which makes the upload urgent; the
// upload then reports the cause.
func (r *replica) timestampAt(ctx context.Context, p piece, offset int64) (at time.Time) {
	_, _ = r.anyBatch(ctx, offset, p.to, func(batch record.Batch) bool {
		at = time.UnixMilli(batch.MaxTimestamp())
		if batch.MaxTimestamp() < 0 {
			at = p.ModTime
		}
		return true
	})
	return at
}
