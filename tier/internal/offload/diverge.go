package offload

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/tierlog/tierlog/engine/logdir"
	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/tier/internal/archive"
	"github.com/tierlog/tierlog/tier/internal/manifest"
)

// Two replicas of a partition can hold different records at the same offsets. For
// example, broker 1 leads under epoch 0, writes offsets 0-999, and they are archived.
// It dies. Broker 2, which had copied only 0-799, wins an unclean election and writes
// 800-1199 under epoch 1:
//
//	archive    | 0 ....... epoch 0 ....... 799 | 800 .. epoch 0 .. 999 |
//	broker 2   | 0 ....... epoch 0 ....... 799 | 800 ..... epoch 1 ..... 1199 |
//	                                           ^ the fork
//
// manifest.Compare finds the fork at 800 from the two lists of epochs. The later epoch
// wins: supersede moves the archive's 800-999 to a superseded history, where they stay
// readable, and the job then uploads 800-1199. If broker 1 comes back, it is behind, and
// may add nothing from 800 on.
//
// The lists of epochs can mislead in three ways, and each has its check:
//
//   - The archive's list lacks the election. Say that a third replica, whose retention
//     had deleted everything below 1000, extended the archive first: that says "epoch 1 from
//     1000". supersedeHiddenFork sees from broker 2 that epoch 1 began at 800, and that
//     the archived batch there is of epoch 0.
//   - The replica's list lacks an epoch, because the cleaner had emptied it before the
//     replica copied the log. That is no fork: see addCompactedEpoch.
//   - Both lists have the same latest epoch, from different offsets: see checkDispute.

// forkCheck finds where a replica's history differs from the archive's, and moves
// the archive's records from there on to a superseded history.
type forkCheck struct{ *manifestWriter }

// before makes the checks that must precede a step. It returns errStale if it has
// superseded records, since the step must then be planned again.
func (f forkCheck) before(ctx context.Context, s step) error {
	if s.action != supersede {
		if err := f.supersedeRewritten(ctx); err != nil || s.action == compare {
			return err
		}
	}
	if err := f.supersedeHiddenFork(ctx); err != nil {
		return err
	}
	return f.checkDispute(ctx)
}

// supersede moves the archive's records from fork on to a superseded history, unless
// compaction explains the difference in epochs.
func (f forkCheck) supersede(ctx context.Context, fork int64) error {
	if added, err := f.addCompactedEpoch(ctx); added || err != nil {
		return err
	}
	return f.commitFork(ctx, fork, func(m *manifest.Manifest) (int64, error) {
		if c := manifest.Compare(m.Epochs, EpochsOf(f.replica.state)); !c.Behind {
			return c.Fork, nil
		}
		return manifest.NoFork, nil
	})
}

// supersedeHiddenFork looks for a fork that the archive's epochs do not show, and
// supersedes from there. Those epochs may have come from a replica whose retention had
// already deleted the offsets around the election.
func (f forkCheck) supersedeHiddenFork(ctx context.Context) error {
	if !f.destination.readable() {
		return nil
	}
	find := func(m *manifest.Manifest) (int64, error) {
		own := EpochsOf(f.replica.state)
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
			if older, err := f.archivedBefore(ctx, m, e.Epoch, e.Start, m.End); older || err != nil {
				return e.Start, err
			}
		}
		return f.forkByTransaction(ctx, m)
	}
	fork, err := find(f.head.Doc)
	if err != nil || fork == manifest.NoFork {
		return err
	}
	return cmp.Or(f.commitFork(ctx, fork, find), errStale)
}

// forkByTransaction finds a fork below the archive's start, whose batches have been pruned. The
// evidence is a transaction that is open in the archive, but that in this replica never began or
// has ended. Left open, it would pin the last stable offset for ever.
func (f forkCheck) forkByTransaction(ctx context.Context, m *manifest.Manifest) (int64, error) {
	open := m.Open
	for _, gap := range m.Gaps {
		open = slices.Concat(open, gap.Open)
	}
	for _, txn := range open {
		if txn.First >= m.Start || txn.First < max(f.replica.state.LogStart, f.replica.state.CleanedTo) || f.replica.state.HighWatermark < m.Start {
			continue
		}
		began, err := f.replica.hasBatchOf(ctx, txn, txn.First+1)
		if err != nil {
			return manifest.NoFork, err
		}
		ended, err := f.replica.anyBatch(ctx, txn.First, m.Start, func(b record.Batch) bool { return b.Control() && b.ProducerID() == txn.ProducerID })
		if err != nil || !began || ended {
			return txn.First, err
		}
	}
	return manifest.NoFork, nil
}

