package fetch

import (
	"context"
	"slices"

	"github.com/tierlog/tierlog/tier/internal/extent"
	"github.com/tierlog/tierlog/tier/internal/manifest"
)

// listLength is how many extents are looked up at a time.
const listLength = 64

// sharingFrom is how much a cursor reads before it counts against the others' shares. One that reads a
// little and then waits for its turn should not slow the one that is being consumed.
const sharingFrom = 2 << 20

// window is a cursor's read-ahead. It only guesses what the cursor will need. Chunks are looked up
// by object and block, whose bytes never change, so a wrong guess costs time but never gives a
// wrong batch.
type window struct {
	reader *Reader
	// to is the offset at which the cursor is expected to stop.
	to int64
	// counted says that the window has an equal share of the budget.
	counted bool

	chunks []*chunk // the first is the one that the cursor reads
	// held and heldInBurst are their size in each budget.
	held, heldInBurst int64
	growth            growth

	// The next chunk begins at this block of this source.
	source source
	block  int
	// upcoming are the extents after source. listing looks up more of them, and listed is the
	// offset at which the next lookup begins.
	upcoming []manifest.Extent
	listing  *task[[]manifest.Extent]
	listed   int64
	// nextIndex is that of the first upcoming extent, if that is packed, since its blocks cannot be fetched without it.
	nextIndex *task[*extent.Index]
}

// read returns blocks of the extent current, from the given one on. They are valid until the
// window's next call. It returns nil if the budget has no room.
func (w *window) read(ctx context.Context, h *manifest.History, current source, block int) ([][]byte, error) {
	if !w.counted && w.growth.bytes >= sharingFrom {
		w.counted = true
		w.reader.fetcher.budget.addWindows(1)
	}
	i := slices.IndexFunc(w.chunks, func(c *chunk) bool {
		return c.object.Key == current.object.Key && c.first <= block && block < c.first+len(c.blocks)
	})
	if len(w.chunks) > 0 && i != 0 {
		w.growth.add(w.chunks[0].size())
	}
	if i < 0 {
		w.drop()
		w.source, w.block, w.listed = current, block, current.end
		w.source.end = min(current.end, w.to)
	} else {
		w.release(i)
	}
	w.extend(h)
	if len(w.chunks) == 0 {
		return nil, nil
	}

	c := w.chunks[0]
	if c.request == nil {
		return c.blocks[block-c.first:], nil
	}
	for !c.request.finished() {
		var listed chan struct{}
		if w.listing != nil {
			listed = w.listing.done
		}
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-listed:
			w.collect()
			w.extend(h)
		case <-c.request.done:
		}
	}
	if good := c.request.value; block-c.first < good {
		return c.blocks[block-c.first : good], nil
	}
	w.close()
	return nil, c.request.err
}

// indexOf returns nil unless the window has reached the object.
func (w *window) indexOf(ctx context.Context, o extent.Object) (*extent.Index, error) {
	i := slices.IndexFunc(w.chunks, func(c *chunk) bool { return c.object.Key == o.Key })
	if i < 0 {
		return nil, nil
	}
	x, err := w.chunks[i].awaitIndex(ctx)
	if err != nil && ctx.Err() == nil {
		w.close()
	}
	return x, err
}

// extend starts as many chunks as the window's size and the budget allow. It never waits.
func (w *window) extend(h *manifest.History) {
	f := w.reader.fetcher
	share, windows := f.budget.share(w.held, w.counted)
	near, burst := w.reader.partition.Near(), int64(0)
	if !near {
		burst = min(max(w.growth.inFlightAtItsRate()-share, 0), f.burst.total/windows)
	}
	limit, requests, chunkBlocks := w.growth.limits(share+burst, windows, near)
	for len(w.chunks) < requests {
		if w.block >= w.source.blocks() && (len(w.chunks) == 0 || !w.nextSource(h)) {
			return
		}
		to := min(w.block+chunkBlocks, w.source.blocks())
		size := w.source.object.Span(w.block, to)
		if to <= w.block {
			continue // the index has just shown that the extent ends sooner
		}
		inBurst := w.held+size > share
		from, held := w.account(inBurst)
		if w.held+w.heldInBurst+size > limit || inBurst && burst == 0 || !from.reserve(size) {
			return
		}
		c := f.newChunk(w.source, w.block, to)
		c.burst = inBurst
		from.release(size - c.size())
		w.chunks = append(w.chunks, c)
		*held += c.size()
		w.block += len(c.blocks)
	}
}

