// Package cache keeps immutable values within a number of bytes, and loads each
// one once however many callers ask for it at the same time.
//
// A key must always stand for the same value, and nobody may change a value once
// the cache has seen it. Errors are never kept.
package cache

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/dgraph-io/ristretto/v2"
	"golang.org/x/sync/singleflight"
)

// ErrClosed matches the error of a load that Close refused or ended.
var ErrClosed = errors.New("cache is closed")

// entryOverhead is charged for each value, so that small ones are bounded too.
const entryOverhead = 128

// Cache favours the values that are asked for most. It is safe for concurrent
// use, and must be closed.
type Cache[V any] struct {
	size         func(V) int64
	hits, misses atomic.Int64

	life    context.Context
	end     context.CancelCauseFunc
	closing sync.Once
	loads   sync.WaitGroup
	flights singleflight.Group
	// joining makes the keys of one LoadMany take off together. Otherwise two
	// callers could each lead some of them, and both would load.
	joining sync.Mutex
	// storing keeps the free room that Offer saw from being taken meanwhile.
	storing sync.Mutex

	// open is held to use values, which must not be closed under a caller.
	open    sync.RWMutex
	closed  bool
	values  *ristretto.Cache[string, V]
	refused *recent[V]
}

// New returns a cache of at most maxBytes, as size measures its values. An
// eighth of that holds the latest values that lost to more popular ones, so a
// value no larger than that is always there right after its load.
func New[V any](maxBytes int64, size func(V) int64) (*Cache[V], error) {
	if maxBytes < 0 {
		return nil, fmt.Errorf("a cache cannot hold %d bytes", maxBytes)
	}
	values, err := ristretto.NewCache(&ristretto.Config[string, V]{
		NumCounters:        min(max(maxBytes>>10, 1<<10), 1<<24),
		MaxCost:            max(maxBytes-maxBytes/8, 1),
		BufferItems:        64,
		IgnoreInternalCost: true,
	})
	if err != nil {
		return nil, err
	}
	c := &Cache[V]{size: size, values: values, refused: newRecent[V](maxBytes / 8)}
	c.life, c.end = context.WithCancelCause(context.Background())
	return c, nil
}

// Get returns a value if the cache holds it.
func (c *Cache[V]) Get(key string) (V, bool) {
	value, ok := c.lookup(key)
	if ok {
		c.hits.Add(1)
	} else {
		c.misses.Add(1)
	}
	return value, ok
}

func (c *Cache[V]) lookup(key string) (value V, ok bool) {
	c.open.RLock()
	defer c.open.RUnlock()
	if c.closed {
		return value, false
	}
	if value, ok = c.values.Get(key); ok {
		return value, true
	}
	return c.refused.get(key)
}

// Offer keeps clone(value) if that evicts nothing, and reports whether it did.
// It is for values that nobody has asked for yet. A full cache does not call clone.
func (c *Cache[V]) Offer(key string, value V, clone func(V) V) bool {
	c.open.RLock()
	defer c.open.RUnlock()
	cost := c.size(value) + entryOverhead
	if c.closed || c.values.RemainingCost() < cost {
		return false
	}
	value = clone(value)
	c.storing.Lock()
	defer c.storing.Unlock()
	return c.values.RemainingCost() >= cost && c.admit(key, value, cost)
}

// store is called by loads alone, which Close waits for.
func (c *Cache[V]) store(key string, value V) {
	cost := c.size(value) + entryOverhead
	c.storing.Lock()
	defer c.storing.Unlock()
	if !c.admit(key, value, cost) {
		c.refused.add(key, value, cost)
	}
}

// admit waits for ristretto's verdict: Set only queues the value.
func (c *Cache[V]) admit(key string, value V, cost int64) bool {
	c.values.Set(key, value, cost)
	c.values.Wait()
	_, held := c.values.GetTTL(key) // unlike Get, it does not count as a use
	return held
}

// Stats counts the keys that were asked for. A caller that joins another's load
// has missed too.
type Stats struct {
	Hits, Misses int64
}

// Stats returns the counts since New.
func (c *Cache[V]) Stats() Stats { return Stats{Hits: c.hits.Load(), Misses: c.misses.Load()} }

// Close cancels the loads, waits for them and frees the values. It may be called
// more than once, and while the cache is in use.
func (c *Cache[V]) Close() {
	c.closing.Do(func() {
		c.end(ErrClosed)
		c.open.Lock()
		c.closed = true
		c.open.Unlock()
		c.loads.Wait()
		c.values.Close()
		c.refused = nil
	})
}
