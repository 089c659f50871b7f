package logdir

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"

	"github.com/tierlog/tierlog/engine/record"
)

// maxStateReads is how often Next lists the segments when a listed file disappears before it is opened.
const maxStateReads = 8

// cursor reads a replica that may be changing. Whenever a file ends, it reads the
// state again to find the segment with its next offset, because the cleaner may
// have replaced the segments.
//
// The walker's limit is the high watermark as read before its scanner was created. The broker may
// still rewrite bytes past it, so at the limit the cursor discards the scanner and its buffer.
type cursor struct {
	walker
	partition *Partition
	state     func(context.Context) (State, error)
}

func (c *cursor) Next(ctx context.Context) (record.Batch, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	if c.scanner != nil && c.next < c.limit {
		if batch, err := c.scan(ctx); !isEnd(err) {
			return batch, err
		}
	}
	var suspected record.GapError
	for reads := 1; ; reads++ {
		state, err := c.state(ctx)
		if err != nil {
			return nil, err
		}
		batch, err := c.find(ctx, state)
		gap, isGap := errors.AsType[*record.GapError](err)
		switch {
		case isGap && *gap == suspected:
			c.next = gap.To
			return nil, gap
		case isGap: // report it only if a second listing shows it too
			suspected = *gap
		case !errors.Is(err, fs.ErrNotExist) || reads >= maxStateReads:
			return batch, err
		}
	}
}

// find returns the next batch among state's segments.
func (c *cursor) find(ctx context.Context, state State) (record.Batch, error) {
	c.scanner, c.limit = nil, state.HighWatermark
	if c.next < state.LogStart {
		return nil, c.partition.outOfRange(c.next, state)
	}
	for i := state.segmentAt(c.next); i < len(state.Segments) && c.next < c.limit; i++ {
		base := state.Segments[i].BaseOffset
		if c.next < base && base > state.CleanedTo && !state.Cleaning {
			return nil, &record.GapError{From: c.next, To: min(base, c.limit)}
		}
		if err := c.enter(ctx, c.partition.OpenSegment, base); err != nil {
			return nil, err
		}
		if batch, err := c.scan(ctx); !isEnd(err) {
			return batch, err
		}
	}
	if c.next < c.limit {
		return nil, &record.CorruptError{File: c.partition.path, Position: -1,
			Err: fmt.Errorf("its records end at offset %d, before its high watermark, %d", c.next, c.limit)}
	}
	return nil, io.EOF
}
