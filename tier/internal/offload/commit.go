package offload

import (
	"cmp"
	"context"
	"errors"
	"io"
	"slices"
	"time"

	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/tier/internal/archive"
	"github.com/tierlog/tierlog/tier/internal/manifest"
)

// errStale says that the manifest is no longer the one that a step was planned on.
var errStale = errors.New("another writer keeps changing the manifest")

// manifestWriter makes one replica's changes to a partition's manifest, and counts
// them in result. Each change checks again, inside the compare-and-swap, what it
// was planned on.
type manifestWriter struct {
	*partitionCache
	pass        *pass
	objects     archive.Partition
	destination partitionDestination
	replica     *replica
	result      *Result
	// head is loaded only when there is work, and dropped afterwards.
	head archive.Head
	// explainedDispute is a disagreement over an epoch's start that compaction explains.
	explainedDispute manifest.Comparison
}

func (w *manifestWriter) load(ctx context.Context) error {
	head, err := w.destination.Require(ctx, w.head)
	if err == nil {
		w.head = head
		w.remember(head.Doc)
	}
	return w.pass.health.observe(err)
}

func (w *manifestWriter) commit(ctx context.Context, change archive.Change) error {
	head, err := w.destination.Commit(ctx, w.head, change)
	w.head = head
	w.remember(head.Doc)
	return w.pass.health.observe(err)
}

// close ends the lease, and frees the manifest.
func (w *manifestWriter) close(ctx context.Context) {
	w.commitLease(ctx, false)
	w.head = archive.Head{}
}

// remember keeps the summary of a manifest that was just read or written.
func (w *manifestWriter) remember(m *manifest.Manifest) {
	w.loadedAt = w.pass.Clock()
	earlier := cmp.Or(w.archived, w.beforeRecheck)
	if earlier != nil && wasRolledBack(earlier, m) {
		w.result.RolledBack, w.notesRead = true, false
		if w.beforeRecheck == nil { // the other partitions may have been rolled back too
			w.pass.recheckNow.Store(true)
		}
	}
	if earlier == nil || earlier.advancedAt != m.AdvancedAt {
		w.caughtUpAt = time.UnixMilli(m.AdvancedAt)
		// Another writer's clock may be ahead, which must not delay uploads.
		if w.caughtUpAt.After(w.loadedAt) {
			w.caughtUpAt = w.loadedAt
		}
	}
	w.archived = summarize(m)
}

// admit checks that this replica may add records below offset to m, and updates
// m's leader epochs.
func (w *manifestWriter) admit(m *manifest.Manifest, offset int64) error {
	epochs := EpochsOf(w.replica.state)
	c := manifest.Compare(m.Epochs, epochs)
	if m.Removed || CheckOwner(m.Owner, w.replica.state.Owner) != nil || c.Behind && offset > c.Fork || !c.Behind && c.Fork < m.End {
		return errStale
	}
	if c.DisputedFrom < c.DisputedTo && c != w.explainedDispute {
		return errStale
	}
	if !c.Behind {
		m.Adopt(epochs)
	}
	return nil
}

// recordGap records the gap [from, to).
func (w *manifestWriter) recordGap(ctx context.Context, from, to int64) error {
	if err := w.replica.checkEpochsUnchanged(ctx, from); err != nil {
		return err
	}
	var doubts int
	err := w.commit(ctx, func(m *manifest.Manifest, _ manifest.PageStore) error {
		if gap, ok := m.GapAt(from); ok && gap.To >= to {
			return archive.ErrUnchanged
		}
		if m.End != from {
			return errStale
		}
		err := w.admit(m, to)
		doubts = len(m.Open)
		m.Skip(to)
		return err
	})
	if err == nil {
		w.result.NewGaps = append(w.result.NewGaps, manifest.Gap{From: from, To: to})
		w.result.InDoubt += doubts
	}
	return err
}

