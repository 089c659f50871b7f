package offload

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/tierlog/tierlog/engine/logdir"
	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/tier/bucket"
)

// maxRetries bounds how often a job starts over without the archive's end advancing.
const maxRetries = 8

// gapRefresh is how often an idle job checks whether another replica has filled a gap.
const gapRefresh = 20 * time.Second

// partitionCache is what an Offloader remembers about a partition from one pass to the next.
type partitionCache struct {
	// archived is nil until the manifest has been read. loadedAt is when it was last read.
	archived *manifestSummary
	loadedAt time.Time
	// caughtUpAt is the last time at which the archive is known to have had every committed record.
	caughtUpAt       time.Time
	otherLease       observedLease
	unfillable       []unfillableGap
	cachedTimestamps cachedTimestamps
	lastArchived     archivedBatch
	// beforeRecheck keeps archived while a recheck reads the manifest again, so that a rollback is noticed.
	beforeRecheck *manifestSummary
	recheckFailed bool
	// notesRead says that the manifest is known to include the notes of what was pruned.
	notesRead bool
	// erasedTo is how far the notes of erased records reached then. The manifest may have lost that.
	erasedTo int64
	// uploadDiffered says that an upload has found other bytes than it expected. They may be damaged, so no more are skimmed.
	uploadDiffered bool
}

// unfillableGap is a part of a gap that this replica cannot fill, because it lacks those offsets
// too. It is tried again if the cleaner's checkpoint moves, since that may explain it.
type unfillableGap struct{ from, to, cleanedTo int64 }

// job is one partition's part of a pass.
type job struct {
	Result
	partitionCache
	pass      *pass
	replica   replica
	writer    manifestWriter
	bytesLeft bytesLeft
	// brokerBusy says that the last run stopped because the broker was changing the files.
	brokerBusy bool
	// startedSegment says that the job has started to upload a segment in this pass.
	startedSegment bool
	// firstSeenStart is the replica's log start when it was first seen. A new history starts no
	// later, so what retention deleted while the store was down becomes a gap.
	firstSeenStart int64
	// damage is what a recheck found wrong with the archive's documents.
	damage error
	// retention is the topic's, or nil if unknown. urgent says that retention could soon
	// delete unarchived records of the active segment.
	retention *Retention
	urgent    bool
}

func (j *job) ok() bool { return j.Err == nil }

func (j *job) position() position { return position{j.archived, j.replica.state, j.caughtUpAt} }

// target is the offset below which records should be uploaded now.
func (j *job) target() int64 {
	if j.pass.opts.GapsOnly {
		return 0
	}
	if j.pass.salvage && !j.replica.state.Deleted {
		return 0 // a salvage uploads only deleted records, and a rescue of some raises the target
	}
	return j.position().target(j.pass.opts, j.urgent || j.hasRemoteBacklog(), j.pass.Clock())
}

func (j *job) run(ctx context.Context) {
	j.Leased, j.More, j.Waiting = false, false, ""
	j.recordError(j.advance(ctx))
	j.replica.closeRescued()
	j.writer.close(ctx)
	j.pass.progress.setRemaining(&j.bytesLeft, 0)
	if watermark := j.replica.state.HighWatermark; watermark >= 0 && j.archived.end >= watermark {
		j.caughtUpAt = j.pass.started
	}
}

// recordError reports err as a failure, or as a reason to wait if a later pass may succeed.
func (j *job) recordError(err error) {
	j.brokerBusy = j.replica.state.Live && (errors.Is(err, errCleaning) || errors.Is(err, logdir.ErrChanged))
	if j.brokerBusy || errors.Is(err, errGone) {
		j.Waiting = err.Error()
	} else {
		j.Err = err
	}
}

// pause leaves the work that is still due to the next pass.
func (j *job) pause() { j.More, j.Waiting = true, "the pass ended before this partition was finished" }

// waitsForBroker reports whether a short wait may let the job upload more: the broker
// is changing the files, or has not checkpointed its high watermark since the pass began.
func (j *job) waitsForBroker() bool {
	state := j.replica.state
	if !j.ok() || !state.Live || state.Deleted {
		return false
	}
	limitedByWatermark := max(state.HighWatermark, j.archived.end) < j.target() || j.pass.opts.uploadsAllCommitted()
	return j.brokerBusy || limitedByWatermark && (state.HighWatermark < 0 || state.WatermarkTime.Before(j.pass.started))
}

