package consume

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/internal/catalog"
	"github.com/tierlog/tierlog/internal/pause"
)

// How often Follow checks for new partitions, for a re-created topic, and for partitions that are not archived.
const (
	partitionPoll = time.Second
	recreatedPoll = 5 * time.Second
	missingPoll   = 30 * time.Second
)

// followAll reads all streams at once, and those of partitions that are added, until ctx ends.
func (c *Consumer) followAll(ctx context.Context, stop context.CancelCauseFunc, queue chan<- *chunk) {
	var running sync.WaitGroup
	defer running.Wait()
	followed := map[int32]bool{}
	follow := func(s *stream) {
		followed[s.ID.Partition] = true
		running.Go(func() { c.readInto(ctx, s, queue) })
	}
	for _, s := range c.streams {
		follow(s)
	}
	if c.Archive != nil && c.TopicID == "" {
		running.Go(func() { c.watchRecreated(ctx) })
	}
	if c.Superseded > 0 || c.Partition != nil && len(c.streams) > 0 {
		return
	}
	if c.Archive != nil {
		running.Go(func() { c.watchMissing(ctx) })
	}
	// Damage ends the read. Other errors may be temporary, so a series of them is one warning.
	for failing := false; pause.For(ctx, partitionPoll); {
		err := c.followAdded(ctx, followed, follow)
		if errors.Is(err, record.ErrCorrupt) {
			stop(err)
		} else if err != nil && !failing && ctx.Err() == nil {
			c.mu.Lock()
			c.Warn("cannot look for new partitions, and will try again: %s", err)
			c.mu.Unlock()
		}
		failing = err != nil
	}
}

// followAdded opens each partition that is not followed yet, and passes it to follow.
func (c *Consumer) followAdded(ctx context.Context, followed map[int32]bool, follow func(*stream)) error {
	found, err := c.findPartitions(ctx)
	if err != nil {
		return err
	}
	for _, number := range slices.DeleteFunc(found.numbers, func(n int32) bool { return followed[n] }) {
		// --offset does not apply, or it would skip the records written before this check.
		s, openErr := c.openStream(ctx, found, number, Position{Time: c.Start.Time})
		if openErr == nil {
			c.noteFound(s.ID)
			follow(s)
		} else if !catalog.NotArchived(openErr) { // a partition is listed before it has a manifest
			err = errors.Join(err, openErr)
		}
	}
	return err
}

func (c *Consumer) watchMissing(ctx context.Context) {
	for pause.For(ctx, missingPoll) {
		var missing []int32
		found, err := c.findReplicas(ctx)
		if err == nil {
			missing, err = c.findMissing(ctx, found)
		}
		if ctx.Err() == nil {
			c.noteMissing(missing, err)
		}
	}
}

// watchRecreated warns once if the archive gets a new topic id under the topic's name.
func (c *Consumer) watchRecreated(ctx context.Context) {
	known := []string{c.topicID}
	for _, s := range c.streams {
		if s.Archived != nil {
			known = append(known, s.Archived.ID().TopicID)
		}
	}
	for first := true; ctx.Err() == nil; pause.For(ctx, recreatedPoll) {
		// An error needs no warning: the streams report a failing store, and this loop tries again.
		topic, err := c.Archive.Topic(ctx, c.Topic)
		for _, h := range topic.Histories {
			if first {
				known = append(known, h.TopicID)
			} else if !slices.Contains(known, h.TopicID) {
				c.warnIncomplete("topic %q was deleted and re-created, and this command still follows the old one: to read the new one, run consume with --topic-id=%s", c.Topic, h.TopicID)
				return
			}
		}
		first = first && err != nil && !catalog.NotArchived(err)
	}
}
