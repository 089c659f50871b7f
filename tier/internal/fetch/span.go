package fetch

import (
	"cmp"
	"context"
	"slices"
	"sync"

	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/tier/internal/extent"
	"github.com/tierlog/tierlog/tier/internal/manifest"
)

const (
	// maxSpanExtents bounds the objects that one span reads at a time.
	maxSpanExtents = 16
	// One GET has at most 8 MiB of blocks, wherever they begin, or 3 MiB if the store is distant and so
	// slow on each connection.
	nearRequestBlocks, farRequestBlocks = 34, 12
	// maxSpanRequests bounds the requests of all spans together, each of which needs a connection.
	maxSpanRequests = 128
)

// Span is the batches from an offset up to Next, located but not yet read.
type Span struct {
	// Size is the memory that the result of Read takes.
	Size int64
	Next int64

	reader  *Reader
	version *version
	offset  int64
	parts   []spanPart
}

// spanPart is the bytes [from, to) of an extent's object, which are whole index runs.
type spanPart struct {
	extent   manifest.Extent
	object   extent.Object
	from, to int64
}

func (p spanPart) blocks() (from, to int) { return extent.BlockAt(p.from), extent.BlockAt(p.to-1) + 1 }

// Locate returns the span at offset. It stops at a gap, and at maxBytes unless its first
// index run is larger. It uses the manifest as last loaded.
func (r *Reader) Locate(ctx context.Context, offset, maxBytes int64) (Span, error) {
	for {
		v, err := r.latestVersion()
		if err != nil {
			return Span{}, err
		}
		if offset < v.history.Start {
			return Span{}, r.outOfRange(v, offset)
		}
		s := Span{reader: r, version: v, offset: offset, Next: offset}
		err = s.extend(ctx, maxBytes)
		if err == nil || s.Next > offset { // the next span will meet that error
			return s, nil
		}
		if err := r.reloadIfCollected(ctx, v, err); err != nil {
			return Span{}, extent.NotEOF(err)
		}
	}
}

// extend adds as much of the first extent as fits, and then whole extents, which need no index.
func (s *Span) extend(ctx context.Context, room int64) error {
	r := s.reader
	for e, err := range s.version.history.Walk(ctx, r.pages, func(m manifest.Summary) bool { return m.End > s.offset }) {
		if err != nil || e.Base > s.Next || len(s.parts) > 0 && e.Size > room {
			return err
		}
		if e.Object == "" {
			s.Next = e.End
			continue
		}
		part, next := spanPart{extent: e, object: r.log(e), to: e.Size}, e.End
		if e.Base < s.Next || e.Size > room {
			x, err := r.indexForSpan(ctx, e)
			if err != nil {
				return err
			}
			first := x.FindOffset(s.Next)
			part.from, _ = x.Run(first)
			last := x.FindOffset(e.End - 1)
			if _, end := x.Run(last); end-part.from > room {
				last = max(first, x.FindPosition(part.from+room)-1)
			}
			_, part.to = x.Run(last)
			if last+1 < x.Len() {
				next = min(next, x.Entry(last+1).Offset)
			}
		}
		s.parts, s.Next = append(s.parts, part), next
		s.Size += part.object.Span(part.blocks())
		room -= part.to - part.from
		if next < e.End || len(s.parts) == maxSpanExtents {
			break
		}
	}
	return nil
}

func (r *Reader) indexForSpan(ctx context.Context, e manifest.Extent) (*extent.Index, error) {
	if err := r.fetcher.spanRequests.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer r.fetcher.spanRequests.Release(1)
	return r.fetcher.loadIndex(ctx, r.partition, e)
}

// Read returns the span's batches, which point into shared blocks, and the offset after them.
// If a newer manifest no longer names the span's objects, that is the offset it was located at.
func (s Span) Read(ctx context.Context) (_ record.Batches, next int64, _ error) {
	parts := make([]record.Batches, len(s.parts))
	err := eachToTheEnd(len(s.parts), func(i int) (err error) {
		parts[i], err = s.readPart(ctx, s.parts[i])
		return err
	})
	if err != nil {
		return nil, s.offset, extent.NotEOF(s.reader.reloadIfCollected(ctx, s.version, err))
	}
	next = s.offset
	for i, part := range s.parts {
		// Two extents may share a batch, which is returned once.
		parts[i], next, err = part.object.Between(parts[i], part.from, max(next, part.extent.Base), part.extent.End)
		if err != nil {
			return nil, s.offset, err
		}
	}
	return slices.Concat(parts...), max(next, s.Next), nil
}

// readPart returns the bytes of a part.
func (s Span) readPart(ctx context.Context, part spanPart) (record.Batches, error) {
	f := s.reader.fetcher
	x, err := s.reader.indexForSpan(ctx, part.extent)
	if err != nil {
		return nil, err
	}
	first, end := part.blocks()
	blocks := make(record.Batches, end-first)
	most := farRequestBlocks
	if s.reader.partition.Near() {
		most = nearRequestBlocks
	}
	requests := (len(blocks)-1)/most + 1
	err = eachToTheEnd(requests, func(i int) error {
		if err := f.spanRequests.Acquire(ctx, 1); err != nil {
			return err
		}
		defer f.spanRequests.Release(1)
		from, to := i*len(blocks)/requests, (i+1)*len(blocks)/requests
		loaded, err := f.loadBlocks(ctx, part.object, x, first+from, first+to)
		copy(blocks[from:], loaded)
		return err
	})
	if err != nil {
		return nil, err
	}
	_, blocks = blocks.Cut(int(part.from % extent.BlockSize))
	blocks, _ = blocks.Cut(int(part.to - part.from))
	return blocks, nil
}

// eachToTheEnd runs n calls at once. An error cancels none of them, because a shared load
// would go on without its caller, and use memory that the caller no longer accounts for.
func eachToTheEnd(n int, call func(i int) error) error {
	errs := make([]error, n)
	var calls sync.WaitGroup
	for i := range n {
		calls.Go(func() { errs[i] = call(i) })
	}
	calls.Wait()
	return cmp.Or(errs...)
}
