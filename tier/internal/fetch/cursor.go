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
	// last describes the last batch returned, which was read from lastVersion.
	last        LastRead
	lastVersion *version
	// sequential says that a batch has been returned, so further fetches read ahead.
	sequential bool
	closed     bool

	// open is the extent being read, if its index is not nil.
	open   source
	framer extent.Framer

	ahead window
}

func (c *cursor) Next(ctx context.Context) (record.Batch, error) {
	if c.closed {
		return nil, errCursorClosed
	}
	for {
		if err := c.followManifest(); err != nil {
			return nil, err
		}
		var batch record.Batch
		var err error
		switch {
		case c.open.index != nil:
			batch, err = c.nextInExtent(ctx)
		case c.offset < c.version.history.End:
			err = c.openExtent(ctx)
		default:
			// Cursors that follow the end of the log need the same blocks at the same time, so
			// they should read through the cache. An idle cursor needs no share of the budget
			// either.
			c.ahead.close()
			c.sequential = false
			var v *version
			v, err = c.reader.freshVersion(ctx)
			if v == c.version {
				return nil, io.EOF
			}
		}
		if batch != nil {
			return batch, nil
		}
		if err != nil {
			if err := c.reader.reloadIfCollected(ctx, c.version, err); err != nil {
				return nil, extent.NotEOF(err)
			}
			c.closeExtent()
			c.ahead.drop()
		}
	}
}

// followManifest switches to the reader's latest version, if it continues what was read.
func (c *cursor) followManifest() error {
	r := c.reader
	if r.latest.Load() == c.version {
		return nil
	}
	v, err := r.latestVersion()
	if err != nil {
		return err
	}
	replaced, err := c.compare(v)
	if replaced || err != nil {
		c.closeExtent()
		c.ahead.close()
	}
	if err == nil {
		c.version = v
	}
	return err
}

// compare reports whether v has replaced records that the cursor may have fetched. It fails if
// continuing in v would skip records, or if v has lost some.
func (c *cursor) compare(v *version) (replaced bool, _ error) {
	r, old := c.reader, c.version
	for _, s := range v.head.Doc.Superseded {
		// After a rollback of the manifest an ID can be used again, so compare At too.
		seen := slices.ContainsFunc(old.head.Doc.Superseded, func(o manifest.Superseded) bool { return o.ID == s.ID && o.At == s.At })
		if seen || r.superseded > 0 {
			continue
		}
		if s.Fork < c.offset && s.At > 0 {
			return true, fmt.Errorf("%w: an unclean election replaced %s from offset %d on, and this read had reached %d: read again from %d, or continue in superseded history %d",
				record.ErrOutOfRange, r.partition.ID, s.Fork, c.offset, s.Fork, s.ID)
		}
		replaced = true
	}
	if c.offset < v.history.Start {
		return replaced, r.outOfRange(v, c.offset)
	}
	// The last batch that was read may reach past the end.
	if v.history.End < old.history.End && (!replaced || v.history.End < c.offset) {
		return replaced, fmt.Errorf("%w: the archive of %s ended at offset %d and now ends at %d, as if an older manifest had been put back: run tierlog repair",
			record.ErrOutOfRange, r.partition.ID, old.history.End, v.history.End)
	}
	wentBack := v.head.Doc.Sequence <= old.head.Doc.Sequence
	erased := v.head.Doc.ErasedAt != old.head.Doc.ErasedAt
	return replaced || wentBack || erased, c.last.CheckEpochs(v.history.Epochs)
}

// openExtent opens the extent at the cursor's offset. It skips a gap, which it reports, and an
// extent without batches.
func (c *cursor) openExtent(ctx context.Context) error {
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
		return archive.Damaged(r.partition.ManifestKey(), fmt.Errorf("offset %d is in no extent and in no gap", c.offset))
	case e.Object == "":
		c.offset = e.End
		return nil
	}
	o := r.log(e)
	x, err := c.ahead.indexOf(ctx, o)
	if x == nil && err == nil {
		x, err = r.fetcher.loadIndex(ctx, r.partition, e)
	}
	if err != nil {
		return err
	}
	c.open = source{object: o, end: e.End, index: x}
	c.framer.Reset(o, x.Entry(x.FindOffset(c.offset)).Position)
	return nil
}

func (c *cursor) closeExtent() {
	c.open = source{}
	c.framer.Reset(extent.Object{}, 0)
}

// nextInExtent returns the next batch. At the extent's end it closes it and returns nil.
func (c *cursor) nextInExtent(ctx context.Context) (record.Batch, error) {
	for c.offset < c.open.end && !c.framer.Done() {
		batch, err := c.framer.Next(func(position int64) ([][]byte, error) { return c.fetch(ctx, position) })
		switch {
		case err != nil:
			return nil, err
		case batch.BaseOffset() >= c.open.end:
			c.offset = c.open.end
		case batch.NextOffset() > c.offset:
			if c.version != c.lastVersion {
				if err := c.last.CheckNext(batch); err != nil {
					c.closeExtent()
					return nil, err
				}
			}
			c.offset, c.sequential = batch.NextOffset(), true
			c.last, c.lastVersion = LastReadOf(batch), c.version
			return batch, nil
		}
	}
	c.offset = max(c.offset, c.open.end)
	c.closeExtent()
	return nil, nil
}

// fetch returns blocks, beginning with the one that contains position. The blocks that it returned
// before are no longer valid.
func (c *cursor) fetch(ctx context.Context, position int64) ([][]byte, error) {
	if c.sequential {
		if blocks, err := c.ahead.read(ctx, c.version.history, c.open, extent.BlockAt(position)); blocks != nil || err != nil {
			return blocks, err
		}
	}
	return c.reader.fetcher.loadRun(ctx, c.open.object, c.open.index, position)
}

func (c *cursor) Close() error {
	c.closed = true
	c.open, c.framer = source{}, extent.Framer{}
	c.ahead.close()
	return nil
}
