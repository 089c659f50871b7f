package consume

import (
	"context"
	"slices"

	"github.com/tierlog/tierlog/internal/catalog"
	"github.com/tierlog/tierlog/tier"
)

// findMissing returns the partitions to be read that the topic has had, and that are
// neither archived nor in a log directory. Without an archive there are none, because
// a broker is not expected to have every partition.
func (c *Consumer) findMissing(ctx context.Context, found partitions) (missing []int32, err error) {
	if c.Archive == nil || c.Superseded > 0 {
		return nil, nil
	}
	topic, err := catalog.Find(ctx, c.Archive, c.Topic, c.topicID, found.replicas)
	if err != nil {
		return nil, found.explain(err)
	}
	missing, err = c.Archive.MissingPartitions(ctx, c.Topic, topic.History())
	return slices.DeleteFunc(missing, func(n int32) bool { return c.Partition != nil && n != *c.Partition }), err
}

// noteMissing records the result of findMissing, and warns of what is new in it.
func (c *Consumer) noteMissing(missing []int32, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if err != nil && c.missingErr == nil {
		c.Warn("cannot check whether topic %q has partitions that were never archived: %s", c.Topic, err)
	}
	for _, n := range missing {
		if !slices.Contains(c.missing, n) {
			c.missing = append(c.missing, n)
			c.Warn("%s-%d: gap: the partition was never archived; offload it from a broker that has it", c.Topic, n)
		}
	}
	c.missingErr = err
	if err == nil { // only a complete result shows that a partition is no longer missing
		c.missing = missing
	}
}

// noteFound takes a partition off the list of missing ones.
func (c *Consumer) noteFound(id tier.PartitionID) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if i := slices.Index(c.missing, id.Partition); i >= 0 {
		c.missing = slices.Delete(c.missing, i, i+1)
		c.Warn("%s has appeared, and is now read too", id)
	}
}
