package repair

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/tier/internal/archive"
	"github.com/tierlog/tierlog/tier/internal/extent"
	"github.com/tierlog/tierlog/tier/internal/manifest"
)

// unindexed returns, by object, the pieces whose object has no sound index.
func unindexed(histories []*draft) map[*object][]*piece {
	pieces := map[*object][]*piece{}
	for _, d := range histories {
		for _, p := range d.pieces {
			if p.object != nil && !p.object.indexed {
				pieces[p.object] = append(pieces[p.object], p)
			}
		}
	}
	return pieces
}

// writeIndexes gives each object an index, and makes the pieces name it.
func (j *job) writeIndexes(ctx context.Context, histories []*draft, fence int64) error {
	pieces := unindexed(histories)
	var mu sync.Mutex // guards changed, and the sources of runs
	changed := map[*piece]bool{}
	err := archive.Each(ctx, parallelObjects, slices.Collect(maps.Keys(pieces)), func(ctx context.Context, _ int, o *object) error {
		stored, err := j.writeIndex(ctx, o, pieces[o], fence)
		mu.Lock()
		defer mu.Unlock()
		if err != nil {
			return o.suspectOn(err)
		}
		for _, p := range pieces[o] {
			e := stored.content.extent
			if p.Object != stored.name || p.IndexCRC != e.IndexCRC {
				e.Object = stored.name
				p.SetObject(e)
				changed[p] = true
			}
		}
		return nil
	})
	for _, d := range histories {
		d.changed = d.changed || slices.ContainsFunc(d.pieces, func(p *piece) bool { return changed[p] })
	}
	return err
}

// writeIndex returns the object that now has o's batches and an index: o itself, or a copy.
//
// An object that overlaps another is copied, because a pruner may be deleting it as a duplicate.
// That pruner deletes the index first, and its absence keeps a second pruner from deleting the other.
func (j *job) writeIndex(ctx context.Context, o *object, pieces []*piece, fence int64) (*object, error) {
	x, err := j.indexOf(ctx, o, pieces)
	if err != nil {
		return nil, err
	}
	if o.source != nil || o.overlapping {
		return j.copyOf(ctx, o, x, fence)
	}
	x, err = x.Packed(o.layout)
	if err != nil {
		return nil, err
	}
	found := j.p.MissingIndex(o.name)
	if o.hasIndex {
		found, err = j.p.InspectIndex(ctx, o.name)
	}
	o.hasIndex = true // even a write that fails may land
	if err == nil {
		err = found.Replace(ctx, x.Bytes())
	}
	if err == nil {
		o.indexed, o.indexCRC = true, x.Checksum()
		o.content.useStoredIndex(x)
	}
	return o, err
}

// indexOf returns the index that the object would have if it were raw. It lacks the aborted
// transactions that the manifest lists, in every history that has their marker.
func (j *job) indexOf(ctx context.Context, o *object, pieces []*piece) (*extent.Index, error) {
	if o.content.index == nil {
		s := j.newScanner(o)
		c, err := s.run(ctx, o.position, 0)
		if err == nil && c.extent.CRC != o.content.extent.CRC {
			err = s.damaged(-1, errors.New("it has changed since it was read"))
		}
		if err != nil {
			return nil, err
		}
		o.content.index = c.index
	}
	return o.content.index.WithoutAborted(func(aborted record.AbortedTxn) (omit bool) {
		for _, p := range pieces {
			if slices.ContainsFunc(p.Txns, func(txn manifest.Txn) bool {
				return txn.ProducerID == aborted.ProducerID && txn.Last == aborted.LastOffset
			}) {
				omit = true
			} else if p.Base <= aborted.LastOffset && aborted.LastOffset < p.End {
				return false
			}
		}
		return omit
	})
}

// copyOf stores o under a new name, compressed and encrypted as it is. The copy's indexCRC is that of x.
func (j *job) copyOf(ctx context.Context, o *object, x *extent.Index, fence int64) (*object, error) {
	o.content.index = nil
	if c := o.copied; c != nil && c.fence == fence && c.indexCRC == x.Checksum() {
		return c, nil
	}
	c := &object{name: manifest.ObjectName(o.base, fence, archive.Unique()), fence: fence, indexCRC: x.Checksum(), content: &content{}}
	c.content.extent.Object = c.name
	how := extent.Packing{Compression: o.layout.Compression()}
	if o.layout.KeyID() != "" {
		how.Key = j.store.Packing().Key
	}
	err := j.log(o).WithCopy(ctx, o.position, func(batches io.ReaderAt) error { return j.p.Upload(ctx, &c.content.extent, batches, x, how) })
	if err != nil {
		return nil, err
	}
	o.copied = c
	return c, nil
}

// writeManifest replaces the manifest by one with the given histories. Its fence is above that of
// every object, so no upload from before the repair can be committed.
func (j *job) writeManifest(ctx context.Context, m *manifest.Manifest, histories []*draft, fence int64) error {
	pages := savedPages{j.p.Pages(fence), fence, j.savedPages}
	m.Superseded = nil
	for i, d := range histories {
		if d.changed {
			extents := make([]manifest.Extent, len(d.pieces))
			for k, p := range d.pieces {
				extents[k] = p.Extent
			}
			tree, err := manifest.Build(ctx, pages, extents, i == 0)
			if err != nil {
				return err
			}
			d.History = manifest.History{Start: d.start, End: d.end, Epochs: d.epochs, Gaps: d.gaps, Open: d.open, Tree: tree}
		}
		if i == 0 {
			m.History = d.History
		} else {
			m.Superseded = append(m.Superseded, d.Superseded)
		}
	}
	// Readers ignore a lower sequence, and the one that was lost is not known.
	m.Sequence, m.Commit = max(m.Sequence+1, time.Now().UnixMilli()), archive.Unique()
	m.Floor, m.Fence = max(m.Floor, j.note.Floor), fence+1
	if _, to := j.inventory.erased.Latest(); to > 0 {
		// Writers must obey the notes at once. That the extents do is known only after finishErase.
		m.ErasedAt, m.ErasedTo = 1, max(m.ErasedTo, to)
	}
	data, err := m.Encode()
	if err != nil {
		return fmt.Errorf("refusing to write %s: %w", j.p.ManifestKey(), err)
	}
	return j.manifest.Replace(ctx, data)
}

// savedPages stores equal pages once. Histories then share them, and an attempt that
// follows a conflict is quick enough to get in between a busy writer's commits.
type savedPages struct {
	manifest.PageStore
	fence int64
	names map[pageContent]string
}

type pageContent struct {
	fence int64
	hash  [sha256.Size]byte
}

func (s savedPages) SavePage(ctx context.Context, base int64, data []byte) (string, error) {
	key := pageContent{s.fence, sha256.Sum256(data)}
	if name, saved := s.names[key]; saved {
		return name, nil
	}
	name, err := s.PageStore.SavePage(ctx, base, data)
	if err == nil {
		s.names[key] = name
	}
	return name, err
}
