package offload

import (
	"context"
	"fmt"
	"slices"
	"time"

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

// supersedeBelow looks for a fork below a gap that reaches to offset, and
// supersedes from there. The replica that recorded the gap may have forgotten
// the election, and then the latest epochs agree.
func (j *job) supersedeBelow(ctx context.Context, offset int64) (bool, error) {
	if j.opts.DryRun && (j.Extents > 0 || j.Superseded) {
		return false, nil // the draft names objects that were never stored
	}
	find := func(m *manifest.Manifest) (int64, error) {
		fork := int64(manifest.NoFork)
		if manifest.Compare(m.Epochs, EpochsOf(j.state)).Behind {
			return fork, nil
		}
		for _, e := range j.state.Epochs {
			if slices.ContainsFunc(m.Epochs, func(known manifest.Epoch) bool { return known.Epoch == e.Epoch }) {
				continue
			}
			// Compaction also makes the archive miss epochs, so only a batch is proof.
			err := j.replay(ctx, &m.History, max(e.StartOffset, m.Start), min(offset, m.End), func(batch record.Batch) (bool, error) {
				if batch.LeaderEpoch() < e.Epoch {
					fork = e.StartOffset
				}
				return false, nil
			})
			if err != nil || fork != manifest.NoFork {
				return fork, err
			}
		}
		return fork, nil
	}
	fork, err := find(j.head.Doc)
	if err != nil || fork == manifest.NoFork {
		return false, err
	}
	return true, j.setAside(ctx, fork, find)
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
			err = m.Supersede(ctx, pages, fork, txns.open(), time.Now().UnixMilli())
		}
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
		err = j.replay(ctx, &m.History, max(c.DisputedFrom, m.Start), min(c.DisputedTo, m.End), func(record.Batch) (bool, error) {
			conflict = true
			return false, nil
		})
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
