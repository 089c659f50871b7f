package fetch

import (
	"bytes"
	"context"

	"github.com/tierlog/tierlog/tier/internal/extent"
)

// source is an extent that is being read ahead. Either index is set, or loading is fetching it at
// the same time as the blocks.
type source struct {
	object  extent.Object
	end     int64 // the extent's
	index   *extent.Index
	loading *task[*extent.Index]
}

func (s source) awaitIndex(ctx context.Context) (*extent.Index, error) {
	if s.index != nil {
		return s.index, nil
	}
	return s.loading.wait(ctx)
}

// blocks counts the object's blocks, except those known to be past the extent's end.
func (s source) blocks() int {
	x := s.index
	if x == nil && s.loading.finished() {
		x = s.loading.value
	}
	if x == nil {
		return s.object.Blocks()
	}
	_, end := x.Run(x.FindOffset(s.end - 1))
	return extent.BlockAt(end-1) + 1
}

// chunk is consecutive blocks of one source, which take at most one request.
type chunk struct {
	source
	first  int
	blocks [][]byte
	// own is the part of blocks that was not in the cache.
	own [][]byte
	// request returns the number of good leading blocks, even if it fails. It is nil if all blocks
	// came from the cache.
	request *task[int]
	// burst says that its size is reserved in Fetcher.burst.
	burst bool
}

func (c *chunk) size() int64 { return c.object.Span(c.first, c.first+len(c.blocks)) }

// newChunk begins to fetch the blocks [from, to). The chunk ends early at the first cached block
// after a missing one, so that the missing blocks are one range.
func (f *Fetcher) newChunk(s source, from, to int) *chunk {
	c := &chunk{source: s, first: from, blocks: make([][]byte, 0, to-from)}
	var cached, missing int
	for i := from; i < to; i++ {
		block, ok := f.blocks.Get(blockKey(s.object, i))
		if !ok {
			block = f.newBuffer(s.object.Span(i, i+1))
			missing++
		} else if missing == 0 {
			cached++
		}
		c.blocks = append(c.blocks, block)
		if ok && missing > 0 {
			break
		}
	}
	c.own = c.blocks[cached:][:missing]
	if missing == 0 {
		return c
	}
	c.request = start(f, func(ctx context.Context) (int, error) {
		good, err := f.fill(ctx, c, from+cached)
		if err != nil {
			return cached + good, err
		}
		return len(c.blocks), nil
	})
	return c
}

// fill fetches and checks c.own, which begins with block number first. It returns how many leading
// blocks are good.
func (f *Fetcher) fill(ctx context.Context, c *chunk, first int) (int, error) {
	index := func() (*extent.Index, error) { return c.awaitIndex(ctx) }
	object := c.object
	if object.Packed() { // only its index says where a block is
		x, err := index()
		if err != nil {
			return 0, err
		}
		object = object.With(x.Layout())
	}
	return object.Stream(ctx, first, c.own, index, func(i int) error {
		f.blocks.Offer(blockKey(c.object, first+i), c.own[i], bytes.Clone)
		return nil
	})
}

// newBuffer takes only full blocks from the pool, so that a small extent uses no more memory than
// it reserved in the budget.
func (f *Fetcher) newBuffer(size int64) []byte {
	if size < extent.BlockSize {
		return make([]byte, size)
	}
	return f.buffers.Get().(*[extent.BlockSize]byte)[:]
}

// release stops the chunk's request and returns its buffers to the pool.
func (f *Fetcher) release(c *chunk) {
	c.request.stop()
	for _, block := range c.own {
		if len(block) == extent.BlockSize {
			f.buffers.Put((*[extent.BlockSize]byte)(block))
		}
	}
}
