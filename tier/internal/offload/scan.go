package offload

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"

	"github.com/tierlog/tierlog/engine/logdir"
	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/tier/internal/erased"
	"github.com/tierlog/tierlog/tier/internal/extent"
	"github.com/tierlog/tierlog/tier/internal/manifest"
)

// holeError says that no segment contains [from, to), and the cleaner does not explain it.
type holeError struct{ from, to int64 }

func (e *holeError) Error() string {
	return fmt.Sprintf("no segment holds offsets %d to %d", e.from, e.to-1)
}

// isDamageOrHole reports whether err is about a segment's content. A broker that is replacing or
// truncating files can cause such an error falsely.
func isDamageOrHole(err error) bool {
	_, hole := errors.AsType[*holeError](err)
	return hole || errors.Is(err, record.ErrCorrupt)
}

// scan checks a piece of a segment, and returns its valid prefix as an extent, or as much as one
// extent may have. It may return both an extent and the error that ended it early. The index is nil
// for an extent without batches. If skim is set, it may leave the check of the records to their upload.
func (u upload) scan(ctx context.Context, segment logdir.Segment, p piece, open []manifest.OpenTxn, skim bool) (*staged, *extent.Index, error) {
	s := u.newScan(segment, p, open)
	s.skims = skim && s.erased == nil
	err := s.read(ctx, segment.Size())
	if err != nil && s.skims { // the cause may lie in a batch that was not checked
		s = u.newScan(segment, p, open)
		err = s.read(ctx, segment.Size())
	}
	if s.suspect >= 0 {
		// The CRC does not cover the base offset. Of two batches that overlap, the
		// first is as likely to be the damaged one if it skipped offsets.
		limit, damage := s.suspect, err
		s = u.newScan(segment, p, open)
		err = cmp.Or(s.read(ctx, limit), damage)
	}
	if s.extent.End == p.from {
		return nil, nil, err
	}
	out := &staged{extent: s.extent, before: open, after: s.txns.open(), batches: &s.batches, endPosition: s.endPosition, rest: s.rest}
	out.extent.Txns = s.txns.crossing
	if s.index.Size() == 0 {
		return out, nil, err
	}
	if s.lastHeader.NextOffset() >= s.extent.End {
		out.last = fingerprintOf(s.lastHeader, s.extent.End-1)
	}
	x, indexErr := s.index.Finish(&out.extent)
	if indexErr != nil {
		return nil, nil, indexErr
	}
	return out, x, err
}

// scan is the state of reading one piece.
type scan struct {
	replica *replica
	segment logdir.Segment
	// file is the segment, as a value that can be compared.
	file   *io.SectionReader
	piece  piece
	txns   *extentTxns
	index  extent.Writer
	extent manifest.Extent
	erased *erased.Filter
	// skims says that a batch may be only a header; see skimmer.
	skims bool
	// batches are those of the extent, and endPosition is where they end in the segment.
	batches     extent.Spliced
	endPosition int64
	// maxSize, if above 0, ends the extent early. rest is then what is left of the piece.
	maxSize int64
	rest    *piece
	// lastHeader is that of the extent's last batch.
	lastHeader record.Batch
	// compacted says that this segment's own batches show that it was compacted.
	compacted bool
	// suspect is the position of a batch that was added but may be damaged, or -1.
	suspect int64
}

func (u upload) newScan(segment logdir.Segment, p piece, open []manifest.OpenTxn) *scan {
	s := &scan{
		replica: u.replica, segment: segment, file: io.NewSectionReader(segment, 0, math.MaxInt64),
		piece: p, txns: newExtentTxns(open), suspect: -1, compacted: p.compacted,
		extent: manifest.Extent{
			Base: p.from, End: p.from, MinTimestamp: record.NoTimestamp, MaxTimestamp: record.NoTimestamp,
			Cleaned: p.from < u.replica.state.CleanedTo,
		},
	}
	if len(u.eraseNotes) > 0 {
		s.erased = erased.NewFilter(u.writer.objects, u.eraseNotes)
	}
	// What is packed or changed waits in memory. A download is small enough already.
	if (!u.packing.Raw() || s.erased != nil) && u.replica.remote == nil {
		s.maxSize = extent.PackedTarget
	}
	return s
}

// read adds the batches from the part of the file below position limit.
func (s *scan) read(ctx context.Context, limit int64) error {
	p := s.piece
	start := p.start(s.segment)
	var batches batchReader = record.NewScanner(s.segment.Path(), s.segment, start, limit)
	if s.skims {
		batches = &skimmer{scan: s, start: start, position: start, limit: limit}
	}
	next, epoch, jumped := p.BaseOffset, int32(-1), int64(-1)
	// A whole segment is read to its end, so that no damage goes unreported.
	for s.extent.End < p.to || p.to == p.next {
		if err := ctx.Err(); err != nil {
			return err
		}
		position := batches.Position()
		batch, err := batches.Next()
		switch {
		case errors.Is(err, io.EOF) && limit < s.segment.Size():
			return nil
		case errors.Is(err, io.EOF):
			return s.endOfFile(ctx, position)
		case errors.Is(err, io.ErrUnexpectedEOF) && p.next == noNext:
			return nil // a crash left a partial batch in the active segment, and the broker will truncate it
		case errors.Is(err, io.ErrUnexpectedEOF) && !errors.Is(err, record.ErrCorrupt):
			return fmt.Errorf("%w: %s", logdir.ErrChanged, err.Error())
		case err != nil:
			return err
		}
		if batch.BaseOffset() < next && jumped >= 0 {
			s.suspect = jumped
			return s.overlaps(jumped, batch)
		}
		if err := s.checkHeader(batch, position, next, epoch); err != nil {
			return err
		}
		next, epoch, jumped = batch.NextOffset(), batch.LeaderEpoch(), -1
		switch {
		case next <= p.from:
			continue
		case batch.BaseOffset() >= p.to:
			if err := s.checkStop(batches, batch, position); err != nil || !s.cleanedUpTo(p.to) {
				return err
			}
			return s.skipTo(ctx, p.to)
		case next > s.replica.state.HighWatermark, p.endsAtFork && next > p.to:
			return s.checkStop(batches, batch, position)
		case s.maxSize > 0 && s.index.Size() > 0 && s.index.Size()+int64(batch.Size()) > s.maxSize:
			p.from, p.resumeAt, p.compacted = s.extent.End, position, s.compacted
			s.rest = &p
			return nil
		case batch.BaseOffset() > s.extent.End:
			jumped, s.compacted = position, true
			if err := s.skipTo(ctx, batch.BaseOffset()); err != nil {
				return err
			}
		}
		if err := s.add(ctx, batch, position); err != nil {
			return err
		}
	}
	return nil
}

