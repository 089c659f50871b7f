package rewrite

import (
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/tierlog/tierlog/tier/internal/archive"
	"github.com/tierlog/tierlog/tier/internal/erased"
	"github.com/tierlog/tierlog/tier/internal/manifest"
	"github.com/tierlog/tierlog/tier/internal/orphan"
	"github.com/tierlog/tierlog/tier/internal/prune"
)

// maxRounds bounds how often an erase looks at a partition that others keep rewriting.
const maxRounds = 40

// Erased is what an erase did to one partition; see tier.ErasedPartition.
type Erased struct {
	Records, Extents, Unnamed int64
	DeletedKept               []string
	BytesRead                 int64
	End                       int64
	Gaps                      []manifest.Gap
}

// Erase removes the records whose key hasKey accepts from all of a partition's objects, and with
// them the pruned ones, and those that an earlier erase has noted. hasKey is called concurrently.
// Objects that cannot be read are left, and named in the error.
func (r *Rewriter) Erase(ctx context.Context, id archive.ID, hasKey func([]byte) bool) (Erased, error) {
	j := r.newEraseJob(id, hasKey)
	err := j.run(ctx)
	if err == nil {
		err = j.eraseKept(ctx)
	}
	if err == nil && !r.opts.DryRun {
		_, err = prune.Collect(ctx, j.p, j.head, nil, false)
	}
	return j.done, errors.Join(append(j.readErrs, err)...)
}

// Finish removes the records that a partition's notes list, after an erase was interrupted or undone.
// It reads only the objects that may have one.
func (r *Rewriter) Finish(ctx context.Context, id archive.ID) (Erased, error) {
	j := r.newEraseJob(id, nil)
	err := j.run(ctx)
	return j.done, errors.Join(append(j.readErrs, err)...)
}

// eraseJob works in rounds. Each lists the partition, searches the objects that are new to it, and
// rewrites those with a match. It ends with a round that finds none, so a repack or a repair that
// moves the records meanwhile only adds a round.
type eraseJob struct {
	job
	hasKey func([]byte) bool
	notes  archive.EraseNotes
	// collected says that the unnamed objects have had their chance to be deleted as duplicates.
	collected bool
	// searchedAll says that a round has searched every object that it listed.
	searchedAll bool

	mu   sync.Mutex
	done Erased
	// furthest is the end of the objects that were searched until searchedAll.
	furthest int64
	// matches says of each object that was searched or written whether it has a record to remove.
	matches  map[string]bool
	readErrs []error
}

func (r *Rewriter) newEraseJob(id archive.ID, hasKey func([]byte) bool) *eraseJob {
	return &eraseJob{job: job{Rewriter: r, p: r.store.Partition(id)}, hasKey: hasKey, matches: map[string]bool{}}
}

func (j *eraseJob) newFilter() *erased.Filter {
	f := erased.NewFilter(j.p, j.notes)
	if j.hasKey != nil {
		f.HasKey, f.Floor = j.hasKey, j.head.Doc.Floor
	}
	return f
}

func (j *eraseJob) newEraser() *eraser {
	e := &eraser{p: j.p, filter: j.newFilter(), notes: &j.notes, noted: &j.done.Records}
	e.earlierAt, _ = j.notes.Latest()
	if j.head.Doc != nil {
		e.next.At = j.head.Doc.ErasedAt + 1 // so that a slow clock cannot make the note look obeyed
	}
	return e
}

func (j *eraseJob) run(ctx context.Context) error {
	for range maxRounds {
		listing, err := orphan.List(ctx, j.p, j.head, false)
		if err != nil {
			return err
		}
		planned := listing.Head
		if finished, err := j.round(ctx, listing); finished {
			return err
		} else if err := j.replan(ctx, planned, err); err != nil {
			return err
		}
	}
	return errStale
}

func (j *eraseJob) round(ctx context.Context, listing *orphan.Listing) (finished bool, _ error) {
	j.head, j.notes = listing.Head, listing.Erased
	if !j.searchedAll {
		j.done.End = j.head.Doc.End
	}
	j.done.Gaps = j.head.Doc.Gaps
	named, err := j.namedExtents(ctx)
	if err != nil {
		return false, err
	}
	unnamed := slices.DeleteFunc(listing.Orphans, func(o orphan.Orphan) bool { return o.Kind != orphan.Log })
	if err := j.searchAll(ctx, named, unnamed); err != nil {
		return false, err
	}
	j.searchedAll = true
	named = slices.DeleteFunc(named, func(e manifest.Extent) bool { return !j.matches[e.Object] })
	unnamed = slices.DeleteFunc(unnamed, func(o orphan.Orphan) bool { return !j.matches[o.Name] })
	if j.opts.DryRun {
		j.done.Extents, j.done.Unnamed = int64(len(named)), int64(len(unnamed))
		return true, nil
	}
	// Pruned records go too, and a prune may have stopped before its note.
	if err := prune.WriteNote(ctx, j.p, listing, j.head.Doc.Note()); err != nil {
		return false, err
	}
	switch {
	case len(named) > 0:
		return false, j.replaceAll(ctx, named)
	case len(unnamed) > 0:
		return false, j.removeUnnamed(ctx, unnamed)
	}
	return true, j.markObeyed(ctx)
}

// namedExtents returns the extents of all histories, each once.
func (j *eraseJob) namedExtents(ctx context.Context) (all []manifest.Extent, _ error) {
	seen := map[string][]manifest.Extent{}
	for _, h := range j.head.Doc.Histories() {
		for e, err := range h.Walk(ctx, j.p, func(s manifest.Summary) bool { return s.Size > 0 }) {
			if err != nil {
				return nil, err
			}
			if !slices.ContainsFunc(seen[e.Object], e.Equal) {
				all, seen[e.Object] = append(all, e), append(seen[e.Object], e)
			}
		}
	}
	return all, nil
}

func (j *eraseJob) replaceAll(ctx context.Context, extents []manifest.Extent) error {
	for _, e := range extents {
		made, err := j.replace(ctx, run{e}, j.newEraser())
		for _, clean := range made {
			j.matches[clean.Object] = false
		}
		if made != nil {
			j.done.Extents++
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// markObeyed records that the manifest obeys every note, unless an object could not be read.
func (j *eraseJob) markObeyed(ctx context.Context) (err error) {
	at, to := j.notes.Latest()
	j.head, err = j.p.Commit(ctx, j.head, func(m *manifest.Manifest, _ manifest.PageStore) error {
		if m.ErasedAt >= at && m.ErasedTo >= to || len(j.readErrs) > 0 {
			return archive.ErrUnchanged
		}
		m.NoteErasure(at, to)
		return nil
	})
	return err
}
