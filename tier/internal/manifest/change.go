package manifest

import (
	"cmp"
	"context"
	"fmt"
	"slices"
)

// OpenAt returns the transactions that are open where an extent may be added:
// at End, or inside a gap.
func (h *History) OpenAt(offset int64) []OpenTxn {
	if offset == h.End {
		return h.Open
	}
	if gap, ok := h.GapAt(offset); ok && gap.From == offset {
		return gap.Open
	}
	return nil
}

// Skip records a gap from End to offset.
func (h *History) Skip(offset int64) {
	if last := len(h.Gaps) - 1; last >= 0 && h.Gaps[last].To == h.End {
		h.Gaps[last].To = offset
	} else {
		h.Gaps = append(h.Gaps, Gap{From: h.End, To: offset, Open: h.Open})
	}
	h.End, h.Open = offset, nil
}

// BeginEarlier records a gap from offset to Start.
func (h *History) BeginEarlier(offset int64) {
	if len(h.Gaps) > 0 && h.Gaps[0].From == h.Start {
		h.Gaps[0].From, h.Gaps[0].Open = offset, nil
	} else {
		h.Gaps = slices.Insert(h.Gaps, 0, Gap{From: offset, To: h.Start})
	}
	h.Start = offset
}

// Add puts consecutive extents at End or into one gap. open lists the transactions that are open
// after them. If the extents fill a gap to its end, the records after it were archived without
// knowing of those transactions. The caller must find their outcomes, and pass those that are
// still open to Reopen.
func (h *History) Add(ctx context.Context, pages PageStore, extents []Extent, open []OpenTxn) error {
	from, to := extents[0].Base, extents[len(extents)-1].End
	if from == h.End {
		h.End, h.Open = to, open
		return h.insert(ctx, pages, extents)
	}
	i := slices.IndexFunc(h.Gaps, func(g Gap) bool { return g.From <= from && to <= g.To })
	if i < 0 {
		return fmt.Errorf("offsets %d to %d neither follow the archive nor fall in a gap", from, to-1)
	}
	gap := h.Gaps[i]
	rest := []Gap{{From: gap.From, To: from, Open: gap.Open}, {From: to, To: gap.To, Open: open}}
	h.Gaps = slices.Replace(h.Gaps, i, i+1, slices.DeleteFunc(rest, func(g Gap) bool { return g.From == g.To })...)
	return h.insert(ctx, pages, extents)
}

// Replace puts consecutive extents in the place of old, which must cover the same offsets. It
// changes nothing and returns false unless the history has exactly the extents old.
func (h *History) Replace(ctx context.Context, pages PageStore, old, extents []Extent) (replaced bool, err error) {
	from, to := old[0].Base, old[len(old)-1].End
	overlaps := func(s Summary) bool { return s.Overlaps(from, to) }
	rest := old
	for e, err := range h.Walk(ctx, pages, overlaps) {
		if err != nil || len(rest) == 0 || !e.Equal(rest[0]) {
			return false, err
		}
		rest = rest[1:]
	}
	if len(rest) > 0 {
		return false, nil
	}
	h.Tree, err = h.edited(ctx, pages, edit{
		drop:   func(s Summary) bool { return from < s.Base && s.End <= to },
		touch:  overlaps,
		change: func(Extent) []Extent { return extents },
	})
	if err != nil {
		return false, err
	}
	return true, h.trimRoot(ctx, pages)
}

// Equal reports whether two histories have an extent alike: the same objects, offsets and transactions.
func (e Extent) Equal(other Extent) bool {
	return e.Object == other.Object && e.IndexCRC == other.IndexCRC && e.Base == other.Base && e.End == other.End && slices.Equal(e.Txns, other.Txns)
}

// NoteErasure records that notes of that time list batches up to offset to.
func (m *Manifest) NoteErasure(at, to int64) {
	m.ErasedAt, m.ErasedTo = max(m.ErasedAt+1, at), max(m.ErasedTo, to)
}

// Reopen notes that more transactions are open at offset, which is End or the
// start of a gap.
func (h *History) Reopen(offset int64, open []OpenTxn) {
	if offset == h.End {
		h.Open = union(h.Open, open)
	}
	for i, gap := range h.Gaps {
		if gap.From == offset {
			h.Gaps[i].Open = union(gap.Open, open)
		}
	}
}

