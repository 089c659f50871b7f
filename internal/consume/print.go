package consume

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/tierlog/tierlog/internal/human"
	"github.com/tierlog/tierlog/tier"
)

var errCountReached = errors.New("the requested number of records was printed")

// usualLag is how far behind an archive may well be, as between nightly runs of offload.
const usualLag = 24 * time.Hour

// receive returns a queue's next chunk, or nil at its end. While it waits it shows what has been printed, and the progress.
func (c *Consumer) receive(ctx context.Context, queue <-chan *chunk) (*chunk, error) {
	for {
		select {
		case k := <-queue:
			if k == nil {
				return nil, context.Cause(ctx) // a stream also ends when ctx does
			}
			return k, nil
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		case <-c.ticks.C:
			if err := c.flush(); err != nil {
				return nil, err
			}
			c.showProgress()
		}
	}
}

func (c *Consumer) printAll(ctx context.Context, queue <-chan *chunk) error {
	for {
		k, err := c.receive(ctx, queue)
		if k == nil {
			return err
		}
		err = c.printLines(k, 0, len(k.lines))
		if err == nil {
			err = c.finish(k)
		}
		if err == nil && c.Follow && len(queue) == 0 {
			err = c.flush()
		}
		if err != nil {
			return err
		}
	}
}

// printLines prints the lines [from, to) of a chunk, as far as Count allows.
func (c *Consumer) printLines(k *chunk, from, to int) error {
	if c.Count > 0 {
		to = from + int(min(int64(to-from), c.Count-c.printed))
	}
	if from == to {
		return nil
	}
	var start int
	if from > 0 {
		start = k.lines[from-1].end
	}
	c.printed += int64(to - from)
	c.progress.Clear()
	_, err := c.out.Write(k.text[start:k.lines[to-1].end])
	if err == nil && c.printed == c.Count {
		return errCountReached
	}
	return err
}

// finish handles what follows a chunk's lines, and frees it.
func (c *Consumer) finish(k *chunk) (err error) {
	if k.gap != nil {
		err = c.flush() // so that on a terminal the warning appears where the gap is
		c.warnIncomplete("%s: gap: offsets %s were deleted before they were archived, or lost from the archive", k.stream.ID, human.Offsets(k.gap.From, k.gap.To))
	}
	if err == nil {
		err = k.err
	}
	if cap(k.text) <= 2*chunkSize {
		c.chunks.Put(k)
	}
	return err
}

func (c *Consumer) flush() error {
	c.progress.Clear()
	return c.out.Flush()
}

func (c *Consumer) showProgress() {
	if c.Filter.selectsAll() || c.Follow {
		return
	}
	read := c.bytesRead.Load()
	text := "searched " + human.Size(read)
	if c.bytesPlanned > read {
		text += " of about " + human.Size(c.bytesPlanned)
	}
	c.progress.Show(fmt.Sprintf("tierlog: %s; %s matched", text, humanize.Comma(c.printed)))
}

// summarize says what a search has read and found.
func (c *Consumer) summarize() {
	if c.Filter.selectsAll() {
		if c.printed == 0 && c.EndOffset != nil {
			c.Warn("there is no record between the start and --end-offset")
		}
		return
	}
	outcome := human.Count(c.printed, "record") + " matched"
	switch c.printed {
	case 0:
		outcome = "no record matched"
	case c.Count:
		outcome = "stopped at " + human.Count(c.printed, "matching record")
	}
	text := fmt.Sprintf("%s, after reading %s (%s) in %s", outcome, human.Count(c.recordsRead.Load(), "record"), human.Size(c.bytesRead.Load()), human.Count(len(c.streams), "partition"))
	span := c.Filter.Span
	if c.Dirs == nil && c.EndOffset == nil && (span.Until.IsZero() || time.Since(span.Until) < usualLag) {
		text += "; what is not archived yet was not searched, which takes --log-dir"
	}
	if !span.Until.IsZero() && span.Slack != tier.NoSlackLimit && c.Archive != nil {
		text += fmt.Sprintf("; one that is over %s older than the first of its batch may be missed, unless --slack is all", human.Age(span.Slack))
	}
	c.Warn("%s", text)
}
