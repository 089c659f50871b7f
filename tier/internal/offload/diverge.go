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
	if err := j.recheck(ctx, manifest.NoFork); err != nil {
		return err
	}
	epochs := epochsOf(j.state)
	err := j.commit(ctx, func(m *manifest.Manifest, pages manifest.PageStore) error {
		c := manifest.Compare(m.Epochs, epochs)
		if c.Behind || c.Fork >= m.End {
			return archive.ErrUnchanged
		}
		if c.Fork != fork || m.Removed {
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
	c := manifest.Compare(m.Epochs, epochsOf(j.state))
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
