package extent

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"iter"
	"slices"

	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/tier/internal/manifest"
)

// scanBlocks is how many blocks a scan asks for in one GET.
const scanBlocks = 16

var errChecksum = errors.New("its checksum is not the manifest's")

// Batches yields the batches from a byte position on, each valid until the next. It
// checks each batch's own CRC, and each block against x. x may be nil unless the object is
// packed and has no Layout.
func (o Object) Batches(ctx context.Context, x *Index, position int64) iter.Seq2[record.Batch, error] {
	return func(yield func(record.Batch, error) bool) {
		var f Framer
		f.Reset(o, position)
		reads := readAhead{o: o, x: x}
		defer reads.close()
		for !f.Done() {
			at := f.position
			batch, err := f.Next(func(wanted int64) ([][]byte, error) { return reads.next(ctx, BlockAt(wanted)) })
			if err == nil {
				if _, damage := record.ParseBatch(batch); damage != nil {
					batch, err = nil, o.damaged(at, damage)
				}
			}
			if !yield(batch, err) || err != nil {
				return
			}
		}
	}
}

// Requests counts the GETs of a whole scan.
func (o Object) Requests() int { return (o.Blocks() + scanBlocks - 1) / scanBlocks }

func (o Object) scanBuffer() []byte { return make([]byte, o.Span(0, scanBlocks)) }

// readInto reads up to scanBlocks blocks into a scanBuffer. It stops before a damaged one, unless that is the first.
func (o Object) readInto(ctx context.Context, x *Index, first int, buffer []byte) ([][]byte, error) {
	blocks := slices.Collect(slices.Chunk(buffer[:o.Span(first, first+scanBlocks)], BlockSize))
	good, err := o.Stream(ctx, first, blocks, func() (*Index, error) { return x, nil }, func(int) {})
	if good > 0 && errors.Is(err, record.ErrCorrupt) {
		err = nil
	}
	return blocks[:good], err
}

// Verify reads every byte, passes each batch to visit, and checks that the batches
// are the ones that e and x describe. x is nil if the index is damaged.
func (o Object) Verify(ctx context.Context, e manifest.Extent, x *Index, visit func(record.Batch)) (err error) {
	switch {
	case o.packed:
		o, err = o.OpenAs(ctx, e)
	case x == nil: // a batch's length must be checked before it sets the size of a buffer
		err = o.checkWhole(ctx, e.CRC)
	}
	if err != nil {
		return err
	}
	var w Writer
	var next int64
	for b, err := range o.Batches(ctx, x, 0) {
		if err != nil {
			return err
		}
		if b.BaseOffset() < next || !e.Cleaned && b.BaseOffset() > max(next, e.Base) {
			return o.damaged(w.Size(), fmt.Errorf("offset %d is out of order", b.BaseOffset()))
		}
		next = b.NextOffset()
		w.Add(b)
		visit(b)
	}
	if x != nil {
		w.aborted = x.aborted
	}
	var got manifest.Extent
	built, err := w.Finish(&got)
	if err == nil {
		built, err = built.Packed(o.Layout)
	}
	if err == nil {
		built.Describe(&got)
	}
	switch {
	case err != nil || got.Size != e.Size || got.CRC != e.CRC:
		return o.damaged(-1, errChecksum)
	case next < e.End && !e.Cleaned, got.Records != e.Records, got.MaxTimestamp != e.MaxTimestamp:
		return o.damaged(-1, errors.New("its offsets, records or timestamps are not those in the manifest"))
	case x != nil && got.IndexCRC != x.Checksum():
		return o.damaged(-1, errors.New("its batches are not where the index says"))
	}
	return nil
}

// OpenAs is Open for a packed object, whose header must be the one that e names.
func (o Object) OpenAs(ctx context.Context, e manifest.Extent) (Object, error) {
	o, err := o.Open(ctx)
	if err == nil && (o.Layout == nil || o.Layout.checksum() != e.CRC) {
		err = o.damaged(0, errors.New("its header is not the one that was archived"))
	}
	return o, err
}

// checkWhole compares a raw object with its checksum. After a mismatch it reads
// the object once more, since the network may have damaged it.
func (o Object) checkWhole(ctx context.Context, want uint32) error {
	buffer := o.scanBuffer()
	for range 2 {
		var sum uint32
		for first := 0; first < o.Blocks(); first += scanBlocks {
			if _, err := o.readInto(ctx, nil, first, buffer); err != nil {
				return err
			}
			sum = crc32.Update(sum, crc32.MakeTable(crc32.Castagnoli), buffer[:o.Span(first, first+scanBlocks)])
		}
		if sum == want {
			return nil
		}
	}
	return o.damaged(-1, errChecksum)
}

// VerifyIndex is a stricter ParseIndexOf. It compares e's checksum first, so that a
// damaged version field is not mistaken for a newer format.
func VerifyIndex(e manifest.Extent, data []byte) (*Index, error) {
	if manifest.Checksum(data[:max(len(data)-crcSize, 0)]) != e.IndexCRC {
		return nil, errChecksum
	}
	x, err := ParseIndexOf(e, data)
	if err == nil && len(x.aborted) != e.Aborts*abortedSize {
		return nil, errors.New("its number of aborted transactions is not the manifest's")
	}
	return x, err
}
