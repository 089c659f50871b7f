package memory

import (
	"container/list"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/tierlog/tierlog/internal/human"
)

// ErrExhausted matches the refusal of a claim without a client, which could otherwise
// wait for ever.
var ErrExhausted = errors.New("there is not enough memory: raise --memory-bytes")

// Claim is memory held for one purpose. It begins empty, and can be used again after
// it is released or taken back. One goroutine at a time may use it.
type Claim struct {
	budget *Budget
	client *Client
	size   int64
	// overdraws says that the claim never waits.
	overdraws bool

	// These are set while the claim is idle.
	element   *list.Element
	idleSince time.Time
	reclaim   func()
	// takenBack says that the claim was taken back since it was last busy.
	takenBack bool
}

// NewClaim returns a claim that counts against no client's share, for a request and its reply.
func (b *Budget) NewClaim() *Claim { return &Claim{budget: b} }

// NewOverdraft returns a claim that is granted even beyond the budget, which later claims then wait
// for. It is for work that already holds memory, and so could wait for other such work for ever.
func (b *Budget) NewOverdraft() *Claim { return &Claim{budget: b, overdraws: true} }

// Grow waits until the claim has the given bytes more. The claim must not be idle.
func (c *Claim) Grow(ctx context.Context, bytes int64) error {
	b := c.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	held := c.size
	switch {
	case bytes == 0:
		return nil
	case c.client != nil:
	case held+bytes > b.MaxShare():
		return fmt.Errorf("%w, since one request needs %s and may have %s", ErrExhausted, human.Size(held+bytes), human.Size(b.MaxShare()))
	case held+bytes <= small, c.overdraws:
		b.add(c, bytes)
		return nil
	}
	w := &waiter{claim: c, bytes: bytes, granted: make(chan struct{})}
	var element *list.Element
	if held > small {
		element = b.waiters.PushFront(w) // its memory is of no use until it has more
	} else {
		element = b.waiters.PushBack(w)
	}
	b.admit()
	err := c.await(ctx, w)
	if err != nil {
		b.waiters.Remove(element)
		b.admit()
	}
	return err
}

// await returns nil once w is granted. The caller holds mu, which is released while it waits.
func (c *Claim) await(ctx context.Context, w *waiter) error {
	b, held := c.budget, c.size
	granted := func() bool {
		select {
		case <-w.granted:
			return true
		default:
			return false
		}
	}
	if granted() {
		return nil
	}
	if held > small && b.growing+held > b.MaxShare() {
		return fmt.Errorf("%w, since many large requests are waiting", ErrExhausted) // they could wait for each other
	}
	b.growing += held
	if c.client != nil {
		c.client.waiting++
		b.waiting++
	}
	b.mu.Unlock()
	select {
	case <-w.granted:
	case <-ctx.Done():
	}
	b.mu.Lock()
	b.growing -= held
	if c.client != nil {
		c.client.waiting--
		b.waiting--
	}
	if granted() {
		return nil
	}
	return context.Cause(ctx)
}

// TryGrow adds the bytes only if they are spare, for work that may turn out to be wasted.
// The claim must have a client.
func (c *Claim) TryGrow(bytes int64) bool {
	b := c.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	if c.client.waiting > 0 || bytes > c.client.spare() {
		return false
	}
	b.add(c, bytes)
	return true
}

// Resize sets the claim's size without waiting, to the memory that the work turned out to keep.
func (c *Claim) Resize(bytes int64) {
	b := c.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	c.endIdle()
	b.add(c, bytes-c.size)
	b.admit()
}

// Release gives all the claim's memory back.
func (c *Claim) Release() { c.Resize(0) }

// MoveTo hands over up to the given bytes to another claim of the same client.
func (c *Claim) MoveTo(other *Claim, bytes int64) {
	b := c.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	bytes = min(bytes, c.size)
	c.size -= bytes
	other.size += bytes
}

// Idle says that from now on the memory only waits for the client. If the budget takes it
// back, it empties the claim and calls reclaim in another goroutine, to drop what was held.
func (c *Claim) Idle(reclaim func()) {
	b := c.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	c.endIdle()
	c.element, c.idleSince, c.reclaim = b.idle.PushBack(c), time.Now(), reclaim
	b.schedule()
}

// Busy ends the claim's idleness. It reports false if the memory was taken back meanwhile.
func (c *Claim) Busy() bool {
	b := c.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	c.endIdle()
	kept := !c.takenBack
	c.takenBack = false
	return kept
}

func (c *Claim) endIdle() {
	if c.element != nil {
		c.budget.idle.Remove(c.element)
		c.element, c.reclaim = nil, nil
	}
}

func (c *Claim) takeBack() {
	go c.reclaim() // it may need a lock that the caller holds
	c.endIdle()
	c.takenBack = true
	c.budget.add(c, -c.size)
}

// Client is the claims that share one connection's part of the budget.
type Client struct {
	budget  *Budget
	held    int64
	waiting int
	// skipped is the last round in which one of its claims had to wait, and so its later ones too.
	skipped int64
}

// NewClient returns a client that holds nothing.
func (b *Budget) NewClient() *Client { return &Client{budget: b} }

// NewClaim returns a claim on the client's share.
func (c *Client) NewClaim() *Claim { return &Claim{budget: c.budget, client: c} }

// Share is the most that the client may hold now, unless it has only one claim.
func (c *Client) Share() int64 {
	c.budget.mu.Lock()
	defer c.budget.mu.Unlock()
	return c.spare() + c.held
}

// Spare is how much more TryGrow would grant now.
func (c *Client) Spare() int64 {
	c.budget.mu.Lock()
	defer c.budget.mu.Unlock()
	return c.spare()
}

// Waiting reports whether one of the client's claims waits for memory.
func (c *Client) Waiting() bool {
	c.budget.mu.Lock()
	defer c.budget.mu.Unlock()
	return c.waiting > 0
}

func (c *Client) spare() int64 {
	b := c.budget
	if alone := c.held > 0 && b.holding == 1 && b.waiting == c.waiting; alone {
		return (b.free()+c.held)/2 - c.held
	}
	return (b.free()+c.held)/4 - c.held
}
