package logdir

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"sort"

	"github.com/tierlog/tierlog/engine/record"
)

// maxLooks bounds the search for a segment that is listed but cannot be opened.
const maxLooks = 8

// cursor goes by offset, not by file: whenever a file runs out it looks again
// for the segment that holds its next offset, which the cleaner may have replaced.
type cursor struct {
	partition *Partition
	look      func(context.Context) (State, error)
	next      int64

	segment *segmentFile
	pos     int64 // in segment, at or before the batch that holds next
	after   int64 // no batch at pos may begin below it
	// The scanner's bytes were read after limit was committed. Those past limit
	// may be replaced yet, so it is dropped there.
	scanner *record.Scanner
	limit   int64
}

func (c *cursor) Next(ctx context.Context) (record.Batch, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	if c.scanner != nil && c.next < c.limit {
		if batch, err := c.scan(); !isEnd(err) {
			return batch, err
		}
	}
	var suspected record.GapError
	for looks := 1; ; looks++ {
		state, err := c.look(ctx)
		if err != nil {
			return nil, err
		}
		batch, err := c.find(state)
		gap, isGap := errors.AsType[*record.GapError](err)
		switch {
		case isGap && *gap == suspected:
			c.next = gap.To
			return nil, gap
		case isGap: // believed only if a second look finds it too
			suspected = *gap
		case !errors.Is(err, fs.ErrNotExist) || looks >= maxLooks:
			return batch, err
		}
	}
}

// find returns the next batch among state's segments.
func (c *cursor) find(state State) (record.Batch, error) {
	c.scanner, c.limit = nil, state.HighWatermark
	if c.next < state.LogStart {
		return nil, c.partition.outOfRange(c.next, state)
	}
	segments := state.Segments
	first := sort.Search(len(segments), func(i int) bool { return segments[i].BaseOffset > c.next }) - 1
	for i := max(first, 0); i < len(segments) && c.next < c.limit; i++ {
		base := segments[i].BaseOffset
		if c.next < base && base > state.CleanedTo && !state.Cleaning {
			return nil, &record.GapError{From: c.next, To: min(base, c.limit)}
		}
		if err := c.open(base); err != nil {
			return nil, err
		}
		c.next = max(c.next, min(base, c.limit))
		if batch, err := c.scan(); !isEnd(err) {
			return batch, err
		}
	}
	if c.scanner = nil; c.next < c.limit {
		return nil, &record.CorruptError{File: c.partition.path, Position: -1,
			Err: fmt.Errorf("its records end at offset %d, before its high watermark, %d", c.next, c.limit)}
	}
	return nil, io.EOF
}

// open keeps the position if the file is the one that is open already.
func (c *cursor) open(base int64) error {
	s, err := c.partition.openSegment(base)
	if err != nil {
		return err
	}
	if c.segment == nil || !os.SameFile(s.info, c.segment.info) {
		c.pos, c.after = s.Locate(c.next), base
	}
	err = c.Close()
	c.segment, c.scanner = s, record.NewScanner(s.Path(), s, c.pos, s.Size())
	return err
}

// scan returns io.EOF at the end of the file, and at the limit.
func (c *cursor) scan() (record.Batch, error) {
	for c.next < c.limit {
		batch, err := c.scanner.Next()
		if err == nil && batch.BaseOffset() < c.after {
			err = &record.CorruptError{File: c.segment.Path(), Position: c.pos,
				Err: fmt.Errorf("a batch begins at offset %d, where none below %d may", batch.BaseOffset(), c.after)}
		}
		if err != nil {
			c.scanner = nil
			return nil, err
		}
		if batch.BaseOffset() >= c.limit {
			c.next = c.limit
			break
		}
		c.pos, c.after = c.scanner.Position(), batch.NextOffset()
		if c.after > c.next {
			c.next = c.after
			return batch, nil
		}
	}
	c.scanner = nil
	return nil, io.EOF
}

func (c *cursor) Close() error {
	s := c.segment
	if c.segment, c.scanner = nil, nil; s == nil {
		return nil
	}
	return s.Close()
}
