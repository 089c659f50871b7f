package topics

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/tierlog/tierlog/cache"
	"github.com/tierlog/tierlog/internal/catalog"
)

const (
	loadTimeout = time.Minute
	// refreshWait is how long callers wait for a refresh before they use the old value.
	refreshWait = 250 * time.Millisecond
	// maxValues is far more than a cluster's partitions. It stops made-up names from filling the memory.
	maxValues = 200_000
)

// refreshed keeps the last value that was loaded for each key, and loads it again
// after maxAge. While the store is slow or down, callers get the old value.
type refreshed[K comparable, V any] struct {
	maxAge time.Duration
	// loads lets callers share one load, which outlives their deadlines. Its size
	// is 0, because a cache never replaces a value and these values change.
	loads *cache.Cache[V]

	mu     sync.Mutex
	values map[K]loaded[V]
}

type loaded[V any] struct {
	value V
	at    time.Time
	// refreshBegan is zero unless a refresh is running.
	refreshBegan time.Time
}

func newRefreshed[K comparable, V any](s *Service, maxAge time.Duration) *refreshed[K, V] {
	loads, _ := cache.New(0, func(V) int64 { return 1 }) // only a negative size fails
	s.running.Go(func() {
		<-s.life.Done()
		loads.Close()
	})
	return &refreshed[K, V]{maxAge: maxAge, loads: loads, values: map[K]loaded[V]{}}
}

func (r *refreshed[K, V]) get(ctx context.Context, key K, load func(context.Context) (V, error)) (V, error) {
	r.mu.Lock()
	last, known := r.values[key]
	r.mu.Unlock()
	if known {
		if time.Since(last.at) < r.maxAge {
			return last.value, nil
		}
		var cancel context.CancelFunc
		ctx, cancel = context.WithDeadline(ctx, cmp.Or(last.refreshBegan, time.Now()).Add(refreshWait))
		defer cancel()
	}
	value, err := r.loads.Load(ctx, fmt.Sprintf("%#v", key), func(ctx context.Context) (V, error) { return r.refresh(ctx, key, load) })
	if known && err != nil && !catalog.NotArchived(err) {
		return last.value, nil
	}
	return value, err
}

func (r *refreshed[K, V]) refresh(ctx context.Context, key K, load func(context.Context) (V, error)) (V, error) {
	r.mu.Lock()
	last, known := r.values[key]
	if known {
		r.values[key] = loaded[V]{last.value, last.at, time.Now()}
	}
	r.mu.Unlock()
	ctx, cancel := context.WithTimeout(ctx, loadTimeout)
	defer cancel()
	value, err := load(ctx)

	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.values) >= maxValues {
		clear(r.values)
	}
	switch {
	case err == nil:
		r.values[key] = loaded[V]{value: value, at: time.Now()}
	case known && !catalog.NotArchived(err): // try again after maxAge
		r.values[key] = loaded[V]{value: last.value, at: time.Now()}
	default:
		delete(r.values, key)
	}
	return value, err
}

func (r *refreshed[K, V]) forget(key K) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.values, key)
}