// attempt is the state of one run of a job.
type attempt struct {
	// target is the offset below which records should be uploaded. fillFrom is the lowest
	// offset at which to try filling a gap.
	target, fillFrom int64
	// fresh says that the replica and the manifest were read in this run.
	fresh   bool
	retries int
	// fillErr is the first damage found in a local segment while filling a gap. It is reported
	// last, since the records after the gap would otherwise wait until retention deleted them.
	fillErr error
}

// advance takes steps until none is left.
func (j *job) advance(ctx context.Context) error {
	a := &attempt{target: j.target()}
	for !j.More && !j.Leased {
		s, err := j.nextStep(ctx, a)
		gapRefreshDue := !a.fresh && len(j.archived.gaps) > 0 && j.pass.Clock().Sub(j.loadedAt) >= gapRefresh
		switch {
		case err != nil:
		case s.action == idle && !gapRefreshDue:
			j.Waiting = s.waiting
			return a.fillErr
		case j.pass.stopping():
			j.pause()
		case !a.fresh: // the plan used cached states of the replica and the manifest
			err = j.reload(ctx, a)
		default:
			var stuck bool
			stuck, err = j.tryStep(ctx, a, s)
			if stuck {
				j.Waiting = fmt.Sprintf("the log ends at offset %d, below its high watermark", j.archived.end)
				return a.fillErr
			}
		}
		if err != nil {
			return err
		}
	}
	return a.fillErr
}

// nextStep calls plan, and skips the gaps that this replica is known to lack too.
func (j *job) nextStep(ctx context.Context, a *attempt) (step, error) {
	state := j.replica.state
	if j.pass.salvage && !state.Deleted {
		a.fillFrom = math.MaxInt64 // the ordinary pass fills gaps
	}
	for {
		s, err := plan(j.archived, state, a.fillFrom, a.target)
		if j.pass.opts.GapsOnly && s.action != fill {
			return step{waiting: s.waiting}, err
		}
		if err == nil && s.action == idle && j.forkCheck().mayBeRewritten(ctx) {
			s.action = compare
		}
		if s.action != fill || !slices.Contains(j.unfillable, unfillableGap{s.from, s.to, state.CleanedTo}) {
			return s, err
		}
		a.fillFrom = s.to
	}
}

func (j *job) reload(ctx context.Context, a *attempt) error {
	if err := j.replica.refresh(ctx); err != nil {
		return err
	}
	err := j.writer.load(ctx)
	if err == nil {
		err = j.writer.obeyNotes(ctx)
	}
	if errors.Is(err, record.ErrCorrupt) && j.damage == nil {
		j.pass.recheckNow.Store(true) // the whole archive may have been emptied
	}
	a.fresh = true
	if j.Extents == 0 {
		a.target = j.target()
	}
	return err
}

// tryStep runs a step, and returns an error only if planning again will not help.
// stuck says that the replica's log ends below its high watermark, with nothing to upload.
func (j *job) tryStep(ctx context.Context, a *attempt, s step) (stuck bool, err error) {
	if s.action == recordGap {
		end, rescued, err := j.replica.rescue(ctx, j.archived)
		if rescued || err != nil {
			a.target = max(a.target, end)
			return false, err
		}
	}
	extentsBefore, gap := j.Extents, unfillableGap{s.from, s.to, j.replica.state.CleanedTo}
	err = j.runStep(ctx, s)
	uploaded := j.Extents > extentsBefore
	j.Rescued = j.Rescued || uploaded && j.replica.rescued != nil
	switch {
	case err == nil && (j.More || j.Leased):
	case err == nil && s.action == fill:
		a.fillFrom = s.to
		if !uploaded && !j.Superseded {
			// Drop the oldest entries, so that the list stays about as long as that of the gaps.
			j.unfillable = append(j.unfillable[max(len(j.unfillable)-len(j.archived.gaps), 0):], gap)
		}
	case err == nil:
		return s.action == extend && !uploaded && j.archived.end == s.from, nil
	case errors.Is(err, record.ErrCorrupt) && s.action == fill:
		a.fillFrom, a.fillErr = s.to, cmp.Or(a.fillErr, err)
	// An object that the step had to read may have been pruned since the plan.
	case errors.Is(err, errStale), errors.Is(err, logdir.ErrChanged), errors.Is(err, bucket.ErrNotFound):
		a.retries++
		if s.action == extend && j.archived.end > s.from {
			a.retries = 0
		}
		if a.retries == maxRetries {
			return false, err
		}
		a.fillFrom, a.fresh = 0, false
	default:
		return false, err
	}
	return false, nil
}

