package rewrite

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/tier/bucket"
	"github.com/tierlog/tierlog/tier/internal/archive"
	"github.com/tierlog/tierlog/tier/internal/erased"
	"github.com/tierlog/tierlog/tier/internal/extent"
	"github.com/tierlog/tierlog/tier/internal/keyring"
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
		} else if err := j.recover(ctx, planned, err); err != nil {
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
			j.matches[name], j.readErrs = false, append(j.readErrs, fmt.Errorf("nothing was erased from %s: %w", j.p.LogKey(name), err))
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

// eraseKept deletes each .log that a repair has set aside, unless it can be read whole and has no
// match. Its sound batches are in the archive already.
func (j *eraseJob) eraseKept(ctx context.Context) error {
	logs, err := j.p.KeptLogs(ctx)
	for _, log := range logs {
		found, err := j.search(ctx, func(ctx context.Context) (extent.Object, *extent.Index, error) {
			opened, err := log.Open(ctx)
			return opened, nil, err
		})
		unreadable := errors.Is(err, record.ErrCorrupt) || errors.Is(err, record.ErrTooLarge)
		if errors.Is(err, bucket.ErrNotFound) || err == nil && !found.match {
			continue
		}
		if (err == nil || unreadable) && !j.opts.DryRun {
			err = j.p.Bucket().Delete(ctx, log.Key)
		} else if unreadable {
			err = nil
		}
		if err != nil {
			return err
		}
		j.done.DeletedKept = append(j.done.DeletedKept, log.Key)
	}
	return err
}
