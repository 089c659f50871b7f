// Package join reads a partition's archive and its local log as one. The local log may lose its
// oldest segments at any moment; a read then continues in the archive. A read never skips records
// silently: it returns them, reports a gap, or fails.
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

// archivePoll is how often Wait checks whether the archive has overtaken a replica.
const archivePoll = time.Second

// consistency says how the local log relates to the archive.
type consistency int

const (
	// replica is a local log that changes independently of the archive, as a
	// broker's does. It may lag behind the archive, or have another history after an
	// unclean election, so leader epochs are compared. Its cleaner may have dropped
	// the tombstone of an archived record, so a cursor reads the archive to its end.
	replica consistency = iota
	// writer is a local log that is the archive's only writer, and deletes only what
	// is archived. Both have the same history, so the archive is used only below the
	// local start, and reads of local records never wait for the store.
	writer
)

// Reader implements record.Reader.
type Reader struct {
	mode    consistency
	local   record.Reader
	archive func(context.Context) (*fetch.Reader, error)
	// loaded and compacted are the arguments of WithWriter.
	loaded    func() *manifest.Manifest
	compacted bool

	spanning spanning
	// fork tells open cursors of an election that another call has noticed.
	fork atomic.Pointer[fork]
}

// WithReplica joins an archive and a replica that changes independently of it.
func WithReplica(local record.Reader, archived *fetch.Reader) *Reader {
	return &Reader{mode: replica, local: local, archive: func(context.Context) (*fetch.Reader, error) { return archived, nil }}
}

// WithWriter joins an archive and its only writer. connect may make requests until it
// first succeeds. loaded returns the last loaded manifest, or nil, without a request.
// compacted says that local may have lost aborted transactions that the archive has.
func WithWriter(local record.Reader, connect func(context.Context) (*fetch.Reader, error), loaded func() *manifest.Manifest, compacted bool) *Reader {
	return &Reader{mode: writer, local: local, archive: connect, loaded: loaded, compacted: compacted}
}

// Offsets implements record.Reader.
func (r *Reader) Offsets(ctx context.Context) (o record.Offsets, err error) {
	err = r.withView(ctx, false, func(v view) error {
		o = v.local
		o.Start = v.start()
		if r.mode == replica && v.archive.End > o.HighWatermark {
			o.LastStable, o.HighWatermark, o.End = v.archive.LastStable(), v.archive.End, max(o.End, v.archive.End)
			return nil
		}
		if _, estimated := r.local.(boundsSource); estimated {
			exact, err := r.local.Offsets(ctx)
			if err != nil {
				return err
			}
			o.LastStable = min(exact.LastStable, o.HighWatermark)
		}
		open, _, err := r.spanning.resolve(ctx, r.local, v)
		for _, txn := range open {
			o.LastStable = max(o.Start, min(o.LastStable, txn.First))
		}
		return err
	})
	return o, err
}

// Bounds returns a replica's Offsets with a LastStable that may be too low, and the offsets
// [from, to) at which the archive's batches are those of the joined log.
func (r *Reader) Bounds(ctx context.Context) (o record.Offsets, from, to int64, _ error) {
	v, err := r.currentView(ctx, false)
	if err != nil {
		return o, 0, 0, err
	}
	o = record.Offsets{Start: v.start(), LastStable: v.start(), HighWatermark: max(v.local.HighWatermark, v.archive.End), End: v.end()}
	if v.archiveHas(min(v.local.Start, v.archive.End), v.archive.End) {
		o.LastStable = v.archive.LastStable()
	}
	return o, v.archive.Start, v.archive.End, nil
}

