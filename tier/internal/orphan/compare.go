package orphan

import (
	"bytes"
	"context"
	"iter"
	"reflect"
	"slices"

	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/tier/internal/archive"
	"github.com/tierlog/tierlog/tier/internal/erased"
	"github.com/tierlog/tierlog/tier/internal/extent"
	"github.com/tierlog/tierlog/tier/internal/manifest"
)

// compare looks for each batch of a .log, from the floor on and without what was erased, in the manifest's histories. It
// compares the records, since offsets and epochs are not enough: compaction may have removed
// records from the named copy, and two copies of a log directory may share an epoch.
func (l *Listing) compare(ctx context.Context, o Orphan, log extent.Object, x *extent.Index) (Redundancy, error) {
	var cursors []*historyCursor
	for _, h := range l.Head.Doc.Histories() {
		c := &historyCursor{p: l.p, history: h}
		defer c.close()
		cursors = append(cursors, c)
	}
	first := max(o.Base, l.Head.Doc.Floor)
	var position, next int64
	if x != nil {
		position = x.Entry(x.FindOffset(first)).Position
	}
	var copies []manifest.Extent
	notes := erased.NewFilter(l.p, l.Erased)
	for batch, err := range log.Batches(ctx, x, position) {
		// A batch's own CRC does not cover its offset, so check the order.
		if err != nil || batch.BaseOffset() < next || batch.NextOffset() <= o.Base {
			return Redundancy{}, err
		}
		next = batch.NextOffset()
		left, err := notes.Apply(ctx, batch)
		if err != nil {
			return Redundancy{}, err
		}
		if next <= first || left.Batch.Count() == 0 {
			continue
		}
		extent, found, err := findCopy(ctx, cursors, left.Batch, max(first, batch.BaseOffset()))
		if err != nil || !found {
			return Redundancy{}, err
		}
		if !slices.ContainsFunc(copies, func(e manifest.Extent) bool { return e.Object == extent.Object }) {
			copies = append(copies, extent)
		}
	}
	return Redundancy{Redundant: true, Copies: copies}, nil
}

// findCopy returns an extent that has the records of batch from offset on.
func findCopy(ctx context.Context, cursors []*historyCursor, batch record.Batch, offset int64) (manifest.Extent, bool, error) {
	for _, c := range cursors {
		if !c.history.Covers(offset) {
			continue
		}
		if err := c.seek(ctx, offset); err != nil {
			return manifest.Extent{}, false, err
		}
		if c.at.batch != nil && Contains(c.at.batch, batch, offset) {
			return c.at.extent, true, nil
		}
	}
	return manifest.Extent{}, false, nil
}

// Contains says whether named has every record that orphan has from offset on.
// The two may be one batch, before and after compaction.
func Contains(named, orphan record.Batch, offset int64) bool {
	if bytes.Equal(named, orphan) {
		return true
	}
	if named.LeaderEpoch() != orphan.LeaderEpoch() || named.ProducerID() != orphan.ProducerID() || named.Control() != orphan.Control() {
		return false
	}
	nextNamed, stop := iter.Pull2(named.Records())
	defer stop()
	for want, err := range orphan.Records() {
		if err != nil {
			return false
		}
		for found := want.Offset < offset; !found; {
			got, err, more := nextNamed()
			if !more || err != nil {
				return false
			}
			found = reflect.DeepEqual(got, want)
		}
	}
	return true
}

// historyCursor moves forward through the batches of a history. It uses no cache, so a batch that
// it finds is in the store now.
type historyCursor struct {
	p       archive.Partition
	history *manifest.History
	// at has no batch at the end of the history.
	at   namedBatch
	next func() (namedBatch, error, bool)
	stop func()
}

type namedBatch struct {
	extent manifest.Extent
	batch  record.Batch
}

// seek moves to the first readable batch that ends after offset.
func (c *historyCursor) seek(ctx context.Context, offset int64) (err error) {
	if c.next == nil {
		c.next, c.stop = iter.Pull2(c.batches(ctx, offset))
	}
	for more := true; more && err == nil && (c.at.batch == nil || c.at.batch.NextOffset() <= offset); {
		c.at, err, more = c.next()
	}
	if unreadable(err) {
		return nil // a missing or damaged object is no copy
	}
	return err
}

func (c *historyCursor) close() {
	if c.stop != nil {
		c.stop()
	}
}

func (c *historyCursor) batches(ctx context.Context, from int64) iter.Seq2[namedBatch, error] {
	return func(yield func(namedBatch, error) bool) {
		for e, err := range c.history.Walk(ctx, c.p, func(s manifest.Summary) bool { return s.End > from && s.Size > 0 }) {
			var x *extent.Index
			if err == nil {
				x, err = c.p.LoadIndex(ctx, e)
			}
			if err != nil {
				yield(namedBatch{}, err)
				return
			}
			for batch, err := range c.p.Log(e).Batches(ctx, x, x.Entry(x.FindOffset(max(from, e.Base))).Position) {
				if err == nil && batch.BaseOffset() >= e.End {
					break // an election cut the extent here
				}
				if !yield(namedBatch{e, batch}, err) || err != nil {
					return
				}
			}
		}
	}
}