// account returns one of the two budgets, and what the window holds of it.
func (w *window) account(burst bool) (_ *budget, held *int64) {
	if burst {
		return &w.reader.fetcher.burst, &w.heldInBurst
	}
	return &w.reader.fetcher.budget, &w.held
}

// nextSource moves on to the next extent, if that has been looked up.
func (w *window) nextSource(h *manifest.History) bool {
	r := w.reader
	w.collect()
	if w.listing == nil && len(w.upcoming) <= maxRequests && w.listed < min(h.End, w.to) {
		w.list(h)
	}
	// Of an extent that reaches past w.to, only its index can show how much is wanted.
	if len(w.upcoming) == 0 || w.upcoming[0].End > w.to {
		return false
	}
	e := w.upcoming[0]
	w.upcoming, w.block = w.upcoming[1:], 0
	w.source = source{object: r.log(e), end: e.End}
	w.source.loading, w.nextIndex = w.nextIndex, nil
	if w.source.loading == nil {
		w.source.loading = w.loadIndex(e)
	}
	if len(w.upcoming) > 0 && w.upcoming[0].Stored > 0 {
		w.nextIndex = w.loadIndex(w.upcoming[0])
	}
	return true
}

func (w *window) loadIndex(e manifest.Extent) *task[*extent.Index] {
	r := w.reader
	return start(r.fetcher, func(ctx context.Context) (*extent.Index, error) { return r.fetcher.loadIndex(ctx, r.partition, e) })
}

// list looks up further extents in the background, since that may load pages.
func (w *window) list(h *manifest.History) {
	tree, pages, from, to := h.Tree, w.reader.pages, w.listed, w.to
	w.listed = h.End
	w.listing = start(w.reader.fetcher, func(ctx context.Context) (extents []manifest.Extent, _ error) {
		for e, err := range tree.Walk(ctx, pages, func(s manifest.Summary) bool { return s.Overlaps(from, to) && s.Size > 0 }) {
			if err != nil {
				return extents, err
			}
			extents = append(extents, e)
			if len(extents) == listLength {
				break
			}
		}
		return extents, nil
	})
}

// collect adds the result of a finished lookup to upcoming. It ignores an error: the cursor will
// need the same page, and will report it.
func (w *window) collect() {
	if w.listing == nil || !w.listing.finished() {
		return
	}
	extents := w.listing.value
	if len(extents) == listLength {
		w.listed = extents[listLength-1].End
	}
	w.upcoming, w.listing = append(w.upcoming, extents...), nil
}

// release frees the first n chunks.
func (w *window) release(n int) {
	f := w.reader.fetcher
	for i, c := range w.chunks[:n] {
		f.release(c)
		next := w.source
		if i+1 < len(w.chunks) {
			next = w.chunks[i+1].source
		}
		if next.loading != c.loading {
			c.loading.stop()
		}
		from, held := w.account(c.burst)
		*held -= c.size()
		from.release(c.size())
	}
	w.chunks = slices.Delete(w.chunks, 0, n)
}

// drop discards all that was read ahead, but keeps the window's size.
func (w *window) drop() {
	w.release(len(w.chunks))
	w.source.loading.stop()
	w.listing.stop()
	w.nextIndex.stop()
	w.source, w.upcoming, w.listing, w.nextIndex = source{}, nil, nil, nil
}

// close also resets the size, and gives up the window's share of the budget.
func (w *window) close() {
	w.drop()
	if w.counted {
		w.reader.fetcher.budget.addWindows(-1)
	}
	*w = window{reader: w.reader, to: w.to}
}
