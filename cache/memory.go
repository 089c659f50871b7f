package cache

import (
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/dgraph-io/ristretto/v2"
)

// entryOverhead is charged for each value, so that small ones are bounded too.
const entryOverhead = 128

// memory stores the values of a cache and of its namespaces.
type memory[V any] struct {
	size       func(V) int64
	namespaces atomic.Int64

	// open is read-locked to use popular, which panics if it is closed during a call.
	open    sync.RWMutex
	popular *ristretto.Cache[string, V] // nil once closed

	// storing serializes additions, so that the room that offer saw is still free.
	storing sync.Mutex
	// recent has the latest values that ristretto refused. When full, it refuses a
	// key until that is requested more often than a cached one, and each of those
	// requests would be another load.
	recent                   sync.Map // of V
	recentOrder              []charge // oldest first
	recentBytes, recentLimit int64
}

type charge struct {
	key  string
	cost int64
}

func newMemory[V any](maxBytes int64, size func(V) int64) (*memory[V], error) {
	if maxBytes < 0 {
		return nil, fmt.Errorf("cache size %d is negative", maxBytes)
	}
	popular, err := ristretto.NewCache(&ristretto.Config[string, V]{
		NumCounters:        min(max(maxBytes>>10, 1<<10), 1<<24),
		MaxCost:            max(maxBytes-maxBytes/8, 1),
		BufferItems:        64,
		IgnoreInternalCost: true,
	})
	return &memory[V]{size: size, popular: popular, recentLimit: maxBytes / 8}, err
}

func (m *memory[V]) get(key string) (value V, ok bool) {
	m.open.RLock()
	defer m.open.RUnlock()
	if m.popular == nil {
		return value, false
	}
	if value, ok := m.popular.Get(key); ok {
		return value, true
	}
	found, ok := m.recent.Load(key)
	value, _ = found.(V)
	return value, ok
}

func (m *memory[V]) offer(key string, value V, clone func(V) V) bool {
	m.open.RLock()
	defer m.open.RUnlock()
	cost := m.size(value) + entryOverhead
	if m.popular == nil || m.popular.RemainingCost() < cost {
		return false
	}
	value = clone(value)
	m.storing.Lock()
	defer m.storing.Unlock()
	return m.popular.RemainingCost() >= cost && m.admit(key, value, cost)
}

func (m *memory[V]) put(key string, value V) {
	m.open.RLock()
	defer m.open.RUnlock()
	cost := m.size(value) + entryOverhead
	m.storing.Lock()
	defer m.storing.Unlock()
	if m.popular == nil || m.admit(key, value, cost) || cost > m.recentLimit {
		return
	}
	if _, present := m.recent.LoadOrStore(key, value); present {
		return
	}
	m.recentOrder, m.recentBytes = append(m.recentOrder, charge{key, cost}), m.recentBytes+cost
	for m.recentBytes > m.recentLimit {
		oldest := m.recentOrder[0]
		m.recent.Delete(oldest.key)
		m.recentOrder, m.recentBytes = m.recentOrder[1:], m.recentBytes-oldest.cost
	}
}

// admit reports whether ristretto kept the value. Set alone only queues it.
func (m *memory[V]) admit(key string, value V, cost int64) bool {
	m.popular.Set(key, value, cost)
	m.popular.Wait()
	_, kept := m.popular.GetTTL(key) // unlike Get, it does not count as a use
	return kept
}

func (m *memory[V]) close() {
	m.open.Lock()
	defer m.open.Unlock()
	if m.popular != nil {
		m.popular.Close()
	}
	m.popular, m.recentOrder = nil, nil
	m.recent.Clear()
}
