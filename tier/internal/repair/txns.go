package repair

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/tierlog/tierlog/tier/internal/manifest"
)

// knownOpen is a transaction that is known to be open just before offset at.
type knownOpen struct {
	manifest.OpenTxn
	at int64
}

func openAt(txns []manifest.OpenTxn, at int64) (known []knownOpen) {
	for _, txn := range txns {
		known = append(known, knownOpen{txn, at})
	}
	return known
}

// openUntilMarker is what stays known of finished transactions whose markers must be found again.
func openUntilMarker(txns []manifest.Txn) (known []knownOpen) {
	for _, txn := range txns {
		known = append(known, knownOpen{manifest.OpenTxn{ProducerID: txn.ProducerID, First: txn.First}, txn.Last})
	}
	return known
}

// sweep follows the transactions through a draft. It reads a piece that the manifest
// had only while a transaction of which the manifest knows nothing is open.
type sweep struct {
	job   *job
	draft *draft
	// open has the first offset of each producer's open transaction.
	open map[int64]int64
	// waiting are in order of offset.
	waiting []knownOpen
	// recorded has, by producer, the transactions that the draft already has, or that are waiting.
	recorded map[int64][]Range
}

// followTransactions sets the transactions of the draft's fresh pieces, of its gaps and of its end.
func (j *job) followTransactions(ctx context.Context, d *draft) error {
	s := newSweep(j, d)
	gaps := d.gaps
	for _, p := range append(slices.Clip(d.pieces), nil) {
		for ; len(gaps) > 0 && (p == nil || gaps[0].From < p.Base); gaps = gaps[1:] {
			s.enter(Range{gaps[0].From, gaps[0].To})
			s.dropRecorded(gaps[0].To)
			gaps[0].Open = s.takeOpen()
		}
		if p == nil {
			break
		}
		if err := s.visit(ctx, p); err != nil {
			return err
		}
	}
	s.enter(from(d.end))
	d.open, d.known = s.takeOpen(), nil
	return nil
}

func newSweep(j *job, d *draft) *sweep {
	s := &sweep{job: j, draft: d, open: map[int64]int64{}, waiting: d.known, recorded: map[int64][]Range{}}
	for _, p := range d.pieces {
		var kept, lost []manifest.Txn
		for _, txn := range p.Txns {
			if holder := d.pieceAt(txn.Last); !p.fresh && (txn.Last < d.start || holder != nil && !holder.fresh) {
				kept = append(kept, txn)
				s.recorded[txn.ProducerID] = append(s.recorded[txn.ProducerID], Range{txn.First, txn.Last})
			} else {
				lost = append(lost, txn)
			}
		}
		p.Txns, s.waiting = kept, append(s.waiting, openUntilMarker(lost)...)
	}
	s.waiting = slices.DeleteFunc(s.waiting, func(txn knownOpen) bool { return txn.at < d.start })
	slices.SortFunc(s.waiting, func(a, b knownOpen) int { return cmp.Compare(a.at, b.at) })
	return s
}

// enter opens the waiting transactions that reach into r from before it.
func (s *sweep) enter(r Range) {
	for ; len(s.waiting) > 0 && s.waiting[0].at < r.To; s.waiting = s.waiting[1:] {
		if txn := s.waiting[0]; txn.First < r.From {
			s.begin(txn.OpenTxn)
		}
	}
}

func (s *sweep) begin(txn manifest.OpenTxn) {
	if first, open := s.open[txn.ProducerID]; !open || txn.First < first {
		s.open[txn.ProducerID] = txn.First
	}
}

// dropRecorded stops following the transactions that are known to last until offset.
func (s *sweep) dropRecorded(offset int64) {
	maps.DeleteFunc(s.open, func(producer, first int64) bool {
		return slices.ContainsFunc(s.recorded[producer], func(r Range) bool { return r.From <= first && r.To >= offset }) ||
			slices.ContainsFunc(s.waiting, func(txn knownOpen) bool { return txn.ProducerID == producer && txn.First <= first && txn.at >= offset })
	})
}

func (s *sweep) takeOpen() (open []manifest.OpenTxn) {
	for _, producer := range slices.Sorted(maps.Keys(s.open)) {
		open = append(open, manifest.OpenTxn{ProducerID: producer, First: s.open[producer]})
	}
	clear(s.open)
	return open
}

func (s *sweep) visit(ctx context.Context, p *piece) error {
	s.enter(p.offsets())
	if !p.fresh {
		s.dropRecorded(p.Base)
	}
	if len(s.open) == 0 && (!p.fresh || p.object == nil) {
		return nil
	}
	if o := p.object; o != nil && o.content == nil && p.fresh {
		o.suspect = true
		return errReplan
	} else if o != nil && o.content != nil && !o.content.transactional && len(s.open) == 0 {
		return nil
	}
	facts, err := s.job.factsOf(ctx, p)
	if err != nil {
		return err
	}
	ended := s.endInherited(facts)
	if p.fresh {
		ended = append(ended, notInIndex(facts, ended, p.object)...)
		for _, txn := range facts.open {
			s.begin(txn)
		}
	}
	slices.SortStableFunc(ended, func(a, b manifest.Txn) int { return cmp.Compare(a.Last, b.Last) })
	p.Txns = slices.Concat(p.Txns, ended)
	return nil
}

// endInherited ends the open transactions whose markers are in a piece, or may have been in a hole there.
//
// The cleaner removes a marker only after all of the transaction's batches. So the marker
// is taken to be there if the first batch is in an extent that was already compacted.
func (s *sweep) endInherited(facts *txnFacts) (ended []manifest.Txn) {
	for _, open := range s.takeOpen() {
		txn, began := facts.firstOf(open.ProducerID), s.draft.pieceAt(open.First)
		if facts.firstHole < txn.seen && (began == nil || !began.Cleaned) {
			txn.Last, txn.Outcome = facts.firstHole, manifest.InDoubt
		}
		if txn.Outcome == "" {
			s.begin(open)
			continue
		}
		ended = append(ended, manifest.Txn{ProducerID: open.ProducerID, First: open.First, Last: txn.Last, Outcome: txn.Outcome})
	}
	return ended
}

// notInIndex returns the transactions that began in a piece and that the manifest must list: those
// in doubt, and aborted ones that the stored index lacks because they began in an object that is gone.
func notInIndex(facts *txnFacts, inherited []manifest.Txn, o *object) []manifest.Txn {
	txns := slices.Clone(facts.doubts)
	for _, txn := range facts.firsts {
		needed := txn.Outcome == manifest.InDoubt || txn.Outcome == manifest.Aborted && slices.Contains(o.content.unindexed, txn.Last)
		if needed && txn.First >= 0 && !slices.ContainsFunc(inherited, func(t manifest.Txn) bool { return t.ProducerID == txn.ProducerID && t.Last == txn.Last }) {
			txns = append(txns, txn.Txn)
		}
	}
	return txns
}
