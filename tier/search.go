package tier

import (
	"context"
	"math"
	"time"

	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/tier/internal/fetch"
)

// NoSlackLimit as TimeSpan.Slack finds every record, however it is ordered within its batch.
const NoSlackLimit time.Duration = math.MaxInt64

// TimeSpan is the timestamps from Since up to, but not including, Until. A zero time is no bound.
type TimeSpan struct {
	Since, Until time.Time
	// Slack is how much older than the first record of its batch a record may be, and still be
	// sure to be found. The archive knows only the batches' first and greatest timestamps.
	Slack time.Duration
}

// Millis returns the span's bounds as timestamps. A negative timestamp is within none.
func (s TimeSpan) Millis() (since, until int64) {
	roundUp := func(t time.Time) int64 { return t.Add(time.Millisecond - 1).UnixMilli() }
	since, until = 0, math.MaxInt64
	if !s.Since.IsZero() {
		since = max(roundUp(s.Since), 0)
	}
	if !s.Until.IsZero() {
		until = roundUp(s.Until)
	}
	return since, until
}

// Candidate is the offsets [From, To), which may have a record that a search wants.
type Candidate struct {
	From, To int64
	// Bytes is about the size of their batches.
	Bytes int64
	// Gap says that the offsets are lost, and lie where such records would.
	Gap bool
}

// Search returns, in order, the offsets that may have a record within span. It reads no record.
// Batches may be in any order of time. Read each result with ReadRange, and check the timestamps.
func (p *Partition) Search(ctx context.Context, span TimeSpan) ([]Candidate, error) {
	times := fetch.Times{Slack: max(span.Slack.Milliseconds(), 0)}
	times.Since, times.Until = span.Millis()
	if span.Slack == NoSlackLimit {
		times.Slack = math.MaxInt64
	}
	found, err := p.reader.Search(ctx, times)
	candidates := make([]Candidate, len(found))
	for i, c := range found {
		candidates[i] = Candidate(c)
	}
	return candidates, err
}

// ReadRange is Read for a caller that will stop at offset to, so the cursor reads no further ahead than that.
func (p *Partition) ReadRange(ctx context.Context, from, to int64) (record.Cursor, error) {
	return p.reader.ReadRange(ctx, from, to)
}
