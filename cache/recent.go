package cache

import "sync"

// recent holds the latest values that ristretto refused. A full ristretto turns
// away a key until it has been asked for more often than an older one, and each
// of those requests would be another load.
type recent[V any] struct {
	mu          sync.Mutex
	used, limit int64
	values      map[string]V
	order       []charge // oldest first
}

type charge struct {
	key  string
	cost int64
}

func newRecent[V any](limit int64) *recent[V] {
	return &recent[V]{limit: limit, values: map[string]V{}}
}

func (r *recent[V]) get(key string) (V, bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	value, ok := r.values[key]
	return value, ok
}

func (r *recent[V]) add(key string, value V, cost int64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if _, held := r.values[key]; held || cost > r.limit {
		return
	}
	for r.used += cost; r.used > r.limit; r.order = r.order[1:] {
		r.used -= r.order[0].cost
		delete(r.values, r.order[0].key)
	}
	r.values[key] = value
	r.order = append(r.order, charge{key, cost})
}
