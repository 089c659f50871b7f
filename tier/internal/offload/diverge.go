package offload

import (
	"context"
	"fmt"
	"slices"

	"github.com/tierlog/tierlog/engine/logdir"
	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/tier/internal/archive"
	"github.com/tierlog/tierlog/tier/internal/manifest"
)

// supersede sets the archive's records from fork on aside, for this replica's.
func (j *job) supersede(ctx context.Context, fork int64) error {
	if restored, err := j.restoreEpoch(ctx); restored || err != nil {
		return err
	}
	return j.setAside(ctx, fork, func(m *manifest.Manifest) (int64, error) {
		if c := manifest.Compare(m.Epochs, EpochsOf(j.state)); !c.Behind {
			return c.Fork, nil
		}
		return manifest.NoFork, nil
	})
}

// supersedeForgotten looks for a fork that the archive's epochs do not show, and
// supersedes from there. They may have come from a replica whose retention had
// already taken the election.
func (j *job) supersedeForgotten(ctx context.Context) (bool, error) {
	if j.opts.DryRun && (j.Extents > 0 || j.Superseded) {
		return false, nil // the draft names objects that were never stored
	}
	find := func(m *manifest.Manifest) (int64, error) {
		own := EpochsOf(j.state)
		c := manifest.Compare(m.Epochs, own)
		if c.Behind {
			return manifest.NoFork, nil
		}
		for i, e := range own {
			known := slices.ContainsFunc(m.Epochs, func(k manifest.Epoch) bool {
				return k.Epoch == e.Epoch && (k.Start <= e.Start || !k.Trimmed)
			})
			if known || e.Start >= c.Fork || i+1 < len(own) && own[i+1].Start <= m.Start {
				continue
			}
			// Compaction also makes the archive miss epochs, so only a batch is proof.
			if older, err := j.archivedBefore(ctx, m, e.Epoch, e.Start, m.End); older || err != nil {
				return e.Start, err
			}
		}
		return j.contradicted(ctx, m)
	}
	fork, err := find(j.head.Doc)
	if err != nil || fork == manifest.NoFork {
		return false, err
	}
	return true, j.setAside(ctx, fork, find)
}

// contradicted finds a fork whose batches have been pruned, by what is left of
// them: a transaction that began below the start, is open in the archive, and in
// this replica never began or has ended. It would pin the stable offset for ever.
func (j *job) contradicted(ctx context.Context, m *manifest.Manifest) (int64, error) {
	open := m.Open
	for _, gap := range m.Gaps {
		open = slices.Concat(open, gap.Open)
	}
	for _, txn := range open {
		if txn.First >= m.Start || txn.First < max(j.state.LogStart, j.state.CleanedTo) || j.state.HighWatermark < m.Start {
			continue
		}
		began, err := j.holds(ctx, txn, txn.First+1)
		if err != nil {
			return manifest.NoFork, err
		}
		ended, err := j.anyBatch(ctx, txn.First, m.Start, func(b record.Batch) bool { return b.Control() && b.ProducerID() == txn.ProducerID })
		if err != nil || !began || ended {
			return txn.First, err
		}
	}
	return manifest.NoFork, nil
}

// archivedBefore says whether the first archived batch in [from, to) is from
// before the given leader epoch.
func (j *job) archivedBefore(ctx context.Context, m *manifest.Manifest, epoch int32, from, to int64) (older bool, err error) {
	from = max(from, m.Start)
	for gap, ok := m.GapAt(from); ok; gap, ok = m.GapAt(from) {
		from = gap.To
	}
	err = j.replay(ctx, &m.History, from, min(to, m.End), func(batch record.Batch) (bool, error) {
		older = batch.LeaderEpoch() < epoch
		return false, nil
	})
	return older, err
}

// setAside commits the cut at fork, if find still gives that for the manifest.
func (j *job) setAside(ctx context.Context, fork int64, find func(*manifest.Manifest) (int64, error)) error {
	if err := j.recheck(ctx, manifest.NoFork); err != nil {
		return err
	}
	epochs := EpochsOf(j.state)
	err := j.commit(ctx, func(m *manifest.Manifest, pages manifest.PageStore) error {
		switch current, err := find(m); {
		case err != nil:
			return err
		case current >= m.End:
			return archive.ErrUnchanged
		case current != fork || m.Removed || CheckOwner(m.Owner, j.state.Owner) != nil:
			return errStale
		}
		txns := newTracker(nil)
		extent, found, err := m.Find(ctx, pages, fork)
		if found {
			err = j.replay(ctx, &m.History, extent.Base, fork, func(batch record.Batch) (bool, error) {
				_, err := txns.observe(batch)
				return true, err
			})
		}
		if err == nil {
			err = m.Supersede(ctx, pages, fork, txns.open(), j.Clock().UnixMilli())
		}
		m.Epochs = slices.DeleteFunc(m.Epochs, func(e manifest.Epoch) bool { return e.Start >= fork })
		m.Adopt(epochs)
		return err
	})
	j.Superseded = j.Superseded || err == nil
	return err
}

// restoreEpoch adds to the job's view of the replica an epoch of the archive
// that only compaction keeps it from knowing. A follower learns epochs from the
// batches that it copies, so it misses one that the cleaner has emptied. A rival
// history would have batches of its own there.
func (j *job) restoreEpoch(ctx context.Context) (bool, error) {
	own := j.state.Epochs
	for _, e := range slices.Backward(j.head.Doc.Epochs) {
		i := slices.IndexFunc(own, func(o logdir.Epoch) bool { return o.Epoch >= e.Epoch })
		if i <= 0 || own[i].Epoch == e.Epoch {
			break
		}
		if e.Start >= own[i].StartOffset {
			continue
		}
		if e.Start <= own[i-1].StartOffset || e.Start < j.state.LogStart {
			break
		}
		rival, err := j.anyBatch(ctx, e.Start, own[i].StartOffset, func(record.Batch) bool { return true })
		if rival || err != nil {
			return false, err
		}
		j.state.Epochs = slices.Insert(slices.Clone(own), i, logdir.Epoch{Epoch: e.Epoch, StartOffset: e.Start})
		return true, nil
	}
	return false, nil
}

// checkDispute stops a replica that has the archive's latest epoch from another
// offset, since neither history can win. The side whose claim begins later may
// only have copied a compacted log, and then it has no batch in between.
func (j *job) checkDispute(ctx context.Context) error {
	m := j.head.Doc
	c := manifest.Compare(m.Epochs, EpochsOf(j.state))
	if c.DisputedFrom == c.DisputedTo || c == j.excused {
		return nil
	}
	var conflict bool
	var err error
	if c.ReplicaLater {
		conflict, err = j.anyBatch(ctx, c.DisputedFrom, c.DisputedTo, func(record.Batch) bool { return true })
	} else {
		conflict, err = j.archivedBefore(ctx, m, m.Epochs[len(m.Epochs)-1].Epoch, c.DisputedFrom, c.DisputedTo)
	}
	if conflict {
		return fmt.Errorf("this replica and the archive disagree on where leader epoch %d begins (offset %d or %d), so neither history can win: offload another replica, or this one to another archive",
			m.Epochs[len(m.Epochs)-1].Epoch, c.DisputedFrom, c.DisputedTo)
	}
	if err == nil {
		j.excused = c
	}
	return err
}
