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

// cursor reads from one side at a time. Either side may change under it, so next
// moves only past a batch that it returns, a gap that it reports, or offsets that
// a side which has not changed holds no batch for.
type cursor struct {
	reader *Reader
	next   int64
	closed bool
	// last was read before batches was opened, if reopened is set.
	last     fetch.LastRead
	reopened bool

	// batches reads side, and is nil if that is neither.
	batches record.Cursor
	side    side
	// opened is the view in which side was chosen.
	opened view
}

// open chooses the side that holds the position, the local one if both do. It
// chooses neither if the position lies between them.
func (c *cursor) open(ctx context.Context) error {
	err := c.reader.steady(ctx, false, func(v view) (err error) {
		c.leave()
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
			if from, err = c.reader.archive(ctx); err != nil {
				return err
			}
		}
		c.batches, err = from.Read(ctx, c.next)
		return err
	})
	if err != nil {
		c.leave()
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
			return nil, c.skip(c.opened.local.Start)
		}
		batch, err := c.nextOnSide(ctx)
		switch {
		case err != nil:
			if err := c.cross(ctx, err); err != nil {
				return nil, err
			}
		case batch.NextOffset() > c.next:
			if err := c.checkNext(ctx, batch); err != nil {
				c.leave()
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
		now, err := c.reader.look(ctx, false)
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

// nextOnSide is the side's Next, which ends at the fork if that side lost.
func (c *cursor) nextOnSide(ctx context.Context) (record.Batch, error) {
	fork := c.opened.fork
	if fork.hides(c.side, c.next) {
		return nil, io.EOF
	}
	batch, err := c.batches.Next(ctx)
	gap, isGap := errors.AsType[*record.GapError](err)
	switch {
	case err == nil && fork.hides(c.side, batch.BaseOffset()), isGap && fork.hides(c.side, gap.From):
		c.leave()
		return nil, io.EOF
	case isGap && fork.hides(c.side, gap.To):
		return nil, &record.GapError{From: gap.From, To: fork.offset}
	}
	return batch, err
}

// cross returns nil if the read can go on where its side gave err.
func (c *cursor) cross(ctx context.Context, err error) error {
	gap, isGap := errors.AsType[*record.GapError](err)
	local := c.opened.local
	switch {
	case isGap && c.side == archiveSide && gap.To > local.Start && gap.From < local.End:
		c.leave()
		c.next = gap.From
		if gap.From >= local.Start {
			return nil
		}
		return c.skip(local.Start)
	case isGap:
		c.next = gap.To
	case err == io.EOF && (c.side == archiveSide || c.reader.mode == replica): //nolint:errorlint // a wrapped EOF is a broken connection
		return c.passEnd(ctx)
	case errors.Is(err, record.ErrOutOfRange) && c.side == localSide:
		if now, offsetsErr := c.reader.local.Offsets(ctx); offsetsErr == nil && c.next < now.Start {
			c.leave()
			return nil
		}
	}
	return err
}

// passEnd follows the end of a side, and returns io.EOF if the joined log ends there.
func (c *cursor) passEnd(ctx context.Context) error {
	now, err := c.reader.look(ctx, false)
	if err == nil {
		err = c.checkHistory(now)
	}
	if err != nil {
		return err
	}
	// Compaction may have left no batch up to the side's end. That end is known only
	// if the side is as it was: an election may have moved it back meanwhile.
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
	c.leave()
	if c.next == now.end() {
		return io.EOF
	}
	return nil
}

func (c *cursor) skip(to int64) error {
	gap := &record.GapError{From: c.next, To: to}
	c.next = to
	return gap
}

func (c *cursor) leave() {
	if c.batches != nil {
		_ = c.batches.Close()
		c.batches = nil
	}
}

func (c *cursor) Close() error {
	c.leave()
	c.closed = true
	return nil
}
