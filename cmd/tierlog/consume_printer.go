package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/internal/human"
	"github.com/tierlog/tierlog/internal/recordjson"
	"github.com/tierlog/tierlog/tier"
)

// errEnough ends every stream once --count records are printed.
var errEnough = errors.New("enough records")

// recordPrinter writes whole lines for any number of streams.
type recordPrinter struct {
	app  *app
	json bool

	mu     sync.Mutex
	out    *bufio.Writer
	line   []byte
	left   int64
	sawGap bool
	// missing are the partitions that were never archived. There may be more if unchecked.
	missing   []int32
	unchecked bool
}

func (p *recordPrinter) copy(ctx context.Context, s stream, opts record.ReadOptions) error {
	for r, err := range record.Records(ctx, s.reader, s.from, opts) {
		if err == nil {
			err = p.record(s.id, r)
		} else if gap, ok := errors.AsType[*record.GapError](err); ok {
			err = p.gap(s.id, gap)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", s.id, err)
		}
	}
	return nil
}

func (p *recordPrinter) record(id tier.PartitionID, r record.Record) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.left == 0 {
		return errEnough
	}
	if p.json {
		p.line = recordjson.Append(p.line[:0], id.Topic, id.Partition, r)
	} else {
		p.line = append(append(p.line[:0], r.Value...), '\n')
	}
	if _, err := p.out.Write(p.line); err != nil {
		return err
	}
	if p.left--; p.left == 0 {
		return errEnough
	}
	return nil
}

// gap flushes first, so that on a terminal the message stands where the gap is.
func (p *recordPrinter) gap(id tier.PartitionID, gap *record.GapError) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.sawGap = true
	err := p.out.Flush()
	p.app.say("%s: gap: offsets %s were deleted before they were archived", id, human.Offsets(gap.From, gap.To))
	return err
}

// say prints a message on stderr from any goroutine.
func (p *recordPrinter) say(format string, args ...any) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.app.say(format, args...)
}

func (p *recordPrinter) flush() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.out.Flush()
}
