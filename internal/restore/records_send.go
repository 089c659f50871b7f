package restore

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tierlog/tierlog/internal/pause"
)

// producerMemory is how long after an acknowledgement the broker is taken to know the producer still.
const producerMemory = time.Second

// produceWritten is a franz-go hook that signals each Produce request that has left.
type produceWritten chan struct{}

func (w produceWritten) OnBrokerWrite(_ kgo.BrokerMetadata, key int16, _ int, _, _ time.Duration, _ error) {
	if key != kmsg.Produce.Int16() {
		return
	}
	select {
	case w <- struct{}{}:
	default:
	}
}

// flight is one Produce request. Its outcome is known once landed is closed.
type flight struct {
	chunk  *chunk
	landed chan struct{}
	ack    kmsg.ProduceResponseTopicPartition
	err    error
	// stopped says that nothing was sent, since err ends the run.
	stopped bool
}

// launch returns once the request has left, so that the next one follows it on the connection.
func (p *partitionRun) launch(ctx context.Context, c *chunk) *flight {
	f := &flight{chunk: c, landed: make(chan struct{})}
	if f.err = p.settings.keepTimestamps(ctx); f.err == nil {
		f.err = p.journal.confirm(ctx)
	}
	if f.stopped = f.err != nil; f.stopped {
		close(f.landed)
		return f
	}
	select {
	case <-p.sent: // of a request that had landed first
	default:
	}
	go func() {
		defer close(f.landed)
		f.ack, f.err = p.live.produce(ctx, c.batch)
	}()
	select {
	case <-p.sent:
	case <-f.landed:
	}
	return f
}

// sendAll writes the chunks in order. While all goes well, the broker has the next one as it answers.
func (p *partitionRun) sendAll(ctx context.Context, full <-chan *chunk, free chan<- *chunk) error {
	var flights []*flight
	landAll := func() {
		for _, f := range flights {
			<-f.landed
		}
	}
	defer landAll()
	var acknowledged time.Time
	// finish settles all but the latest flights. After a failure it settles all, since those were sent out of turn.
	finish := func(latest int) error {
		for ; len(flights) > latest; flights = flights[1:] {
			f := flights[0]
			if <-f.landed; f.err != nil {
				latest = 0
				landAll()
			}
			if err := p.settle(ctx, f); err != nil {
				return err
			}
			p.written.Add(int64(f.chunk.batch.Count()))
			p.journal.setPartition(p.part.Partition, f.chunk.after, false)
			p.show(f.chunk.after.Next)
			free <- f.chunk
			acknowledged = time.Now()
		}
		return nil
	}
	for c := range full {
		latest := 1
		if time.Since(acknowledged) > producerMemory {
			latest = 0
			if err := finish(0); err != nil {
				return err
			}
		}
		flights = append(flights, p.launch(ctx, c))
		if err := finish(latest); err != nil {
			return err
		}
	}
	return finish(0)
}

// settle takes the outcome of a flight, and sends its chunk again until that is written. It returns errEndMoved if
// the partition no longer ends where the chunk begins, as when an earlier attempt succeeded after all.
func (p *partitionRun) settle(ctx context.Context, f *flight) error {
	c := f.chunk
	for deadline := time.Now().Add(changeTimeout); ; f = p.launch(ctx, c) {
		<-f.landed
		ack, err := f.ack, f.err
		_, final := errors.AsType[topicError](err)
		code, refused := errors.AsType[*kerr.Error](err)
		switch {
		case err == nil && ack.BaseOffset < 0: // some brokers give no offset for a duplicate
			err = kerr.DuplicateSequenceNumber
		case err == nil && ack.BaseOffset != c.first():
			return errMisplaced(c.first(), ack.BaseOffset)
		case err == nil && ack.LogAppendTime > 0 && ack.LogAppendTime == c.batch.MaxTimestamp(): // Kafka's answer to a duplicate
			return errEndMoved
		case err == nil && ack.LogAppendTime > 0: // the batch shows whether it has lost its timestamps
			return p.checkWritten(ctx, c.after.Records, nil)
		case err == nil || final || f.stopped:
			return err
		case refused && !code.Retriable && code != kerr.OutOfOrderSequenceNumber && code != kerr.DuplicateSequenceNumber:
			if err := p.settings.admit(ctx, c, err); err != nil {
				return fmt.Errorf("the broker refuses the batch that ends with the archived offset %d: %w", c.after.Next-1, err)
			}
		}
		if time.Now().After(deadline) {
			return fmt.Errorf("writing offset %d: %w", c.first(), err)
		}
		if !pause.For(ctx, 100*time.Millisecond) {
			return ctx.Err()
		}
		if end, err := p.live.end(ctx); err != nil {
			return err
		} else if end != c.first() {
			return errEndMoved
		}
	}
}
