package groups

import (
	"context"
	"errors"
	"maps"
	"slices"
	"syscall"
	"time"

	"github.com/tierlog/tierlog/tier"
	"github.com/tierlog/tierlog/tier/bucket"
)

const (
	// writeTimeout outlasts storeWait, so that a client's retry finds a slow write done.
	writeTimeout = time.Minute
	refusalAge   = time.Minute
)

var errFull = errors.New("too many offsets are held in memory")

type offsets map[tier.PartitionID]tier.CommittedOffset

// ledger is what the bucket lacks of a group's offsets. One write runs at a time,
// so commits land in the order in which they were accepted.
type ledger struct {
	next    *batch
	writing bool
	// kept is what the store refused to take.
	kept offsets
}

// batch is the commits that share a write.
type batch struct {
	offsets offsets
	done    chan struct{}
	err     error
}

func sizeOf(o tier.CommittedOffset) int { return 200 + len(o.Topic) + len(o.Metadata) }

func (c *Coordinator) hold(in offsets, o tier.CommittedOffset) {
	c.release(in, o.PartitionID)
	in[o.PartitionID] = o
	c.offsetBytes += sizeOf(o)
}

func (c *Coordinator) release(in offsets, id tier.PartitionID) {
	if o, ok := in[id]; ok {
		delete(in, id)
		c.offsetBytes -= sizeOf(o)
	}
}

// enqueue adds to the group's next write. It needs mu, and an open coordinator.
func (c *Coordinator) enqueue(group string, commits []tier.CommittedOffset) (*batch, error) {
	l := c.ledgers[group]
	if l == nil {
		if len(c.ledgers) >= maxGroups {
			return nil, errFull
		}
		l = &ledger{kept: offsets{}}
	}
	growth := 0
	for _, o := range commits {
		if old, ok := l.kept[o.PartitionID]; ok {
			growth -= sizeOf(old)
		}
		growth += sizeOf(o)
	}
	if growth > 0 && c.offsetBytes+growth > maxHeldBytes {
		return nil, errFull
	}
	if c.ledgers[group] = l; l.next == nil {
		l.next = &batch{offsets: offsets{}, done: make(chan struct{})}
	}
	for _, o := range commits {
		c.hold(l.next.offsets, o)
	}
	if !l.writing {
		l.writing = true
		c.writers.Go(func() { c.drain(group, l) })
	}
	return l.next, nil
}

func (c *Coordinator) drain(group string, l *ledger) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for l.next != nil {
		b, refused := l.next, time.Now().Before(c.refusedUntil)
		if l.next = nil; !refused {
			c.mu.Unlock()
			refused, b.err = c.write(group, b.offsets)
			c.mu.Lock()
			if refused {
				c.refusedUntil = time.Now().Add(refusalAge)
			}
		}
		for id, o := range b.offsets {
			if c.release(b.offsets, id); refused {
				c.hold(l.kept, o)
			} else if b.err == nil {
				c.release(l.kept, id)
			}
		}
		close(b.done)
	}
	if l.writing = false; len(l.kept) == 0 {
		delete(c.ledgers, group)
	}
}

func (c *Coordinator) write(group string, commits offsets) (refused bool, err error) {
	ctx, cancel := context.WithTimeout(c.ctx, writeTimeout)
	defer cancel()
	cause := c.archive.CommitOffsets(ctx, group, slices.Collect(maps.Values(commits)))
	if !errors.Is(cause, bucket.ErrDenied) && !errors.Is(cause, bucket.ErrUnconditional) && !errors.Is(cause, syscall.EROFS) {
		return false, cause
	}
	// Credentials that cannot read either have expired: that is an outage.
	if _, err := c.archive.GroupOffsets(ctx, group); err != nil {
		return false, err
	}
	c.refusal.Do(func() {
		c.opts.Logger.Warn("the archive refuses writes, so committed offsets are kept in memory and a restart loses them", "error", cause)
	})
	return true, nil
}

// committed always asks the store, since another gateway may have written.
func (c *Coordinator) committed(ctx context.Context, group string) (offsets, error) {
	// Memory is read first, as an offset leaves it only after it has been stored.
	kept := offsets{}
	c.mu.Lock()
	if l := c.ledgers[group]; l != nil {
		maps.Copy(kept, l.kept)
	}
	c.mu.Unlock()
	stored, err := c.archive.GroupOffsets(ctx, group)
	for _, o := range stored {
		if _, ok := kept[o.PartitionID]; !ok {
			kept[o.PartitionID] = o
		}
	}
	return kept, err
}
