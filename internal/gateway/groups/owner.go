package groups

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
)

const (
	// ownerAge is how long a group's owner is remembered. Only deleting the group changes it.
	ownerAge = time.Minute
	// nameBytes is the memory of an entry in a map of groups, beside its names.
	nameBytes = 80
)

type knownOwner struct {
	user string
	at   time.Time
}

// authorize refuses a group that belongs to another user. One with members needs no request.
func (c *Coordinator) authorize(ctx context.Context, group string, caller Caller) *kerr.Error {
	c.mu.Lock()
	g, refusal := c.findGroup(group, caller)
	known, remembered := c.owners[group]
	if l := c.pending[group]; l != nil && len(l.kept) > 0 { // its owner could not be stored
		known, remembered = knownOwner{l.user, time.Now()}, true
	}
	c.mu.Unlock()
	if g != nil || refusal != nil || caller.User == "" {
		return refusal
	}
	if time.Since(known.at) >= ownerAge {
		ctx, cancel := context.WithTimeout(ctx, storeWait)
		defer cancel()
		if user, err := c.archive.GroupOwner(ctx, group); err == nil {
			known.user = user
			c.rememberOwner(group, user)
		} else if !remembered {
			return c.unavailable(group, err)
		}
	}
	if known.user != "" && known.user != caller.User {
		return caller.refuse(group)
	}
	return nil
}

// claim stores a group's owner before its offsets. The error is errOwned if that is another user.
func (c *Coordinator) claim(ctx context.Context, group, user string) error {
	c.mu.Lock()
	known := c.owners[group]
	c.mu.Unlock()
	if user == "" || known.user == user && time.Since(known.at) < ownerAge {
		return nil
	}
	owner, err := c.archive.ClaimGroup(ctx, group, user)
	if err != nil {
		return err
	}
	c.rememberOwner(group, owner)
	if owner != user {
		return errOwned
	}
	return nil
}

// rememberOwner notes what the store has just said, which is "" for no owner.
func (c *Coordinator) rememberOwner(group, user string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.forgetOwner(group)
	if size := nameBytes + len(group) + len(user); user != "" && c.memory.Fits(size) {
		c.memory.Add(size)
		c.owners[group] = knownOwner{user, time.Now()}
	}
}

// forgetOwner needs mu to be held.
func (c *Coordinator) forgetOwner(group string) {
	if known, ok := c.owners[group]; ok {
		delete(c.owners, group)
		c.memory.Add(-nameBytes - len(group) - len(known.user))
	}
}
