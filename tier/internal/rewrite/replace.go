package rewrite

import (
	"context"
	"io"
	"slices"

	"github.com/tierlog/tierlog/tier/internal/archive"
	"github.com/tierlog/tierlog/tier/internal/manifest"
	"github.com/tierlog/tierlog/tier/internal/prune"
)

// run is consecutive extents of one history.
type run []manifest.Extent

func (r run) history() *manifest.History {
	return &manifest.History{Start: r[0].Base, End: r[len(r)-1].End, Tree: manifest.Tree{Extents: r}}
}

func (r run) compressed() bool {
	return slices.ContainsFunc(r, func(e manifest.Extent) bool { return e.Compression != "" })
}

// like returns the fields that the run's replacements take from it.
func (r run) like() (e manifest.Extent) {
	for _, old := range r {
		e.ArchivedAt, e.Cleaned = max(e.ArchivedAt, old.ArchivedAt), e.Cleaned || old.Cleaned
	}
	e.MergedSince = r[0].MergedSince
	if len(r) > 1 {
		e.MergedSince = max(agesOf(r).oldest, 1)
	}
	return e
}

// replace rewrites a run, in every history that has it, and returns the new extents. With an
// eraser, the batches go through it. After an error that comes with extents, only deleting the old objects has failed.
func (j *job) replace(ctx context.Context, old run, erasing *eraser) (run, error) {
	h := old.history()
	b := builder{how: j.packing(old.compressed()), fence: j.head.Doc.Fence, like: old.like()}
	var whole []string
	extents, err := j.build(ctx, b, h.Start, h.Summary().Size, func(b *builder) (err error) {
		whole, err = j.copyRun(ctx, old, b, erasing)
		return err
	})
	if err == nil {
		err = erasing.flush(ctx)
	}
	if err == nil {
		err = j.commit(ctx, old, extents, b.fence, erasing)
	}
	if err != nil {
		return nil, err
	}
	j.conflicts = 0
	return extents, j.deleteReplaced(ctx, whole, extents)
}

// copyRun gives the builder what a reader gets of the run. It returns the objects of which that is every batch.
func (j *job) copyRun(ctx context.Context, old run, b *builder, erasing *eraser) (whole []string, _ error) {
	h := old.history()
	reader := j.fetcher.Pinned(j.p, h)
	aborted, err := reader.Aborted(ctx, h.Start, h.End)
	if err != nil {
		return nil, err
	}
	for _, e := range old {
		for _, txn := range e.Txns {
			b.txns.know(txn)
		}
	}
	for _, txn := range aborted {
		if !txn.InDoubt {
			b.txns.know(manifest.Txn{ProducerID: txn.ProducerID, First: txn.FirstOffset, Last: txn.LastOffset, Outcome: manifest.Aborted})
		}
	}
	cursor, err := reader.Read(ctx, h.Start)
	if err != nil {
		return nil, err
	}
	defer cursor.Close()
	var read int64 // of old[0]
	for {
		batch, err := cursor.Next(ctx)
		if err == io.EOF { //nolint:errorlint // A wrapped EOF is a broken connection.
			return whole, b.finish(ctx, h.End)
		} else if err != nil {
			return nil, err
		}
		for batch.BaseOffset() >= old[0].End {
			old, read = old[1:], 0
		}
		read += int64(len(batch))
		if read == old[0].Size {
			whole = append(whole, old[0].Object)
		}
		batch, err = erasing.apply(ctx, batch)
		if err == nil {
			err = b.add(ctx, batch)
		}
		if err != nil {
			return nil, err
		}
	}
}

// commit puts extents, whose names carry fence, in the place of old.
func (j *job) commit(ctx context.Context, old, extents run, fence int64, erasing *eraser) (err error) {
	j.head, err = j.p.Commit(ctx, j.head, func(m *manifest.Manifest, pages manifest.PageStore) error {
		named, err := j.named(ctx, m, extents[0].Base, extents[0].End)
		switch {
		case err != nil:
			return err
		case named[extents[0].Object]: // the reply to an earlier try was lost
			return archive.ErrUnchanged
		case m.Fence != fence:
			return errStale
		}
		outcome := errStale
		for _, h := range m.Histories() {
			replaced, err := h.Replace(ctx, pages, old, extents)
			if err != nil {
				return err
			} else if replaced {
				outcome = nil
			}
		}
		erasing.mark(m)
		return outcome
	})
	return err
}

// named returns the objects that any history has in the offsets [from, to).
func (j *job) named(ctx context.Context, m *manifest.Manifest, from, to int64) (map[string]bool, error) {
	names := map[string]bool{}
	for _, h := range m.Histories() {
		for e, err := range h.Walk(ctx, j.p, func(s manifest.Summary) bool { return s.Size > 0 && s.Overlaps(from, to) }) {
			if err != nil {
				return nil, err
			}
			names[e.Object] = true
		}
	}
	return names, nil
}

// deleteReplaced deletes the objects whose batches are all in extents, unless a history still has
// them. Any other is left to a collection, which has to read it to prove it a duplicate.
func (j *job) deleteReplaced(ctx context.Context, objects []string, extents run) error {
	h := extents.history()
	named, err := j.named(ctx, j.head.Doc, h.Start, h.End)
	if err != nil {
		return err
	}
	return prune.DeleteDuplicates(ctx, j.p, slices.DeleteFunc(objects, func(name string) bool { return named[name] }), extents)
}
