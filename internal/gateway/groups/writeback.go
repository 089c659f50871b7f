package groups

import (
	"context"
	"maps"
	"slices"
	"time"
)

// writeBack stores what was kept, without waiting for its groups to commit again.
func (c *Coordinator) writeBack() {
	for {
		select {
		case <-c.ctx.Done():
			return
		case <-time.After(writeBackEvery):
		}
		c.mu.Lock()
		// One group's failure ends the round, so a read-only store is asked once.
		// The map's random order gives the others their turn.
		failed := slices.ContainsFunc(c.unstored(), func(group string) bool { return !c.retry(group) })
		if !failed && c.keeping && len(c.unstored()) == 0 {
			c.keeping = false
			c.opts.Logger.Info("the archive takes writes again, and has every committed offset")
		}
		c.mu.Unlock()
	}
}

// unstored lists the groups that have kept offsets. It needs mu.
func (c *Coordinator) unstored() []string {
	return slices.DeleteFunc(slices.Collect(maps.Keys(c.ledgers)), func(group string) bool { return len(c.ledgers[group].kept) == 0 })
}

// retry reports whether what the group had kept is stored. It needs mu, which it
// gives up while it waits.
func (c *Coordinator) retry(group string) bool {
	l := c.ledgers[group]
	if l == nil {
		return true
	}
	b, err := c.enqueue(group, nil)
	if err != nil {
		return false
	}
	b.writeBack = true
	c.mu.Unlock()
	<-b.done
	c.mu.Lock()
	return len(l.kept) == 0
}

// lastWriteBack is for a coordinator whose writers have ended.
func (c *Coordinator) lastWriteBack() {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(c.ctx), closeWait)
	defer cancel()
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, group := range c.unstored() {
		if c.settle(ctx, group, c.ledgers[group], &batch{writeBack: true}) != nil || c.refusals > maxRefusals {
			break
		}
	}
	if lost := c.unstored(); len(lost) > 0 {
		c.opts.Logger.Warn("committed offsets that the archive did not take are lost", "groups", len(lost))
	}
}
