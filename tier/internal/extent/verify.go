package extent

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"

	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/tier/internal/bucketio"
	"github.com/tierlog/tierlog/tier/internal/manifest"
)

var (
	errChecksum = errors.New("its checksum is not the manifest's")
	errNoBlock  = errors.New("the next block has not arrived")
)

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
	var seen batchesSeen
	for b, err := range o.Batches(ctx, x, 0) {
		if err == nil {
			err = seen.add(o, e, b)
		}
		if err != nil {
			return err
		}
		visit(b)
	}
	return seen.compare(o, e, x)
}

// batchesSeen makes the index of consecutive batches again.
type batchesSeen struct {
	Writer
	// next is the offset after the last batch.
	next int64
}

func (s *batchesSeen) add(o Object, e manifest.Extent, b record.Batch) error {
	if err := s.checkFollows(o, e, b.BaseOffset()); err != nil {
		return err
	}
	s.next = b.NextOffset()
	s.Add(b)
	return nil
}

func (s *batchesSeen) checkFollows(o Object, e manifest.Extent, base int64) error {
	if base < s.next || !e.Cleaned && base > max(s.next, e.Base) {
		return o.damaged(s.size, fmt.Errorf("offset %d is out of order", base))
	}
	return nil
}

// compare is for when the whole object has been seen.
func (s *batchesSeen) compare(o Object, e manifest.Extent, x *Index) error {
	if x != nil {
		s.aborted = x.aborted
	}
	var got manifest.Extent
	built, err := s.Finish(&got)
	if err == nil {
		built, err = built.Packed(o.Layout)
	}
	if err == nil {
		built.Describe(&got)
	}
	switch {
	case err != nil || got.Size != e.Size || got.CRC != e.CRC:
		return o.damaged(-1, errChecksum)
	case s.next < e.End && !e.Cleaned, got.Records != e.Records, got.MaxTimestamp != e.MaxTimestamp:
		return o.damaged(-1, errors.New("its offsets, records or timestamps are not those in the manifest"))
	case x != nil && got.IndexCRC != x.Checksum():
		return o.damaged(-1, errors.New("its batches are not where the index says"))
	}
	return nil
}

// Part is consecutive index runs, which can be verified beside the other parts of their object.
//
// That proves all that Verify does, with one checksum of each byte and without a read-ahead buffer. But it
// cannot tell where the damage is, or whether the network caused it: after record.ErrCorrupt, ask Verify.
type Part struct {
	// LargestRun bounds the batch that VerifyPart has in memory.
	LargestRun int64

	// from and to are numbers of entries.
	from, to int
	seen     batchesSeen
}

// Parts divides the index's runs into parts of at least size bytes, but for the last.
func (x *Index) Parts(size int64) (parts []*Part) {
	var begin int64
	for i := range x.Len() {
		from, to := x.Run(i)
		if i == 0 || from-begin >= size {
			parts, begin = append(parts, &Part{from: i}), from
		}
		last := parts[len(parts)-1]
		last.to, last.LargestRun = i+1, max(last.LargestRun, to-from)
	}
	return parts
}

// VerifyPart reads a part in one GET, and passes each batch to visit. A packed object must come from OpenAs.
func (o Object) VerifyPart(ctx context.Context, e manifest.Extent, x *Index, part *Part, visit func(record.Batch)) error {
	begin, _ := x.Run(part.from)
	_, end := x.Run(part.to - 1)
	// It begins with what the index claims of the batches before it, which their own parts prove.
	if part.from > 0 {
		part.seen = batchesSeen{Writer{size: begin, entries: []Entry{x.Entry(part.from - 1)}}, x.Entry(part.from).Offset}
	}
	// All blocks share one buffer, which therefore stays in the CPU's cache.
	first, buffer := BlockAt(begin), make([]byte, o.Span(0, 1))
	blocks := make([][]byte, BlockAt(end-1)+1-first)
	for i := range blocks {
		blocks[i] = buffer[:o.Span(first+i, first+i+1)]
	}
	var f Framer
	f.Reset(o, begin)
	run := part.from
	_, err := o.Stream(ctx, first, blocks, func() (*Index, error) { return nil, nil }, func(i int) error {
		arrived := func(position int64) ([][]byte, error) {
			if BlockAt(position) != first+i {
				return nil, errNoBlock
			}
			return blocks[i : i+1], nil
		}
		for run < part.to {
			_, f.object.Size = x.Run(run) // a length that is not yet checked must not size a buffer
			batch, err := f.nextChecked(arrived)
			if err == nil {
				err = part.seen.add(o, e, batch)
			}
			if errors.Is(err, errNoBlock) {
				break
			} else if err != nil {
				return err
			}
			visit(batch)
			if f.Done() {
				run++
			}
		}
		return nil
	})
	return err
}

// JoinParts checks that all the parts of x, each of which has passed VerifyPart, are together what e and x describe.
func (o Object) JoinParts(e manifest.Extent, x *Index, parts []*Part) error {
	whole := parts[0].seen
	for _, part := range parts[1:] {
		if err := whole.checkFollows(o, e, x.Entry(part.from).Offset); err != nil {
			return err
		}
		rest := part.seen
		// Each has the checksum of its own share of the block in which they meet.
		shared := min(blockStart(BlockAt(whole.size)+1), rest.size) - whole.size
		if len(rest.blocks) == 0 {
			rest.block = bucketio.JoinCRC32C(whole.block, rest.block, shared)
		} else {
			binary.BigEndian.PutUint32(rest.blocks, bucketio.JoinCRC32C(whole.block, binary.BigEndian.Uint32(rest.blocks), shared))
		}
		rest.blocks, rest.entries = append(whole.blocks, rest.blocks...), append(whole.entries, rest.entries[1:]...)
		rest.records += whole.records
		whole = rest
	}
	return whole.compare(o, e, x)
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
