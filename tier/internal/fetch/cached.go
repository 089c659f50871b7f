package fetch

import (
	"context"
	"errors"
	"strconv"

	"github.com/tierlog/tierlog/tier/internal/archive"
	"github.com/tierlog/tierlog/tier/internal/extent"
	"github.com/tierlog/tierlog/tier/internal/manifest"
	"github.com/tierlog/tierlog/tier/internal/outage"
)

// whileRetrying starts a shared load again if it timed out while the bucket was still retrying
// during an outage. The timeout is meant for a load that hangs, and must not shorten the retry
// period that the user has chosen.
func whileRetrying[T any](ctx context.Context, load func() (T, error)) (T, error) {
	for {
		value, err := load()
		if ctx.Err() != nil || !errors.Is(err, outage.ErrInterrupted) || !errors.Is(err, context.DeadlineExceeded) {
			return value, err
		}
	}
}

func blockKey(o extent.Object, block int) string { return o.Key + "#" + strconv.Itoa(block) }

// loadRun returns the blocks from position to the end of its index run.
func (f *Fetcher) loadRun(ctx context.Context, o extent.Object, x *extent.Index, position int64) ([][]byte, error) {
	_, end := x.Run(x.FindPosition(position))
	return f.loadBlocks(ctx, o, x, extent.BlockAt(position), extent.BlockAt(end-1)+1)
}

// loadBlocks returns the blocks [first, end), through the shared cache and in at most one request.
func (f *Fetcher) loadBlocks(ctx context.Context, o extent.Object, x *extent.Index, first, end int) ([][]byte, error) {
	keys := make([]string, end-first)
	for i := range keys {
		keys[i] = blockKey(o, first+i)
	}
	load := func(ctx context.Context, from, to int) ([][]byte, error) {
		// Each block is a separate allocation, so that evicting it frees it.
		blocks := make([][]byte, to-from)
		_, err := o.Stream(ctx, first+from, blocks, func() (*extent.Index, error) { return x, nil }, nil)
		return blocks, err
	}
	return whileRetrying(ctx, func() ([][]byte, error) { return f.blocks.LoadMany(ctx, keys, load) })
}

// metadata is an index or a page.
type metadata struct {
	index *extent.Index
	page  manifest.Tree
}

func (m metadata) size() int64 {
	if m.index != nil {
		return int64(len(m.index.Bytes()))
	}
	const entrySize, txnSize = 224, 48 // in memory, with their strings
	size := entrySize * (len(m.page.Pages) + len(m.page.Extents))
	for _, e := range m.page.Extents {
		size += txnSize * len(e.Txns)
	}
	return int64(size)
}

func (f *Fetcher) loadMetadata(ctx context.Context, key string, load func(context.Context) (metadata, error)) (metadata, error) {
	return whileRetrying(ctx, func() (metadata, error) { return f.metadata.Load(ctx, key, load) })
}

func (f *Fetcher) loadIndex(ctx context.Context, p archive.Partition, e manifest.Extent) (*extent.Index, error) {
	// An index that a repair has made again may list other transactions.
	key := p.IndexKey(e.Object) + "#" + strconv.FormatUint(uint64(e.IndexCRC), 16)
	m, err := f.loadMetadata(ctx, key, func(ctx context.Context) (metadata, error) {
		x, err := p.LoadIndex(ctx, e)
		return metadata{index: x}, err
	})
	return m.index, err
}

// cachedPages is a partition's manifest.PageLoader.
type cachedPages struct {
	fetcher   *Fetcher
	partition archive.Partition
}

func (c cachedPages) LoadPage(ctx context.Context, ref manifest.PageRef) (manifest.Tree, error) {
	m, err := c.fetcher.loadMetadata(ctx, c.partition.PageKey(ref.Object), func(ctx context.Context) (metadata, error) {
		page, err := c.partition.LoadPage(ctx, ref)
		return metadata{page: page}, err
	})
	return m.page, err
}
