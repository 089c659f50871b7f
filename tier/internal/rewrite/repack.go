package rewrite

import (
	"context"
	"errors"
	"time"

	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/tier/internal/archive"
	"github.com/tierlog/tierlog/tier/internal/keyring"
	"github.com/tierlog/tierlog/tier/internal/manifest"
	"github.com/tierlog/tierlog/tier/internal/prune"
)

// Repacked is what a repack did to one partition; see tier.RepackedPartition.
type Repacked struct {
	Extents, StoredBytes       int64
	NewExtents, NewStoredBytes int64
}

// Repack merges a partition's small extents, and gives all of them the store's compression and
// key. Extents that cannot be read are left, and the first such error is returned at the end.
func (r *Rewriter) Repack(ctx context.Context, id archive.ID, maxSpan time.Duration) (Repacked, error) {
	j := repackJob{job: job{Rewriter: r, p: r.store.Partition(id)}, maxSpan: maxSpan, counted: map[string]bool{}, unreadable: map[string]bool{}}
	var err error
	j.head, err = j.p.Require(ctx, archive.Head{})
	if err != nil {
		return Repacked{}, err
	}
	// What writers add meanwhile is left for the next repack.
	j.end = j.head.Doc.End
	for again := true; again; {
		before := j.done
		for i := 0; j.history(i) != nil; i++ {
			if err := j.repackHistory(ctx, i); err != nil {
				return j.done, err
			}
		}
		again = j.done != before && !r.opts.DryRun
	}
	if !r.opts.DryRun {
		_, err = prune.Collect(ctx, j.p, j.head, nil, false)
	}
	return j.done, errors.Join(j.readErr, err)
}

type repackJob struct {
	job
	maxSpan time.Duration
	end     int64
	done    Repacked
	// counted are the objects whose rewriting done does not count: those that this repack has made, or in a
	// dry run has seen in another history.
	counted map[string]bool
	// unreadable are the objects of the runs that failed with an error like readErr.
	unreadable map[string]bool
	readErr    error
}

func (j *repackJob) repackHistory(ctx context.Context, i int) error {
	for from := int64(0); ; {
		planned := j.head
		old, err := j.nextRun(ctx, i, from)
		if err == nil && old == nil {
			return nil
		}
		if err == nil {
			err = j.rewrite(ctx, old)
		}
		if err == nil {
			from = old[len(old)-1].End
		} else if err := j.replan(ctx, planned, err); err != nil {
			return err
		}
	}
}

func (j *repackJob) nextRun(ctx context.Context, i int, from int64) (old run, _ error) {
	h := j.history(i)
	if h == nil {
		return nil, nil
	}
	p := policy{targetSize: j.opts.TargetSize, maxSpan: j.maxSpan, how: j.store.Packing(), decompress: j.opts.Decompress}
	for _, s := range j.head.Doc.Superseded {
		p.forks = append(p.forks, s.Fork)
	}
	due := func(s manifest.Summary) bool { return s.End > from && (i > 0 || s.Base < j.end) }
	err := j.fetcher.Pinned(j.p, h).View(ctx, func(h *manifest.History, cached manifest.PageLoader) (err error) {
		old, err = p.nextRun(func(yield func(manifest.Extent, error) bool) {
			for e, err := range h.Walk(ctx, cached, due) {
				if !j.unreadable[e.Object] && !yield(e, err) {
					return
				}
			}
		})
		return err
	})
	return old, err
}

func (j *repackJob) rewrite(ctx context.Context, old run) error {
	if j.opts.DryRun {
		j.estimate(old)
		return nil
	}
	extents, err := j.replace(ctx, old, nil)
	if extents == nil && (errors.Is(err, record.ErrCorrupt) || errors.Is(err, keyring.ErrMissing)) {
		for _, e := range old {
			j.unreadable[e.Object] = e.Object != ""
		}
		if j.readErr == nil {
			j.readErr = err
		}
		return nil
	}
	if extents != nil {
		j.count(old, extents)
	}
	return err
}

// count notes a replacement. An extent that was itself made by this repack counts neither as old nor as new.
func (j *repackJob) count(old, extents run) {
	for _, e := range old {
		if j.counted[e.Object] {
			j.done.NewExtents, j.done.NewStoredBytes = j.done.NewExtents-1, j.done.NewStoredBytes-e.StoredSize()
		} else {
			j.done.Extents, j.done.StoredBytes = j.done.Extents+1, j.done.StoredBytes+e.StoredSize()
		}
	}
	for _, e := range extents {
		j.counted[e.Object] = e.Object != ""
		j.done.NewExtents, j.done.NewStoredBytes = j.done.NewExtents+1, j.done.NewStoredBytes+e.StoredSize()
	}
}

// estimate counts a run for a dry run, which cannot know the new stored size.
func (j *repackJob) estimate(old run) {
	if j.counted[old[0].Object] {
		return
	}
	j.counted[old[0].Object] = old[0].Object != ""
	sum := old.history().Summary()
	j.done.Extents, j.done.StoredBytes = j.done.Extents+sum.Extents, j.done.StoredBytes+sum.Size-sum.Saved
	j.done.NewExtents += max(sum.Size-1, 0)/j.opts.TargetSize + 1
}