// Aborted implements record.Reader.
func (r *Reader) Aborted(ctx context.Context, from, to int64) (txns []record.AbortedTxn, err error) {
	local, err := r.localBounds(ctx)
	if err != nil {
		return nil, err
	}
	// Below the local log, only the stored manifest tells which transactions span both sides.
	err = r.withView(ctx, from < local.Start, func(v view) (err error) {
		txns = nil
		if r.mode == replica && v.archiveHas(from, to) && to <= v.archive.LastStable() {
			txns, err = r.archivedAborted(ctx, from, to)
			return err
		}
		if start := max(from, v.local.Start); start < to {
			txns, err = r.local.Aborted(ctx, start, to)
			if err != nil {
				return err
			}
			txns = v.fork.cutAborted(localSide, txns)
		}
		_, spanning, err := r.spanning.resolve(ctx, r.local, v)
		if err != nil {
			return err
		}
		txns = slices.Concat(txns, spanning)
		end := min(to, v.archive.End)
		if r.mode == writer && !r.compacted {
			end = min(end, v.local.Start)
		}
		if from >= end {
			return nil
		}
		archived, err := r.archivedAborted(ctx, from, end)
		txns = append(txns, v.fork.cutAborted(archiveSide, archived)...)
		return err
	})
	txns = slices.DeleteFunc(txns, func(t record.AbortedTxn) bool { return t.LastOffset < from || t.FirstOffset >= to })
	slices.SortFunc(txns, func(a, b record.AbortedTxn) int {
		return cmp.Or(cmp.Compare(a.FirstOffset, b.FirstOffset), cmp.Compare(a.LastOffset, b.LastOffset))
	})
	return slices.Compact(txns), err
}

func (r *Reader) archivedAborted(ctx context.Context, from, to int64) ([]record.AbortedTxn, error) {
	remote, err := r.archive(ctx)
	if err != nil {
		return nil, err
	}
	return remote.Aborted(ctx, from, to)
}

// SeekTime implements record.Reader.
func (r *Reader) SeekTime(ctx context.Context, timestamp int64) (hit record.TimeOffset, found bool, err error) {
	err = r.withView(ctx, true, func(v view) (err error) {
		hit, found, err = r.archivedSeekTime(ctx, v, timestamp)
		if err != nil || found && (hit.Offset < v.local.Start || v.archiveHas(v.local.Start, hit.Offset)) {
			return err
		}
		local, ok, err := r.local.SeekTime(ctx, timestamp)
		if ok && !v.fork.hides(localSide, local.Offset) && (!found || local.Offset <= hit.Offset) {
			hit, found = local, true
		}
		return err
	})
	return hit, found && err == nil, err
}

// archivedSeekTime seeks in the part of the archive that the joined log uses.
func (r *Reader) archivedSeekTime(ctx context.Context, v view, timestamp int64) (record.TimeOffset, bool, error) {
	limit := v.archive.End
	if r.mode == writer {
		limit = min(limit, v.local.Start)
	}
	if !v.archive.MayReach(timestamp, limit) {
		return record.TimeOffset{}, false, nil
	}
	remote, err := r.archive(ctx)
	if err != nil {
		return record.TimeOffset{}, false, err
	}
	hit, found, err := remote.SeekTime(ctx, timestamp)
	return hit, found && !v.fork.hides(archiveSide, hit.Offset) && (r.mode == replica || hit.Offset < limit), err
}

// MaxTimestamp implements record.Reader.
func (r *Reader) MaxTimestamp(ctx context.Context) (timestamp int64, err error) {
	err = r.withView(ctx, true, func(v view) (err error) {
		timestamp, err = r.local.MaxTimestamp(ctx)
		timestamp = max(timestamp, v.archive.Summary().MaxTimestamp)
		return err
	})
	return timestamp, err
}

// Wait implements record.Reader.
func (r *Reader) Wait(ctx context.Context, offset int64) error {
	if r.mode == writer {
		return r.local.Wait(ctx, offset)
	}
	for {
		v, err := r.currentView(ctx, false)
		if err != nil || max(v.archive.End, v.local.HighWatermark) > offset {
			return err
		}
		if v.fork.loser == localSide { // its new records would be hidden, so only poll
			if err := archive.Sleep(ctx, archivePoll); err != nil {
				return err
			}
			continue
		}
		brief, cancel := context.WithTimeout(ctx, archivePoll)
		err = r.local.Wait(brief, offset)
		cancel()
		if ctx.Err() != nil || !errors.Is(err, context.DeadlineExceeded) {
			return err
		}
	}
}
