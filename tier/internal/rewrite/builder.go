package rewrite

import (
	"bytes"
	"cmp"
	"context"
	"slices"

	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/tier/internal/archive"
	"github.com/tierlog/tierlog/tier/internal/extent"
	"github.com/tierlog/tierlog/tier/internal/manifest"
)

// builder uploads consecutive batches as extents of at most the target size.
type builder struct {
	*job
	how   extent.Packing
	fence int64
	// like has the fields that all the extents share.
	like manifest.Extent
	txns txnSorter

	// next is the extent that batches and index are for. It ends with the last batch that was added.
	next    manifest.Extent
	batches []byte
	index   extent.Writer
	done    []manifest.Extent
}

// build calls fill with a builder that begins at offset base, once there is memory for size bytes of batches.
func (j *job) build(ctx context.Context, b builder, base, size int64, fill func(*builder) error) ([]manifest.Extent, error) {
	size = min(size, j.opts.TargetSize)
	if j.memory.Acquire(ctx, min(size, builderBytes)) != nil {
		return nil, context.Cause(ctx)
	}
	defer j.memory.Release(min(size, builderBytes))
	b.job, b.batches, b.txns.all.Archived = j, make([]byte, 0, size), true
	b.begin(base)
	err := fill(&b)
	return b.done, err
}

func (b *builder) begin(base int64) {
	b.next, b.batches, b.index = b.like, b.batches[:0], extent.Writer{}
	b.next.Base, b.next.End, b.next.MinTimestamp, b.next.MaxTimestamp = base, base, record.NoTimestamp, record.NoTimestamp
	b.txns.inExtent = record.TxnTracker{Archived: true}
}

func (b *builder) add(ctx context.Context, batch record.Batch) error {
	if len(b.batches) > 0 && int64(len(b.batches)+len(batch)) > b.opts.TargetSize {
		if err := b.upload(ctx, b.next.End, false); err != nil {
			return err
		}
	}
	aborted, err := b.txns.apply(batch)
	if err != nil {
		return err
	}
	if aborted != nil {
		b.index.Abort(aborted.ProducerID, aborted.First, aborted.Last)
	}
	b.index.Add(batch)
	b.batches, b.next.End = append(b.batches, batch...), batch.NextOffset()
	return nil
}

// finish uploads the last extent, which ends at offset end.
func (b *builder) finish(ctx context.Context, end int64) error { return b.upload(ctx, end, true) }

func (b *builder) upload(ctx context.Context, end int64, last bool) error {
	e := b.next
	e.End, e.Txns = end, b.txns.take(end, last)
	if len(b.batches) > 0 {
		x, err := b.index.Finish(&e)
		if err != nil {
			return err
		}
		e.Object = manifest.ObjectName(e.Base, b.fence, archive.Unique())
		if err := b.p.Upload(ctx, &e, bytes.NewReader(b.batches), x, b.how); err != nil {
			return err
		}
	}
	b.done = append(b.done, e)
	b.begin(end)
	return nil
}

// txnSorter decides where each finished transaction is recorded, now that the extents have other bounds.
// One that a new extent's own batches show exactly goes in its index if it was aborted, and nowhere if it
// was committed. Any other goes in the manifest, as the old extents knew it.
type txnSorter struct {
	// known are the transactions that the manifest may have to list, by their end.
	known map[txnEnd]manifest.Txn
	// all follows every batch, and inExtent those of the extent that is being built.
	all, inExtent record.TxnTracker
}

type txnEnd struct{ producerID, last int64 }

// know adds a transaction. After a gap was filled one may be known twice, and the earlier start is right.
func (s *txnSorter) know(txn manifest.Txn) {
	if s.known == nil {
		s.known = map[txnEnd]manifest.Txn{}
	}
	end := txnEnd{txn.ProducerID, txn.Last}
	if old, found := s.known[end]; !found || txn.First < old.First {
		s.known[end] = txn
	}
}

// apply takes the next batch, and returns the transaction to list in the index, or nil.
func (s *txnSorter) apply(batch record.Batch) (*manifest.Txn, error) {
	ended, err := s.all.Apply(batch)
	inside, _ := s.inExtent.Apply(batch) // it fails just as the other does
	if ended == nil {
		return nil, err
	}
	txnOf := func(t *record.Txn) manifest.Txn {
		return manifest.Txn{ProducerID: t.ProducerID, First: t.FirstOffset, Last: batch.LastOffset(), Outcome: manifest.OutcomeOf(t.Outcome)}
	}
	end := txnEnd{ended.ProducerID, batch.LastOffset()}
	if _, found := s.known[end]; !found {
		s.know(txnOf(ended))
	}
	txn := s.known[end]
	if inside == nil || txnOf(inside) != txn || txn.Outcome == manifest.InDoubt {
		return nil, nil
	}
	delete(s.known, end)
	if txn.Outcome == manifest.Committed {
		return nil, nil
	}
	return &txn, nil
}

// take returns the transactions that the manifest lists with an extent that ends at end. The last extent gets all that are left.
func (s *txnSorter) take(end int64, last bool) (txns []manifest.Txn) {
	for key, txn := range s.known {
		if last || txn.Last < end {
			txns = append(txns, txn)
			delete(s.known, key)
		}
	}
	slices.SortFunc(txns, func(a, b manifest.Txn) int {
		return cmp.Or(cmp.Compare(a.Last, b.Last), cmp.Compare(a.ProducerID, b.ProducerID))
	})
	return txns
}
