package fetch

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/tier/internal/archive"
	"github.com/tierlog/tierlog/tier/internal/extent"
	"github.com/tierlog/tierlog/tier/internal/manifest"
)

var errCursorClosed = errors.New("the cursor is closed")

// cursor walks a history's extents and gaps.
type cursor struct {
	reader  *Reader
	version *version
	// offset is the position: the next batch is the first that ends past it.
	offset int64
	// last was read from lastVersion.
	last        LastRead
	lastVersion *version
	// inOrder says that a batch has been returned, so a further fetch is a scan.
	inOrder bool
	closed  bool

	// The open extent, if index is not nil.
	index  *extent.Index
	object extent.Object
	end    int64
	framer extent.Framer

	ahead window
}

func (c *cursor) Next(ctx context.Context) (record.Batch, error) {
	if c.closed {
		return nil, errCursorClosed
	}
	for {
		if err := c.follow(); err != nil {
			return nil, err
		}
		var batch record.Batch
		var err error
		switch {
		case c.index != nil:
			batch, err = c.nextInExtent(ctx)
		case c.offset < c.version.history.End:
			err = c.enter(ctx)
		default:
			// Those who follow the end want the same blocks at the same time, and
			// should share them. An idle cursor needs no share of the budget either.
			c.ahead.close()
			c.inOrder = false
			var v *version
			if v, err = c.reader.fresh(ctx); v == c.version {
				return nil, io.EOF
			}
		}
		if batch != nil {
			return batch, nil
		}
		if err != nil {
			if err = c.reader.overcome(ctx, c.version, err); err != nil {
				return nil, extent.NotEOF(err)
			}
			c.leave()
			c.ahead.drop()
		}
	}
}

// follow moves to the reader's latest version, if that continues what was read.
func (c *cursor) follow() error {
	r := c.reader
	if r.latest.Load() == c.version {
		return nil
	}
	v, err := r.known()
	if err != nil {
		return err
	}
	replaced, err := c.compare(v)
	if replaced || err != nil {
		c.leave()
		c.ahead.close()
	}
	if err == nil {
		c.version = v
	}
	return err
}

// compare reports whether v has replaced records that the cursor may have fetched,
// and fails if reading on in v would pass over records or end short of them.
func (c *cursor) compare(v *version) (replaced bool, _ error) {
	r, old := c.reader, c.version
	for _, s := range v.head.Doc.Superseded {
		// A manifest that was put back gives an ID out a second time.
		seen := slices.ContainsFunc(old.head.Doc.Superseded, func(o manifest.Superseded) bool { return o.ID == s.ID && o.At == s.At })
		if seen || r.superseded > 0 {
			continue
		}
		if s.Fork < c.offset {
			return true, fmt.Errorf("%w: an unclean election replaced %s from offset %d on, and this read had reached %d: read again from %d, or read on in superseded history %d",
				record.ErrOutOfRange, r.partition.ID, s.Fork, c.offset, s.Fork, s.ID)
		}
		replaced = true
	}
	if c.offset < v.history.Start {
		return replaced, r.outOfRange(v, c.offset)
	}
	if v.history.End < old.history.End && !replaced || v.history.End < c.offset {
		return replaced, fmt.Errorf("%w: the archive of %s ended at offset %d and now ends at %d, as if an older manifest had been put back: run tierlog verify",
			record.ErrOutOfRange, r.partition.ID, old.history.End, v.history.End)
	}
	wentBack := v.head.Doc.Sequence <= old.head.Doc.Sequence
	return replaced || wentBack, c.last.CheckEpochs(v.history.Epochs)
}

// enter opens the extent at the position, or steps over what has no object.
func (c *cursor) enter(ctx context.Context) error {
	r, h := c.reader, c.version.history
	if gap, ok := h.GapAt(c.offset); ok {
		lost := &record.GapError{From: c.offset, To: gap.To}
		c.offset = gap.To
		return lost
	}
	e, ok, err := h.Find(ctx, r.pages, c.offset)
	switch {
	case err != nil:
		return err
	case !ok:
		return archive.Damaged(r.partition.ManifestKey(), fmt.Errorf("offset %d lies in no extent and in no gap", c.offset))
	case e.Object == "":
		c.offset = e.End
		return nil
	}
	o := r.partition.Log(e.Object, e.Size)
	x, err := c.ahead.indexOf(ctx, o)
	if x == nil && err == nil {
		x, err = r.fetcher.loadIndex(ctx, r.partition, e)
	}
	if err != nil {
		return err
	}
	c.index, c.object, c.end = x, o, e.End
	c.framer.Reset(o, x.Entry(x.FindOffset(c.offset)).Position)
	return nil
}

func (c *cursor) leave() {
	c.index = nil
	c.framer.Reset(extent.Object{}, 0)
}

// nextInExtent returns nil, and leaves the extent, at its end.
func (c *cursor) nextInExtent(ctx context.Context) (record.Batch, error) {
	for c.offset < c.end && !c.framer.Done() {
		batch, err := c.framer.Next(func(position int64) ([][]byte, error) { return c.fetch(ctx, position) })
		switch {
		case err != nil:
			return nil, err
		case batch.BaseOffset() >= c.end:
			c.offset = c.end
		case batch.NextOffset() > c.offset:
			if c.version != c.lastVersion {
				if err := c.last.CheckNext(batch); err != nil {
					c.leave()
					return nil, err
				}
			}
			c.offset, c.inOrder = batch.NextOffset(), true
			c.last, c.lastVersion = LastReadOf(batch), c.version
			return batch, nil
		}
	}
	c.offset = max(c.offset, c.end)
	c.leave()
	return nil, nil
}

// fetch returns blocks, beginning with the one that holds position. Those that
// it returned before are no longer valid.
func (c *cursor) fetch(ctx context.Context, position int64) ([][]byte, error) {
	if c.inOrder {
		here := source{object: c.object, end: c.end, index: c.index}
		if blocks, err := c.ahead.read(ctx, c.version.history, here, extent.BlockAt(position)); blocks != nil || err != nil {
			return blocks, err
		}
	}
	return c.reader.fetcher.loadRun(ctx, c.object, c.index, position)
}

func (c *cursor) Close() error {
	c.closed = true
	c.index, c.framer = nil, extent.Framer{}
	c.ahead.close()
	return nil
}
