package main

import (
	"context"
	"slices"
	"time"

	"github.com/tierlog/tierlog/tier"
)

// recreatedPoll is how often a follower looks whether its topic was made again.
const recreatedPoll = 5 * time.Second

// watchRecreated returns true once it has said that the topic has a new history, which a
// follower of streams does not read. It returns false when ctx ends first.
func (c *consumeCommand) watchRecreated(ctx context.Context, archive *tier.Archive, streams []stream, out *recordPrinter) bool {
	known := []string{c.topicID}
	for _, s := range streams {
		if s.archived != nil {
			known = append(known, s.archived.ID().TopicID)
		}
	}
	for first := true; ; {
		// The streams report a store that fails, and the next look makes up for this one.
		topic, err := archive.Topic(ctx, c.topic)
		for _, h := range topic.Histories {
			if first {
				known = append(known, h.TopicID)
			} else if !slices.Contains(known, h.TopicID) {
				out.say("topic %q was made again, and this goes on following the old one: to read the new one, run consume with --topic-id=%s", c.topic, h.TopicID)
				return true
			}
		}
		first = first && err != nil && !notArchived(err)
		select {
		case <-ctx.Done():
			return false
		case <-time.After(recreatedPoll):
		}
	}
}
