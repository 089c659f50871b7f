// Package consume prints a topic's records from an archive, a broker's log
// directories, or both. It warns of every record that it knows it could not print.
package consume

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"sync"

	"github.com/tierlog/tierlog/engine/logdir"
	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/internal/human"
	"github.com/tierlog/tierlog/internal/recordjson"
	"github.com/tierlog/tierlog/tier"
)

// Options are the flags of tierlog consume.
type Options struct {
	// One of Archive and Dirs may be nil.
	Archive        *tier.Archive
	Dirs           *logdir.Dirs
	Topic, TopicID string
	// Partition is nil for all partitions.
	Partition *int32
	Start     Position
	// Count is 0 for no limit.
	Count        int64
	Superseded   int
	Isolation    record.Isolation
	Follow, JSON bool
	Out          io.Writer
	// Warn is never called concurrently.
	Warn func(format string, args ...any)
}

// Consumer is a topic that is ready to be printed once.
type Consumer struct {
	Options
	// topicID is chosen by Open, and stays even if the topic is re-created.
	topicID string
	streams []stream

	mu      sync.Mutex
	out     *bufio.Writer
	line    []byte
	printed int64
	// incomplete says that records were lost or not read.
	incomplete bool
	// missing are the partitions that were never archived. There may be more if missingErr is set.
	missing    []int32
	missingErr error
}

// Print prints the records. With Follow, the end of ctx is not an error. incomplete
// says that it warned of records that are lost, or that it could not check for them.
func (c *Consumer) Print(ctx context.Context) (incomplete bool, err error) {
	// The first error from any stream stops them all, and is the result.
	readCtx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	opts := record.ReadOptions{Isolation: c.Isolation, Follow: c.Follow, Idle: func() {
		if err := c.flush(); err != nil {
			stop(err)
		}
	}}
	var finished []stream
	if c.Follow {
		c.followAll(readCtx, stop, opts)
	} else {
		finished = c.printInOrder(readCtx, stop, opts)
	}

	err = context.Cause(readCtx)
	reachedEnd := err == nil
	if errors.Is(err, errCountReached) || c.Follow && ctx.Err() != nil {
		err = nil
	}
	err = cmp.Or(err, c.flush())
	if err == nil && c.Isolation == record.ReadCommitted {
		c.warnOfOpenTransactions(finished)
	}
	if err == nil && reachedEnd {
		c.warnOfOrphans(ctx, finished)
	}
	return c.incomplete || c.missingErr != nil || len(c.missing) > 0, err
}

// printInOrder prints one stream after the other, and returns those that it read to their end.
func (c *Consumer) printInOrder(ctx context.Context, stop context.CancelCauseFunc, opts record.ReadOptions) (finished []stream) {
	for _, s := range c.streams {
		var err error
		s.offsets, err = s.Reader.Offsets(ctx)
		if err != nil {
			stop(fmt.Errorf("%s: %w", s.ID, err))
		} else {
			c.printStream(ctx, stop, s, opts)
		}
		if ctx.Err() != nil {
			break
		}
		finished = append(finished, s)
	}
	return finished
}

var errCountReached = errors.New("the requested number of records was printed")

// printStream writes whole lines, so several streams may be printed at once.
func (c *Consumer) printStream(ctx context.Context, stop context.CancelCauseFunc, s stream, opts record.ReadOptions) {
	for r, err := range record.Records(ctx, s.Reader, s.from, opts) {
		if err == nil {
			err = c.printRecord(s.ID, r)
		} else if gap, ok := errors.AsType[*record.GapError](err); ok {
			// Flush first, so that on a terminal the warning appears where the gap is.
			err = c.flush()
			c.warnIncomplete("%s: gap: offsets %s were deleted before they were archived, or lost from the archive", s.ID, human.Offsets(gap.From, gap.To))
		}
		if err != nil {
			stop(fmt.Errorf("%s: %w", s.ID, err))
			return
		}
	}
}

func (c *Consumer) printRecord(id tier.PartitionID, r record.Record) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.Count > 0 && c.printed == c.Count {
		return errCountReached
	}
	if c.JSON {
		c.line = recordjson.Append(c.line[:0], id.Topic, id.Partition, r)
	} else {
		c.line = append(append(c.line[:0], r.Value...), '\n')
	}
	_, err := c.out.Write(c.line)
	c.printed++
	if err == nil && c.printed == c.Count {
		return errCountReached
	}
	return err
}

func (c *Consumer) flush() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.out.Flush()
}

func (c *Consumer) warnIncomplete(format string, args ...any) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.incomplete = true
	c.Warn(format, args...)
}
