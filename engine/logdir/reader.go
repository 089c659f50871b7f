package logdir

import (
	"context"
	"errors"
	"fmt"
	"math"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/tierlog/tierlog/engine/internal/checkpoint"
	"github.com/tierlog/tierlog/engine/record"
)

const (
	pollInterval = 100 * time.Millisecond
	// A broker writes its high watermarks every 5 seconds by default.
	defaultWatermarkTimeout = 15 * time.Second
)

// Reader returns a reader of the records below the checkpointed high watermark,
// which is also its End. A running broker's checkpoint lags by up to
// replica.high.watermark.checkpoint.interval.ms; for a stopped one see
// [Partition.PastWatermark].
//
// The reader does not trust the transaction and time indexes, so the first call
// that needs either reads the whole replica, and later calls read only what is new.
// Once the topic is recreated, or an unclean election replaces offsets that it has
// reported as committed, its errors match ErrChanged. It needs no closing.
func (p *Partition) Reader() record.Reader {
	return &reader{partition: p, watermarkTimeout: defaultWatermarkTimeout, summaryLock: semaphore.NewWeighted(1)}
}

// PastWatermark returns the offsets [from, to) that a stopped replica has past
// its checkpointed high watermark, as after a crash. Nothing says that they were
// committed, so a Reader leaves them out. The range is empty while a writer runs.
func (p *Partition) PastWatermark(ctx context.Context) (from, to int64, err error) {
	state, err := p.State(ctx)
	from = max(state.HighWatermark, state.LogStart)
	if err != nil {
		return from, from, err
	}
	if lock, err := probeLock(filepath.Join(p.dir.path, checkpoint.LockFile), anyWriter); err != nil || lock.held {
		return from, from, err
	}
	state.HighWatermark = math.MaxInt64
	c := &cursor{walker: walker{next: from}, partition: p, state: func(context.Context) (State, error) { return state, nil }}
	defer c.Close()
	for to = from; ; {
		batch, err := c.Next(ctx)
		_, gap := errors.AsType[*record.GapError](err)
		switch {
		case err == nil:
			to = batch.NextOffset()
		case errors.Is(err, record.ErrCorrupt): // the log's end, torn or not
			return from, to, nil
		case !gap:
			return from, to, err
		}
	}
}

type reader struct {
	partition        *Partition
	watermarkTimeout time.Duration

	mu   sync.Mutex
	last *State // with a high watermark that never falls

	summaryLock *semaphore.Weighted
	summary     summary
}

// State returns the replica's state, with LogStart <= HighWatermark. It also lets a reader of
// both the replica and its archive compare their leader epochs.
func (r *reader) State(ctx context.Context) (State, error) {
	for deadline := time.Now().Add(r.watermarkTimeout); ; {
		state, trusted, err := r.readStateOnce(ctx)
		if trusted || err != nil {
			return state, err
		}
		if time.Now().After(deadline) {
			return State{}, fmt.Errorf("the writer of %s has checkpointed no current high watermark in %v: try again, or lower its replica.high.watermark.checkpoint.interval.ms",
				r.partition.path, r.watermarkTimeout)
		}
		sleep(ctx, pollInterval)
	}
}

func (r *reader) readStateOnce(ctx context.Context) (state State, trusted bool, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	state, err = r.partition.State(ctx)
	if err != nil {
		return State{}, false, err
	}
	switch {
	case r.last == nil && state.Live && state.HighWatermark < 0:
		return State{}, false, nil
	case r.last == nil:
	case state.TopicID != r.last.TopicID:
		return State{}, false, fmt.Errorf("%w: %s now belongs to another topic of that name", ErrChanged, r.partition.path)
	case forks(*r.last, state):
		return State{}, false, fmt.Errorf("%w: an election has replaced records of %s below offset %d", ErrChanged, r.partition.path, r.last.HighWatermark)
	default:
		state.HighWatermark = max(state.HighWatermark, r.last.HighWatermark)
	}
	state.HighWatermark = max(state.HighWatermark, state.LogStart)
	r.last = &state
	return state, true, nil
}

// forks reports whether the last offset that was committed before now belongs to
// another leader. That leader's epoch may be the lower one, after two elections.
func forks(before, now State) bool {
	last := before.HighWatermark - 1
	was, known := epochAt(before.Epochs, last)
	is, stillKnown := epochAt(now.Epochs, last)
	return known && stillKnown && is != was
}