// archivedBefore says whether the first archived batch in [from, to) is from
// before the given leader epoch.
func (f forkCheck) archivedBefore(ctx context.Context, m *manifest.Manifest, epoch int32, from, to int64) (older bool, err error) {
	from = max(from, m.Start)
	for gap, ok := m.GapAt(from); ok; gap, ok = m.GapAt(from) {
		from = gap.To
	}
	err = f.replay(ctx, &m.History, from, min(to, m.End), func(batch record.Batch) (bool, error) {
		older = batch.LeaderEpoch() < epoch
		return false, nil
	})
	return older, err
}

// commitFork supersedes the records from fork on, if find still returns fork for the current
// manifest.
func (f forkCheck) commitFork(ctx context.Context, fork int64, find func(*manifest.Manifest) (int64, error)) error {
	if err := f.replica.checkEpochsUnchanged(ctx, manifest.NoFork); err != nil {
		return err
	}
	epochs := EpochsOf(f.replica.state)
	err := f.commit(ctx, func(m *manifest.Manifest, pages manifest.PageStore) error {
		switch current, err := find(m); {
		case err != nil:
			return err
		case current >= m.End:
			return archive.ErrUnchanged
		case current != fork || m.Removed || CheckOwner(m.Owner, f.replica.state.Owner) != nil:
			return errStale
		}
		txns, cut := newExtentTxns(nil), fork
		extent, found, err := m.Find(ctx, pages, fork)
		if found {
			err = f.replay(ctx, &m.History, extent.Base, fork, func(batch record.Batch) (bool, error) {
				if batch.NextOffset() > fork {
					// No election splits a batch, so this one began earlier than the replica knows.
					cut = max(batch.BaseOffset(), extent.Base)
					return false, nil
				}
				_, err := txns.apply(batch)
				return true, err
			})
		}
		if err == nil {
			err = m.Supersede(ctx, pages, cut, txns.open(), f.pass.Clock().UnixMilli())
		}
		m.Epochs = slices.DeleteFunc(m.Epochs, func(e manifest.Epoch) bool { return e.Start >= cut })
		m.Adopt(epochs)
		return err
	})
	f.result.Superseded = f.result.Superseded || err == nil
	return err
}

// addCompactedEpoch adds to the replica's state an archived epoch that it lacks only because of
// compaction. A follower learns epochs from the batches that it copies, so it misses an epoch whose
// batches the cleaner has all removed. If the histories really differed, the replica would have
// batches of its own at those offsets.
func (f forkCheck) addCompactedEpoch(ctx context.Context) (bool, error) {
	own := f.replica.state.Epochs
	for _, e := range slices.Backward(f.head.Doc.Epochs) {
		i := slices.IndexFunc(own, func(o logdir.Epoch) bool { return o.Epoch >= e.Epoch })
		if i <= 0 || own[i].Epoch == e.Epoch {
			break
		}
		if e.Start >= own[i].StartOffset {
			continue
		}
		if e.Start <= own[i-1].StartOffset || e.Start < f.replica.state.LogStart {
			break
		}
		hasOwnBatch, err := f.replica.anyBatch(ctx, e.Start, own[i].StartOffset, func(record.Batch) bool { return true })
		if hasOwnBatch || err != nil {
			return false, err
		}
		f.replica.state.Epochs = slices.Insert(slices.Clone(own), i, logdir.Epoch{Epoch: e.Epoch, StartOffset: e.Start})
		return true, nil
	}
	return false, nil
}

// checkDispute fails if the replica and the archive have the same latest epoch with different start
// offsets, since neither history can win. It allows one case: the side with the later start has no
// batch between the two, as after copying a compacted log.
func (f forkCheck) checkDispute(ctx context.Context) error {
	m := f.head.Doc
	c := manifest.Compare(m.Epochs, EpochsOf(f.replica.state))
	if c.DisputedFrom == c.DisputedTo || c == f.explainedDispute {
		return nil
	}
	var conflict bool
	var err error
	if c.ReplicaLater {
		conflict, err = f.replica.anyBatch(ctx, c.DisputedFrom, c.DisputedTo, func(record.Batch) bool { return true })
	} else {
		conflict, err = f.archivedBefore(ctx, m, m.Epochs[len(m.Epochs)-1].Epoch, c.DisputedFrom, c.DisputedTo)
	}
	if conflict {
		return fmt.Errorf("this replica and the archive disagree on where leader epoch %d begins (offset %d or %d), so neither history can win: offload another replica, or this one to another archive",
			m.Epochs[len(m.Epochs)-1].Epoch, c.DisputedFrom, c.DisputedTo)
	}
	if err == nil {
		f.explainedDispute = c
	}
	return err
}
