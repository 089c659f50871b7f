package consume

import (
	"context"
	"errors"
	"fmt"

	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/internal/human"
	"github.com/tierlog/tierlog/internal/recordjson"
	"github.com/tierlog/tierlog/tier"
)

var errCountReached = errors.New("the requested number of records was printed")

// printStream writes whole lines, so several streams may be printed at once.
func (c *Consumer) printStream(ctx context.Context, stop context.CancelCauseFunc, s stream, opts record.ReadOptions) {
	for r, err := range record.Records(ctx, s.Reader, s.from, opts) {
		if err == nil {
			err = c.printRecord(s.ID, r)
		} else if gap, ok := errors.AsType[*record.GapError](err); ok {
			// Flush first, so that on a terminal the warning appears where the gap is.
			err = c.flush()
			c.warnIncomplete("%s: gap: offsets %s were deleted before they were archived", s.ID, human.Offsets(gap.From, gap.To))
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
