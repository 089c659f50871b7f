// Package fetch reads an archive: it finds an offset through the manifest, its pages and an index,
// and returns the checked batches from there on.
//
// A cursor's first read goes through the shared cache, where concurrent readers share a request. A
// cursor that continues gets a read-ahead window with its own buffers, which the cache cannot
// evict. A span is a read whose size is known beforehand, and has no read-ahead. Batches may point into the cache, so they must not be changed.
package fetch

import (
	"context"
	"errors"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/tierlog/tierlog/cache"
	"github.com/tierlog/tierlog/tier/internal/extent"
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
	// BurstBytes is more for them, which only a fast cursor on a distant store uses.
	BurstBytes int64
	// Disk, if not nil, keeps the blocks that were downloaded.
	Disk *cache.Disk
	// RefreshInterval is how stale a manifest may be, and how often Wait polls.
	RefreshInterval time.Duration
}

// Fetcher is what the readers of one archive share. It is safe for concurrent use.
type Fetcher struct {
	refreshInterval time.Duration
	blocks          *cache.Cache[[]byte]
	metadata        *cache.Cache[metadata]
	disk            *cache.Disk
	budget, burst   budget
	buffers         sync.Pool // of *[extent.BlockSize]byte
	spanRequests    *semaphore.Weighted
	seekBytes       *semaphore.Weighted

	life     context.Context
	end      context.CancelFunc
	starting sync.Mutex // keeps a task from starting during Close
	tasks    sync.WaitGroup
}

// New returns a Fetcher, which must be closed.
func New(opts Options) (*Fetcher, error) {
	f := &Fetcher{refreshInterval: opts.RefreshInterval, disk: opts.Disk, budget: budget{total: opts.ReadAheadBytes}, burst: budget{total: opts.BurstBytes}}
	f.spanRequests, f.seekBytes = semaphore.NewWeighted(maxSpanRequests), semaphore.NewWeighted(maxSeekBytes)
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
