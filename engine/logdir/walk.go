package logdir

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"iter"
	"math"
	"sort"

	"github.com/tierlog/tierlog/engine/record"
)

// OpenFunc opens the segment with the given base offset, as Source.OpenSegment does.
type OpenFunc = func(ctx context.Context, baseOffset int64) (Segment, error)

// StoredBatch is a batch and where it is stored. The batch is valid until the next
// one is yielded, and the segment is closed when the walk leaves it.
type StoredBatch struct {
	Batch    record.Batch
	Segment  Segment
	Info     SegmentInfo
	Position int64
}

// Walk yields the batches in s.Segments that overlap the offsets [from, to),
// whether or not they are committed. It checks their CRCs and their order. It does
// not report missing offsets. A partly written batch at the end of the active
// segment ends the walk without an error, since a broker would truncate it.
//
// If a segment has been removed, Walk yields an error that matches fs.ErrNotExist,
// and the caller may continue with the next segment. Any other error ends the walk.
func (s State) Walk(ctx context.Context, open OpenFunc, from, to int64) iter.Seq2[StoredBatch, error] {
	return func(yield func(StoredBatch, error) bool) {
		w := walker{next: from, limit: to}
		defer w.Close()
		for i := s.segmentAt(from); i < len(s.Segments) && max(w.next, s.Segments[i].BaseOffset) < to; i++ {
			err := w.enter(ctx, open, s.Segments[i].BaseOffset)
			for err == nil {
				var batch record.Batch
				batch, err = w.scan(ctx)
				if err == nil && !yield(StoredBatch{batch, w.segment, s.Segments[i], w.pos - int64(len(batch))}, nil) {
					return
				}
			}
			torn := i == len(s.Segments)-1 && errors.Is(err, io.ErrUnexpectedEOF)
			if !isEnd(err) && !torn && (!yield(StoredBatch{}, err) || !errors.Is(err, fs.ErrNotExist)) {
				return
			}
		}
	}
}

// segmentAt returns the index of the last segment that begins at or below offset, or else 0.
func (s State) segmentAt(offset int64) int {
	return max(0, sort.Search(len(s.Segments), func(i int) bool { return s.Segments[i].BaseOffset > offset })-1)
}

// SegmentEnd returns the offset after a segment's last batch, reading from the last
// index entry on. With an error it returns the end of the valid batches before it.
// The error matches io.ErrUnexpectedEOF if the last batch is partly written.
func SegmentEnd(ctx context.Context, open OpenFunc, baseOffset int64) (int64, error) {
	w := walker{next: math.MaxInt64 - 1, limit: math.MaxInt64}
	defer w.Close()
	err := w.enter(ctx, open, baseOffset)
	if err == nil {
		_, err = w.scan(ctx) // skips every batch
	}
	if isEnd(err) {
		err = nil
	}
	return max(w.minBase, baseOffset), err
}

// walker reads the batches that overlap [next, limit), one segment at a time. Walk
// takes it through a fixed list of segments, and a cursor through a changing one.
type walker struct {
	next, limit int64

	segment Segment
	base    int64           // of segment
	scanner *record.Scanner // nil after an error, and at the end of the segment or the range
	pos     int64           // in segment, at or before the batch that contains next
	minBase int64           // the lowest base offset that the batch at pos may have
}

// enter opens a segment. If that file is open already, it keeps its position.
func (w *walker) enter(ctx context.Context, open OpenFunc, base int64) error {
	s, err := open(ctx, base)
	if err != nil {
		return err
	}
	w.next = max(w.next, min(base, w.limit))
	if !sameFile(s, w.segment) {
		w.pos, w.minBase = s.Locate(w.next), base
	}
	err = w.Close()
	w.segment, w.base, w.scanner = s, base, record.NewScanner(s.Path(), s, w.pos, s.Size())
	return err
}

// scan returns the next batch, or io.EOF at the end of the segment or the range.
func (w *walker) scan(ctx context.Context) (record.Batch, error) {
	for w.next < w.limit && ctx.Err() == nil {
		batch, err := w.scanner.Next()
		if err == nil && batch.BaseOffset() < w.minBase {
			err = &record.CorruptError{File: w.segment.Path(), Position: w.pos,
				Err: fmt.Errorf("a batch begins at offset %d, but the next offset must be at least %d", batch.BaseOffset(), w.minBase)}
		}
		if err != nil {
			w.scanner = nil
			return nil, err
		}
		if batch.BaseOffset() >= w.limit {
			w.next = w.limit
			break
		}
		w.pos, w.minBase = w.scanner.Position(), batch.NextOffset()
		if w.minBase > w.next {
			w.next = w.minBase
			return batch, nil
		}
	}
	w.scanner = nil
	return nil, cmp.Or(ctx.Err(), io.EOF)
}

func (w *walker) Close() error {
	s := w.segment
	w.segment, w.scanner = nil, nil
	if s == nil {
		return nil
	}
	return s.Close()
}

// isEnd accepts only io.EOF itself, and no failure that wraps it.
func isEnd(err error) bool {
	return err == io.EOF //nolint:errorlint // see above
}
