package fetch

import "sync"

// budget is the memory that all windows share. Nothing waits for it: a window that gets none just
// does not read ahead.
type budget struct {
	mu      sync.Mutex
	total   int64
	used    int64
	windows int64
}

func (b *budget) addWindows(n int64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.windows += n
}

// share returns how much a window may use, given what it uses now, and how many share the budget. That is an equal part of the
// total, but never all that is left: a paused cursor releases nothing, and must not starve later
// ones.
func (b *budget) share(held int64, counted bool) (bytes, windows int64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	windows = b.windows
	if !counted {
		windows++
	}
	left := b.total - b.used + held
	return min(b.total/windows, left-left/4), windows
}

func (b *budget) reserve(n int64) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if n > b.total-b.used {
		return false
	}
	b.used += n
	return true
}

func (b *budget) release(n int64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.used -= n
}
