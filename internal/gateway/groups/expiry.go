package groups

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/internal/catalog"
)

// maxRenewEvery is the longest that a group in use goes without a write. Gateways share no
// membership, so only its modification time tells another gateway not to expire it.
const maxRenewEvery = time.Hour

// noteUse marks a group to be renewed. mu must be held.
func (c *Coordinator) noteUse(group string) {
	if _, noted := c.used[group]; !noted && c.memory.Fits(nameBytes+len(group)) {
		c.used[group] = struct{}{}
		c.memory.Add(nameBytes + len(group))
	}
}

// renewAndExpire runs until Close. Its first round comes soon, since a gateway may not run for long.
func (c *Coordinator) renewAndExpire() {
	retention := c.opts.OffsetsRetention
	every := min(cmp.Or(retention/4, maxRenewEvery), maxRenewEvery)
	for wait := min(every, time.Minute); ; wait = every {
		select {
		case <-c.ctx.Done():
			return
		case <-time.After(wait):
		}
		c.renew(c.ctx)
		if retention > 0 {
			c.expire(time.Now().Add(-retention - every)) // a group may have been in use until its next renewal
		}
	}
}

// renew writes again each stored group that has members, or was used since the last round.
func (c *Coordinator) renew(ctx context.Context) {
	c.mu.Lock()
	for group := range c.groups {
		c.noteUse(group)
	}
	for group, known := range c.owners {
		if time.Since(known.at) >= maxRenewEvery {
			c.forgetOwner(group)
		}
	}
	used := slices.Collect(maps.Keys(c.used))
	readOnly := c.refusals > 0
	c.mu.Unlock()
	_ = catalog.ForEach(used, func(_ int, group string) error {
		var err error
		if !readOnly {
			err = c.archive.DeleteOffsets(ctx, group, nil)
		}
		if err != nil && !isRefusal(err) && !errors.Is(err, record.ErrCorrupt) {
			_ = c.unavailable(group, err) // it stays noted for the next round
			return nil
		}
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.used, group)
		c.memory.Add(-nameBytes - len(group))
		return nil
	})
}

// expire deletes the stored groups that have not been used since the given time.
func (c *Coordinator) expire(unusedSince time.Time) {
	listed, err := c.archive.StoredGroups(c.ctx)
	for _, stored := range listed {
		if stored.Modified.After(unusedSince) {
			continue
		}
		group, readErr := c.archive.DescribeGroup(c.ctx, stored)
		err = cmp.Or(err, readErr)
		if errors.Is(readErr, record.ErrCorrupt) || readErr == nil && group.Name == "" {
			continue
		} else if readErr != nil {
			break
		}
		refusal := c.deleteGroup(c.ctx, group.Name, unusedSince)
		if refusal == nil {
			c.opts.Logger.Info("a group has expired", "group", group.Name, "lastUsed", stored.Modified)
		} else if refusal == kerr.GroupAuthorizationFailed { // the store would refuse the others too
			break
		}
	}
	if err != nil && c.ctx.Err() == nil {
		c.opts.Logger.Warn("cannot check every group for expiry", "error", err)
	}
}
