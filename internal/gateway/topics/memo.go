package topics

import (
	"context"
	"sync"
	"time"
)

const (
	loadTimeout = time.Minute
	// refreshWait is how long a refresh may hold up callers that have an older answer.
	refreshWait = 250 * time.Millisecond
	// maxMemos is far past the partitions of a cluster, and stops made-up names
	// from filling the memory.
	maxMemos = 200_000
)

// memo remembers answers from the store. Callers share a load, which outlives
// their deadlines. Its zero value is ready.
type memo[K comparable, V any] struct {
	mu    sync.Mutex
	slots map[K]*slot[V]
}

type slot[V any] struct {
	value   V
	known   bool
	loaded  time.Time
	loading *load
}

type load struct {
	began time.Time
	done  chan struct{}
	err   error
}

// get returns the value for key. One older than maxAge is loaded again, but a
// slow or absent store leaves the last answer standing.
func (m *memo[K, V]) get(ctx context.Context, s *Service, key K, maxAge time.Duration, read func(context.Context) (V, error)) (V, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	e := m.slots[key]
	if e == nil && ctx.Err() != nil {
		var none V
		return none, ctx.Err() // nobody would wait for this load, so nothing would limit their number
	} else if e == nil {
		if m.slots == nil || len(m.slots) >= maxMemos {
			m.slots = map[K]*slot[V]{}
		}
		e = &slot[V]{}
		m.slots[key] = e
	}
	if e.loading == nil && (!e.known || time.Since(e.loaded) >= maxAge) {
		l := &load{began: time.Now(), done: make(chan struct{})}
		e.loading = l
		s.running.Go(func() {
			defer close(l.done)
			ctx, cancel := context.WithTimeout(s.life, loadTimeout)
			defer cancel()
			value, err := read(ctx)
			m.mu.Lock()
			defer m.mu.Unlock()
			e.loading, e.loaded, l.err = nil, time.Now(), err
			switch {
			case err == nil:
				e.value, e.known = value, true
			case (!e.known || isAnswer(err)) && m.slots[key] == e:
				delete(m.slots, key)
			}
		})
	}
	l := e.loading
	if l == nil {
		return e.value, nil
	}
	var patience <-chan time.Time
	if e.known {
		patience = time.After(refreshWait - time.Since(l.began))
	}
	m.mu.Unlock()
	var err error
	select {
	case <-l.done:
		err = l.err
	case <-patience:
	case <-ctx.Done():
		err = ctx.Err()
	}
	m.mu.Lock()
	if e.known && !isAnswer(err) {
		err = nil
	}
	return e.value, err
}
