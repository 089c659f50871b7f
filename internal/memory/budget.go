// Package memory admits a server's work against one budget, before the work is done.
//
// Claims wait in order of arrival. Three rules keep one client from holding up the others:
//   - A client's claims together get a quarter of what the others leave free, or else one claim.
//     They get half while no other client holds memory or waits for it.
//   - Only one client at a time holds more than a quarter of the budget.
//   - Memory that only waits for a client is taken back: after a second if another claim needs
//     it, and in any case after the budget's idle limit.
package memory

import (
	"container/list"
	"sync"
	"time"
)

const (
	// small is the most memory that is granted without waiting, so that a heartbeat never
	// queues behind records. The limit on connections bounds the sum.
	small = 32 << 10
	// grace is how long an idle claim is safe from other claims.
	grace = time.Second
)

// Budget is safe for concurrent use. It must be closed.
type Budget struct {
	size      int64
	idleLimit time.Duration

	mu      sync.Mutex
	used    int64
	waiters list.List // of *waiter, in order of admission
	idle    list.List // of *Claim, the longest idle first
	// growing is the memory held by the claims that wait for more.
	growing int64
	// holding counts the clients that hold memory, and waiting the claims of clients that wait for it.
	holding, waiting int
	// large is the client that holds more than a quarter, if any.
	large *Client
	// round counts the passes over waiters.
	round int64
	timer *time.Timer
	// due is when timer fires, or zero if it is stopped.
	due time.Time
}

type waiter struct {
	claim   *Claim
	bytes   int64
	granted chan struct{}
}

// New returns a budget of size bytes, in which no claim stays idle for longer than idleLimit.
func New(size int64, idleLimit time.Duration) *Budget {
	b := &Budget{size: size, idleLimit: idleLimit}
	b.timer = time.AfterFunc(idleLimit, b.expire)
	b.timer.Stop()
	return b
}

// Close stops the budget's timer. Release all claims first.
func (b *Budget) Close() { b.timer.Stop() }

// InUse is the memory that is claimed now.
func (b *Budget) InUse() int64 {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.used
}

// MaxShare is the most that a client holds beside others, apart from one large claim. It is also the
// most that a claim without a client may grow to.
func (b *Budget) MaxShare() int64 { return b.size / 4 }

// LoneShare is MaxShare for a client that is alone.
func (b *Budget) LoneShare() int64 { return b.size / 2 }

// largeCounted is how much of a large claim counts against the others. The rest is
// beyond the budget, which lets a claim larger than the budget be granted.
func (b *Budget) largeCounted() int64 { return b.size / 8 * 5 }

// free may be negative. The caller holds mu, as for all the methods below.
func (b *Budget) free() int64 {
	if b.large == nil {
		return b.size - b.used
	}
	return b.size - b.used + max(b.large.held-b.largeCounted(), 0)
}

// add changes a claim's size.
func (b *Budget) add(c *Claim, bytes int64) {
	c.size += bytes
	b.used += bytes
	client := c.client
	if client == nil {
		return
	}
	if client.held > 0 {
		b.holding--
	}
	if client.held += bytes; client.held > 0 {
		b.holding++
	}
	if client.held > b.MaxShare() && b.large == nil {
		b.large = client
	} else if client.held <= b.MaxShare() && b.large == client {
		b.large = nil
	}
}

// admit grants what can be granted, in order. A client that must wait for its own memory, or
// for its turn at a large claim, keeps its place and holds up no other.
func (b *Budget) admit() {
	b.round++
	for next := b.waiters.Front(); next != nil; {
		element, w := next, next.Value.(*waiter)
		next = next.Next()
		client := w.claim.client
		if client != nil && (client.skipped == b.round || !b.mayHold(client, w.bytes)) {
			client.skipped = b.round
			continue
		}
		if !b.makeRoom(min(w.bytes, b.largeCounted())) {
			break
		}
		b.waiters.Remove(element)
		b.add(w.claim, w.bytes)
		close(w.granted)
	}
	b.schedule()
}

// mayHold reports whether the client may have more memory, if there is any.
func (b *Budget) mayHold(client *Client, bytes int64) bool {
	if client.held > 0 {
		return bytes <= client.spare()
	}
	if large := b.large; bytes > b.MaxShare() && large != nil {
		b.reclaimWhile(func() bool { return b.large != nil }, func(c *Claim) bool { return c.client == large })
		return b.large == nil
	}
	return true
}

// makeRoom takes idle memory back if bytes do not fit. It then frees an eighth of the
// budget more, so that the clients that are reading get a share to read ahead in.
func (b *Budget) makeRoom(bytes int64) bool {
	if b.free() < bytes {
		b.reclaimWhile(func() bool { return b.free() < bytes+b.size/8 }, func(c *Claim) bool { return c.size > small })
	}
	return b.free() >= bytes
}

// reclaimWhile takes back the chosen claims whose grace has ended, the longest idle first.
func (b *Budget) reclaimWhile(needed func() bool, chosen func(*Claim) bool) {
	now := time.Now()
	for next := b.idle.Front(); next != nil && needed(); {
		c := next.Value.(*Claim)
		next = next.Next()
		if now.Sub(c.idleSince) < grace {
			return
		}
		if chosen(c) {
			c.takeBack()
		}
	}
}

// schedule sets the timer for the next moment at which an idle claim may be taken back.
func (b *Budget) schedule() {
	oldest := b.idle.Front()
	if oldest == nil {
		return
	}
	due := oldest.Value.(*Claim).idleSince.Add(b.idleLimit)
	if soon := time.Now().Add(grace / 10); b.waiters.Len() > 0 && soon.Before(due) {
		due = soon
	}
	if b.due.IsZero() || due.Before(b.due) {
		b.due = due
		b.timer.Reset(time.Until(due))
	}
}

// expire runs when the timer fires, without mu.
func (b *Budget) expire() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.due = time.Time{}
	for b.idle.Len() > 0 {
		c := b.idle.Front().Value.(*Claim)
		if time.Since(c.idleSince) < b.idleLimit {
			break
		}
		c.takeBack()
	}
	b.admit()
}