func (j *job) runStep(ctx context.Context, s step) error {
	if err := j.forkCheck().before(ctx, s); err != nil {
		return err
	}
	switch {
	case s.action == compare:
		return nil
	case s.action == supersede:
		return j.forkCheck().supersede(ctx, s.from)
	case j.writer.leasedToAnother():
		j.Leased, j.Waiting = true, "another replica is uploading it"
		return nil
	case s.action == recordGap:
		return j.writer.recordGap(ctx, s.from, s.to)
	}
	if err := j.replica.checkReadable(ctx, s.from); err != nil {
		return err
	}
	if err := j.writer.takeLease(ctx); err != nil {
		return err
	}
	for from := s.from; from < s.to; {
		u := upload{pass: j.pass, replica: &j.replica, writer: &j.writer, bytesLeft: &j.bytesLeft, mayStartSegment: j.mayStartSegment}
		u.maySkim = !j.pass.opts.DryRun && !j.uploadDiffered
		err := u.run(ctx, from, s.to)
		if u.maySkim && errors.Is(err, logdir.ErrChanged) {
			j.uploadDiffered = true
		}
		hole, ok := errors.AsType[*holeError](err)
		switch {
		case !ok:
			return err
		case s.action == extend:
			return j.writer.recordGap(ctx, hole.from, hole.to)
		}
		from = hole.to
	}
	return nil
}

// mayStartSegment says whether an upload may begin another segment, and pauses the job if
// not. Each partition may upload at least one segment per pass, even after opts.Slice.
func (j *job) mayStartSegment() bool {
	slice := j.pass.opts.Slice
	sliceOver := j.startedSegment && slice > 0 && j.pass.Clock().Sub(j.pass.started) >= slice
	if j.pass.stopping() || sliceOver && !j.replica.aboutToBeRemoved() {
		j.pause()
		return false
	}
	j.startedSegment = true
	return true
}

func (j *job) forkCheck() forkCheck { return forkCheck{&j.writer} }

// stoppedReplica is a source that may hold records past its last checkpoint.
type stoppedReplica interface {
	PastWatermark(ctx context.Context) (from, to int64, err error)
}

// reportPastWatermark reports the records that a stopped broker has past its checkpointed high
// watermark, if the pass was asked to upload everything. They stay on its disk, because nothing
// shows that they were committed.
func (j *job) reportPastWatermark(ctx context.Context) {
	source, ok := j.replica.source.(stoppedReplica)
	if !ok || !j.pass.opts.uploadsAllCommitted() || j.replica.state.Live || j.replica.state.Deleted || !j.ok() || j.archived == nil || j.archived.removed {
		return
	}
	from, to, err := source.PastWatermark(ctx)
	from = max(from, j.archived.end)
	if err != nil {
		j.Err = err
	} else if from < to {
		j.PastWatermark.From, j.PastWatermark.To = from, to
	}
}

func (j *job) result() Result {
	r, state := j.Result, j.replica.state
	r.RolledEnd, r.HighWatermark = RolledEnd(state), state.HighWatermark
	r.BrokerRunning, r.CleanShutdown, r.Deleted = state.Live, state.CleanShutdown, state.Deleted
	r.Err = cmp.Or(j.Err, j.damage)
	if j.archived != nil {
		r.Start, r.End, r.Gaps = j.archived.start, j.archived.end, j.archived.gaps
		r.Removed, r.Diverged = j.archived.removed, !state.Deleted && j.position().diverged()
		r.LagOffsets, r.LagBytes, r.LagSince = j.position().lag(j.pass.opts.Active)
	}
	return r
}
