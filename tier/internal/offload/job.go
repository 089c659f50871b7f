package offload

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"slices"
	"time"

	"github.com/tierlog/tierlog/engine/logdir"
	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/tier/bucket"
	"github.com/tierlog/tierlog/tier/internal/archive"
	"github.com/tierlog/tierlog/tier/internal/manifest"
)

// maxRetries bounds how often a job starts over while the archive stands still.
const maxRetries = 8

// gapRefresh is how often an idle job looks whether another replica has filled a gap.
const gapRefresh = 20 * time.Second

var (
	// errStale says that the manifest no longer is what a step was planned on.
	errStale = errors.New("another writer keeps changing the manifest")
	// errPaused says that the pass has run out of time.
	errPaused = errors.New("the pass ended before it was done")
	// errGone says that the replica was deleted, moved or made anew.
	errGone = errors.New("the partition was moved or deleted during the pass")
	// errCleaning says that a hole may be the cleaner's, which has not said so yet.
	errCleaning = errors.New("the log cleaner is at work on it")
)

// job is one partition's part of a pass.
type job struct {
	*pass
	Result
	source  logdir.Source
	objects archive.Partition
	state   logdir.State
	memory
	// head is loaded only when there is work, and dropped afterwards.
	head  archive.Head
	draft draft
	// excused is a dispute over an epoch's start that compaction explains.
	excused manifest.Comparison
	// cleaning and changing say that the last run gave way to the broker.
	cleaning, changing bool
	share              share
	// begun says that the job has staged a segment in this pass.
	begun bool
	// previous is what was known before a recheck, while that is under way.
	previous *outline
	// firstSeenStart is the log start when the replica was first seen, if it has not
	// been archived since. The store may have been down ever since.
	firstSeenStart int64
	// damage is what a recheck found wrong with the archive's documents.
	damage error
	// retention is the topic's, if it is known, and urgent says that it could soon
	// take records of the active segment.
	retention *Retention
	urgent    bool
	// rescued are the open .log.deleted files, by base offset, during a rescue.
	rescued map[int64]logdir.Segment
}

// expect tells the progress report how much the job is about to upload.
func (j *job) expect() {
	to := min(j.target(), j.state.HighWatermark)
	bytes := estimate(j.state, j.known.end, to)
	for _, gap := range j.known.gaps {
		bytes += estimate(j.state, gap.From, gap.To)
	}
	j.progress.expect(&j.share, bytes)
}

func (j *job) run(ctx context.Context) {
	j.finish(j.advance(ctx))
	j.releaseRescued()
	j.touchLease(ctx, false)
	j.progress.expect(&j.share, 0)
	if j.state.HighWatermark >= 0 && j.known.end >= j.state.HighWatermark {
		j.complete = j.started
	}
	if !j.opts.DryRun {
		j.head = archive.Head{}
	}
}

// finish sorts an error into what is a failure and what only needs time.
func (j *job) finish(err error) {
	j.cleaning, j.changing = errors.Is(err, errCleaning), errors.Is(err, logdir.ErrChanged) && j.state.Live
	j.Leased, j.More = errors.Is(err, errLeased), errors.Is(err, errPaused)
	if j.cleaning && j.state.Live || j.changing || j.Leased || j.More || errors.Is(err, errGone) {
		j.Waiting = err.Error()
	} else {
		j.Err = err
	}
}

// unsettled says whether a running broker is about to release more records.
func (j *job) unsettled() bool {
	if j.Err != nil || !j.state.Live || j.state.Deleted {
		return false
	}
	held := j.state.HighWatermark < j.target() && j.known.end < j.target() || j.opts.takesEverything()
	return j.cleaning || j.changing || held && (j.state.HighWatermark < 0 || j.state.WatermarkTime.Before(j.started))
}

// advance takes steps until none is left. Damage inside a gap is reported last,
// since the records behind the gap would otherwise wait until retention took them.
func (j *job) advance(ctx context.Context) error {
	var fillFrom int64
	var damage error
	target, loaded := j.target(), false
	for retries := 0; ; {
		if j.salvage && !j.state.Deleted {
			fillFrom = math.MaxInt64 // the ordinary pass fills gaps
		}
		s, err := plan(j.known, j.state, fillFrom, target)
		if err == nil && s.action == rest && j.mayBeRewritten(ctx) {
			s.action = compare
		}
		lacking := barren{s.from, s.to, j.state.CleanedTo}
		if s.action == fill && slices.Contains(j.barren, lacking) {
			fillFrom = s.to
			continue
		}
		recheckGaps := !loaded && len(j.known.gaps) > 0 && j.Clock().Sub(j.loaded) >= gapRefresh
		if err != nil || s.action == rest && !recheckGaps {
			j.Waiting = s.waiting
			return cmp.Or(err, damage)
		}
		if j.hurry.Load() {
			return cmp.Or(damage, errPaused)
		}
		if !loaded {
			// The plan rested on an old look at both sides.
			if err := j.reload(ctx); err != nil {
				return err
			}
			if loaded = true; j.Extents == 0 {
				target = j.target()
			}
			continue
		}
		if s.action == skip {
			if end, ok, err := j.rescue(ctx); err != nil {
				return err
			} else if ok {
				target = max(target, end)
				continue
			}
		}
		before := j.Extents
		err = j.take(ctx, s)
		if j.rescued != nil && j.Extents > before {
			j.Rescued = true
		}
		switch {
		case err == nil && s.action == fill:
			if fillFrom = s.to; j.Extents == before && !j.Superseded {
				j.barren = append(j.barren[max(len(j.barren)-len(j.known.gaps), 0):], lacking)
			}
		case errors.Is(err, record.ErrCorrupt) && s.action == fill:
			fillFrom, damage = s.to, cmp.Or(damage, err)
		case err == nil && s.action == extend && j.Extents == before && j.known.end == s.from:
			j.Waiting = fmt.Sprintf("the log ends at offset %d, below its high watermark", j.known.end)
			return damage
		case errors.Is(err, errStale), errors.Is(err, logdir.ErrChanged), errors.Is(err, bucket.ErrNotFound):
			// An object that the step had to read may have been pruned since the plan.
			if retries++; j.known.end > s.from && s.action == extend {
				retries = 0
			} else if retries == maxRetries {
				return err
			}
			fillFrom, loaded = 0, false
		case err != nil:
			return err
		}
	}
}

