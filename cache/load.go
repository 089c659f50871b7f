package cache

import (
	"cmp"
	"context"
	"fmt"
	"time"
)

// loadTimeout keeps a load that hangs from blocking its key for ever.
const loadTimeout = 5 * time.Minute

// Load returns the value of key, and calls load if it is neither cached nor being
// loaded. ctx ends only this caller's wait: the load continues for the others,
// with a context that ends after five minutes or at Close.
func (c *Cache[V]) Load(ctx context.Context, key string, load func(context.Context) (V, error)) (value V, err error) {
	values, err := c.LoadMany(ctx, []string{key}, func(ctx context.Context, _, _ int) ([]V, error) {
		value, err := load(ctx)
		return []V{value}, err
	})
	if err != nil {
		return value, err
	}
	return values[0], nil
}

// LoadMany is Load for values that are cheaper to load together, such as adjacent
// blocks of a file. It calls load at most once, for keys[from:to], the shortest
// range that covers the keys it has to load. Each value is cached under its own key.
func (c *Cache[V]) LoadMany(ctx context.Context, keys []string, load func(ctx context.Context, from, to int) ([]V, error)) ([]V, error) {
	values := make([]V, len(keys))
	var missing []int
	for i, key := range keys {
		if value, ok := c.Get(key); ok {
			values[i] = value
		} else {
			missing = append(missing, i)
		}
	}
	if len(missing) == 0 {
		return values, nil
	}
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	// Wait for every load, so that a caller's retry never joins one that has failed.
	var err error
	for n, p := range c.join(keys, missing, load) {
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-p.done:
			values[missing[n]], err = p.value, cmp.Or(err, p.err)
		}
	}
	if err != nil {
		return nil, err
	}
	return values, nil
}

// pending is the result for one key, which can be read once done is closed.
type pending[V any] struct {
	key   string
	index int // in the keys of the call that loads it
	done  chan struct{}
	value V
	err   error
}

// join returns a result for each index in missing, and starts one load for the keys
// that no other caller is loading. It claims them under one lock: otherwise two
// callers could each claim some, and both would load.
func (c *Cache[V]) join(keys []string, missing []int, load func(context.Context, int, int) ([]V, error)) (results []*pending[V]) {
	c.mu.Lock()
	defer c.mu.Unlock()
	var claimed []*pending[V]
	for _, i := range missing {
		p := c.loading[keys[i]]
		if p == nil {
			p = &pending[V]{key: keys[i], index: i, done: make(chan struct{})}
			if c.ctx.Err() != nil {
				p.err = ErrClosed
				close(p.done)
			} else if value, ok := c.memory.get(c.prefix + p.key); ok { // loaded since the caller looked
				p.value = value
				close(p.done)
			} else {
				c.loading[p.key], claimed = p, append(claimed, p)
			}
		}
		results = append(results, p)
	}
	if len(claimed) > 0 {
		c.loads.Go(func() { c.run(claimed, load) })
	}
	return results
}

// run loads the claimed keys, and wakes their callers once the values are cached.
func (c *Cache[V]) run(claimed []*pending[V], load func(context.Context, int, int) ([]V, error)) {
	ctx, cancel := context.WithTimeout(c.ctx, loadTimeout)
	defer cancel()
	from, to := claimed[0].index, claimed[len(claimed)-1].index+1
	values, err := load(ctx, from, to)
	switch {
	case err != nil && c.ctx.Err() != nil:
		err = ErrClosed
	case err == nil && len(values) != to-from:
		err = fmt.Errorf("a load of %d keys returned %d values", to-from, len(values))
	}
	for _, p := range claimed {
		p.err = err
		if err == nil {
			p.value = values[p.index-from]
			c.memory.put(c.prefix+p.key, p.value)
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, p := range claimed {
		delete(c.loading, p.key)
		close(p.done)
	}
}
