package main

import (
	"context"
	"slices"
	"time"

	"github.com/tierlog/tierlog/tier"
)

// missingPoll is how often a follower looks for partitions that are not archived.
const missingPoll = 30 * time.Second

// findMissing returns the partitions to be read that the topic has had, and that are
// neither archived nor in a log directory. Without an archive there are none: a
// broker is not expected to hold every partition.
func (c *consumeCommand) findMissing(ctx context.Context, archive *tier.Archive, local localTopic) ([]int32, error) {
	if archive == nil || c.superseded > 0 {
		return nil, nil
	}
	present, err := c.presentPartitions(ctx, archive, local)
	if err != nil {
		return nil, err
	}
	missing, err := archive.MissingPartitions(ctx, c.topic, present)
	if c.onePartition() {
		missing = slices.DeleteFunc(missing, func(n int32) bool { return n != c.partition })
	}
	return missing, err
}

// noteMissing names each missing partition once, and says if they could not be
// looked for. A partition that has appeared since no longer counts.
func (p *recordPrinter) noteMissing(topic string, missing []int32, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if err != nil && !p.unchecked {
		p.app.say("cannot check whether topic %q has partitions that were never archived: %s", topic, explain(err))
	}
	p.unchecked = err != nil
	added := slices.DeleteFunc(slices.Clone(missing), func(n int32) bool { return slices.Contains(p.missing, n) })
	for _, n := range added {
		p.app.say("%s: gap: the partition was never archived; offload it from a broker that has it", tier.PartitionID{Topic: topic, Partition: n})
	}
	if err != nil {
		missing = append(p.missing, added...)
	}
	p.missing = missing
}

// noteFound takes a partition off the missing ones.
func (p *recordPrinter) noteFound(id tier.PartitionID) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if i := slices.Index(p.missing, id.Partition); i >= 0 {
		p.missing = slices.Delete(p.missing, i, i+1)
		p.app.say("%s has appeared, and is now read too", id)
	}
}

// watchMissing looks for missing partitions until ctx ends.
func (c *consumeCommand) watchMissing(ctx context.Context, archive *tier.Archive, out *recordPrinter) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(missingPoll):
		}
		var missing []int32
		local, err := c.findLocal(ctx)
		if err == nil {
			missing, err = c.findMissing(ctx, archive, local)
		}
		if ctx.Err() == nil {
			out.noteMissing(c.topic, missing, err)
		}
	}
}
