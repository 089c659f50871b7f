package restore

import (
	"bytes"
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"

	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/internal/pause"
)

// Each record is written exactly once, by these rules:
//
//   - The plan fixes a partition's records, and the n-th of them must get offset n. So the
//     partition's end says where a run goes on.
//   - Every run writes as the plan's producer, and that record has sequence number n. A broker
//     appends only the batch that follows the producer's last, so it drops or refuses a late
//     request of a killed run, and the batches of a second run. Transactions could fence those
//     too, but their markers would change the offsets.
//   - A broker forgets a producer whose last timestamp is a day old, and then takes any sequence
//     number. So a second batch is in flight only just after an acknowledgement, a batch is sent again only
//     if the partition still ends where it begins, and of two runs that meet, the earlier stops while
//     the later waits.
//   - Each acknowledgement must give the expected offset, and a run goes on only after a batch of
//     that producer whose sequence number is its offset. By induction no other record comes before it.

// errEndMoved says that a partition does not end where a batch was to begin.
var errEndMoved = errors.New("the partition's end has moved")

const beginAgain = "stop its producers, delete the topic and run this again, or restore under another name with --as"

// writer has what one partition at a time needs. Its client is its own, since a
// broker answers the requests of one connection one after another.
type writer struct {
	kafka   *kgo.Client
	sent    produceWritten
	batcher batcher
	// One chunk is encoded while two are sent.
	chunks [3]chunk
}

// partitionRun writes one partition.
type partitionRun struct {
	*topicRun
	*writer
	part PartitionPlan
	live livePartition
	// shown is how much of part.Bytes has been reported as progress.
	shown int64
}

func (p *partitionRun) run(ctx context.Context) error {
	err := p.pass(ctx)
	for errors.Is(err, errEndMoved) {
		// Another run may be writing. This one stops if it is the earlier, and else gives the other time to.
		err = p.journal.save(ctx)
		if err == nil {
			pause.For(ctx, saveInterval)
			err = p.pass(ctx)
		}
	}
	if err != nil {
		return fmt.Errorf("%s-%d: %w", p.plan.Name, p.part.Partition, err)
	}
	p.show(p.part.Until)
	return nil
}

// show reports progress up to an archived offset, as if all offsets were of one size.
func (p *partitionRun) show(next int64) {
	if p.part.empty() {
		return
	}
	done := int64(float64(p.part.Bytes) * (float64(next-p.part.From) / float64(p.part.Until-p.part.From)))
	p.advance(done - p.shown)
	p.shown = done
}

// pass writes the records from the partition's present end on. A dry run only counts them.
func (p *partitionRun) pass(ctx context.Context) (err error) {
	n := p.part.Partition
	var end int64
	if p.planned {
		end, err = p.live.end(ctx)
		if err != nil {
			return err
		}
	}
	at, complete := p.journal.partition(n)
	if end < at.Records { // an unclean election has lost records that were written
		at, complete = checkpoint{}, false
		p.journal.setPartition(n, at, complete)
	}
	if complete || p.part.empty() {
		p.journal.setPartition(n, at, true)
		return p.checkWritten(ctx, at.Records, nil)
	}
	full, free := make(chan *chunk), make(chan *chunk, len(p.chunks))
	for i := range p.chunks {
		free <- &p.chunks[i]
	}
	g, ctx := errgroup.WithContext(ctx)
	g.Go(func() (err error) {
		defer close(full)
		at, err = p.encode(ctx, at, end, free, full)
		return err
	})
	g.Go(func() error { return p.sendAll(ctx, full, free) })
	if err := g.Wait(); err != nil {
		p.chunks = [3]chunk{} // a request that was cancelled may still read one
		return err
	}
	p.journal.setPartition(n, at, true)
	return nil
}

