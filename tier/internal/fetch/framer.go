package fetch

import (
	"fmt"
	"slices"

	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/tier/internal/index"
)

// keptJoinSize bounds the buffer that stays behind after a very large batch.
const keptJoinSize = 8 << 20

// framer cuts checked blocks into batches. It copies only a batch that straddles
// blocks, and asks for more only once it has no use for those it was fed.
type framer struct {
	position int64    // of the next batch
	joined   []byte   // the start of that batch, from earlier blocks
	rest     []byte   // what follows in the current block
	blocks   [][]byte // what follows that
}

func (f *framer) seek(position int64) { *f = framer{position: position, joined: f.joined[:0]} }

// wanted is the position of the first byte that next lacks.
func (f *framer) wanted() int64 { return f.position + int64(len(f.joined)) }

// feed takes blocks, of which the first holds the wanted position.
func (f *framer) feed(blocks [][]byte) {
	f.rest, f.blocks = blocks[0][f.wanted()%index.BlockSize:], blocks[1:]
}

// next returns nil if it must be fed. end is the size of the object.
func (f *framer) next(end int64) (record.Batch, error) {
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
			if size, err = record.BatchSize(head); err != nil {
				return nil, err
			}
		}
		switch {
		case int64(size) > end-f.position:
			return nil, fmt.Errorf("it ends %d bytes into a batch of at least %d", end-f.position, size)
		case len(head) >= size:
			f.advance(size)
			return record.Batch(head[:size:size]), nil
		case len(f.rest) == 0:
			return nil, nil
		}
		n := min(size-len(f.joined), len(f.rest))
		f.joined = append(slices.Grow(f.joined, size-len(f.joined)), f.rest[:n]...)
		f.rest = f.rest[n:]
	}
}

func (f *framer) advance(size int) {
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
