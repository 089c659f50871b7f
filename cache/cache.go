// Package cache keeps immutable values within a byte limit, and loads each one
// once however many callers ask for it at the same time.
//
// A key must always map to the same value, and a cached value must not be changed.
// Errors are never cached. To share one limit among several users, such as archives
// (tier.Options.Cache), give each a Namespace.
//
// A Cache is in memory. A Disk keeps bytes in a directory, and outlasts the process.
package cache

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
)

// ErrClosed matches the error of a load that Close refused or cancelled.
var ErrClosed = errors.New("cache is closed")

// Cache prefers the values that are requested most often. It is safe for
// concurrent use, and must be closed.
type Cache[V any] struct {
	memory       *memory[V]
	ownsMemory   bool
	prefix       string // of this namespace's keys in memory
	hits, misses atomic.Int64

	ctx    context.Context // cancelled by Close
	cancel context.CancelFunc
	loads  sync.WaitGroup

	mu      sync.Mutex // guards loading, and keeps a load from starting after Close
	loading map[string]*pending[V]
}

// New returns a cache of at most maxBytes, as size measures its values. An eighth
// of that is reserved for the latest values, so a value no larger than that is
// always cached right after its load.
func New[V any](maxBytes int64, size func(V) int64) (*Cache[V], error) {
	m, err := newMemory(maxBytes, size)
	if err != nil {
		return nil, err
	}
	c := newCache(context.Background(), m)
	c.ownsMemory = true
	return c, nil
}

// NewBytes is New for byte slices.
func NewBytes(maxBytes int64) (*Cache[[]byte], error) {
	return New(maxBytes, func(b []byte) int64 { return int64(len(b)) })
}

// Namespace returns a cache that shares c's memory, but has its own keys, loads and
// Stats. Closing it leaves c open, and its values stay until they are evicted.
// Closing c makes its namespaces fail with ErrClosed.
func (c *Cache[V]) Namespace() *Cache[V] { return newCache(c.ctx, c.memory) }

func newCache[V any](parent context.Context, m *memory[V]) *Cache[V] {
	c := &Cache[V]{memory: m, prefix: fmt.Sprint(m.namespaces.Add(1), "/"), loading: map[string]*pending[V]{}}
	c.ctx, c.cancel = context.WithCancel(parent)
	return c
}

// Get returns a value if it is cached.
func (c *Cache[V]) Get(key string) (value V, ok bool) {
	if c.ctx.Err() == nil {
		value, ok = c.memory.get(c.prefix + key)
	}
	if ok {
		c.hits.Add(1)
	} else {
		c.misses.Add(1)
	}
	return value, ok
}

// Offer caches clone(value) if that evicts nothing, and reports whether it did.
// It is for read-ahead. A full cache does not call clone.
func (c *Cache[V]) Offer(key string, value V, clone func(V) V) bool {
	return c.ctx.Err() == nil && c.memory.offer(c.prefix+key, value, clone)
}

// Stats counts requested keys. Waiting for another caller's load counts as a miss.
type Stats struct {
	Hits, Misses int64
}

// Stats returns the counts since New or Namespace.
func (c *Cache[V]) Stats() Stats { return Stats{Hits: c.hits.Load(), Misses: c.misses.Load()} }

// Close cancels the loads, waits for them and frees the values. It may be called
// more than once, and while the cache is in use.
func (c *Cache[V]) Close() {
	c.mu.Lock()
	c.cancel()
	c.mu.Unlock()
	c.loads.Wait()
	if c.ownsMemory {
		c.memory.close()
	}
}