// encode reads the records after a checkpoint, and turns those whose new offset is at
// least end into chunks. It returns the checkpoint after the last record.
func (p *partitionRun) encode(ctx context.Context, at checkpoint, end int64, free <-chan *chunk, full chan<- *chunk) (checkpoint, error) {
	reader, err := p.plan.openCommitted(ctx, p.job.Archive, p.part)
	if err != nil {
		return at, err
	}
	flush := func() error {
		var c *chunk
		select {
		case c = <-free:
		case <-ctx.Done():
			return ctx.Err()
		}
		if err := errors.Join(reader.checkHistory(ctx), p.batcher.flush(c, p.plan.Producer, at)); err != nil {
			return err
		}
		select {
		case full <- c:
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	if at.Records == end {
		if err := p.checkWritten(ctx, end, nil); err != nil {
			return at, err
		}
	}
	p.batcher.builder.Reset()
	saved := p.plan.savedOffsets(p.part.Partition, at.Next)
	err = reader.each(ctx, at.Next, func(r *record.Record, codec record.Codec) (err error) {
		for ; len(saved) > 0 && saved[0] <= r.Offset; saved = saved[1:] {
			p.journal.setTranslation(p.part.Partition, saved[0], at.Records)
		}
		switch {
		case at.Records == end-1:
			err = p.checkWritten(ctx, end, r)
		case at.Records < end:
		case p.dryRun:
			p.written.Add(1)
			if at.Records%4096 == 0 {
				p.show(r.Offset)
			}
		default:
			for err == nil && !p.batcher.add(r, codec, p.batchLimit) {
				err = flush()
			}
		}
		at = checkpoint{Next: r.Offset + 1, Records: at.Records + 1}
		return err
	})
	switch {
	case err != nil:
		return at, err
	case p.batcher.builder.Count() > 0:
		return at, flush()
	case at.Records < end: // all were written, and others have followed
		if err := p.checkWritten(ctx, at.Records, nil); err != nil {
			return at, err
		}
	}
	return at, reader.checkHistory(ctx)
}

// checkWritten checks that the offsets below end hold the plan's first records. last, if known, is the last of those.
func (p *partitionRun) checkWritten(ctx context.Context, end int64, last *record.Record) error {
	if end == 0 {
		return nil
	}
	batch, err := p.live.batchAt(ctx, end-1)
	switch {
	case err != nil:
		return err
	case batch.ProducerID() != p.plan.Producer.ID:
		return topicErrorf("someone else has written to it, at offset %d: %s", max(end-1, batch.BaseOffset()), beginAgain)
	case batch.BaseSequence() != sequenceAt(batch.BaseOffset()):
		return errMisplaced(int64(batch.BaseSequence()), batch.BaseOffset())
	case batch.LogAppendTime():
		return topicErrorf("the broker replaced the timestamps from offset %d on, as %s was set to %s meanwhile: delete the topic and run this again", batch.BaseOffset(), timestampType, logAppendTime)
	case last == nil:
		return nil
	}
	// The cleaner may have removed the record, and leaves the batch's header.
	for r, err := range batch.Records() {
		if err != nil {
			return topicErrorf("the broker's batch at offset %d cannot be read: %s", batch.BaseOffset(), err.Error())
		}
		if r.Offset == end-1 && (r.Timestamp != last.Timestamp || !bytes.Equal(r.Key, last.Key) || !bytes.Equal(r.Value, last.Value)) {
			return topicErrorf("its offset %d is not the archived record at offset %d, so the archive has changed since the restore began: delete the topic and run this again", r.Offset, last.Offset)
		}
	}
	return nil
}

func errMisplaced(want, got int64) error {
	return topicErrorf("someone else has written to it, as the record for offset %d got offset %d: %s", want, got, beginAgain)
}

// checkEnd checks a complete partition once more, and returns how many offsets others have used since.
func (p *partitionRun) checkEnd(ctx context.Context, start, end int64) (int64, error) {
	at, _ := p.journal.partition(p.part.Partition)
	name := fmt.Sprintf("%s-%d", p.plan.Name, p.part.Partition)
	switch {
	case min(start, at.Records) > 0:
		return 0, topicErrorf("%s: Kafka has deleted the restored offsets below %d: delete the topic and run this again, and make sure that nothing sets its retention meanwhile", name, start)
	case end == at.Records:
		return 0, nil
	}
	end, err := p.live.end(ctx)
	switch {
	case err != nil || end == at.Records:
		return 0, err
	case end < at.Records:
		return 0, topicErrorf("%s has lost the records from offset %d on since they were written: run this again", name, end)
	}
	batch, err := p.live.batchAt(ctx, at.Records)
	if err == nil && batch.ProducerID() == p.plan.Producer.ID {
		err = topicErrorf("%s has records twice from offset %d on, as the broker had forgotten their producer when a late request arrived: delete the topic and run this again", name, at.Records)
	}
	return end - at.Records, err
}
