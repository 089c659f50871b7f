package join

import (
	"context"
	"errors"
	"io"

	"github.com/tierlog/tierlog/engine/record"
)

// Read implements record.Reader.
func (r *Reader) Read(ctx context.Context, offset int64) (record.Cursor, error) {
	c := &cursor{reader: r, next: offset}
	if err := c.open(ctx); err != nil {
		return nil, err
	}
	return c, nil
}

// cursor reads from one side at a time.
type cursor struct {
	reader *Reader
	next   int64
	closed bool

	side    record.Cursor
	archive bool
	// opened is the view in which side was chosen.
	opened view
}

// open chooses the side that holds the position, the local one if both do. It
// chooses none if the position lies between them.
func (c *cursor) open(ctx context.Context) error {
	r := c.reader
	return r.steady(ctx, false, func(v view) (err error) {
		c.leave()
		c.opened = v
		ahead := !r.owned() && c.next >= v.local.End && v.archive.End > v.local.End
		if c.archive = c.next < v.local.Start || ahead; !c.archive {
			c.side, err = r.Local.Read(ctx, c.next)
			return err
		}
		if c.next >= v.archive.End && !ahead {
			return nil
		}
		archive, err := r.Archive(ctx)
		if err == nil {
			c.side, err = archive.Read(ctx, c.next)
		}
		return err
	})
}

func (c *cursor) Next(ctx context.Context) (record.Batch, error) {
	if c.closed {
		return nil, errors.New("the cursor is closed")
	}
	for {
		// A broker's cleaner may have dropped the tombstone of a record that was
		// read from the archive, so beside a broker the archive is read to its end.
		if c.archive && c.reader.owned() && c.next >= c.opened.local.Start {
			c.leave()
		}
		if c.side == nil {
			if err := c.open(ctx); err != nil {
				c.leave()
				return nil, err
			}
		}
		if c.side == nil {
			return nil, c.skip(c.opened.local.Start)
		}
		batch, err := c.side.Next(ctx)
		if err == nil {
			if batch.NextOffset() > c.next {
				c.next = batch.NextOffset()
				return batch, nil
			}
		} else if err = c.cross(ctx, err); err != nil {
			return nil, err
		}
	}
}

// cross returns nil if the other side can go on where this one gave err.
func (c *cursor) cross(ctx context.Context, err error) error {
	gap, isGap := errors.AsType[*record.GapError](err)
	local := c.opened.local
	switch {
	case isGap && c.archive && gap.To > local.Start && gap.From < local.End:
		c.leave()
		if c.next = gap.From; gap.From >= local.Start {
			return nil
		}
		return c.skip(local.Start)
	case isGap:
		c.next = gap.To
	case err == io.EOF && c.archive: //nolint:errorlint // a wrapped EOF is a broken connection
		moved := c.next < c.opened.archive.End || c.next <= local.End
		c.next = max(c.next, c.opened.archive.End)
		if c.leave(); moved {
			return nil
		}
	case err == io.EOF && !c.reader.owned(): //nolint:errorlint // as above
		v, lookErr := c.reader.look(ctx, false)
		if lookErr == nil && v.archive.End > v.local.End && v.local.End == local.End {
			c.next = max(c.next, local.End)
			c.leave()
			return nil
		}
		if lookErr != nil {
			return lookErr
		}
		c.opened = v
	case errors.Is(err, record.ErrOutOfRange) && !c.archive:
		if now, offsetsErr := c.reader.Local.Offsets(ctx); offsetsErr == nil && c.next < now.Start {
			c.leave()
			return nil
		}
	}
	return err
}

func (c *cursor) skip(to int64) error {
	gap := &record.GapError{From: c.next, To: to}
	c.next = to
	return gap
}

func (c *cursor) leave() {
	if c.side != nil {
		_ = c.side.Close()
		c.side = nil
	}
}

func (c *cursor) Close() error {
	c.leave()
	c.closed = true
	return nil
}
