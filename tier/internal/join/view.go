package join

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/tierlog/tierlog/engine/logdir"
	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/tier/internal/manifest"
	"github.com/tierlog/tierlog/tier/internal/offload"
)

// view is the state of both sides at one moment. The archive is read second, so that it includes
// everything that the local log has deleted.
//
// After an unclean election the sides may have different histories for a while. As in the offload
// pass, the one with the later leader epoch wins, and the view shows the other only up to the
// fork.
type view struct {
	local   record.Offsets
	archive *manifest.History
	fork    fork

	// localStart and stored are the two sides before the fork was applied. The pointer stored
	// changes with each version of the manifest.
	localStart  int64
	stored      *manifest.History
	localEpochs []manifest.Epoch
}

// side is where a batch is read from.
type side int

const (
	neither side = iota
	localSide
	archiveSide
)

// fork says that the side loser has replaced records from offset on. The zero value says that the
// sides agree.
type fork struct {
	loser  side
	offset int64
}

// hides reports whether the record of side s at offset has been replaced.
func (f fork) hides(s side, offset int64) bool { return f.loser == s && offset >= f.offset }

// start and end are the bounds of the joined log.
func (v view) start() int64 { return min(v.local.Start, v.archive.Start) }
func (v view) end() int64   { return max(v.local.End, v.archive.End) }

// epochSource is a local log that knows its leader epochs, as logdir's and engine's do.
type epochSource interface {
	State(context.Context) (logdir.State, error)
}

// boundsSource is a local log that must read all its records to find its last stable offset, as
// logdir's must. Its Bounds leaves that out.
type boundsSource interface {
	Bounds(context.Context) (record.Offsets, error)
}

// localBounds returns the local log's offsets, of which LastStable may be too low.
func (r *Reader) localBounds(ctx context.Context) (record.Offsets, error) {
	if local, ok := r.local.(boundsSource); ok {
		return local.Bounds(ctx)
	}
	return r.local.Offsets(ctx)
}

// archiveHas reports whether the archive alone can answer for the offsets [from, to).
func (v view) archiveHas(from, to int64) bool {
	return v.fork.loser == neither && v.archive.Start <= from && to <= v.archive.End &&
		!slices.ContainsFunc(v.archive.Gaps, func(gap manifest.Gap) bool { return gap.From < to && gap.To > from })
}

// currentView returns the state of both sides. If a writer has never loaded the manifest and exact
// is false, it makes no request, and assumes that the archive has all offsets below the local log:
// an unreachable archive is not an empty one.
func (r *Reader) currentView(ctx context.Context, exact bool) (v view, err error) {
	v.local, err = r.localBounds(ctx)
	if err != nil {
		return v, err
	}
	v.localStart = v.local.Start
	if local, ok := r.local.(epochSource); ok && r.mode == replica {
		state, err := local.State(ctx)
		if err != nil {
			return v, err
		}
		v.localEpochs = offload.EpochsOf(state)
	}
	v.stored, err = r.history(ctx, v.local.Start, exact)
	if err != nil {
		return v, err
	}
	v.archive = v.stored
	v.cutAtFork()
	if known := r.lastFork(); known != v.fork {
		r.fork.Store(new(v.fork))
	}
	return v, nil
}

// lastFork is the fork of the latest view that any caller has taken.
func (r *Reader) lastFork() fork {
	if f := r.fork.Load(); f != nil {
		return *f
	}
	return fork{}
}

// history returns the archive's history. It reloads the manifest if that ends below localStart.
func (r *Reader) history(ctx context.Context, localStart int64, exact bool) (*manifest.History, error) {
	if r.mode == writer {
		if m := r.loaded(); m != nil {
			return &m.History, nil
		}
		if !exact || localStart == 0 {
			return &manifest.History{End: localStart}, nil
		}
	}
	archive, err := r.archive(ctx)
	if err != nil {
		return nil, err
	}
	_, h, err := archive.Current(ctx)
	if err != nil || h.End >= localStart {
		return h, err
	}
	if err := archive.Refresh(ctx); err != nil {
		return nil, err
	}
	_, h, err = archive.Current(ctx)
	return h, err
}

// cutAtFork cuts the side that lost an election off at the fork.
func (v *view) cutAtFork() {
	if len(v.localEpochs) == 0 {
		return
	}
	c := manifest.Compare(v.stored.Epochs, v.localEpochs)
	switch {
	case c.Behind && c.Fork < v.local.End:
		v.fork = fork{localSide, c.Fork}
		o := v.local
		v.local = record.Offsets{Start: min(o.Start, c.Fork), LastStable: min(o.LastStable, c.Fork), HighWatermark: min(o.HighWatermark, c.Fork), End: c.Fork}
	case !c.Behind && c.Fork < v.stored.End:
		v.fork = fork{archiveSide, c.Fork}
		cut := *v.stored
		cut.End = c.Fork
		cut.Open = slices.DeleteFunc(slices.Clone(cut.Open), func(t manifest.OpenTxn) bool { return t.First >= c.Fork })
		if c.Fork < cut.Start { // all that the sides share is pruned
			start := min(cut.Start, v.local.Start)
			cut = manifest.History{Start: start, End: start}
		}
		v.archive = &cut
	}
}

// cutAborted cuts one side's aborted transactions off at the fork. A transaction whose marker was
// replaced stays hidden up to the fork, and hides none of the winner's records.
func (f fork) cutAborted(s side, txns []record.AbortedTxn) []record.AbortedTxn {
	txns = slices.DeleteFunc(txns, func(t record.AbortedTxn) bool { return f.hides(s, t.FirstOffset) })
	for i := range txns {
		if f.hides(s, txns[i].LastOffset) {
			txns[i].LastOffset, txns[i].InDoubt = f.offset-1, true
		}
	}
	return txns
}

// withView calls read with the current view. It starts again if the local log start offset has
// moved in the meantime.
func (r *Reader) withView(ctx context.Context, exact bool, read func(view) error) error {
	for {
		v, err := r.currentView(ctx, exact)
		if err != nil {
			return err
		}
		err = read(v)
		if err != nil && !errors.Is(err, record.ErrOutOfRange) {
			return err
		}
		after, offsetsErr := r.localBounds(ctx)
		if offsetsErr != nil || after.Start == v.localStart {
			return cmp.Or(offsetsErr, err)
		}
	}
}
