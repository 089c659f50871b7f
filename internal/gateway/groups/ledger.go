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
	// maxRefusals in a row mean a read-only store, which only write-backs then try.
	maxRefusals = 3
	// writeBackEvery is the rest between attempts to store what was kept.
	writeBackEvery = 5 * time.Second
	// closeWait bounds the last attempt.
	closeWait = 10 * time.Second
)

var errFull = errors.New("too many offsets are held in memory")

type offsets map[tier.PartitionID]tier.CommittedOffset

// ledger is what the bucket lacks of a group's offsets. One write runs at a time,
// so commits land in the order in which they were accepted.
type ledger struct {
	next    *batch
	writing bool
	// kept was acknowledged though the store refused it, and goes with every write.
	kept offsets
	// stored is what the store had for those partitions at the refusal. If that
	// changes, another gateway has taken a later commit. Only the writer uses it.
	stored map[tier.PartitionID]int64
}

// batch is the commits that share a write.
type batch struct {
	offsets   offsets
	writeBack bool
	done      chan struct{}
	err       error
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
		l = &ledger{kept: offsets{}, stored: map[tier.PartitionID]int64{}}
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
		b := l.next
		l.next = nil
		b.err = c.settle(c.ctx, group, l, b)
		for id := range b.offsets {
			c.release(b.offsets, id)
		}
		close(b.done)
	}
	if l.writing = false; len(l.kept) == 0 {
		delete(c.ledgers, group)
	}
}

// settle stores b together with what was kept, or keeps b too if the store
// refuses. It needs mu, which it gives up while it waits.
func (c *Coordinator) settle(ctx context.Context, group string, l *ledger, b *batch) error {
	ctx, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	try := b.writeBack || c.refusals < maxRefusals
	c.mu.Unlock()
	refused, err := c.write(ctx, group, l, b.offsets, try)
	c.mu.Lock()
	switch {
	case err != nil:
		return err
	case refused == nil:
		for id := range l.kept {
			c.release(l.kept, id)
		}
		clear(l.stored)
		c.refusals = 0
		return nil
	}
	for _, o := range b.offsets {
		c.hold(l.kept, o)
	}
	if c.refusals++; !c.keeping {
		c.keeping = true
		c.opts.Logger.Warn("the archive refuses writes, so committed offsets are kept in memory until it takes them, and a restart loses them", "error", refused)
	}
	return nil
}

// write returns the store's refusal, or else any other error. Unless try is set,
// it takes a refusal for granted.
func (c *Coordinator) write(ctx context.Context, group string, l *ledger, commits offsets, try bool) (refused, err error) {
	if refused = bucket.ErrDenied; try {
		all := offsets{}
		if len(l.kept) > 0 {
			stored, err := c.storedOffsets(ctx, group)
			if err != nil {
				return nil, err
			}
			maps.Copy(all, l.kept)
			maps.DeleteFunc(all, func(id tier.PartitionID, _ tier.CommittedOffset) bool { return stored(id) != l.stored[id] })
		}
		maps.Copy(all, commits)
		refused = c.archive.CommitOffsets(ctx, group, slices.Collect(maps.Values(all)))
		if !errors.Is(refused, bucket.ErrDenied) && !errors.Is(refused, bucket.ErrUnconditional) && !errors.Is(refused, syscall.EROFS) {
			return nil, refused
		}
	}
	if len(commits) == 0 {
		return refused, nil
	}
	// Credentials that cannot read either have expired: that is an outage.
	stored, err := c.storedOffsets(ctx, group)
	if err != nil {
		return nil, err
	}
	for id := range commits {
		l.stored[id] = stored(id)
	}
	return refused, nil
}

// storedOffsets looks up the store's offsets, with -1 for none.
func (c *Coordinator) storedOffsets(ctx context.Context, group string) (func(tier.PartitionID) int64, error) {
	all, err := c.archive.GroupOffsets(ctx, group)
	found := make(map[tier.PartitionID]int64, len(all))
	for _, o := range all {
		found[o.PartitionID] = o.Offset
	}
	return func(id tier.PartitionID) int64 {
		if offset, ok := found[id]; ok {
			return offset
		}
		return -1
	}, err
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
