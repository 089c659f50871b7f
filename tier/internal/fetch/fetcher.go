// Package fetch reads an archive: it finds an offset through the manifest, its pages and an index,
// and returns the checked batches from there on.
//
// A cursor's first read goes through the shared cache, where concurrent readers share a request. A
// cursor that continues gets a read-ahead window with its own buffers, which the cache cannot
// evict. Batches may point into the cache, so they must not be changed.
package fetch

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/tierlog/tierlog/cache"
	"github.com/tierlog/tierlog/tier/internal/archive"
	"github.com/tierlog/tierlog/tier/internal/extent"
	"github.com/tierlog/tierlog/tier/internal/manifest"
)

var errClosed = errors.New("the archive is closed")

// Options size a Fetcher. They have no defaults: zero means none.
type Options struct {
	// CacheBytes is split: a quarter for indexes and pages, the rest for blocks.
	CacheBytes int64
	// Cache, if not nil, stores the blocks in place of their share of CacheBytes.
	Cache *cache.Cache[[]byte]
	// ReadAheadBytes bounds the windows of all cursors together.
	ReadAheadBytes int64
	// RefreshInterval is how stale a manifest may be, and how often Wait polls.
	RefreshInterval time.Duration
}

// Fetcher holds what the readers of one archive share. It is safe for concurrent use.
type Fetcher struct {
	refreshInterval time.Duration
	blocks          *cache.Cache[[]byte]
	metadata        *cache.Cache[metadata]
	budget          budget
	buffers         sync.Pool // of *[extent.BlockSize]byte

	life     context.Context
	end      context.CancelFunc
	starting sync.Mutex // keeps a task from starting during Close
	tasks    sync.WaitGroup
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

// New returns a Fetcher, which must be closed.
func New(opts Options) (*Fetcher, error) {
	f := &Fetcher{refreshInterval: opts.RefreshInterval, budget: budget{total: opts.ReadAheadBytes}}
	var err error
	if opts.Cache != nil {
		f.blocks = opts.Cache.Namespace()
	} else {
		f.blocks, err = cache.NewBytes(opts.CacheBytes - opts.CacheBytes/4)
	}
	if err != nil {
		return nil, err
	}
	f.metadata, err = cache.New(opts.CacheBytes/4, metadata.size)
	if err != nil {
		f.blocks.Close()
		return nil, err
	}
	f.buffers.New = func() any { return new([extent.BlockSize]byte) }
	f.life, f.end = context.WithCancel(context.Background())
	return f, nil
}

// Close ends every request and waits for it. Readers still in use then fail.
func (f *Fetcher) Close() {
	f.starting.Lock()
	f.end()
	f.starting.Unlock()
	f.blocks.Close()
	f.metadata.Close()
	f.tasks.Wait()
}

// Stats counts the blocks, indexes and pages that were looked for in the cache.
type Stats struct {
	CacheHits, CacheMisses int64
}

// Stats returns the counts since New.
func (f *Fetcher) Stats() Stats {
	blocks, meta := f.blocks.Stats(), f.metadata.Stats()
	return Stats{CacheHits: blocks.Hits + meta.Hits, CacheMisses: blocks.Misses + meta.Misses}
}

func (f *Fetcher) loadMetadata(ctx context.Context, key string, load func(context.Context) (metadata, error)) (metadata, error) {
	return whileRetrying(ctx, func() (metadata, error) { return f.metadata.Load(ctx, key, load) })
}

func (f *Fetcher) loadIndex(ctx context.Context, p archive.Partition, e manifest.Extent) (*extent.Index, error) {
	m, err := f.loadMetadata(ctx, p.IndexKey(e.Object), func(ctx context.Context) (metadata, error) {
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
