package join

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/tier/internal/fetch"
)

// Read implements record.Reader.
func (r *Reader) Read(ctx context.Context, offset int64) (record.Cursor, error) {
	c := &cursor{reader: r, next: offset}
	if err := c.open(ctx); err != nil {
		return nil, err
	}
	return c, nil
}

// cursor reads from one side at a time. Either side may change during the read, so next advances
// only past a batch that is returned, a gap that is reported, or offsets that have no batch on a
// side that has not changed.
type cursor struct {
	reader *Reader
	next   int64
	closed bool
	// last is the last batch returned. reopened says that no batch has been returned since batches
	// was opened.
	last     fetch.LastRead
	reopened bool

	// batches is the cursor on side, or nil if none is open.
	batches record.Cursor
	side    side
	// opened is the view in which side was chosen.
	opened view
}

// open opens the side that has the offset next, the local one if both do. If next is in a gap
// between the two, the side is neither.
func (c *cursor) open(ctx context.Context) error {
	err := c.reader.withView(ctx, false, func(v view) (err error) {
		c.closeSide()
		if err := c.checkHistory(v); err != nil {
			return err
		}
		c.opened, c.side, c.reopened = v, c.choose(v), true
		from := c.reader.local
		switch {
		case v.fork.loser != neither && (c.next < v.start() || c.next > v.end()):
			return fmt.Errorf("%w: an unclean election replaced the records from offset %d on, and the log now starts at %d and ends at %d, so it cannot be read from %d",
				record.ErrOutOfRange, v.fork.offset, v.start(), v.end(), c.next)
		case c.side == neither, v.fork.hides(c.side, c.next):
			return nil
		case c.side == archiveSide:
			from, err = c.reader.archive(ctx)
			if err != nil {
				return err
			}
		}
		c.batches, err = from.Read(ctx, c.next)
		return err
	})
	if err != nil {
		c.closeSide()
	}
	return err
}

func (c *cursor) choose(v view) side {
	switch {
	case c.reader.mode == replica && c.next >= v.local.End && v.archive.End > v.local.End:
		return archiveSide
	case c.next >= v.local.Start:
		return localSide
	case c.next < v.archive.End:
		return archiveSide
	}
	return neither
}

// checkHistory fails if either side shows that what was read has been replaced.
func (c *cursor) checkHistory(v view) error {
	return cmp.Or(c.last.CheckEpochs(v.stored.Epochs), c.last.CheckEpochs(v.localEpochs))
}

func (c *cursor) Next(ctx context.Context) (record.Batch, error) {
	if c.closed {
		return nil, errors.New("the cursor is closed")
	}
	for {
		reachedLocal := c.side == archiveSide && c.reader.mode == writer && c.next >= c.opened.local.Start
		if c.batches == nil || reachedLocal || c.opened.fork != c.reader.lastFork() {
			if err := c.open(ctx); err != nil {
				return nil, err
			}
		}
		if c.side == neither {
			return nil, c.reportGap(c.opened.local.Start)
		}
		batch, err := c.nextOnSide(ctx)
		switch {
		case err != nil:
			if err := c.handleError(ctx, err); err != nil {
				return nil, err
			}
		case batch.NextOffset() > c.next:
			if err := c.checkNext(ctx, batch); err != nil {
				c.closeSide()
				return nil, err
			}
			c.next, c.last, c.reopened = batch.NextOffset(), fetch.LastReadOf(batch), false
			return batch, nil
		}
	}
}

// checkNext fails if batch does not continue what was read. An archive may have
// missed an election that the replica knows of, so each new epoch is looked up.
func (c *cursor) checkNext(ctx context.Context, batch record.Batch) error {
	if c.last.EpochDiffers(batch) && c.reader.mode == replica {
		now, err := c.reader.currentView(ctx, false)
		if err != nil {
			return err
		}
		if err := c.checkHistory(now); err != nil {
			return err
		}
	}
	if c.reopened {
		return c.last.CheckNext(batch)
	}
	return nil
}

// nextOnSide returns the side's next batch. A side that lost an election ends at the fork.
func (c *cursor) nextOnSide(ctx context.Context) (record.Batch, error) {
	fork := c.opened.fork
	if fork.hides(c.side, c.next) {
		return nil, io.EOF
	}
	batch, err := c.batches.Next(ctx)
	gap, isGap := errors.AsType[*record.GapError](err)
	switch {
	case err == nil && fork.hides(c.side, batch.BaseOffset()), isGap && fork.hides(c.side, gap.From):
		c.closeSide()
		return nil, io.EOF
	case isGap && fork.hides(c.side, gap.To):
		return nil, &record.GapError{From: gap.From, To: fork.offset}
	}
	return batch, err
}

// handleError handles a gap, the end, or another error of the current side. It returns nil if the
// read can continue, possibly on the other side.
func (c *cursor) handleError(ctx context.Context, err error) error {
	gap, isGap := errors.AsType[*record.GapError](err)
	local := c.opened.local
	switch {
	case isGap && c.side == archiveSide && gap.To > local.Start && gap.From < local.End:
		c.closeSide()
		c.next = gap.From
		if gap.From >= local.Start {
			return nil
		}
		return c.reportGap(local.Start)
	case isGap:
		c.next = gap.To
	case err == io.EOF && (c.side == archiveSide || c.reader.mode == replica): //nolint:errorlint // a wrapped EOF is a broken connection
		return c.atEndOfSide(ctx)
	case errors.Is(err, record.ErrOutOfRange) && c.side == localSide:
		if now, offsetsErr := c.reader.localBounds(ctx); offsetsErr == nil && c.next < now.Start {
			c.closeSide()
			return nil
		}
	}
	return err
}

// atEndOfSide returns io.EOF if the joined log ends where the side did, and nil if there is more
// to read.
func (c *cursor) atEndOfSide(ctx context.Context) error {
	now, err := c.reader.currentView(ctx, false)
	if err == nil {
		err = c.checkHistory(now)
	}
	if err != nil {
		return err
	}
	// Compaction may have removed the last batches, so skip to the side's end offset. Do so only
	// if the side has not changed: an election may have moved its end back.
	switch before := c.opened; {
	case now.fork != before.fork:
	case c.side == archiveSide && now.stored == before.stored:
		c.next = max(c.next, before.archive.End)
	case c.side == localSide && now.local.End == before.local.End:
		c.next = max(c.next, before.local.End)
	}
	if c.next == now.end() && c.side == localSide && now.fork == c.opened.fork {
		c.opened = now
		return io.EOF
	}
	c.closeSide()
	if c.next == now.end() {
		return io.EOF
	}
	return nil
}

func (c *cursor) reportGap(to int64) error {
	gap := &record.GapError{From: c.next, To: to}
	c.next = to
	return gap
}

func (c *cursor) closeSide() {
	if c.batches != nil {
		_ = c.batches.Close()
		c.batches = nil
	}
}

func (c *cursor) Close() error {
	c.closeSide()
	c.closed = true
	return nil
}
