package fetch

import "sync"

// budget is the memory for read-ahead. Nobody ever waits for it.
type budget struct {
	mu      sync.Mutex
	total   int64
	used    int64
	windows int64
}

func (b *budget) join(windows int64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.windows += windows
}

// share is the most that a window which holds so much may hold. It is an equal
// part, but never all that the others have left: a cursor whose consumer pauses
// gives nothing back, and must not starve those that come later.
func (b *budget) share(held int64) int64 {
	b.mu.Lock()
	defer b.mu.Unlock()
	left := b.total - b.used + held
	return min(b.total/max(b.windows, 1), left-left/4)
}

func (b *budget) take(n int64) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if n > b.total-b.used {
		return false
	}
	b.used += n
	return true
}

func (b *budget) give(n int64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.used -= n
}