// checkStop looks past the batch at which the scan stops, if that skips offsets. Its base offset may be
// damaged, and would then hide its records and all the batches after it.
func (s *scan) checkStop(batches batchReader, batch record.Batch, position int64) error {
	base, next, watermark := batch.BaseOffset(), batch.NextOffset(), s.replica.state.HighWatermark
	if base <= s.extent.End {
		return nil
	}
	following, err := batches.Next()
	switch {
	case err == nil && following.BaseOffset() < next:
		return s.overlaps(position, following)
	case errors.Is(err, io.EOF) && s.extent.End+next-base == watermark && !s.cleanedUpTo(watermark):
		return s.damaged(position, "its last batch begins at offset %d, where the high watermark shows that it should begin at %d", base, s.extent.End)
	}
	return nil
}

func (s *scan) overlaps(position int64, following record.Batch) error {
	return s.damaged(position, "its batch overlaps the next, which begins at offset %d", following.BaseOffset())
}

// checkHeader checks the fields that the CRC does not cover.
func (s *scan) checkHeader(batch record.Batch, position, next int64, epoch int32) error {
	if batch.BaseOffset() < next || batch.NextOffset() > s.piece.next {
		return s.damaged(position, "offsets %d to %d are out of order", batch.BaseOffset(), batch.LastOffset())
	}
	epochs, e := s.replica.state.Epochs, batch.LeaderEpoch()
	if n := len(epochs); n > 0 && batch.BaseOffset() >= epochs[0].StartOffset && (e < epoch || e > epochs[n-1].Epoch) {
		return s.damaged(position, "leader epoch %d is out of order, or later than leader-epoch-checkpoint knows", e)
	}
	return nil
}

func (s *scan) add(ctx context.Context, batch record.Batch, position int64) error {
	aborted, err := s.txns.apply(batch)
	if err != nil {
		return &record.CorruptError{File: s.segment.Path(), Position: position, Err: err}
	}
	if aborted != nil {
		s.index.Abort(aborted.ProducerID, aborted.FirstOffset, batch.LastOffset())
	}
	left := erased.Result{Batch: batch}
	if s.erased != nil {
		left, err = s.erased.Apply(ctx, batch)
		if err != nil {
			return err
		}
	}
	if left.Changed {
		s.batches.Append(bytes.NewReader(bytes.Clone(left.Batch)), 0, int64(len(left.Batch)))
	} else {
		s.batches.Append(s.file, position, int64(batch.Size()))
	}
	s.index.Add(left.Batch)
	s.endPosition = position + int64(batch.Size())
	e := &s.extent
	// Only the end of a gap can be inside a batch.
	e.End = min(batch.NextOffset(), s.piece.to)
	s.lastHeader = append(s.lastHeader[:0], left.Batch[:record.HeaderSize]...)
	if int64(batch.Count()) < batch.NextOffset()-batch.BaseOffset() {
		s.compacted, e.Cleaned = true, true
	}
	return nil
}

// endOfFile accounts for the offsets between the last batch and the piece's end.
func (s *scan) endOfFile(ctx context.Context, position int64) error {
	p := s.piece
	switch {
	case s.extent.End == p.to || p.next == noNext:
		return nil
	case position < s.segment.Size():
		return s.damaged(position, "there are only zeros where offsets %d to %d should be", s.extent.End, p.next-1)
	case s.segment.Size() != p.Size:
		return fmt.Errorf("%w: %s", logdir.ErrChanged, s.segment.Path())
	case s.cleanedUpTo(p.to):
		return s.skipTo(ctx, p.to)
	}
	return &holeError{from: s.extent.End, to: p.to}
}

// cleanedUpTo says whether compaction explains missing offsets below end. A
// replica that copied a compacted log has no checkpoint to say so.
func (s *scan) cleanedUpTo(end int64) bool {
	return s.compacted || end <= s.replica.state.CleanedTo || s.replica.remote != nil
}

// skipTo skips offsets that the cleaner has removed. An open transaction ends in doubt
// unless the replica still has one of its batches.
func (s *scan) skipTo(ctx context.Context, offset int64) error {
	for _, txn := range s.txns.unconfirmed {
		found, err := s.replica.hasBatchOf(ctx, txn, s.piece.from)
		if err != nil {
			return err
		}
		if found {
			s.txns.confirm(txn.ProducerID)
		} else {
			s.txns.endInDoubt(txn, s.extent.End)
		}
	}
	s.extent.End, s.extent.Cleaned = offset, true
	return nil
}

func (s *scan) damaged(position int64, format string, args ...any) error {
	return &record.CorruptError{File: s.segment.Path(), Position: position, Err: fmt.Errorf(format, args...)}
}
