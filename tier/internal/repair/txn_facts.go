package repair

import (
	"cmp"
	"context"
	"maps"
	"math"
	"slices"

	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/tier/internal/manifest"
)

// never is an offset that no batch has.
const never = math.MaxInt64

// txnFacts is what a range of batches shows of transactions, whichever are open at its start.
type txnFacts struct {
	// firsts has each producer's first transaction, which may have begun earlier, by producer id.
	firsts []firstTxn
	// doubts are the later transactions whose marker the cleaner has emptied.
	doubts []manifest.Txn
	open   []manifest.OpenTxn
	// firstHole is the first offset that no batch has, or never.
	firstHole int64
}

// firstTxn has a First of -1 if only its marker is in the range, and no Outcome if it is still open.
type firstTxn struct {
	manifest.Txn
	// seen is the offset of its first batch in the range.
	seen int64
}

// size estimates the bytes that f takes.
func (f *txnFacts) size() int64 {
	if f == nil {
		return 0
	}
	return int64(96 + 48*len(f.firsts) + 40*len(f.doubts) + 16*len(f.open))
}

func (f *txnFacts) firstOf(producer int64) firstTxn {
	i, found := slices.BinarySearchFunc(f.firsts, producer, func(t firstTxn, id int64) int { return cmp.Compare(t.ProducerID, id) })
	if !found {
		return firstTxn{seen: never}
	}
	return f.firsts[i]
}

// txnScan collects txnFacts from consecutive batches.
type txnScan struct {
	facts   txnFacts
	tracker record.TxnTracker
	firsts  map[int64]firstTxn
	next    int64
}

func newTxnScan(start int64) *txnScan {
	return &txnScan{facts: txnFacts{firstHole: never}, tracker: record.TxnTracker{Archived: true}, firsts: map[int64]firstTxn{}, next: start}
}

// add takes the next batch. It returns the transaction that the batch aborts, if that has a batch in the range.
func (s *txnScan) add(batch record.Batch) (*record.Txn, error) {
	producer := batch.ProducerID()
	first, seen := s.firsts[producer]
	markerOnly := !seen && batch.Control()
	if markerOnly {
		s.tracker.Begin(record.Txn{ProducerID: producer, FirstOffset: -1})
		defer s.tracker.Forget(producer)
	}
	ended, err := s.tracker.Apply(batch)
	if err != nil {
		return nil, err
	}
	s.skipTo(batch.BaseOffset())
	s.next = batch.NextOffset()
	if !seen && (ended != nil || batch.Transactional() && !batch.Control()) {
		first = firstTxn{manifest.Txn{ProducerID: producer}, batch.BaseOffset()}
		s.firsts[producer] = first
	}
	if ended == nil {
		return nil, nil
	}
	txn := manifest.Txn{ProducerID: producer, First: ended.FirstOffset, Last: batch.LastOffset(), Outcome: manifest.OutcomeOf(ended.Outcome)}
	if first.Outcome == "" {
		s.firsts[producer] = firstTxn{txn, first.seen}
	} else if txn.Outcome == manifest.InDoubt {
		s.facts.doubts = append(s.facts.doubts, txn)
	}
	if txn.Outcome != manifest.Aborted || markerOnly {
		return nil, nil
	}
	return ended, nil
}

func (s *txnScan) skipTo(offset int64) {
	if s.next < offset {
		s.facts.firstHole = min(s.facts.firstHole, s.next)
	}
}

// finish returns the facts of the range that ends at end.
func (s *txnScan) finish(end int64) *txnFacts {
	s.skipTo(end)
	facts := s.facts
	facts.firsts = slices.SortedFunc(maps.Values(s.firsts), func(a, b firstTxn) int { return cmp.Compare(a.ProducerID, b.ProducerID) })
	for _, txn := range s.tracker.Open() {
		facts.open = append(facts.open, manifest.OpenTxn{ProducerID: txn.ProducerID, First: txn.FirstOffset})
	}
	return &facts
}

// factsOf returns the facts of a piece, from its object's scan if it has all of that object.
func (j *job) factsOf(ctx context.Context, p *piece) (*txnFacts, error) {
	o, s := p.object, newTxnScan(p.Base)
	switch {
	case o == nil:
		return s.finish(p.End), nil
	case o.content == nil:
	case o.content.txns != nil && p.offsets() == o.offsets():
		return o.content.txns, nil
	case !o.content.transactional && !p.Cleaned:
		return &txnFacts{firstHole: never}, nil
	}
	for batch, err := range j.batches(ctx, o, p.offsets()) {
		if err == nil {
			_, err = s.add(batch)
		}
		if err != nil {
			return nil, o.suspectOn(err)
		}
	}
	return s.finish(p.End), nil
}
