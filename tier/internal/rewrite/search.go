package rewrite

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/tier/bucket"
	"github.com/tierlog/tierlog/tier/internal/archive"
	"github.com/tierlog/tierlog/tier/internal/erased"
	"github.com/tierlog/tierlog/tier/internal/extent"
	"github.com/tierlog/tierlog/tier/internal/keyring"
	"github.com/tierlog/tierlog/tier/internal/manifest"
	"github.com/tierlog/tierlog/tier/internal/orphan"
)

// candidate is an object to search.
type candidate struct {
	named bool
	open  func(context.Context) (extent.Object, *extent.Index, error)
}

// searchAll searches the objects that are new to the job. Once it has searched all, it leaves out
// those that begin past them, which a busy writer would keep adding.
func (j *eraseJob) searchAll(ctx context.Context, named []manifest.Extent, unnamed []orphan.Orphan) error {
	due := map[string]candidate{}
	add := func(name string, end int64, c candidate) {
		base, _, _ := manifest.ParseObjectName(name)
		_, searched := j.matches[name]
		if !searched && (j.hasKey != nil && (!j.searchedAll || base < j.furthest) || j.notes.Overlap(base, end)) {
			due[name] = c
		}
	}
	for _, e := range named {
		add(e.Object, e.End, candidate{true, func(ctx context.Context) (extent.Object, *extent.Index, error) {
			x, err := j.p.LoadIndex(ctx, e)
			return j.p.Log(e), x, err
		}})
	}
	for _, o := range unnamed {
		add(o.Name, manifest.NoFork, candidate{false, func(ctx context.Context) (extent.Object, *extent.Index, error) {
			log, err := j.p.OpenLog(ctx, o.Name, o.Size, nil)
			return log, nil, err
		}})
	}
	return archive.Each(ctx, parallelScans, slices.Sorted(maps.Keys(due)), func(ctx context.Context, _ int, name string) error {
		found, err := j.search(ctx, due[name].open)
		j.mu.Lock()
		defer j.mu.Unlock()
		switch {
		case errors.Is(err, bucket.ErrNotFound) && !due[name].named:
			return errStale // a collection, or another erase that has made a copy
		case errors.Is(err, record.ErrCorrupt), errors.Is(err, record.ErrTooLarge), errors.Is(err, keyring.ErrMissing):
			j.matches[name], j.readErrs = false, append(j.readErrs, fmt.Errorf("object %s was not searched: %w", name, err))
			return nil
		case err != nil:
			return err
		case j.opts.DryRun && due[name].named:
			j.done.Records += found.records
		}
		if !j.searchedAll {
			j.furthest = max(j.furthest, found.end)
		}
		j.matches[name], j.done.BytesRead = found.match, j.done.BytesRead+found.bytes
		return nil
	})
}

// finding is the outcome of a search.
type finding struct {
	match               bool
	records, bytes, end int64
}

// search reads every batch of an object, including those outside its extent.
func (j *eraseJob) search(ctx context.Context, open func(context.Context) (extent.Object, *extent.Index, error)) (found finding, _ error) {
	if j.scans.Acquire(ctx, 1) != nil {
		return found, context.Cause(ctx)
	}
	defer j.scans.Release(1)
	log, x, err := open(ctx)
	if err != nil {
		return found, err
	}
	filter := j.newFilter()
	for batch, err := range log.Batches(ctx, x, 0) {
		var result erased.Result
		if err == nil {
			result, err = filter.Apply(ctx, batch)
		}
		if err != nil {
			return found, err
		}
		found.end = batch.NextOffset()
		found.match, found.records = found.match || result.Changed, found.records+int64(len(result.ByKey))
	}
	found.bytes = log.Stored
	return found, nil
}
