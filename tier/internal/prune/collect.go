package prune

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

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

// Collect deletes the partition's objects that no manifest names, unless they may be the only copy
// of a record, and aborts its abandoned uploads. ends is Result.Ends, or nil.
//
// A writer may be about to commit such an object, so Collect first raises the fence, which makes
// that commit fail. While a writer seems to be active, Collect leaves the fence alone, and keeps
// the objects that could still be committed.
func Collect(ctx context.Context, p archive.Partition, head archive.Head, ends map[string]int64, dryRun bool) (Collected, error) {
	listing, err := orphan.List(ctx, p, head, true)
	if err != nil {
		return Collected{}, err
	}
	// An object that cannot be read now is kept, and the others are still collected.
	logs, readErr := listing.CheckLogs(ctx, ends)
	c := &collector{p: p, logs: logs}
	for _, o := range listing.Orphans {
		if o.Kind == orphan.Log && logs[o.Name].OnlyCopy() && !listing.UnderLease(o) {
			c.done.KeptObjects++
			c.done.KeptBytes += o.Size
		}
	}
	uploading := listing.Uploading() // ask before garbage filters the list
	listing.Orphans = c.garbage(listing.Orphans)
	if !uploading && !dryRun {
		if err := raiseFence(ctx, p, listing); err != nil {
			return c.done, err
		}
	}
	// A dry run counts what raising the fence would have freed.
	if uploading || !dryRun {
		listing.Orphans = slices.DeleteFunc(listing.Orphans, listing.Committable)
	}
	if dryRun {
		for _, o := range listing.Orphans {
			c.count(o)
		}
		return c.done, readErr
	}
	if err := WriteNote(ctx, p, listing, head.Doc.Note().Join(listing.Head.Doc.Note())); err != nil {
		return c.done, err
	}
	err = c.removeAll(ctx, listing.Orphans)
	return c.done, cmp.Or(err, readErr)
}

// WriteNote records what was pruned, before any of it is deleted, and deletes the notes that say less.
//
// It then reads the manifest again. If that is lost later, a repair will list the note. If it was
// lost earlier, a repair may have missed the note and named the pruned objects, so they must stay.
func WriteNote(ctx context.Context, p archive.Partition, listing *orphan.Listing, note manifest.Note) error {
	if note == (manifest.Note{}) || slices.ContainsFunc(listing.Notes, func(n manifest.Note) bool { return n.Includes(note) }) {
		return nil
	}
	if err := p.WriteNote(ctx, note); err != nil {
		return fmt.Errorf("recording what was pruned: %w", err)
	}
	head, err := p.Require(ctx, listing.Head)
	if err != nil {
		return err
	}
	if !head.Doc.Note().Includes(note) {
		return archive.Damaged(p.ManifestKey(), errors.New("it went back to a version from before this prune"))
	}
	for _, old := range listing.Notes {
		if note.Includes(old) {
			err = cmp.Or(err, p.Bucket().Delete(ctx, p.NoteKey(old)))
		}
	}
	return err
}

// raiseFence makes the listing's orphans impossible to commit, unless a writer has taken or
// renewed a lease since the listing.
func raiseFence(ctx context.Context, p archive.Partition, listing *orphan.Listing) error {
	var fence int64
	for _, o := range listing.Orphans {
		if listing.Committable(o) {
			fence = max(fence, o.Fence+1)
		}
	}
	if fence == 0 {
		return nil
	}
	lease := listing.Head.Doc.Lease
	head, err := p.Commit(ctx, listing.Head, func(m *manifest.Manifest, _ manifest.PageStore) error {
		if m.Fence >= fence || m.Lease != nil && (lease == nil || *m.Lease != *lease) {
			return archive.ErrUnchanged
		}
		m.Fence = fence
		return nil
	})
	if err != nil {
		return err
	}
	return listing.Update(ctx, head)
}

// collector is the state of one collection.
type collector struct {
	p    archive.Partition
	logs map[string]orphan.Redundancy

	mu   sync.Mutex
	done Collected
}

// garbage returns the orphans that may be deleted. A .log that is not redundant stays, with its
// index. While there is such a .log, pages stay too, so that an operator can undo a rollback of
// the manifest.
func (c *collector) garbage(orphans []orphan.Orphan) []orphan.Orphan {
	kept := map[string]bool{}
	for _, o := range orphans {
		if o.Kind == orphan.Log && !c.logs[o.Name].Redundant {
			kept[o.Name] = true
		}
	}
	return slices.DeleteFunc(orphans, func(o orphan.Orphan) bool {
		return kept[o.Name] && (o.Kind == orphan.Log || o.Kind == orphan.Index) || len(kept) > 0 && o.Kind == orphan.Page
	})
}

// removeAll works in four steps. Uploads are aborted before the markers that point to them are
// deleted. A duplicate's index goes before its .log, as copiesPresent requires. Any other index
// goes after its .log, since a later collection would have to read all of a .log without one.
func (c *collector) removeAll(ctx context.Context, garbage []orphan.Orphan) error {
	const uploads, duplicateIndexes, logs, rest = 0, 1, 2, 3
	var steps [rest + 1][]orphan.Orphan
	for _, o := range garbage {
		step := rest
		switch {
		case o.Kind == orphan.Upload:
			step = uploads
		case o.Kind == orphan.Index && len(c.logs[o.Name].Copies) > 0:
			step = duplicateIndexes
		case o.Kind == orphan.Log:
			step = logs
		}
		steps[step] = append(steps[step], o)
	}
	for _, step := range steps {
		err := archive.Each(ctx, parallelDeletes, step, func(ctx context.Context, _ int, o orphan.Orphan) error { return c.remove(ctx, o) })
		if err != nil {
			return err
		}
	}
	return nil
}

func (c *collector) remove(ctx context.Context, o orphan.Orphan) error {
	if o.Kind == orphan.Log {
		if present, err := copiesPresent(ctx, c.p, c.logs[o.Name].Copies); err != nil || !present {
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

// copiesPresent checks, after a duplicate's index was deleted, that its copies still exist. After
// a rollback of the manifest, two collectors may each take the other's copy for the duplicate. At
// least one then finds an index missing here, and keeps its .log.
func copiesPresent(ctx context.Context, p archive.Partition, copies []manifest.Extent) (bool, error) {
	for _, e := range copies {
		if e.Object == "" {
			continue
		}
		for _, key := range []string{p.IndexKey(e.Object), p.LogKey(e.Object)} {
			object, err := p.Bucket().Get(ctx, key, bucket.GetOptions{Length: 1})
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

// DeleteDuplicates deletes the objects that a commit has just replaced by copies, in the same order as a collection.
func DeleteDuplicates(ctx context.Context, p archive.Partition, objects []string, copies []manifest.Extent) error {
	deleteAll := func(key func(string) string) error {
		return archive.Each(ctx, parallelDeletes, objects, func(ctx context.Context, _ int, name string) error { return p.Bucket().Delete(ctx, key(name)) })
	}
	if err := deleteAll(p.IndexKey); err != nil {
		return err
	}
	if present, err := copiesPresent(ctx, p, copies); err != nil || !present {
		return err
	}
	return deleteAll(p.LogKey)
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
