package extent

import (
	"fmt"
	"slices"

	"github.com/tierlog/tierlog/engine/record"
)

// keptJoinSize bounds the buffer that is kept after a very large batch.
const keptJoinSize = 8 << 20

// Framer cuts an object's checked blocks into batches. It copies only a batch that
// spans several blocks.
type Framer struct {
	object   Object
	position int64    // where the next batch begins
	joined   []byte   // the start of that batch, copied from earlier blocks
	rest     []byte   // the unread part of the current block
	blocks   [][]byte // the blocks after the current one
}

// Reset moves to the batch that begins at a byte position of o.
func (f *Framer) Reset(o Object, position int64) {
	*f = Framer{object: o, position: position, joined: f.joined[:0]}
}

// Done reports whether the object's last batch has been returned.
func (f *Framer) Done() bool { return f.position >= f.object.Size }

// Next returns the next batch, which is valid until the next call. When it runs out
// of bytes it calls fetch, for blocks of which the first contains the given position.
// It has finished with the earlier blocks by then. After an error it may be called again.
func (f *Framer) Next(fetch func(position int64) ([][]byte, error)) (record.Batch, error) {
	for {
		if len(f.rest) == 0 && len(f.blocks) > 0 {
			f.rest, f.blocks = f.blocks[0], f.blocks[1:]
		}
		head, size := f.joined, record.HeaderSize
		if len(head) == 0 {
			head = f.rest
		}
		if len(head) >= size {
			var err error
			size, err = record.BatchSize(head)
			if err != nil {
				return nil, f.object.damaged(f.position, err)
			}
		}
		switch left := f.object.Size - f.position; {
		case int64(size) > left:
			return nil, f.object.damaged(f.position, fmt.Errorf("it ends %d bytes into a batch of at least %d", left, size))
		case len(head) >= size:
			f.advance(size)
			return record.Batch(head[:size:size]), nil
		case len(f.rest) == 0:
			wanted := f.position + int64(len(f.joined))
			blocks, err := fetch(wanted)
			if err != nil {
				return nil, err
			}
			f.rest, f.blocks = blocks[0][wanted%BlockSize:], blocks[1:]
		default:
			n := min(size-len(f.joined), len(f.rest))
			f.joined = append(slices.Grow(f.joined, size-len(f.joined)), f.rest[:n]...)
			f.rest = f.rest[n:]
		}
	}
}

// nextChecked is Next with a check of the batch's own CRC.
func (f *Framer) nextChecked(fetch func(position int64) ([][]byte, error)) (record.Batch, error) {
	at := f.position
	batch, err := f.Next(fetch)
	if err != nil {
		return nil, err
	}
	if _, damage := record.ParseBatch(batch); damage != nil {
		return nil, f.object.damaged(at, damage)
	}
	return batch, nil
}

func (f *Framer) advance(size int) {
	f.position += int64(size)
	switch {
	case len(f.joined) == 0:
		f.rest = f.rest[size:]
	case cap(f.joined) > keptJoinSize:
		f.joined = nil
	default:
		f.joined = f.joined[:0]
	}
}

// Between returns those of the batches that overlap the offsets [from, to), and the offset
// after them, or from if there are none. The first of batches is at the given position of o.
func (o Object) Between(batches record.Batches, position, from, to int64) (_ record.Batches, next int64, _ error) {
	var skipped, end int
	next = from
	for header, err := range batches.Headers() {
		if err != nil {
			return nil, from, o.damaged(position+int64(end), err)
		}
		if header.BaseOffset() >= to {
			break
		}
		end += header.Size()
		if header.NextOffset() <= from {
			skipped = end
		}
		next = max(next, header.NextOffset())
	}
	batches, _ = batches.Cut(end)
	_, batches = batches.Cut(skipped)
	return batches, next, nil
}
