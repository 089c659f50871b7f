package extent

import (
	"context"
	"errors"
	"iter"
	"slices"

	"github.com/tierlog/tierlog/engine/record"
)

// scanBlocks is how many blocks a scan asks for in one GET.
const scanBlocks = 16

// Batches yields the batches from a byte position on, each valid until the next. It
// checks each batch's own CRC, and each block against x. x may be nil unless the object is
// packed and has no Layout.
func (o Object) Batches(ctx context.Context, x *Index, position int64) iter.Seq2[record.Batch, error] {
	return func(yield func(record.Batch, error) bool) {
		var f Framer
		f.Reset(o, position)
		buffer := o.scanBuffer()
		for !f.Done() {
			batch, err := f.nextChecked(func(wanted int64) ([][]byte, error) { return o.readInto(ctx, x, BlockAt(wanted), buffer) })
			if !yield(batch, err) || err != nil {
				return
			}
		}
	}
}

func (o Object) scanBuffer() []byte { return make([]byte, o.Span(0, scanBlocks)) }

// readInto reads up to scanBlocks blocks into a scanBuffer. It stops before a damaged one, unless that is the first.
func (o Object) readInto(ctx context.Context, x *Index, first int, buffer []byte) ([][]byte, error) {
	blocks := slices.Collect(slices.Chunk(buffer[:o.Span(first, first+scanBlocks)], BlockSize))
	good, err := o.Stream(ctx, first, blocks, func() (*Index, error) { return x, nil }, nil)
	if good > 0 && errors.Is(err, record.ErrCorrupt) {
		err = nil
	}
	return blocks[:good], err
}