// commitExtents adds uploaded extents to the manifest. began is the version at which their upload
// began. The lease ends if they reach goal.
func (w *manifestWriter) commitExtents(ctx context.Context, list []*staged, began *manifest.Manifest, goal int64) error {
	extents := make([]manifest.Extent, len(list))
	for i, s := range list {
		if err := s.segment.Recheck(ctx, s.endPosition); err != nil {
			return err
		}
		extents[i] = s.extent
	}
	last := len(list) - 1
	from, to := extents[0].Base, extents[last].End
	if err := w.replica.checkEpochsUnchanged(ctx, to); err != nil {
		return err
	}
	err := w.commit(ctx, func(m *manifest.Manifest, pages manifest.PageStore) error {
		gap, inGap := m.GapAt(from)
		if from != m.End && (!inGap || to > gap.To) {
			return checkCommitted(ctx, m, pages, extents[last])
		}
		erasedSince := m.ErasedAt != began.ErasedAt && from < m.ErasedTo
		if m.Fence != began.Fence || erasedSince || !slices.Equal(m.OpenAt(from), list[0].before) {
			return errStale
		}
		if err := w.admit(m, to); err != nil {
			return err
		}
		extents[last].Txns = list[last].extent.Txns
		if inGap && to == gap.To && w.destination.readable() {
			ended, err := w.resolveTransactions(ctx, &m.History, to, list[last].after)
			if err != nil {
				return err
			}
			extents[last].Txns = slices.Concat(extents[last].Txns, ended)
		}
		w.updateLease(m, to < goal)
		if !inGap {
			m.AdvancedAt = extents[last].ArchivedAt
		}
		return m.Add(ctx, pages, extents, list[last].after)
	})
	if err != nil {
		return err
	}
	if to == w.archived.end {
		w.lastArchived = archivedBatch{to, w.archived.superseded, list[last].last}
	}
	for _, e := range extents {
		w.result.Extents++
		w.result.Bytes += e.Size
		w.result.Records += e.Records
		w.result.InDoubt += int(e.Summary().InDoubt)
	}
	return nil
}

// checkCommitted returns ErrUnchanged if m already has the extent, from a write whose
// reply was lost, and errStale if another writer's is in its place.
func checkCommitted(ctx context.Context, m *manifest.Manifest, pages manifest.PageLoader, extent manifest.Extent) error {
	found, ok, err := m.Find(ctx, pages, extent.Base)
	switch {
	case err != nil:
		return err
	case ok && found.Object == extent.Object && found.End == extent.End:
		return archive.ErrUnchanged
	}
	return errStale
}

// resolveTransactions learns the outcome of the transactions that are open at the end of a
// filled gap, from the archived batches after it. Those that are still open at
// the next gap or the end are recorded in h as open there.
func (w *manifestWriter) resolveTransactions(ctx context.Context, h *manifest.History, offset int64, open []manifest.OpenTxn) ([]manifest.Txn, error) {
	txns := newExtentTxns(open)
	end := h.End
	if i := slices.IndexFunc(h.Gaps, func(g manifest.Gap) bool { return g.From >= offset }); i >= 0 {
		end = h.Gaps[i].From
	}
	doubt := func(upTo int64) {
		if offset < upTo { // the cleaner may have removed a marker from this hole
			for _, txn := range txns.inherited {
				txns.endInDoubt(txn, offset)
			}
		}
	}
	if len(open) > 0 {
		err := w.replay(ctx, h, offset, end, func(batch record.Batch) (bool, error) {
			doubt(batch.BaseOffset())
			offset = batch.NextOffset()
			_, err := txns.apply(batch)
			return len(txns.inherited) > 0, err
		})
		if err != nil {
			return nil, err
		}
	}
	doubt(end)
	h.Reopen(end, txns.inherited)
	return txns.crossing, nil
}

// replay passes the archived batches of [from, to), which contains no gap, to visit
// for as long as it returns true.
func (w *manifestWriter) replay(ctx context.Context, h *manifest.History, from, to int64, visit func(record.Batch) (bool, error)) error {
	if from >= to {
		return nil
	}
	cursor, err := w.pass.fetcher.Pinned(w.objects, h).Read(ctx, from)
	if err != nil {
		return err
	}
	defer cursor.Close()
	for more := true; more; {
		batch, err := cursor.Next(ctx)
		if _, gap := errors.AsType[*record.GapError](err); gap || errors.Is(err, io.EOF) || err == nil && batch.BaseOffset() >= to {
			return nil
		} else if err != nil {
			return err
		}
		more, err = visit(batch)
		if err != nil {
			return err
		}
	}
	return nil
}
