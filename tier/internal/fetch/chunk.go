package fetch

import (
	"bytes"
	"context"
	"time"

	"github.com/tierlog/tierlog/tier/internal/index"
)

// source is an extent that is being read ahead. Either its index is at hand, or
// it is loading while the blocks are fetched.
type source struct {
	object  object
	end     int64 // the extent's
	index   *index.Index
	loading *task[*index.Index]
}

func (s source) awaitIndex(ctx context.Context) (*index.Index, error) {
	if s.index != nil {
		return s.index, nil
	}
	return s.loading.wait(ctx)
}

// blocks counts the object's blocks, less those that are known to lie past the extent.
func (s source) blocks() int {
	x := s.index
	if x == nil && s.loading.finished() {
		x = s.loading.value
	}
	if x == nil {
		return s.object.blocks()
	}
	_, end := x.Run(x.FindOffset(s.end - 1))
	return blockAt(end-1) + 1
}

// chunk is consecutive blocks of one source, which take at most one request.
type chunk struct {
	source
	first  int
	blocks [][]byte
	// own is the part of blocks that was not in the cache.
	own [][]byte
	// request counts the leading blocks that are sound, even if it fails. It is nil
	// if all came from the cache.
	request *task[int]
	// latency is how long the request took to bring its first block.
	latency time.Duration
}

func (c *chunk) size() int64 { return c.object.span(c.first, c.first+len(c.blocks)) }

// newChunk begins to fetch the blocks [from, to). It ends early at a cached
// block behind a missing one, so that what is missing is one range.
func (f *Fetcher) newChunk(s source, from, to int) *chunk {
	c := &chunk{source: s, first: from, blocks: make([][]byte, 0, to-from)}
	var cached, missing int
	for i := from; i < to; i++ {
		block, ok := f.blocks.Get(s.object.cacheKey(i))
		if !ok {
			block = f.newBuffer(s.object.span(i, i+1))
			missing++
		} else if missing == 0 {
			cached++
		}
		if c.blocks = append(c.blocks, block); ok && missing > 0 {
			break
		}
	}
	if c.own = c.blocks[cached:][:missing]; missing == 0 {
		return c
	}
	c.request = start(f, func(ctx context.Context) (int, error) {
		sound, err := f.fill(ctx, c, from+cached)
		if err != nil {
			return cached + sound, err
		}
		return len(c.blocks), nil
	})
	return c
}

// fill fetches and checks the chunk's own blocks, of which the first has the given
// number, and returns how many at their start are sound.
func (f *Fetcher) fill(ctx context.Context, c *chunk, first int) (int, error) {
	began := time.Now()
	return c.object.download(ctx, first, c.own, func(i int) error {
		if i == 0 {
			c.latency = time.Since(began)
		}
		x, err := c.awaitIndex(ctx)
		if err == nil {
			err = c.object.check(ctx, x, first+i, c.own[i])
		}
		if err == nil {
			f.blocks.Offer(c.object.cacheKey(first+i), c.own[i], bytes.Clone)
		}
		return err
	})
}

// newBuffer pools whole blocks only: a small extent should hold no more memory
// than the budget was charged.
func (f *Fetcher) newBuffer(size int64) []byte {
	if size < index.BlockSize {
		return make([]byte, size)
	}
	return f.buffers.Get().(*[index.BlockSize]byte)[:]
}

// release stops the chunk's request and gives its buffers back.
func (f *Fetcher) release(c *chunk) {
	c.request.stop()
	for _, block := range c.own {
		if len(block) == index.BlockSize {
			f.buffers.Put((*[index.BlockSize]byte)(block))
		}
	}
}
