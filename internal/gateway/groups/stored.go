package groups

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/internal/catalog"
	"github.com/tierlog/tierlog/tier"
)

const (
	// listAge is how long a group that another gateway has stored or deleted goes unnoticed.
	listAge = 10 * time.Second
	// rereadAge is how long a changed group keeps the topics that it was read with. They decide only
	// who sees a group without an owner, and every commit is a change.
	rereadAge = time.Hour
	// storedGroupBytes is the memory of a stored group beside its names, with what a listing takes.
	storedGroupBytes = 320
)

var errTooManyStored = errors.New("the stored groups are too many to list: raise --memory-bytes, or set --offsets-retention")

// storedGroups is the groups in the archive, as last listed. A listing costs a request for each
// thousand, and each group is read once. The coordinator's mutex guards it.
type storedGroups struct {
	// byID and owners are replaced and never changed. owners has every group's name.
	byID   map[string]storedGroup
	owners map[string]string
	bytes  int
	// listed is when the last listing began. It is zero once this gateway has changed the list.
	listed time.Time
	// listing is closed when the listing under way ends, with err set.
	listing chan struct{}
	err     error
}

type storedGroup struct {
	tier.StoredGroup
	// GroupInfo is zero if the group is damaged.
	tier.GroupInfo
	read time.Time
}

func (g storedGroup) size() int {
	size := storedGroupBytes + len(g.Name) + len(g.Owner)
	for _, topic := range g.Topics {
		size += 16 + len(topic)
	}
	return size
}

func (g storedGroup) visibleTo(caller Caller) bool {
	if g.Owner != "" {
		return caller.User == g.Owner || caller.User == ""
	}
	return slices.ContainsFunc(g.Topics, caller.Allowed)
}

// noteWrite makes the next ListGroups show a group that this gateway has just stored.
func (s *storedGroups) noteWrite(group, user string) {
	if owner, known := s.owners[group]; !known || user != "" && owner != user {
		s.listed = time.Time{}
	}
}

// listStored returns the stored groups and their memory. A listing outlives the caller's
// deadline, so that a client's retry gets the result.
func (c *Coordinator) listStored(ctx context.Context) (map[string]storedGroup, int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	s := &c.stored
	for began := false; ; {
		if s.listing == nil {
			if began || time.Since(s.listed) < listAge {
				return s.byID, s.bytes, s.err
			}
			if c.ctx.Err() != nil {
				return nil, 0, c.ctx.Err()
			}
			s.listed, s.listing, began = time.Now(), make(chan struct{}), true
			known := s.byID
			c.writers.Go(func() { c.relist(known) })
		}
		listing := s.listing
		c.mu.Unlock()
		select {
		case <-listing:
		case <-ctx.Done():
		}
		c.mu.Lock()
		if ctx.Err() != nil {
			return nil, 0, ctx.Err()
		}
	}
}

// relist lists the groups, and reads those that known lacks. After an error it keeps what it has read.
func (c *Coordinator) relist(known map[string]storedGroup) {
	listed, err := c.archive.StoredGroups(c.ctx)
	byID, owners, bytes := map[string]storedGroup{}, map[string]string{}, 0
	if err == nil {
		var groups []storedGroup
		groups, err = c.readStored(listed, known)
		for _, g := range groups {
			if !g.read.IsZero() {
				byID[g.ID], owners[g.Name], bytes = g, g.Owner, bytes+g.size()
			}
		}
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	s := &c.stored
	if err == nil || len(byID) > 0 {
		c.memory.Add(bytes - s.bytes)
		s.byID, s.owners, s.bytes = byID, owners, bytes
	}
	if err != nil && !errors.Is(err, errTooManyStored) {
		s.listed = time.Time{}
	}
	close(s.listing)
	s.listing, s.err = nil, err
}

// readStored leaves at least half of the groups' memory to members.
func (c *Coordinator) readStored(listed []tier.StoredGroup, known map[string]storedGroup) ([]storedGroup, error) {
	ctx, fail := context.WithCancelCause(c.ctx)
	defer fail(nil)
	var bytes atomic.Int64
	groups := make([]storedGroup, len(listed))
	_ = catalog.ForEach(listed, func(i int, now tier.StoredGroup) error {
		g, ok := known[now.ID]
		changed := !g.Modified.Equal(now.Modified) && (g.Name == "" || time.Since(g.read) >= rereadAge)
		if ctx.Err() == nil && (!ok || changed || g.Owned != now.Owned) {
			info, err := c.archive.DescribeGroup(ctx, now)
			if errors.Is(err, record.ErrCorrupt) {
				c.opts.Logger.Warn("a damaged group is not listed", "error", err)
				info, err = tier.GroupInfo{}, nil
			}
			if err != nil {
				fail(err)
				return nil
			}
			g = storedGroup{now, info, time.Now()}
		}
		if bytes.Add(int64(g.size())) > c.memory.Limit()/2 {
			fail(errTooManyStored)
		} else {
			groups[i] = g
		}
		return nil
	})
	return groups, context.Cause(ctx)
}
