package cache

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"golang.org/x/sync/singleflight"
)

// loadTimeout only keeps a load that hangs from holding its key for ever.
const loadTimeout = 5 * time.Minute

// Load returns the value of key, and calls load if the cache lacks it and nobody
// is loading it. ctx ends only this caller's wait: the load goes on for the
// others, with a context that ends after five minutes or at Close.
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

// LoadMany is Load for values that are cheaper to load together, such as
// neighbouring blocks of a file. It calls load at most once, for the values of
// keys[from:to], the shortest span with all that the cache lacks. Each value is
// shared and kept under its own key.
func (c *Cache[V]) LoadMany(ctx context.Context, keys []string, load func(ctx context.Context, from, to int) ([]V, error)) ([]V, error) {
	values := make([]V, len(keys))
	var missing []int
	for i, key := range keys {
		var ok bool
		if values[i], ok = c.Get(key); !ok {
			missing = append(missing, i)
		}
	}
	if len(missing) == 0 {
		return values, nil
	}
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}

	from, to := missing[0], missing[len(missing)-1]+1
	span := once(func() ([]V, error) { return c.loadSpan(from, to, load) })
	flights := make([]<-chan singleflight.Result, len(missing))
	c.joining.Lock()
	for n, i := range missing {
		key := keys[i]
		flights[n] = c.flights.DoChan(key, func() (any, error) { return c.lead(key, span, i-from) })
	}
	c.joining.Unlock()

	// Every flight is awaited, so that a caller's retry never joins one that has failed.
	var err error
	for n, flight := range flights {
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case result := <-flight:
			if values[missing[n]], _ = result.Val.(V); err == nil {
				err = result.Err
			}
		}
	}
	if err != nil {
		return nil, err
	}
	return values, nil
}

// lead is the one flight of key, whose value is the i-th of span. It ends only
// once the value can be found.
func (c *Cache[V]) lead(key string, span func() ([]V, error), i int) (value V, err error) {
	if !c.beginLoad() {
		return value, ErrClosed
	}
	defer c.loads.Done()
	// An earlier flight may have landed since the caller looked.
	if value, ok := c.lookup(key); ok {
		return value, nil
	}
	values, err := span()
	if err != nil {
		return value, err
	}
	c.store(key, values[i])
	return values[i], nil
}

func (c *Cache[V]) beginLoad() bool {
	c.open.RLock()
	defer c.open.RUnlock()
	if !c.closed {
		c.loads.Add(1)
	}
	return !c.closed
}

func (c *Cache[V]) loadSpan(from, to int, load func(context.Context, int, int) ([]V, error)) ([]V, error) {
	ctx, cancel := context.WithTimeout(c.life, loadTimeout)
	defer cancel()
	values, err := load(ctx, from, to)
	switch {
	case err != nil && c.life.Err() != nil:
		return nil, ErrClosed
	case err == nil && len(values) != to-from:
		return nil, fmt.Errorf("a load of %d keys returned %d values", to-from, len(values))
	}
	return values, err
}

// once is sync.OnceValues, except that later callers wait on a channel. Under
// testing/synctest a wait on a mutex would stop the clock for the load.
func once[T any](f func() (T, error)) func() (T, error) {
	var (
		started atomic.Bool
		done    = make(chan struct{})
		value   T
		err     error
	)
	return func() (T, error) {
		if !started.Swap(true) {
			value, err = f()
			close(done)
		}
		<-done
		return value, err
	}
}
