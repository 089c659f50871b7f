package topics

import (
	"cmp"
	"context"
	"sync"
	"time"

	"github.com/tierlog/tierlog/cache"
)

const (
	loadTimeout = time.Minute
	// refreshWait is how long callers wait for a refresh before they use the old value.
	refreshWait = 250 * time.Millisecond
)

// refreshed keeps the last value that was loaded for each key, and loads it again when
// a caller finds it too old. While the store is slow or down, callers get the old value.
type refreshed[V any] struct {
	// loads lets callers share one load, which outlives their deadlines. Its size
	// is 0, because a cache never replaces a value and these values change.
	loads *cache.Cache[V]

	mu     sync.Mutex
	values map[string]loaded[V]
}

type loaded[V any] struct {
	value V
	at    time.Time
	// refreshBegan is zero unless a refresh is running.
	refreshBegan time.Time
}

func newRefreshed[V any]() *refreshed[V] {
	loads, _ := cache.New(0, func(V) int64 { return 1 }) // only a negative size fails
	return &refreshed[V]{loads: loads, values: map[string]loaded[V]{}}
}

func (r *refreshed[V]) close() { r.loads.Close() }

// last returns what is kept for key, however old.
func (r *refreshed[V]) last(key string) (_ loaded[V], known bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	last, known := r.values[key]
	return last, known
}

func (r *refreshed[V]) len() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(r.values)
}

// get returns the value of key, and calls load if that is maxAge old or there is none.
func (r *refreshed[V]) get(ctx context.Context, key string, maxAge time.Duration, load func(context.Context) (V, error)) (V, error) {
	last, known := r.last(key)
	if known {
		if time.Since(last.at) < maxAge {
			return last.value, nil
		}
		var cancel context.CancelFunc
		ctx, cancel = context.WithDeadline(ctx, cmp.Or(last.refreshBegan, time.Now()).Add(refreshWait))
		defer cancel()
	}
	value, err := r.loads.Load(ctx, key, func(ctx context.Context) (V, error) { return r.refresh(ctx, key, load) })
	if known && err != nil {
		return last.value, nil
	}
	return value, err
}

func (r *refreshed[V]) refresh(ctx context.Context, key string, load func(context.Context) (V, error)) (V, error) {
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
	if err == nil {
		r.values[key] = loaded[V]{value: value, at: time.Now()}
	} else if known { // try again when it is next too old
		r.values[key] = loaded[V]{value: last.value, at: time.Now()}
	}
	return value, err
}

func (r *refreshed[V]) forget(key string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.values, key)
}
