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
	// writeTimeout is longer than storeWait, so that a slow write can finish before the client retries.
	writeTimeout = time.Minute
	// After maxRefusals in a row the store counts as read-only. Commits then go straight
	// to memory, and only the write-back loop tries the store.
	maxRefusals = 3
	// writeBackEvery is the pause between attempts to store the offsets in memory.
	writeBackEvery = 5 * time.Second
	// closeWait bounds the last attempt, at Close.
	closeWait = 10 * time.Second
)

var (
	errFull     = errors.New("too many offsets are held in memory: raise --memory-bytes")
	errDeleting = errors.New("the group is being deleted")
	errOwned    = errors.New("the group belongs to another user")
)

type offsets map[tier.PartitionID]tier.CommittedOffset

// pendingOffsets has a group's offsets that are not in the bucket yet. One write runs at a
// time, so commits are stored in the order in which they were accepted.
type pendingOffsets struct {
	// user sent the commits, and is to own the group.
	user    string
	next    *batch
	writing bool
	// kept has the offsets that were acknowledged although the store refused them.
	// Every later write includes them.
	kept offsets
	// stored is what the store had for those partitions at the refusal. If that
	// changes, another gateway has taken a later commit. Only the writer uses it.
	stored map[tier.PartitionID]int64
}

// batch has the commits that go to the store in one write.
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
	c.memory.Add(sizeOf(o))
}

func (c *Coordinator) release(in offsets, id tier.PartitionID) {
	if o, ok := in[id]; ok {
		delete(in, id)
		c.memory.Add(-sizeOf(o))
	}
}

// enqueue adds to the group's next write. mu must be held, and the coordinator open.
func (c *Coordinator) enqueue(group, user string, commits []tier.CommittedOffset) (*batch, error) {
	l := c.pending[group]
	switch {
	case c.deleting[group]:
		return nil, errDeleting
	case l != nil && l.user != user:
		return nil, errOwned
	case l == nil && len(c.pending) >= maxGroups:
		return nil, errFull
	case l == nil:
		l = &pendingOffsets{user: user, kept: offsets{}, stored: map[tier.PartitionID]int64{}}
	}
	growth := 0
	for _, o := range commits {
		if old, ok := l.kept[o.PartitionID]; ok {
			growth -= sizeOf(old)
		}
		growth += sizeOf(o)
	}
	if !c.memory.Fits(growth) {
		return nil, errFull
	}
	c.pending[group] = l
	if l.next == nil {
		l.next = &batch{offsets: offsets{}, done: make(chan struct{})}
	}
	for _, o := range commits {
		c.hold(l.next.offsets, o)
	}
	if !l.writing {
		l.writing = true
		c.writers.Go(func() { c.writeQueued(group, l) })
	}
	return l.next, nil
}

func (c *Coordinator) writeQueued(group string, l *pendingOffsets) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for l.next != nil {
		b := l.next
		l.next = nil
		b.err = c.storeOrKeep(c.ctx, group, l, b)
		for id := range b.offsets {
			c.release(b.offsets, id)
		}
		close(b.done)
	}
	l.writing = false
	if len(l.kept) == 0 {
		delete(c.pending, group)
	}
}

// storeOrKeep stores b together with the offsets kept in memory. If the store refuses,
// it keeps b's offsets too. mu must be held, and is released during the write.
func (c *Coordinator) storeOrKeep(ctx context.Context, group string, l *pendingOffsets, b *batch) error {
	ctx, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	try := b.writeBack || c.refusals < maxRefusals
	c.mu.Unlock()
	refused, err := c.write(ctx, group, l, b.offsets, try)
	c.mu.Lock()
	switch {
	case errors.Is(err, errOwned): // another gateway stored its owner first, so these offsets can never be stored
		c.dropKept(l)
		return err
	case err != nil:
		return err
	case refused == nil:
		c.dropKept(l)
		c.refusals = 0
		c.stored.noteWrite(group, l.user)
		return nil
	}
	for _, o := range b.offsets {
		c.hold(l.kept, o)
	}
	c.refusals++
	if !c.keeping {
		c.keeping = true
		c.opts.Logger.Warn("the archive refuses writes, so committed offsets are kept in memory until it accepts them, and a restart loses them", "error", refused)
	}
	return nil
}

func (c *Coordinator) dropKept(l *pendingOffsets) {
	for id := range l.kept {
		c.release(l.kept, id)
	}
	clear(l.stored)
}

// isRefusal reports whether the store will take no write, as with read-only credentials.
func isRefusal(err error) bool {
	return errors.Is(err, bucket.ErrDenied) || errors.Is(err, bucket.ErrUnconditional) || errors.Is(err, syscall.EROFS)
}

// write stores the commits. It returns a refusal, as from a read-only store, apart
// from other errors. If try is false it sends no write, and acts as if refused.
func (c *Coordinator) write(ctx context.Context, group string, l *pendingOffsets, commits offsets, try bool) (refused, err error) {
	refused = bucket.ErrDenied
	if try {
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
		refused = c.claim(ctx, group, l.user)
		if refused == nil {
			refused = c.archive.CommitOffsets(ctx, group, slices.Collect(maps.Values(all)))
		}
		if !isRefusal(refused) {
			return nil, refused
		}
	}
	if len(commits) == 0 {
		return refused, nil
	}
	// If reading fails too, the credentials have expired. That is an outage, not a read-only store.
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

// committed returns a group's offsets. It always asks the store, since another gateway may have written.
func (c *Coordinator) committed(ctx context.Context, group string) (offsets, error) {
	// Memory is read first, as an offset leaves it only after it has been stored.
	kept := offsets{}
	c.mu.Lock()
	if l := c.pending[group]; l != nil {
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
