package offload

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/tierlog/tierlog/engine/logdir"
	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/tier/internal/archive"
	"github.com/tierlog/tierlog/tier/internal/manifest"
)

// commit applies change to the manifest, or in a dry run to a draft of it.
func (j *job) commit(ctx context.Context, change archive.Change) error {
	if j.opts.DryRun {
		m, err := j.draft.apply(j.objects, j.head.Doc, change)
		if err == nil {
			j.setHead(archive.Head{Doc: m})
		}
		return err
	}
	head, err := j.objects.Commit(ctx, j.head, change)
	j.setHead(head)
	return j.stored(err)
}

// recheck makes sure that the replica's history below offset is still the one
// that was read.
func (j *job) recheck(ctx context.Context, offset int64) error {
	state, err := j.currentState(ctx)
	if err == nil && !sameEpochs(j.state, state, offset) {
		err = fmt.Errorf("%w: its leader epochs moved", logdir.ErrChanged)
	}
	return err
}

// sameEpochs says whether a later state of a replica still has the history that
// the earlier had below offset.
func sameEpochs(earlier, later logdir.State, offset int64) bool {
	c := manifest.Compare(EpochsOf(earlier), EpochsOf(later))
	return c.Fork >= offset && (c.DisputedFrom == c.DisputedTo || c.DisputedFrom >= offset)
}

// admit checks that m takes this replica's records below offset, and brings its
// epochs up to date.
func (j *job) admit(m *manifest.Manifest, offset int64) error {
	epochs := EpochsOf(j.state)
	c := manifest.Compare(m.Epochs, epochs)
	if m.Removed || CheckOwner(m.Owner, j.state.Owner) != nil || c.Behind && offset > c.Fork || !c.Behind && c.Fork < m.End {
		return errStale
	}
	if c.DisputedFrom < c.DisputedTo && c != j.excused {
		return errStale
	}
	if !c.Behind {
		m.Adopt(epochs)
	}
	return nil
}

// skip records the gap [from, to).
func (j *job) skip(ctx context.Context, from, to int64) error {
	if err := j.recheck(ctx, from); err != nil {
		return err
	}
	var doubts int
	err := j.commit(ctx, func(m *manifest.Manifest, _ manifest.PageStore) error {
		if gap, ok := m.GapAt(from); ok && gap.To >= to {
			return archive.ErrUnchanged
		}
		if m.End != from {
			return errStale
		}
		err := j.admit(m, to)
		doubts = len(m.Open)
		m.Skip(to)
		return err
	})
	if err == nil {
		j.NewGaps = append(j.NewGaps, manifest.Gap{From: from, To: to})
		j.InDoubt += doubts
	}
	return err
}

// commitExtents adds uploaded extents, whose names carry fence, to the manifest.
// The lease ends if they reach goal.
func (j *job) commitExtents(ctx context.Context, list []*staged, fence, goal int64) error {
	extents := make([]manifest.Extent, len(list))
	for i, s := range list {
		if err := s.segment.Recheck(ctx, s.position+s.extent.Size); err != nil {
			return err
		}
		extents[i] = s.extent
	}
	last := len(list) - 1
	from, to := extents[0].Base, extents[last].End
	if err := j.recheck(ctx, to); err != nil {
		return err
	}
	err := j.commit(ctx, func(m *manifest.Manifest, pages manifest.PageStore) error {
		gap, inGap := m.GapAt(from)
		if from != m.End && (!inGap || to > gap.To) {
			return ours(ctx, m, pages, extents[last])
		}
		if m.Fence != fence || !slices.Equal(m.OpenAt(from), list[0].before) {
			return errStale
		}
		if err := j.admit(m, to); err != nil {
			return err
		}
		extents[last].Txns = list[last].extent.Txns
		if inGap && to == gap.To && !j.opts.DryRun {
			ended, err := j.settle(ctx, &m.History, to, list[last].after)
			if err != nil {
				return err
			}
			extents[last].Txns = slices.Concat(extents[last].Txns, ended)
		}
		if j.carryLease(m, to < goal); !inGap {
			m.AdvancedAt = extents[last].ArchivedAt
		}
		return m.Add(ctx, pages, extents, list[last].after)
	})
	if err != nil {
		return err
	}
	if to == j.known.end {
		j.lastArchived = archivedBatch{to, j.known.superseded, list[last].last}
	}
	for _, e := range extents {
		j.Extents++
		j.Bytes += e.Size
		j.Records += e.Records
		j.InDoubt += int(e.Summary().InDoubt)
	}
	return nil
}

// ours tells a write of ours that landed unseen from another writer's.
func ours(ctx context.Context, m *manifest.Manifest, pages manifest.PageLoader, extent manifest.Extent) error {
	found, ok, err := m.Find(ctx, pages, extent.Base)
	switch {
	case err != nil:
		return err
	case ok && found.Object == extent.Object && found.End == extent.End:
		return archive.ErrUnchanged
	}
	return errStale
}

// settle learns the outcome of the transactions that are open at the end of a
// filled gap, from the archived batches behind it. Those that are still open at
// the next gap or the end are handed to h.
func (j *job) settle(ctx context.Context, h *manifest.History, offset int64, open []manifest.OpenTxn) ([]manifest.Txn, error) {
	txns := newTracker(open)
	end := h.End
	if i := slices.IndexFunc(h.Gaps, func(g manifest.Gap) bool { return g.From >= offset }); i >= 0 {
		end = h.Gaps[i].From
	}
	doubt := func(upTo int64) {
		if offset < upTo { // the cleaner may have taken a marker from this hole
			for _, txn := range txns.inherited() {
				txns.confirm(txn.ProducerID, false, offset)
			}
		}
	}
	if len(open) > 0 {
		err := j.replay(ctx, h, offset, end, func(batch record.Batch) (bool, error) {
			doubt(batch.BaseOffset())
			offset = batch.NextOffset()
			_, err := txns.observe(batch)
			return len(txns.inherited()) > 0, err
		})
		if err != nil {
			return nil, err
		}
	}
	doubt(end)
	h.Reopen(end, txns.inherited())
	return txns.crossing, nil
}

// replay hands the archived batches of [from, to), which holds no gap, to visit
// for as long as it returns true.
func (j *job) replay(ctx context.Context, h *manifest.History, from, to int64, visit func(record.Batch) (bool, error)) error {
	if from >= to {
		return nil
	}
	cursor, err := j.fetcher.Pinned(j.objects, h).Read(ctx, from)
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
		if more, err = visit(batch); err != nil {
			return err
		}
	}
	return nil
}