// epochAt reports false if the epochs begin past offset.
func epochAt(epochs []Epoch, offset int64) (int32, bool) {
	for _, e := range slices.Backward(epochs) {
		if e.StartOffset <= offset {
			return e.Epoch, true
		}
	}
	return 0, false
}

// sleep returns early if ctx is done.
func sleep(ctx context.Context, d time.Duration) {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
}

// withSummary calls use once the summary covers everything below the high watermark.
func (r *reader) withSummary(ctx context.Context, use func(State, *summary)) error {
	if err := r.summaryLock.Acquire(ctx, 1); err != nil {
		return err
	}
	defer r.summaryLock.Release(1)
	for {
		state, err := r.State(ctx)
		if err != nil {
			return err
		}
		c := r.cursor(r.summary.resume(state))
		err = errors.Join(r.summary.extend(ctx, c, state), c.Close())
		if err == nil {
			use(state, &r.summary)
		}
		if !errors.Is(err, record.ErrOutOfRange) { // on that error retention moved the log start: retry
			return err
		}
	}
}

func (r *reader) cursor(offset int64) *cursor {
	return &cursor{walker: walker{next: offset}, partition: r.partition, state: r.State}
}

func (r *reader) Offsets(ctx context.Context) (offsets record.Offsets, err error) {
	err = r.withSummary(ctx, func(state State, s *summary) {
		end := state.HighWatermark
		offsets = record.Offsets{Start: state.LogStart, LastStable: max(state.LogStart, s.txns.LastStable(end)), HighWatermark: end, End: end}
	})
	return offsets, err
}

// Bounds is Offsets without reading any records, so it gives the start as the last stable offset.
// A reader of both the replica and its archive uses it to serve archived offsets at once.
func (r *reader) Bounds(ctx context.Context) (record.Offsets, error) {
	state, err := r.State(ctx)
	return record.Offsets{Start: state.LogStart, LastStable: state.LogStart, HighWatermark: state.HighWatermark, End: state.HighWatermark}, err
}

func (r *reader) Read(ctx context.Context, offset int64) (record.Cursor, error) {
	state, err := r.State(ctx)
	if err != nil {
		return nil, err
	}
	if offset < state.LogStart || offset > state.HighWatermark {
		return nil, r.partition.outOfRange(offset, state)
	}
	return r.cursor(offset), nil
}

func (p *Partition) outOfRange(offset int64, state State) error {
	return fmt.Errorf("%w: offset %d is not between the start of %s, %d, and its end, %d", record.ErrOutOfRange, offset, p.path, state.LogStart, state.HighWatermark)
}

func (r *reader) Aborted(ctx context.Context, from, to int64) (txns []record.AbortedTxn, err error) {
	err = r.withSummary(ctx, func(_ State, s *summary) { txns = s.abortedIn(from, to) })
	return txns, err
}

// timeRanges returns the summary's ranges that retention has not deleted.
func (r *reader) timeRanges(ctx context.Context) (left []timeRange, err error) {
	err = r.withSummary(ctx, func(state State, s *summary) {
		for _, st := range s.timeRanges {
			st.from, st.to = max(st.from, state.LogStart), min(st.to, state.HighWatermark)
			if st.from < st.to {
				left = append(left, st)
			}
		}
	})
	return left, err
}

func (r *reader) SeekTime(ctx context.Context, timestamp int64) (record.TimeOffset, bool, error) {
	timeRanges, err := r.timeRanges(ctx)
	for _, st := range timeRanges {
		if st.maxTimestamp < timestamp && st.damage == nil {
			continue
		}
		c := r.cursor(st.from)
		at, found, err := record.ScanToTime(ctx, c, timestamp, st.from, st.to)
		err = errors.Join(err, c.Close())
		if errors.Is(err, record.ErrOutOfRange) {
			return r.SeekTime(ctx, timestamp) // from the new log start
		}
		if found || err != nil {
			return at, found, err
		}
	}
	return record.TimeOffset{}, false, err
}

func (r *reader) MaxTimestamp(ctx context.Context) (int64, error) {
	timeRanges, err := r.timeRanges(ctx)
	greatest := record.NoTimestamp
	for _, st := range timeRanges {
		if st.damage != nil {
			return record.NoTimestamp, st.damage
		}
		greatest = max(greatest, st.maxTimestamp)
	}
	return greatest, err
}

func (r *reader) Wait(ctx context.Context, offset int64) error {
	for {
		state, err := r.State(ctx)
		if err != nil || state.HighWatermark > offset {
			return err
		}
		sleep(ctx, pollInterval)
	}
}