func (j *job) take(ctx context.Context, s step) error {
	if s.action != supersede {
		cut, err := j.supersedeRewritten(ctx)
		if cut && err == nil {
			err = errStale
		}
		if err != nil || s.action == compare {
			return err
		}
	}
	if cut, err := j.supersedeForgotten(ctx); err != nil {
		return err
	} else if cut {
		return errStale
	}
	if err := j.checkDispute(ctx); err != nil {
		return err
	}
	if s.action == supersede {
		return j.supersede(ctx, s.from)
	}
	if err := j.yield(j.head.Doc); err != nil {
		return err
	}
	if s.action == skip {
		return j.skip(ctx, s.from, s.to)
	}
	if err := j.acquire(ctx); err != nil {
		return err
	}
	for from := s.from; from < s.to; {
		err := j.transfer(ctx, from, s.to)
		hole, ok := errors.AsType[*holeError](err)
		if !ok {
			return err
		}
		if s.action == extend {
			return j.skip(ctx, hole.from, hole.to)
		}
		from = hole.to
	}
	return nil
}

// reload takes a new look at the replica and at the manifest.
func (j *job) reload(ctx context.Context) error {
	if err := j.look(ctx); err != nil {
		return err
	}
	if j.opts.DryRun && j.head.Doc != nil {
		return nil
	}
	head, err := j.objects.Require(ctx, j.head)
	if j.stored(err) == nil {
		j.setHead(head)
	} else if errors.Is(err, record.ErrCorrupt) && j.damage == nil {
		j.suspect.Store(true) // the whole archive may have been emptied
	}
	return err
}

func (j *job) setHead(head archive.Head) {
	j.head = head
	j.remember(head.Doc)
}

func (j *job) look(ctx context.Context) error {
	state, err := j.currentState(ctx)
	if err == nil {
		j.state = state
	}
	return err
}

func (j *job) currentState(ctx context.Context) (logdir.State, error) {
	state, err := j.source.State(ctx)
	if errors.Is(err, fs.ErrNotExist) || err == nil && state.TopicID != j.ID.TopicID {
		return state, errGone
	}
	return state, err
}

// confirm returns finding, which is damage or a hole in a piece, if
// a second look shows the same files. Otherwise the broker was moving them.
func (j *job) confirm(ctx context.Context, p piece, finding error) error {
	state, err := j.currentState(ctx)
	if err != nil {
		return err
	}
	same := slices.ContainsFunc(pieces(state, p.from, p.to), func(q piece) bool {
		return q.BaseOffset == p.BaseOffset && q.next == p.next && (q.Size == p.Size || p.next == noNext && q.Size > p.Size)
	})
	if !same || state.CleanedTo != j.state.CleanedTo || !sameEpochs(j.state, state, p.to) {
		return fmt.Errorf("%w: segment %d", logdir.ErrChanged, p.BaseOffset)
	}
	if _, hole := errors.AsType[*holeError](finding); hole && (state.Cleaning || j.state.Cleaning) {
		if !state.Live {
			return fmt.Errorf("%w, and the broker stopped meanwhile: start it once, so that it finishes", errCleaning)
		}
		return errCleaning
	}
	return finding
}

func (j *job) result() Result {
	r := j.Result
	r.RolledEnd, r.HighWatermark = rolledEnd(j.state), j.state.HighWatermark
	r.BrokerRunning, r.CleanShutdown = j.state.Live, j.state.CleanShutdown
	r.Deleted, r.Err = j.state.Deleted, cmp.Or(j.Err, j.damage)
	if j.known != nil {
		r.Start, r.End, r.Gaps = j.known.start, j.known.end, j.known.gaps
		r.Removed, r.Diverged = j.known.removed, !j.state.Deleted && j.diverged()
		r.LagOffsets, r.LagBytes, r.LagSince = j.lag()
	}
	return r
}
