package rewrite

import (
	"context"
	"errors"

	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/tier/bucket"
	"github.com/tierlog/tierlog/tier/internal/archive"
	"github.com/tierlog/tierlog/tier/internal/extent"
	"github.com/tierlog/tierlog/tier/internal/manifest"
	"github.com/tierlog/tierlog/tier/internal/orphan"
	"github.com/tierlog/tierlog/tier/internal/prune"
)

// An object that no manifest names may be the only copy of its other records. So it is replaced by
// a copy that no manifest names either, and which a repair can still use.

// removeUnnamed gets rid of unnamed objects that have a match.
func (j *eraseJob) removeUnnamed(ctx context.Context, logs []orphan.Orphan) error {
	if !j.collected && j.hasKey != nil {
		j.collected = true
		_, err := prune.Collect(ctx, j.p, j.head, nil, false)
		return err
	}
	var fence int64
	for _, o := range logs {
		log, err := j.p.OpenLog(ctx, o.Name, o.Size, nil)
		if err == nil {
			err = j.copyWithout(ctx, o.Name, log)
		}
		if errors.Is(err, bucket.ErrNotFound) {
			return errStale
		} else if err != nil {
			return err
		}
		fence = max(fence, o.Fence+1)
	}
	// From this commit on no writer can add them, and a repair has seen the notes.
	var err error
	j.head, err = j.p.Commit(ctx, j.head, func(m *manifest.Manifest, _ manifest.PageStore) error {
		m.Fence = max(m.Fence, fence)
		_, to := j.notes.Latest()
		m.NoteErasure(0, to)
		return nil
	})
	if err != nil {
		return err
	}
	named, err := j.named(ctx, j.head.Doc, 0, manifest.NoFork)
	for _, o := range logs {
		if err == nil && !named[o.Name] {
			err = j.p.DeleteExtent(ctx, o.Name)
			j.done.Unnamed++
		}
	}
	return err
}

// CopyWithoutNoted stores what the notes leave of an unnamed object, under other names. The caller
// must then make sure that nothing can name the object, and delete it.
func (r *Rewriter) CopyWithoutNoted(ctx context.Context, id archive.ID, notes archive.EraseNotes, name string, log extent.Object) error {
	j := r.newEraseJob(id, nil)
	j.notes = notes
	return j.copyWithout(ctx, name, log)
}

// copyWithout keeps the object's fence, so that the copies can be committed no more than it can.
func (j *eraseJob) copyWithout(ctx context.Context, name string, log extent.Object) error {
	base, fence, _ := manifest.ParseObjectName(name)
	erasing := j.newEraser()
	floor := erasing.filter.Floor
	b := builder{how: j.packing(log.Layout.Compression() != ""), fence: fence}
	copies, err := j.build(ctx, b, max(base, floor), log.Size, func(b *builder) error {
		for batch, err := range log.Batches(ctx, nil, 0) {
			if err == nil && batch.NextOffset() <= floor {
				continue
			}
			if err == nil {
				batch, err = erasing.apply(ctx, batch)
			}
			if err == nil {
				err = b.add(ctx, batch)
			}
			if err != nil {
				return err
			}
		}
		return b.finish(ctx, b.next.End)
	})
	if err != nil {
		return err
	}
	for _, clean := range copies {
		j.matches[clean.Object] = false
	}
	return erasing.flush(ctx)
}

// eraseKept deletes each .log that a repair has set aside, unless it can be read whole and has no
// match. Its sound batches are in the archive already.
func (j *eraseJob) eraseKept(ctx context.Context) error {
	logs, err := j.p.KeptLogs(ctx)
	if err != nil {
		return err
	}
	for _, log := range logs {
		found, err := j.search(ctx, func(ctx context.Context) (extent.Object, *extent.Index, error) {
			opened, err := log.Open(ctx)
			return opened, nil, err
		})
		switch {
		case errors.Is(err, bucket.ErrNotFound), err == nil && !found.match:
			continue
		case err != nil && !errors.Is(err, record.ErrCorrupt) && !errors.Is(err, record.ErrTooLarge):
			return err
		}
		if !j.opts.DryRun {
			if err := j.p.Bucket().Delete(ctx, log.Key); err != nil {
				return err
			}
		}
		j.done.DeletedKept = append(j.done.DeletedKept, log.Key)
	}
	return nil
}