// union keeps each producer's earliest entry: a producer has one open transaction.
func union(lists ...[]OpenTxn) []OpenTxn {
	all := slices.Concat(lists...)
	slices.SortFunc(all, func(a, b OpenTxn) int {
		return cmp.Or(cmp.Compare(a.ProducerID, b.ProducerID), cmp.Compare(a.First, b.First))
	})
	return slices.CompactFunc(all, func(a, b OpenTxn) bool { return a.ProducerID == b.ProducerID })
}

// Supersede saves the current history as a superseded one, and truncates it to fork. begun lists
// the transactions that are open at fork and began in the extent that contains it; the manifest
// knows the others.
func (m *Manifest) Supersede(ctx context.Context, pages PageStore, fork int64, begun []OpenTxn, now int64) error {
	old := Superseded{ID: 1, Fork: fork, At: now, History: m.clone()}
	if n := len(m.Superseded); n > 0 {
		old.ID = m.Superseded[n-1].ID + 1
	}
	if err := old.spill(ctx, pages, len(old.Extents)); err != nil {
		return err
	}
	m.Superseded = append(m.Superseded, old)
	if fork <= m.Start {
		start := max(fork, m.Floor)
		m.History = History{Start: start, End: start, Epochs: m.Epochs}
		return nil
	}
	return m.cutBack(ctx, pages, fork, begun)
}

func (h *History) cutBack(ctx context.Context, pages PageStore, fork int64, begun []OpenTxn) (err error) {
	open := slices.Concat(begun, h.Open)
	crosses := func(s Summary) bool { return s.TxnsOverlap(fork, fork+1) }
	for extent, err := range h.Walk(ctx, pages, crosses) {
		if err != nil {
			return err
		}
		for _, txn := range extent.Txns {
			if txn.Last >= fork {
				open = append(open, OpenTxn{ProducerID: txn.ProducerID, First: txn.First})
			}
		}
	}
	var gaps []Gap
	for _, gap := range h.Gaps {
		if gap.From < fork {
			gap.To = min(gap.To, fork)
			gaps = append(gaps, gap)
		} else {
			open = append(open, gap.Open...)
		}
	}
	h.End, h.Gaps = fork, gaps
	h.Open = union(slices.DeleteFunc(open, func(txn OpenTxn) bool { return txn.First >= fork }))
	h.Tree, err = h.edited(ctx, pages, edit{
		drop:  func(s Summary) bool { return s.Base >= fork },
		touch: func(s Summary) bool { return s.End > fork || crosses(s) },
		change: func(e Extent) []Extent {
			e.End = min(e.End, fork)
			e.Txns = slices.DeleteFunc(slices.Clone(e.Txns), func(txn Txn) bool { return txn.Last >= fork })
			return []Extent{e}
		},
	})
	return err
}

// Prune removes everything below floor, which is at most End, from every history.
func (m *Manifest) Prune(ctx context.Context, pages PageStore, floor int64) error {
	m.Floor = max(m.Floor, floor)
	for _, h := range m.Histories() {
		if err := h.cutFront(ctx, pages, min(floor, h.End)); err != nil {
			return err
		}
	}
	return nil
}

// Remove empties every history, and refuses all further records.
func (m *Manifest) Remove() {
	m.Removed, m.Floor, m.Lease = true, m.End, nil
	for _, h := range m.Histories() {
		*h = History{Start: h.End, End: h.End}
	}
}

func (h *History) cutFront(ctx context.Context, pages PageStore, floor int64) (err error) {
	if floor <= h.Start {
		return nil
	}
	h.Start = floor
	h.Gaps = slices.DeleteFunc(h.Gaps, func(g Gap) bool { return g.To <= floor })
	if len(h.Gaps) > 0 && h.Gaps[0].From <= floor {
		h.Gaps[0] = Gap{From: floor, To: h.Gaps[0].To}
	}
	h.Tree, err = h.edited(ctx, pages, edit{
		drop:   func(s Summary) bool { return s.End <= floor },
		touch:  func(s Summary) bool { return s.Base < floor },
		change: func(e Extent) []Extent { e.Base = floor; return []Extent{e} },
	})
	return err
}
