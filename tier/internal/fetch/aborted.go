package fetch

import (
	"cmp"
	"context"
	"slices"

	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/tier/internal/archive"
	"github.com/tierlog/tierlog/tier/internal/manifest"
)

// Aborted returns the aborted and in-doubt transactions that overlap [from, to). It loads only the
// indexes of that range, since the manifest lists the transactions that span several extents.
func (r *Reader) Aborted(ctx context.Context, from, to int64) ([]record.AbortedTxn, error) {
	if from >= to {
		return nil, nil
	}
	outside := func(txn record.AbortedTxn) bool { return txn.FirstOffset >= to || txn.LastOffset < from }
	var txns []record.AbortedTxn
	err := r.View(ctx, func(h *manifest.History, pages manifest.PageLoader) error {
		txns = nil
		for _, gap := range h.Gaps {
			for _, open := range gap.Open {
				txns = append(txns, record.AbortedTxn{ProducerID: open.ProducerID, FirstOffset: open.First, LastOffset: gap.From - 1, InDoubt: true})
			}
		}
		var indexed []manifest.Extent
		for e, err := range h.Walk(ctx, pages, func(s manifest.Summary) bool { return s.Overlaps(from, to) || s.TxnsOverlap(from, to) }) {
			if err != nil {
				return err
			}
			for _, txn := range e.Txns {
				if txn.Outcome != manifest.Committed {
					txns = append(txns, record.AbortedTxn{ProducerID: txn.ProducerID, FirstOffset: txn.First, LastOffset: txn.Last, InDoubt: txn.Outcome == manifest.InDoubt})
				}
			}
			if e.Aborts > 0 && e.Summary().Overlaps(from, to) {
				indexed = append(indexed, e)
			}
		}
		within, err := r.abortedWithin(ctx, indexed, outside)
		txns = append(slices.DeleteFunc(txns, outside), within...)
		return err
	})
	if err != nil {
		return nil, err
	}
	slices.SortFunc(txns, func(a, b record.AbortedTxn) int {
		return cmp.Or(cmp.Compare(a.FirstOffset, b.FirstOffset), cmp.Compare(a.ProducerID, b.ProducerID), cmp.Compare(a.LastOffset, b.LastOffset))
	})
	return slices.Compact(txns), nil
}

// abortedWithin returns the aborted transactions in the extents' indexes, except those that skip
// accepts.
func (r *Reader) abortedWithin(ctx context.Context, extents []manifest.Extent, skip func(record.AbortedTxn) bool) ([]record.AbortedTxn, error) {
	found := make([][]record.AbortedTxn, len(extents))
	err := archive.Each(ctx, maxRequests, extents, func(ctx context.Context, i int, e manifest.Extent) error {
		x, err := r.fetcher.loadIndex(ctx, r.partition, e)
		if err != nil {
			return err
		}
		found[i] = slices.DeleteFunc(x.Aborted(), func(txn record.AbortedTxn) bool {
			// A marker outside the extent is not part of the history.
			return txn.LastOffset < e.Base || txn.LastOffset >= e.End || skip(txn)
		})
		return nil
	})
	return slices.Concat(found...), err
}
