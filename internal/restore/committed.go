package restore

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/tier"
)

// abortedWindow is how many offsets' aborted transactions are in memory at a time.
const abortedWindow = 1 << 16

// abortFilter tells which of a history's batches are aborted or in doubt. It is asked in offset order.
type abortFilter struct {
	source *source
	// byProducer has the transactions that overlap a window, which ends at until.
	byProducer map[int64][]record.AbortedTxn
	until      int64
}

func (f *abortFilter) hides(ctx context.Context, batch record.Batch) (bool, error) {
	if !batch.Transactional() {
		return false, nil
	}
	if batch.NextOffset() > f.until {
		from := max(batch.BaseOffset(), f.source.info.Start)
		f.until = max(batch.NextOffset(), min(from+abortedWindow, f.source.info.End))
		txns, err := f.source.Aborted(ctx, from, f.until)
		if err != nil {
			return false, err
		}
		f.byProducer = map[int64][]record.AbortedTxn{}
		for _, txn := range txns {
			f.byProducer[txn.ProducerID] = append(f.byProducer[txn.ProducerID], txn)
		}
	}
	txns := f.byProducer[batch.ProducerID()]
	for len(txns) > 0 && txns[0].LastOffset < batch.BaseOffset() {
		txns = txns[1:]
		f.byProducer[batch.ProducerID()] = txns
	}
	return len(txns) > 0 && txns[0].FirstOffset <= batch.LastOffset(), nil
}

// openTransactions returns the transactions that begin before part's end, and have no marker in the history.
func (s *source) openTransactions(ctx context.Context, part PartitionPlan) ([]Doubt, error) {
	if part.empty() || s.info.LastStable >= part.Until {
		return nil, nil
	}
	var txns record.TxnTracker
	aborted := abortFilter{source: s}
	for batch, err := range s.batches(ctx, s.info.LastStable, s.info.End) {
		if _, gap := errors.AsType[*record.GapError](err); gap {
			continue
		} else if err != nil {
			return nil, err
		}
		// A transaction in doubt has no marker either, and would be taken for its producer's next one.
		hidden, err := aborted.hides(ctx, batch)
		if err == nil && !hidden {
			_, err = txns.Apply(batch)
		}
		if err != nil {
			return nil, err
		}
	}
	var open []Doubt
	for _, txn := range txns.Open() {
		if txn.FirstOffset < part.Until {
			open = append(open, Doubt{ProducerID: txn.ProducerID, First: txn.FirstOffset, Last: s.info.End - 1})
		}
	}
	return open, nil
}

// committedReader reads the committed records of one partition's plan. They are
// the same in every run, which is what lets a run go on by counting them.
type committedReader struct {
	part    PartitionPlan
	source  *source
	decoder record.Decoder
}

func (p *Plan) openCommitted(ctx context.Context, archive *tier.Archive, part PartitionPlan) (*committedReader, error) {
	r := &committedReader{part: part}
	r.part.InDoubt = slices.Concat(part.InDoubt, part.Open)
	var err error
	r.source, err = p.reopen(ctx, archive, r.withMarkers())
	return r, err
}

// withMarkers extends the plan to all that was archived, as a marker past its end may decide a transaction in it.
func (r *committedReader) withMarkers() PartitionPlan {
	part := r.part
	part.Until = part.ArchiveEnd
	return part
}

// each calls visit for the records from that offset on, with the codec of their batch.
// A record is valid until visit returns. Call checkHistory before relying on them.
func (r *committedReader) each(ctx context.Context, from int64, visit func(*record.Record, record.Codec) error) error {
	part := r.part
	from = max(from, part.From)
	if r.source.info.Start > from || r.source.info.End < part.ArchiveEnd {
		return topicErrorf("%s: it had the offsets below %d, and now has those from %d to %d", archiveChanged, part.ArchiveEnd, r.source.info.Start, r.source.info.End-1)
	}
	aborted := abortFilter{source: r.source}
	var current record.Record // here, so that it is allocated once
	for batch, err := range r.source.batches(ctx, from, part.Until) {
		gap, isGap := errors.AsType[*record.GapError](err)
		switch {
		case isGap && (gap.From >= part.Until || part.inGap(max(gap.From, from), min(gap.To, part.Until))):
			continue
		case errors.Is(err, record.ErrOutOfRange):
			return fmt.Errorf("%s: %w", archiveChanged, err)
		case err != nil:
			return err
		case batch.Control() || !part.keeps(batch):
			continue
		}
		if hidden, err := aborted.hides(ctx, batch); err != nil {
			return err
		} else if hidden {
			continue
		}
		for current, err = range r.decoder.Records(batch) {
			if err == nil && from <= current.Offset && current.Offset < part.Until && !part.inGap(current.Offset, current.Offset+1) {
				err = visit(&current, batch.Codec())
			}
			if err != nil {
				return err
			}
		}
	}
	return nil
}

// checkHistory fails if the records so far may be of a history that has replaced the planned one.
func (r *committedReader) checkHistory(ctx context.Context) error {
	if r.source.superseded > 0 {
		return nil
	}
	now, err := r.source.Info(ctx)
	if err == nil && r.withMarkers().supersededIn(now) > 0 {
		return errElection()
	}
	return err
}
