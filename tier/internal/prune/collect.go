package prune

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/tierlog/tierlog/tier/bucket"
	"github.com/tierlog/tierlog/tier/internal/archive"
	"github.com/tierlog/tierlog/tier/internal/manifest"
	"github.com/tierlog/tierlog/tier/internal/orphan"
)

const parallelDeletes = 16

// Collected says what a collection freed, and which .log objects it kept because
// they may be the only copy of their records.
type Collected struct {
	Objects, Bytes, Uploads int64
	KeptObjects, KeptBytes  int64
}

// Collect deletes the partition's objects that no manifest names and that hold no
// record of their own, and aborts its abandoned uploads. ends is Result.Ends, or nil.
//
// A writer may be about to commit such an object, so the fence is raised first,
// which makes that commit fail. While a writer seems to be at work the fence
// stays, and what is behind it waits for a later collection.
func Collect(ctx context.Context, p archive.Partition, head archive.Head, ends map[string]int64, dryRun bool) (Collected, error) {
	survey, err := orphan.Take(ctx, p, head, true)
	if err != nil {
		return Collected{}, err
	}
	// An object that cannot be read now is kept, and does not hold the others up.
	verdicts, judgeErr := survey.Judge(ctx, ends)
	c := &collector{p: p, verdicts: verdicts}
	uploading := survey.Uploading()
	for _, o := range survey.Orphans {
		if o.Kind == orphan.Log && verdicts[o.Name].OnlyCopy() && !survey.UnderLease(o) {
			c.done.KeptObjects++
			c.done.KeptBytes += o.Size
		}
	}
	survey.Orphans = c.garbage(survey.Orphans)
	if !uploading && !dryRun {
		if err := raiseFence(ctx, p, survey); err != nil {
			return c.done, err
		}
	}
	if uploading || !dryRun {
		survey.Orphans = slices.DeleteFunc(survey.Orphans, survey.Committable)
	}
	if dryRun {
		for _, o := range survey.Orphans {
			c.count(o)
		}
		return c.done, judgeErr
	}
	err = c.removeAll(ctx, survey.Orphans)
	return c.done, cmp.Or(err, judgeErr)
}

// raiseFence puts the survey's orphans behind the fence, unless a writer has taken
// or renewed a lease since the survey.
func raiseFence(ctx context.Context, p archive.Partition, survey *orphan.Survey) error {
	var fence int64
	for _, o := range survey.Orphans {
		if survey.Committable(o) {
			fence = max(fence, o.Fence+1)
		}
	}
	if fence == 0 {
		return nil
	}
	lease := survey.Head.Doc.Lease
	head, err := p.Commit(ctx, survey.Head, func(m *manifest.Manifest, _ manifest.PageStore) error {
		if m.Fence >= fence || m.Lease != nil && (lease == nil || *m.Lease != *lease) {
			return archive.ErrUnchanged
		}
		m.Fence = fence
		return nil
	})
	if err != nil {
		return err
	}
	return survey.Update(ctx, head)
}

// collector is the state of one collection.
type collector struct {
	p        archive.Partition
	verdicts map[string]orphan.Verdict

	mu   sync.Mutex
	done Collected
}

// garbage drops the orphans that are still of use: a .log that is not redundant,
// with its index. While there is one, pages stay too, so that the newest manifest
// can be put back over an older one.
func (c *collector) garbage(orphans []orphan.Orphan) []orphan.Orphan {
	kept := map[string]bool{}
	for _, o := range orphans {
		if o.Kind == orphan.Log && !c.verdicts[o.Name].Redundant {
			kept[o.Name] = true
		}
	}
	return slices.DeleteFunc(orphans, func(o orphan.Orphan) bool {
		return kept[o.Name] && (o.Kind == orphan.Log || o.Kind == orphan.Index) || len(kept) > 0 && o.Kind == orphan.Page
	})
}

// removeAll aborts uploads before it deletes the markers that lead to them. It
// deletes a duplicate's index before the duplicate, as copiesPresent requires, and any
// other index after its .log, which a later collection would have to read whole.
func (c *collector) removeAll(ctx context.Context, garbage []orphan.Orphan) error {
	const uploads, duplicatesIndexes, logs, rest = 0, 1, 2, 3
	var steps [rest + 1][]orphan.Orphan
	for _, o := range garbage {
		step := rest
		switch {
		case o.Kind == orphan.Upload:
			step = uploads
		case o.Kind == orphan.Index && len(c.verdicts[o.Name].Copies) > 0:
			step = duplicatesIndexes
		case o.Kind == orphan.Log:
			step = logs
		}
		steps[step] = append(steps[step], o)
	}
	for _, step := range steps {
		g, ctx := errgroup.WithContext(ctx)
		g.SetLimit(parallelDeletes)
		for _, o := range step {
			g.Go(func() error { return c.remove(ctx, o) })
		}
		if err := g.Wait(); err != nil {
			return err
		}
	}
	return nil
}

func (c *collector) remove(ctx context.Context, o orphan.Orphan) error {
	if o.Kind == orphan.Log {
		if present, err := c.copiesPresent(ctx, o); err != nil || !present {
			return err
		}
	}
	var err error
	if o.Kind == orphan.Upload {
		err = c.p.Bucket().Abort(ctx, bucket.Upload{Key: o.Key, ID: o.UploadID, Started: o.Written})
	} else {
		err = c.p.Bucket().Delete(ctx, o.Key)
	}
	if err == nil {
		c.count(o)
	}
	return err
}

// copiesPresent looks once more at the extents that make a .log redundant, after
// its own index is gone. When a manifest is put back, two collectors may each take
// the other's copy for the duplicate. One of them then misses an index here, and
// keeps its .log.
func (c *collector) copiesPresent(ctx context.Context, o orphan.Orphan) (bool, error) {
	for _, e := range c.verdicts[o.Name].Copies {
		for _, key := range []string{c.p.IndexKey(e.Object), c.p.LogKey(e.Object)} {
			object, err := c.p.Bucket().Get(ctx, key, bucket.GetOptions{Length: 1})
			if errors.Is(err, bucket.ErrNotFound) {
				return false, nil
			} else if err != nil {
				return false, err
			}
			_ = object.Body.Close()
		}
	}
	return true, nil
}

func (c *collector) count(o orphan.Orphan) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if o.Kind == orphan.Upload {
		c.done.Uploads++
	} else {
		c.done.Objects++
		c.done.Bytes += o.Size
	}
}
