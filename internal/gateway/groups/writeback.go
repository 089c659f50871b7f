package groups

import (
	"context"
	"maps"
	"slices"
	"time"
)

// writeBack stores the offsets kept in memory, without waiting for its groups to commit again.
func (c *Coordinator) writeBack() {
	for {
		select {
		case <-c.ctx.Done():
			return
		case <-time.After(writeBackEvery):
		}
		c.mu.Lock()
		// One group's failure ends the round, so a read-only store gets one request.
		// The map's random order gives the others their turn.
		failed := slices.ContainsFunc(c.unstored(), func(group string) bool { return !c.retry(group) })
		if !failed && c.keeping && len(c.unstored()) == 0 {
			c.keeping = false
			c.opts.Logger.Info("the archive accepts writes again, and has every committed offset")
		}
		c.mu.Unlock()
	}
}

// unstored lists the groups that have kept offsets. mu must be held.
func (c *Coordinator) unstored() []string {
	return slices.DeleteFunc(slices.Collect(maps.Keys(c.pending)), func(group string) bool { return len(c.pending[group].kept) == 0 })
}

// retry writes the group's kept offsets, and reports whether they are stored. mu must
// be held, and is released during the write.
func (c *Coordinator) retry(group string) bool {
	l := c.pending[group]
	if l == nil {
		return true
	}
	b, err := c.enqueue(group, l.user, nil)
	if err != nil {
		return false
	}
	b.writeBack = true
	c.mu.Unlock()
	<-b.done
	c.mu.Lock()
	return len(l.kept) == 0
}

// lastWriteBack makes one more attempt at Close, after the writers have ended.
func (c *Coordinator) lastWriteBack(ctx context.Context) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, group := range c.unstored() {
		if c.storeOrKeep(ctx, group, c.pending[group], &batch{writeBack: true}) != nil || c.refusals > maxRefusals {
			break
		}
	}
	if lost := c.unstored(); len(lost) > 0 {
		c.opts.Logger.Warn("committed offsets that the archive did not accept are lost", "groups", len(lost))
	}
}
