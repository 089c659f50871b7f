// Package consume prints a topic's records from an archive, a broker's log
// directories, or both. It warns of every record that it knows it could not print.
package consume

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tierlog/tierlog/engine/logdir"
	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/internal/progress"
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
	// EndOffset, if not nil, is the first offset that is not read.
	EndOffset *int64
	Filter    Filter
	// Count is 0 for no limit.
	Count      int64
	Superseded int
	Isolation  record.Isolation
	// Follow reads every partition at once, whatever Sort is.
	Follow bool
	Sort   Sort
	Format Format
	// Out gets the records, and Progress, which may be nil, that of a long search.
	Out, Progress io.Writer
	// Warn is never called concurrently.
	Warn func(format string, args ...any)
}

// Format is the form of a record's line.
type Format string

// The formats.
const (
	Value     Format = "value"
	JSON      Format = "json"
	JSONLines Format = "jsonl"
)

// Consumer is a topic that is ready to be printed once. A goroutine for each partition that is being
// read makes chunks of lines (read.go), and the caller's goroutine prints them (order.go, print.go).
type Consumer struct {
	Options
	// topicID is chosen by Open, and stays even if the topic is re-created.
	topicID string
	streams []*stream
	matcher *matcher
	chunks  sync.Pool // of *chunk

	bytesPlanned           int64
	bytesRead, recordsRead atomic.Int64

	// Only the goroutine that prints uses these.
	out      *bufio.Writer
	progress *progress.Line
	ticks    *time.Ticker
	printed  int64

	mu sync.Mutex
	// incomplete says that records were lost or not read.
	incomplete bool
	// missing are the partitions that were never archived. There may be more if missingErr is set.
	missing    []int32
	missingErr error
}

// Print prints the records. With Follow, the end of ctx is not an error. incomplete
// says that it warned of records that are lost, or that it could not check for them.
func (c *Consumer) Print(ctx context.Context) (incomplete bool, err error) {
	c.progress, c.ticks = progress.NewLine(cmp.Or(c.Progress, io.Discard)), time.NewTicker(chunkDelay)
	defer c.ticks.Stop()
	err = c.printStreams(ctx)
	reachedEnd := err == nil
	if errors.Is(err, errCountReached) || c.Follow && ctx.Err() != nil {
		err = nil
	}
	err = cmp.Or(err, c.flush())
	if err == nil && reachedEnd {
		c.warnOfOpenTransactions()
		c.warnOfOrphans(ctx)
	}
	if err == nil {
		c.summarize()
	}
	return c.incomplete || c.missingErr != nil || len(c.missing) > 0, err
}

// printStreams returns once every goroutine that it has started has ended.
func (c *Consumer) printStreams(ctx context.Context) error {
	var readers sync.WaitGroup
	defer readers.Wait()
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	switch {
	case c.Follow:
		queue := make(chan *chunk, parallelStreams)
		readers.Go(func() { c.followAll(ctx, stop, queue) })
		return c.printAll(ctx, queue)
	case c.Sort == ByTime:
		return c.printByTime(ctx, &readers)
	case c.Sort == Unsorted:
		return c.printUnsorted(ctx, &readers)
	}
	return c.printByPartition(ctx, &readers)
}

func (c *Consumer) warnIncomplete(format string, args ...any) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.incomplete = true
	c.Warn(format, args...)
}
