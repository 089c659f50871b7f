// Package join reads a partition's archive and its local log as one. The local
// log may lose its oldest segments at any moment; a read then falls through to
// the archive.
package join

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/tierlog/tierlog/engine/record"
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
}

// view is the two sides at one moment. The archive is looked at second, so that
// it holds all that the local log has let go.
type view struct {
	local   record.Offsets
	archive *manifest.History
}

func (r *Reader) owned() bool { return r.Known != nil }

// look returns the current view. Unless it must be exact, an archive that was
// never loaded stands as all the offsets below the local log: unreachable is not
// absent.
func (r *Reader) look(ctx context.Context, exact bool) (v view, err error) {
	if v.local, err = r.Local.Offsets(ctx); err != nil {
		return v, err
	}
	if r.owned() {
		if v.archive = r.Known(); v.archive == nil && (!exact || v.local.Start == 0) {
			v.archive = &manifest.History{End: v.local.Start}
		}
		if v.archive != nil {
			return v, nil
		}
	}
	archive, err := r.Archive(ctx)
	if err != nil {
		return v, err
	}
	if _, v.archive, err = archive.Current(ctx); err == nil && v.archive.End < v.local.Start {
		if err = archive.Refresh(ctx); err == nil {
			_, v.archive, err = archive.Current(ctx)
		}
	}
	return v, err
}

// steady runs read until the local log keeps its start for as long as it takes.
func (r *Reader) steady(ctx context.Context, exact bool, read func(view) error) error {
	for {
		v, err := r.look(ctx, exact)
		if err != nil {
			return err
		}
		if err = read(v); err != nil && !errors.Is(err, record.ErrOutOfRange) {
			return err
		}
		after, offsetsErr := r.Local.Offsets(ctx)
		if offsetsErr != nil || after.Start == v.local.Start {
			return cmp.Or(offsetsErr, err)
		}
	}
}

// Offsets implements record.Reader.
func (r *Reader) Offsets(ctx context.Context) (o record.Offsets, err error) {
	err = r.steady(ctx, false, func(v view) error {
		o = v.local
		o.Start = min(o.Start, v.archive.Start)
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
		archive, err := r.Archive(ctx)
		if err != nil {
			return err
		}
		archived, err := archive.Aborted(ctx, from, end)
		txns = append(txns, archived...)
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
		limit := v.archive.End
		if r.owned() {
			limit = min(limit, v.local.Start)
		}
		if !v.archive.MayReach(timestamp, limit) {
			return nil
		}
		archive, err := r.Archive(ctx)
		if err != nil {
			return err
		}
		older, ok, err := archive.SeekTime(ctx, timestamp)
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
		if v, err := r.look(ctx, false); err != nil || v.archive.End > offset {
			return err
		}
		brief, cancel := context.WithTimeout(ctx, archivePoll)
		err := r.Local.Wait(brief, offset)
		cancel()
		if ctx.Err() != nil || !errors.Is(err, context.DeadlineExceeded) {
			return err
		}
	}
}
