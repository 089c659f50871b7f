// Package join reads a partition's archive and its local log as one. The local
// log may lose its oldest segments at any moment; a read then falls through to
// the archive. A read never passes over records in silence: it returns them, reports
// a gap, or fails.
package join

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/tier/internal/archive"
	"github.com/tierlog/tierlog/tier/internal/fetch"
	"github.com/tierlog/tierlog/tier/internal/manifest"
)

// archivePoll is how often Wait looks whether the archive has overtaken a local
// log that is not its writer.
const archivePoll = time.Second

// Reader implements record.Reader.
type Reader struct {
	Local record.Reader
	// Archive may make a request the first time it succeeds.
	Archive func(context.Context) (*fetch.Reader, error)
	// Known is set if Local is the archive's only writer, and deletes nothing that
	// Known does not show as archived. It returns the history without a request,
	// or nil if it was never loaded. Local reads then never wait for the store.
	Known func() *manifest.History
	// Compacted says that Local may have forgotten aborts whose records the archive keeps.
	Compacted bool

	spanning spanning
	// fork tells open cursors of an election that another call has noticed.
	fork atomic.Pointer[fork]
}

func (r *Reader) owned() bool { return r.Known != nil }

// Offsets implements record.Reader.
func (r *Reader) Offsets(ctx context.Context) (o record.Offsets, err error) {
	err = r.steady(ctx, false, func(v view) error {
		o = v.local
		o.Start = v.start()
		if !r.owned() && v.archive.End > o.HighWatermark {
			o.LastStable, o.HighWatermark, o.End = v.archive.LastStable(), v.archive.End, max(o.End, v.archive.End)
			return nil
		}
		open, _, err := r.spanning.resolve(ctx, r.Local, v)
		for _, txn := range open {
			o.LastStable = max(o.Start, min(o.LastStable, txn.First))
		}
		return err
	})
	return o, err
}

// Aborted implements record.Reader.
func (r *Reader) Aborted(ctx context.Context, from, to int64) (txns []record.AbortedTxn, err error) {
	local, err := r.Local.Offsets(ctx)
	if err != nil {
		return nil, err
	}
	// Only the archive's own history tells which transactions span the two sides.
	err = r.steady(ctx, from < local.Start, func(v view) (err error) {
		txns = nil
		if start := max(from, v.local.Start); start < to {
			if txns, err = r.Local.Aborted(ctx, start, to); err != nil {
				return err
			}
			txns = v.fork.cutAborted(localSide, txns)
		}
		_, spanning, err := r.spanning.resolve(ctx, r.Local, v)
		if err != nil {
			return err
		}
		txns = slices.Concat(txns, spanning)
		end := min(to, v.archive.End)
		if r.owned() && !r.Compacted {
			end = min(end, v.local.Start)
		}
		if from >= end {
			return nil
		}
		remote, err := r.Archive(ctx)
		if err != nil {
			return err
		}
		archived, err := remote.Aborted(ctx, from, end)
		txns = append(txns, v.fork.cutAborted(archiveSide, archived)...)
		return err
	})
	txns = slices.DeleteFunc(txns, func(t record.AbortedTxn) bool { return t.LastOffset < from || t.FirstOffset >= to })
	slices.SortFunc(txns, func(a, b record.AbortedTxn) int {
		return cmp.Or(cmp.Compare(a.FirstOffset, b.FirstOffset), cmp.Compare(a.LastOffset, b.LastOffset))
	})
	return slices.Compact(txns), err
}

// SeekTime implements record.Reader.
func (r *Reader) SeekTime(ctx context.Context, timestamp int64) (hit record.TimeOffset, found bool, err error) {
	err = r.steady(ctx, true, func(v view) (err error) {
		if hit, found, err = r.Local.SeekTime(ctx, timestamp); err != nil {
			return err
		}
		found = found && !v.fork.hides(localSide, hit.Offset)
		limit := v.archive.End
		if r.owned() {
			limit = min(limit, v.local.Start)
		}
		if !v.archive.MayReach(timestamp, limit) {
			return nil
		}
		remote, err := r.Archive(ctx)
		if err != nil {
			return err
		}
		older, ok, err := remote.SeekTime(ctx, timestamp)
		ok = ok && !v.fork.hides(archiveSide, older.Offset)
		if ok && (!found || older.Offset < hit.Offset) && (!r.owned() || older.Offset < limit) {
			hit, found = older, true
		}
		return err
	})
	return hit, found && err == nil, err
}

// MaxTimestamp implements record.Reader.
func (r *Reader) MaxTimestamp(ctx context.Context) (timestamp int64, err error) {
	err = r.steady(ctx, true, func(v view) (err error) {
		timestamp, err = r.Local.MaxTimestamp(ctx)
		timestamp = max(timestamp, v.archive.Summary().MaxTimestamp)
		return err
	})
	return timestamp, err
}

// Wait implements record.Reader.
func (r *Reader) Wait(ctx context.Context, offset int64) error {
	if r.owned() {
		return r.Local.Wait(ctx, offset)
	}
	for {
		v, err := r.look(ctx, false)
		if err != nil || max(v.archive.End, v.local.HighWatermark) > offset {
			return err
		}
		if v.fork.loser == localSide { // whatever it gains is hidden
			if err := archive.Sleep(ctx, archivePoll); err != nil {
				return err
			}
			continue
		}
		brief, cancel := context.WithTimeout(ctx, archivePoll)
		err = r.Local.Wait(brief, offset)
		cancel()
		if ctx.Err() != nil || !errors.Is(err, context.DeadlineExceeded) {
			return err
		}
	}
}
